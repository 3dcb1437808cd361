"""`xforced check`: test runs against a trusted ensemble, with an exit status for a model's CI."""

import argparse
import json
import sys
import traceback
from pathlib import Path

from xforced.cli import ERROR_STATUS, reading
from xforced.errors import InputError
lazy from xforced.consistency import consistency_test, report
lazy from xforced.consistency.plot import plot_result
lazy from xforced.fields import expand_paths

# Runs that were too few to fail must not pass.
STATUS = {"consistent": 0, "inconsistent": 1, "inconclusive": ERROR_STATUS}
METHODS = ("multiscale", "trees", "cnn", "rnn", "spatiotemporal", "pca")
RULE = ("components", "sigma", "failing_components", "failing_runs", "average_levels")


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
    add("--components", "--nPC", type=int, metavar="N", help="leading components examined (default: 50)")
    add(
        "--sigma",
        "--sigMul",
        type=float,
        help="the limit. With it the verdict is the rule's, not the p-value's",
    )
    add("--failing-components", "--minPCFail", type=int, metavar="N", help="how many must fail (default: 3)")
    add(
        "--failing-runs", "--minRunFail", type=int, metavar="N", help="in how many runs (default: two thirds)"
    )
    add("--average-levels", action=argparse.BooleanOptionalAction, help="as PyCECT does (the default)")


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
    test, trusted = expand_paths(args.test), expand_paths(args.trusted)
    if shared := set(test) & set(trusted):
        raise InputError(f"{min(shared)} is on both sides. Remove it from --test or from --trusted.")
    for output in filter(None, (args.json, args.plot)):
        if output.exists() and {output.resolve(), *output.resolve().parents} & {*test, *trusted}:
            raise InputError(f"{output} is part of the input. Write the result elsewhere.")
        output.parent.mkdir(parents=True, exist_ok=True)
    given = {
        name: getattr(args, name)
        for name in ("method", "alpha", "permutations", "seed", "ignore_gaps", *RULE)
    }
    options = {name: value for name, value in given.items() if value is not None}
    result = consistency_test(test, trusted, **options, **reading.options(args))
    print(report.describe(result))
    if args.json:
        args.json.write_text(json.dumps(report.findings(result), indent=2) + "\n")
    if args.plot:
        plot_result(result).savefig(args.plot, dpi=150)
    return STATUS[result["verdict"].item()]
