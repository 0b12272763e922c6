"""Headless Chromium, for the report's tests and its benchmark."""

import shutil
from contextlib import contextmanager

FLAGS = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-gpu",
    "--disable-quic",
    "--disable-sync",
    "--no-first-run",
]


def find_chromium():
    return next(filter(None, map(shutil.which, ["chromium", "chromium-browser", "chrome"])), None)


@contextmanager
def chromium():
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=find_chromium(), args=FLAGS)
        try:
            yield browser
        finally:
            browser.close()


def settle(page):
    """Wait until the page has drawn what it was asked to."""
    page.evaluate("new Promise((done) => requestAnimationFrame(() => setTimeout(done)))")
