"""Where the forced change stands and where it is heading: the next years, and levels of global warming."""

from functools import partial

import numpy as np
import xarray as xr

from xforced.analysis.attribution import natural_part
from xforced.analysis.intervals import Interval, Variables, described, scaled, widened
from xforced.analysis.parts import Parts
from xforced.analysis.regional import RegionalParts, parts_of
from xforced.analysis.trends import mean_weights, per_decade, slope_weights
from xforced.errors import InputError
from xforced.fields import conversion_factor, identify_quantity
from xforced.fields.regions import Regions
from xforced.fields.time.periods import Period, read_period, span
from xforced.fields.time.steps import SeasonLike
from xforced.fields.values.quantity import SURFACE_TEMPERATURE
from xforced.uncertainty.records import read_axes

PREINDUSTRIAL = (1850, 1900)
MAX_YEARS_AHEAD = 30
# Set by hand, and checked on the training models' global means: the years that give the human rate, the
# years in which the natural part returns to its mean, and the share by which the rate may change.
RATE_YEARS, RECOVERY_YEARS, RATE_SPREAD = 20, 5, 0.3
# Above the sea's share of the globe, and below that of station-based records.
MIN_GLOBAL_COVERAGE = 0.75
_WHOLE_YEAR = tuple(range(1, 13))


def outlook(
    result: xr.Dataset,
    years: int = 10,
    baseline: Period = PREINDUSTRIAL,
    region: Regions | None = None,
    level: float = 0.9,
    season: SeasonLike | None = None,
    offset: float = 0.0,
    over: str | None = None,
) -> xr.Dataset:
    """The forced change now and in the next years, and the range in which single years should fall.

    The human part is taken to go on at its rate of the last 20 years, and the response to past eruptions to
    fade. No new eruption is assumed, and El Niño is not forecast.

    Args:
        result: A whole decomposition, with its true dates.
        years: How far to look ahead, up to 30.
        baseline: The first and last year of the climate to measure from, within the record.
        region: As for `regional_mean`. None gives maps.
        level: The probability that an interval holds the truth.
        season: For a monthly result, the months to average each year. None means all twelve.
        offset: The change that had already happened by the baseline, for a record that starts late.
        over: A dimension of records of one climate, such as observational members, to get one interval.

    Returns:
        Along `year`, from the record's last: `forced_change` with `_lower` and `_upper`, and
        `total_change_lower` and `_upper` for a single year. Also `forced_rate`, the human change per decade,
        with its interval; `last_change`, the record's own last year; and `last_departure`, by how many
        standard deviations of internal variability that year exceeded the forced change.

    Examples:
        >>> import xforced
        >>> result = xforced.tutorial.ensemble(members=1).tas.squeeze().forced.decompose()
        >>> result.forced.outlook(10, baseline=(1951, 1980), region="globe").sizes["year"]
        11
    """
    if years not in range(MAX_YEARS_AHEAD + 1):
        raise InputError(f"years is how far to look ahead, from 0 to {MAX_YEARS_AHEAD}, not {years!r}.")
    parts = _yearly_parts(result, region, season, over)
    interval, baseline, last = parts.interval(level), _baseline(parts, baseline), parts.years[1]
    now, start = mean_weights(parts, (last, last)), mean_weights(parts, baseline)
    slope, natural = slope_weights(parts, (last - RATE_YEARS + 1, last)), natural_part(parts)
    change, internal = parts.sums(now - start, parts.forced, parts.internal)
    (rate,) = parts.sums(slope, parts.forced - natural)
    (passing,) = parts.sums(now - mean_weights(parts, parts.years), natural)
    variability = parts.sum_variability(now - start)

    def ahead(lead: int) -> Variables:
        value = offset + change + rate * lead / 10 + passing * float(np.expm1(-lead / RECOVERY_YEARS))
        value = described(value, f"forced change from {_origin(baseline, offset)}", parts.units)
        error = widened(parts.sum_error(now - start + slope * lead / 10), RATE_SPREAD * rate * lead / 10)
        total = interval.around("total_change", value, widened(error, variability))
        del total["total_change"]
        return interval.around("forced_change", value, error) | total

    leads = [ahead(lead) for lead in range(int(years) + 1)]
    variables = {name: xr.concat([each[name] for each in leads], "_lead") for name in leads[0]}
    rate = described(rate, f"human change per decade over the last {RATE_YEARS} years", per_decade(parts))
    variables |= interval.around("forced_rate", rate, parts.sum_error(slope))
    variables["last_change"] = described(offset + change + internal, f"change of {last} itself", parts.units)
    variables["last_departure"] = described(
        internal / variability.where(variability > 0), f"internal variability in {last}, standardised", "1"
    )
    answer = parts.answer(variables, f"outlook from {last}, relative to {_origin(baseline, offset)}")
    labels = ("year", np.arange(last, last + len(leads)), {"long_name": "year"})
    return answer.drop_vars("year", errors="ignore").rename(_lead="year").assign_coords(year=labels)


def warming_level(
    result: xr.Dataset,
    warming: float,
    baseline: Period = PREINDUSTRIAL,
    region: Regions | None = None,
    level: float = 0.9,
    season: SeasonLike | None = None,
    driver: xr.Dataset | None = None,
    offset: float = 0.0,
    over: str | None = None,
) -> xr.Dataset:
    """The first year in which the forced global mean reaches a level, and the forced change by then.

    Args:
        result: A whole decomposition. Without a `driver`, of global temperature or of its mean.
        warming: The level, in K above the baseline.
        baseline: The first and last year of the climate to measure from, within the record.
        region: Where to give the change, as for `regional_mean`. None gives maps.
        level: The probability that an interval holds the truth.
        season: For a monthly result, the months of the change. The level is always that of whole years.
        driver: For any other variable or a regional record, the decomposition of the same run's global
            temperature.
        offset: The global warming, in K, that had already happened by the baseline.
        over: A dimension of records of one climate, such as observational members, to get one interval.

    Returns:
        `year` and `forced_change`, each with `_lower` and `_upper`. A year is infinite, and its change NaN,
        if the record ends first: `outlook` goes on from there.

    Examples:
        >>> import xforced
        >>> result = xforced.tutorial.ensemble(members=1).tas.squeeze().forced.decompose()
        >>> 1980 < result.forced.warming_level(0.5, baseline=(1951, 1980)).year.item() < 2020
        True
    """
    parts = _yearly_parts(result, region, season, over)
    interval, baseline = parts.interval(level), _baseline(parts, baseline)
    if driver is not None:
        driver = xr.align(parts.result, driver, join="left", exclude=_own_dims(parts.result, driver))[1]
    dates = _crossing(result if driver is None else driver, warming - offset, baseline, interval)
    weights = xr.DataArray((parts.along_time(parts.time.years) == dates["year"]).variable.astype(np.float32))
    is_reached = weights.any(parts.time.dim)
    if over is not None:
        weights = weights.broadcast_like(parts.forced.isel(dict.fromkeys(parts.places, 0), drop=True))
    (in_gap,) = parts.sums(weights, parts.forced.isnull().astype(np.float32))
    weights = (weights - mean_weights(parts, baseline)).where(is_reached & (in_gap == 0))
    (change,) = parts.sums(weights, parts.forced)
    change = described(
        change, f"forced change from {span(baseline)} at {warming:g} K of warming", parts.units
    )
    variables = {f"_{name}": value for name, value in dates.items()}
    variables |= interval.around("forced_change", change, parts.sum_error(weights))
    answer = parts.answer(variables, f"global warming of {warming:g} K from {_origin(baseline, offset)}")
    return answer.drop_vars("year", errors="ignore").rename({f"_{name}": name for name in dates})


def _crossing(result: xr.Dataset, warming: float, baseline: tuple[int, int], interval: Interval) -> Variables:
    """`year` and its interval, from those of the forced global mean."""
    field, _ = read_axes(result)
    quantity = identify_quantity(field.data)
    if quantity.name != SURFACE_TEMPERATURE or "season" in field.data.attrs:
        raise InputError(
            "A warming level is that of global surface temperature in whole years. Pass that decomposition, "
            "of the same run, as driver=."
        )
    over = interval.over if interval.over in field.record_dims else None
    globe = _yearly_parts(result, "globe", None, over)
    interval, dim, kelvins = (
        globe.interval(interval.level),
        globe.time.dim,
        conversion_factor(quantity.units, "K"),
    )
    change = kelvins * (globe.forced - globe.mean_over(globe.forced, _baseline(globe, baseline)))
    if isinstance(globe, RegionalParts):
        (change,) = globe.per_place(
            partial(_if_global, globe.grid.coverage), change, globe.coverage, series=1
        )
    least, most = interval.ends(change, scaled(globe.series_error(baseline=baseline), kelvins))
    years = globe.along_time(globe.time.years.astype(np.float32))

    def first(series: xr.DataArray) -> xr.DataArray:
        year = years.where((series >= warming) & (years > baseline[0]), np.inf).min(dim)
        return xr.DataArray(year.where(series.notnull().any(dim)).variable)

    year = described(
        first(interval.centre(change)), "year in which the forced global mean reaches it", "year"
    )
    return interval.between("year", year, first(most), first(least))


def _if_global(grid_coverage: float, change: np.ndarray, coverage: np.ndarray) -> np.ndarray:
    if 0 < (share := grid_coverage * coverage.max()) < MIN_GLOBAL_COVERAGE:
        raise InputError(
            f"The temperature covers {share:.0%} of the globe, so its mean is no global warming level. Pass "
            "the decomposition of the global field, or of its mean, as driver=."
        )
    return change


def _origin(baseline: tuple[int, int], offset: float) -> str:
    return f"a climate {offset:g} below that of {span(baseline)}" if offset else span(baseline)


def _own_dims(*results: xr.Dataset) -> set[str]:
    """The dimensions other than those of separate records."""
    return {str(dim) for each in results for dim in each.dims if dim not in read_axes(each)[0].record_dims}


def _yearly_parts(
    result: xr.Dataset, region: Regions | None, season: SeasonLike | None, over: str | None
) -> Parts:
    parts = parts_of(result, region, season, over)
    return parts if parts.axes.steps_per_year == 1 else parts_of(result, region, _WHOLE_YEAR, over)


def _baseline(parts: Parts, baseline: Period) -> tuple[int, int]:
    try:
        return read_period(baseline, parts.years, 1)
    except InputError as error:
        raise InputError(
            f"{error} For a record that starts after the baseline, give a later one, such as "
            f"baseline={parts.first_years()}, and as offset= the change that had happened by then."
        ) from None
