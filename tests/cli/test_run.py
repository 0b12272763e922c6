"""`tensormap run`, against `python script.py`."""

import json
import subprocess
import sys

import pytest

START = """\
import os, signal, sys, threading, time
import numpy as np, tensormap as tm
a = np.zeros(4)
def fill(dst): dst[...] = 1
def work(rt): rt.submit(fill, tm.Out(a)); rt.submit(np.sum, tm.In(a))
"""
WORK = "with tm.Runtime() as rt: work(rt)\n"
BOTH = ("--report", "report.html", "--trace", "trace.json")


@pytest.fixture
def python(tmp_path):
    def python(*args, script=None):
        if script is not None:
            (tmp_path / "script.py").write_text(START + script)
        command = [sys.executable, *args]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=60)

    return python


@pytest.fixture
def run(python):
    return lambda *args, **script: python("-m", "tensormap", "run", *args, **script)


@pytest.fixture
def written(tmp_path):
    def written():
        """The names of the tasks in the trace, and its number of arrows."""
        assert (tmp_path / "report.html").read_text().endswith("</html>\n")
        events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
        return [e["name"] for e in events if e["ph"] == "X"], sum(e["ph"] == "s" for e in events)

    return written


def test_the_script_sees_what_python_gives_it(run, python, tmp_path, written):
    (tmp_path / "beside.py").write_text("")
    script = WORK + (
        "import beside, pickle\n"
        "print(__name__, __file__, __spec__, sys.argv, sys.path, fill.__annotations__)\n"
        "print(pickle.loads(pickle.dumps(fill)) is fill, a)\n"
        "os.chdir('..')\n"
    )
    arguments = ("script.py", "--", "--report", "two words", "-h")
    plain, observed = python(*arguments, script=script), run(*BOTH, *arguments)
    assert (observed.returncode, observed.stdout) == (0, plain.stdout)
    assert written() == (["fill", "sum"], 1)
    assert "The longest chain has 2 tasks" in " ".join(observed.stderr.split())


@pytest.mark.parametrize("ending", ["sys.exit(7)", "sys.exit('no good')", "sys.exit()", "1 / 0"])
def test_it_ends_as_the_script_does_and_still_writes(ending, run, python, written):
    plain, observed = python("script.py", script=WORK + ending), run(*BOTH, "script.py")
    assert observed.returncode == plain.returncode
    assert observed.stderr.startswith(plain.stderr + "tensormap: wrote")
    assert written() == (["fill", "sum"], 1)


def test_a_failed_task_is_in_the_report(run, written):
    script = "with tm.Runtime() as rt: rt.submit(a.fill, 'text'); work(rt)"
    result = run(*BOTH, "script.py", script=script)
    assert result.returncode == 1
    assert "ValueError" in result.stderr
    assert "1 failed" in result.stderr
    assert written() == (["fill"], 0)


def test_a_syntax_error_gives_an_empty_report(run, written):
    result = run(*BOTH, "script.py", script="def")
    assert result.returncode == 1
    assert result.stderr.startswith('  File "')
    assert "made no tm.Runtime" in result.stderr
    assert written() == ([], 0)


def test_ctrl_c_cancels_the_rest_and_still_writes(run, written):
    script = (
        "rt = tm.Runtime(); work(rt); rt.wait()\n"
        "for _ in range(1000): rt.submit(lambda x: time.sleep(0.2), a)\n"
        "signal.signal(signal.SIGINT, signal.default_int_handler)\n"
        "signal.raise_signal(signal.SIGINT)"
    )
    assert run(*BOTH, "script.py", script=script).returncode == 130
    assert written()[0][:2] == ["fill", "sum"]


def test_several_runtimes_a_late_thread_and_a_fork(run, written):
    script = WORK + (
        "if hasattr(os, 'fork'): os.wait() if os.fork() else sys.exit()\n"
        "b = np.ones(9); rt = tm.Runtime(); rt.submit(np.max, tm.In(b))\n"
        "threading.Timer(0.2, work, [rt]).start()"
    )
    result = run(*BOTH, "script.py", script=script)
    assert (result.returncode, result.stderr.count("wrote the report")) == (0, 1)
    assert written() == (["fill", "sum", "max", "fill", "sum"], 4)


def test_closed_streams_do_not_cost_the_files(run, written):
    assert run(*BOTH, "script.py", script=WORK + "sys.stdout.close(); os.close(2)").stderr == ""
    assert written() == (["fill", "sum"], 1)


def test_check(run):
    result = run("--check", "script.py", script=WORK)
    assert (result.returncode, result.stderr) == (0, "tensormap: checked 2 tasks\n")
    for script in ("with tm.Runtime() as rt: ", "rt = tm.Runtime(); "):
        result = run("--check", "script.py", script=script + "rt.submit(fill, tm.In(a))")
        assert result.returncode == 1
        assert "script.py:6) wrote to its In argument 'dst'" in result.stderr


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("", "run: name the script to run"),
        ("--report old.html gone.py", "cannot read 'gone.py': No such file or directory"),
        ("--report old.html .", "cannot read '.': Is a directory"),
        ("--trace no/t script.py", "cannot write 'no/t': its folder does not exist"),
        (
            "--report script.py script.py",
            "cannot write the report to 'script.py': that is the script",
        ),
        ("--report r --trace ./r script.py", "cannot write the trace to './r': that is the report"),
    ],
)
def test_bad_input_is_one_line_before_the_run(arguments, message, run, tmp_path):
    (tmp_path / "old.html").write_text("old")
    result = run(*arguments.split(), script="print('ran')")
    assert (result.returncode, result.stdout, result.stderr) == (2, "", f"tensormap: {message}\n")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["old.html", "script.py"]
    assert (tmp_path / "old.html").read_text() == "old"


def test_a_file_that_can_no_longer_be_written_fails_the_run_but_not_the_other(run, tmp_path):
    (tmp_path / "out").mkdir()
    result = run("--report", "out/r", "--trace", "t", "script.py", script=WORK + "os.rmdir('out')")
    assert result.returncode == 1
    assert "its folder does not exist" in result.stderr
    assert (tmp_path / "t").exists()


def test_files_beside_the_script_do_not_replace_the_reports_imports(python, tmp_path, written):
    (folder := tmp_path / "project").mkdir()
    (folder / "html.py").write_text("raise SystemExit('not this one')")
    (folder / "statistics.py").write_text("MINE = 1")
    (folder / "main.py").write_text(START + WORK + "from statistics import MINE")
    assert python("-m", "tensormap", "run", *BOTH, "project/main.py").returncode == 0
    assert written() == (["fill", "sum"], 1)
