"""`tensormap run --verify`, on scripts that are right, wrong and not repeatable."""

import os
import subprocess
import sys
import textwrap

import pytest

START = """\
import asyncio, concurrent.futures, os, random, sys, tempfile, threading, time
import numpy as np, tensormap as tm
@tm.task
def fill(x: tm.Out, value): x[...] = value
@tm.task
def total(x: tm.In): return float(x.sum())
a, b = np.zeros(4), np.zeros(4)
"""


@pytest.fixture
def verify(tmp_path):
    def verify(script, *options, stdin=""):
        (tmp_path / "script.py").write_text(START + textwrap.dedent(script).lstrip("\n"))
        command = [sys.executable, "-m", "tensormap", "run", "--verify", *options, "script.py", "7"]
        result = subprocess.run(
            command, cwd=tmp_path, input=stdin, capture_output=True, text=True, timeout=100
        )
        result.stderr = result.stderr.replace(f"{tmp_path}{os.sep}", "")
        return result

    return verify


def test_a_read_between_submissions_names_the_task_its_line_and_its_argument(verify):
    result = verify("""
        with tm.Runtime():
            fill(a, 1)
            answer = total(2 * a)
        print(answer.result())
    """)
    assert (result.returncode, result.stdout) == (1, "8.0\n")
    assert result.stderr.splitlines()[:5] == [
        "tensormap: the result depends on when tasks run.",
        "Task 'total' (script.py:10) starts with a different argument 'x':",
        "    answer = total(2 * a)",
        "  in order: [2.0, 2.0, 2.0, 2.0]",
        "  late:     [0.0, 0.0, 0.0, 0.0]",
    ]


WRONG = {
    "control flow": (
        "fill(a, 1)\nif a[0]: total(b)\nfill(b, 2)",
        "Task 'total' (script.py:10) is submitted in only one run (in order)",
    ),
    "a loop that would never end": (
        "while not a[0]: fill(a, 1)",
        "Task 'fill' (script.py:9) is submitted in only one run (late)",
    ),
    "print": ("fill(a, 1)\nfor x in time.time(), a[0]: print(x)", "script.py:10 prints something"),
    "a copy": ("fill(a, 1)\nc = a.copy()", "The global array 'c' ends different"),
    "an assertion": ("fill(a, 1)\nassert a[0], 'too early'", "AssertionError: too early"),
    "a wait for something else": (
        "fill(a, 1); fill(b, 1); total(b).result(); rt.wait(b)\ntotal(a + 0)",
        "Task 'total' (script.py:10) starts with",
    ),
    "a closure variable": (
        "for t in range(3): rt.submit(lambda x: x.fill(t), a)",
        "Task '<lambda>' (script.py:9) starts with a different 't'",
    ),
    "the global random state": (
        "np.random.seed(0)\nfor _ in range(2): rt.submit(lambda: np.random.rand())",
        "Task '<lambda>' (script.py:10) ends with a different outcome",
    ),
    "the same in a replay": (
        "random.seed(0)\n"
        "with tm.capture() as g:\n"
        "    for x in a, b: g.submit(lambda x: x.fill(random.random()), tm.Out(x))\n"
        "g.run(rt)",
        "Task '<lambda>' (script.py:11) ends with a different argument 'x'",
    ),
    "touches= that leaves out a read": (
        "fill(a, 1)\nrt.submit(tm.task(lambda: np.copyto(b, a), touches=lambda: [tm.Out(b)]))",
        "Task '<lambda>' (script.py:10) ends with a different",
    ),
    "two runtimes": (
        "fill(a, 1)\nwith tm.Runtime(check=True): total(a)",
        "Task 'total' (script.py:10) starts with",
    ),
}


@pytest.mark.parametrize("name", WRONG)
def test_wrong_scripts(name, verify):
    body, words = WRONG[name]
    result = verify("with tm.Runtime() as rt:\n" + textwrap.indent(body, "    "))
    assert "tensormap: the result depends on when tasks run." in result.stderr
    assert (result.returncode, words in result.stderr) == (1, True), result.stderr


EARLY = {
    "pandas": (
        "data = library.DataFrame({'u': a, 'n': 1})",
        "total(data.to_numpy())",
    ),
    "types": ("data = vars(holder := library.SimpleNamespace(u=a))", "total(holder.u)"),
}


@pytest.mark.parametrize("library", EARLY)
def test_what_is_taken_from_an_object_before_a_task_replaces_it(library, verify):
    pytest.importorskip(library)
    make, read = EARLY[library]
    result = verify(f"""
        import {library} as library
        def replace(data): data["u"] = data["u"] + 1
        {make}
        with tm.Runtime() as rt:
            rt.submit(replace, tm.InOut(data))
            {read}
    """)
    assert result.returncode == 1, result.stderr
    assert "Task 'total' (script.py:13) starts with a different argument 'x" in result.stderr


def test_what_differs_by_chance_is_no_alarm(verify):
    result = verify(
        """
        class Thing:
            def __init__(self, value): self.data = np.full(2, value)
        def half(x): x[: len(x) // 2] = 1; return np.empty(5), Thing(1), {"a", "b", "c"}, object()
        start, scale = time.perf_counter(), int(sys.argv[1]) * int(input())
        with tm.Runtime() as rt, tempfile.TemporaryDirectory() as folder:
            for size in (4, 100, 100_000):
                rt.submit(lambda n: np.full(n, n + 0.5).sum(), size)
                rt.submit(half, np.empty(size))
                rt.submit(half, np.empty(size, np.dtype("u1,f8,g", align=True)))
            for name in {"p", "q", "r", "s"}:
                rt.submit(print, name, object())
            things = {*map(Thing, range(9))}
            rt.submit(lambda things: sum(t.data.sum() for t in things), tm.In(things))
            rt.submit(id, a)
            rt.submit(os.path.isdir, folder).result()
            print(scale, "in", round(time.perf_counter() - start, 1), "s")
        """,
        stdin="6\n",
    )
    assert (result.returncode, result.stdout.count("42 in")) == (0, 1), result.stderr
    assert result.stderr.startswith(
        "tensormap: verified 16 tasks: the runs in order and late agree"
    )


def test_right_scripts_with_every_way_of_waiting(verify):
    result = verify("""
        class State:
            def __init__(self): self.u = np.zeros(3); self.steps = 0
            @tm.task
            def replace(self): self.u = self.u + 1
        def nested():
            with tm.Runtime(2):
                x = np.zeros(2); fill(x, 2).result()
                return total(2 * x).result()
        async def main():
            await fill(a, 3); total(2 * a)
            await asyncio.wait([fill(a, 4)]); total(2 * a)
        state = State()
        with tm.Runtime(2, window=3) as rt:
            fill(a, 1); rt.wait(tm.In(a)); total(2 * a)
            f = fill(a, 2)
            while not f.done(): print("polling")
            total(2 * a)
            asyncio.run(main())
            for f in concurrent.futures.as_completed([fill(a, 5), fill(b, 6), total(b)]):
                rt.submit(repr, f)
            fill(rt.submit(lambda x: x[:2], tm.In(a)), 9); print(total(a).result())
            for i in range(5):
                state.replace(); state.steps += 1
                rt.submit(np.ndarray.fill, tm.Reduce(b), i)
            print(rt.submit(nested).result(), total(b).result())
            with tm.capture() as g:
                fill(a, 1); doubled = g.submit(np.add, tm.In(a), b, out=b)
            g.run(rt); g.run(rt)
            threads = [threading.Thread(target=rt.submit, args=(abs, i)) for i in range(4)]
            for each in threads: each.start()
            for each in threads: each.join()
        with tm.Runtime(1, window=1, max_bytes=1000) as rt:
            for i in range(3):
                rt.submit(lambda s, x: s.fill(x.sum()), tm.Reduce(b), rt.submit(np.ones, 1000))
    """)
    assert (result.returncode, result.stdout) == (0, "28.0\n8.0 64.0\n"), result.stderr
    assert "Not every order" not in result.stderr


def test_tasks_that_wait_for_each_other_or_for_the_script(verify):
    result = verify("""
        barrier, go, heard = threading.Barrier(2, timeout=30), threading.Event(), threading.Event()
        with tm.Runtime(2) as rt:
            meetings = [rt.submit(lambda: barrier.wait() >= 0) for _ in range(2)]
            assert meetings[0].result()
            rt.submit(lambda x: go.wait(30), a)
            fill(a, 1).add_done_callback(lambda _: heard.set())
            go.set()
            assert heard.wait(30)
    """)
    assert result.returncode == 0, result.stderr
    assert "Not every order was tried: task '<lambda>' (script.py:10) blocked" in result.stderr


@pytest.mark.parametrize("source", ["np.random.default_rng().random(4)", "np.full(4, time.time())"])
def test_a_script_that_is_not_repeatable(source, verify):
    result = verify(f"with tm.Runtime(): total({source})")
    assert result.returncode == 1
    assert result.stderr.startswith(
        "tensormap: the script is not repeatable, so it cannot be verified. Run twice in order:\n"
        "Task 'total' (script.py:8) starts with a different argument 'x':"
    )


def test_a_script_that_cannot_run_twice(verify):
    result = verify("os.mkdir('out')\nwith tm.Runtime(): total(a)")
    assert result.returncode == 1
    assert "not repeatable: run in order a second time, it exited with status 1" in result.stderr
    assert "FileExistsError" in result.stderr


def test_a_script_that_fails_or_has_no_task_and_bad_options(verify):
    failed, empty, bad = verify("sys.exit(5)"), verify(""), verify("", "--check")
    assert [each.returncode for each in (failed, empty, bad)] == [5, 0, 2]
    assert [each.stderr.removeprefix("tensormap: ") for each in (failed, empty, bad)] == [
        "not verified: even in order, the script exits with status 5\n",
        "nothing to verify: the script submitted no task to a tm.Runtime\n",
        "run: --verify decides when tasks run, so it takes no other option\n",
    ]
