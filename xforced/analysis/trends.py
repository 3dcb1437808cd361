"""Weighted sums over time, such as a trend or a change, split into their forced and internal parts."""

from functools import partial

import numpy as np
import xarray as xr
lazy from scipy.stats import false_discovery_control

from xforced.analysis.attribution import NaturalFilter, natural_part, with_structural_error
from xforced.analysis.conflict import conflict_variables, has_pattern
from xforced.analysis.intervals import Errors, Interval, Variables, described, scaled
from xforced.analysis.parts import Parts
from xforced.analysis.regional import parts_of
from xforced.fields.flat import Operand
from xforced.fields.regions import Regions
from xforced.fields.time.periods import Period, span
from xforced.fields.time.steps import SeasonLike

MIN_TREND_COVERAGE, MIN_MEAN_COVERAGE = 0.7, 0.25


def trend(
    result: xr.Dataset,
    period: Period | None = None,
    region: Regions | None = None,
    level: float = 0.9,
    season: SeasonLike | None = None,
    attribute: bool = False,
    over: str | None = None,
) -> xr.Dataset:
    """Split the least-squares trend over a period into its forced and internal parts, per decade.

    A cell or region needs data in 70% of the period, and in both its first and its last tenth. Otherwise its
    trend would belong to another period, and is NaN.

    Args:
        result: A whole decomposition. Give `period` instead of slicing it.
        period: The first and last year. None means the whole record.
        region: As for `regional_mean`. None gives maps.
        level: The probability that the interval holds the truth.
        season: For a monthly result, the months to average each year.
        attribute: Add `anthropogenic_trend` and `natural_trend`, with their intervals.
        over: A dimension of records of one climate, such as observational members, to get one interval.

    Returns:
        `total_trend`, which is the sum of `forced_trend` and `internal_trend`; `_lower` and `_upper` of
        those two; `trend_stderr`, the standard error of both; and `prior_free_trend`, the forced trend that
        the record alone gives. A map has `significant`, 1 where the forced trend differs from zero at a
        false discovery rate of 1 - `level`. The default method's estimate of global temperature has
        `models_trend`, the CMIP models' warming pattern scaled to the record, and `conflict`, by how many
        standard deviations of variability and of the models' spread `total_trend` exceeds it.

    Examples:
        >>> import xforced
        >>> result = xforced.tutorial.ensemble(members=1).tas.squeeze().forced.decompose()
        >>> trend = result.forced.trend((1980, 2020), region="globe")
        >>> trend.forced_trend_lower.item() > 0  # surely a forced warming
        True
    """
    parts = parts_of(result, region, season, over)
    period = parts.period(period, parts.years)
    weights, meaning = slope_weights(parts, period), f"trend per decade, {span(period)}"
    interval = parts.interval(level)
    variables, error = split_sum(parts, weights, "trend", meaning, per_decade(parts), interval, attribute)
    if region is None and parts.grid.size > 1:
        p_value = Operand(interval.p_value(variables["forced_trend"], error).variable, [])
        (found,) = parts.per_place(partial(_discoveries, 1 - level, parts.grid.area > 0), p_value, numbers=1)
        variables["significant"] = described(
            found, f"forced trend is not zero, at a false discovery rate of {1 - level:.2g}", "1"
        )
    if has_pattern(parts):
        variables |= conflict_variables(parts, weights, variables["total_trend"])
    return parts.answer(variables, f"linear {meaning}")


def change(
    result: xr.Dataset,
    period: Period | int | None = None,
    baseline: Period | int | None = None,
    region: Regions | None = None,
    level: float = 0.9,
    season: SeasonLike | None = None,
    attribute: bool = False,
    over: str | None = None,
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
        over: A dimension of records of one climate, such as observational members, to get one interval.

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
    parts = parts_of(result, region, season, over)
    period, baseline = (
        parts.period(period, parts.last_years(), 1),
        parts.period(baseline, parts.first_years(), 1),
    )
    weights = mean_weights(parts, period) - mean_weights(parts, baseline)
    names = (span(each) if each[0] < each[1] else each[0] for each in (baseline, period))
    meaning = "change from {} to {}".format(*names)
    variables, _ = split_sum(parts, weights, "change", meaning, parts.units, parts.interval(level), attribute)
    return parts.answer(variables, meaning)


def split_sum(
    parts: Parts,
    weights: xr.DataArray,
    kind: str,
    meaning: str,
    units: str,
    interval: Interval,
    attribute: bool,
) -> tuple[Variables, Errors]:
    """The variables `total_KIND`, `forced_KIND` and the like, and the forced one's error."""
    forced, internal = parts.sums(weights, parts.forced, parts.internal)
    error = parts.sum_error(weights)

    def around(part: str, value: xr.DataArray, error: Errors) -> Variables:
        return interval.around(f"{part}_{kind}", described(value, f"{part} {meaning}", units), error)

    variables = {
        f"total_{kind}": described(forced + internal, meaning, units),
        **around("forced", forced, error),
        **around("internal", internal, scaled(error, -1)),
        f"{kind}_stderr": described(interval.stderr(forced, error), "standard error of the split", units),
        f"prior_free_{kind}": described(forced + error.shift, f"forced {meaning}, with no prior", units),
    }
    if attribute:
        (natural,), split = parts.sums(weights, natural_part(parts)), NaturalFilter.of(parts).transposed()
        for name, value, operator in (
            ("anthropogenic", forced - natural, split.human),
            ("natural", natural, split.natural),
        ):
            variables |= around(
                name, value, with_structural_error(parts.sum_error(weights, operator), natural)
            )
    return variables, error


def per_decade(parts: Parts) -> str:
    return parts.units and f"{parts.units}/decade"


def slope_weights(parts: Parts, period: tuple[int, int]) -> xr.DataArray:
    """What each step adds to the slope per decade: zero in gaps, and NaN where data is too sparse."""
    return parts.per_place(
        partial(_slope_weights, parts.time.positions, parts.within(period)), parts.forced, series=1
    )[0]


def _slope_weights(months: np.ndarray, in_period: np.ndarray, forced: np.ndarray) -> np.ndarray:
    decades = ((months - months[in_period].mean()) / 120).astype(np.float32)
    present = ~np.isnan(forced) & in_period[:, None]
    reach = 0.8 * decades[in_period].max()
    spans_period = present[decades <= -reach].any(axis=0) & present[decades >= reach].any(axis=0)
    count = present.sum(axis=0, dtype=np.float32)
    count[~spans_period | (count < MIN_TREND_COVERAGE * in_period.sum())] = np.nan
    centred = (decades[:, None] - decades @ present / count) * present
    return centred / np.einsum("tp,tp->p", centred, centred)


def mean_weights(parts: Parts, period: tuple[int, int]) -> xr.DataArray:
    """What each step adds to a period's mean: zero in gaps, and NaN where data is too sparse."""
    days = parts.time.days if parts.axes.steps_per_year > 1 else 1
    lengths = (days * parts.within(period)).astype(np.float32)
    return parts.per_place(partial(_mean_weights, lengths), parts.forced, series=1)[0]


def _mean_weights(lengths: np.ndarray, forced: np.ndarray) -> np.ndarray:
    weights = lengths[:, None] * ~np.isnan(forced)
    total = weights.sum(axis=0)
    return weights / np.where(total >= MIN_MEAN_COVERAGE * lengths.sum(), total, np.nan)


def _discoveries(rate: float, distinct: np.ndarray, p_value: np.ndarray) -> np.ndarray:
    """Benjamini and Hochberg's rule. Cells that repeat others are not counted twice."""
    tested = p_value[np.isfinite(p_value) & distinct]
    passing = tested[false_discovery_control(tested) <= rate] if tested.size else tested
    return np.where(np.isnan(p_value), np.nan, p_value <= passing.max(initial=-1))
