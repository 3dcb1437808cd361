"""A labelled array whose axes have been identified."""

import dataclasses
from collections.abc import Collection, Hashable
from functools import reduce

import xarray as xr

from xforced.errors import InputError
from xforced.fields.axes import (
    choose_variable,
    find_bounds,
    find_horizontal,
    find_time,
    is_member_dim,
    is_vertical,
    scalar_position,
    with_true_coordinates,
)
from xforced.fields.metadata import PACKING
from xforced.fields.space.grid import Grid, read_grid
from xforced.fields.storage import chunk_as_stored, on_disk, sample
from xforced.fields.time.timeaxis import TimeAxis, read_time


@dataclasses.dataclass(frozen=True, eq=False)
class Field:
    """One variable with its grid and time axis.

    Attributes:
        data: The values, with the input's names, order and coordinates.
        grid: The horizontal grid.
        time: The time axis, if there is one.
        bounds: The input's latitude and longitude bounds, by name, to put on a Dataset of results.
    """

    data: xr.DataArray
    grid: Grid
    time: TimeAxis | None
    bounds: dict[Hashable, xr.Variable] = dataclasses.field(default_factory=dict)

    @property
    def record_dims(self) -> list[Hashable]:
        """The dimensions, such as member, along which it holds separate records."""
        own = (*self.grid.dims, self.time and self.time.dim)
        return [dim for dim in self.data.dims if dim not in own]


def read_record(obj: xr.DataArray | xr.Dataset, variable: Hashable | None = None) -> Field:
    """`read_field` of a field or of plain series. What looks like a map must have a grid that can be read."""
    field = read_field(obj, variable, gridded=False)
    numbered = [
        dim
        for dim in field.record_dims
        if (coord := field.data[dim]).dtype.kind in "fiu" and not (is_member_dim(coord) or is_vertical(coord))
    ]
    return read_field(obj, variable) if len(numbered) > 1 and not field.grid.dims else field


def read_field(
    obj: xr.DataArray | xr.Dataset,
    variable: Hashable | None = None,
    *,
    dated: bool = True,
    gridded: bool = True,
) -> Field:
    """Identify the axes of a field, without reading its values.

    Args:
        obj: The field, or a Dataset that holds it and its bounds.
        variable: Its name, if the Dataset holds several fields.
        dated: False leaves time unread, as one more dimension. A climatology needs this.
        gridded: False accepts a series with no latitude or longitude, and gives it a grid with no dimensions.

    Raises:
        InputError: If the variable, an axis or the dates cannot be identified, or steps are repeated.
    """
    if isinstance(obj, xr.DataArray):
        name: Hashable = "_unnamed" if obj.name is None or obj.name in obj.coords else obj.name
        ds = obj.to_dataset(name=name)
    else:
        ds, name = obj, choose_variable(obj, variable)
    ds = with_true_coordinates(as_plain_numbers(ds, [name]), name)
    data = ds[name]
    if data.dtype.kind not in "fiub":
        raise InputError(f"The values are of type {data.dtype}. Pass a field of real numbers.")
    if gridded or (
        find_horizontal(ds, data.dims, "latitude") and find_horizontal(ds, data.dims, "longitude")
    ):
        listed = data.encoding.get("coordinates") or data.attrs.get("coordinates", "")
        grid = read_grid(ds, data.dims, str(listed))
    else:
        grid = Grid.at(*(scalar_position(data, axis) for axis in ("latitude", "longitude")))
    time_name = find_time(data)
    if time_name is not None and set(data[time_name].dims) & set(grid.dims):
        time_name = None
    time = read_time(ds, time_name, name) if dated and time_name is not None else None

    if missing := {k: v for k, v in grid.coords.items() if k not in data.coords or data[k].chunks}:
        data = data.assign_coords(missing)
    if "expver" in data.dims and on_disk(data.variable):
        time_dim = None if time_name is None else data[time_name].dims[0]
        data = data.copy(deep=False, data=chunk_as_stored(data.variable, time_dim, grid.dims))
    data = merge_expver(data)
    data.name = obj.name if isinstance(obj, xr.DataArray) else name
    return Field(data, grid, time, _cell_bounds(ds, grid))


def as_plain_numbers(ds: xr.Dataset, names: Collection[Hashable]) -> xr.Dataset:
    """Unpack these variables, and move their pint units and those of the coordinates to the attributes."""
    labels = [name for name in ds.coords if name not in ds.xindexes]
    plain = {
        name: xr.Variable(v.dims, v.data.magnitude, v.attrs | {"units": str(v.data.units)})
        for name in (*names, *labels)
        if hasattr(sample(v := ds.variables[name]), "magnitude")
    }
    ds = ds.assign(plain) if plain else ds
    packed = {name: ds.variables[name] for name in names if ds.variables[name].attrs.keys() & PACKING}
    if not packed:
        return ds
    return ds.assign(xr.decode_cf(xr.Dataset(packed), decode_times=False, decode_timedelta=False).variables)


def merge_expver(data: xr.DataArray) -> xr.DataArray:
    """Join ERA5's final and preliminary streams, which old downloads keep along `expver`."""
    if "expver" not in data.dims:
        return data
    streams = [data.isel(expver=int(i), drop=True) for i in data["expver"].values.argsort()]
    return reduce(xr.DataArray.fillna, streams)


def _cell_bounds(ds: xr.Dataset, grid: Grid) -> dict[Hashable, xr.Variable]:
    found = {find_bounds(ds, name): ds.variables[name].ndim for name in grid.coords}
    return {
        name: ds.variables[name]
        for name, ndim in found.items()
        if name is not None and ds.variables[name].ndim == ndim + 1
    }
