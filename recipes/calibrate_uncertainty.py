"""Fit the error model to the real training ensembles: `python -m recipes.calibrate_uncertainty`.

Needs XFORCED_DATA. Copy the result into `Calibration` in xforced/uncertainty/model.py. Its shape is fitted to
the real errors of regional statistics. Then its scale and its smooth's period are chosen by the timing test.
"""

import os
from dataclasses import replace
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
import xarray as xr

from recipes import intervals
from recipes.ensembles import Ensemble, training_ensembles
from recipes.fit_estimator import descend, flat
from xforced.decomposition import decompose
from xforced.fields import regrid
from xforced.methods.numerics.regression import zero_gaps
from xforced.uncertainty import mixture
from xforced.uncertainty.model import CALIBRATED, Calibration, Error
from xforced.uncertainty.records import Record, read_axes

SCALES, PERIODS = (0.7, 0.85, 1.0), (30, 45, 60)
TRIALS = 10
LEAST_HUMP_COVERAGE = 0.76


def records(result: xr.Dataset) -> list[Record]:
    """The first of each member's."""
    axes, parts = read_axes(result)[1], (flat(part)[:, 0] for part in result.data_vars.values())
    return [Record(axes, forced, rest, stderr, rest) for forced, rest, stderr in zip(*parts, strict=True)]


def calibrated(record: Record, calibration: Calibration) -> Record:
    return replace(record, axes=replace(record.axes, calibration=calibration))


def errors(record: Record, regions: np.ndarray, weights: np.ndarray) -> Error[np.ndarray]:
    """Of each region's (region, cell) sums over the years (case, year), as (region, case)."""
    amplitude = np.linalg.norm(record.loadings() @ regions.T, axis=0).repeat(len(weights))
    internal = (zero_gaps(record.internal) @ regions.T).repeat(len(weights), axis=1)
    found = record.model.of_sum(np.tile(weights.T, len(regions)), internal, amplitude)
    return Error(*(each.reshape(len(regions), -1) for each in found))


class Case:
    """One decomposed ensemble, and its regional statistics as (member, region, case)."""

    def __init__(self, ensemble: Ensemble) -> None:
        self.group, self.records = (
            ensemble.group,
            records(decompose(ensemble.members, driver=ensemble.driver)),
        )
        regions = {"series": np.ones((1, 1))}
        if "lat" in ensemble.members.dims:
            regions = {
                size: intervals.covered_regions(ensemble.members, each)
                for size, each in intervals.REGIONS.items()
            }
        statistics = intervals.statistics(ensemble.members.sizes["time"])
        self.regions = np.vstack([each for each in regions.values() if len(each)])
        self.weights = np.vstack(list(statistics.values()))
        sizes, names = ([key for key, rows in each.items() for _ in rows] for each in (regions, statistics))
        self.labels = pd.DataFrame(
            product([self.group], sizes, names), columns=["group", "regions", "statistic"]
        )
        self.estimates, internal = (
            np.stack(
                [self.regions @ zero_gaps(getattr(each, part)).T @ self.weights.T for each in self.records]
            )
            for part in ("forced", "internal")
        )
        self.own = self.estimates + internal

    def variances(self, calibration: Calibration) -> pd.DataFrame:
        """The real squared error and the first member's reported one, over the members' variance."""
        error = errors(calibrated(self.records[0], calibration), self.regions, self.weights)
        real, reported = intervals.squared_error(self.own, self.estimates), error.stderr**2
        noise = (
            self.labels.assign(noise=self.own.var(axis=0, ddof=1).ravel())
            .groupby(["regions", "statistic"])
            .noise
        )
        return self.labels.assign(
            real=real.ravel() / noise.transform("mean"), reported=reported.ravel() / noise.transform("mean")
        )

    def coverage(self, calibration: Calibration) -> pd.DataFrame:
        inside = []
        for member, (record, estimate) in enumerate(zip(self.records[:2], self.estimates, strict=False)):
            error = errors(calibrated(record, calibration), self.regions, self.weights)
            ends = (mixture.quantile(chance, estimate, *error) for chance in (0.05, 0.95))
            inside.append(intervals.holds(estimate, *ends, self.own, member))
        return self.labels.assign(holds=np.mean(inside, axis=0).ravel())


def variance_ratios(cases: list[Case], calibration: Calibration) -> pd.Series:
    """Real over reported squared error, had each group's standard errors been right on average."""
    table = pd.concat(case.variances(calibration) for case in cases)
    sums = table.groupby(["group", "regions", "statistic"], sort=False).sum()
    ratio = (sums.real / sums.reported).clip(lower=0.05)
    return ratio / ratio.groupby("group").transform("mean")


def timing_scores(trials: list[intervals.Trial], calibration: Calibration) -> pd.Series:
    """How often each course's interval holds, and the width with no patch over that of the record's own."""
    rows = []
    for trial in trials:
        (record,) = records(trial.result.expand_dims("member"))
        area = record.axes.area * trial.region.values.ravel() * ~np.isnan(record.forced[0])
        inside = (record.axes.years >= trial.period[0]) & (record.axes.years <= trial.period[1])
        time = (record.axes.years - np.mean(trial.period)) * inside
        region, slope = area[None] / area.sum(), 10 * time[None] / (time @ time)
        error = errors(calibrated(record, calibration), region, slope)
        estimate = region @ zero_gaps(record.forced).T @ slope.T
        lower, upper = (mixture.quantile(chance, estimate, *error).item() for chance in (0.05, 0.95))
        rows.append(
            (trial.course, lower <= trial.truth <= upper, (upper - lower) ** 2, (3.29 * trial.raw_error) ** 2)
        )
    means = (
        pd.DataFrame(rows, columns=["course", "holds", "width", "raw"]).groupby("course", sort=False).mean()
    )
    return pd.concat([means.holds, pd.Series({"width": (means.width / means.raw).iloc[0] ** 0.5})])


def main() -> None:
    ensembles = training_ensembles(Path(os.environ["XFORCED_DATA"]) / "train")
    cases = [Case(each) for each in ensembles if not each.group.endswith("pattern")]

    def deviance(calibration: Calibration) -> float:
        ratio = variance_ratios(cases, calibration)
        return float((ratio - np.log(ratio)).mean())

    shape = descend(deviance, Calibration(1.0, 5.0, 1.0, 40), (1.5, 1.2), ("decay", "unison"))
    print((variance_ratios(cases, shape) ** -0.5).unstack(sort=False).round(2).to_string())

    fields = (
        regrid(each.members, 5, "conservative")
        for each in ensembles
        if each.group in ("complete fields", "land")
    )
    trials = [
        trial for seed, each in enumerate(fields) for trial in intervals.timing_trials(each, TRIALS, seed)
    ]
    rows = {}
    for scale, period in product(SCALES, PERIODS):
        calibration = shape._replace(scale=scale, period=period)
        real = (
            pd.concat(case.coverage(calibration) for case in cases)
            .groupby(["statistic", "group"])
            .holds.mean()
        )
        rows[scale, period] = pd.concat(
            [timing_scores(trials, calibration), real.groupby("statistic").mean()]
        )
    table = pd.DataFrame(rows).T
    print(table.round(3).to_string())
    # Of those that hold through a hump, the one whose other intervals hold most nearly nine times in ten.
    misses = abs(table.drop(columns=["late", "hump", "width"]) - 0.9).mean(axis=1)
    scale, period = (misses + (LEAST_HUMP_COVERAGE - table.hump).clip(0) * 10).idxmin()
    print(f"Now: {CALIBRATED}\nFitted: {shape._replace(scale=scale, period=period)}")


if __name__ == "__main__":
    main()
