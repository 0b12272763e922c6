import os
import re
import subprocess
import sys

import pytest
from systems import LINUX

import tensormap as tm
from tensormap._cli import demo, diffusion, division_layer, main


def tensormap(*args, **environment):
    command = [sys.executable, "-m", "tensormap", *args]
    return subprocess.run(command, capture_output=True, text=True, env=os.environ | environment)


def test_help_and_version():
    assert tensormap("--version").stdout == f"tensormap {tm.__version__}\n"
    assert re.search(r"demo.*info.*run", tensormap("--help").stdout, re.DOTALL)
    assert [tensormap(*args).returncode for args in ([], ["nothing"])] == [2, 2]


def test_info():
    fields = dict(re.split("  +", line) for line in tensormap("info").stdout.splitlines())
    with tm.Runtime() as rt:
        assert (fields["version"], fields["cores"]) == (tm.__version__, str(rt.workers))
    assert "instruction set  baseline" in tensormap("info", TENSORMAP_ISA="baseline").stdout


def test_dsp_flags_exist_on_linux_alone():
    result = tensormap("info", "--cflags", "--dsp")
    assert (result.returncode, "dsp.h" in result.stdout) == ((0, True) if LINUX else (2, False))
    assert ("--dsp works only on Linux" in result.stderr) != LINUX


@pytest.mark.parametrize("command", ["info", "demo"])
def test_an_unknown_instruction_set_is_one_line(command):
    result = tensormap(command, TENSORMAP_ISA="abacus")
    assert (result.returncode != 0, result.stderr.count("\n"), result.stdout) == (True, 1, "")
    assert "abacus" in result.stderr


def test_demo(tmp_path):
    result = tensormap("demo", "--report", str(tmp_path / "report.html"))
    assert result.returncode == 0, result.stderr
    assert re.search(r"tm.parallel .*x\nsame bits +yes", result.stdout)
    losses = [float(loss) for loss in re.findall(r"^ +\d+  (\S+)$", result.stdout, re.MULTILINE)]
    assert losses == sorted(losses, reverse=True)
    assert losses[-1] < losses[0] / 100
    assert re.search(r"3,360 tasks, [\d,]+ edges found.*same bits +yes", result.stdout, re.DOTALL)
    assert "squared_error" in (tmp_path / "report.html").read_text()


def test_the_demo_notices_different_bits(monkeypatch, capsys):
    for module in (demo, diffusion, division_layer):
        monkeypatch.setattr(module, "STEPS", 5)
    monkeypatch.setattr(demo, "_run_in_order", lambda layer, advance: 1.0)
    assert main(["demo"]) == 1
    assert "same bits    NO" in capsys.readouterr().out


def test_the_demo_notices_bits_that_are_not_numpys(monkeypatch, capsys):
    for module in (demo, diffusion, division_layer):
        monkeypatch.setattr(module, "STEPS", 5)
    monkeypatch.setattr(diffusion, "parallel", lambda fn: lambda *arguments: None)
    assert main(["demo"]) == 1
    assert re.findall(r"same bits +(\w+)", capsys.readouterr().out) == ["NO", "yes"]


def test_the_demo_refuses_an_unwritable_report_before_it_runs(tmp_path):
    result = tensormap("demo", "--report", str(tmp_path / "missing" / "report.html"))
    assert (result.returncode, result.stderr.count("\n"), result.stdout) == (2, 1, "")
