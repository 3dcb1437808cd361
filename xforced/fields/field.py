"""A labelled array whose axes have been identified."""

import dataclasses
from collections.abc import Collection, Hashable
from functools import reduce

import numpy as np
import pandas as pd
import xarray as xr

from xforced.errors import InputError
from xforced.fields.axes import (
    choose_variable,
    find_bounds,
    find_horizontal,
    find_time,
    holds_dates,
    is_member_dim,
    is_vertical,
    scalar_name,
    with_true_coordinates,
)
from xforced.fields.metadata import PACKING
from xforced.fields.space.grid import Grid, is_area_mean, read_grid, read_partial_grid
from xforced.fields.storage import chunk_as_stored, on_disk, sample
from xforced.fields.time.timeaxis import OWN_DATES, STAMPED_AT, TimeAxis, read_time

_MAP_DIMS = ("cell", "cells", "ncell", "ncells", "ncol", "npix", "values", "lon", "longitude")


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
    if field.grid.kind not in ("series", "zonal") or len(field.grid.dims) == 2:
        return field
    data = field.data
    numbered = [
        dim
        for dim in field.record_dims
        if data[dim].dtype.kind in "fiu" and data.sizes[dim] > 1
        if not (is_member_dim(data[dim]) or is_vertical(data[dim]))
    ]
    mappings = (obj if isinstance(obj, xr.Dataset) else obj.coords.to_dataset()).cf.grid_mapping_names
    if numbered and "healpix" in mappings:
        raise InputError(
            "This HEALPix field has no latitudes and longitudes. Add them as coordinates, for instance from "
            "healpy.pix2ang, with units 'degrees_north' and 'degrees_east'."
        )
    is_map = len(numbered) + len(field.grid.dims) > 1 or any(
        str(dim).lower() in _MAP_DIMS for dim in numbered
    )
    return read_field(obj, variable) if is_map else field


def with_stated(
    obj: xr.DataArray | xr.Dataset, variable: Hashable | None, units: str | None, stamps: str | None
) -> xr.DataArray | xr.Dataset:
    """The record with the `units` and `stamps` that a user gave among its attributes."""
    if stamps not in (None, "start", "end"):
        raise InputError(f"stamps must be 'start' or 'end', not {stamps!r}.")
    if stamps is None and units is None:
        return obj
    obj = (with_time_axis(obj) if isinstance(obj, xr.Dataset) else obj).copy(deep=False)
    if stamps is not None and (time := find_time(obj)) in obj.coords:
        obj[time].attrs[STAMPED_AT] = stamps
    if units is not None:
        (obj[choose_variable(obj, variable)] if isinstance(obj, xr.Dataset) else obj).attrs["units"] = units
    return obj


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
        ds = with_time_axis(ds) if dated else ds
    else:
        ds = with_time_axis(obj) if dated else obj
        name = choose_variable(ds, variable)
    ds = with_true_coordinates(as_plain_numbers(ds, [name]), name)
    data = ds[name]
    if data.dtype.kind not in "fiub":
        raise InputError(f"The values are of type {data.dtype}. Pass a field of real numbers.")
    lat, lon = (find_horizontal(ds, data.dims, axis) for axis in ("latitude", "longitude"))
    if gridded or (lat and lon):
        listed = data.encoding.get("coordinates") or data.attrs.get("coordinates", "")
        grid = read_grid(ds, data.dims, str(listed))
    else:
        grid, lat, lon = (
            read_partial_grid(ds, data),
            scalar_name(data, "latitude"),
            scalar_name(data, "longitude"),
        )
    if not gridded and is_area_mean(ds, grid, lon):
        grid, data = Grid.at(np.nan, np.nan), data.squeeze(grid.dims).drop_vars([lat, lon], errors="ignore")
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


def with_time_axis(ds: xr.Dataset) -> xr.Dataset:
    """Give one time dimension to a record that is laid out as a table."""
    dims = {str(dim).lower(): dim for dim in ds.indexes if dim in ds.dims}
    if {"year", "month"} <= dims.keys():
        year, month = dims["year"], dims["month"]
        if not ds[month].isin(range(1, 13)).all():
            raise InputError(f"The dimension {month!r} must number the months from 1 to 12.")
        ds = ds.stack(time=[year, month], create_index=False)
        months = (ds[year].values.astype(int) - 1970) * 12 + ds[month].values.astype(int) - 1
        ds = ds.drop_vars([year, month]).assign_coords(time=months.astype("M8[M]") + np.timedelta64(14, "D"))
        return ds.transpose("time", ...)
    if find_time(ds) not in ds.coords and any(
        v.ndim == 2 and holds_dates(v.variable) for v in ds.coords.values()
    ):
        raise InputError(OWN_DATES)
    return ds


def find_member_dim(field: Field, member_dim: Hashable | None = None) -> str:
    """`member_dim` if given, else the dimension named as members are, else the only one that could be.

    Raises:
        InputError: If there is no such dimension, or more than one.
    """
    data = field.data
    others = field.record_dims
    if member_dim is not None:
        if member_dim not in others:
            raise InputError(
                f"member_dim={member_dim!r} is not among the dimensions besides time and space: {others}."
            )
        return str(member_dim)
    named = [d for d in others if is_member_dim(data[d])]
    candidates = named or [d for d in others if data.sizes[d] > 1 and not is_vertical(data[d])]
    if not candidates:
        raise InputError(
            f"There is no member dimension in {data.dims}. Stack the runs with xr.concat(runs, 'member')."
        )
    if len(candidates) > 1:
        raise InputError(f"Any of {candidates} could count the members. Pass member_dim=.")
    return str(candidates[0])


def as_plain_numbers(ds: xr.Dataset, names: Collection[Hashable]) -> xr.Dataset:
    """Unpack these variables, and move their pint units and those of the coordinates to the attributes."""
    labels = [name for name in ds.coords if name not in ds.xindexes]
    plain = {
        name: xr.Variable(v.dims, v.data.magnitude, v.attrs | {"units": str(v.data.units)})
        for name in (*names, *labels)
        if hasattr(sample(v := ds.variables[name]), "magnitude")
    }
    plain |= {  # pandas' nullable and Arrow numbers
        name: xr.Variable(v.dims, v.data.to_numpy(float, na_value=np.nan), v.attrs)
        for name in names
        if isinstance((v := ds.variables[name]).dtype, pd.api.extensions.ExtensionDtype)
        and v.dtype.kind in "fiu"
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
