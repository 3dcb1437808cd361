"""A linear trend, split into its forced and internal parts."""

from functools import partial

import numpy as np
import xarray as xr
from scipy.special import ndtr, stdtr

from xforced.analysis.conflict import conflict_variables, has_pattern
from xforced.analysis.intervals import Doubt, Interval, described
from xforced.analysis.parts import Parts
from xforced.analysis.regional import parts_of
from xforced.analysis.sums import split_sum
from xforced.fields.flat import Operand, apply_flat
from xforced.fields.regions import Regions
from xforced.fields.time.periods import Period, span
from xforced.fields.time.steps import SeasonLike

MIN_COVERAGE = 0.7


def trend(
    result: xr.Dataset,
    period: Period | None = None,
    region: Regions | None = None,
    level: float = 0.9,
    season: SeasonLike | None = None,
    attribute: bool = False,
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
    parts = parts_of(result, region, season)
    period = parts.period(period, parts.years)
    weights, meaning, units = (
        slope_weights(parts, period),
        f"trend per decade, {span(period)}",
        per_decade(parts),
    )
    variables, doubt = split_sum(parts, weights, "trend", meaning, units, Interval(level), attribute)
    if region is None and parts.grid.size > 1:
        found = _significant(parts, variables["forced_trend"], doubt, 1 - level)
        variables["significant"] = described(
            found, f"forced trend is not zero, at a false discovery rate of {1 - level:.2g}", "1"
        )
    if has_pattern(parts):
        variables |= conflict_variables(parts, weights, variables["total_trend"])
    return parts.answer(variables, f"linear {meaning}")


def per_decade(parts: Parts) -> str:
    return parts.units and f"{parts.units}/decade"


def slope_weights(parts: Parts, period: tuple[int, int]) -> xr.DataArray:
    """What each step adds to the slope per decade: zero in gaps, and NaN where data is too sparse."""
    return parts.per_place(
        partial(_slope_weights, parts.time.positions, parts.within(period)), parts.forced, series=1
    )[0]


def _slope_weights(
    months: np.ndarray, in_period: np.ndarray, _: np.ndarray, forced: np.ndarray
) -> np.ndarray:
    decades = ((months - months[in_period].mean()) / 120).astype(np.float32)
    present = ~np.isnan(forced) & in_period[:, None]
    reach = 0.8 * decades[in_period].max()
    spans_period = present[decades <= -reach].any(axis=0) & present[decades >= reach].any(axis=0)
    count = present.sum(axis=0, dtype=np.float32)
    count[~spans_period | (count < MIN_COVERAGE * in_period.sum())] = np.nan
    centred = (decades[:, None] - decades @ present / count) * present
    return centred / np.einsum("tp,tp->p", centred, centred)


def _significant(parts: Parts, forced: xr.DataArray, doubt: Doubt, rate: float) -> xr.DataArray:
    operands = [Operand(each.variable, []) for each in (forced, doubt.stderr, doubt.shift, doubt.noise)]
    discover = partial(_discoveries, rate, doubt.freedom, parts.grid.area > 0)
    return xr.DataArray(apply_flat(discover, operands, [parts.places], parts.grid.dims)[0])


def _discoveries(
    rate: float,
    freedom: int,
    distinct: np.ndarray,
    value: np.ndarray,
    stderr: np.ndarray,
    shift: np.ndarray,
    noise: np.ndarray,
) -> np.ndarray:
    """Benjamini and Hochberg's rule, on the least level at which each cell's interval would reach zero."""
    with np.errstate(divide="ignore", invalid="ignore"):
        chance = np.fmax(
            2 * ndtr(-abs(value) / stderr), stdtr(freedom, -np.sign(value) * (value + shift) / noise)
        )
    ordered = np.sort(chance[np.isfinite(chance) & distinct])
    passing = ordered[ordered <= rate * np.arange(1, len(ordered) + 1) / max(len(ordered), 1)]
    return (chance <= passing.max(initial=-1)) + 0 * value
