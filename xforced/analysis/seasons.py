"""One season of a monthly decomposition, as a decomposition of its own."""

from functools import partial

import numpy as np
import xarray as xr

from xforced.errors import InputError
from xforced.fields.flat import Operand, apply_flat
from xforced.fields.metadata import coords_without
from xforced.fields.time.averaging import MIN_COVERAGE
from xforced.fields.time.periods import span
from xforced.fields.time.selection import select
from xforced.fields.time.steps import SeasonLike, TimeStep
from xforced.methods.numerics.regression import mean_present
from xforced.results import SEALED_ATTR, SEASON_ATTR, Split
from xforced.uncertainty.records import Axes, read_axes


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
    means = partial(_seasonal_means, axes, months, field.time.days[months].astype(np.float32), in_reference)
    parts = apply_flat(
        means,
        [Operand(result.variables[name], [dim]) for name in Split._fields],
        [sizes] * 3,
        field.grid.dims,
    )

    periods = {"record_period": chosen.years, "reference_period": chosen.years[in_reference]}
    notes = {key: span(years[[0, -1]].tolist()) for key, years in periods.items()} | {
        SEASON_ATTR: step.name,
        SEALED_ATTR: 0,
    }
    variables = {
        name: xr.Variable(
            [dim if each == "_year" else each for each in part.dims], part.data, result[name].attrs | notes
        ).transpose(*field.data.dims)
        for name, part in zip(Split._fields, parts, strict=True)
    }
    coords = coords_without(field.data, [dim]).assign({dim: field.time.resampled(chosen.years, step).labels})
    return xr.Dataset(variables, coords, result.attrs | notes).assign_coords(field.bounds)


def _seasonal_means(
    axes: Axes, months: np.ndarray, days: np.ndarray, in_reference: np.ndarray, *parts: np.ndarray
) -> Split:
    axes.require_intact(parts[0], parts[2])
    covered = np.einsum("ym,ymc->yc", days, ~np.isnan(parts[0][months]))
    covered[covered < MIN_COVERAGE * days.sum(axis=1, keepdims=True)] = np.nan
    forced, internal, stderr = (
        np.einsum("ym,ymc->yc", days, np.nan_to_num(part[months])) / covered for part in parts
    )
    forced, internal = (part - mean_present(part[in_reference]) for part in (forced, internal))
    return Split(forced, internal, stderr)
