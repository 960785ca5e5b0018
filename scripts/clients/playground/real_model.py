"""The playground's main jobs, with the default model."""

import json
import os
import re
import subprocess
import sys

from playwright.sync_api import Page, expect

from ..common import KEY, MODEL, WEATHER_TOOL, send
from .actions import ask, control, finished, said, sent, start, texts
from .site import Site, reload


def check_chat(site: Site) -> None:
    with site.page() as page:
        expect(page.locator("#model")).to_have_text(MODEL)
        control(page, "Temperature").fill("0")
        control(page, "Max tokens").fill("24")
        turn = ask(page, "What is the capital of France?")
        assert "Paris" in texts(turn)[0]
        assert "".join(turn.locator(".token:not(.unsent)").all_text_contents()) == texts(turn)[0]
        expect(turn.locator(".figures")).to_contain_text(re.compile(r"[\d.]+ tokens/s · first in \d+ ms"))

        alternatives = page.locator("#alternatives div")
        turn.locator(".token", has_text="Paris").hover()
        expect(alternatives).to_have_count(5)
        expect(alternatives.first).to_have_text(re.compile(r"·?Paris[\d.]+%"))
        turn.locator(".tokens").press("End")
        expect(page.locator("#alternatives [aria-current=true]")).to_contain_text("<|end_of_text|>")

        with page.expect_request("**/chat/completions") as sent:
            turn = ask(page, "And of Italy?")
        assert [message["role"] for message in json.loads(sent.value.post_data or "")["messages"]] == [
            "user",
            "assistant",
            "user",
        ]
        assert "Rome" in texts(turn)[0]


def check_only_a_model_that_writes_is_offered(site: Site) -> None:
    tasks = [model["task"] for model in send(f"{site.url}/v1/models")[0][0]["data"]]
    assert tasks == ["generate", "embed", "rerank"], tasks
    with site.page() as page:
        expect(page.locator("#model")).to_have_text(MODEL)
        expect(page.locator("#pickers")).to_be_hidden()
        expect(page.locator("#pickers select").first.locator("option")).to_have_text([MODEL])


def check_regex_and_that_output_stays_text(site: Site) -> None:
    with site.page() as page:
        control(page, "Constraint").select_option("Regex")
        control(page, "Regex").fill(r"<img src=x onerror=alert\([0-9]{3}\)> 🦀")
        turn = ask(page, "<b>Any</b> number?")
        assert re.fullmatch(r"<img src=x onerror=alert\([0-9]{3}\)> 🦀", texts(turn)[0]), texts(turn)
        assert turn.locator(".tokens").inner_text().startswith(texts(turn)[0])
        assert turn.locator("img, b").count() == 0


def check_comparison_and_its_code(site: Site) -> None:
    with site.page() as page:
        page.get_by_label("Completion").check()
        control(page, "Max tokens").fill("12")
        control(page, "Temperature").fill("1")
        page.get_by_label("Compare").check()
        same = texts(ask(page, 'It\'s "$HOME", and the old bridge'))
        assert len(same) == 2 and same[0] == same[1], "equal settings on one seed give equal text"

        control(page, "Seed").fill("7")
        control(page, "Temperature").fill("0")
        control(page, "Top k").fill("5")
        page.get_by_role("button", name="Run again").click()
        turn = finished(page)
        warm, cool = texts(turn)
        assert warm != cool and turn.locator(".fork").count() == 2
        expect(turn.locator(".heading li")).to_have_text(
            ["temperature 1", "top_k default", "temperature 0", "top_k 5"]
        )

        page.get_by_role("button", name="Code").click()
        events = run_snippet(page, "curl", ["sh"]).split("\n\n")
        chunks = [json.loads(event.removeprefix("data: ")) for event in events if event.startswith("data: {")]
        assert "".join(choice["text"] for chunk in chunks for choice in chunk["choices"]) == cool
        assert run_snippet(page, "Python", [sys.executable]) == cool


def run_snippet(page: Page, language: str, interpreter: list[str]) -> str:
    page.context.grant_permissions(["clipboard-read", "clipboard-write"])
    page.get_by_label(language, exact=True).check()
    page.locator("#copy").click()
    expect(page.locator("#copy")).to_have_text("Copied")
    code: str = page.evaluate("navigator.clipboard.readText()")
    assert KEY not in code
    environment = {**os.environ, "SCONCE_API_KEY": KEY}
    return subprocess.run(
        interpreter, input=code, env=environment, capture_output=True, text=True, check=True
    ).stdout


def check_tool_call_and_stop(site: Site) -> None:
    with site.page() as page:
        control(page, "Temperature").fill("0")
        control(page, "Tools").fill(json.dumps([WEATHER_TOOL]))
        result = ask(page, "How warm is it in Oslo?").get_by_label("Result of get_temperature")
        result.fill('{"celsius": 13}')
        result.press("Enter")
        expect(page.locator(".turn")).to_have_count(2)
        assert "13" in texts(finished(page))[0]

        control(page, "Tools").fill("")
        control(page, "Max tokens").fill("20000")
        control(page, "Ignore the end token").check()
        page.locator("#prompt").fill("Go on.")
        page.keyboard.press("Enter")
        expect(page.locator(".turn").nth(2).locator(".token").first).to_be_visible()
        page.keyboard.press("Escape")
        expect(finished(page).locator(".figures")).to_contain_text("stopped")

        # A reload in the middle of a reply keeps what has come.
        start(page, "Count to a thousand.")
        expect(page.locator(".turn").nth(3).locator(".token").nth(2)).to_be_visible()
        begun = texts(page)[-1]
        reload(page)
        expect(finished(page).locator(".figures")).to_contain_text("stopped")
        kept = texts(page)[-1]
        assert begun and kept.startswith(begun)
        control(page, "Max tokens").fill("1")
        assert said(sent(page, lambda: start(page, "Thanks.")))[-2] == f"assistant: {kept}"


def check_withdrawn_text_is_struck_through_and_not_sent(site: Site) -> None:
    with site.page() as page:
        control(page, "Temperature").fill("0")
        control(page, "Max tokens").fill("24")
        control(page, "Constraint").select_option("Regex")
        # Offsets count code points, of which the crab is one.
        control(page, "Regex").fill("🦀 Столица: (Paris|Lyon)!")
        control(page, "Banned phrases").fill("paris")
        turn = ask(page, "What is the capital of France?")
        for shows_tokens in [True, False]:
            page.get_by_label("Show tokens").set_checked(shows_tokens)
            view = turn.locator(".tokens:visible, .content:visible")
            expect(view.locator("del").first).to_have_text(re.compile("Paris"))
            expect(view).to_have_text(re.compile(r"^🦀 Столица:( ?Paris)+ ?Lyon!"))
            reload(page)
        control(page, "Max tokens").fill("1")
        assert said(sent(page, lambda: start(page, "Thanks.")))[1] == "assistant: 🦀 Столица: Lyon!"


def check_a_healed_token_is_shown_whole(site: Site) -> None:
    with site.page() as page:
        page.get_by_label("Completion").check()
        control(page, "Temperature").fill("0")
        control(page, "Max tokens").fill("2")
        control(page, "Heal the last token").check()
        turn = ask(page, "The capital of France is Par")
        assert texts(turn)[0].startswith("is")
        expect(turn.locator(".token:not(.unsent)").first).to_have_text(" Paris")


def check_every_control_has_an_input(site: Site) -> None:
    by_the_page = "model messages prompt logprobs stream stream_options return_withdrawn"
    other_spellings = "max_new_tokens min_new_tokens max_completion_tokens response_format"
    not_decoding = (
        "priority request_id cache_salt kv_transfer_params prompt_embeds prompt_logprobs return_token_ids "
        "return_tokens_as_token_ids add_generation_prompt continue_final_message documents return_progress"
    )
    schemas = send(f"{site.url}/openapi.json")[0][0]["components"]["schemas"]
    fields = {*schemas["ChatRequest"]["properties"], *schemas["CompletionRequest"]["properties"]}
    fields -= {*f"{by_the_page} {other_spellings} {not_decoding}".split()}
    with site.page() as page:
        rows = page.locator(".row").evaluate_all("rows => rows.map(row => row.dataset.field.split('.')[0])")
    assert {field for field in fields if not field.startswith("guided_")} == {*rows} - {
        "system",
        "constraint",
    }
