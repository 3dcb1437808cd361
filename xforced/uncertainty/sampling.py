"""Draws from the error model, for a labelled decomposition: forced responses, and whole histories."""

import math
from collections.abc import Callable, Hashable, Iterator
from functools import partial

import numpy as np
import xarray as xr

from xforced.errors import InputError
from xforced.fields import reference_years, with_history
from xforced.fields.flat import Operand
from xforced.methods.numerics import spectrum
from xforced.methods.numerics.regression import mean_present, zero_gaps
from xforced.uncertainty.model import DEPARTURE_CHANCE, slow_maps
from xforced.uncertainty.records import Record, per_record, read_axes

CHUNK_VALUES = 2**25
MAX_SYNTHETIC_STEPS = 6000
"""A history mixes every cosine with its neighbours, at a cost of the square of their number."""

type Streams = Iterator[tuple[int, np.random.Generator]]


def draws(result: xr.Dataset, n: int = 100, seed: int = 0) -> xr.DataArray:
    """Draw forced responses that are as plausible as the estimate.

    They come from the error model that gives every built-in interval, so the quantiles of any statistic over
    the draws are its interval. In three draws of ten, slow changes that were called internal are forced.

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
    drawn = _fields(_forced_responses, result, n, seed, is_shared=True).rename("forced_response")
    attrs = drawn.attrs | {"long_name": "draws of the forced response"}
    return drawn.assign_attrs(with_history(attrs, f"draws(n={n}, seed={seed})"))


def synthetic_ensemble(result: xr.Dataset, n: int = 100, seed: int = 0) -> xr.DataArray:
    """Other histories that might have happened: the same forced response, with other internal variability.

    The variability is Gaussian, with the record's own spectrum and teleconnections. The slowest of it, which
    the estimate took for forced, is given back. The histories are anomalies, so rain can come out negative
    once the climatology is added.

    Args:
        result: A whole decomposition, of up to 6,000 years or months.
        n: The number of histories.
        seed: The same seed gives the same histories, and a larger `n` only adds to them.

    Returns:
        Anomalies with a leading `draw` dimension, and the record's gaps. Lazy if `result` is.

    Examples:
        >>> import xforced
        >>> result = xforced.tutorial.ensemble(members=1).tas.squeeze().forced.decompose()
        >>> result.forced.synthetic_ensemble(n=10).dims
        ('draw', 'time', 'lat', 'lon')
    """
    if (steps := len(read_axes(result)[1].step_year)) > MAX_SYNTHETIC_STEPS:
        raise InputError(
            f"The result has {steps:,} steps, and the limit is {MAX_SYNTHETIC_STEPS:,}. Decompose with "
            "freq='year' or season=, or use fewer years."
        )
    drawn = _fields(_histories, result, n, seed, is_shared=False).rename("synthetic_ensemble")
    attrs = drawn.attrs | {"long_name": "forced response plus synthetic internal variability"}
    return drawn.assign_attrs(with_history(attrs, f"synthetic_ensemble(n={n}, seed={seed})"))


def regional_errors(result: xr.Dataset, weights: np.ndarray, n: int = 1000, seed: int = 0) -> xr.DataArray:
    """Draw errors of the forced response's regional means, without holding whole fields.

    They are the regional means of `draws(result, n, seed) - result.forced_response`, over the cells present.

    Args:
        result: A whole decomposition.
        weights: Area weights shaped (region, cell), from `xforced.fields.regions`.
        n: The number of draws.
        seed: Seeds the draws.

    Returns:
        Errors with dimensions (draw, region, ..., time). Lazy if `result` is.
    """
    field, axes = read = read_axes(result)
    weights = np.atleast_2d(weights).astype(np.float32)
    sizes = {"draw": n, "region": len(weights), axes.time_dim: len(axes.step_year)}
    means = partial(_seeded, partial(_regional_means, weights), seed, _draw_numbers(n))
    (errors,) = per_record(means, result, read, [sizes], _record_numbers(result, is_shared=True))
    return _labelled(errors, field.data).transpose("draw", "region", ..., axes.time_dim)


def change_stderr(result: xr.Dataset, period: tuple[int, int]) -> xr.DataArray:
    """Map the standard error of the forced response less its mean over a period, at every step.

    Args:
        result: A whole decomposition.
        period: The first and last year of the period.
    """
    field, axes = read = read_axes(result)
    sizes = {dim: field.data.sizes[dim] for dim in (axes.time_dim, *field.grid.dims)}
    (stderr,) = per_record(
        partial(_change_stderr, reference_years(axes.years, period)), result, read, [sizes]
    )
    return _labelled(stderr, field.data).transpose(*field.data.dims)


def _fields(
    draw: Callable[[Record, Streams], Iterator[np.ndarray]],
    result: xr.Dataset,
    n: int,
    seed: int,
    is_shared: bool,
) -> xr.DataArray:
    field, axes = read = read_axes(result)
    forced, numbers, records = result["forced_response"], _draw_numbers(n), _record_numbers(result, is_shared)
    batch = max(CHUNK_VALUES // (len(axes.step_year) * field.grid.size), 1) if forced.chunks else n
    sizes: dict[Hashable, int] = {dim: forced.sizes[dim] for dim in (axes.time_dim, *field.grid.dims)}
    batches = [
        per_record(partial(_seeded, draw, seed, part), result, read, [{"draw": len(part), **sizes}], records)[
            0
        ]
        for part in (numbers[start : start + batch] for start in range(0, n, batch))
    ]
    drawn = _labelled(xr.Variable.concat(batches, "draw") if len(batches) > 1 else batches[0], forced)
    attrs = {key: value for key, value in forced.attrs.items() if key != "ancillary_variables"}
    return drawn.transpose("draw", *forced.dims).assign_coords(draw=numbers).assign_attrs(attrs)


def _labelled(values: xr.Variable, like: xr.DataArray) -> xr.DataArray:
    coords = {name: each.variable for name, each in like.coords.items() if set(each.dims) <= set(values.dims)}
    return xr.DataArray(values, coords)


def _draw_numbers(n: int) -> np.ndarray:
    if n < 1:
        raise InputError(f"n is the number of draws and must be at least 1, not {n}.")
    return np.arange(n)


def _record_numbers(result: xr.Dataset, is_shared: bool) -> Operand:
    """Records draw apart, but members that share a forced response share its error too."""
    field, axes = read_axes(result)
    dims = [dim for dim in field.record_dims if not (is_shared and dim in axes.pooled)]
    shape = [result.sizes[dim] for dim in dims]
    return Operand(xr.Variable(dims, np.arange(math.prod(shape)).reshape(shape)), [], gridded=False)


def _seeded(
    draw: Callable[[Record, Streams], Iterator[np.ndarray]],
    seed: int,
    numbers: np.ndarray,
    record: Record,
    position: np.ndarray,
) -> np.ndarray:
    """Each draw has its own stream, so that it does not depend on how draws are chunked."""
    streams = ((number, np.random.default_rng([seed, int(position), number])) for number in numbers)
    drawn = draw(record, streams)
    first = next(drawn)
    stack = np.empty((len(numbers), *first.shape), np.float32)
    stack[0] = first
    for row, values in enumerate(drawn, start=1):
        stack[row] = values
    return stack


def _errors(record: Record, streams: Streams) -> Iterator[np.ndarray]:
    """Draws (step, cell) of the truth less the estimate. Each calendar month departs on its own."""
    model, axes = record.model, record.axes
    by_month = record.shared.reshape(len(axes.years), -1)
    loadings, departure, maps = record.loadings(), model.departure(by_month), slow_maps(by_month)
    gaps = np.isnan(record.forced).reshape(by_month.shape)
    for number, random in streams:
        normal = random.standard_normal((model.modes.shape[1], len(loadings)), np.float32)
        # Taking turns gives each part its share of any number of draws.
        departs = int((number + 1) * DEPARTURE_CHANCE) > int(number * DEPARTURE_CHANCE)
        error = np.tile(
            (model.fast_modes if departs else model.modes) @ normal @ loadings, axes.steps_per_year
        )
        if departs:
            error += departure + model.noise_series @ _mixing(model.slow_weights, random) @ maps
        error[gaps] = np.nan
        error -= mean_present(error[axes.in_reference])
        yield error.reshape(record.forced.shape)


def _mixing(weights: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """Random multiples (cosine, sample) of a record's own maps, which give each cosine its covariance."""
    return np.sqrt(weights) * random.standard_normal(weights.shape, np.float32)


def _forced_responses(record: Record, streams: Streams) -> Iterator[np.ndarray]:
    return (record.forced + error for error in _errors(record, streams))


def _regional_means(weights: np.ndarray, record: Record, streams: Streams) -> Iterator[np.ndarray]:
    covered = weights @ ~np.isnan(record.forced).T
    covered[covered == 0] = np.nan
    return (weights @ zero_gaps(error).T / covered for error in _errors(record, streams))


def _histories(record: Record, streams: Streams) -> Iterator[np.ndarray]:
    axes, steps = record.axes, len(record.internal)
    internal = axes.by_year(record.internal)
    internal = internal - mean_present(internal)
    # Winter varies more than summer, which cosines alone would forget.
    spread = np.sqrt(mean_present(np.square(internal, dtype=float))).astype(np.float32)
    maps = slow_maps((internal / np.where(spread > 0, spread, 1)).reshape(steps, -1), steps - 1)
    waves, weights = spectrum.cosines(steps, steps - 1), record.model.sample_weights(steps - 1)
    for _, random in streams:
        variability = axes.by_year(np.linalg.multi_dot([waves, _mixing(weights, random), maps])) * spread
        yield record.forced + variability.reshape(steps, -1)


def _change_stderr(in_period: np.ndarray, record: Record) -> np.ndarray:
    axes = record.axes
    error = record.model.of_series(np.asarray, in_period, axes.annual(record.shared), record.amplitudes())
    return np.where(np.isnan(record.stderr), np.nan, error.stderr[axes.step_year])
