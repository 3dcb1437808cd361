"""`xforced summarise PATH... -o SUMMARY.nc`."""

import argparse

from xforced.cli import reading
lazy from xforced.consistency import summarise


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = reading.PATHS
    parser.add_argument("trusted", nargs="+", metavar="PATH", help="the trusted runs")
    parser.add_argument("-o", "--output", required=True, metavar="FILE", help="the NetCDF file to write")
    parser.add_argument("--overwrite", action="store_true", help="replace an earlier summary")
    reading.add_arguments(parser)


def run(args: argparse.Namespace) -> int:
    path = summarise(args.trusted, args.output, overwrite=args.overwrite, **reading.options(args))
    if not args.quiet:
        print(f"Wrote {path}. Pass it to xforced check as --trusted.")
    return 0
