"""`xforced check`: test runs against a trusted ensemble, with an exit status for a model's CI."""

from __future__ import annotations

import argparse
import json
import sys
import traceback
from collections import defaultdict
from pathlib import Path

import xarray as xr

from xforced.cli import ERROR_STATUS
from xforced.errors import InputError

# Runs that were too few to fail must not pass.
STATUS = {"consistent": 0, "inconsistent": 1, "inconclusive": ERROR_STATUS}
METHODS = ("multiscale", "trees", "cnn", "rnn", "spatiotemporal", "pca")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the command's options."""
    parser.epilog = (
        "Each PATH is a NetCDF file or zarr store that holds one run or an ensemble, a folder of such "
        "NetCDF files or of the pieces of one run, or a glob of these. "
        "Exit status: 0 consistent, 1 inconsistent, 2 error or too few runs."
    )
    add = parser.add_argument
    add("--trusted", nargs="+", action="extend", required=True, metavar="PATH", help="the trusted runs")
    add("--test", nargs="+", action="extend", required=True, metavar="PATH", help="the runs on test")
    add(
        "--variable", nargs="+", action="extend", metavar="NAME", help="what to compare (default: everything)"
    )
    add(
        "--member-dim", metavar="DIM", help="the dimension that counts the runs, if its name does not show it"
    )
    add("--method", choices=METHODS, default=METHODS[0], help="the classifier (default: %(default)s)")
    add("--alpha", type=float, default=0.05, help="accepted chance of a false alarm (default: %(default)s)")
    add("--permutations", type=int, help="relabellings to try (default: 1999, or 199 if the method refits)")
    add(
        "--seed", type=int, default=0, help="fixes the relabellings and the classifier (default: %(default)s)"
    )
    add("--ignore-gaps", action="store_true", help="do not fail test runs for gaps, as for observations")
    add("--json", type=Path, metavar="FILE", help="write the verdict and the findings here")
    add("--plot", type=Path, metavar="FILE", help="write a figure here")


def run(args: argparse.Namespace) -> int:
    """Run the test, print its report and return the exit status."""
    try:
        return _check(args)
    except (InputError, OSError):
        raise
    except Exception:  # Python would exit with 1, which here means that the climate changed
        traceback.print_exc(file=sys.stderr)
        return ERROR_STATUS


def _check(args: argparse.Namespace) -> int:
    from xforced.archive.identity import kinds_in, require_one_kind
    from xforced.consistency import consistency_test, report
    from xforced.fields import expand_paths

    test, trusted = expand_paths(args.test), expand_paths(args.trusted)
    if shared := set(test) & set(trusted):
        raise InputError(f"{min(shared)} is on both sides. Remove it from --test or from --trusted.")
    for output in filter(None, (args.json, args.plot)):
        if output.exists() and {output.resolve(), *output.resolve().parents} & {*test, *trusted}:
            raise InputError(f"{output} is part of the input. Write the result elsewhere.")
        output.parent.mkdir(parents=True, exist_ok=True)
    options = ("method", "alpha", "permutations", "seed", "variable", "member_dim", "ignore_gaps")
    test_runs, trusted_runs = ([runs for path in side for runs in _open(path)] for side in (test, trusted))
    kinds = (kinds_in(ds, Path(ds.encoding["source"]).name, experiment="") for ds in trusted_runs)
    require_one_kind(set().union(*kinds), "The trusted runs")
    result = consistency_test(
        test_runs,
        trusted_runs,
        **{option: getattr(args, option) for option in options},
    )
    print(report.describe(result))
    if args.json:
        args.json.write_text(json.dumps(report.findings(result), indent=2) + "\n")
    if args.plot:
        from xforced.consistency.plot import plot_result

        plot_result(result).savefig(args.plot, dpi=150)
    return STATUS[result["verdict"].item()]


def _open(path: Path) -> list[xr.Dataset]:
    """A file or store as it is, or the runs in a folder: one for each simulation that its files name."""
    from xforced.archive.identity import simulation_of
    from xforced.fields import open_run

    simulations = defaultdict(list)
    for file in sorted(path.glob("*.nc")) or [path]:
        with open_run(file) as piece:
            simulations[simulation_of(piece.attrs)].append(file)
    alone = len(simulations) == 1
    return [runs for files in simulations.values() for runs in _joined(files, path if alone else files[0])]


def _joined(files: list[Path], source: Path) -> list[xr.Dataset]:
    """One run, split by time or variable, unless all the files hold the same variables and steps."""
    from xforced.fields import open_run
    from xforced.fields.axes import find_time

    pieces, steps = defaultdict(list), set()
    for file in files if len(files) > 1 else ():
        with open_run(file) as piece:
            pieces[frozenset(piece.data_vars)].append(file)
            steps.add(tuple(piece[time].values) if (time := find_time(piece)) else ())
    if len(pieces) == len(steps) == 1:
        return [runs for file in files for runs in _joined([file], file)]
    parts = [open_run(group) for group in pieces.values() or [files]]
    try:
        ds = xr.merge(parts, join="exact", compat="override") if len(parts) > 1 else parts[0]
    except ValueError as error:
        raise InputError(f"The variables in {source} differ in times or grid. Check them apart.") from error
    ds.encoding["source"] = str(source)
    return [ds]
