"""The axes of a variable, whether two runs have the same ones, and the boxes that large grids are kept in."""

import math
from collections.abc import Hashable, Sequence
from contextlib import suppress
from functools import cached_property

import numpy as np
import xarray as xr
lazy from scipy.spatial import KDTree

from xforced.errors import InputError
from xforced.fields import Grid, axes, read_field
from xforced.fields.space.sphere import unit_vectors
from xforced.fields.time.timeaxis import read_time

RUN = "_run"  # the dimension that counts the runs, once they are open
# CAM's columns and latitudes, and MPAS's cells, edges and vertices. Runs a few steps long differ so little
# that any other estimate of the areas changes their global means by more than their spread.
WEIGHTS = ("area", "gw", "areaCell", "dvEdge", "areaTriangle")
# Runs are kept whole up to these sizes: cells on all levels of all variables, and values in all runs.
WHOLE_CELLS, WHOLE_VALUES = 2**16, 2**27
# Beyond that, each run keeps this many boxes on all levels of all variables, or values at all steps.
BOXES, BOXED_VALUES = 2**14, 2**20
FEWEST_BOXES = 32
CACHED_VALUES = 2**16  # worked on together


def find_weights(ds: xr.Dataset, name: Hashable) -> Hashable | None:
    """The name of the cell areas that the file gives for a variable."""
    variable = ds.variables[name]
    for key in (*str(variable.attrs.get("cell_measures", "")).partition("area:")[2].split()[:1], *WEIGHTS):
        if (
            key in ds.variables
            and (dims := fixed_part(ds.variables[key]).dims)
            and {*dims} <= {*variable.dims}
        ):
            return key
    return None


def fixed_part(weights: xr.Variable) -> xr.Variable:
    """One copy of weights that were repeated for every run or step."""
    return weights.isel({RUN: 0, "time": 0, "Time": 0}, missing_dims="ignore")


class Layout:
    """The axes of a variable, and of any other with its dimensions. It holds labels and no values.

    Attributes:
        sizes: The dimensions of one run, in the input's order.
        labels: Their coordinates, with bounds and weights.
        weights: The name of the file's own cell areas, if it has any and `weighted` is true.
        cell_dims: The dimensions of the grid or of the weights or, with neither, all but time.
        level_dims: The others, less time.
        shape: How many levels, steps and cells there are.
        boxes: How cells are averaged as they are read, or None to keep them.
    """

    def __init__(self, ds: xr.Dataset, name: Hashable, weighted: bool = True) -> None:
        with suppress(InputError):  # a grid that cannot be placed is compared cell by cell
            ds = axes.with_true_coordinates(ds, name)
        data, extras = ds[name], {}
        self.name, self.sizes = name, {dim: size for dim, size in data.sizes.items() if dim != RUN}
        self.grid: Grid | None = None
        self.boxes: Boxes | None = None
        if all(axes.find_horizontal(ds, self.sizes, axis) for axis in ("latitude", "longitude")):
            field = read_field(ds, name, dated=False)
            data, self.grid, extras = field.data, field.grid, dict(field.bounds)
        data = data.drop_vars([key for key in data.coords if RUN in data[key].dims])
        self.time = axes.find_time(data)
        if self.time in data.coords and (edges := axes.find_bounds(ds, self.time)):
            extras[edges] = ds.variables[edges].isel({RUN: 0}, missing_dims="ignore")
        placed_dims: Sequence[Hashable] = self.grid.dims if self.grid else ()
        self.weights = find_weights(ds, name) if weighted else None
        if self.weights:
            weights = fixed_part(ds.variables[self.weights])
            placed_dims = placed_dims or weights.dims
            if not {*weights.dims} <= {*placed_dims}:
                self.weights = None
            elif self.weights not in data.coords:
                extras[self.weights] = weights
        self.labels = xr.Dataset(extras, data.coords).compute()
        self.time_dims = tuple({*data[self.time].dims} - {*placed_dims}) if self.time else ()
        self.other_dims = sorted({*self.sizes} - {*self.time_dims, *placed_dims}, key=str)
        self.level_dims = self.other_dims if placed_dims else []
        self.cell_dims = list(placed_dims) or self.other_dims
        groups = (self.level_dims, self.time_dims, self.cell_dims)
        self.order = [dim for dims in groups for dim in dims]
        self.shape = tuple(math.prod(self.sizes[dim] for dim in dims) for dims in groups)

    @cached_property
    def cell_area(self) -> np.ndarray | None:
        """Each cell's share of the area, by the file's own weights or else by the grid."""
        if self.weights is None:
            return self.grid.area if self.grid else None
        weights = fixed_part(self.labels.variables[self.weights])
        area = np.nan_to_num(
            weights.set_dims({dim: self.sizes[dim] for dim in self.cell_dims}).values.ravel()
        )
        if area.min() < 0 or not area.any():
            raise InputError(
                f"{self.weights!r} is taken for the cells' areas, but is not positive. Rename it."
            )
        return area / area.sum(dtype=float)

    @property
    def area(self) -> np.ndarray | None:
        """The area of each box or cell that is kept."""
        return self.boxes.area if self.boxes else self.cell_area

    @cached_property
    def positions(self) -> np.ndarray | None:
        """(box or cell, 3) points on the unit sphere. Those with no position lie at its centre."""
        if self.grid is None:
            return None
        points = np.nan_to_num(unit_vectors(self.grid.lat, self.grid.lon))
        if self.boxes is None:
            return points
        centres = self.boxes.means(points.T).T
        return centres / np.linalg.norm(centres, axis=1, keepdims=True).clip(1e-30)

    @property
    def months(self) -> np.ndarray | None:
        """Each step's month, if there are several steps and they have dates."""
        dated = self.shape[1] > 1 and axes.holds_dates(xr.Variable("step", self._values(self.time)))
        return self.labels[self.time].dt.month.values if dated else None

    def describes(self, ds: xr.Dataset, name: Hashable) -> bool:
        """Whether a variable has exactly these axes, which is quicker to learn than what its axes are."""
        variables, labels = ds.variables, self.labels.variables
        if [size for size in variables[name].sizes.items() if size[0] != RUN] != [*self.sizes.items()]:
            return False
        coords = {key for key in ds.coords if self.sizes.keys() >= {*variables[key].dims}}
        return coords <= labels.keys() <= variables.keys() and all(
            label.equals(variables[key]) and label.attrs.get("units") == variables[key].attrs.get("units")
            for key, label in labels.items()
        )

    def require_same(self, other: Layout) -> None:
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
        if self.other_dims != other.other_dims or self.shape != other.shape:
            raise InputError(
                f"The other dimensions differ: {self.sizes} and {other.sizes}. "
                "If one of them counts the runs, name it with member_dim=."
            )
        for name in [
            *self.other_dims,
            *([] if self.grid else self.cell_dims),
            *self._selections() & other._selections(),
        ]:
            if not _same_labels(self._values(name), other._values(name)):
                raise InputError(f"The values of {name!r} differ. Select the same ones, in the same order.")

    def _values(self, name: Hashable) -> np.ndarray:
        return self.labels.variables[name].values if name in self.labels else np.arange(self.sizes[name])

    def _selections(self) -> set[Hashable]:
        """Scalar coordinates that record which step or level was selected."""
        scalars = [name for name in self.labels.coords if not self.labels.variables[name].dims]
        return {name for name in scalars if name in ("time", "year") or axes.is_vertical(self.labels[name])}

    def _same_steps(self, other: Layout) -> bool:
        if self.shape[1] != other.shape[1] or not (self.time_dims and other.time_dims):
            return self.shape[1] == other.shape[1]
        if _same_labels(self._values(self.time), other._values(other.time)):
            return True
        ours, theirs = (read_time(layout.labels, layout.time) for layout in (self, other))
        if ours.step == theirs.step and ours.step in ("year", "month"):
            return np.array_equal(ours.slots, theirs.slots)
        return np.allclose(ours.positions, theirs.positions, rtol=0, atol=1e-4)

    def _describe_steps(self) -> str:
        if not self.time_dims:
            return "no time axis"
        labels = self._values(self.time)
        return f"{labels.size} steps from {labels[0]!s:.16} to {labels[-1]!s:.16}"


def _same_labels(first: np.ndarray, second: np.ndarray) -> bool:
    if first.shape == second.shape and "f" in first.dtype.kind + second.dtype.kind:
        with suppress(TypeError):  # numbers against dates or text
            return np.allclose(first, second, rtol=2e-7, atol=0)  # single against double precision
    return np.array_equal(first.astype(str), second.astype(str))


class Boxes:
    """Groups of neighbouring cells, given the number of each cell's box and the cell's area.

    They depend on the grid alone. Averaging a run sees no other run, so the p-value stays exact.
    """

    def __init__(self, index: np.ndarray, cell_area: np.ndarray) -> None:
        self.index, self.cell_area = index, cell_area
        self.area = np.bincount(index, cell_area)
        self._order = np.argsort(index, kind="stable")
        self._starts = np.searchsorted(index[self._order], np.arange(self.area.size))
        self._weights = (cell_area / self.area[index])[self._order]

    @classmethod
    def of(cls, layout: Layout, count: int) -> Boxes:
        """`count` compact boxes with equally many cells. Cells with no position are taken in order."""
        cells = layout.shape[2]
        index = np.arange(cells) * count // cells
        if layout.grid:
            # A k-d tree halves its points again and again, and lists each half's together.
            points = np.nan_to_num(unit_vectors(layout.grid.lat, layout.grid.lon))
            index = index[np.argsort(KDTree(points, leafsize=1).indices)]
        return cls(index, np.ones(cells) if layout.cell_area is None else layout.cell_area.clip(1e-30))

    def sums(self, values: np.ndarray) -> np.ndarray:
        """(..., box) sums of (..., cell) values."""
        return np.add.reduceat(values.take(self._order, axis=-1), self._starts, axis=-1)

    def means(self, values: np.ndarray) -> np.ndarray:
        """(..., box) means. They are NaN where a cell is, and have the same bits on any machine."""
        rows = values.reshape(-1, values.shape[-1])
        blocks = np.array_split(rows, min(len(rows), -(-rows.size // CACHED_VALUES)))
        means = [
            np.add.reduceat(own.take(self._order, axis=1) * self._weights, self._starts, 1) for own in blocks
        ]
        return np.concatenate(means).reshape(*values.shape[:-1], -1)


def layouts_of(ds: xr.Dataset, names: Sequence[str], runs: int) -> dict[str, Layout]:
    """How to read these variables of so many runs like `ds`: whole or, if they are too large, in boxes."""
    like = {axes_key(ds, name): name for name in names}
    shared = {key: Layout(ds, name) for key, name in like.items()}
    layouts = {name: shared[axes_key(ds, name)] for name in names}
    levels, steps, cells = np.array([layout.shape for layout in layouts.values()]).T
    if levels @ cells > WHOLE_CELLS or runs * (levels * steps) @ cells > WHOLE_VALUES:
        levels = levels * (cells > FEWEST_BOXES)
        affordable = min(BOXES / max(levels.sum(), 1), BOXED_VALUES / max(levels @ steps, 1))
        count = 2 ** int(np.log2(max(affordable, FEWEST_BOXES)))
        for layout in shared.values():
            layout.boxes = Boxes.of(layout, count) if layout.shape[2] > count else None
    return layouts


def axes_key(ds: xr.Dataset, name: Hashable) -> Hashable:
    """What the variables of one Dataset have in common if they have the same layout."""
    variable = ds.variables[name]
    return variable.dims, variable.encoding.get("coordinates") or variable.attrs.get("coordinates")
