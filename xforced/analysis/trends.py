"""A linear trend, split into its forced and internal parts."""

from __future__ import annotations

import numpy as np
import xarray as xr

from xforced.analysis.conflict import has_pattern, models_trend
from xforced.analysis.intervals import Interval, described
from xforced.analysis.parts import Parts, parts_of
from xforced.fields.periods import span
from xforced.fields.regions import Regions

MIN_COVERAGE = 0.7


def trend(
    result: xr.Dataset,
    period: tuple[int, int] | None = None,
    region: Regions | None = None,
    level: float = 0.9,
) -> xr.Dataset:
    """Split the least-squares trend over a period into its forced and internal parts, per decade.

    A cell or region needs data in 70% of the period, and in both its first and its last tenth. Otherwise its
    trend would belong to another period, and is NaN.

    Args:
        result: A whole decomposition. Give `period` instead of slicing it.
        period: The first and last year. None means the whole record.
        region: As for `regional_mean`. None gives maps.
        level: The probability that the interval holds the truth.

    Returns:
        `total_trend`, which is the sum of `forced_trend` and `internal_trend`; `_lower` and `_upper` of
        those two; `trend_stderr`, the standard error of both; and `prior_free_trend`, the forced trend that
        the record alone gives. For the network's estimate of global temperature also `models_trend`, the
        CMIP models' warming pattern scaled to the record, and `conflict`, by how many standard deviations
        of variability and of the models' spread `total_trend` exceeds it.
    """
    parts, interval = parts_of(result, region), Interval(level)
    period = parts.period(period, parts.years)
    weights = _slope_weights(parts, parts.within(period))
    forced, internal = (
        xr.dot(part.fillna(0), weights, dim=parts.time.dim) for part in (parts.forced, parts.internal)
    )
    years, units = f"per decade, {span(period)}", parts.units and f"{parts.units}/decade"
    doubt = parts.sum_doubt(weights)
    variables = {
        "total_trend": described(forced + internal, f"trend {years}", units),
        **interval.around("forced_trend", described(forced, f"forced trend {years}", units), doubt),
        **interval.around(
            "internal_trend", described(internal, f"internal trend {years}", units), doubt.times(-1)
        ),
        "trend_stderr": described(doubt.stderr.where(forced.notnull()), "standard error of the split", units),
        "prior_free_trend": described(forced + doubt.shift, f"forced trend {years}, with no prior", units),
    }
    if has_pattern(parts):
        expected, models_spread = models_trend(
            parts, forced if region is None else _forced_map(result, period)
        )
        own = parts.leftover_of(parts.internal) if parts.axes.pooled else parts.leftover
        chance = own.slow_spread**2 * (weights**2).sum(parts.time.dim) * parts.steps_per_year
        conflict = (forced + internal - expected) / (chance + models_spread**2) ** 0.5
        variables["models_trend"] = described(expected, f"trend {years} of the models' pattern", units)
        variables["conflict"] = described(
            conflict, "trend less that of the models' pattern, standardised", "1"
        )
    return parts.answer(variables, f"linear trend {years}")


def _forced_map(result: xr.Dataset, period: tuple[int, int]) -> xr.DataArray:
    cells = Parts(result)
    return xr.dot(cells.forced.fillna(0), _slope_weights(cells, cells.within(period)), dim=cells.time.dim)


def _slope_weights(parts: Parts, in_period: np.ndarray) -> xr.DataArray:
    """What each step adds to the slope per decade: zero in gaps, and NaN where data is too sparse."""
    dim, months = parts.time.dim, parts.time.positions
    decades = parts.along_time(((months - months[in_period].mean()) / 120).astype(np.float32))
    present = parts.forced.notnull() & parts.along_time(in_period)
    reach = 0.8 * decades[in_period].max()
    spans_period = (present & (decades <= -reach)).any(dim) & (present & (decades >= reach)).any(dim)
    count = present.sum(dim).astype(np.float32)
    count = count.where(spans_period & (count >= MIN_COVERAGE * in_period.sum()))
    centred = (decades - (decades * present).sum(dim) / count) * present
    return centred / (centred**2).sum(dim, skipna=False)
