"""The controls that look back, and llama.cpp's samplers, reach the server and take effect."""

from playwright.sync_api import expect

from ..common import send
from .actions import ask, button, control, finished, sent, start, texts
from .site import Site


def check_samplers_are_sent_and_the_reply_has_the_seed(site: Site) -> None:
    with site.page() as page:
        rows = [
            ("Top n sigma", "1.5", "top_n_sigma", 1.5),
            ("Typical p", "0.9", "typical_p", 0.9),
            ("XTC chance", "0.5", "xtc_probability", 0.5),
            ("XTC threshold", "0.2", "xtc_threshold", 0.2),
            ("DRY multiplier", "0.8", "dry_multiplier", 0.8),
            ("DRY base", "2", "dry_base", 2),
            ("Allowed repeat", "3", "dry_allowed_length", 3),
            ("Tokens searched", "64", "dry_penalty_last_n", 64),
            ("Sequence breakers", "\\n\n。", "dry_sequence_breakers", ["\n", "。"]),
        ]
        for label, text, _, _ in rows:
            control(page, label).fill(text)
        with page.expect_response("**/completions") as reply:
            body = sent(page, lambda: start(page, "Bye"))
        assert all(body[field] == value for _, _, field, value in rows), body
        assert texts(page) == ["Goodbye."] and "x-sconce-ignored" not in reply.value.headers
        [chunk, *_], _ = send(reply.value.url, body)
        expect(button(page, f"seed {chunk['seed']}")).to_be_visible()


def check_a_thinking_budget_ends_with_its_sentence(site: Site) -> None:
    with site.page() as page:
        control(page, "Temperature").fill("0")
        control(page, "Max tokens").fill("40")
        # The model would end before its budget does.
        control(page, "Ignore the end token").check()
        control(page, "Thinking budget").fill("3")
        control(page, "Closing sentence").fill("Хватит.")
        reasoning = ask(page, "Ponder").locator(".reasoning").text_content()
        assert reasoning and reasoning.startswith("Hmm") and reasoning.endswith("Хватит."), reasoning


def check_a_loop_is_stopped_or_struck_through(site: Site) -> None:
    with site.page() as page:
        control(page, "Temperature").fill("0")
        control(page, "Max tokens").fill("400")
        control(page, "Ignore the end token").check()
        control(page, "On a loop").select_option("Stop")
        expect(ask(page, "Bye").locator(".figures")).to_contain_text("ended at a loop")
        control(page, "On a loop").select_option("Rewind")
        button(page, "Run again").click()
        expect(finished(page).locator(".tokens del").first).to_have_attribute("title", "Withdrawn: a loop")
