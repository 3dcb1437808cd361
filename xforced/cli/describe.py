"""`xforced describe INPUT...`."""

import argparse

lazy from xforced.decomposition import describe
lazy from xforced.fields import open_run

REFUSED_STATUS = 1


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("inputs", nargs="+", metavar="INPUT", help="one record: NetCDF files, a zarr store or a CSV table")
    add("--variable", help="the field or column, if there are several")
    add("--freq", choices=["year", "month"], default="year", help="the result's time step (default: year)")
    add("--season", help="months to average each year, such as DJF or JJAS")
    add("--units", help="the record's units, if the file leaves a doubt, such as mm/day")
    add("--stamps", choices=["start", "end"], help="which edge of its step each date marks")
    add("--no-scan", action="store_true", help="read only the labels, and not what would be masked")


def run(args: argparse.Namespace) -> int:
    with open_run(args.inputs, args.variable) as record:
        options = {name: getattr(args, name) for name in ("variable", "freq", "season", "units", "stamps")}
        facts = describe(record, **options, scan=not args.no_scan)
    print(facts)
    return REFUSED_STATUS if "refused" in facts else 0
