"""Score every method on the ensembles in $XFORCED_DATA/test, and rewrite the manual's tables."""

import argparse
import os
import time
from pathlib import Path

from benchmarks.accuracy.bench import REGRESSION, RIVALS, Bench
from benchmarks.accuracy.tables import BLOCKS
from benchmarks.pages import update_page
from xforced.networks import registry

SUMMARY = Path(__file__).parents[2] / "docs" / "accuracy.md"
PAGE = SUMMARY.with_name("accuracy-tables.md")


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.accuracy", description=__doc__)
    add = parser.add_argument
    add("--network-only", action="store_true", help=f"leave out all rivals but {REGRESSION}, and only print")
    add("--model", help="score this model in place of the shipped one, and only print")
    add("--also", nargs=2, action="append", default=[], metavar=("LABEL", "MODEL"), help="add a model's row")
    args = parser.parse_args()
    if "XFORCED_DATA" not in os.environ:
        parser.error("set XFORCED_DATA to the folder that holds test/ and train/")
    rivals = (REGRESSION,) if args.network_only else RIVALS
    bench = Bench(Path(os.environ["XFORCED_DATA"]), rivals, args.model, dict(args.also))

    start, blocks = time.perf_counter(), {}
    for block in BLOCKS:
        blocks[block.__name__] = block(bench)
        print(blocks[block.__name__], end="\n\n", flush=True)
    model = registry.load(args.model)
    blocks["run"] = (
        f"Model `{model.name}`, SHA-256 `{model.sha256[:12]}`. "
        f"The run took {time.perf_counter() - start:.0f} s on {os.process_cpu_count()} cores."
    )
    print(blocks["run"])
    if not (args.network_only or args.model):
        update_page(SUMMARY, {"summary": blocks.pop("summary")})
        update_page(PAGE, blocks)


if __name__ == "__main__":
    main()
