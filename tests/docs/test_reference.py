"""docs/api.md names all that is public, as it is, and nothing else."""

import re
from pathlib import Path

import pytest

from tensormap._cli import main

ROOT = Path(__file__).parents[2]
REFERENCE = (ROOT / "docs" / "api.md").read_text(encoding="utf-8")


def section(heading):
    return re.search(rf"^#+ {heading}\n(.*?)(?=^#|\Z)", REFERENCE, re.DOTALL | re.MULTILINE)[1]


def test_python_names_and_signatures():
    """test_public_surface.py holds that list to the code, with or without torch and Dask here."""
    expected = []
    for line in (ROOT / "tests" / "public_surface.txt").read_text().splitlines():
        module, entry = line.split(" ", 1)
        is_member = re.match(r"\w+\.", entry)
        prefix = "" if is_member else "tm." if module == "tensormap" else f"{module}."
        expected.append(prefix + re.sub(r": (\w+)$", r"(\1)", entry).replace("'", '"'))
    heads = re.findall(r"^- ((?:`[^`]+`,?\s*)+):", REFERENCE, re.MULTILINE)
    assert sorted(re.findall(r"`([^`]+)`", " ".join(heads))) == sorted(expected)


def test_commands_and_their_options(capsys):
    def help_of(*command):
        with pytest.raises(SystemExit):
            main([*command, "--help"])
        return re.sub(r"\x1b\[[\d;]*m", "", capsys.readouterr().out)

    commands = re.findall(r"^    (\w+)(?:  |$)", help_of(), re.MULTILINE)
    assert commands == re.findall(r"^### `tensormap (\w+)`", REFERENCE, re.MULTILINE)
    assert commands
    for command in commands:
        options = re.findall(r"^  (--[\w-]+(?: [A-Z]+\b)?)", help_of(command), re.MULTILINE)
        listed = re.findall(r"^\| `(.*?)`", section(f"`tensormap {command}`"), re.MULTILINE)
        assert listed == options


def test_environment_variables():
    sources = [
        *ROOT.glob("src/**/*.py"),
        *ROOT.glob("native/**/*.cpp"),
        *ROOT.glob("native/**/*.h"),
    ]
    text = "".join(path.read_text(encoding="utf-8") for path in sources)
    read = re.findall(r'(?:env|environ|environ\.get|variable)[(\[]"(TENSORMAP_\w+)"', text)
    listed = re.findall(r"^\| `(\w+)`", section("Environment variables"), re.MULTILINE)
    assert set(listed) == set(read)
    assert listed


def test_c_headers():
    listed = set(re.findall(r"`(\w+\.h)`", section("C")))
    assert listed == {path.name for path in ROOT.glob("include/tensormap/*.h")}
