"""A decomposition as plain arrays, one record at a time."""

import math
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
import xarray as xr

from xforced.errors import InputError
from xforced.fields import Field, read_record, reference_years
from xforced.fields.flat import Operand, apply_flat
from xforced.fields.time.periods import read_span
from xforced.fields.time.steps import MONTH, YEAR
from xforced.methods.numerics.regression import mean_present
from xforced.results import POOLED_ATTR, SEALED_ATTR, Shape, Split
from xforced.uncertainty.errors import Errors
from xforced.uncertainty.modes import mode_count, own_series, sampled, space_modes, time_modes, uniform_share
from xforced.uncertainty.prior_free import leftover, slow_direction
from xforced.uncertainty.seal import require_intact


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
    shape: Shape
    pooled: list[str]  # the dimension, if any, of members that share their forced response
    is_sealed: bool

    @property
    def steps_per_year(self) -> int:
        return len(self.step_year) // len(self.years)

    @property
    def columns(self) -> int:
        """Of `course`."""
        return 1 + mode_count(len(self.years))

    def annual(self, values: np.ndarray) -> np.ndarray:
        if self.steps_per_year == 1:
            return values
        return mean_present(values.reshape(len(self.years), self.steps_per_year, *values.shape[1:]), 1)

    def cells_with_data(self, values: np.ndarray) -> np.ndarray:
        complete = ~np.isnan(values[-1])
        return np.flatnonzero(complete if complete.all() else ~np.isnan(values).all(axis=0))

    def require_intact(self, forced: np.ndarray, stderr: np.ndarray) -> tuple[np.ndarray, ...]:
        """Refuse a record whose errors arithmetic has changed. Return the sample of it that was checked."""
        cells = sampled(self.cells_with_data(stderr))
        forced, stderr = forced.take(cells, axis=1), stderr.take(cells, axis=1)
        require_intact(forced, stderr, self.in_reference[self.step_year], self.is_sealed)
        return forced, stderr, self.area[cells]

    def course(self, forced: np.ndarray, stderr: np.ndarray) -> np.ndarray:
        """How a record's errors run in time, as (step, column): its slow direction, then its time modes.

        A year's months err together.
        """
        forced, stderr, area = self.require_intact(forced, stderr)
        forced, stderr = self.annual(forced), self.annual(stderr)
        own, zero_line = own_series(forced, stderr, area), self.in_reference & ~np.isnan(stderr).all(axis=1)
        slow = slow_direction(own[:, 0])
        columns = [slow - slow[self.in_reference].mean(), time_modes(own, zero_line, self.shape)]
        return np.column_stack(columns).astype(np.float32)[self.step_year]

    def errors(self, course: np.ndarray, stderr: np.ndarray) -> Errors:
        """Those of places whose standard errors are (step, place)."""
        zero_line = self.in_reference[self.step_year] & ~np.isnan(stderr).all(axis=1)
        return Errors(course[:, 1:], stderr, zero_line)

    def record_errors(self, record: Record) -> Errors:
        return self.errors(self.course(record.forced, record.stderr), record.stderr)

    def space(self, record: Record) -> np.ndarray:
        internal, cells = self.annual(record.internal), sampled(self.cells_with_data(record.stderr))
        uniform = uniform_share(internal[:, cells], record.stderr[:, cells], self.area[cells], self.shape)
        return space_modes(internal, uniform, self.shape)

    def leftover(self, course: np.ndarray, internal: np.ndarray) -> tuple[np.ndarray, ...]:
        """`prior_free.leftover` of places' internal parts (step, place)."""
        return leftover(self.annual(internal).T, self.annual(course[:, 0]))


def read_axes(result: xr.Dataset) -> tuple[Field, Axes]:
    """Identify the axes of a whole decomposition, or refuse anything else."""
    if not isinstance(result, xr.Dataset) or not set(Split._fields) <= set(result.data_vars):
        raise InputError(f"This needs the Dataset that decompose() returns, with {', '.join(Split._fields)}.")
    field = read_record(result, "forced_response")
    if field.time is None:
        raise InputError("The result has no time axis. Pass the whole decomposition, and select years after.")
    steps = field.time.years
    years = np.arange(steps.min(), steps.max() + 1)
    span = f"{years[0]}-{years[-1]}"
    regular = any(np.array_equal(steps, years.repeat(count)) for count in (YEAR.per_year, MONTH.per_year))
    # Errors are tied together over the whole record, so a part of it would give wrong ones.
    attrs = field.data.attrs | result.attrs
    if not regular or attrs.get("record_period", span) != span:
        raise InputError("The result lacks some steps. Pass the whole decomposition, and select steps after.")
    period = attrs.get("reference_period")
    in_reference = reference_years(years, read_span(period) if period else None)
    # Arithmetic may drop every attribute. Results saved before there was a seal have the others.
    is_sealed = bool(attrs.get(SEALED_ATTR, "record_period" not in attrs))
    pooled = [str(dim) for dim in field.record_dims if dim == attrs.get(POOLED_ATTR)]
    return field, Axes(
        field.time.dim,
        years,
        steps - years[0],
        in_reference,
        field.grid.area,
        Shape.of(attrs),
        pooled,
        is_sealed,
    )


def per_record(
    function: Callable[[Record], np.ndarray], result: xr.Dataset, sizes: Mapping[Hashable, int]
) -> xr.DataArray:
    """Apply a function to each record, lazily if the result is lazy. `sizes` names its output's axes.

    Members that share a forced response share its error too, which comes from the variability of their mean.
    """
    field, axes = read_axes(result)
    parts = [result[name].mean(axes.pooled) if axes.pooled else result[name] for name in Split._fields]
    others = {dim: result.sizes[dim] for dim in field.record_dims if dim not in axes.pooled}
    shape = tuple(others.values())
    numbers = xr.DataArray(np.arange(math.prod(shape)).reshape(shape), dims=tuple(others))
    operands = [Operand(numbers, [], gridded=False), *(Operand(part, [axes.time_dim]) for part in parts)]
    (found,) = apply_flat(partial(_on_record, function), operands, [sizes], field.grid.dims)
    if not axes.pooled:
        return found
    members = result[axes.pooled[0]].reset_coords(drop=True)
    return found.broadcast_like(members)


def _on_record(function: Callable[[Record], np.ndarray], number: int, *parts: np.ndarray) -> np.ndarray:
    return function(Record(int(number), *(part.astype(np.float32, copy=False) for part in parts)))
