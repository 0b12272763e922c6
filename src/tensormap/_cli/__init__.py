"""The `tensormap` command. Each subcommand is a module with `add_arguments` and `main`."""

import argparse
import sys
from collections.abc import Sequence

from tensormap._cli import demo, info, run
from tensormap._native import __version__

_COMMANDS = {
    "demo": (demo, "fit a division layer in parallel, and compare with the same calls in order"),
    "info": (info, "print the version, instruction set and cores, or the flags for C programs"),
    "run": (run, "run a script, and show what limited it, check its marks or verify its result"),
}


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(
        prog="tensormap",
        description="Run sequential code on slices of ordinary arrays in parallel.",
    )
    parser.add_argument("--version", action="version", version=f"tensormap {__version__}")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND")
    for name, (module, summary) in _COMMANDS.items():
        command = commands.add_parser(name, help=summary, description=f"{summary.capitalize()}.")
        module.add_arguments(command)
        command.set_defaults(main=module.main)
    args = parser.parse_args(argv)
    if "main" not in args:
        parser.print_help(sys.stderr)
        return 2
    try:
        return int(args.main(args))
    except KeyboardInterrupt:
        print("tensormap: interrupted", file=sys.stderr)
        return 130
