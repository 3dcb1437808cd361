"""The generated blocks of docs/accuracy.md."""

from collections.abc import Callable, Iterator

import numpy as np
import pandas as pd

from benchmarks.accuracy.bench import ENSEMBLES, LARGE, NETWORK, POOLED, REGRESSION, SMALL, Bench
from benchmarks.accuracy.checks import BEHAVIOURS, skill_targets
from benchmarks.accuracy.driven import DRIVEN
from benchmarks.accuracy.measures import Check
from benchmarks.accuracy.questions import QUESTIONS
from benchmarks.pages import markdown
from xforced import skill

MIN_REGION_COVERAGE = 0.5


def _text(bench: Bench, name: str) -> dict[str, pd.DataFrame]:
    scored = {method: bench.scores(name, method) for method in bench.methods}
    return {method: skill.table(scores) for method, scores in scored.items() if scores is not None}


def _sizes(table: pd.DataFrame) -> pd.Series:
    return table["n_eq"] + " (" + table["90% interval"] + ")"


def _trend_sizes(table: pd.DataFrame) -> pd.Series:
    return table["n_eq (trend)"]


def _overview(bench: Bench, names: list[str], column: Callable[[pd.DataFrame], pd.Series] = _sizes) -> str:
    sizes = {
        name: {method: column(table)["globe"] for method, table in _text(bench, name).items()}
        for name in names
    }
    return markdown(pd.DataFrame(sizes).reindex(bench.methods), "Method")


def headline(bench: Bench) -> str:
    return _overview(bench, [*LARGE, POOLED])


def trends(bench: Bench) -> str:
    return _overview(bench, [*LARGE, POOLED], _trend_sizes)


def small(bench: Bench) -> str:
    return _overview(bench, [*SMALL, *(name for name in ENSEMBLES if name not in LARGE + SMALL)])


def details(bench: Bench) -> str:
    sections = []
    for name in ENSEMBLES:
        frame = pd.concat(_text(bench, name)).xs("globe", level="region")
        frame = frame.drop(columns=["n_eq", "90% interval", "coverage"])
        trends = bench.scores(name).attrs["trend_period"]
        sections.append(f"### {name}, trends for {trends}\n\n{markdown(frame, 'Method')}")
    return "\n\n".join(sections)


def regions(bench: Bench) -> str:
    sections = []
    for name in (*LARGE, POOLED):
        frame = pd.DataFrame({method: _sizes(table) for method, table in _text(bench, name).items()}).T
        if name != POOLED:
            coverage = bench.scores(name).coverage.to_series()
            frame = frame[coverage.index[coverage >= MIN_REGION_COVERAGE]]
        frame = frame[[region for region in bench.scores(LARGE[0]).region.values[1:] if region in frame]]
        sections.append(f"### {name}\n\n{markdown(frame, 'Method')}")
    return "\n\n".join(sections)


def ends(bench: Bench) -> str:
    rows = {
        f"{name}: {method}": skill.error_from_end(bench.overall(name, method))
        .to_series()
        .map("{:.3f}".format)
        for name in LARGE
        for method in (NETWORK, REGRESSION)
    }
    return markdown(pd.DataFrame(rows).T, "Years before the last")


def intervals(bench: Bench) -> str:
    scores = bench.intervals()
    sections = []
    for key, corner in (("regions", "Regions, all four ensembles"), ("ensemble", "Ensemble, all regions")):
        means = scores.groupby([key, "statistic"], sort=False)[["coverage", "variance_ratio"]].mean()
        ratio = (means.variance_ratio.clip(lower=0) ** -0.5).map("{:.2f}".format)
        cells = means.coverage.map("{:.0%}".format) + " (" + ratio + ")"
        sections.append(markdown(cells.unstack(sort=False), corner))
    return "\n\n".join(sections)


def _target(check: Check) -> str:
    if np.isinf(check.low) and np.isinf(check.high):
        return "none"
    if np.isinf(check.low):
        return f"≤ {check.high:g}"
    return f"≥ {check.low:g}" if np.isinf(check.high) else f"{check.low:g} to {check.high:g}"


def _check_tables(bench: Bench, *groups: Callable[[Bench], Iterator[Check]]) -> str:
    sections = []
    for group in groups:
        rows = {
            c.what: (f"{c.value:.3g}", _target(c), "**no**" if c.shortfall else "yes") for c in group(bench)
        }
        sections.append(markdown(pd.DataFrame(rows, ["Measured", "Target", "Met"]).T, str(group.__doc__)))
    return "\n\n".join(sections)


def targets(bench: Bench) -> str:
    return _check_tables(bench, skill_targets)


def behaviour(bench: Bench) -> str:
    return _check_tables(bench, *BEHAVIOURS)


def driven(bench: Bench) -> str:
    return _check_tables(bench, *DRIVEN)


def questions(bench: Bench) -> str:
    return _check_tables(bench, *QUESTIONS)


BLOCKS = (trends, headline, targets, behaviour, driven, questions, intervals, ends, regions, small, details)
