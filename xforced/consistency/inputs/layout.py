"""Which axes a variable has, and whether two runs have the same ones."""

import math
from collections.abc import Hashable
from contextlib import suppress

import numpy as np
import xarray as xr

from xforced.errors import InputError
from xforced.fields import Grid, axes, read_field
from xforced.fields.time.timeaxis import read_time
from xforced.fields.values.units import is_temperature, parse_units


class RunLayout:
    """The axes of a variable, and of any other with its dimensions. It holds labels and no values.

    Attributes:
        sizes: The dimensions of one run, in the input's order.
        labels: Their coordinates, with bounds.
        level_dims: The dimensions that are neither time nor the grid's, if there is a grid.
        cell_dims: The grid's dimensions or, with no grid, all but time.
    """

    def __init__(self, ds: xr.Dataset, name: Hashable, member_dim: Hashable | None = None) -> None:
        with suppress(InputError):  # a grid that cannot be placed is compared cell by cell
            ds = axes.with_true_coordinates(ds, name)
        data, bounds = ds[name], {}
        self.name, self.sizes = name, {dim: size for dim, size in data.sizes.items() if dim != member_dim}
        self.grid: Grid | None = None
        if all(axes.find_horizontal(ds, self.sizes, axis) for axis in ("latitude", "longitude")):
            field = read_field(ds, name, dated=False)
            data, self.grid, bounds = field.data, field.grid, field.bounds
        if member_dim is not None:
            data = data.drop_vars([key for key in data.coords if member_dim in data[key].dims])
        self.time = axes.find_time(data)
        if self.time in data.coords and (edges := axes.find_bounds(ds, self.time)):
            bounds = bounds | {edges: ds.variables[edges].isel({member_dim: 0}, missing_dims="ignore")}
        self.labels = xr.Dataset(bounds, data.coords).compute()
        grid_dims = self.grid.dims if self.grid else ()
        self.time_dims = tuple({*data[self.time].dims} - {*grid_dims}) if self.time else ()
        self.other_dims = sorted({*self.sizes} - {*self.time_dims, *grid_dims}, key=str)
        self.level_dims = self.other_dims if self.grid else []
        self.cell_dims = list(grid_dims) or self.other_dims
        groups = (self.level_dims, self.time_dims, self.cell_dims)
        self.order = [dim for dims in groups for dim in dims]
        self.shape = tuple(math.prod(self.sizes[dim] for dim in dims) for dims in groups)  # level, step, cell

    @property
    def months(self) -> np.ndarray | None:
        """Each step's month, if there are several steps and they have dates."""
        dated = self.shape[1] > 1 and axes.holds_dates(xr.Variable("step", self._values(self.time)))
        return self.labels[self.time].dt.month.values if dated else None

    def describes(self, ds: xr.Dataset, name: Hashable) -> bool:
        """Whether a variable has exactly these axes, which is quicker to learn than what its axes are."""
        if [*ds.variables[name].sizes.items()] != [*self.sizes.items()]:
            return False
        labels = self.labels.variables
        coords = {key for key in ds.coords if self.sizes.keys() >= {*ds.variables[key].dims}}
        return coords <= labels.keys() <= ds.variables.keys() and all(
            label.equals(ds.variables[key])
            and label.attrs.get("units") == ds.variables[key].attrs.get("units")
            for key, label in labels.items()
        )

    def require_same(self, other: RunLayout) -> None:
        """Raise `InputError` unless the grid, steps and levels are the same."""
        if self.grid and other.grid:
            self.grid.require_same(other.grid)
        elif self.grid or other.grid:
            raise InputError("Only one has a latitude and a longitude. Reduce both in the same way.")
        if not self._same_steps(other):
            raise InputError(
                f"The times differ: {self._describe_steps()} and {other._describe_steps()}. Select the same "
                "steps of both, or give them the same labels if the dates do not matter, as in control runs."
            )
        if self.other_dims != other.other_dims:
            raise InputError(
                f"The other dimensions differ: {self.other_dims} and {other.other_dims}. "
                "If one of them counts the runs, name it with member_dim=."
            )
        for name in [*self.other_dims, *self._selections() & other._selections()]:
            if not _same_labels(self._values(name), other._values(name)):
                raise InputError(f"The values of {name!r} differ. Select the same ones, in the same order.")

    def _values(self, name: Hashable) -> np.ndarray:
        return self.labels.variables[name].values if name in self.labels else np.arange(self.sizes[name])

    def _selections(self) -> set[Hashable]:
        """Scalar coordinates that record which step or level was selected."""
        scalars = [name for name in self.labels.coords if not self.labels.variables[name].dims]
        return {name for name in scalars if name in ("time", "year") or axes.is_vertical(self.labels[name])}

    def _same_steps(self, other: RunLayout) -> bool:
        if self.shape[1] != other.shape[1] or not (self.time_dims and other.time_dims):
            return self.shape[1] == other.shape[1]
        if _same_labels(self._values(self.time), other._values(other.time)):
            return True
        ours, theirs = (read_time(layout.labels, layout.time, layout.name) for layout in (self, other))
        if ours.step == theirs.step and ours.step in ("year", "month"):
            return np.array_equal(ours.slots, theirs.slots)
        return np.allclose(ours.positions, theirs.positions, rtol=0, atol=1e-4)

    def _describe_steps(self) -> str:
        if not self.time_dims:
            return "no time axis"
        labels = self._values(self.time)
        return f"{labels.size} steps from {labels[0]!s:.16} to {labels[-1]!s:.16}"


def require_same_units(first: str, second: str) -> None:
    """Raise `InputError` unless these are spellings of one unit, or either is unstated."""
    if first and second and first != second:
        ours, theirs = parse_units(first), parse_units(second)
        # K and °C are the same size, but whole values are compared here, and their zeros differ.
        if ours != theirs if is_temperature(first) else ours[1:] != theirs[1:]:
            raise InputError(f"The units differ: {first!r} and {second!r}. Convert one to the other.")


def _same_labels(first: np.ndarray, second: np.ndarray) -> bool:
    if first.shape == second.shape and "f" in first.dtype.kind + second.dtype.kind:
        with suppress(TypeError):  # numbers against dates or text
            return np.allclose(first, second, rtol=2e-7, atol=0)  # single against double precision
    return np.array_equal(first.astype(str), second.astype(str))
