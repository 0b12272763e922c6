"""Each limit is named in a run that has it, and in none of the others."""

import numpy as np
import pytest
from graph.records import failed_run, graph, reads, reduces, task, updates, writes
from hypothesis import given
from hypothesis import strategies as st

import tensormap as tm
from tensormap._graph.joined import join
from tensormap._recording import IDENTITY_TILE, Failure
from tensormap._report.usage import measure_usage

A = tm.LogicalTensor((8, 8))
STEPS = range(8)
TOTAL, OBJECT = tm.LogicalTensor((8,)), tm.Region(1, 0, 1, tile=IDENTITY_TILE)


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
        (in_turn(late=True), {"bytes_wait": 7.0, "max_bytes": 64}, ": max_bytes holds submit"),
        (in_turn(), {"bytes_wait": 7.0, "window_wait": 2.0}, ": max_bytes holds submit"),
        (in_pairs(cpu=1.0), {"bytes_wait": 3.0}, ": the number of workers"),
        (in_turn(lambda i: [reads(A[i]), updates(TOTAL)]), {}, ": a chain through one accumulator"),
        (in_turn(lambda i: [reads(A[i]), reads(TOTAL), writes(TOTAL)]), {}, "one accumulator"),
        (in_turn(lambda i: [reads(A[i]), writes(TOTAL)]), {}, ": the critical path"),
        (in_turn(lambda i: [updates(A[i // 2 :]), updates(TOTAL)]), {}, ": the critical path"),
        (in_turn(lambda i: [updates(OBJECT), updates(A, reached="object")]), {}, "a shared object"),
        (in_turn(lambda i: [updates(OBJECT), updates(A)]), {}, ": the critical path"),
        (in_turn(lambda i: [updates(A, reached="global")]), {}, ": a global or a closure variable"),
        (in_turn(lambda i: [reduces(TOTAL)]), {"gil": False}, ": tasks are slow to start"),
        ([t._replace(threads=2) for t in in_turn()], {}, ": the number of workers"),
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


def words(g):
    return " ".join(g.summary().split())


@pytest.mark.parametrize("workers", [2, 4])
def test_tasks_that_are_mostly_asleep_are_the_headline(workers):
    """Though the last one leaves the workers waiting on it for more than 15% of the time."""
    tasks = [task(name="fetch", on=(i, 0, 62), cpu=0.1) for i in range(workers)]
    tasks.append(task(name="fetch", on=(0, 62, 100 if workers == 2 else 83), cpu=0.1, futures=(0,)))
    summary = words(graph(*tasks, workers=workers))
    assert summary.startswith("The main limit: tasks wait.")
    assert "Workers spent 81% of the time inside a task but off the CPU" in summary
    assert "The largest part is fetch" in summary


def test_two_small_losses_do_not_add_up_to_a_limit():
    tasks = [task(on=(i % 2, i // 2 + 0.09, i // 2 + 1), cpu=0.83) for i in STEPS]
    assert words(graph(*tasks, workers=2)).startswith("The main limit: the number of workers.")


@pytest.mark.parametrize(("other_cpu", "cores"), [(0.0, "Python tasks"), (1.0, "tasks of parse")])
def test_the_gil_names_the_function_that_holds_it(other_cpu, cores):
    """Beside tasks that sleep, or that release the GIL."""
    others = [task(name="other", on=(2 + i % 2, i // 2, i // 2 + 1), cpu=other_cpu) for i in STEPS]
    g = graph(*in_pairs(name="parse", cpu=0.5), *others, task(name="tiny"), workers=4)
    assert words(g).startswith("The main limit: the GIL.")
    assert f"{cores} used 1.0 cores" in words(g)
    assert "Look at parse (4 s on the CPU in 8 s). Use" in words(g)
    table = [line.split() for line in g.summary().split("\n\n")[-1].splitlines()]
    assert ["parse", "8", "8", "s", "4", "s", "50%"] in table
    assert ["tiny", "1", "-", "-", "-"] in table


@pytest.mark.parametrize(
    ("arguments", "advice"),
    [
        (lambda i: [reads(A[i]), updates(TOTAL, "total")], "each updates total of f. If they just"),
        (lambda i: [updates(TOTAL, "total")], "Each task updates total: if they just add to it"),
        (lambda i: [updates(TOTAL, marked=False)], "only added to with tm.Reduce"),
        (lambda i: [updates(A, "self.u", reached="object")], "self.u of f. If the tasks only read"),
        (lambda i: [updates(A, "table", reached="closure")], "table of f. Pass each task its own"),
    ],
)
def test_advice_names_the_array(arguments, advice):
    assert advice in words(graph(*in_turn(arguments), workers=2))


def test_the_table_has_native_tiles_by_line_and_no_time_that_was_not_measured():
    tiles = [task(name="heat", line=3 + i // 2, native=True, on=(0, i, i + 1)) for i in range(3)]
    assert [line.split() for line in graph(*tiles).summary().splitlines()[-3:]] == [
        ["heat", "3", "3", "s", "-", "-"],
        ["line", "3", "2", "2", "s", "-", "-"],
        ["line", "4", "1", "1", "s", "-", "-"],
    ]


def test_max_bytes_is_mentioned_even_if_it_cost_little():
    summary = words(graph(*in_pairs(cpu=1.0), workers=2, bytes_wait=3.0, max_bytes=64_000_000))
    assert "waited 3 s because unfinished tasks kept more than 64 MB" in summary
    assert "would gain little" in summary
    assert "max_bytes" not in words(graph(*in_pairs(cpu=1.0), workers=2, max_bytes=64))


def test_a_failed_run_is_about_its_failure(tmp_path):
    file = tmp_path / "solver.py"
    file.write_text("def factor(a):\n    if a < 0:\n        raise ValueError(a)\n")
    summary = failed_run("negative pivot\n  in  row \x1b[2J7", file=str(file)).summary()
    assert summary.splitlines()[:11] == [
        "Task 2 (factor) failed with ValueError: negative pivot",
        "Of 167 tasks: 1 failed, 164 skipped, 2 done.",
        "",
        "An error in task 2 (factor), submitted at program.py:1",
        f"  raised at {file}:3, in factor",
        "    raise ValueError(a)",
        "  ValueError: negative pivot",
        "    in  row \\x1b[2J7",
        "  164 tasks skipped: 3 to 166",
        "    (164 solve)",
        "",
    ]
    assert "GIL" not in summary
    assert "The GIL" in failed_run(skipped=0).summary().partition("An error")[2]


def test_an_error_from_a_library_shows_the_tasks_own_line_too():
    failure = Failure("LinAlgError", "", "linalg.py", 147, "_raise", "", ("mine.py", 9, "factor"))
    summary = words(graph(task(status="failed", failure=failure)))
    assert (
        "raised at linalg.py:147, in _raise called at mine.py:9, in factor LinAlgError" in summary
    )


def test_many_failures_are_grouped_by_the_line_that_raised():
    def failing(i):
        failure = Failure("KeyError", str(i) * 5000, "program.py", i % 7, "f", "")
        return task(on=(0, i, i + 1), status="failed", failure=failure)

    summary = graph(*map(failing, range(700)), task(status="skipped", cause=8)).summary()
    assert "99 more tasks failed likewise: 7, 14, 21, 28, 35, 42, 49, 56, …" in summary
    assert "1 task skipped: 700" in summary.partition("An error in task 1 ")[2]
    assert "And 2 other errors." in summary
    assert len(summary) < 15_000


def test_a_failure_without_its_exception_and_the_recording_limit_are_stated():
    tasks = [task(status="failed", name="bad", line=4), task(status="skipped")]
    summary = words(graph(*tasks, dropped=1234))
    assert summary.startswith("Task 0 (bad) failed. Of 2 tasks: 1 failed, 1 skipped.")
    assert "task 0 (bad), submitted at program.py:4" in summary
    assert "1,234 ran unrecorded" in summary


def test_an_interrupted_run_says_what_was_left():
    g = graph(*in_pairs(cpu=1.0), task(status="cancelled"), task(status="skipped", cause=8))
    assert "Not every task was done. 1 skipped, 1 cancelled, 8 done." in words(g)


def test_joined_runs_keep_their_causes():
    run = failed_run(skipped=1)._snapshot()
    assert [t.cause for t in join([run, run]).tasks if t.status == "skipped"] == [2, 6]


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
