"""A report of 100,000 tasks: the time to write it, its size, and how quickly its page responds."""

import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
from harness import duration, main, table, timed, verdict

import tensormap as tm

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from report.browser import chromium, find_chromium, settle

TASKS = 100_000
MOST_SECONDS, MOST_BYTES, MOST_DELAY = 10, 20e6, 0.2


def touch(*arrays):
    pass


def stencil(rt):
    """A stencil that comes back to the same 400 views."""
    a, b = np.zeros((2, 802, 64))
    for _ in range(TASKS // 100):
        for top in range(0, 800, 8):
            rt.submit(touch, tm.In(a[top : top + 10]), tm.Out(b[top + 1 : top + 9]))
        a, b = b, a


def wavefront(rt):
    """A wavefront with three views a task, and no view twice."""
    a = np.zeros((4 * 250 + 1, 4 * (TASKS // 250) + 1))
    for i in range(1, a.shape[0], 4):
        for j in range(1, a.shape[1], 4):
            above, left = a[i - 1, j - 1 : j + 4], a[i : i + 4, j - 1]
            rt.submit(touch, tm.In(above), tm.In(left), tm.Out(a[i : i + 4, j : j + 4]))


def temporaries(rt):
    """A new array a task, often where a freed one was, and an unmarked table."""
    lookup = np.zeros(16)
    for _ in range(TASKS):
        rt.submit(touch, lookup, np.empty(16))


def fan(rt):
    """Fans of 50,000 edges, out of one task and into one."""
    a = np.zeros((TASKS // 2 - 1, 4))
    for _ in range(2):
        rt.submit(touch, tm.InOut(a))
        for row in a:
            rt.submit(touch, tm.InOut(row))


def irregular(rt):
    """Random ranges of one array, so that hardly two overlaps are alike."""
    a, rng = np.zeros(2_000_000), np.random.default_rng(0)
    starts, sizes = rng.integers(len(a), size=(TASKS, 2)), rng.integers(1, 80, size=(TASKS, 2))
    for (i, j), (m, n) in zip(starts.tolist(), sizes.tolist(), strict=True):
        rt.submit(touch, tm.In(a[i : i + m]), tm.Out(a[j : j + n]))


def page_delays(path):
    """The seconds to open the report, and the longest from an input to the frame that shows it."""

    def show():
        page.goto(path.as_uri())
        page.wait_for_selector("body.ready")
        settle(page)

    with chromium() as browser:
        page = browser.new_page(viewport={"width": 1400, "height": 900})
        opening = timed(show)
        box = page.locator("#timeline").bounding_box()
        x, y = box["x"] + box["width"] / 2, box["y"] + 35
        inputs = [(page.mouse.click, x, y), *[(page.mouse.wheel, 0, -300)] * 8]
        inputs += [(page.mouse.wheel, 200, 0), (page.mouse.wheel, 0, 2400)]
        inputs += [
            (page.evaluate, f"location.hash = {task}") for task in (0, TASKS // 2, TASKS - 1)
        ]
        inputs += [(page.dispatch_event, "#details [data-edge]", "click")]
        inputs += [(page.evaluate, f"location.hash = '1-{TASKS - 1}'")]
        inputs += [(page.fill, "#find", "touch"), (page.dispatch_event, "#graph-in", "click")]
        settled = partial(settle, page)
        return opening, max(timed(partial(*action)) + timed(settled) for action in inputs)


def measure(program):
    with tm.Runtime(record=True) as rt:
        program(rt)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "report.html")
        seconds = timed(lambda: rt.graph.save_report(path))  # reading the log and finding edges too
        size, delays = path.stat().st_size, page_delays(path) if find_chromium() else None
    met = seconds < MOST_SECONDS and size < MOST_BYTES and (not delays or delays[1] < MOST_DELAY)
    shown = map(duration, delays) if delays else ["no Chromium"] * 2
    return program.__doc__[:-1], duration(seconds), f"{size / 1e6:.1f} MB", *shown, verdict(met)


def reports():
    header = "Program", "Write", "Size", "Open", "Slowest input", "Under 10 s, 20 MB and 200 ms"
    rows = map(measure, (stencil, fan, temporaries, wavefront, irregular))
    table(f"The report of {TASKS:,} tasks", header, rows)


if __name__ == "__main__":
    main({"reports": reports}, __doc__)
