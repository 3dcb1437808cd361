"""The change between two periods, split into its forced and internal parts."""

from functools import partial

import numpy as np
import xarray as xr

from xforced.analysis.intervals import Interval
from xforced.analysis.regional import parts_of
from xforced.analysis.sums import split_sum
from xforced.fields.regions import Regions
from xforced.fields.time.periods import Period, span
from xforced.fields.time.steps import SeasonLike

MIN_COVERAGE = 0.25


def change(
    result: xr.Dataset,
    period: Period | int | None = None,
    baseline: Period | int | None = None,
    region: Regions | None = None,
    level: float = 0.9,
    season: SeasonLike | None = None,
    attribute: bool = False,
) -> xr.Dataset:
    """Split the mean of a period less that of a baseline into its forced and internal parts.

    A cell or region needs data in a quarter of each.

    Args:
        result: A whole decomposition.
        period: The first and last year, or one year. None means the last 20.
        baseline: Likewise. None means the first 20.
        region: As for `regional_mean`. None gives maps.
        level: The probability that the interval holds the truth.
        season: For a monthly result, the months to average each year.
        attribute: Add `anthropogenic_change` and `natural_change`, with their intervals.

    Returns:
        `total_change`, which is the sum of `forced_change` and `internal_change`; `_lower` and `_upper` of
        those two; `change_stderr`, the standard error of both; and `prior_free_change`, the forced change
        that the record alone gives.

    Examples:
        >>> import xforced
        >>> result = xforced.tutorial.ensemble(members=1).tas.squeeze().forced.decompose()
        >>> change = result.forced.change(2020, baseline=(1951, 1980), region="land")
        >>> change.forced_change.units
        'K'
    """
    parts = parts_of(result, region, season)
    period, baseline = (
        parts.period(period, parts.last_years(), 1),
        parts.period(baseline, parts.first_years(), 1),
    )
    days = (parts.time.days if parts.axes.steps_per_year > 1 else np.ones(len(parts.time.years))).astype(
        np.float32
    )
    means = partial(_mean_less_mean, days * parts.within(period), days * parts.within(baseline))
    (weights,) = parts.per_place(means, parts.forced, series=1)
    meaning = "change from {} to {}".format(
        *(span(each) if each[0] < each[1] else each[0] for each in (baseline, period))
    )
    variables, _ = split_sum(parts, weights, "change", meaning, parts.units, Interval(level), attribute)
    return parts.answer(variables, meaning)


def _mean_less_mean(later: np.ndarray, earlier: np.ndarray, _: np.ndarray, forced: np.ndarray) -> np.ndarray:
    def mean(days: np.ndarray) -> np.ndarray:
        weights = days[:, None] * ~np.isnan(forced)
        total = weights.sum(axis=0)
        return weights / np.where(total >= MIN_COVERAGE * days.sum(), total, np.nan)

    return mean(later) - mean(earlier)
