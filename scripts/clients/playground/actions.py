"""What a user does on the page."""

import base64
import json
from collections.abc import Callable
from typing import Any

from playwright.sync_api import Locator, Page, expect

from ..common import WEATHER_TOOL

PIXEL = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mP8z8BQDwAEhQGAhKmMIQAAAABJRU5ErkJggg=="
TOOLS = json.dumps([WEATHER_TOOL])
COMPLETIONS = "**/completions"


def control(page: Page, label: str) -> Locator:
    rows = page.locator("#settings .panel > div:not([hidden]) .row:not([hidden])")
    found = rows.get_by_label(label, exact=True)
    found.evaluate("input => input.closest('details')?.setAttribute('open', '')")
    return found


def button(within: Page | Locator, name: str) -> Locator:
    return within.get_by_role("button", name=name, exact=True)


def attach_image(page: Page) -> None:
    image: Any = {"name": "dot.png", "mimeType": "image/png", "buffer": base64.b64decode(PIXEL)}
    page.locator("#images").set_input_files(image)
    expect(page.locator("#attachments").get_by_alt_text("dot.png")).to_be_visible()


def start(page: Page, text: str) -> None:
    page.locator("#prompt").fill(text)
    page.keyboard.press("Control+Enter")


def ask(page: Page, text: str) -> Locator:
    start(page, text)
    return finished(page)


def finished(page: Page) -> Locator:
    expect(page.locator("#send")).to_have_text("Send")
    return page.locator(".turn").last


def texts(within: Page | Locator) -> list[str]:
    return within.locator(".content").all_text_contents()


def sent(page: Page, action: Callable[[], object]) -> Any:
    """The body of the first request that an action sends. Waits for its reply."""
    with page.expect_request(COMPLETIONS) as request:
        action()
    finished(page)
    return request.value.post_data_json


def said(body: Any) -> list[str]:
    return [f"{message['role']}: {message['content']}" for message in body["messages"]]


def code(page: Page) -> Any:
    """The body in the curl command."""
    button(page, "Code").click()
    command = page.locator("#snippet").input_value()
    page.keyboard.press("Escape")
    return json.loads(command.split("<<'JSON'")[1].removesuffix("JSON\n"))
