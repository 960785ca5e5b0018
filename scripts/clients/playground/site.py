"""A browser, a server, and the page opened in one on the other."""

import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from playwright.sync_api import Browser, BrowserContext, Page, expect, sync_playwright

from parrot import call, write_actor
from serving import serving

from ..common import KEY

# The browser finds this name on loopback, but does not take it for a secure context.
PLAIN_HOST = "sconce.test"
FLAGS = [
    "--disable-gpu",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-quic",
    "--no-proxy-server",
    f"--host-resolver-rules=MAP {PLAIN_HOST} 127.0.0.1",
]
PATIENCE_MS = 120_000
PHONE: Any = {"viewport": {"width": 360, "height": 700}}

ACTOR = "actor"
GREETING = "Привет, <b>你好</b> 🦀"
THOUGHT = "Seven <i>sixes</i>."
REPLIES = {
    "Hello": GREETING,
    "Bye": "Goodbye.",
    "weather": call("get_temperature", city="Oslo"),
    "Half": call("get_temperature", city="Oslo").split("slo")[0],
    "warm": "Wear shorts.",
    "cold": "Wear a coat.",
    "Ponder": "<think>Hmm",
    "Think": f"<think>{THOUGHT}</think>42",
}


@dataclass(frozen=True)
class Site:
    browser: Browser
    url: str
    # For checks that start a scripted server of their own.
    binary: str = ""
    folder: str = ""

    @contextmanager
    def visitor(self, **options: Any) -> Iterator[BrowserContext]:
        """Its pages must ask nothing of other servers, break no policy and throw no error."""
        faults: list[object] = []
        with self.browser.new_context(**options) as context:
            context.on("weberror", lambda fault: faults.append(fault.error))
            context.on(
                "console", lambda line: faults.append(line) if "Security Policy" in line.text else None
            )
            own = (self.url, "data:", f"blob:{self.url}")
            context.on("request", lambda sent: None if sent.url.startswith(own) else faults.append(sent))
            yield context
        assert not faults, faults

    def tab(self, context: BrowserContext) -> Page:
        page = context.new_page()
        page.goto(self.url)
        enter_key(page)
        return page

    @contextmanager
    def page(self, **options: Any) -> Iterator[Page]:
        with self.visitor(**options) as context:
            yield self.tab(context)


def enter_key(page: Page) -> None:
    expect(page.get_by_label("This server needs a key")).to_be_focused()
    page.keyboard.insert_text(KEY)
    page.keyboard.press("Enter")
    expect(page.locator("#model")).not_to_have_text("Needs a key")


def reload(page: Page) -> None:
    page.reload()
    expect(page.locator("#model")).not_to_have_text("Connecting…")


@contextmanager
def chromium() -> Iterator[Browser]:
    expect.set_options(timeout=PATIENCE_MS)
    with sync_playwright() as playwright:
        path = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
        yield playwright.chromium.launch(executable_path=path, args=FLAGS)


@contextmanager
def scripted_site(browser: Browser, binary: str) -> Iterator[Site]:
    with tempfile.TemporaryDirectory() as folder:
        write_actor(Path(folder), REPLIES)
        with serving(binary, folder, "--served-model-name", ACTOR, "--api-key", KEY) as server:
            yield Site(browser, server.url, binary, folder)
