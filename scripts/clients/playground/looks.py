"""What the page shows and says, on a phone and on plain HTTP too."""

import json
from dataclasses import replace

from playwright.sync_api import Page, expect

from .actions import TOOLS, ask, button, control
from .site import GREETING, PHONE, PLAIN_HOST, Site, enter_key, reload

# Of all that is shown, what reaches past the screen's edge or hides some of its own text.
CUT_OFF = """() => [...document.querySelectorAll("body, body *")]
  .filter((element) => element.checkVisibility())
  .filter((element) => !element.matches("input, textarea, select, option, #model"))
  .filter((element) => element.getBoundingClientRect().right > innerWidth + 0.5
    || (element.clientWidth > 0 && element.scrollWidth > element.clientWidth + 1))
  .map((element) => element.outerHTML.slice(0, 100))"""


def assert_all_fits(page: Page) -> None:
    assert not (cut_off := page.evaluate(CUT_OFF)), cut_off


def check_headings_show_every_difference_and_all_fits_a_phone(site: Site) -> None:
    with site.page(**PHONE) as page:
        assert_all_fits(page)
        button(page, "Settings").click()
        control(page, "Tools").fill(TOOLS)
        page.get_by_label("Compare").check()
        for label, text in [("Temperature", "0.25"), ("Top p", "0.95"), ("Min p", "0.05"), ("Top k", "40")]:
            control(page, label).fill(text)
        control(page, "Stop strings").fill("w" * 70)
        control(page, "Tools").fill(TOOLS.replace("Celsius", "Kelvin"))
        assert_all_fits(page)
        button(page, "Done").click()
        turn = ask(page, f"The weather in {'Llanfair' * 12}?")
        expect(turn.locator(".heading").last.locator("li")).to_have_text(
            [
                "min_p 0.05",
                f'stop ["{"w" * 70}"]',
                "temperature 0.25",
                'tools.0.function.description "The current temperature in a city, in degrees Kelvin"',
                "top_k 40",
                "top_p 0.95",
            ]
        )
        assert_all_fits(page)
        for dialog in ["Code", "Saved"]:
            button(page, dialog).click()
            expect(button(page, "Close")).to_be_visible()
            assert_all_fits(page)
            button(page, "Close").click()
        page.set_viewport_size({"width": 1200, "height": 700})
        assert_all_fits(page)


def check_the_key_is_asked_for_plainly_and_blocks_nothing(site: Site) -> None:
    with site.visitor(**PHONE) as context:
        page = context.new_page()
        page.goto(site.url)
        key = page.get_by_label("This server needs a key")
        expect(key).to_be_focused()
        assert_all_fits(page)
        expect(ask(page, "Hello")).to_contain_text("The server needs its key")
        for wrong, words in [("ключ", "only English letters"), ("wrong", "did not accept")]:
            key.fill(wrong)
            key.press("Enter")
            expect(page.locator("#key-error")).to_contain_text(words)
        assert "Bearer" not in page.locator("body").inner_text()
        enter_key(page)
        expect(page.locator("#prompt")).to_be_focused()
        button(page, "Run again").click()
        expect(page.locator(".content")).to_have_text(GREETING)


def check_errors_are_plain_and_at_their_controls(site: Site) -> None:
    with site.page(**PHONE) as page:
        button(page, "Settings").click()
        for label, text, message in [
            ("Top p", "2", "Must be from 0 to 1, not 2."),
            ("Top k", "x", '"x" is not a number.'),
            ("Top k", "1.5", "1.5 is not a whole number."),
            (
                "Stop token ids",
                "-1",
                "At stop_token_ids[0]: this must be a whole number that is not negative",
            ),
            ("Logit bias", '{"1": "a"}', "At logit_bias.1: this must be a number."),
            ("Tools", "[{,", "This is not valid JSON, at line 1, column 3."),
            ("Tools", "{}", "This must be a list, in [square brackets]."),
            ("Tools", json.dumps([{"type": "function", "function": {}}]), '"name" is missing.'),
        ]:
            control(page, label).fill(text)
            button(page, "Done").click()
            ask(page, "Hello")
            expect(control(page, label)).to_be_focused()
            expect(page.locator(f"#{control(page, label).get_attribute('id')}-error")).to_contain_text(
                message
            )
            control(page, label).fill("")
        assert "expected" not in (page.locator("#transcript").text_content() or "")


def check_copy_buttons_on_plain_http(site: Site) -> None:
    with replace(site, url=site.url.replace("127.0.0.1", PLAIN_HOST)).page() as page:
        assert page.evaluate("[isSecureContext, 'clipboard' in navigator]") == [False, False]

        def pasted() -> str:
            page.locator("#prompt").press("Control+V")
            text = page.locator("#prompt").input_value()
            page.locator("#prompt").fill("")
            return text

        button(ask(page, "Hello"), "Copy").click()
        expect(button(page, "Copied")).to_be_focused()
        assert pasted() == GREETING
        for language, beginning in [("curl", "curl"), ("Python", "import os")]:
            button(page, "Code").click()
            page.get_by_label(language, exact=True).check()
            page.locator("#copy").click()
            expect(page.locator("#copy")).to_have_text("Copied")
            snippet = page.locator("#snippet").input_value()
            button(page, "Close").click()
            assert pasted() == snippet and snippet.startswith(beginning)
        reload(page)
        expect(page.locator(".content")).to_have_text(GREETING)
