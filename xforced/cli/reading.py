"""The options with which `xforced check` and `xforced summarise` read runs."""

import argparse
import json
import os
from pathlib import Path
from typing import Any

from xforced.errors import InputError

PATHS = (
    "Each PATH is a NetCDF file or zarr store that holds one run or an ensemble, a folder of such "
    "files or of the pieces of one run, a CSV table with a row for each run, or a glob of these."
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add, names = parser.add_argument, {"nargs": "+", "action": "extend", "metavar": "NAME"}
    add("--variable", **names, help="what to compare (default: everything)")  # type: ignore[arg-type]
    add("--exclude", **names, help="what to leave out: names, or PyCECT's .json list")  # type: ignore[arg-type]
    add(
        "--member-dim", metavar="DIM", help="the dimension that counts the runs, if its name does not show it"
    )
    add("--step", "--tslice", type=int, metavar="INDEX", help="the only time step to read, counted from 0")
    add("--workers", type=int, help="local processes that read the files (default: up to one a core)")
    add("--scheduler", metavar="ADDRESS", help="an existing dask cluster, such as tcp://host:8786")
    add("-q", "--quiet", action="store_true", help="show no progress bar")


def options(args: argparse.Namespace) -> dict[str, Any]:
    """The arguments above, as `consistency_test` and `summarise` take them."""
    exclude = [name for item in args.exclude or () for name in _names(item)]
    same = {name: getattr(args, name) for name in ("variable", "member_dim", "step", "scheduler")}
    return same | {
        "exclude": exclude,
        "workers": args.workers or os.process_cpu_count() or 1,
        "progress": not args.quiet,
    }


def _names(item: str) -> list[str]:
    if not item.lower().endswith(".json"):
        return [item]
    try:
        return [*json.loads(Path(item).read_bytes())["ExcludedVar"]]
    except ValueError, KeyError, TypeError:
        raise InputError(f'{item} must be JSON such as {{"ExcludedVar": ["T", "Q"]}}.') from None
