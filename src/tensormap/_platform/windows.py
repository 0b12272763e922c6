"""Windows' side of the platform layer. `__init__` says what each name is for."""

import ctypes
import functools
import mmap
import os
import subprocess
import sys
import threading
from collections.abc import Callable, Set
from contextlib import AbstractContextManager, nullcontext
from ctypes import byref, c_char, c_int, c_size_t, c_ssize_t, c_uint32, c_uint64, c_void_p, sizeof
from hashlib import blake2b
from pathlib import Path

import numpy as np

from tensormap._platform.backing import Backing, addresses_of

assert sys.platform == "win32"

import msvcrt  # noqa: E402

join_words = subprocess.list2cmdline
real_path = os.path.realpath

_kernel = ctypes.WinDLL("kernel32", use_last_error=True)
_kernel.OpenThread.restype = c_void_p
_THIS_PROCESS = _NO_HANDLE = c_void_p(-1)
_QUERY_THREAD = 0x800  # THREAD_QUERY_LIMITED_INFORMATION
_JOB_LIMITS = 9  # JobObjectExtendedLimitInformation
_LIMITS_PROCESS, _LIMITS_JOB = 0x100, 0x200  # JOB_OBJECT_LIMIT_PROCESS_MEMORY and _JOB_MEMORY
_OBJECT_NAME = 1  # ObjectNameInformation
_LONGEST_NAME = 1 << 15
_NO_VOLUME = 1 << 32  # a real one's serial number has 32 bits


class _MemoryStatus(ctypes.Structure):  # MEMORYSTATUSEX
    _fields_ = (("size", c_uint32), ("physical", c_uint64), ("", c_uint64 * 6))


class _JobLimits(ctypes.Structure):  # JOBOBJECT_EXTENDED_LIMIT_INFORMATION
    _fields_ = (
        ("", c_uint64 * 2),
        ("flags", c_uint32),
        ("", c_uint64 * 11),
        ("of_process", c_size_t),
        ("of_job", c_size_t),
        ("", c_size_t * 2),
    )


class _FileInformation(ctypes.Structure):  # BY_HANDLE_FILE_INFORMATION
    _fields_ = (
        ("", c_uint32 * 7),
        ("volume", c_uint32),
        ("", c_uint32 * 3),
        ("index_high", c_uint32),
        ("index_low", c_uint32),
    )


class _ObjectName(ctypes.Structure):  # a UNICODE_STRING, and room for its text
    _fields_ = (("bytes", ctypes.c_uint16), ("text", c_void_p), ("", c_char * 2 * _LONGEST_NAME))


class _Mmap(ctypes.Structure):
    """How CPython's `mmap` object begins. Neither it nor Windows tells a view's offset or name."""

    _fields_ = (
        ("", c_char * object.__basicsize__),
        ("data", c_size_t),
        ("size", c_ssize_t),
        ("position", c_ssize_t),
        ("offset", ctypes.c_int64),
        ("exports", c_ssize_t),
        ("section", c_void_p),
        ("file", c_void_p),
    )


def allowed_cpus() -> frozenset[int]:
    process, system = c_size_t(), c_size_t()
    _kernel.GetProcessAffinityMask(_THIS_PROCESS, byref(process), byref(system))
    return frozenset(cpu for cpu in range(64) if process.value >> cpu & 1)


def running_on(cpus: Set[int]) -> AbstractContextManager[None]:
    return nullcontext()  # a new thread gets the process's CPUs, whoever starts it


def cpu_clock() -> Callable[[], float]:
    thread = threading.get_native_id()

    def read() -> float:
        handle = c_void_p(_kernel.OpenThread(_QUERY_THREAD, False, c_uint32(thread)))
        if not handle:  # the thread has ended
            return 0.0
        _, _, in_kernel, in_program = times = [c_uint64() for _ in range(4)]
        _kernel.GetThreadTimes(handle, *map(byref, times))
        _kernel.CloseHandle(handle)
        return (in_kernel.value + in_program.value) / 1e7

    return read


@functools.cache
def usable_memory() -> int:
    status, job = _MemoryStatus(sizeof(_MemoryStatus)), _JobLimits()
    if not _kernel.GlobalMemoryStatusEx(byref(status)):
        raise ctypes.WinError(ctypes.get_last_error())
    _kernel.QueryInformationJobObject(None, _JOB_LIMITS, byref(job), sizeof(job), None)
    limits: list[int] = [status.physical]
    limits += [job.of_process] if job.flags & _LIMITS_PROCESS else []
    limits += [job.of_job] if job.flags & _LIMITS_JOB else []
    return min(limits)


def sparse_zeros(size: int) -> mmap.mmap:
    return mmap.mmap(-1, size)  # all of it counts against the page file, though


def resident_pages(zeros: mmap.mmap) -> bytes:
    addresses = addresses_of(zeros)
    # Each pair is a PSAPI_WORKING_SET_EX_INFORMATION: an address, and flags, "valid" first.
    pages = np.arange(addresses.start, addresses.stop, mmap.PAGESIZE, dtype=np.uintp).repeat(2)
    known = _kernel.K32QueryWorkingSetEx(_THIS_PROCESS, c_void_p(pages.ctypes.data), pages.nbytes)
    return pages[1::2].astype(np.uint8).tobytes() if known else b""


def predictable_malloc() -> dict[str, str]:
    return {}


def backing_of(mapping: mmap.mmap, address: int) -> Backing:
    addresses, fields = addresses_of(mapping), _Mmap.from_address(id(mapping))
    if (fields.data, fields.size) != (addresses.start, len(addresses)):
        raise OSError("cannot find out which file an mmap maps in this version of Python")
    if fields.file != _NO_HANDLE.value:  # right even if the file was renamed, linked or deleted
        identity = _file_number(fields.file)
    else:
        identity = _mapped_file_number(addresses.start) or _section_number(fields.section)
    return Backing(addresses, *identity, shift=fields.offset - addresses.start)


def _file_number(handle: int) -> tuple[int, int]:
    file = _FileInformation()
    if not _kernel.GetFileInformationByHandle(c_void_p(handle), byref(file)):
        raise ctypes.WinError(ctypes.get_last_error())
    # A file system that numbers no files gives 0. All its files then count as one, which is safe.
    return file.index_high << 32 | file.index_low or 1, file.volume


def _mapped_file_number(address: int) -> tuple[int, int] | None:
    """For a mapping that keeps no handle of its file, such as one that was opened by its name."""
    name = ctypes.create_unicode_buffer(_LONGEST_NAME)
    if not _kernel.K32GetMappedFileNameW(_THIS_PROCESS, c_void_p(address), name, len(name)):
        return None
    path = name.value  # under a device, or with Wine under a drive's letter
    with open(path if path.startswith("\\??\\") else rf"\\?\GLOBALROOT{path}", "rb") as file:
        return _file_number(msvcrt.get_osfhandle(file.fileno()))


def _section_number(handle: int) -> tuple[int, int]:
    """Memory with no file behind it is shared by name, as by `multiprocessing.shared_memory`."""
    name, query = _ObjectName(), ctypes.WinDLL("ntdll").NtQueryObject
    if query(c_void_p(handle), c_int(_OBJECT_NAME), byref(name), sizeof(name), None) < 0:
        raise OSError("cannot find out the name of an mmap")
    if not name.bytes:
        return 0, 0
    digest = blake2b(ctypes.string_at(name.text, name.bytes), digest_size=8).digest()
    return int.from_bytes(digest), _NO_VOLUME


def after_fork_in_child(action: Callable[[], object]) -> None:
    """There is no fork."""


def run_path_flags(folder: Path) -> list[str]:
    return []  # a DLL is looked for beside the program, and on PATH
