"""Take the labels off a decomposition, one record at a time, and put them on what is computed from it."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
import xarray as xr

from xforced.decomposition.records import Parts
from xforced.errors import InputError
from xforced.fields import Field, read_field, reference_years
from xforced.methods.regression import mean_present
from xforced.uncertainty.errors import Errors
from xforced.uncertainty.modes import own_series, space_modes, time_modes
from xforced.uncertainty.prior_free import leftover, slow_direction


class Record(NamedTuple):
    """One record's parts, as (step, cell) arrays, and its place among the result's records."""

    number: int
    forced: np.ndarray
    internal: np.ndarray
    stderr: np.ndarray


@dataclass(frozen=True, eq=False)
class Axes:
    """What the error model needs to know of a result's labels."""

    time_dim: str
    years: np.ndarray
    step_year: np.ndarray  # each step's position in `years`
    in_reference: np.ndarray
    area: np.ndarray

    def annual(self, values: np.ndarray) -> np.ndarray:
        years = len(self.years)
        return (
            values if len(values) == years else mean_present(values.reshape(years, 12, *values.shape[1:]), 1)
        )

    def errors(self, record: Record) -> Errors:
        """The record's errors at each of its steps. A year's months err together."""
        stderr = self.annual(record.stderr)
        zero_line = self.in_reference & ~np.isnan(stderr).all(axis=1)
        modes = time_modes(self.annual(record.forced), stderr, zero_line, self.area)
        return Errors(modes[self.step_year], record.stderr, zero_line[self.step_year])

    def space(self, record: Record) -> np.ndarray:
        return space_modes(self.annual(record.internal), self.annual(record.stderr), self.area)

    def leading(self, forced: np.ndarray, stderr: np.ndarray) -> np.ndarray:
        """The forced response's slow direction at each step."""
        series = own_series(self.annual(forced), self.annual(stderr), self.area)[:, -1]
        return slow_direction(series)[self.step_year].astype(np.float32)

    def leftover(self, internal: np.ndarray, leading: np.ndarray) -> tuple[np.ndarray, ...]:
        """`prior_free.leftover` of arrays whose last axis is the step."""
        return leftover(*(self.annual(part.T).T for part in (internal, leading)))


def read_axes(result: xr.Dataset) -> tuple[Field, Axes]:
    """Identify the axes of a whole decomposition, or refuse anything else."""
    if not isinstance(result, xr.Dataset) or not set(Parts._fields) <= set(result.data_vars):
        raise InputError(f"This needs the Dataset that decompose() returns, with {', '.join(Parts._fields)}.")
    field = read_field(result, "forced_response")
    if field.time is None:
        raise InputError("The result has no time axis. Pass the whole decomposition, and select years after.")
    steps = field.time.years
    years = np.arange(steps.min(), steps.max() + 1)
    span = f"{years[0]}-{years[-1]}"
    regular = any(np.array_equal(steps, years.repeat(count)) for count in (1, 12))
    # Errors are tied together over the whole record, so a part of it would give wrong ones.
    attrs = field.data.attrs | result.attrs
    if not regular or attrs.get("record_period", span) != span:
        raise InputError("The result lacks some steps. Pass the whole decomposition, and select steps after.")
    period = attrs.get("reference_period")
    in_reference = reference_years(years, period.split("-") if period else None)
    return field, Axes(field.time.dim, years, steps - years[0], in_reference, field.grid.area)


def per_record(
    function: Callable[[Record], np.ndarray], result: xr.Dataset, field: Field, sizes: dict[str, int]
) -> xr.DataArray:
    """Apply a function to each record, lazily if the result is lazy. `sizes` names its output's axes."""
    assert field.time is not None
    core = [field.time.dim, *field.grid.dims]
    parts = [result[name] for name in Parts._fields]
    others = {dim: size for dim, size in field.data.sizes.items() if dim not in core}
    shape = tuple(others.values())
    numbers = xr.DataArray(np.arange(np.prod(shape, dtype=int)).reshape(shape), dims=tuple(others))
    if field.data.chunks:
        parts = [part.chunk(dict.fromkeys(core, -1) | dict.fromkeys(others, 1)) for part in parts]
    return xr.apply_ufunc(
        partial(_flat_call, function, tuple(sizes.values())),
        numbers,
        *parts,
        input_core_dims=[[], core, core, core],
        output_core_dims=[list(sizes)],
        vectorize=bool(others),
        dask="parallelized",
        output_dtypes=[np.float32],
        dask_gufunc_kwargs={"output_sizes": sizes},
        keep_attrs=True,
    ).drop_attrs(deep=False)


def _flat_call(
    function: Callable[[Record], np.ndarray], shape: tuple[int, ...], number: int, *parts: np.ndarray
) -> np.ndarray:
    flat = (part.reshape(len(part), -1).astype(np.float32, copy=False) for part in parts)
    return function(Record(int(number), *flat)).reshape(shape)
