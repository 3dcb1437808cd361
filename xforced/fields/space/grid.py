"""A horizontal grid: where its cells are and how much each weighs."""

import hashlib
import re
from collections.abc import Hashable, Iterable
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any, Literal

import numpy as np
import xarray as xr

from xforced.errors import InputError
from xforced.fields.axes import Horizontal, find_bounds, find_horizontal, scalar_name
from xforced.fields.space import sphere
from xforced.fields.space.cells import TOLERANCE, Cells, axis_cells, wrapped
from xforced.fields.storage import load_labels

type Kind = Literal["rectilinear", "curvilinear", "unstructured", "stations", "zonal", "series"]

_STATION_STERADIANS = 1e-6  # arbitrary: stations count alike, and cover next to nothing
STATION_DIMS = r"(station|site|location|gauge|city|place|stn|id)s?(_?(id|name|index|number))?"


@dataclass(frozen=True, eq=False, repr=False)
class Grid:
    """The cells of a map, or stations, or bands of latitude. Flat arrays run in C order over `dims`.

    Attributes:
        dims: The horizontal dimensions; latitude then longitude if the grid is rectilinear.
        y: Latitudes in degrees: the axis if rectilinear, otherwise one per cell.
        x: Longitudes, likewise.
        coords: The xarray coordinates that label an array on this grid.
        y_bounds: The edges or corners of each element of `y`, along a last axis, if known.
        x_bounds: The same for `x`.
        stated_kind: "stations" or "zonal", if the labels say so.
    """

    dims: tuple[str, ...]
    y: np.ndarray
    x: np.ndarray
    coords: dict[Hashable, xr.Variable]
    y_bounds: np.ndarray | None = None
    x_bounds: np.ndarray | None = None
    stated_kind: Kind | None = None

    @classmethod
    def from_axes(cls, lat: Any, lon: Any) -> Grid:
        """The grid with these centres on dimensions `lat` and `lon`."""
        y, x = np.asarray(lat, float), np.asarray(lon, float)
        coords: dict[Hashable, xr.Variable] = {
            "lat": xr.Variable(
                "lat", y, {"standard_name": "latitude", "units": "degrees_north", "axis": "Y"}
            ),
            "lon": xr.Variable(
                "lon", x, {"standard_name": "longitude", "units": "degrees_east", "axis": "X"}
            ),
        }
        return cls(("lat", "lon"), y, x, coords)

    @classmethod
    def at(cls, lat: float, lon: float) -> Grid:
        """The single cell, with no dimensions, of a plain series. Its place is NaN unless wholly known."""
        is_placed = abs(lat) <= 90 and abs(lon) <= 720
        y, x = (np.array(value if is_placed else np.nan) for value in (lat, lon))
        return cls((), y, x, {})

    @classmethod
    def regular(cls, degrees: float) -> Grid:
        """The global grid of square cells that starts at 90°S, 180°W. `Grid.regular(2)` is GISTEMP's."""
        if not degrees >= 0.05 or abs(180 / degrees - round(180 / degrees)) > 1e-6:
            raise InputError(
                f"A global grid's spacing must divide 180° and be 0.05° or more, unlike {degrees}."
            )
        centres = (np.arange(2 * round(180 / degrees)) + 0.5) * degrees
        return cls.from_axes(centres[: centres.size // 2] - 90, centres - 180)

    @property
    def rectilinear(self) -> bool:
        """Whether latitude and longitude each have an axis of their own."""
        return self.y.ndim < len(self.dims)

    @cached_property
    def kind(self) -> Kind:
        """Points along one dimension are stations, unless they have corners or are spaced as a mesh's are."""
        if self.stated_kind or not self.dims:
            return self.stated_kind or "series"
        if len(self.dims) == 2:
            return "rectilinear" if self.rectilinear else "curvilinear"
        is_mesh = self.corners is not None or sphere.is_lattice(sphere.unit_vectors(self.y, self.x))
        return "unstructured" if is_mesh else "stations"

    @property
    def shape(self) -> tuple[int, ...]:
        """The length of each of `dims`."""
        return (self.y.size, self.x.size) if self.rectilinear else self.y.shape

    @property
    def size(self) -> int:
        """The number of cells."""
        return int(np.prod(self.shape))

    @cached_property
    def lat(self) -> np.ndarray:
        """Each cell's latitude."""
        return np.repeat(self.y, self.x.size) if self.rectilinear else self.y.ravel()

    @cached_property
    def lon(self) -> np.ndarray:
        """Each cell's longitude, in the file's own range."""
        return np.tile(self.x, self.y.size) if self.rectilinear else self.x.ravel()

    @cached_property
    def area(self) -> np.ndarray:
        """Each cell's share of the grid's area: zero for a cell that repeats another."""
        return self._steradians / self._steradians.sum()

    @property
    def coverage(self) -> float:
        """The share of the globe that the cells cover."""
        return float(self._steradians.sum() / (4 * np.pi))

    @cached_property
    def axes(self) -> tuple[Cells, Cells]:
        """The rows and columns of a rectilinear grid."""
        return axis_cells(self.y, self.y_bounds, periodic=False), axis_cells(
            self.x, self.x_bounds, periodic=True
        )

    @cached_property
    def corners(self) -> np.ndarray | None:
        """The corners (cell, corner, 3) of a grid that is not rectilinear, as unit vectors, if known."""
        if self.y_bounds is None or self.x_bounds is None or self.y_bounds.shape[-1] < 3:
            return None
        given = sphere.unit_vectors(self.y_bounds, self.x_bounds).reshape(self.size, -1, 3)
        return sphere.sound_corners(sphere.unit_vectors(self.y, self.x), given)

    @cached_property
    def _steradians(self) -> np.ndarray:
        if self.kind in ("series", "stations"):
            return np.full(self.size, _STATION_STERADIANS)
        if self.kind == "zonal":
            return self.circled()._steradians.reshape(self.size, -1).sum(axis=1)
        if not self.rectilinear:
            return sphere.cell_areas(sphere.unit_vectors(self.y, self.x), self.corners)
        rows, columns = self.axes
        height, width = np.zeros(self.y.size), np.zeros(self.x.size)
        height[rows.position] = np.sin(np.radians(rows.upper)) - np.sin(np.radians(rows.lower))
        width[columns.position] = np.radians(columns.upper - columns.lower)
        return np.outer(height, width).ravel()

    def circled(self) -> Grid:
        """The rectilinear grid whose rows are a zonal one's bands."""
        return replace(Grid.from_axes(self.lat, Grid.regular(2).x), y_bounds=self.y_bounds)

    def require_same(self, other: Grid) -> None:
        """Raise `InputError` unless `other` has the same cells in the same order, rounding aside."""
        fix = "Put one on the other's grid with .forced.regrid(other)."
        if (self.shape, self.rectilinear) != (other.shape, other.rectilinear):
            raise InputError(f"The grids differ: {self} and {other}. {fix}")
        for name, difference in (("latitudes", self.y - other.y), ("longitudes", wrapped(self.x - other.x))):
            if (largest := np.nanmax(np.abs(difference))) > 10 * TOLERANCE:
                raise InputError(f"The grids differ: their {name} are up to {largest:.3g}° apart. {fix}")

    @cached_property
    def _key(self) -> tuple[Any, ...]:
        arrays = (self.y, self.x, self.y_bounds, self.x_bounds)
        return (
            self.dims,
            self.stated_kind,
            self.shape,
            *(a is not None and hashlib.sha256(a.tobytes()).digest() for a in arrays),
        )

    def __hash__(self) -> int:
        return hash(self._key)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Grid) and self._key == other._key

    def __reduce__(self) -> tuple[Any, ...]:
        # Leaves out the cached flat arrays, which would swell every dask task.
        return Grid, tuple(getattr(self, field.name) for field in fields(self))

    def __repr__(self) -> str:
        return f"Grid({', '.join(f'{dim}: {size}' for dim, size in zip(self.dims, self.shape, strict=True))})"


def read_grid(ds: xr.Dataset, dims: Iterable[Hashable], listed: str = "") -> Grid:
    """The grid that spans some of `dims`. `listed` is the variable's CF `coordinates` attribute."""
    dims = tuple(dims)
    lat_name, lon_name = (_require(ds, dims, axis, listed) for axis in ("latitude", "longitude"))
    lat, lon = ds.variables[lat_name], ds.variables[lon_name]
    grid_dims = tuple(str(dim) for dim in dict.fromkeys(lat.dims + lon.dims))
    if len(grid_dims) > 2 or (lat.ndim, lon.ndim) not in ((1, 1), (2, 2)) or 0 in lat.shape + lon.shape:
        raise InputError(
            f"Latitude has shape {dict(lat.sizes)} and longitude {dict(lon.sizes)}, "
            "which is not a fixed grid. "
            "Check the selection that made them, or join the files with coords='minimal'."
        )
    (y, y_bounds), (x, x_bounds) = (_degrees(ds, name, grid_dims) for name in (lat_name, lon_name))
    if y.ndim == 2:
        for order in ((0, 1), (1, 0)):
            rows, columns = y.transpose(order), x.transpose(order)
            if (rows == rows[:, :1]).all() and (columns == columns[:1]).all():
                y, x, y_bounds, x_bounds = rows[:, 0], columns[0], None, None
                grid_dims = tuple(grid_dims[axis] for axis in order)
                break

    coords = _coords(ds, grid_dims, lat_name, lon_name)
    if y.ndim < len(grid_dims) and np.isnan([*y, *x]).any():
        raise InputError(
            f"{lat_name!r} or {lon_name!r} has a missing value. If the file's _FillValue for it is 0, as in "
            "many zarr stores, put that back with .assign_coords and .fillna(0)."
        )
    placed = (np.abs(y) <= 90 + TOLERANCE).all() and (np.abs(x) <= 720).all()
    if y.ndim == len(grid_dims):
        # Ocean models give a fill value as the position of land that they never computed.
        known = (np.abs(y) <= 90 + TOLERANCE) & (np.abs(x) <= 720)
        y, x, placed = np.where(known, y, np.nan), np.where(known, x, np.nan), known.mean() > 0.25
    if not placed:
        raise InputError(
            f"{lat_name!r} and {lon_name!r} are not in degrees north and east. Convert or swap them."
        )
    if y.ndim < len(grid_dims) and x.size == 1 and y.size > 1 and _circles(x, x_bounds):
        return Grid(grid_dims, y[:, None], 0 * y[:, None], coords, y_bounds, stated_kind="zonal")
    are_stations = len(grid_dims) == 1 and _are_stations(ds, grid_dims[0])
    grid = Grid(grid_dims, y, x, coords, y_bounds, x_bounds, "stations" if are_stations else None)
    if grid.rectilinear:
        _ = grid.axes  # refuses doubled rows now, not inside a dask task
    return grid


def read_partial_grid(ds: xr.Dataset, data: xr.DataArray) -> Grid:
    """The grid of a field that lacks a horizontal axis: bands of latitude, points on a line, or one place."""
    axes: tuple[Horizontal, ...] = ("latitude", "longitude")
    lat, lon = (find_horizontal(ds, data.dims, axis) for axis in axes)
    fixed = [scalar_name(data, axis) for axis in axes]
    y, x = (np.nan if name is None else float(data[name]) for name in fixed)
    if lat in data.dims and (np.abs(ds[lat].values) <= 90).all():
        y_axis, bounds = _degrees(ds, lat, (str(lat),))
        return Grid((str(lat),), y_axis, 0 * y_axis, _coords(ds, (), lat), bounds, stated_kind="zonal")
    if lon in data.dims and abs(y) <= 90:
        x_axis = _degrees(ds, lon, (str(lon),))[0]
        return Grid((str(lon),), y + 0 * x_axis, x_axis, _coords(ds, (), lon), stated_kind="stations")
    return Grid.at(y, x)


def is_area_mean(ds: xr.Dataset, grid: Grid, lon: Hashable | None) -> bool:
    """Whether a lone position only stands in for a mean round the globe, as tools put 0°N 0°E."""
    if grid.size != 1 or lon is None or np.isnan(grid.lat).any():
        return False
    bounds = find_bounds(ds, lon)
    is_wide = bounds is not None and np.ptp(load_labels(ds.variables[bounds])) > 180
    return bool(is_wide or grid.lat[0] == grid.lon[0] == 0)


def _circles(x: np.ndarray, bounds: np.ndarray | None) -> bool:
    """Whether a lone longitude stands for them all, as after `cdo zonmean`."""
    return bool(x[0] == 0 if bounds is None else np.ptp(bounds) > 180)


def _are_stations(ds: xr.Dataset, dim: str) -> bool:
    return bool(
        re.fullmatch(STATION_DIMS, dim.lower())
        or any(each.attrs.get("cf_role") == "timeseries_id" for each in ds.variables.values())
        or str(ds.attrs.get("featureType")).lower() == "timeseries"
    )


def _coords(ds: xr.Dataset, dims: tuple[str, ...], *positions: Hashable) -> dict[Hashable, xr.Variable]:
    names = [*(dim for dim in dims if dim in ds.coords and ds[dim].dtype != object), *positions]
    return {
        name: xr.Variable(ds[name].dims, load_labels(ds.variables[name]), ds[name].attrs) for name in names
    }


def _require(ds: xr.Dataset, dims: tuple[Hashable, ...], axis: Horizontal, listed: str) -> Hashable:
    name = find_horizontal(ds, dims, axis, listed)
    if name is None and any(ds[dim].attrs.get("standard_name") == "grid_latitude" for dim in dims):
        raise InputError(
            "The grid has a rotated pole and no true latitudes. Call this on the Dataset that holds its "
            "grid_mapping variable, or add 2D coordinates with units 'degrees_north' and 'degrees_east'."
        )
    if name is None:
        units = "degrees_north" if axis == "latitude" else "degrees_east"
        raise InputError(
            f"No {axis} can be identified on the dimensions {dims}. "
            f"Set units='{units}' or standard_name='{axis}' "
            "on its coordinate. If the file keeps it as a data variable, call this on the Dataset."
        )
    return name


def _degrees(ds: xr.Dataset, name: Hashable, dims: tuple[str, ...]) -> tuple[np.ndarray, np.ndarray | None]:
    """A coordinate's values and bounds in degrees."""
    variable = ds.variables[name].transpose(*dims, missing_dims="ignore")
    scale = 180 / np.pi if str(variable.attrs.get("units", "")).startswith("rad") else 1.0
    values = load_labels(variable).astype(float) * scale
    if (bounds_name := find_bounds(ds, name)) is None:
        return values, None
    bounds = ds.variables[bounds_name].transpose(..., *variable.dims, *_vertex_dim(ds, bounds_name, variable))
    # Joining files copies the bounds along time or member.
    first = bounds[(0,) * (bounds.ndim - variable.ndim - 1)]
    return values, load_labels(first).astype(float) * scale


def _vertex_dim(ds: xr.Dataset, bounds_name: Hashable, variable: xr.Variable) -> list[Hashable]:
    extra = [dim for dim in ds.variables[bounds_name].dims if dim not in variable.dims]
    return ([dim for dim in extra if dim not in ds.coords] or extra)[-1:]
