"""`xforced check`: test runs against a trusted ensemble, with an exit status for a model's CI."""

import argparse
import dataclasses
import json
import sys
import traceback
from pathlib import Path

from xforced.cli import ERROR_STATUS, reading
from xforced.consistency.pycect import Rule
from xforced.errors import InputError
from xforced.writing import replacing
lazy from xforced.consistency import consistency_test, report
lazy from xforced.consistency.files import is_data
lazy from xforced.consistency.plot import plot_result
lazy from xforced.fields.files.runs import is_zarr
lazy from xforced.fields.files.tables import is_table

# Runs that were too few to fail must not pass.
STATUS = {"consistent": 0, "inconsistent": 1, "inconclusive": ERROR_STATUS}
METHODS = ("multiscale", "trees", "cnn", "rnn", "spatiotemporal", "pca")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the command's options."""
    parser.epilog = (
        f"{reading.PATHS} --trusted may instead be a summary, from xforced summarise or from PyCECT. "
        "Exit status: 0 consistent, 1 inconsistent, 2 error or too few runs."
    )
    add = parser.add_argument
    add("--trusted", nargs="+", action="extend", required=True, metavar="PATH", help="the trusted runs")
    add("--test", nargs="+", action="extend", required=True, metavar="PATH", help="the runs on test")
    reading.add_arguments(parser)
    add("--method", choices=METHODS, default=METHODS[0], help="the classifier (default: %(default)s)")
    add("--alpha", type=float, default=0.05, help="accepted chance of a false alarm (default: %(default)s)")
    add("--permutations", type=int, help="relabellings to try (default: 1999, or 199 if the method refits)")
    add(
        "--seed", type=int, default=0, help="fixes the relabellings and the classifier (default: %(default)s)"
    )
    add("--ignore-gaps", action="store_true", help="do not fail test runs for gaps, as for observations")
    add("--json", type=Path, metavar="FILE", help="write the verdict and the findings here")
    add("--plot", type=Path, metavar="FILE", help="write a figure here")
    add = parser.add_argument_group("PyCECT's rule, with --method pca").add_argument
    for setting in dataclasses.fields(Rule):
        option, about = f"--{setting.name.replace('_', '-')}", setting.metadata
        meaning = about["help"] + ("" if setting.default is None else f" (default: {setting.default})")
        if about["type"] is bool:
            add(option, action=argparse.BooleanOptionalAction, help=meaning)
        else:
            add(option, about["option"], type=about["type"], metavar="N", help=meaning)


def run(args: argparse.Namespace) -> int:
    """Run the test, print its report and return the exit status."""
    try:
        return _check(args)
    except InputError, OSError:
        raise
    except Exception:  # Python would exit with 1, which here means that the climate changed
        traceback.print_exc(file=sys.stderr)
        return ERROR_STATUS


def _check(args: argparse.Namespace) -> int:
    outputs = [path for path in (args.json, args.plot) if path]
    for output in outputs:
        _remove_earlier(output, [*args.test, *args.trusted, *(args.exclude or ())])
    names = ["method", "alpha", "permutations", "seed", "ignore_gaps", *Rule.__dataclass_fields__]
    options = {name: value for name in names if (value := getattr(args, name)) is not None}
    result = consistency_test(args.test, args.trusted, **options, **reading.options(args))
    if args.plot:
        with replacing(args.plot) as partial:
            plot_result(result).savefig(partial, dpi=150, format=args.plot.suffix[1:] or "png")
    if args.json:
        with replacing(args.json) as partial:
            partial.write_text(json.dumps(report.findings(result), indent=2) + "\n")
    print(report.describe(result))
    return STATUS[result["verdict"].item()]


def _remove_earlier(output: Path, inputs: list[str]) -> None:
    """An earlier report must not outlive an error, and an input must not be taken for one."""
    if not output.is_file():
        return
    resolved = output.resolve()
    is_input = any(resolved == Path(given).expanduser().resolve() for given in inputs)
    is_input |= is_table(output) and not output.read_bytes().startswith(b"{")
    if is_input or is_data(output) or any(map(is_zarr, resolved.parents)):
        raise InputError(f"{output} is part of the input, or named as data. Write the result elsewhere.")
    output.unlink()
