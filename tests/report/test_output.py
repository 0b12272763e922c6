"""A file is replaced only by a complete one, and a bad path is one clear line."""

import os
import threading

import pytest

import tensormap as tm
from tensormap._report.output import check_writable, replacing


def test_an_interrupted_write_leaves_the_old_file_and_no_draft(tmp_path):
    path = tmp_path / "report.html"
    path.write_text("old")

    def interrupted():
        with replacing(path) as file:
            file.write("half")
            file.flush()
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        interrupted()
    check_writable(path)
    assert path.read_text() == "old"
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.needs("symbolic links")
def test_a_link_and_the_permissions_survive(tmp_path):
    path, link = tmp_path / "real", tmp_path / "link"
    path.touch(mode=0o600)
    mode = path.stat().st_mode
    link.symlink_to(path)
    with replacing(link) as file:
        file.write("new")
    assert link.is_symlink()
    assert (path.read_text(), path.stat().st_mode) == ("new", mode)


@pytest.mark.needs("named pipes")
def test_a_pipe_is_written_to_and_not_replaced(tmp_path):
    pipe = tmp_path / "pipe"
    os.mkfifo(pipe)
    check_writable(pipe)
    writer = threading.Thread(target=tm.Graph().save_trace, args=[pipe])
    writer.start()
    assert "traceEvents" in pipe.read_text()
    writer.join()
    assert pipe.is_fifo()


@pytest.mark.parametrize("write", [check_writable, tm.Graph().save_report, tm.Graph().save_trace])
@pytest.mark.parametrize(
    ("name", "kind", "cause"),
    [
        ("missing/out", FileNotFoundError, "its folder does not exist"),
        (".", IsADirectoryError, "Is a directory"),
        ("new/", IsADirectoryError, "Is a directory"),
    ],
)
def test_a_bad_path_is_named(write, name, kind, cause, tmp_path):
    path = f"{tmp_path}/{name}"
    with pytest.raises(kind) as caught:
        write(path)
    assert str(caught.value) == f"cannot write {path!r}: {cause}"
    assert list(tmp_path.iterdir()) == []


def test_a_number_is_not_a_path():
    reader, writer = os.pipe()
    with pytest.raises(TypeError, match="not int"):
        tm.Graph().save_trace(writer)
    os.close(writer)  # raises if it is closed already
    os.close(reader)
