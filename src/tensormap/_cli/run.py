"""`tensormap run`: record, check or verify a script that does not ask for it."""

from __future__ import annotations

import argparse
import builtins
import os
import sys
import threading
import time
from contextlib import contextmanager, nullcontext, suppress
from importlib.machinery import SourceFileLoader
from pathlib import Path
from tempfile import TemporaryDirectory
from types import ModuleType
from typing import TYPE_CHECKING

from tensormap._api import observing
from tensormap._checker import CheckError
from tensormap._graph.joined import join
from tensormap._graph_api import Graph
from tensormap._native.runtime import engine_of
from tensormap._parallel import recording_tiles
from tensormap._recording import Recording
from tensormap._report.output import check_writable
from tensormap._text import count, printable
from tensormap._verify.one_run import RunOptions, logging_run
from tensormap._verify.processes import ONE_RUN, Runner
from tensormap._verify.verdict import judge

if TYPE_CHECKING:
    from collections.abc import Callable, Iterator, Sequence

    from tensormap._api import Runtime
    from tensormap._runtime.observers import Observer

_FAILED, _BAD_USAGE, _INTERRUPTED = 1, 2, 130


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options = "[-h] [--report FILE] [--trace FILE] [--check] [--verify]"
    parser.usage = f"%(prog)s {options} script.py [args ...]"
    parser.epilog = "With no option, it prints what limited the run. It exits as the script does."
    parser.add_argument("--report", metavar="FILE", help="write the HTML report")
    parser.add_argument("--trace", metavar="FILE", help="write a trace that Perfetto opens")
    parser.add_argument("--check", action="store_true", help="verify In and Out marks (slow)")
    parser.add_argument(
        "--verify",
        action="store_true",
        help="run it twice, in order and with its tasks late, and exit 1 if the runs differ",
    )
    parser.add_argument(ONE_RUN, dest="one_run", type=RunOptions.parse, help=argparse.SUPPRESS)
    # One list, since argparse would drop a "--" that follows a positional of its own.
    parser.add_argument(
        "argv", nargs=argparse.REMAINDER, metavar="script.py", help="the script, and its arguments"
    )


def main(args: argparse.Namespace) -> int:
    argv = args.argv[1:] if args.argv[:1] == ["--"] else args.argv
    try:
        source = _read_script(argv)
        if args.verify and (args.check or args.report is not None or args.trace is not None):
            raise ValueError("run: --verify decides when tasks run, so it takes no other option")
        paths = _claim({"report": args.report, "trace": args.trace}, script=argv[0])
    except (OSError, ValueError) as error:
        _say(str(error))
        return _BAD_USAGE
    if args.verify:
        return _verify(argv)
    if args.one_run:
        with logging_run(args.one_run) as observers:
            return _run_observed(source, argv, False, False, observers)[0]
    record, process, title = bool(paths) or not args.check, os.getpid(), Path(argv[0]).name
    own_path = list(sys.path)
    with recording_tiles() if record else nullcontext(Recording()) as tiles:
        status, runtimes = _run_observed(source, argv, record, args.check)
    if os.getpid() != process:  # a child that the script forked has come back through here
        return status
    if not runtimes and not tiles.tasks:
        _say("the script made no tm.Runtime" + ", and tm.parallel fused nothing" * record)
    elif args.check and not status:
        _say(f"checked {count(sum(engine_of(rt).submitted for rt in runtimes), 'task')}")
    if record:
        with _importing_from(own_path):
            graph = Graph(join([*(rt.graph._snapshot() for rt in runtimes), tiles]))
            if not _save(graph, paths, title):
                status = status or _FAILED
            if graph.tasks and not args.check:
                _say(f"what limited {title}\n\n{graph.summary()}")
    return status


def _verify(argv: list[str]) -> int:
    with TemporaryDirectory(prefix="tensormap-") as folder:
        runner, start = Runner(argv, Path(folder)), time.monotonic()
        in_order = runner.first()
        if in_order.status:
            _say(f"not verified: even in order, the script exits with status {in_order.status}")
            return max(in_order.status, _FAILED)
        if not in_order.tasks:
            _say("nothing to verify: the script submitted no task to a tm.Runtime")
            return 0
        late = runner.again(late_tasks=in_order.tasks, patience=2 * (time.monotonic() - start))
        verdict = judge(in_order, late, runner.again)
    _say(verdict.text)
    return 0 if verdict.agree else _FAILED


@contextmanager
def _importing_from(path: list[str]) -> Iterator[None]:
    """The report imports on use, and a file beside the script may be named html.py."""
    scripts, sys.path = sys.path, path
    try:
        yield
    finally:
        sys.path = scripts


def _read_script(argv: list[str]) -> bytes:
    if not argv:
        raise ValueError("run: name the script to run")
    if Path(argv[0]).is_dir():  # for which Windows says "Permission denied"
        raise OSError(f"cannot read {argv[0]!r}: Is a directory")
    try:
        return Path(argv[0]).read_bytes()
    except OSError as error:
        raise OSError(f"cannot read {argv[0]!r}: {error.strerror}") from None


def _claim(outputs: dict[str, str | None], script: str) -> dict[str, Path]:
    """The files to write, as absolute paths: the script may change the current folder."""
    paths, taken = {}, {os.path.realpath(script): "script"}
    for kind, path in outputs.items():
        if path is None:
            continue
        check_writable(path)
        if (other := taken.setdefault(os.path.realpath(path), kind)) != kind:
            raise ValueError(f"cannot write the {kind} to {path!r}: that is the {other}")
        paths[kind] = Path(path).absolute()
    return paths


def _run_observed(
    source: bytes,
    argv: list[str],
    record: bool,
    check: bool,
    observers: Sequence[Callable[[], Observer]] = (),
) -> tuple[int, list[Runtime]]:
    """The script's exit status, and its runtimes with every task finished."""
    status = 0
    try:
        with observing(record, check, observers) as runtimes:
            status = _run_as_main(source, argv)
            # As the interpreter does at exit: the script's threads may have more to submit.
            threading._shutdown()  # type: ignore[attr-defined]
    except KeyboardInterrupt as error:
        _show(error)
        status = _INTERRUPTED
    except BaseException as error:  # from closing a runtime that the script left open
        _say("a task failed, and nobody waited for it:")
        _show(error)
        status = status or (_FAILED if isinstance(error, CheckError) else 0)
    return status, runtimes


def _run_as_main(source: bytes, argv: list[str]) -> int:
    """Do what `python script.py` does. Unlike runpy's, this __main__ outlives the script."""
    file, module = os.path.abspath(argv[0]), ModuleType("__main__")
    loader = SourceFileLoader("__main__", file)
    vars(module).update(__file__=file, __cached__=None, __builtins__=builtins, __loader__=loader)
    sys.modules["__main__"], sys.argv = module, argv
    if not sys.flags.safe_path:
        sys.path[0] = os.path.dirname(os.path.realpath(file))
    try:
        exec(compile(source, file, "exec", dont_inherit=True), vars(module))
    except SystemExit as request:
        if request.code is None or isinstance(request.code, int):
            return request.code or 0
        print(request.code, file=sys.stderr)
        return _FAILED
    except KeyboardInterrupt:
        raise  # `observing` cancels the tasks that have not started
    except BaseException as error:
        _show(error)
        return _FAILED
    return 0


def _show(error: BaseException) -> None:
    """Print a traceback without this file's frames."""
    frames = error.__traceback__
    while frames is not None and frames.tb_frame.f_globals is globals():
        frames = frames.tb_next
    sys.excepthook(type(error), error.with_traceback(frames), frames)


def _save(graph: Graph, paths: dict[str, Path], title: str) -> bool:
    """Write each file that can be written. False if one could not."""
    saved = True
    for kind, path in paths.items():
        try:
            if kind == "report":
                graph.save_report(path, title=title)
            else:
                graph.save_trace(path)
        except OSError as error:
            _say(str(error))
            saved = False
        else:
            _say(f"wrote the {kind} of {count(len(graph), 'task')} to {path}")
    return saved


def _say(text: str) -> None:
    """Write to the real standard error, after what the script has printed."""
    for stream, line in (sys.__stdout__, ""), (sys.__stderr__, f"tensormap: {printable(text)}\n"):
        if stream is not None:
            with suppress(OSError, ValueError):  # a closed stream must not cost the files
                print(line, end="", file=stream, flush=True)
