"""`xforced decompose INPUT... -o OUT`."""

import argparse
import sys
from collections import Counter
from pathlib import Path

lazy import matplotlib.pyplot as plt

from xforced.errors import InputError
lazy from xforced.archive import decompose_files
lazy from xforced.archive.job import open_result
lazy from xforced.fields.files.tables import is_table
lazy from xforced.plot import summary

SOME_FAILED_STATUS = 1
_FIGURE_SUFFIXES = (".png", ".pdf", ".svg", ".jpg")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("inputs", nargs="+", metavar="INPUT", help="NetCDF files, zarr stores, CSV tables, globs or folders")
    add("-o", "--output", help="a folder (default: this one), or a .nc, .zarr or .csv name for one run")
    add("--variable", action="append", help="the field or column, if there are several; may be repeated")
    add("--method", default="unet", help="unet (the default), or a classical method such as global_mean")
    add("--model", help="a model's name, path or URL (default: the shipped one for the variable)")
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
    add(
        "--driver",
        action="append",
        default=[],
        metavar="FILE",
        help="the temperature that drives the field (default: a CMIP run's own tas, if it can be found)",
    )
    add("--member-dim", help="the dimension of members that share one forced response")
    add("--plot", type=Path, metavar="FIGURE", help="draw a summary; of several runs, FIGURE_RUN.png each")
    add("--overwrite", action="store_true", help="replace existing results instead of resuming")
    add("--workers", type=int, help="local processes (default: one for each core, as memory allows)")
    add("--scheduler", metavar="ADDRESS", help="an existing dask cluster, such as tcp://host:8786")
    add("-q", "--quiet", action="store_true", help="print only failures")


def run(args: argparse.Namespace) -> int:
    if args.plot and args.plot.suffix.lower() not in _FIGURE_SUFFIXES:
        raise InputError(f"--plot needs a name that ends in one of {', '.join(_FIGURE_SUFFIXES)}.")
    if args.output is None:
        lone = Path(args.inputs[0])
        is_lone_table = len(args.inputs) == 1 and is_table(lone) and lone.is_file()
        as_table = is_lone_table and not args.plot and len(args.variable or ()) < 2
        args.output = f"{lone.stem}_forced.csv" if as_table else "."
    if args.plot and is_table(args.output):
        raise InputError("--plot draws from a NetCDF or zarr result. Write to one of those.")
    outcomes = decompose_files(
        args.inputs,
        args.output,
        reference=args.reference,
        driver=args.driver,
        scheduler=args.scheduler,
        workers=args.workers,
        overwrite=args.overwrite,
        progress=not args.quiet,
        method=args.method,
        model=args.model,
        device=args.device,
        variable=args.variable,
        freq=args.freq,
        season=args.season,
        reference_period=args.reference_period and tuple(args.reference_period),
        member_dim=args.member_dim,
    )
    counts = Counter(outcome.status for outcome in outcomes)
    for outcome in outcomes:
        if outcome.output is None:
            print(f"{outcome.name}: {outcome.error.replace('variable=', '--variable')}", file=sys.stderr)
        elif args.plot:
            figure = args.plot.with_stem(f"{args.plot.stem}_{outcome.name}") if outcomes[1:] else args.plot
            if args.overwrite or not figure.exists():
                _draw(outcome.output, figure)
            elif outcome.status == "written":
                print(f"{figure} exists, and was left as it is. Pass --overwrite.", file=sys.stderr)
                counts["failed"] += 1
    if not args.quiet:
        print(f"{args.output}: " + ", ".join(f"{count} {status}" for status, count in counts.items()))
    return SOME_FAILED_STATUS if counts["failed"] else 0


def _draw(result: Path, path: Path) -> None:
    with open_result(result) as opened:
        figure = summary(opened)
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path)
    plt.close(figure)
