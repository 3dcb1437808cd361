"""`xforced decompose INPUT... -o OUT`."""

import argparse
import re
import sys
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

lazy import matplotlib.pyplot as plt

from xforced.errors import InputError
lazy from xforced.archive import Outcome, decompose_files
lazy from xforced.archive.job import open_result
lazy from xforced.fields.files.tables import is_table
lazy from xforced.plot import summary

SOME_FAILED_STATUS = 1
_FIGURE_SUFFIXES = (".png", ".pdf", ".svg", ".jpg")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_file_arguments(parser)
    add = parser.add_argument
    add("--method", default="unet", help="unet (the default), or a classical method such as global_mean")
    add("--device", help="a torch device such as cuda")
    add("--freq", choices=["year", "month"], default="year", help="the result's time step (default: year)")
    add("--season", help="months to average each year, such as DJF or JJAS")
    add(
        "--reference-period",
        nargs=2,
        type=int,
        metavar=("FIRST", "LAST"),
        help="the years that anomalies are measured from",
    )
    add(
        "--reference",
        action="append",
        default=[],
        metavar="FILE",
        help="the ensemble mean that scaled_ensemble scales",
    )
    add("--member-dim", help="the dimension of members that share one forced response")
    add("--plot", type=Path, metavar="FIGURE", help="draw a summary; of several runs, FIGURE_RUN.png each")


def add_file_arguments(parser: argparse.ArgumentParser) -> None:
    """The options of every command that writes a result for each run."""
    add = parser.add_argument
    add("inputs", nargs="+", metavar="INPUT", help="NetCDF files, zarr stores, CSV tables, globs or folders")
    add("-o", "--output", help="a folder (default: this one), or a .nc, .zarr or .csv name for one run")
    add("--variable", action="append", help="the field or column, if there are several; may be repeated")
    add(
        "--driver",
        action="append",
        default=[],
        metavar="FILE",
        help="the temperature that drives the field (default: a CMIP run's own tas, if it can be found)",
    )
    add("--units", help="the record's units, if the file leaves a doubt, such as mm/day")
    add("--stamps", choices=["start", "end"], help="which edge of its step each date marks")
    add("--model", help="a model's name, path or URL (default: the shipped one for the variable)")
    add("--overwrite", action="store_true", help="replace existing results instead of resuming")
    add("--workers", type=int, help="local processes (default: one for each core, as memory allows)")
    add("--scheduler", metavar="ADDRESS", help="an existing dask cluster, such as tcp://host:8786")
    add("-q", "--quiet", action="store_true", help="print only failures")


def file_options(args: argparse.Namespace) -> dict[str, Any]:
    """Those options as `xforced.archive` takes them."""
    same = (
        "inputs",
        "output",
        "variable",
        "driver",
        "model",
        "units",
        "stamps",
        "overwrite",
        "workers",
        "scheduler",
    )
    return {name: getattr(args, name) for name in same} | {"progress": not args.quiet}


def default_output(args: argparse.Namespace, suffix: str) -> str:
    """One table gives another, and anything else goes to this folder."""
    first = Path(args.inputs[0])
    is_lone_table = len(args.inputs) == 1 and is_table(first) and first.is_file()
    return f"{first.stem}_{suffix}.csv" if is_lone_table and len(args.variable or ()) < 2 else "."


def report(outcomes: Sequence[Outcome], args: argparse.Namespace) -> int:
    """Print the failures and a count, and return the exit status."""
    for outcome in outcomes:
        if outcome.status == "failed":
            message = re.sub(r"\b(variable|driver|units|stamps|season)=(?!\S)", r"--\1", outcome.error)
            message = message.replace(".assign_attrs(units='K')", "its units: in a table, a column 'tas (K)'")
            print(f"{outcome.name}: {message}", file=sys.stderr)
    counts = Counter(outcome.status for outcome in outcomes)
    if not args.quiet:
        print(f"{args.output}: " + ", ".join(f"{count} {status}" for status, count in counts.items()))
    return SOME_FAILED_STATUS if counts["failed"] else 0


def run(args: argparse.Namespace) -> int:
    args.output = args.output or ("." if args.plot else default_output(args, "forced"))
    if args.plot and args.plot.suffix.lower() not in _FIGURE_SUFFIXES:
        raise InputError(f"--plot needs a name that ends in one of {', '.join(_FIGURE_SUFFIXES)}.")
    if args.plot and is_table(args.output):
        raise InputError("--plot draws from a NetCDF or zarr result. Write to one of those.")
    same = ("reference", "method", "device", "freq", "season", "member_dim")
    outcomes = decompose_files(
        **file_options(args),
        **{name: getattr(args, name) for name in same},
        reference_period=args.reference_period and tuple(args.reference_period),
    )
    undrawn = []
    for outcome in outcomes:
        if outcome.output and args.plot:
            figure = args.plot.with_stem(f"{args.plot.stem}_{outcome.name}") if outcomes[1:] else args.plot
            if args.overwrite or not figure.exists():
                _draw(outcome.output, figure)
            elif outcome.status == "written":
                undrawn.append(Outcome.failure(figure, "It exists, and was left as it is. Pass --overwrite."))
    return report(outcomes + undrawn, args)


def _draw(result: Path, path: Path) -> None:
    with open_result(result) as opened:
        figure = summary(opened)
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path)
    plt.close(figure)
