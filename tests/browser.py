import contextlib
import shutil

import pytest
from playwright.sync_api import sync_playwright

_OFFLINE = ["--disable-background-networking", "--disable-component-update", "--disable-quic"]


@contextlib.contextmanager
def browser_page(**options):
    if not (chromium := shutil.which("chromium")):
        pytest.skip("chromium is not on the PATH.")
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=chromium, args=_OFFLINE).new_page(
            **options
        )
        page.set_default_timeout(90_000)
        yield page
