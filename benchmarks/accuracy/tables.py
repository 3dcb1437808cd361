"""The generated blocks of docs/accuracy.md and docs/accuracy-tables.md."""

from collections.abc import Callable, Iterator

import pandas as pd

from benchmarks.accuracy.bench import ENSEMBLES, LARGE, NETWORK, PAIRS, POOLED, REGRESSION, SMALL, Bench
from benchmarks.accuracy.checks import BEHAVIOURS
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


def _check_tables(bench: Bench, *groups: Callable[[Bench], Iterator[Check]]) -> str:
    measured = ({check.what: f"{check.value:.3g}" for check in group(bench)} for group in groups)
    frames = (pd.Series(rows).to_frame("Measured") for rows in measured)
    return "\n\n".join(
        markdown(frame, str(group.__doc__)) for frame, group in zip(frames, groups, strict=True)
    )


def summary(bench: Bench) -> str:
    rows = {
        "xforced": [NETWORK],
        "The best rival for each score, from one run": [rival for rival in bench.rivals if rival != PAIRS],
        "Regression on the smoothed global mean": [REGRESSION],
        "Low-frequency component analysis": [rival for rival in bench.rivals if rival == "lfca"],
    }

    def best(name: str, methods: list[str]) -> str:
        scores = [bench.overall(name, method) for method in methods]
        trend, every = (max(each[key].item() for each in scores) for key in ("n_eq_trend", "n_eq"))
        return f"{trend:.2g} / {every:.0f}"

    cells = {row: {name: best(name, methods) for name in LARGE} for row, methods in rows.items() if methods}
    return markdown(pd.DataFrame(cells).T, "Trends / all years")


def behaviour(bench: Bench) -> str:
    return _check_tables(bench, *BEHAVIOURS)


def driven(bench: Bench) -> str:
    return _check_tables(bench, *DRIVEN)


def questions(bench: Bench) -> str:
    return _check_tables(bench, *QUESTIONS)


BLOCKS = (summary, trends, headline, behaviour, driven, questions, intervals, ends, regions, small, details)
