"""A labelled array whose axes have been identified."""

import dataclasses
import re
from collections.abc import Collection, Hashable
from functools import cached_property, reduce

import numpy as np
import pandas as pd
import xarray as xr

from xforced.errors import InputError
from xforced.fields.axes import (
    choose_variable,
    find_bounds,
    find_horizontal,
    find_time,
    has_mapping,
    holds_dates,
    is_member_dim,
    is_vertical,
    scalar_name,
    with_true_coordinates,
)
from xforced.fields.metadata import PACKING
from xforced.fields.space.grid import STATION_DIMS, Grid, is_area_mean, read_grid, read_partial_grid
from xforced.fields.storage import chunk_as_stored, on_disk, sample
from xforced.fields.time.steps import YEAR, TimeStep
from xforced.fields.time.timeaxis import STAMPED_AT, TimeAxis, read_time
from xforced.fields.values.quantity import Quantity, identify_quantity, is_total
from xforced.results import SEASON_ATTR
lazy from xforced.fields.files.table_records import as_record

_MAP_DIMS = r"n?(cell|col|pix|pixel|node|face)s?|nod2|healpix.*|values|lon|longitude"
_RECORD_DIMS = rf"{STATION_DIMS}|(model|region|basin|scenario|quantile|percentile|draw|sample)s?"
_DATE_PARTS = (("year", "month", "day"), ("year", "month"), ("year", "dayofyear"), ("year", "doy"))


@dataclasses.dataclass(frozen=True, eq=False)
class Field:
    """One variable with its grid and time axis.

    Attributes:
        data: The values, with the input's names, order and coordinates.
        grid: The horizontal grid.
        time: The time axis, if there is one.
        bounds: The input's latitude and longitude bounds, by name, to put on a Dataset of results.
        clues: On anomalies, what they no longer show of each series. `Screen` lists and uses them.
        marks: On anomalies, what has been taken for gaps. For dask input it fills as they are computed.
    """

    data: xr.DataArray
    grid: Grid
    time: TimeAxis | None
    bounds: dict[Hashable, xr.Variable] = dataclasses.field(default_factory=dict)
    clues: dict[str, xr.Variable] = dataclasses.field(default_factory=dict)
    marks: Collection[str] = ()

    def require_time(self) -> TimeAxis:
        """The time axis, or `InputError` if there is none."""
        if self.time is None:
            raise InputError(
                f"No time axis can be identified among the dimensions {self.data.dims}. Pass a time series, "
                "with dates or years as a coordinate named 'time' or marked axis='T'."
            )
        return self.time

    def own_step(self, step: TimeStep) -> TimeStep:
        """`step`, unless the field holds that season's anomalies already, which are simply a value a year."""
        is_done = self.require_time().step == "year" and self.data.attrs.get(SEASON_ATTR) == step.name
        return YEAR if is_done else step

    @cached_property
    def quantity(self) -> Quantity:
        """What the values measure."""
        return identify_quantity(self.data)

    @cached_property
    def is_total(self) -> bool:
        """Whether each value is a sum over its step."""
        return is_total(self.data, self.require_time().step == "day")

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
        if not (
            is_member_dim(data[dim]) or is_vertical(data[dim]) or re.fullmatch(_RECORD_DIMS, str(dim).lower())
        )
    ]
    if numbered and has_mapping(obj if isinstance(obj, xr.Dataset) else obj.coords, "healpix"):
        raise InputError(
            "This HEALPix field has no latitudes and longitudes. Add them as coordinates, for instance from "
            "healpy.pix2ang, with units 'degrees_north' and 'degrees_east'."
        )
    is_map = len(numbered) + len(field.grid.dims) > 1 or any(
        re.fullmatch(_MAP_DIMS, str(dim).lower()) for dim in numbered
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
    time = read_time(ds, time_name) if dated and time_name is not None else None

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
    dims = {str(dim).lower(): dim for dim in ds.xindexes if dim in ds.dims}
    labels = {str(name).lower(): name for name, coord in ds.coords.variables.items() if coord.ndim == 1}
    for parts in _DATE_PARTS:
        if {*parts} <= dims.keys():
            stacked = ds.stack(_step=[dims[part] for part in parts], create_index=False)
            return _dated(stacked, {part: dims[part] for part in parts})
        if {*parts} <= labels.keys() and len({ds[labels[part]].dims for part in parts}) == 1:
            time = ds.variables[find_time(ds)]
            if not holds_dates(time) and time.dtype.kind != "f" and "units" not in time.attrs:
                return _dated(ds, {part: labels[part] for part in parts})
    if (stations := _station_of_each_value(ds)) is not None:
        return _on_shared_dates(ds, *stations)
    columns = {str(name).lower()[:3] for name in ds.data_vars}
    is_undated = list(ds.dims) == ["index"] and find_time(ds) is None
    if is_undated or (len(ds.dims) == 1 and {"jan", "feb", "dec"} <= columns):  # from `DataFrame.to_xarray`
        frame = ds.to_dataframe()
        record = as_record(frame.reset_index(drop=is_undated and len(ds.data_vars) > 1))
        return record.assign(
            {name: record[name].assign_attrs(ds[name].attrs) for name in record if name in ds}
        )
    return ds


def _dated(ds: xr.Dataset, names: dict[str, Hashable]) -> xr.Dataset:
    """Labels of years, and of months or days, as one time axis. A month is stamped in its middle."""
    parts, (dim,) = {part: ds[name].values for part, name in names.items()}, ds[names["year"]].dims
    month = parts.get("month", np.array(1))
    if month.dtype.kind not in "fiu":
        month = pd.to_datetime(pd.Index(month).str[:3], format="%b", errors="coerce").month.to_numpy()
    if not np.isin(month, range(1, 13)).all():
        raise InputError(f"{names['month']!r} must name the months, or number them from 1 to 12.")
    months = ((parts["year"].astype(int) - 1970) * 12 + month.astype(int) - 1).astype("M8[M]")
    day = next((parts[part] for part in ("day", "dayofyear", "doy") if part in parts), np.array(15))
    dates = months + (day.astype(int) - 1).astype("m8[D]")
    unit = "M8[M]" if "month" in parts else "M8[Y]"
    exist = np.flatnonzero(dates.astype(unit) == months.astype(unit))  # no 30 February
    ds = (
        ds.drop_vars([dim, *names.values()], errors="ignore")
        .assign_coords({dim: dates})
        .rename({dim: "time"})
    )
    return ds.isel(time=exist[dates[exist].argsort()]).transpose("time", ...)


def _station_of_each_value(ds: xr.Dataset) -> tuple[Hashable, Hashable, np.ndarray] | None:
    """In CF's ragged and incomplete arrays: the time, the dimension of stations, and each value's station."""
    for name, variable in ds.variables.items():
        if variable.attrs.get("sample_dimension") in ds.dims:
            return find_time(ds), variable.dims[0], np.repeat(np.arange(variable.size), variable.values)
        if variable.attrs.get("instance_dimension") in ds.dims:
            return find_time(ds), variable.attrs["instance_dimension"], variable.values
        if name == "time" and variable.ndim == 2 and holds_dates(variable):
            return name, variable.dims[0], np.indices(variable.shape)[0].ravel()
    return None


def _on_shared_dates(ds: xr.Dataset, time: Hashable, dim: Hashable, stations: np.ndarray) -> xr.Dataset:
    """Stations that each have their own dates, on all of those dates."""
    own = ds[time]
    steps, dates = pd.factorize(own.values.ravel(), sort=True)
    dated = steps >= 0  # the rest is padding
    if pd.Index(steps[dated] * ds.sizes[dim] + stations[dated]).has_duplicates:
        raise InputError("A station of this ragged array has a date twice. Drop one copy.")
    shared = ds.drop_dims([own.dims[-1]]).assign_coords(time=("time", dates, own.attrs))
    shared = shared.drop_vars([name for name in shared.data_vars if "sample_dimension" in ds[name].attrs])
    for name, data in ds.data_vars.items():
        if data.dims == own.dims and data.dtype.kind in "fiu" and "instance_dimension" not in data.attrs:
            values = np.full((len(dates), ds.sizes[dim]), np.nan)
            values[steps[dated], stations[dated]] = data.values.ravel()[dated]
            shared[name] = xr.Variable(("time", dim), values, data.attrs)
    return shared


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
