"""The `xforced` command."""

import argparse
import io
import sys
from collections.abc import Sequence
from importlib import import_module

import xforced
from xforced.errors import InputError

COMMANDS = {
    "decompose": "split runs into their forced response and internal variability",
    "counterfactual": "take the human change since a baseline out of runs",
    "describe": "say how a record is read, and which prior it gets",
    "evaluate": "score methods on an ensemble",
    "train": "train a model on ensembles",
    "check": "test whether runs are consistent with a trusted ensemble",
    "summarise": "read a trusted ensemble once, into a file for later checks",
}
ERROR_STATUS = 2
INTERRUPTED_STATUS = 130


def main(argv: Sequence[str] | None = None) -> int:
    """Run one command and return its exit status."""
    parser = argparse.ArgumentParser(prog="xforced", description="Separate forced change from variability.")
    parser.add_argument("--version", action="version", version=f"xforced {xforced.__version__}")
    commands = parser.add_subparsers(dest="command", required=True)
    for name, summary in COMMANDS.items():
        module = import_module(f"xforced.cli.{name}")
        module.add_arguments(commands.add_parser(name, help=summary, description=f"{summary.capitalize()}."))
    args = parser.parse_args(argv)
    if isinstance(sys.stdout, io.TextIOWrapper):  # a report must print in any encoding
        sys.stdout.reconfigure(errors="replace")
    try:
        return import_module(f"xforced.cli.{args.command}").run(args)
    except (InputError, OSError) as error:
        print(f"xforced {args.command}: error: {error}", file=sys.stderr)
        return ERROR_STATUS
    except KeyboardInterrupt:
        return INTERRUPTED_STATUS
