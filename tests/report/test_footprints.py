"""What the page says and draws of shared memory, against `g.why` and against NumPy's masks."""

import random
import re
import runpy
from itertools import combinations
from pathlib import Path

import numpy as np
import pytest
from graph.records import argument, graph, reads, task, updates, writes
from report.browser import heading, visit, visit_all

import tensormap as tm
from tensormap._report import overlaps

EXAMPLES = Path(__file__).parents[2] / "examples"
# The paint of each cell of the first figure's last picture, by its first letter, or "." for none.
CELLS = """([rows, columns]) => {
  const figure = document.querySelector("#details figure");
  const canvas = [...figure.querySelectorAll("canvas")].at(-1);
  const paints = new Map([...figure.querySelectorAll(".swatch:not(.hatched)")].map((swatch) =>
    [getComputedStyle(swatch).backgroundColor, swatch.classList[1][0]]));
  const { data } = canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height);
  const middle = (cell, cells, pixels) => Math.floor(((cell + 0.5) * pixels) / cells);
  return Array.from({ length: rows }, (_, r) => Array.from({ length: columns }, (_, c) => {
    const [y, x] = [middle(r, rows, canvas.height), middle(c, columns, canvas.width)];
    const at = 4 * (y * canvas.width + x);
    return paints.get(`rgb(${data.slice(at, at + 3).join(", ")})`) ?? ".";
  }).join(""));
}"""


def letters(earlier, later):
    """What CELLS should give for two masks."""
    return ["".join(row) for row in np.array(list(".els"))[earlier + 2 * later]]


def assert_agrees(page, g, pairs):
    panels = visit_all(page, [f"{a}-{b}" for a, b in pairs])
    for (a, b), panel in zip(pairs, panels, strict=True):
        assert_panel_says(panel, g.why(a, b), a, b)


def assert_panel_says(panel, reason, a, b):
    assert (
        panel.splitlines()[0]
        == {
            "conflict": f"{b} follows {a}: {reason.hazard}",
            "future": f"{b} follows {a}: takes its future",
            "path": f"{b} follows {a} through other tasks",
            "independent": f"{a} and {b} are independent",
        }[reason.kind]
    )
    shared = re.search(r"shared: ([\d,]+) \w+; (.*)", panel)
    if reason.elements:
        witness = str(reason).splitlines()[-1].strip().partition(", one of")[0]
        assert shared.groups() == (f"{reason.shared:,}", witness)
    elif "same object" not in str(reason):
        assert not shared
    if reason.kind == "path":
        steps = re.findall(r"^(\d+) ", panel.partition("STEPS\n")[2].partition("FOOTP")[0], re.M)
        assert tuple(map(int, steps)) == reason.path[1:13]
    assert ("A false edge" in panel) == ("share no byte" in str(reason))


@pytest.mark.parametrize("path", sorted(EXAMPLES.glob("*.py")), ids=lambda path: path.stem)
def test_the_page_agrees_with_why_on_each_example_at_its_default_size(show, path):
    example = runpy.run_path(str(path))
    inputs = example["make"]()
    with tm.capture() as g:
        example["run"](*inputs)
    page, rng = show(g), random.Random(0)
    others = [sorted(rng.sample(range(len(g)), 2)) for _ in range(4)]
    assert_agrees(page, g, [*rng.sample(g.edges, min(len(g.edges), 30)), *others])
    if path.stem == "red_black":
        assert visit(page, "9-73").startswith("73 follows 9: write after write")
        visit(page, "9")
        assert [row[:6] for row in page.evaluate(CELLS, (14, 14))[4:8]] == [".r.r.r", "rwrwrw"] * 2


@pytest.mark.parametrize("method", ["exact", "bbox", "hbb"])
def test_the_page_agrees_with_why_on_any_two_tasks(show, method):
    rng, memory = random.Random(method), np.zeros((6, 8), complex)
    arrays = [memory, memory.real, memory.imag.T, memory.view("u1"), tm.LogicalTensor((6, 8))]
    slices = [slice(None), slice(1, 4), slice(None, None, 2), slice(5, 1, -1), slice(3, 3), 2]

    def any_argument(name):
        view = rng.choice(arrays)[rng.choice(slices), rng.choice(slices), ...]
        mode = rng.choice(["In", "In", "Out", "InOut", "Reduce", "Reduce"])
        return argument(mode, view, name, allocation=rng.choice([0, 1, 1, 2]))

    tasks = [task(*map(any_argument, "xyz"), futures=(i - 2,) * (i % 4 == 3)) for i in range(11)]
    g = graph(*tasks, method=method)
    assert_agrees(show(g), g, list(combinations(range(len(g)), 2)))


@pytest.mark.parametrize("order", ["C", "F"])
def test_an_edge_shows_exactly_the_shared_elements(show, order):
    array, rng = np.zeros((6, 8), order=order), np.random.default_rng(0)
    slices = [slice(None), slice(1, 4), slice(None, None, 2), slice(5, 1, -1), slice(2, 6, 3), 2]
    keys = [tuple(slices[i] for i in rng.integers(len(slices), size=2)) for _ in range(5)]
    page = show(graph(*(task(writes(array[*key, ...].T)) for key in keys)))
    masks = np.zeros((len(keys), *array.shape), int)
    for mask, key in zip(masks, keys, strict=True):
        mask[key] = 1
    for a, b in combinations(range(len(keys)), 2):
        visit(page, f"{a}-{b}")
        assert page.evaluate(CELLS, array.shape) == letters(masks[a], masks[b])
        # The slices that it prints select the same elements.
        for own, text in zip((a, b), page.locator("figure code").all_inner_texts(), strict=True):
            selected = masks[own][eval(f"np.s_{text}")]
            assert selected.sum() == selected.size == masks[own].sum()


@pytest.mark.parametrize("side", [1000, 10**9])
def test_a_close_up_is_exact_at_any_size_and_wherever_it_is_moved(show, side):
    array = tm.LogicalTensor((side, side))
    page = show(graph(task(writes(array[1::3, ::2])), task(reads(array[7:-9:2, ::-3]))), "0-1")
    seen = set()
    for move in (
        lambda: None,
        lambda: page.locator("#details canvas").first.click(position={"x": 150, "y": 70}),
        lambda: page.press(".close-up", "ArrowDown"),
    ):
        move()
        box = re.search(r"close-up \[(\d+):(\d+), (\d+):(\d+)\]", page.inner_text("#details"))
        top, bottom, left, right = map(int, box.groups())
        i, j = np.ogrid[top:bottom, left:right]
        later = (i >= 7) & (i < side - 9) & (i % 2 == 1) & ((side - 1 - j) % 3 == 0)
        cells = page.evaluate(CELLS, (14, 14))
        assert cells == letters((i % 3 == 1) & (j % 2 == 0), later)
        assert "s" in "".join(cells)
        seen.add((top, left))
    assert len(seen) == 3


BIG, IMAGE, Z = np.zeros(10**6), np.zeros((600, 800, 3), "u1"), np.zeros(4, complex)
WINDOWS = np.lib.stride_tricks.sliding_window_view(BIG, 5000)


@pytest.mark.parametrize(
    ("a", "b", "says", "cells"),
    [
        (BIG[::2], BIG[1::2], "nothing shared", ["el" * 7]),
        (IMAGE[..., 0], IMAGE[..., 1], "nothing shared", [("el." * 5)[:14]] * 14),
        (Z.real, Z.imag, "nothing shared", ["el" * 4]),
        (Z.real, Z[2:4], "shared: 2 elements", ["e.e.slsl"]),
        (WINDOWS[::4, ::6], BIG[1::2], "nothing shared", ["el.lel", *["elelel"] * 13]),
    ],
)
def test_interleaved_views_share_only_what_they_share(show, a, b, says, cells):
    page = show(graph(task(writes(a)), task(writes(b))), "0-1")
    assert says in page.inner_text("#details")
    assert page.evaluate(CELLS, (len(cells), len(cells[0]))) == cells
    assert "shared with" not in visit(page, "1") or says != "nothing shared"


def test_the_whole_of_a_vast_array_shows_thin_and_slanting_views(show):
    vast = tm.LogicalTensor((10**6, 10**6))
    diagonal = vast.reshape(-1)[:: len(vast) + 1]
    page = show(graph(task(writes(diagonal)), task(reads(vast[750_000]))), "0-1")
    page.evaluate("document.querySelector('.close-up').remove()")
    cells = np.array([list(row) for row in page.evaluate(CELLS, (190, 190))])
    rows, columns = np.nonzero(cells == "e")
    assert len(set(rows)) > 170
    assert abs(rows - columns).max() <= 2
    rows, columns = np.nonzero(cells == "l")
    assert len(set(columns)) > 170
    assert abs(rows - 142).max() <= 2


def test_two_mappings_of_one_file_meet(show, tmp_path):
    whole = np.memmap(tmp_path / "file", "f8", "w+", shape=(2000,))
    tail = np.memmap(tmp_path / "file", "f8", "r", offset=8192)
    g = graph(task(writes(whole[:1030])), task(reads(tail)))
    page = show(g)
    assert_agrees(page, g, [(0, 1)])
    assert "".join(page.evaluate(CELLS, (1, 14))).count("s") == 6


def test_with_too_many_overlaps_the_edges_are_still_explained(show, monkeypatch):
    monkeypatch.setattr(overlaps, "_LEAST_PAIRS", 1)
    g = graph(*(task(updates(BIG[k:])) for k in range(20)))
    page = show(g)
    assert_agrees(page, g, g.edges)
    panel = visit(page, "2-9")
    assert panel.startswith("9 follows 2 through other tasks")
    assert "g.why(2, 9)" in panel
    assert "nothing shared" not in panel


def test_past_its_limit_of_details_the_page_still_has_the_right_hazard(show, monkeypatch):
    monkeypatch.setattr(overlaps, "_MOST_DETAILED", 1)
    seconds = [(0, 0, 9), (1, 9, 10), (0, 9, 20)]
    accesses = [writes(Z), reads(Z[:3]), writes(Z[3:])]
    g = graph(*(task(access, on=on) for access, on in zip(accesses, seconds, strict=True)))
    page = show(g)
    assert_agrees(page, g, [(0, 2), (1, 2)])
    panel = visit(page, "0-1")
    assert panel.startswith("1 follows 0: read after write")
    assert "g.why(0, 1)" in panel
    assert page.evaluate(CELLS, (1, 4)) == ["ssse"]


def test_too_many_edges_are_trimmed_but_not_the_critical_path(show, monkeypatch):
    monkeypatch.setattr(overlaps, "_MAX_EDGES", 1)
    a = tm.LogicalTensor((6, 8))
    writers = [task(writes(a[i]), on=(i, 0, 9 if i == 0 else 1)) for i in range(6)]
    page = show(graph(*writers, task(reads(a), on=(0, 9, 10))), "6")
    listed = page.locator("#details [data-edge]").evaluate_all(
        "(rows) => rows.map((row) => row.dataset.edge)"
    )
    assert listed == ["5-6", "0-6"]
    assert "too many edges" in page.inner_text("#details")
    visit(page, "1-2")
    assert heading(page) == "1 and 2: no path among the edges listed"
