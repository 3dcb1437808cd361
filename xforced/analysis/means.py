"""Regional means of a decomposition."""

import xarray as xr

from xforced.analysis.intervals import Interval, described
from xforced.analysis.parts import Parts
from xforced.analysis.regional import parts_of
from xforced.fields.regions import Regions
from xforced.fields.time.steps import SeasonLike


def regional_mean(
    result: xr.Dataset, region: Regions = "globe", level: float = 0.9, season: SeasonLike | None = None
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

    Returns:
        `forced_response` and `internal_variability`, each also with `_lower` and `_upper`; `forced_stderr`,
        which is the standard error of both; and `coverage`, the share of the region's area that has data.

    Examples:
        >>> import xforced
        >>> result = xforced.tutorial.ensemble(members=1).tas.squeeze().forced.decompose()
        >>> result.forced.regional_mean(["land", "arctic"]).forced_response.dims
        ('region', 'time')
    """
    parts = parts_of(result, region, season)
    return parts.answer(series_variables(parts, Interval(level)), "area-weighted regional mean")


def series_variables(parts: Parts, interval: Interval) -> dict[str, xr.DataArray]:
    doubt = parts.step_doubt()
    stderr = described(doubt.stderr, "standard error of the regional mean", parts.units)
    forced = described(parts.forced, "forced response", parts.units)
    internal = described(parts.internal, "internal variability", parts.units)
    return {
        **interval.around("forced_response", forced, doubt),
        **interval.around("internal_variability", internal, doubt.times(-1)),
        "forced_stderr": stderr,
    }
