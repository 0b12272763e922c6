"""Every vector path that this CPU has. A process chooses one, once."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from systems import MACOS

from tensormap._native.kernels import instruction_set, instruction_sets

HERE = Path(__file__).parent
REPORT = "import tensormap._kernels as k; k.div_grad(1, 1, 1); print(k.instruction_set())"


def python(name, *arguments):
    environment = os.environ | {"TENSORMAP_ISA": name}
    command = [sys.executable, *arguments]
    return subprocess.run(command, env=environment, capture_output=True, text=True, timeout=110)


@pytest.mark.parametrize("name", [name for name in instruction_sets() if name != instruction_set()])
def test_every_other_path(name):
    assert python(name, "-c", REPORT).stdout == f"{name}\n"
    files = HERE / "test_accuracy.py", HERE / "test_layouts.py"
    done = python(name, "-m", "pytest", "-qx", "-p", "no:cacheprovider", *files)
    assert done.returncode == 0, done.stdout


def test_the_cpu_is_judged_as_numpy_judges_it():
    has = np._core._multiarray_umath.__cpu_features__
    needs = {"avx2": ["AVX2", "FMA3", "F16C"], "neon": ["ASIMD"]}
    needs["avx512"] = ["AVX512F", "AVX512BW", "AVX512DQ", "AVX512VL"]
    expected = {name for name, features in needs.items() if all(map(has.get, features))}
    # macOS saves the registers of AVX-512 only once a thread has used them.
    assert set(instruction_sets()) ^ expected <= {"baseline", "avx512" if MACOS else ""}


def test_the_default_is_the_widest():
    assert python("", "-c", REPORT).stdout == f"{instruction_sets()[-1]}\n"


def test_an_unknown_name_lists_the_known_ones():
    expected = f"TENSORMAP_ISA is 'mmx', but this CPU runs only: {', '.join(instruction_sets())}"
    assert expected in python("mmx", "-c", REPORT).stderr
