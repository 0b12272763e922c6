"""The report, as headless Chromium shows it."""

import pytest
from graph.records import (
    HOSTILE_NAMES,
    failed_run,
    graph,
    reads,
    stencil,
    task,
    updates,
    writes,
)
from report.browser import heading, settle, visit

import tensormap as tm

A = tm.LogicalTensor((6, 8))


def dense_graph():
    """The shape of a blocked factorisation: fans of edges that run side by side."""
    a, tasks = tm.LogicalTensor((8, 8, 1)), []
    for k in range(8):
        tasks.append(task(updates(a[k, k]), name="factor"))
        tasks += [task(reads(a[k, k]), updates(a[i, k]), name="solve") for i in range(k + 1, 8)]
        for i in range(k + 1, 8):
            for j in range(k + 1, i + 1):
                tasks.append(task(reads(a[i, k]), reads(a[j, k]), updates(a[i, j]), name="update"))
    return graph(*tasks)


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


def test_back_undoes_a_click(show):
    page = show(graph(task(writes(A)), task(reads(A)), task(futures=(1,))), "1")
    page.click('#details [data-edge="0-1"]')
    assert heading(page) == "1 follows 0: read after write"
    page.locator('#graph [data-edge="1-2"]').dispatch_event("click")
    assert heading(page) == "2 follows 1: takes its future"
    page.go_back()
    assert heading(page) == "1 follows 0: read after write"


def test_a_call_over_several_lines_is_shown_whole(show):
    log = []
    with tm.Runtime(record=True) as rt:
        rt.submit(
            list.append,  # <b>first</b>
            tm.InOut(log),
            1,
        )
    page = show(rt.graph)
    code = "rt.submit(\n    list.append,  # <b>first</b>\n    tm.InOut(log),\n    1,\n)"
    assert page.inner_text("#details .code") == code
    assert "tracked by identity" in page.inner_text("#details")


def test_a_failure_heads_the_page_and_stays_text(show, tmp_path):
    (tmp_path / "solver.py").write_text("def factor(a):\n    if a < 0:\n        raise Error(a)\n")
    message = "\n".join(HOSTILE_NAMES)
    page = show(failed_run(message, file=str(tmp_path / "solver.py")))
    headline = f"Task 2 (factor) failed with ValueError: {HOSTILE_NAMES[0]}"
    assert page.inner_text("#headline") == headline
    assert heading(page) == "2 factorfailed"
    for part in ("#summary", "#details"):
        assert page.inner_text(f"{part} .exception") == f"ValueError: {message}"
        assert "Raised in factor at solver.py:3" in page.inner_text(part)
        assert "raise Error(a)" in page.inner_text(part)
        page.click(f"{part} summary")
        assert page.inner_text(f"{part} details pre").endswith(message)
    assert "GIL" not in page.inner_text("#summary")
    assert page.locator("img").count() == 0


RED_PIXELS = """() => {
  const canvas = document.getElementById("timeline");
  const { data } = canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height);
  const isRed = (_, i) => i % 4 === 0 && data[i] > 150 && data[i + 1] < 70 && data[i + 2] < 70;
  return data.filter(isRed).length;
}"""
RED_SHAPES = """() => [...document.querySelectorAll("#graph rect, #graph path")].filter((shape) =>
  [getComputedStyle(shape).fill, getComputedStyle(shape).stroke].some((colour) => {
    const [red, green, blue] = (colour.match(/\\d+/g) ?? []).map(Number);
    return red > 150 && green < 90 && blue < 90;
  })).map((shape) => shape.parentNode.dataset.task)"""


@pytest.mark.parametrize("skipped", [40, 164], ids=["every task drawn", "grouped"])
def test_failed_and_skipped_tasks_are_plain_everywhere(show, skipped):
    page = show(failed_run(skipped=skipped), "0")
    assert page.evaluate(RED_PIXELS) > 100  # though it took a millionth of the run
    assert page.evaluate(RED_SHAPES) == ["2"]
    assert page.locator('#graph [data-state="skipped"]').count() >= 10
    assert f"{skipped} skipped" in page.inner_text("#timeline-key")
    assert f"{skipped} skipped" in page.inner_text("#names")
    box = page.locator("#timeline").bounding_box()
    page.mouse.click(box["x"] + box["width"] - 20, box["y"] + box["height"] - 15)
    assert heading(page).endswith(" solveskipped")
    assert "ValueError: negative pivot" in page.inner_text("#details")
    page.click('#details [data-task="2"]')
    assert heading(page) == "2 factorfailed"
    for query, tally, first in [
        ("skipped", f"{skipped} matches", "3 solveskipped"),
        ("failed", "1 match", "2 factorfailed"),
        ("pivot", "1 match", "2 factorfailed"),
    ]:
        page.fill("#find", query)
        assert page.inner_text("#found-count") == tally
        assert page.locator("#found .row").first.text_content() == first


def test_nothing_is_red_without_a_failure(show):
    page = show(graph(*(task(updates(A), on=(0, i, i + 1)) for i in range(5)), workers=2))
    assert page.locator("#graph .link.critical").count() == 4
    assert (page.evaluate(RED_PIXELS), page.evaluate(RED_SHAPES)) == (0, [])


def test_any_two_tasks_can_be_seen_together(show):
    page = show(graph(*stencil(tiles=5, sweeps=4)), "3-12")
    assert heading(page) == "12 follows 3 through other tasks"
    assert visit(page, "17-0").startswith("17 follows 0 through other tasks")
    assert page.locator("#graph .node.chosen").count() == 2
    assert (
        page.locator("#graph .link.chosen").count() == page.locator("#details [data-edge]").count()
    )
    page.click('#graph [data-task="3"]')
    page.click('#graph [data-task="1"]', modifiers=["Shift"])
    assert heading(page) == "1 and 3 are independent"
    visit(page, "5")
    page.fill("#details input", "#0")
    page.keyboard.press("Enter")
    page.wait_for_selector("#details h2:has-text('5 follows 0: read after write')")
    for address, named in [("9999", "9999"), ("3-20", "20"), ("x", "x"), ("1-2-3", "1-2-3")]:
        assert visit(page, address).startswith(f"No such task: {named}\n")
        assert page.locator(".chosen").count() == 0


def test_search_finds_numbers_pairs_and_names_with_a_count(show):
    page = show(dense_graph())
    for query, tally, found in [
        ("#12", "1 match", "12 update"),
        (" 3 - 12", "1 match", "12 follows 3: read after write"),
        ("3 solve", "1 match", "3 solve"),
        ("SOL", "28 matches", "1 solve"),
        ("program.py:1 fac", "8 matches", "0 factor"),
        ("12 solve", "No such task", "0 factor"),
        ("9999", "No such task", "0 factor"),
    ]:
        page.fill("#find", query)
        assert page.inner_text("#found-count") == tally
        page.keyboard.press("Enter")
        assert heading(page) == found
    page.fill("#find", "factor")
    for key in ("Enter", "Enter", "ArrowDown", "ArrowUp"):
        page.keyboard.press(key)
    assert (page.inner_text("#found-count"), heading(page)) == ("2 of 8 matches", "36 factor")


# For each edge, the point on it that lies farthest from all else, by the browser's own geometry.
CLEAREST_POINTS = """() => {
  const svg = document.querySelector("#graph svg"), toScreen = svg.getScreenCTM();
  const boxes = [...svg.querySelectorAll(".node")].map((node) => node.getBoundingClientRect());
  const links = [...svg.querySelectorAll(".link")].map((link) => {
    const path = link.querySelector("path"), length = path.getTotalLength();
    const points = Array.from({ length: Math.floor(length / 2) }, (_, i) =>
      path.getPointAtLength(2 * i).matrixTransform(toScreen));
    return { edge: link.dataset.edge, points: points.map(({ x, y }) => ({ x, y, link })) };
  });
  const near = Map.groupBy(links.flatMap((link) => link.points), ({ x }) => Math.round(x / 4));
  const clearance = ({ x, y, link }) => Math.min(
    ...boxes.map((b) => Math.max(b.left - x, x - b.right, b.top - y, y - b.bottom)),
    ...[-1, 0, 1].flatMap((d) => near.get(Math.round(x / 4) + d) ?? [])
      .filter((other) => other.link !== link).map((other) => Math.hypot(other.x - x, other.y - y)));
  return links.map(({ edge, points }) => {
    const scored = points.filter((_, i) => i % 3 === 0).map((point) => [clearance(point), point]);
    const [, { x, y }] = scored.reduce((a, b) => (b[0] > a[0] ? b : a));
    return [edge, x, y];
  });
}"""


def test_every_edge_of_a_dense_graph_can_be_clicked(show):
    page = show(dense_graph())
    page.locator("#graph").scroll_into_view_if_needed()
    points = page.evaluate(CLEAREST_POINTS)
    assert len(points) > 200
    for edge, x, y in points[::20]:
        page.mouse.click(x, y)
        assert page.evaluate("location.hash") == f"#{edge}"
    hovered = """(points) => points.map(([, clientX, clientY]) => {
      const svg = document.querySelector("#graph svg");
      svg.dispatchEvent(new PointerEvent("pointermove", { clientX, clientY }));
      return svg.querySelector(".hovered").dataset.edge;
    })"""
    assert page.evaluate(hovered, points) == [edge for edge, _, _ in points]


def test_the_graph_zooms_pans_and_labels_its_dots(show):
    page = show(dense_graph(), "50")

    def width():
        return page.locator("#graph svg").bounding_box()["width"]

    fitted = width()
    for _ in range(4):
        page.click("#graph-in")
    assert width() == pytest.approx(fitted * 1.5**4, rel=0.01)
    assert "50 update" in page.locator(".dot-labels text").all_text_contents()
    frame, node = (page.locator(part).bounding_box() for part in ("#graph", "#graph .node.chosen"))
    assert frame["x"] < node["x"] < frame["x"] + frame["width"]
    page.hover("#graph .node.chosen")
    page.mouse.down()
    page.mouse.move(node["x"] - 60, node["y"], steps=3)
    page.mouse.up()
    assert page.locator("#graph .node.chosen").bounding_box()["x"] < node["x"] - 50
    assert heading(page) == "50 update"  # a drag selects nothing
    scrolled = page.evaluate("graph.scrollLeft")
    page.keyboard.press("Shift+ArrowRight")
    assert page.evaluate("graph.scrollLeft") > scrolled
    page.hover("#graph")
    page.mouse.wheel(0, 300)
    page.wait_for_function(f"document.querySelector('#graph svg').clientWidth < {3 * fitted}")
    page.keyboard.press("0")
    assert width() == pytest.approx(fitted, rel=0.01)


def test_it_works_by_keyboard(show):
    tasks = [task(updates(A[i % 2]), on=(i % 2, i // 2, i // 2 + 1 - i % 2 / 9)) for i in range(6)]
    page = show(graph(*tasks, workers=2), "0")

    def press(*keys):
        for key in keys:
            page.keyboard.press(key)
        return heading(page)

    page.focus("#details button:has-text('Next')")
    assert press("Enter", "Enter") == "4 f"
    assert press("Enter", "Shift+Tab", "Enter") == "2 f"  # past the end, the focus stays too
    page.focus("#details [data-edge='0-2']")
    assert press("Enter") == "2 follows 0: read after write"
    assert press("Tab", "Enter") == "0 f"
    for picture in ("#timeline", "#graph"):
        visit(page, "0")
        page.focus(picture)
        assert press("ArrowRight", "ArrowDown", "ArrowRight") == "5 f"
        assert press("ArrowRight", "ArrowLeft", "ArrowUp") == "2 f"
    assert press("/", "3", "Enter") == "3 f"


# Each visible piece of text that is too small, or too faint against what lies behind it.
HARD_TO_READ = """() => {
  const luminance = (colour) => colour.match(/[\\d.]+/g).slice(0, 3).map((value) => value / 255)
    .map((v) => (v <= 0.04045 ? v / 12.92 : ((v + 0.055) / 1.055) ** 2.4))
    .reduce((sum, v, i) => sum + v * [0.2126, 0.7152, 0.0722][i], 0);
  const behind = (node) => {
    const box = node.matches(".node text") && node.parentNode.querySelector("rect");
    if (box) return getComputedStyle(box).fill;
    const colour = getComputedStyle(node).backgroundColor;
    return colour === "rgba(0, 0, 0, 0)" ? behind(node.parentNode) : colour;
  };
  const contrast = (...colours) => colours.map((colour) => luminance(colour) + 0.05)
    .sort((a, b) => b - a).reduce((a, b) => a / b);
  const faults = [];
  for (const node of document.querySelectorAll("header *, main *")) {
    const style = getComputedStyle(node), isSvg = node instanceof SVGElement;
    if (node.matches(".line") && contrast(style.stroke, behind(node)) < 3) faults.push("an edge");
    const text = [...node.childNodes].find((child) => child.data?.trim())?.data;
    if (!text || !node.checkVisibility() || node.matches("title")) continue;
    const size = parseFloat(style.fontSize) * (isSvg ? node.getScreenCTM().a : 1);
    if (size < 10.9) faults.push(`${size} px: ${text}`);
    const ink = isSvg ? style.fill : style.color;
    if (contrast(ink, behind(node)) < 4.5) faults.push(`faint: ${text}`);
  }
  return faults;
}"""


@pytest.mark.parametrize(
    "g",
    [
        failed_run(),
        graph(*(task(updates(A), name=f"step_{i}", on=(0, i, i + 1)) for i in range(9))),
    ],
    ids=["failed and grouped", "every colour"],
)
def test_it_is_readable_in_small_windows_and_both_themes(show, g):
    page = show(g, "3")
    for width, theme in [(900, "light"), (1024, "dark"), (600, "light")]:
        page.set_viewport_size({"width": width, "height": 650})
        page.emulate_media(color_scheme=theme)
        settle(page)
        assert page.evaluate(HARD_TO_READ) == []
        assert page.evaluate("document.documentElement.scrollWidth") <= width
        assert page.evaluate("details.scrollWidth <= details.clientWidth")
        for picture in ("#timeline", "#graph"):
            page.locator(picture).scroll_into_view_if_needed()
            a, b = (page.locator(part).bounding_box() for part in (picture, "#details"))
            beside = a["x"] + a["width"] <= b["x"]
            assert beside or a["y"] + a["height"] <= b["y"] or b["y"] + b["height"] <= a["y"]


def test_native_tiles_are_told_apart_by_line(show):
    def tile(i, line):
        return task(name="diffuse", line=line, native=True, on=(0, 9 * i, 9 * i + line), cpu=1.0)

    page = show(graph(*(tile(i, line) for i, line in enumerate([2, 4, 2, 4]))))
    assert page.inner_text("#timeline-key").split() == ["diffuse:4", "diffuse:2"]
    assert [row.split() for row in page.locator("#names tr").all_inner_texts()[1:]] == [
        ["diffuse", "4", "12", "s", "4", "s", "33%", "3", "s", "100%"],
        ["program.py:4", "2", "8", "s", "2", "s", "25%", "4", "s", "100%"],
        ["program.py:2", "2", "4", "s", "2", "s", "50%", "2", "s", "0%"],
    ]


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


def test_the_theme_follows_the_system_until_one_is_chosen_and_then_stays(show):
    page = show(graph(task()))
    red = "parseInt(getComputedStyle(document.body).backgroundColor.slice(4))"
    assert page.evaluate(red) > 200
    page.emulate_media(color_scheme="dark")
    page.wait_for_function(f"{red} < 50")
    page.click("#theme")
    assert page.evaluate(red) > 200
    page.reload()
    assert page.evaluate(red) > 200
