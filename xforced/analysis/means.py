"""Regional means of a decomposition, and two regions set against each other."""

import numpy as np
import xarray as xr

from xforced.analysis.conflict import conflict_variables, has_pattern
from xforced.analysis.intervals import Interval, Variables, described, scaled
from xforced.analysis.parts import Parts
from xforced.analysis.regional import RegionalParts, parts_of
from xforced.analysis.trends import per_decade, slope_weights, split_sum
from xforced.fields.regions import Region, Regions
from xforced.fields.time.periods import Period, span
from xforced.fields.time.steps import SeasonLike
from xforced.uncertainty.model import Error


def regional_mean(
    result: xr.Dataset,
    region: Regions = "globe",
    level: float = 0.9,
    season: SeasonLike | None = None,
    over: str | None = None,
) -> xr.Dataset:
    """Area-weighted means of both parts, with an interval that allows for errors shared between cells.

    Means are over the cells present, and NaN where those are under a fifth of the region, unless that is
    the whole grid. Cells that lack some of the reference years are first put on the others' baseline, so
    that late cells do not bend the series.

    Args:
        result: A whole decomposition.
        region: A name such as "globe", "land" or "nino34", a `Box`, or a mask, including regionmask's.
            A list, a mapping or a mask of several regions gives a `region` dimension. Plain series have
            only the default, which gives each its interval.
        level: The probability that the interval holds the truth.
        season: For a monthly result, the months to average each year, such as "DJF".
        over: A dimension of records of one climate, such as observational members, to get one interval.

    Returns:
        `total`, the record's own anomaly; its parts `forced_response` and `internal_variability`, each also
        with `_lower` and `_upper`; `forced_stderr`, which is the standard error of both; and `coverage`, the
        share of the region's area that has data.

    Examples:
        >>> import xforced
        >>> result = xforced.tutorial.ensemble(members=1).tas.squeeze().forced.decompose()
        >>> result.forced.regional_mean(["land", "arctic"]).forced_response.dims
        ('region', 'time')
    """
    parts = parts_of(result, region, season, over)
    return parts.answer(_series_variables(parts, parts.interval(level)), "area-weighted regional mean")


def _series_variables(parts: Parts, interval: Interval) -> Variables:
    error = parts.series_error()
    forced = described(parts.forced, "forced response", parts.units)
    internal = described(parts.internal, "internal variability", parts.units)
    stderr = interval.stderr(parts.forced, error)
    return {
        "total": described(parts.forced + parts.internal, "anomaly of the record", parts.units),
        **interval.around("forced_response", forced, error),
        **interval.around("internal_variability", internal, scaled(error, -1)),
        "forced_stderr": described(stderr, "standard error of the regional mean", parts.units),
    }


def contrast(
    result: xr.Dataset,
    first: Region,
    second: Region,
    period: Period | None = None,
    ratio: bool = False,
    level: float = 0.9,
    season: SeasonLike | None = None,
    over: str | None = None,
) -> xr.Dataset:
    """One region's mean less another's, or the ratio of their trends. Errors that they share cancel.

    Args:
        result: A whole decomposition.
        first: A name, a `Box` or a mask.
        second: Likewise.
        period: The first and last year of the trends. None means the whole record.
        ratio: Give the first's trend over the second's, as for Arctic amplification.
        level: The probability that the interval holds the truth.
        season: For a monthly result, the months to average each year.
        over: A dimension of records of one climate, such as observational members, to get one interval.

    Returns:
        For the difference, the variables of both `regional_mean` and `trend`. For the ratio, `total_ratio`
        and `forced_ratio`, whose `_lower` and `_upper` are infinite if the second's trend may be zero.

    Examples:
        >>> import xforced
        >>> result = xforced.tutorial.ensemble(members=1).tas.squeeze().forced.decompose()
        >>> result.forced.contrast("arctic", "globe", ratio=True).forced_ratio.item() > 1
        True
    """
    labels = [
        each if isinstance(each, str) else name for each, name in ((first, "first"), (second, "second"))
    ]
    name, interval = (" over " if ratio else " less ").join(labels), Interval(level, over)
    sums = {"first": [1.0, 0], "second": [0, 1.0], name: [1.0, -1]} if ratio else {name: [1.0, -1]}
    parts = RegionalParts(result, {"first": first, "second": second}, season, over, sums=sums)
    period = parts.period(period, parts.years)
    weights, meaning = slope_weights(parts, period), f"trend per decade, {span(period)}"
    if ratio:
        # All three take the years that both regions have.
        answer = parts.answer(
            _ratio(parts, weights.isel(region=2), interval, span(period)), f"ratio of trends, {span(period)}"
        )
        return answer.sel(region=name)
    trends, _ = split_sum(parts, weights, "trend", meaning, per_decade(parts), interval, attribute=False)
    trends |= conflict_variables(parts, weights, trends["total_trend"]) if has_pattern(parts) else {}
    return parts.answer(
        _series_variables(parts, interval) | trends, f"difference of regions, and its {meaning}"
    )


def _ratio(parts: RegionalParts, weights: xr.DataArray, interval: Interval, years: str) -> Variables:
    """The ratios r at which the interval of first - r * second reaches zero, to first order in r."""
    forced, internal = parts.sums(weights, parts.forced, parts.internal)
    error, total = parts.sum_error(weights), forced + internal
    above, under = forced.isel(region=0), forced.isel(region=1)
    value = described(above / under, f"ratio of the forced trends, {years}", "1")

    def combined(spreads: xr.DataArray) -> xr.DataArray:
        """The spread of first - r * second, from those of both and of their difference."""
        one, other, gap = (spreads.isel(region=place) ** 2 for place in range(3))
        return (one * (1 - value) + other * (value**2 - value) + gap * value).clip(0) ** 0.5

    shift = error.shift.isel(region=0) - value * error.shift.isel(region=1)
    lower, upper = interval.ends(
        value, scaled(Error(combined(error.stderr), shift, combined(error.noise)), 1 / under)
    )
    least, most = (end.isel(region=1) for end in interval.ends(forced, error))
    # The ends lie further out by as much as the second's trend may be nearer to zero.
    stretch = xr.where(least * most <= 0, np.inf, interval.centre(under) ** 2 / (least * most)) ** 0.5
    value = interval.centre(value)
    return {
        "total_ratio": described(
            total.isel(region=0) / total.isel(region=1), f"ratio of the trends, {years}", "1"
        ),
        **interval.between(
            "forced_ratio", value, value - (value - lower) * stretch, value + (upper - value) * stretch
        ),
    }
