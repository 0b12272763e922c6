"""The report, as headless Chromium shows it."""

import numpy as np
import pytest
from graph.records import HOSTILE_NAMES, graph, reads, stencil, task, writes
from report.browser import chromium, find_chromium, settle

import tensormap as tm
from tensormap._report import payload

pytest.importorskip("playwright")
pytestmark = pytest.mark.skipif(not find_chromium(), reason="needs Chromium")

A = tm.LogicalTensor((6, 8))
SHARED_CELLS = """([rows, columns]) => {
  const canvas = document.querySelector("#details canvas");
  const colour = getComputedStyle(document.querySelector("#details .shared")).backgroundColor;
  const at = (y, x) => canvas.getContext("2d").getImageData(x, y, 1, 1).data.slice(0, 3).join(", ");
  return Array.from({ length: rows }, (_, r) => Array.from({ length: columns }, (_, c) =>
    `rgb(${at((r + 0.5) * canvas.height / rows, (c + 0.5) * canvas.width / columns)})` === colour));
}"""


@pytest.fixture(scope="module")
def browser():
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
        page.goto(f"{(tmp_path / 'report.html').as_uri()}#{selection}")
        page.wait_for_selector("body.ready", timeout=20_000)
        settle(page)
        return page

    yield show
    page.close()
    assert trouble == []


def heading(page):
    settle(page)
    return page.text_content("#details h2")


def test_an_empty_graph(show):
    assert show(tm.Graph()).inner_text("#headline") == "No task was recorded."


def test_names_stay_text(show):
    tasks = [task(writes(A, name), name=name)._replace(file=name[9:]) for name in HOSTILE_NAMES]
    page = show(graph(*tasks), title=HOSTILE_NAMES[0])
    assert page.inner_text("h1") == HOSTILE_NAMES[0]
    assert page.locator("#names .name").all_inner_texts() == HOSTILE_NAMES
    for index, name in enumerate(HOSTILE_NAMES):
        page.click(f'#graph [data-task="{index}"]')
        assert heading(page) == f"{index} {name}"
        assert f"writes {name}" in page.inner_text("#details")
    assert page.locator("img").count() == 0


@pytest.mark.parametrize("order", ["C", "F"])
def test_an_edge_shows_exactly_the_shared_elements(show, order):
    array, rng = np.zeros((6, 8), order=order), np.random.default_rng(0)
    slices = [slice(None), slice(1, 4), slice(None, None, 2), slice(5, 1, -1), slice(2, 6, 3), 2]
    keys = [tuple(slices[i] for i in rng.integers(len(slices), size=2)) for _ in range(12)]
    g = graph(*(task(writes(array[*key, ...].T)) for key in keys))
    page = show(g)
    assert len(g.edges) > 10
    for a, b in g.edges:
        counts = np.zeros(array.shape, int)
        counts[keys[a]] += 1
        counts[keys[b]] += 1
        page.evaluate(f"location.hash = '{a}-{b}'")
        assert heading(page) == f"{b} follows {a}: write after write"
        assert page.evaluate(SHARED_CELLS, array.shape) == (counts == 2).tolist()
        assert f"shared: {(counts == 2).sum()} element" in page.inner_text("#details")
        # The slices that it prints select the same elements.
        for key, text in zip((a, b), page.locator("figure code").all_inner_texts(), strict=True):
            counts[eval(f"np.s_{text}")] -= 1
            assert not (counts[keys[key]] == 2).any()
        assert not counts.any()


def test_a_thin_overlap_in_a_vast_array_gets_a_close_up(show):
    vast = tm.LogicalTensor((10**6, 10**6))
    tasks = [task(writes(vast[:500, 9000:9500])), task(reads(vast[499:999, 9000:9500]))]
    page = show(graph(*tasks, task(writes(vast[::3, ::2]))), "0-1")
    assert "shared: 500 elements, the first at [499, 9000]" in page.inner_text("#details")
    assert "close-up [494:508, 8995:9009]" in page.inner_text("#details")
    page.click('#graph [data-task="2"]')
    assert "Too fine to draw exactly" in page.inner_text("#details")


def test_false_edges_and_futures_say_what_they_are(show):
    tasks = [task(writes(A[:, :4])), task(writes(A[:, 4:])), task(futures=(1,))]
    page = show(graph(*tasks, method="bbox"), "1")
    page.click('#details [data-edge="0-1"]')
    assert heading(page) == "1 follows 0: no shared byte"
    page.locator('#graph [data-edge="1-2"]').dispatch_event("click")
    assert heading(page) == "2 follows 1: takes its future"
    page.go_back()
    assert heading(page) == "1 follows 0: no shared byte"


def test_a_real_run_shows_its_source_lines_and_objects(show):
    a, log = np.zeros((6, 8)), []
    with tm.Runtime(record=True) as rt:
        rt.submit(lambda part, log: None, tm.Out(a[:3]), tm.InOut(log))  # <b>first</b>
        rt.submit(lambda part, log: None, tm.In(a[2:, 5:]), tm.InOut(log))
    panel = show(rt.graph, "0-1").inner_text("#details")
    assert "# <b>first</b>" in panel
    assert "shared: 3 elements, the first at [2, 5]" in panel
    assert "tracked by identity" in panel


def test_the_timeline_zooms_pans_and_selects(show):
    page = show(graph(*(task(on=(0, i, i + 1)) for i in range(10)), workers=1))
    box, gutter = page.locator("#timeline").bounding_box(), 84

    def point(share):
        return box["x"] + gutter + share * (box["width"] - gutter), box["y"] + 35

    page.mouse.click(*point(0.75))
    assert heading(page) == "7 f"
    page.click("#zoom-in")  # to seconds 2.5 to 7.5
    page.mouse.click(*point(0.05))
    assert heading(page) == "2 f"
    page.mouse.down()
    page.mouse.move(*point(0.45))
    page.mouse.up()
    page.mouse.click(*point(0.05))
    assert heading(page) == "0 f"
    page.mouse.wheel(0, -500)
    page.wait_for_selector("#range:has-text('ms of 10 s')")


def test_a_large_graph_is_aggregated_and_can_be_walked(show):
    page = show(graph(*stencil(tiles=50, sweeps=100), task(name="needle")))
    assert page.locator("*").count() < 1000
    page.fill("#find", "2525")
    page.keyboard.press("Enter")
    assert heading(page) == "2525 f"
    page.click('#neighbours [data-task="2576"]')
    assert heading(page) == "2576 f"
    page.fill("#find", "NEED")
    page.keyboard.press("Enter")
    assert heading(page) == "5000 needle"


def test_too_many_edges_are_trimmed_but_not_the_critical_path(show, monkeypatch):
    monkeypatch.setattr(payload, "_MAX_EDGES", 1)
    writers = [task(writes(A[i]), on=(i, 0, 9 if i == 0 else 1)) for i in range(6)]
    page = show(graph(*writers, task(reads(A), on=(0, 9, 10))), "6")
    listed = page.locator("#details [data-edge]").evaluate_all(
        "(l) => l.map((e) => e.dataset.edge)"
    )
    assert listed == ["5-6", "0-6"]
    assert "too many edges" in page.inner_text("#details")


def test_light_and_dark(show):
    page = show(graph(task()))
    red = "parseInt(getComputedStyle(document.body).backgroundColor.slice(4))"
    assert page.evaluate(red) > 200
    page.emulate_media(color_scheme="dark")
    page.wait_for_function(f"{red} < 50")
    page.click("#theme")
    assert page.evaluate(red) > 200
