"""How often the 90% intervals of regional means and trends hold, and how wide they are."""

from statistics import NormalDist

import numpy as np
import pandas as pd
import xarray as xr
from scipy.special import stdtrit

from recipes.calibrate_uncertainty import REGIONS, covered_regions, regional_series, squared_error, statistics
from xforced.analysis.intervals import Interval
from xforced.analysis.regional import RegionalParts
from xforced.fields import read_field

MEMBERS = 8
Z = NormalDist().inv_cdf(0.95)


def holds(
    estimate: np.ndarray, lower: np.ndarray, upper: np.ndarray, own: np.ndarray, member: int
) -> np.ndarray:
    """Whether one member's interval holds the mean of the others' `own` values, given that mean's noise."""
    others = np.delete(own, member, axis=0)
    noise = stdtrit(len(others), 0.95) * np.sqrt(own.var(axis=0, ddof=1) / len(others))
    miss = others.mean(axis=0) - estimate
    return abs(miss) <= np.hypot(np.where(miss > 0, upper, lower) - estimate, noise)


def series_coverage(result: xr.Dataset) -> float:
    """How often the intervals of plain series' 40-year trends hold, over periods that do not overlap."""
    inside = []
    for last in result.time.values[:38:-40]:
        trend = result.forced.trend((last - 39, last)).transpose("member", ...)
        ends = [trend[f"forced_trend{end}"].values for end in ("", "_lower", "_upper")]
        inside += [holds(*one, trend.total_trend.values, i) for i, one in enumerate(zip(*ends, strict=True))]
    return float(np.mean(inside))


def interval_scores(result: xr.Dataset) -> pd.DataFrame:
    """Scores of one ensemble's intervals, by size of region and statistic.

    `width` is relative to the interval that variability gives a member's own value. `variance_ratio` is the
    real over the reported squared error.
    """
    grid, rows = read_field(result, "forced_response").grid, []
    for size, regions in REGIONS.items():
        if not len(weights := covered_regions(result, regions)):
            continue
        members, estimates = regional_series(result, weights)
        masks = {
            str(i): xr.DataArray(
                (row / grid.area / (row / grid.area).max()).reshape(grid.shape), grid.coords, grid.dims
            )
            for i, row in enumerate(weights)
        }
        parts = RegionalParts(result.isel(member=slice(MEMBERS)), masks)
        for statistic, years in statistics(result.sizes["time"]).items():
            own, estimated = members @ years.T, estimates @ years.T
            years = xr.DataArray(years[:: 1 + len(years) // 16].astype(np.float32), dims=("case", "time"))
            cases = slice(None, None, 1 + own.shape[2] // 16)
            own, estimated, doubt = own[..., cases], estimated[..., cases], parts.sum_doubt(years)
            below, above, stderr = (
                each.transpose("member", "region", "case").values
                for each in (*Interval(0.9).ends(0 * doubt.stderr, doubt), doubt.stderr)
            )
            inside = [
                holds(one, one + below[i], one + above[i], own, i)
                for i, one in enumerate(estimated[:MEMBERS])
            ]
            width = (
                (above - below).mean(axis=(0, 2)) / (2 * Z * own.var(axis=0, ddof=1).mean(axis=1) ** 0.5)
            ).mean()
            ratio = (squared_error(own, estimated).mean(axis=1) / (stderr**2).mean(axis=(0, 2))).mean()
            rows.append((size, statistic, np.mean(inside), width, ratio))
    return pd.DataFrame(rows, columns=["regions", "statistic", "coverage", "width", "variance_ratio"])
