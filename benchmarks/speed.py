"""Measure speed and memory, and write the table in docs/speed.md.

`pipeline` and `regrid` need xESMF. `memory` and `scaling` need 8 GB of temporary disk space.
"""

import argparse
import multiprocessing
import re
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from benchmarks.speed_rows import MEASUREMENTS, Row

PAGE = Path(__file__).parents[1] / "docs" / "speed.md"
TABLE = re.compile(r"(?<=<!-- speed -->\n).*?(?=<!-- /speed -->)", re.DOTALL)
HEADER = ["| Name | Job | Against | xforced | The other | Result |", "|---" * 6 + "|"]


def measure(name: str) -> list[Row]:
    with tempfile.TemporaryDirectory() as folder:
        return list(MEASUREMENTS[name](Path(folder)))


def update_page(name: str, lines: list[str]) -> None:
    """Replace one measurement's lines, and keep the others."""
    text = PAGE.read_text(encoding="utf-8")
    old, table = TABLE.findall(text)[0].splitlines(), list(HEADER)
    for other in MEASUREMENTS:
        table += lines if other == name else [line for line in old if line.startswith(f"| {other} |")]
    PAGE.write_text(TABLE.sub(lambda _: "\n".join(table) + "\n", text), encoding="utf-8")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "names", nargs="*", metavar="NAME", help=f"any of {', '.join(MEASUREMENTS)} (default: all)"
    )
    parser.add_argument("--print-only", action="store_true", help="leave the page as it is")
    args = parser.parse_args()
    if unknown := set(args.names) - set(MEASUREMENTS):
        parser.error(f"unknown names: {', '.join(sorted(unknown))}")
    for name in args.names or MEASUREMENTS:
        # A fresh process each, so that none inherits another's caches or threads.
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            lines = [f"| {name} | {' | '.join(row)} |" for row in pool.submit(measure, name).result()]
        print("\n".join(lines), flush=True)
        if not args.print_only:
            update_page(name, lines)


if __name__ == "__main__":
    main()
