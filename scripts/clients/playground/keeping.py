"""Nothing typed or generated is lost: reloads, Undo, other tabs, and storage that fails."""

import json
import random
from typing import Any

from playwright.sync_api import Page, expect

from ..common import KEY
from .actions import TOOLS, ask, attach_image, button, code, control, finished, said, sent, texts
from .site import GREETING, Site, reload

SCHEMA = '{"type": "object", "title": "Книга"'
IN_DATABASE = """async () => {
  const answer = (request) => new Promise((resolve) => { request.onsuccess = () => resolve(request.result) });
  const database = await answer(indexedDB.open("sconce-playground"));
  const transaction = database.transaction(["summaries", "parts"], "readwrite");
  const [summaries, parts] = ["summaries", "parts"].map((name) => transaction.objectStore(name));
  const [id] = await answer(summaries.getAllKeys());
  CHANGE;
  return Promise.all([summaries, parts].map((store) => answer(store.getAll())));
}"""


def stored(page: Page, change: str = "") -> Any:
    """All summaries and all parts, after a statement has changed them."""
    return page.evaluate(IN_DATABASE.replace("CHANGE", change))


def check_a_reload_keeps_everything_but_stores_no_key(site: Site) -> None:
    with site.page() as page:
        page.get_by_label("Completion").check()
        control(page, "Max tokens").fill("3")
        completed = texts(ask(page, "Once"))
        page.get_by_label("Chat").check()
        control(page, "System message").fill("Будь краток.")
        control(page, "Tools").fill(TOOLS)
        control(page, "Constraint").select_option("JSON Schema")
        control(page, "JSON Schema").fill(SCHEMA)
        control(page, "Constraint").select_option("None")
        ask(page, "Hello")
        page.get_by_label("Compare").check()
        control(page, "Top k").fill("7")
        turn = ask(page, "The weather?")
        turn.get_by_label("Go on with this one").last.check()
        turn.get_by_label("Result of get_temperature").last.fill("cold")
        attach_image(page)
        page.locator("#prompt").fill("下書き")
        shown, request = page.locator("#transcript").inner_text(), code(page)
        page.locator("#prompt").press("End")
        page.keyboard.press("!")
        reload(page)

        expect(page.locator("#prompt")).to_have_value("下書き!")
        assert page.locator("#transcript").inner_text() == shown
        page.locator("#prompt").fill("下書き")
        page.get_by_role("radio", name="Side B").check()
        assert code(page) | {"seed": 0} == request | {"seed": 0}
        assert request["top_k"] == 7 and "tool: cold" in said(request) and "image_url" in said(request)[-1]
        control(page, "Constraint").select_option("JSON Schema")
        expect(control(page, "JSON Schema")).to_have_value(SCHEMA)
        page.locator(".token").first.hover()
        expect(page.locator("#alternatives div")).to_have_count(5)
        page.get_by_label("Completion").check()
        reload(page)
        assert texts(page) == completed

        summaries, parts = stored(page)
        assert [summary["version"] for summary in summaries] == [1]
        assert KEY not in json.dumps([summaries, parts, page.evaluate("({...localStorage})")])


def check_an_example_erases_nothing_and_leaves_nothing(site: Site) -> None:
    with site.page() as page:
        control(page, "Tools").fill(TOOLS)
        page.locator("#prompt").fill("My draft")
        own = code(page) | {"seed": 0}
        for title, way_back in [("Fit a pattern", "Clear"), ("Score a text", "Undo example")]:
            body = sent(page, page.get_by_role("button", name=title).click)
            assert "structured_outputs" in body or body["max_tokens"] == 0
            reload(page)
            button(page, way_back).click()
            page.get_by_label("Chat").check()
            assert code(page) | {"seed": 0} == own


def check_each_loss_can_be_undone_and_each_undo_too(site: Site) -> None:
    with site.page() as page:
        control(page, "Seed").fill("5")
        control(page, "Tools").fill(TOOLS)
        ask(page, "Hello")
        ask(page, "Bye")
        control(page, "Seed").fill("6")
        page.locator("#prompt").fill("My draft")
        attach_image(page)
        whole = code(page)
        for name in ["Reset", "Clear", "Remove", "Edit", "Remove dot.png", "seed 5"]:
            button(page, name).last.click()
            assert code(page) != whole, name
            page.locator("#undo").press("Enter")
            expect(page.locator("#redo")).to_be_focused()
            assert code(page) == whole, name

        button(page, "Reset").click()
        assert {*code(page)} == {*whole} - {"tools"} and code(page)["seed"] != 6
        button(page, "Clear").click()
        button(page, "Remove dot.png").click()
        ask(page, "cold")
        for _ in range(2):
            page.locator("#undo").click()
        assert texts(page) == [GREETING, "Goodbye."]
        button(page, "Redo clear").click()
        assert texts(page) == ["Wear a coat."]


def check_two_tabs_keep_their_own_work(site: Site) -> None:
    with site.visitor() as context:
        first = site.tab(context)
        ask(first, "Hello")
        stored(first)
        second = site.tab(context)
        assert texts(second) == [GREETING]
        button(second, "Clear").click()
        ask(second, "cold")
        ask(first, "Bye")
        for page, own in [(first, [GREETING, "Goodbye."]), (second, ["Wear a coat."])]:
            reload(page)
            assert texts(page) == own
        # Leaving is sure to run the page's handlers, where closing by script is not.
        first.goto("about:blank")

        button(second, "Saved").click()
        rows = second.locator("#saved li")
        expect(rows.locator("b")).to_have_text(["Bye", "cold"])
        button(rows.first, "Open").click()
        expect(second.locator(".content")).to_have_text([GREETING, "Goodbye."])
        ask(second, "warm")
        button(second, "Saved").click()
        expect(rows.locator("b")).to_have_text(["warm", "cold"])
        second.once("dialog", lambda question: question.accept())
        with second.expect_navigation():
            button(rows.first, "Delete").click()
        expect(second.locator("#model")).not_to_have_text("Connecting…")
        assert texts(second) == [] and "Goodbye" not in json.dumps(stored(second))


def check_damaged_and_newer_work_is_left_as_it_is(site: Site) -> None:
    for change, words, draft in [
        ("parts.put('[{\"prompt', [id, 'chat'])", "damaged", "My draft"),
        ('parts.put(\'[{"prompt": null, "runs": [], "shown": 0}]\', [id, \'chat\'])', "damaged", "My draft"),
        ("summaries.put(null, id)", "damaged", ""),
        ("summaries.put({version: 2, savedAt: 1, title: 'Later'}, id)", "newer Sconce", ""),
    ]:
        with site.page() as page:
            ask(page, "Hello")
            page.locator("#prompt").fill("My draft")
            stored(page)
            summaries, parts = stored(page, change)
            reload(page)
            expect(page.locator("#storage-warning")).to_contain_text(words)
            expect(page.locator("#prompt")).to_have_value(draft)
            ask(page, "Bye")
            reload(page)
            assert texts(page) == ["Goodbye."]
            now = stored(page)
            assert summaries[0] in now[0] and all(part in now[1] for part in parts)
            button(page, "Saved").click()
            with page.expect_download() as download:
                button(page.locator("#saved li").last, "Download").click()
            assert sorted(json.loads(download.value.path().read_text())["parts"].values()) == sorted(parts)


def check_full_storage_is_told_and_keeps_what_it_had(site: Site) -> None:
    with site.visitor() as context:
        tools = context.new_cdp_session(context.new_page())
        tools.send("Storage.overrideQuotaForOrigin", {"origin": site.url, "quotaSize": 200_000})
        page = site.tab(context)
        ask(page, "Hello")
        too_much: Any = {"name": "big.png", "mimeType": "image/png", "buffer": random.randbytes(400_000)}
        page.locator("#images").set_input_files(too_much)
        expect(page.locator("#storage-warning")).to_contain_text("storage is full")
        with page.expect_event("dialog") as question:
            page.evaluate("setTimeout(() => location.reload())")
        assert question.value.type == "beforeunload"
        question.value.dismiss()
        assert texts(site.tab(context)) == [GREETING]

        button(page, "Clear").click()
        button(page, "Undo clear").click()
        assert texts(finished(page)) == [GREETING]
        tools.send("Storage.overrideQuotaForOrigin", {"origin": site.url})
        page.locator("#prompt").fill("There is room now")
        expect(page.locator("#storage-warning")).to_be_empty()
        reload(page)
        expect(page.get_by_alt_text("big.png")).to_be_attached()


def check_the_page_works_with_storage_blocked(site: Site) -> None:
    with site.visitor() as context:
        context.add_init_script("""for (const name of ["localStorage", "sessionStorage", "indexedDB"]) {
            Object.defineProperty(window, name, { get() { throw new DOMException("", "SecurityError") } })
        }""")
        page = site.tab(context)
        assert texts(ask(page, "Hello")) == [GREETING]
        expect(page.locator("#storage-warning")).to_contain_text("a reload will lose it")
