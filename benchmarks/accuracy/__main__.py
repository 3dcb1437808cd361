"""Score every method on the ensembles in $XFORCED_DATA/test, and rewrite the manual's figures."""

import argparse
import os
from pathlib import Path

import pandas as pd

from benchmarks.accuracy.bench import ENSEMBLES, LARGE, POOLED, Bench
from benchmarks.accuracy.checks import BEHAVIOURS
from benchmarks.accuracy.driven import DRIVEN
from benchmarks.accuracy.intervals import INTERVALS
from benchmarks.accuracy.questions import QUESTIONS
from manual.pages import markdown, update_page

DOCS = Path(__file__).parents[2] / "docs"
GROUPS = {group.__name__: group for group in (*INTERVALS, *BEHAVIOURS, *DRIVEN, *QUESTIONS)}
COLUMNS = [
    "n_eq_trend",
    "n_eq",
    "n_eq_lower",
    "n_eq_upper",
    "rmse",
    "recent_bias",
    "trend_amplitude",
    "stderr_ratio",
]


def scores(bench: Bench) -> pd.DataFrame:
    """Of each ensemble, method and region."""
    found = {
        (name, method): each[[column for column in COLUMNS if column in each]]
        .reset_coords(drop=True)
        .to_dataframe()
        for name in (*ENSEMBLES, POOLED)
        for method in bench.methods
        if (each := bench.scores(name, method)) is not None
    }
    return pd.concat(found, names=["ensemble", "method"]).dropna(how="all")


def summary(table: pd.DataFrame) -> str:
    globe = table.xs("globe", level="region").loc[[*LARGE, POOLED]]
    cells = globe.n_eq_trend.map("{:.2g}".format) + " / " + globe.n_eq.map("{:.0f}".format)
    return markdown(
        cells.unstack("ensemble").reindex(globe.index.unique("method"))[[*LARGE, POOLED]],
        "Trends / all years",
    )


def checks(bench: Bench, names: list[str]) -> pd.DataFrame:
    rows = []
    for name in names:
        print(f"\n{GROUPS[name].__doc__}")
        for check in GROUPS[name](bench):
            print(
                f"  {check.what}: {check.value:.3g}" + (" (misses its aim)" if check.shortfall else ""),
                flush=True,
            )
            rows.append((GROUPS[name].__doc__, *check))
    return pd.DataFrame(rows, columns=["group", "check", "measured", "lowest_aim", "highest_aim"])


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.accuracy", description=__doc__)
    add = parser.add_argument
    add("groups", nargs="*", choices=["scores", *GROUPS], help="measure only these, and only print")
    add("--model", help="score this model in place of the shipped one, and only print")
    add("--also", nargs=2, action="append", default=[], metavar=("LABEL", "MODEL"), help="add a model's row")
    args = parser.parse_args()
    if "XFORCED_DATA" not in os.environ:
        parser.error("set XFORCED_DATA to the folder that holds test/ and train/")
    bench = Bench(Path(os.environ["XFORCED_DATA"]), model=args.model, other_models=dict(args.also))
    chosen = args.groups or ["scores", *GROUPS]
    if "scores" in chosen:
        print(summary(table := scores(bench)), flush=True)
    measured = checks(bench, [name for name in chosen if name in GROUPS])
    if not (args.groups or args.model):
        table.to_csv(DOCS / "accuracy-scores.csv", float_format="%.3g")
        measured.to_csv(DOCS / "accuracy-checks.csv", float_format="%.3g", index=False)
        update_page(DOCS / "accuracy.md", {"summary": summary(table)})


if __name__ == "__main__":
    main()
