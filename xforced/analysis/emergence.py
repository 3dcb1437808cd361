"""How large the forced response is beside internal variability."""

from typing import Any

import numpy as np
import xarray as xr

from xforced.analysis.intervals import Errors, described, scaled, widened
from xforced.analysis.parts import Parts
from xforced.analysis.regional import parts_of
from xforced.errors import InputError
from xforced.fields.regions import Regions
from xforced.fields.time.periods import Period, span
from xforced.fields.time.steps import SeasonLike


def variance_share(
    result: xr.Dataset,
    region: Regions | None = None,
    level: float = 0.9,
    season: SeasonLike | None = None,
    over: str | None = None,
) -> xr.Dataset:
    """The forced share of the variance in time: var(forced) / (var(forced) + var(internal)).

    Args:
        result: A whole decomposition.
        region: As for `regional_mean`, giving the share in the regional mean series. None gives maps.
        level: The probability that the interval holds the truth.
        season: For a monthly result, the months to average each year.
        over: A dimension of records of one climate, such as observational members, to get one interval.

    Returns:
        `forced_share`, from 0 to 1, with `_lower` and `_upper`.

    Examples:
        >>> import xforced
        >>> result = xforced.tutorial.ensemble(members=1).tas.squeeze().forced.decompose()
        >>> result.forced.variance_share("globe").forced_share.item() > 0.5
        True
    """
    parts = parts_of(result, region, season, over)
    interval = parts.interval(level)

    def mean(values: xr.DataArray) -> xr.DataArray:
        return parts.mean_over(values, parts.years)

    forced, internal = parts.forced - mean(parts.forced), parts.internal - mean(parts.internal)
    total = (mean(forced**2) + mean(internal**2)).where(lambda total: total > 0)
    value = described(mean(forced**2) / total, "forced share of variance", "1")
    # An error moves both parts. Its own variance matters where there is hardly any forced response.
    steps = forced.count(parts.time.dim).astype(np.float32)
    gradient = 2 * ((1 - value) * forced + value * internal) / (total * steps)
    second_order = (1 - 2 * value) * mean(parts.series_error().stderr ** 2) / total
    lower, upper = interval.ends(value, widened(parts.sum_error(gradient.fillna(0)), second_order))
    variables = interval.between("forced_share", value, lower.clip(0), upper.clip(max=1))
    return parts.answer(variables, "forced share of variance")


def signal_to_noise(
    result: xr.Dataset,
    baseline: Period | None = None,
    region: Regions | None = None,
    level: float = 0.9,
    season: SeasonLike | None = None,
    over: str | None = None,
) -> xr.Dataset:
    """Each year's forced change from a baseline, in standard deviations of internal variability.

    The interval allows for the error of the forced change and for the sampling error of the noise.

    Args:
        result: A whole annual decomposition.
        baseline: The first and last year of the unchanged climate. None means the record's first 20 years.
        region: As for `regional_mean`. None gives maps.
        level: The probability that the interval holds the truth.
        season: For a monthly result, the months to average each year.
        over: A dimension of records of one climate, such as observational members, to get one interval.

    Returns:
        `signal_to_noise`, with `_lower` and `_upper`. NaN where the baseline has no data.

    Examples:
        >>> import xforced
        >>> result = xforced.tutorial.ensemble(members=1).tas.squeeze().forced.decompose()
        >>> result.forced.signal_to_noise(baseline=(1950, 1979)).signal_to_noise.dims
        ('time', 'lat', 'lon')
    """
    parts = parts_of(result, region, season, over)
    ratio, error, start = _ratio(parts, baseline)
    ratio = described(ratio, f"forced change from {start} over the internal standard deviation", "1")
    return parts.answer(
        parts.interval(level).around("signal_to_noise", ratio, error), "signal-to-noise ratio"
    )


def time_of_emergence(
    result: xr.Dataset,
    threshold: float = 2.0,
    baseline: Period | None = None,
    region: Regions | None = None,
    level: float = 0.9,
    season: SeasonLike | None = None,
    over: str | None = None,
) -> xr.Dataset:
    """The year from which the forced change stays beyond `threshold` times the noise until the record ends.

    A rise and a fall both count. A signal that emerges in the last few years may yet fall back.

    Args:
        result: A whole annual decomposition.
        threshold: The size of `signal_to_noise` that counts as emerged.
        baseline: The first and last year of the unchanged climate. None means the record's first 20 years.
        region: As for `regional_mean`. None gives maps.
        level: That of the interval of `signal_to_noise`, whose ends give the earliest and latest year.
        season: For a monthly result, the months to average each year.
        over: A dimension of records of one climate, such as observational members, to get one interval.

    Returns:
        `time_of_emergence`, with `_lower` and `_upper`: a year, infinity where the signal has not emerged by
        the record's end, and NaN where there is no data.

    Examples:
        >>> import xforced
        >>> result = xforced.tutorial.ensemble(members=1).tas.squeeze().forced.decompose()
        >>> 1970 < result.forced.time_of_emergence(region="tropics").time_of_emergence.item() < 2020
        True
    """
    if not threshold > 0:
        raise InputError(f"threshold is a number of standard deviations above 0, not {threshold}.")
    parts = parts_of(result, region, season, over)
    interval = parts.interval(level)
    ratio, error, start = _ratio(parts, baseline)
    dim, years = parts.time.dim, parts.along_time(parts.time.years.astype(np.float32))
    last_year = years.where(interval.centre(ratio).notnull(), -np.inf).max(dim)
    sign: Any = np.sign(interval.centre(ratio).where(years == last_year).sum(dim))
    size = ratio * sign

    def emergence(size: xr.DataArray) -> xr.DataArray:
        last_hidden = years.where(size < threshold, -np.inf).max(dim)
        year = years.where((size >= threshold) & (years > last_hidden), np.inf).min(dim)
        return year.where(np.isfinite(last_year))

    long_name = f"year from which the forced change from {start} exceeds {threshold:g} standard deviations"
    least, most = interval.ends(size, scaled(error, sign))
    variables = interval.between(
        "time_of_emergence",
        described(emergence(interval.centre(size)), long_name, "year"),
        emergence(most),
        emergence(least),
    )
    return parts.answer(variables, "time of emergence")


def _ratio(parts: Parts, baseline: Period | None) -> tuple[xr.DataArray, Errors, str]:
    """Signal-to-noise, the error of it, and the baseline in words."""
    if parts.time.step != "year":
        raise InputError("Signal-to-noise is of annual or seasonal means. Give season=, or use freq='year'.")
    dim, baseline = parts.time.dim, parts.period(baseline, parts.first_years())
    internal = parts.internal - parts.mean_over(parts.internal, parts.years)
    variance = parts.mean_over(internal**2, parts.years).where(lambda variance: variance > 0)
    memory = parts.mean_over(internal * internal.shift({dim: 1}), parts.years) / variance
    memory = memory.fillna(0).clip(-0.95, 0.95)
    independent_years = internal.count(dim).astype(np.float32) * (1 - memory**2) / (1 + memory**2)

    ratio = (parts.forced - parts.mean_over(parts.forced, baseline)) / variance**0.5
    error = scaled(parts.series_error(baseline=baseline), variance**-0.5)
    error = widened(error, ratio / (2 * independent_years) ** 0.5)
    return ratio, error, span(baseline)
