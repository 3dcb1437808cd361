"""A decomposition as plain arrays, one record at a time."""

from __future__ import annotations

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
from xforced.methods.regression import mean_present
from xforced.results import POOLED_ATTR, Shape, Split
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
    shape: Shape
    pooled: list[str]  # the dimension, if any, of members that share their forced response

    def annual(self, values: np.ndarray) -> np.ndarray:
        years = len(self.years)
        return (
            values if len(values) == years else mean_present(values.reshape(years, 12, *values.shape[1:]), 1)
        )

    def errors(self, record: Record) -> Errors:
        """The record's errors at each of its steps. A year's months err together."""
        stderr = self.annual(record.stderr)
        zero_line = self.in_reference & ~np.isnan(stderr).all(axis=1)
        modes = time_modes(self.annual(record.forced), stderr, zero_line, self.area, self.shape)
        return Errors(modes[self.step_year], record.stderr, zero_line[self.step_year])

    def space(self, record: Record) -> np.ndarray:
        return space_modes(self.annual(record.internal), self.annual(record.stderr), self.area, self.shape)

    def leading(self, forced: np.ndarray, stderr: np.ndarray) -> np.ndarray:
        """The forced response's slow direction at each step."""
        series = own_series(self.annual(forced), self.annual(stderr), self.area)[:, -1]
        return slow_direction(series)[self.step_year].astype(np.float32)

    def leftover(self, internal: np.ndarray, leading: np.ndarray) -> tuple[np.ndarray, ...]:
        """`prior_free.leftover` of arrays whose last axis is the step."""
        return leftover(*(self.annual(part.T).T for part in (internal, leading)))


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
    regular = any(np.array_equal(steps, years.repeat(count)) for count in (1, 12))
    # Errors are tied together over the whole record, so a part of it would give wrong ones.
    attrs = field.data.attrs | result.attrs
    if not regular or attrs.get("record_period", span) != span:
        raise InputError("The result lacks some steps. Pass the whole decomposition, and select steps after.")
    period = attrs.get("reference_period")
    in_reference = reference_years(years, period.split("-") if period else None)
    pooled = [str(dim) for dim in field.record_dims if dim == attrs.get(POOLED_ATTR)]
    return field, Axes(
        field.time.dim, years, steps - years[0], in_reference, field.grid.area, Shape.of(attrs), pooled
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
