"""A labelled decomposition as plain arrays, one record at a time, each with its error model."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np
import xarray as xr

from xforced.errors import InputError
from xforced.fields import Field, read_record, reference_years
from xforced.fields.flat import Operand, apply_flat
from xforced.fields.time.periods import read_span
from xforced.fields.time.steps import MONTH, YEAR
from xforced.methods.numerics.regression import mean_present
from xforced.results import FORMAT_ATTR, FORMAT_VERSION, POOLED_ATTR, Split
from xforced.uncertainty import integrity
from xforced.uncertainty.integrity import SIZE_COUNT, SIZES, SIZES_DIM
from xforced.uncertainty.model import (
    Calibration,
    ErrorModel,
    amplitudes,
    calibration_of,
    cells_with_data,
    likely_spectra,
    sampled,
    space_modes,
    time_modes,
    unison_share,
)


@dataclass(frozen=True, eq=False)
class Axes:
    """What the error model needs to know of a result's labels."""

    time_dim: str
    years: np.ndarray
    step_year: np.ndarray  # each step's position in `years`
    in_reference: np.ndarray
    area: np.ndarray
    calibration: Calibration
    has_attrs: bool  # arithmetic may drop them all
    pooled: list[str]  # the dimension, if any, of members that share their forced response

    @property
    def steps_per_year(self) -> int:
        return len(self.step_year) // len(self.years)

    def by_year(self, values: np.ndarray) -> np.ndarray:
        """Values (step, ...) as (year, month, ...), with one month for an annual result."""
        return values.reshape(len(self.years), self.steps_per_year, *values.shape[1:])

    def annual(self, values: np.ndarray) -> np.ndarray:
        return values if self.steps_per_year == 1 else mean_present(self.by_year(values), 1)


@dataclass(frozen=True, eq=False)
class Record:
    """One record's variables as (step, cell) arrays, which are known to be as `decompose` gave them.

    Attributes:
        shared: The internal variability that bears on the forced response: for members that share one, that
            of their mean.
    """

    axes: Axes
    forced: np.ndarray
    internal: np.ndarray
    stderr: np.ndarray
    shared: np.ndarray

    @cached_property
    def cells(self) -> np.ndarray:
        """Those that ever have data."""
        return cells_with_data(self.stderr)

    @cached_property
    def model(self) -> ErrorModel:
        cells = sampled(self.cells)
        shared, stderr = (self.axes.annual(part.take(cells, axis=1)) for part in (self.shared, self.stderr))
        modes = time_modes(stderr, self.axes.in_reference, self.axes.area[cells], self.axes.calibration)
        return ErrorModel(modes, likely_spectra(shared), self.axes.calibration)

    @cached_property
    def unison(self) -> float:
        cells = sampled(self.cells)
        return unison_share(
            self.axes.annual(self.shared.take(cells, axis=1)), self.axes.area[cells], self.axes.calibration
        )

    def amplitudes(self, cells: np.ndarray | slice = slice(None)) -> np.ndarray:
        """The size of the cells' errors, as multiples of the model's modes."""
        stderr = self.axes.annual(self.stderr[:, cells])
        return self.axes.calibration.scale * amplitudes(self.model.modes, stderr, self.axes.in_reference)

    def loadings(self, cells: np.ndarray | slice = slice(None)) -> np.ndarray:
        """Maps (map, cell) whose products give the covariance of those multiples between cells."""
        return self.amplitudes(cells) * space_modes(self.axes.annual(self.shared[:, cells]), self.unison)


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
    if (version := attrs.get(FORMAT_ATTR, 1)) > FORMAT_VERSION:
        raise InputError(f"The result has format {version}, from a later release. Upgrade xforced.")
    if version > 1 and SIZES not in result.variables:
        raise integrity.changed_error()
    period = attrs.get("reference_period")
    in_reference = reference_years(years, read_span(period) if period else None)
    pooled = [str(dim) for dim in field.record_dims if dim == attrs.get(POOLED_ATTR)]
    return field, Axes(
        field.time.dim,
        years,
        steps - years[0],
        in_reference,
        field.grid.area,
        calibration_of(attrs),
        "record_period" in attrs,
        pooled,
    )


def per_record(
    function: Callable[..., Any],
    result: xr.Dataset,
    read: tuple[Field, Axes],
    outputs: Sequence[Mapping[Any, int]],
    *others: Operand,
) -> tuple[xr.Variable, ...]:
    """Apply a function to each `Record` and to its part of `others`, lazily if the result is lazy.

    `read` is what `read_axes` gave, and `outputs` are as for `apply_flat`.
    """
    field, axes = read
    forced, internal, stderr = (result.variables[name] for name in Split._fields)
    shared = internal.mean(axes.pooled) if axes.pooled else internal
    original = result.variables.get(SIZES, xr.Variable(SIZES_DIM, np.full(SIZE_COUNT, np.nan, np.float32)))
    cells = {dim: field.data.sizes[dim] for dim in field.grid.dims}
    operands = [Operand(original.set_dims(dict(original.sizes) | cells), [SIZES_DIM])]
    operands += [Operand(part, [axes.time_dim]) for part in (forced, internal, stderr, shared)]
    return apply_flat(partial(_on_record, function, axes), [*operands, *others], outputs, field.grid.dims)


def _on_record(function: Callable[..., Any], axes: Axes, original: np.ndarray, *arrays: np.ndarray) -> Any:
    record = Record(axes, *(part.astype(np.float32, copy=False) for part in arrays[:4]))
    if np.isnan(original).all():
        integrity.require_plausible(
            record.forced, record.stderr, axes.in_reference[axes.step_year], axes.has_attrs
        )
    else:
        integrity.require_intact(original, record.forced, record.internal, record.stderr)
    return function(record, *arrays[4:])


def with_sizes(result: xr.Dataset, time_dim: Hashable, grid_dims: Sequence[Hashable]) -> xr.Dataset:
    """Mark a new result with the coordinate by which `per_record` notices a later edit."""
    operands = [Operand(result.variables[name], [time_dim]) for name in Split._fields]
    shape = {SIZES_DIM: SIZE_COUNT} | {dim: result.sizes[dim] for dim in grid_dims}
    (sizes,) = apply_flat(integrity.sizes, operands, [shape], grid_dims)
    if chunks := result["forced_response"].chunksizes:
        sizes = sizes.chunk({dim: chunks[dim] for dim in sizes.dims if dim in chunks})
    sizes.attrs = dict(integrity.SIZES_ATTRS)
    return result.assign_coords({SIZES: sizes}).assign_attrs({FORMAT_ATTR: FORMAT_VERSION})
