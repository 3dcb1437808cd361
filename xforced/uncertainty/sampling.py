"""Draws from the error model, for a labelled decomposition."""

from collections.abc import Hashable, Iterator
from functools import partial

import numpy as np
import xarray as xr

from xforced.errors import InputError
from xforced.fields import reference_years, with_history
from xforced.uncertainty.records import Axes, Record, per_record, read_axes

CHUNK_VALUES = 2**25


def draws(result: xr.Dataset, n: int = 100, seed: int = 0) -> xr.DataArray:
    """Draw forced responses that are as plausible as the estimate.

    Their mean is `forced_response` and their spread is `forced_stderr`. Errors are correlated in time and
    space, so the spread of any statistic over the draws is that statistic's standard error.

    Args:
        result: A whole decomposition. Select years or cells from the draws, not before drawing.
        n: The number of draws.
        seed: The same seed gives the same draws, and a larger `n` only adds to them.

    Returns:
        The forced response with a leading `draw` dimension. Lazy if `result` is.

    Examples:
        >>> import xforced
        >>> result = xforced.tutorial.ensemble(members=1).tas.squeeze().forced.decompose()
        >>> result.forced.draws(n=10).dims
        ('draw', 'time', 'lat', 'lon')
    """
    field, axes = read_axes(result)
    forced = result["forced_response"]
    numbers = _draw_numbers(n)
    batch = max(CHUNK_VALUES // (len(axes.step_year) * field.grid.size), 1) if forced.chunks else n
    sizes: dict[Hashable, int] = {dim: forced.sizes[dim] for dim in (axes.time_dim, *field.grid.dims)}
    batches = [
        per_record(partial(_draw_fields, axes, seed, chosen), result, {"draw": len(chosen), **sizes})
        for chosen in (numbers[start : start + batch] for start in range(0, n, batch))
    ]
    drawn = xr.concat(batches, "draw") if len(batches) > 1 else batches[0]
    drawn = drawn.transpose("draw", *forced.dims).assign_coords(draw=numbers)
    attrs = forced.attrs | {"long_name": "draws of the forced response"}
    attrs.pop("ancillary_variables", None)
    return drawn.rename("forced_response").assign_attrs(with_history(attrs, f"draws(n={n}, seed={seed})"))


def regional_errors(result: xr.Dataset, weights: np.ndarray, n: int = 1000, seed: int = 0) -> xr.DataArray:
    """Draw errors of the forced response's regional means, without building whole fields.

    They are the regional means of `draws(result, n, seed) - result.forced_response`, over the cells present.

    Args:
        result: A whole decomposition.
        weights: Area weights shaped (region, cell), from `xforced.fields.regions`.
        n: The number of draws.
        seed: Seeds the draws.

    Returns:
        Errors with dimensions (draw, region, ..., time). Lazy if `result` is.
    """
    axes = read_axes(result)[1]
    weights = np.atleast_2d(weights)
    sizes: dict[Hashable, int] = {"draw": n, "region": len(weights), axes.time_dim: len(axes.step_year)}
    errors = per_record(partial(_draw_means, axes, seed, _draw_numbers(n), weights), result, sizes)
    return errors.transpose("draw", "region", ..., axes.time_dim)


def change_stderr(result: xr.Dataset, period: tuple[int, int]) -> xr.DataArray:
    """Map the standard error of the forced response less its mean over a period, at every step.

    Args:
        result: A whole decomposition.
        period: The first and last year of the period.
    """
    field, axes = read_axes(result)
    in_period = reference_years(axes.years, period)[axes.step_year]
    sizes: dict[Hashable, int] = {dim: field.data.sizes[dim] for dim in (axes.time_dim, *field.grid.dims)}
    stderr = per_record(partial(_change_stderr, axes, in_period), result, sizes)
    return stderr.transpose(*field.data.dims)


def _draw_numbers(n: int) -> np.ndarray:
    if n < 1:
        raise InputError(f"n is the number of draws and must be at least 1, not {n}.")
    return np.arange(n)


def _normals(shape: tuple[int, int], seed: int, record: Record, numbers: np.ndarray) -> Iterator[np.ndarray]:
    """Each draw has its own stream, so that it does not depend on how draws are chunked."""
    for number in numbers:
        yield np.random.default_rng([seed, record.number, number]).standard_normal(shape, np.float32)


def _draw_fields(axes: Axes, seed: int, numbers: np.ndarray, record: Record) -> np.ndarray:
    errors, space = axes.record_errors(record), axes.space(record)
    normals = _normals((errors.modes.shape[1], len(space)), seed, record, numbers)
    fields = np.empty((len(numbers), *record.forced.shape), np.float32)
    for drawn, normal in zip(fields, normals, strict=True):
        np.add(record.forced, errors.field(space, normal), out=drawn)
    return fields


def _draw_means(
    axes: Axes, seed: int, numbers: np.ndarray, weights: np.ndarray, record: Record
) -> np.ndarray:
    errors, space = axes.record_errors(record), axes.space(record)
    return errors.means(space, _normals((errors.modes.shape[1], len(space)), seed, record, numbers), weights)


def _change_stderr(axes: Axes, in_period: np.ndarray, record: Record) -> np.ndarray:
    return axes.record_errors(record).stderr_of_change(in_period)
