"""The soak is too long for the suite, so one round of each kind keeps it working."""

import subprocess
import sys
from pathlib import Path


def test_each_round_passes_once():
    command = [sys.executable, Path(__file__).parents[1] / "soak.py", "--once"]
    result = subprocess.run(command, capture_output=True, text=True, timeout=100)
    assert result.returncode == 0, result.stderr
    assert "tasks in the map" in result.stdout
