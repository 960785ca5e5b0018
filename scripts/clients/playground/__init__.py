"""The playground, in headless Chromium. All the checks of a group share one browser and one server."""

import time
from collections.abc import Iterable
from types import ModuleType

from . import controls, keeping, looks, real_model, turns
from .site import Site, chromium, scripted_site


def check_with_the_default_model(url: str) -> None:
    with chromium() as browser:
        run([real_model], Site(browser, url))


def check_with_a_scripted_model(binary: str) -> None:
    with chromium() as browser, scripted_site(browser, binary) as site:
        run([keeping, turns, looks, controls], site)


def run(modules: Iterable[ModuleType], site: Site) -> None:
    for module in modules:
        for title, check in vars(module).items():
            if title.startswith("check_"):
                start = time.monotonic()
                check(site)
                print(f"  {title} passed in {time.monotonic() - start:.1f} s", flush=True)
