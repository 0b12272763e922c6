"""Runs a script again and again under the same conditions, each time in a new process."""

from __future__ import annotations

import os
import random
import subprocess
import sys
import threading
from contextlib import suppress
from itertools import count
from pathlib import Path
from typing import IO

from tensormap._platform import predictable_malloc
from tensormap._verify.log import read_log
from tensormap._verify.one_run import RunOptions
from tensormap._verify.verdict import Run

ONE_RUN = "--one-run-of-verify"
# Under `-m`, a file in the current folder could stand in for one of our imports. The script's own
# folder takes the first place later.
_MAIN = """import sys
if not sys.flags.safe_path: sys.path[0] = sys.prefix
from tensormap._cli import main
sys.exit(main())"""
_GRACE = 5.0  # seconds that an interrupted run gets to end by itself


class Runner:
    """The first run has our own standard streams. Later ones get its input, and show nothing."""

    def __init__(self, argv: list[str], folder: Path) -> None:
        self._argv, self._folder, self._numbers = argv, folder, count()
        self._input = folder / "input"
        self._input.touch()
        self._environment = os.environ | predictable_malloc()
        if not self._environment.get("PYTHONHASHSEED", "").isdigit():  # it orders sets of strings
            self._environment["PYTHONHASHSEED"] = str(random.randrange(1, 2**32))

    def first(self) -> Run:
        options = self._options()
        is_piped = sys.stdin is not None and not sys.stdin.isatty()
        process = self._start(options, subprocess.PIPE if is_piped else None, None, None)
        if process.stdin is not None:
            threading.Thread(target=self._pass_input, args=[process.stdin], daemon=True).start()
        return Run(_status_of(process), *read_log(Path(options.log)), "")

    def again(self, late_tasks: int = 0, patience: float = 1.0) -> Run:
        options = self._options()._replace(late_tasks=late_tasks, patience=patience)
        errors = self._folder / "errors"
        with self._input.open("rb") as stdin, errors.open("wb") as stderr:
            status = _status_of(self._start(options, stdin, subprocess.DEVNULL, stderr))
        return Run(status, *read_log(Path(options.log)), errors.read_text(errors="replace"))

    def _options(self) -> RunOptions:
        return RunOptions(str(self._folder / f"log-{next(self._numbers)}"))

    def _start(
        self, options: RunOptions, *streams: IO[bytes] | int | None
    ) -> subprocess.Popen[bytes]:
        command = [sys.executable, "-c", _MAIN, "run", ONE_RUN, str(options), "--", *self._argv]
        stdin, stdout, stderr = streams
        return subprocess.Popen(
            command, 0, stdin=stdin, stdout=stdout, stderr=stderr, env=self._environment
        )

    def _pass_input(self, pipe: IO[bytes]) -> None:
        """Bit by bit, since our input may never end."""
        with suppress(OSError), pipe:
            while chunk := os.read(sys.stdin.fileno(), 4096):
                with self._input.open("ab") as copy:  # Windows deletes no file that is open
                    copy.write(chunk)
                pipe.write(chunk)


def _status_of(process: subprocess.Popen[bytes]) -> int:
    try:
        return process.wait()
    except KeyboardInterrupt:
        try:
            process.wait(_GRACE)  # from a terminal, it has had the same Ctrl-C
        except subprocess.TimeoutExpired:
            pass
        finally:
            process.kill()
        raise
