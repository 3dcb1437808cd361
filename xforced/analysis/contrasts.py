"""Two regions, or two results, set against each other."""

from functools import partial

import numpy as np
import xarray as xr

from xforced.analysis.conflict import conflict_variables, has_pattern
from xforced.analysis.intervals import Interval, described
from xforced.analysis.means import series_variables
from xforced.analysis.regional import RegionalParts
from xforced.analysis.sums import split_sum, weighted_sums
from xforced.analysis.trends import per_decade, slope_weights
from xforced.errors import InputError
from xforced.fields import conversion_factor, with_history
from xforced.fields.flat import Operand, apply_flat
from xforced.fields.regions import Region
from xforced.fields.time.periods import Period, span
from xforced.fields.time.steps import SeasonLike
from xforced.methods.numerics.regression import mean_present
from xforced.results import POOLED_ATTR, SEALED_ATTR, SEASON_ATTR, Split
from xforced.uncertainty.records import Axes, read_axes
from xforced.uncertainty.seal import seal


def contrast(
    result: xr.Dataset,
    first: Region,
    second: Region,
    period: Period | None = None,
    ratio: bool = False,
    level: float = 0.9,
    season: SeasonLike | None = None,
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
    name, interval = (" over " if ratio else " less ").join(labels), Interval(level)
    sums = {"first": [1.0, 0], "second": [0, 1.0], name: [1.0, -1]} if ratio else {name: [1.0, -1]}
    parts = RegionalParts(result, {"first": first, "second": second}, season, sums=sums)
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
        series_variables(parts, interval) | trends, f"difference of regions, and its {meaning}"
    )


def _ratio(
    parts: RegionalParts, weights: xr.DataArray, interval: Interval, years: str
) -> dict[str, xr.DataArray]:
    """The ratios r at which the interval of first - r * second reaches zero, to first order in r."""
    forced, internal = weighted_sums(parts, weights, parts.forced, parts.internal)
    doubt, total = parts.sum_doubt(weights), forced + internal
    over, under = forced.isel(region=0), forced.isel(region=1)
    value = described(over / under, f"ratio of the forced trends, {years}", "1")

    def combined(spreads: xr.DataArray) -> xr.DataArray:
        """The spread of first - r * second, from those of both and of their difference."""
        one, other, gap = (spreads.isel(region=place) ** 2 for place in range(3))
        return (one * (1 - value) + other * (value**2 - value) + gap * value).clip(0) ** 0.5

    shift = doubt.shift.isel(region=0) - value * doubt.shift.isel(region=1)
    lower, upper = interval.ends(
        value, parts.doubt(combined(doubt.stderr), shift, combined(doubt.noise)).times(1 / under)
    )
    least, most = (end.isel(region=1) for end in interval.ends(forced, doubt))
    # The ends lie further out by as much as the second's trend may be nearer to zero.
    stretch = xr.where(least * most <= 0, np.inf, under**2 / (least * most)) ** 0.5
    return {
        "total_ratio": described(
            total.isel(region=0) / total.isel(region=1), f"ratio of the trends, {years}", "1"
        ),
        **interval.between(
            "forced_ratio", value, value - (value - lower) * stretch, value + (upper - value) * stretch
        ),
    }


def difference(result: xr.Dataset, other: xr.Dataset) -> xr.Dataset:
    """One decomposition less another of an independent run, as a decomposition that every analysis takes.

    Both need the same grid, steps, members and reference period. Their errors are taken to be independent.

    Args:
        result: A whole decomposition, such as of a historical run.
        other: Another, such as of a run without aerosols.

    Examples:
        >>> import xforced
        >>> first, second = (run.forced.decompose() for run in xforced.tutorial.ensemble(members=2).tas)
        >>> gap = first.forced.difference(second).forced.trend(region="globe")
        >>> gap.forced_trend_lower.item() < 0 < gap.forced_trend_upper.item()  # they share their forcing
        True
    """
    (field, axes), (others, other_axes) = read_axes(result), read_axes(other)
    if field.grid.dims or others.grid.dims:
        field.grid.require_same(others.grid)
    seasons = [each.data.attrs.get(SEASON_ATTR) for each in (field, others)]
    same = [np.array_equal(*pair) for pair in zip(_steps(axes), _steps(other_axes), strict=True)]
    if not all(same) or seasons[0] != seasons[1]:
        raise InputError("The results differ in years, time step or reference period. Decompose both alike.")
    unmatched = [dim for dim in others.record_dims if others.data.sizes[dim] != field.data.sizes.get(dim)]
    if unmatched or axes.pooled != other_axes.pooled:
        raise InputError(
            f"The results differ along {unmatched or axes.pooled + other_axes.pooled}. Select alike."
        )
    factor = conversion_factor(*(str(each.data.attrs.get("units", "")) for each in (others, field)))

    core = [axes.time_dim, *field.grid.dims]
    renamed = dict(zip([other_axes.time_dim, *others.grid.dims], core, strict=True))
    theirs = [
        xr.Variable([renamed.get(str(dim), dim) for dim in other[name].dims], other[name].data)
        for name in Split._fields
    ]
    operands = [
        Operand(part, [axes.time_dim])
        for part in (*(result.variables[name] for name in Split._fields), *theirs)
    ]
    sizes = {dim: field.data.sizes[dim] for dim in core}
    parts = apply_flat(partial(_subtracted, axes, other_axes, factor), operands, [sizes] * 3, field.grid.dims)
    variables = {
        name: result[name].copy(data=part.transpose(*result[name].dims).data).assign_attrs({SEALED_ATTR: 1})
        for name, part in zip(Split._fields, parts, strict=True)
    }
    kept = {key: value for key, value in result.attrs.items() if not key.startswith("model_")}
    notes = {"method": "difference", SEALED_ATTR: 1} | ({POOLED_ATTR: axes.pooled[0]} if axes.pooled else {})
    return (
        result.assign(variables)
        .drop_attrs(deep=False)
        .assign_attrs(with_history(kept | notes, "less another result"))
    )


def _steps(axes: Axes) -> tuple[np.ndarray, ...]:
    return axes.years, axes.step_year, axes.in_reference


def _subtracted(axes: Axes, other_axes: Axes, factor: float, *parts: np.ndarray) -> Split:
    ours, theirs = Split(*parts[:3]), Split(*(factor * part for part in parts[3:]))
    axes.require_intact(ours.forced_response, ours.forced_stderr)
    other_axes.require_intact(parts[3], parts[5])
    stderr = np.hypot(ours.forced_stderr, theirs.forced_stderr)
    seal(stderr)
    # Where their gaps differ, so do their baselines.
    in_reference = axes.in_reference[axes.step_year]
    forced, internal = (one - other for one, other in zip(ours[:2], theirs[:2], strict=True))
    return Split(
        forced - mean_present(forced[in_reference]), internal - mean_present(internal[in_reference]), stderr
    )
