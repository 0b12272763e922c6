"""Write a file so that an older one is replaced only by a complete one."""

from __future__ import annotations

import errno
import os
import stat
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, TextIO

from tensormap._text import printable

if TYPE_CHECKING:
    from collections.abc import Iterator


def check_writable(path: str | os.PathLike[str]) -> None:
    """Raise now, as an OSError of one line, if `replacing(path)` could not begin."""
    with _naming(path):
        if not _is_stream(path):
            _create_draft(path)[0].unlink()


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[TextIO]:
    """A UTF-8 file that takes the place of `path` if the block ends without an error."""
    path = os.fsdecode(path)  # refuses a number, which `open` would take for a descriptor and close
    with _naming(path):
        if _is_stream(path):
            with open(path, "w", encoding="utf-8", newline="\n") as file:
                yield file
            return
        draft, target = _create_draft(path)
        try:
            with open(draft, "w", encoding="utf-8", newline="\n") as file:
                yield file
                file.flush()
                os.fsync(file.fileno())
            with suppress(FileNotFoundError):
                draft.chmod(stat.S_IMODE(target.stat().st_mode))
            draft.replace(target)
        finally:
            draft.unlink(missing_ok=True)


def _is_stream(path: str | os.PathLike[str]) -> bool:
    """A pipe or a device, such as /dev/stdout, is written to and never replaced."""
    return os.path.exists(path) and not os.path.isfile(path) and not os.path.isdir(path)


def _create_draft(path: str | os.PathLike[str]) -> tuple[Path, Path]:
    """An empty file beside the target, and the target, which is where any link points."""
    target = Path(os.path.realpath(path))
    if target.is_dir() or os.fspath(path).endswith((os.sep, "/")):
        raise IsADirectoryError(errno.EISDIR, os.strerror(errno.EISDIR))
    with suppress(FileNotFoundError):
        os.close(os.open(target, os.O_WRONLY))  # a rename would get round a read-only file
    draft = target.with_name(f".tensormap-{os.urandom(8).hex()}.tmp")
    draft.touch(exist_ok=False)
    return draft, target


@contextmanager
def _naming(path: str | os.PathLike[str]) -> Iterator[None]:
    """Make errors name the user's path, and not the draft."""
    try:
        yield
    except OSError as error:
        cause = "its folder does not exist" if error.errno == errno.ENOENT else error.strerror
        renamed = type(error)(printable(f"cannot write {os.fspath(path)!r}: {cause or error}"))
        renamed.errno = error.errno
        raise renamed from None
