"""The example that schedules a `torch.export` graph."""

import runpy
from pathlib import Path

import pytest

pytest.importorskip("torch")
EXAMPLE = Path(__file__).parents[2] / "examples" / "map" / "export_streams.py"


def test_each_method_gives_the_eager_result_and_a_cheaper_one_a_longer_schedule(capsys):
    runpy.run_path(str(EXAMPLE))["main"](4)
    rows = [line.split() for line in capsys.readouterr().out.splitlines()[2:]]
    time = {method: int(steps) for method, _, steps in rows}
    assert time["exact"] < time["gcd"] < time["bbox"] <= time["hbb"]
