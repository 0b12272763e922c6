"""Each limit is named in a run that has it, and in none of the others."""

import numpy as np
import pytest
from graph.records import graph, reads, task, updates, writes
from hypothesis import given
from hypothesis import strategies as st

import tensormap as tm
from tensormap._graph.joined import join
from tensormap._report.usage import measure_usage

A = tm.LogicalTensor((8, 8))
STEPS = range(8)


def in_pairs(**fields):
    return [task(on=(i % 2, i // 2, i // 2 + 1), **fields) for i in STEPS]


def in_turn(arguments=lambda i: (), length=1.0, late=False, cpu=None):
    """Tasks of which one starts each second."""
    return [task(*arguments(i), on=(0, i, i + length), submitted=i * late, cpu=cpu) for i in STEPS]


@pytest.mark.parametrize(
    ("tasks", "settings", "limit"),
    [
        (in_pairs(cpu=0.5), {"cpus": 1}, ": the number of cores"),
        (in_turn(lambda i: [updates(A)], cpu=0.0), {}, ": the critical path"),
        (in_pairs(cpu=1.0), {}, ": the number of workers"),
        (in_pairs(cpu=0.5), {}, ": the GIL."),
        (in_pairs(cpu=0.3), {}, ": the GIL, or a busy machine"),
        (in_turn(), {}, ": the GIL"),
        (in_pairs(cpu=0.5), {"gil": False}, ": tasks wait"),
        (in_pairs(cpu=0.5, native=True), {}, ": tasks wait"),
        (in_pairs(cpu=0.01), {}, ": tasks wait"),
        ([*in_pairs(cpu=0.01), task(on=(0, 4, 9), futures=(6, 7))], {}, ": the critical path"),
        (in_turn(), {"gil": False}, ": tasks are slow to start"),
        (in_turn(length=1e-6), {}, ": tasks are too small"),
        (in_turn(late=True), {}, ": tasks are submitted late"),
        (in_turn(late=True), {"window_wait": 7.0}, ": the window is too small"),
        (in_pairs(cpu=1.0), {"window_wait": 3.0}, ": the number of workers"),
        (in_turn(lambda i: [updates(A)]), {}, ": the critical path"),
        (in_turn(lambda i: [updates(A, marked=False)]), {}, ": unmarked arguments"),
        (in_turn(lambda i: [updates(A, marked=False), writes(A)]), {}, ": the critical path"),
        (in_turn(lambda i: [updates(A)], length=1e-6), {}, ": tasks are too small"),
        (in_turn(lambda i: [updates(A[:, i], marked=False)]), {"method": "bbox"}, ": false edges"),
    ],
)
def test_the_headline_names_the_limit(tasks, settings, limit):
    headline = graph(*tasks, workers=2, window=1, **settings).summary().split("\n\n")[0]
    assert limit in " ".join(headline.split())


def test_a_graph_that_never_ran_is_told_what_marks_could_gain():
    tasks = [task(updates(A, "table", marked=False), name="look") for _ in STEPS]
    summary = " ".join(graph(*tasks).summary().split())
    assert "table of look" in summary
    assert "from 1.0 to as much as 8.0" in summary
    assert "Unmarked" not in graph(*[task(reads(A))] * 8).summary()


def test_failures_and_the_recording_limit_are_stated():
    tasks = [task(on=(0, 0, 1), status="failed", name="bad", line=4), task(status="skipped")]
    summary = " ".join(graph(*tasks, dropped=1234).summary().split())
    assert "1 failed, 1 skipped" in summary
    assert "task 0 (bad), submitted at program.py:4" in summary
    assert "1,234 ran unrecorded" in summary


def test_a_name_cannot_steer_the_terminal():
    g = graph(*[task(updates(A), name="\x1b[2Jgone")] * 2)
    for text in (g.summary(), str(g.why(0, 1))):
        assert "\\x1b[2Jgone" in text
        assert "\x1b" not in text


def test_joined_runs_follow_each_other():
    run = graph(task(on=(0, 5, 6), submitted=5), task(on=(0, 6, 7), submitted=5, futures=(0,)))
    joined = tm.Graph(join([run._snapshot(), tm.Graph()._snapshot(), run._snapshot()]))
    assert joined.edges == [(0, 1), (2, 3)]
    assert [(t.start, t.end) for t in joined.tasks] == [(0, 1), (1, 2), (2, 3), (3, 4)]
    assert "2 runtimes" in joined.summary()


SMALL = st.integers(0, 3)


@given(st.lists(st.tuples(st.integers(0, 2), SMALL, SMALL, SMALL, st.booleans()), min_size=1))
def test_usage_matches_a_count_of_every_second(plan):
    tasks, free_at, submitted = [], [0, 0, 0], 0
    for index, (worker, gap, delay, length, chained) in enumerate(plan):
        submitted += gap
        futures = (index - 1,) if chained and index else ()
        start = max(submitted, free_at[worker], *(tasks[i].end for i in futures)) + delay
        free_at[worker] = start + length + 1
        tasks.append(
            task(on=(worker, start, free_at[worker]), submitted=submitted, futures=futures)
        )
    seconds = np.zeros(4)
    for now in range(tasks[0].submitted, max(free_at)):
        free = [t for t in tasks if now < t.start and all(tasks[i].end <= now for i in t.futures)]
        states = [0 for t in tasks if t.start <= now < t.end]
        states += sorted(1 if t.submitted <= now else 2 for t in free)
        rest = states[0] or 3  # nobody is blocked unless a task runs
        np.add.at(seconds, [*states, rest, rest][:3], 1)
    usage = measure_usage(graph(*tasks, workers=3)._analysis())
    shares = [usage.working, usage.starting, usage.unsubmitted, usage.blocked]
    assert shares == pytest.approx(seconds / seconds.sum())


def test_an_unmarked_out_keyword_is_not_taken_for_an_input():
    total = np.zeros(4)
    with tm.capture() as g:
        for _ in range(8):
            g.submit(np.add, 1, 1, out=total)
    assert "Unmarked" not in g.summary()
