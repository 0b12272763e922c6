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


def heading(page):
    settle(page)
    return page.text_content("#details h2")


def visit_all(page, selections):
    """Change the address to each, as a link does, and return the panel's text for each."""
    follow = """(selections) => selections.map((hash) => {
      location.hash = hash;
      dispatchEvent(new Event("hashchange"));  // now, so that no frame is painted in between
      return document.getElementById("details").innerText;
    })"""
    return page.evaluate(follow, selections)


def visit(page, selection):
    return visit_all(page, [selection])[0]
