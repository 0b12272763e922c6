import pytest
from report.browser import chromium, find_chromium, settle


@pytest.fixture(scope="module")
def browser():
    pytest.importorskip("playwright")
    if not find_chromium():
        pytest.skip("needs Chromium")
    with chromium() as browser:
        yield browser


@pytest.fixture
def show(browser, tmp_path):
    """Opens a graph's report. The test fails on any script error, dialog or other request."""
    page, trouble = browser.new_page(viewport={"width": 1400, "height": 1000}), []
    page.on("pageerror", trouble.append)
    page.on("dialog", lambda dialog: (trouble.append(dialog), dialog.dismiss()))
    page.on("request", lambda r: r.is_navigation_request() or trouble.append(r))

    def show(g, selection="", **options):
        g.save_report(tmp_path / "report.html", **options)
        page.goto("about:blank")
        page.goto(f"{(tmp_path / 'report.html').as_uri()}#{selection}")
        page.wait_for_selector("body.ready", timeout=20_000)
        settle(page)
        return page

    yield show
    page.close()
    assert trouble == []
