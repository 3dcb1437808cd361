"""`xforced counterfactual INPUT... --baseline FIRST LAST -o OUT`."""

import argparse
import math

from xforced.cli.decompose import add_file_arguments, default_output, file_options, report
lazy from xforced.archive import counterfactual_files


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_file_arguments(parser)
    parser.add_argument(
        "--baseline",
        nargs=2,
        type=int,
        required=True,
        metavar=("FIRST", "LAST"),
        help="the years whose climate to return to",
    )
    parser.add_argument(
        "--limits",
        nargs=2,
        type=limit,
        metavar=("LOW", "HIGH"),
        help="the values that the quantity can take, such as 0 none or 0 1 (default: by its name and units)",
    )


def limit(text: str) -> float | None:
    return None if text.lower() == "none" or math.isinf(float(text)) else float(text)


def run(args: argparse.Namespace) -> int:
    args.output = args.output or default_output(args, "counterfactual")
    limits = args.limits and tuple(args.limits)
    outcomes = counterfactual_files(**file_options(args), baseline=tuple(args.baseline), limits=limits)
    return report(outcomes, args)
