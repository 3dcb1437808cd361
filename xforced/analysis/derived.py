"""Decompositions made from others: one season of a monthly one, and the difference of two."""

from functools import partial

import numpy as np
import pandas as pd
import xarray as xr

from xforced.errors import InputError
from xforced.fields import Field, conversion_factor, with_history
from xforced.fields.flat import Operand
from xforced.fields.metadata import coords_without
from xforced.fields.time.averaging import MIN_COVERAGE
from xforced.fields.time.periods import span
from xforced.fields.time.selection import select
from xforced.fields.time.steps import SeasonLike, TimeStep
from xforced.methods.numerics.regression import mean_present
from xforced.results import POOLED_ATTR, SEASON_ATTR, Split
from xforced.uncertainty.integrity import SIZES
from xforced.uncertainty.records import Record, per_record, read_axes, with_sizes


def in_season(result: xr.Dataset, season: SeasonLike) -> xr.Dataset:
    """Means over the months of each whole season. Their errors are taken to go together."""
    step, (field, axes) = TimeStep.of(season=season), read_axes(result)
    assert field.time is not None
    if field.time.step != "month":
        if field.data.attrs.get(SEASON_ATTR, "year") == step.name:
            return result
        raise InputError("Only a monthly result has seasons. Decompose with season=, or with freq='month'.")
    chosen, dim = select(field.time, step), field.time.dim
    months = chosen.steps.reshape(len(chosen.years), step.length)
    in_reference = axes.in_reference[chosen.years - axes.years[0]]
    if not in_reference.any():
        raise InputError(f"The reference period holds no whole {step.name}. Decompose with a longer one.")
    sizes = {"_year": len(months)} | dict(zip(field.grid.dims, field.grid.shape, strict=True))
    means = partial(_seasonal_means, months, field.time.days[months].astype(np.float32), in_reference)
    parts = per_record(means, result, (field, axes), [sizes] * 3)

    periods = {"record_period": chosen.years, "reference_period": chosen.years[in_reference]}
    notes = {key: span(years[[0, -1]].tolist()) for key, years in periods.items()} | {
        SEASON_ATTR: step.name,
    }
    variables = {
        name: xr.Variable(
            [dim if each == "_year" else each for each in part.dims], part.data, result[name].attrs | notes
        ).transpose(*field.data.dims)
        for name, part in zip(Split._fields, parts, strict=True)
    }
    coords = coords_without(field.data, [dim]).assign({dim: field.time.resampled(chosen.years, step).labels})
    means_of_season = xr.Dataset(variables, coords, result.attrs | notes).assign_coords(field.bounds)
    return with_sizes(means_of_season, dim, field.grid.dims)


def _seasonal_means(months: np.ndarray, days: np.ndarray, in_reference: np.ndarray, record: Record) -> Split:
    parts = record.forced, record.internal, record.stderr
    covered = np.einsum("ym,ymc->yc", days, ~np.isnan(parts[0][months]))
    covered[covered < MIN_COVERAGE * days.sum(axis=1, keepdims=True)] = np.nan
    forced, internal, stderr = (
        np.einsum("ym,ymc->yc", days, np.nan_to_num(part[months])) / covered for part in parts
    )
    forced, internal = (part - mean_present(part[in_reference]) for part in (forced, internal))
    return Split(forced, internal, stderr)


def difference(result: xr.Dataset, other: xr.Dataset) -> xr.Dataset:
    """One decomposition less another of an independent run, as a decomposition that every analysis takes.

    Both need the same grid, steps and reference period. Members and stations are paired by their labels.
    The errors of the two are taken to be independent.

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
    names = ("years", "step_year", "in_reference")
    same = [np.array_equal(getattr(axes, name), getattr(other_axes, name)) for name in names]
    if not all(same) or seasons[0] != seasons[1]:
        raise InputError("The results differ in years, time step or reference period. Decompose both alike.")
    if axes.pooled != other_axes.pooled:
        raise InputError(
            f"The results differ in pooling along {axes.pooled + other_axes.pooled}. Decompose both alike."
        )
    factor = conversion_factor(*(str(each.data.attrs.get("units", "")) for each in (others, field)))
    other = _paired(other, others, field)

    core = [axes.time_dim, *field.grid.dims]
    sizes = {dim: field.data.sizes[dim] for dim in core}
    renamed = dict(zip([other_axes.time_dim, *others.grid.dims], core, strict=True))
    their_sizes = {theirs: sizes[ours] for theirs, ours in renamed.items()}
    operands = [
        Operand(xr.Variable([renamed.get(str(dim), dim) for dim in part.dims], part.data), [axes.time_dim])
        for part in per_record(partial(_multiplied, factor), other, (others, other_axes), [their_sizes] * 3)
    ]
    parts = per_record(_subtracted, result, (field, axes), [sizes] * 3, *operands)
    variables = {
        name: result[name].copy(data=part.transpose(*result[name].dims).data)
        for name, part in zip(Split._fields, parts, strict=True)
    }
    attrs = {key: value for key, value in result.attrs.items() if not key.startswith("model_")}
    attrs |= {"method": "difference"} | ({POOLED_ATTR: axes.pooled[0]} if axes.pooled else {})
    gap = result.drop_vars(SIZES, errors="ignore").assign(variables).drop_attrs(deep=False)
    return with_sizes(gap.assign_attrs(with_history(attrs, "less another result")), core[0], core[1:])


def _paired(other: xr.Dataset, theirs: Field, ours: Field) -> xr.Dataset:
    """The other result with its records in the order of ours."""
    for dim in theirs.record_dims:
        if theirs.data.sizes[dim] != ours.data.sizes.get(dim):
            raise InputError(f"The results differ along {dim!r}. Select alike.")
        labels = [
            name
            for name, coord in ours.data.coords.items()
            if coord.dims == (dim,) and name in other.coords and other[name].dims == (dim,)
        ]
        # Without an index, the first coordinate that tells the records apart names them.
        for name in sorted(labels, key=lambda name: name != dim):
            wanted, offered = (pd.Index(each[name].values) for each in (ours.data, other))
            if wanted.equals(offered) and not wanted.is_unique:
                continue
            if not (offered.is_unique and wanted.is_unique and wanted.isin(offered).all()):
                raise InputError(
                    f"The results have different labels in {name!r}, so their records cannot be paired. "
                    f"Select alike, or pair them by position with other.assign_coords({name}=result.{name})."
                )
            other = other.isel({dim: offered.get_indexer(wanted)})
            break
    return other


def _multiplied(factor: float, record: Record) -> Split:
    return Split(factor * record.forced, factor * record.internal, factor * record.stderr)


def _subtracted(record: Record, *other: np.ndarray) -> Split:
    # Where their gaps differ, so do their baselines.
    in_reference = record.axes.in_reference[record.axes.step_year]
    forced, internal = record.forced - other[0], record.internal - other[1]
    forced, internal = (part - mean_present(part[in_reference]) for part in (forced, internal))
    return Split(forced, internal, np.hypot(record.stderr, other[2]))
