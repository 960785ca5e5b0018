"""What is on screen is what is sent."""

import tempfile
from dataclasses import replace
from pathlib import Path

from playwright.sync_api import Route, expect

from parrot import write_actor
from serving import serving

from ..common import KEY
from .actions import (
    COMPLETIONS,
    TOOLS,
    ask,
    attach_image,
    button,
    code,
    control,
    finished,
    said,
    sent,
    start,
    texts,
)
from .looks import assert_all_fits
from .site import GREETING, PHONE, THOUGHT, Site, reload


def check_stopped_and_refused_turns_are_sent(site: Site) -> None:
    with site.page() as page:
        held: list[Route] = []
        page.route(COMPLETIONS, lambda route: held.append(route))
        with page.expect_request(COMPLETIONS):
            start(page, "Stopped")
        page.keyboard.press("Escape")
        expect(finished(page)).to_contain_text("is sent again")
        held.pop().abort()
        page.unroute(COMPLETIONS)
        control(page, "Top p").fill("2")
        expect(ask(page, "Refused").get_by_role("alert").first).to_contain_text("Top p")
        control(page, "Top p").fill("")
        assert said(sent(page, lambda: start(page, "Bye"))) == ["user: Stopped", "user: Refused", "user: Bye"]

        # One that the server will never take can be taken back.
        attach_image(page)
        expect(ask(page, "Hello").get_by_role("alert").first).to_contain_text("image")
        button(page, "Edit").click()
        button(page, "Remove dot.png").click()
        button(page, "Remove").first.click()
        body = sent(page, button(page, "Send").click)
        assert said(body) == ["user: Refused", "user: Bye", "assistant: Goodbye.", "user: Hello"]


def check_enter_sends_the_result_that_it_is_pressed_in(site: Site) -> None:
    for other_result in ["warm", ""]:
        with site.page() as page:
            control(page, "Tools").fill(TOOLS)
            page.get_by_label("Compare").check()
            results = ask(page, "The weather?").get_by_label("Result of get_temperature")
            results.first.fill(other_result)
            results.last.fill("cold")
            body = sent(page, lambda: page.keyboard.press("Enter"))
            assert said(body)[1:] == ["assistant: ", "tool: cold"]
            assert texts(finished(page)) == ["Wear a coat."] * 2
            expect(page.locator(".turn").first.get_by_label("Go on with this one").last).to_be_checked()


def check_enter_in_an_old_result_deletes_nothing(site: Site) -> None:
    with site.page() as page:
        control(page, "Tools").fill(TOOLS)
        ask(page, "The weather?")
        result = page.get_by_label("Result of get_temperature")
        for weather in ["warm", "cold"]:
            result.fill(weather)
            sent(page, lambda: result.press("Enter"))
        expect(page.locator(".pager:visible")).to_contain_text("2 of 2")
        ask(page, "Bye")
        result.fill("mild")
        result.press("Enter")
        expect(page.locator("#notice")).to_contain_text("next request")
        assert said(sent(page, lambda: start(page, "Hello")))[2:] == [
            "tool: mild",
            "assistant: Wear a coat.",
            "user: Bye",
            "assistant: Goodbye.",
            "user: Hello",
        ]


def check_a_call_that_was_cut_off_says_that_it_is_not_sent(site: Site) -> None:
    with site.page() as page:
        control(page, "Tools").fill(TOOLS)
        control(page, "Max tokens").fill("1")
        expect(ask(page, "Half").locator(".call")).to_contain_text("cut off, so it is not sent")
        assert sent(page, lambda: start(page, "Bye"))["messages"][1] == {"role": "assistant", "content": ""}
        assert texts(page)[-1] == "Goodbye."


def check_run_again_keeps_the_seed_the_reply_and_the_focus(site: Site) -> None:
    with site.page() as page:
        first = sent(page, lambda: start(page, "Hello"))
        again = button(page, "Run again")
        control(page, "Stop strings").fill(",")
        assert sent(page, lambda: again.press("Enter")) == first | {"stop": [","]}
        expect(again).to_be_focused()
        assert texts(page) == ["Привет"]

        page.route(COMPLETIONS, lambda route: route.abort(), times=1)
        sent(page, again.click)
        expect(page.locator(".turn > .error")).to_contain_text("The server does not answer")
        assert texts(page) == ["Привет"]

        seeds = {sent(page, button(page, "New seed").click)["seed"] for _ in range(2)}
        assert seeds - {first["seed"]}
        expect(page.locator(".pager")).to_contain_text("4 of 4")
        for _ in range(3):
            button(page, "Earlier reply").click()
        reload(page)
        assert said(sent(page, lambda: start(page, "Bye")))[1] == f"assistant: {GREETING}"


def check_code_has_the_seed_that_is_sent(site: Site) -> None:
    with site.page() as page:
        control(page, "Max tokens").fill("2")
        bodies = {}
        for mode in ["Chat", "Completion"]:
            page.get_by_label(mode).check()
            page.locator("#prompt").fill("Hello")
            foreseen = code(page)
            bodies[mode] = sent(page, button(page, "Send").click)
            assert bodies[mode] == foreseen == code(page)
            expect(button(page, f"seed {foreseen['seed']}")).to_be_visible()
        page.locator("#prompt").fill("")
        reload(page)
        for mode, body in bodies.items():
            page.get_by_label(mode).check()
            assert code(page) == body


def check_reasoning_is_set_apart_and_sent_back(site: Site) -> None:
    with site.page() as page:
        turn = ask(page, "Think")
        expect(turn.locator(".token.thought")).to_contain_text(THOUGHT)
        page.get_by_label("Show tokens").uncheck()
        reload(page)
        assert turn.get_by_role("group", name="Reasoning").inner_text() == THOUGHT
        assert turn.locator(".content").inner_text() == "42" and turn.locator("i").count() == 0
        answer = sent(page, lambda: start(page, "Bye"))["messages"][1]
        assert answer == {"role": "assistant", "content": "42", "reasoning": THOUGHT}


def check_each_side_has_its_own_model(site: Site) -> None:
    with tempfile.TemporaryDirectory() as other:
        write_actor(Path(other), {"Hello": "Howdy."})
        with (
            # Each is unloaded when it is idle, and must be offered all the same.
            serving(site.binary, site.folder, other, "--api-key", KEY, "--keep-alive", "0") as server,
            replace(site, url=server.url).page(**PHONE) as page,
        ):
            first, second = (page.get_by_label(name, exact=True) for name in ["Model", "Model of side B"])
            expect(second).to_be_hidden()
            first.select_option(index=1)
            assert texts(ask(page, "Hello")) == ["Howdy."]
            page.get_by_label("Compare").check()
            second.select_option(index=0)
            reload(page)
            turn = ask(page, "Hello")
            assert texts(turn) == ["Howdy.", GREETING]
            expect(turn.locator(".heading").last).to_contain_text(second.input_value())
            assert_all_fits(page)


def check_a_restart_with_another_model(site: Site) -> None:
    arguments = (site.binary, site.folder, "--api-key", KEY, "--served-model-name")
    with serving(*arguments, "first") as server, replace(site, url=server.url).page() as page:
        ask(page, "Hello")
        server.process.kill()
        server.process.wait()
        with serving(*arguments, "second", "--port", server.url.rsplit(":")[-1]):
            assert texts(ask(page, "Bye")) == ["Goodbye."]
            expect(page.locator("#model")).to_have_text("second")
            expect(page.locator("#notice")).to_contain_text("no longer has first")
            expect(page.locator(".author:visible")).to_have_text(["first"])
            expect(page.locator(".pager:visible, .turn .error:not(:empty)")).to_have_count(0)
