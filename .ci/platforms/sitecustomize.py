"""Where Wine differs from Windows too much for Python's libraries."""

import _winapi
import time

del _winapi.CopyFile2  # Wine 8 crashes in it, and shutil does without it

# Before Python 3.13, time.time() on Windows ticks 64 times a second. Dask, on starting, reads it
# until it gets one value five times over.
_fine_time = time.time


def _coarse_time():
    return int(_fine_time() * 64) / 64


time.time = _coarse_time
