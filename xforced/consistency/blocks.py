"""Take the labels off one variable of the runs, and refuse runs that cannot be compared."""

from __future__ import annotations

from collections.abc import Hashable, Iterator
from contextlib import suppress

import numpy as np
import xarray as xr

from xforced.consistency.layers import Summary, summarise
from xforced.consistency.sources import Source
from xforced.errors import InputError
from xforced.fields import Grid, axes, read_field
from xforced.fields.time.timeaxis import read_time
from xforced.fields.values.units import is_temperature, parse_units

KEEP_IN_MEMORY = 2**29  # bytes; a larger variable is read twice, a chunk of runs at a time


class Block:
    """One variable of one source, with its axes identified."""

    def __init__(self, source: Source, name: Hashable) -> None:
        self.ds, self.title = source.ds, source.title
        with suppress(InputError):  # a grid that cannot be placed is compared cell by cell
            self.ds = axes.with_true_coordinates(self.ds, name)
        data = self.ds[name]
        self.grid: Grid | None = None
        dims = [dim for dim in data.dims if dim != source.member_dim]
        if all(axes.find_horizontal(self.ds, dims, axis) for axis in ("latitude", "longitude")):
            field = read_field(self.ds, name, dated=False)
            data, self.grid = field.data, field.grid
        member_dim = source.member_dim
        if member_dim is not None:
            data = data.drop_vars([key for key in data.coords if member_dim in data[key].dims])
        self.time = axes.find_time(data)
        grid_dims = self.grid.dims if self.grid else ()
        self.time_dims = tuple({*data[self.time].dims} - {*grid_dims}) if self.time else ()
        self.other_dims = sorted({*data.dims} - {member_dim, *self.time_dims, *grid_dims}, key=str)
        self.level_dims = self.other_dims if self.grid else []
        self.cell_dims = list(grid_dims) or self.other_dims
        self.data, self.member_dim = data, member_dim

    @property
    def months(self) -> np.ndarray | None:
        """Each step's month, if the steps have dates."""
        dated = self.time_dims and axes.holds_dates(self.data[self.time].variable)
        return self.data[self.time].dt.month.values if dated else None

    @property
    def shape(self) -> tuple[int, ...]:
        """The number of levels, steps and cells."""
        groups = (self.level_dims, self.time_dims, self.cell_dims)
        return tuple(int(np.prod([self.data.sizes[dim] for dim in dims])) for dims in groups)

    def runs(self, values: xr.Variable, dtype: np.dtype) -> Iterator[np.ndarray]:
        """Each run of `values`, which are laid out like `data`, as (level, step, cell)."""
        dim, order = self.member_dim, (*self.level_dims, *self.time_dims, *self.cell_dims)
        count = values.sizes.get(dim, 1)
        stored = values.encoding.get("preferred_chunks", {}).get(dim, 1)
        step = max(*values.chunksizes.get(dim, [stored]), KEEP_IN_MEMORY // 32 * count // values.nbytes)
        for start in range(0, count, step):
            chunk = values.isel({dim: slice(start, start + step)}, missing_dims="ignore").compute()
            yield from chunk.transpose(..., *order).values.astype(dtype, copy=False).reshape(-1, *self.shape)

    def require_same(self, other: Block) -> None:
        """Raise `InputError` unless the units, grid, steps and levels are the same."""
        units = [block.data.attrs.get("units") for block in (self, other)]
        if all(units) and not _same_units(*units):
            raise InputError(f"The units differ: {units[0]!r} and {units[1]!r}. Convert one to the other.")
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
            if not _same_labels(self.data[name].values, other.data[name].values):
                raise InputError(f"The values of {name!r} differ. Select the same ones, in the same order.")

    def _selections(self) -> set[Hashable]:
        """Scalar coordinates that record which step or level was selected."""
        scalars = {name: coord for name, coord in self.data.coords.items() if coord.ndim == 0}
        return {
            name for name, coord in scalars.items() if name in ("time", "year") or axes.is_vertical(coord)
        }

    def _same_steps(self, other: Block) -> bool:
        if self.shape[1] != other.shape[1] or not (self.time_dims and other.time_dims):
            return self.shape[1] == other.shape[1]
        if _same_labels(self.data[self.time].values, other.data[other.time].values):
            return True
        ours, theirs = (read_time(block.ds, block.time, block.data.name) for block in (self, other))
        if ours.step == theirs.step and ours.step in ("year", "month"):
            return np.array_equal(ours.slots, theirs.slots)
        return np.allclose(ours.positions, theirs.positions, rtol=0, atol=1e-4)

    def _describe_steps(self) -> str:
        if not self.time_dims:
            return "no time axis"
        labels = self.data[self.time].values
        return f"{labels.size} steps from {labels[0]!s:.10} to {labels[-1]!s:.10}"


def _same_units(first: object, second: object) -> bool:
    ours, theirs = parse_units(first), parse_units(second)
    # K and °C are the same size, but whole values are compared here, and their zeros differ.
    return ours == theirs if is_temperature(first) else ours[1:] == theirs[1:]


def _same_labels(first: np.ndarray, second: np.ndarray) -> bool:
    if first.shape == second.shape and "f" in first.dtype.kind + second.dtype.kind:
        with suppress(TypeError):  # numbers against dates or text
            return np.allclose(first, second, rtol=2e-7, atol=0)  # single against double precision
    return np.array_equal(first.astype(str), second.astype(str))


def align(name: Hashable, test: list[Source], trusted: list[Source]) -> list[Block]:
    """The variable in every source, the test runs first, each checked against the last trusted one."""
    blocks = [Block(source, name) for source in test + trusted]
    for block in blocks:
        try:
            block.require_same(blocks[-1])
        except InputError as error:
            titles = f"{block.title} and {blocks[-1].title}"
            raise InputError(f"{name!r} cannot be compared between {titles}. {error}") from None
    if 0 in blocks[-1].shape:
        raise InputError(f"{name!r} holds no values. Check the selection that made it.")
    return blocks


def read(blocks: list[Block], run_names: list[str]) -> Summary:
    """Summarise the aligned blocks of a variable."""
    # Rounding all runs alike keeps the precision of a file from giving its side away.
    dtype = np.dtype(np.float32 if any(block.data.dtype == np.float32 for block in blocks) else float)
    small = sum(block.data.nbytes for block in blocks) <= KEEP_IN_MEMORY
    values = [block.data.variable.compute() if small else block.data.variable for block in blocks]

    def runs() -> Iterator[np.ndarray]:
        for block, variable in zip(blocks, values, strict=True):
            yield from block.runs(variable, dtype)

    return summarise(str(blocks[-1].data.name), runs, run_names, blocks[-1].grid)
