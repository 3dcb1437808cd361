"""Find the variable, and its latitude, longitude, time and bounds, among an object's labels.

cf-xarray reads what CF's attributes declare. The lists of names here are for files that are not CF.
"""

import re
from collections.abc import Hashable, Iterable
from functools import cache, lru_cache, partial
from typing import Literal

import cf_xarray  # noqa: F401  (registers .cf)
import numpy as np
import xarray as xr

from xforced.errors import InputError
from xforced.fields.values.units import parse_units

type Horizontal = Literal["latitude", "longitude"]

_NAMES = {
    "latitude": {"lat", "latitude", "lats", "nav_lat", "tlat", "clat", "xlat", "geolat", "latcell"},
    "longitude": {"lon", "longitude", "lons", "nav_lon", "tlon", "clon", "xlong", "geolon", "loncell"}
    | {"long", "tlong", "lng"},
}
_CF_ATTRS = ("standard_name", "long_name", "units", "axis", "positive", "_CoordinateAxisType")
_TIME_NAMES = ("time", "year", "years", "yr", "water_year", "valid_time", "date", "t", "time_counter")
_VERTICAL_NAMES = (
    r"p?lev(el)?s?|pressure(_level)?|isobaricinhpa|height|altitude|depth[tuvw]?|olevel|z|zlev|z_t"
)
_MEMBER_NAMES = {
    *("member", "members", "member_id", "realization", "realisation", "variant_label"),
    *("run", "runs", "ens", "ensemble", "ensemble_member", "number"),
}
_STATION_MOVE = 0.5  # degrees; arbitrary
_NOT_GEOGRAPHIC = ("grid_", "projection_")


def _declared(variable: xr.Variable | xr.DataArray) -> frozenset[str]:
    """What CF's attributes make of a variable, such as "latitude", "vertical", "Y" or "T"."""
    # CF's values are single words, so the free text in a file of many variables costs nothing.
    words = ((key, variable.attrs.get(key)) for key in _CF_ATTRS)
    return frozenset().union(*(_cf_keys(k, v) for k, v in words if isinstance(v, str) and v.isidentifier()))


@lru_cache(maxsize=4096)
def _cf_keys(attribute: str, value: str) -> frozenset[str]:
    # cf-xarray looks only at coordinates, and files keep positions among their data variables too.
    cf = xr.Dataset(coords={"label": ((), 0, {attribute: value})}).cf
    return frozenset([*cf.coordinates, *cf.axes])


def _is_horizontal(name: Hashable, variable: xr.Variable, axis: Horizontal) -> bool:
    standard_name, long_name, units = (str(variable.attrs.get(key, "")) for key in _CF_ATTRS[:3])
    if standard_name.startswith(_NOT_GEOGRAPHIC) or "rotated" in long_name:
        return False
    if re.sub(r"^(station|stn|site)_?", "", str(name).lower()) in _NAMES[axis]:
        return True
    declared = _declared(variable)
    return axis in declared or (("X" if axis == "longitude" else "Y") in declared and "degree" in units)


def find_horizontal(
    ds: xr.Dataset, dims: Iterable[Hashable], axis: Horizontal, listed: str = ""
) -> Hashable | None:
    """The name of the latitude or longitude that spans some of `dims`.

    True positions in two dimensions beat nominal axes. Staggered grids have several, so
    `listed`, the variable's CF `coordinates`, takes precedence.
    """
    bounds, dims = {bounds_name(variable) for variable in ds.variables.values()}, set(dims)
    found = [
        name
        for name, variable in ds.variables.items()
        if variable.dims and dims.issuperset(variable.dims) and name not in bounds
        if _is_horizontal(name, variable, axis)
    ]
    return max(
        found,
        key=lambda name: (
            # A field computed from latitudes inherits their attributes, so those alone do not count.
            ds.variables[name].ndim if name in ds.coords or str(name).lower() in _NAMES[axis] else 1,
            name in ds.dims,
            name in listed.split(),
            str(name).lower() in _NAMES[axis],
        ),
        default=None,
    )


def scalar_name(obj: xr.DataArray | xr.Dataset, axis: Horizontal) -> Hashable | None:
    """The name of a latitude or longitude that selecting a point or a row has left as a scalar."""
    scalars = (name for name, coord in obj.coords.items() if not coord.dims and coord.dtype.kind in "fiu")
    return next((name for name in scalars if _is_horizontal(name, obj[name].variable, axis)), None)


def is_member_dim(coord: xr.DataArray) -> bool:
    """Whether a dimension is named or marked as counting members."""
    return str(coord.name).lower() in _MEMBER_NAMES or coord.attrs.get("standard_name") == "realization"


def is_vertical(coord: xr.DataArray) -> bool:
    """Whether a coordinate gives height, depth or pressure."""
    return (
        bool(_declared(coord) & {"Z", "vertical"})
        or parse_units(coord.attrs.get("units", ""))[1] == "pressure"
        or re.fullmatch(_VERTICAL_NAMES, str(coord.name).lower()) is not None
    )


def holds_dates(variable: xr.Variable) -> bool:
    """Whether the values are numpy or cftime dates."""
    if variable.dtype != object:
        return isinstance(variable.dtype, np.dtype) and variable.dtype.kind == "M"
    return variable.size > 0 and hasattr(variable.values.flat[0], "calendar")


def find_time(obj: xr.DataArray | xr.Dataset) -> Hashable | None:
    """The name of the coordinate that dates the steps, or of a time dimension that has none."""

    def evidence(name: Hashable) -> tuple[bool, ...]:
        variable = obj.coords[name].variable
        units = str(variable.attrs.get("units", ""))
        dated = holds_dates(variable) or variable.dtype.name.startswith("period") or " since " in units
        standard_name = variable.attrs.get("standard_name")
        # GRIB's `time` is when a forecast began, which may be in the month before its `valid_time`.
        valid = dated and standard_name != "forecast_reference_time"
        declared = "T" in _declared(variable)
        named = str(name).lower() in _TIME_NAMES or units.lower().startswith("year")
        is_time = dated or declared or named
        return is_time, is_time and variable.size > 1, dated, valid, name in obj.dims, declared, named

    best = max((name for name in obj.coords if obj.coords[name].ndim == 1), key=evidence, default=None)
    if best is not None and evidence(best)[0]:
        return best
    return next((dim for dim in obj.dims if str(dim).lower() in _TIME_NAMES), None)


def bounds_name(variable: xr.Variable) -> str | None:
    """The name that a coordinate gives for its cell bounds."""
    return variable.attrs.get("bounds", variable.encoding.get("bounds"))


def find_bounds(ds: xr.Dataset, name: Hashable) -> Hashable | None:
    """The name of a coordinate's cell bounds, if the Dataset has them."""
    coordinate = ds.variables[name]
    for candidate in (bounds_name(coordinate), f"{name}_bnds", f"{name}_bounds"):
        if candidate in ds.variables and set(ds.variables[candidate].dims) > set(coordinate.dims):
            return candidate
    return None


def field_names(ds: xr.Dataset) -> list[Hashable]:
    """The data variables that are maps, less masks and areas if others change in time; or else series."""
    helpers: set[Hashable] = {find_bounds(ds, name) for name in ds.variables}
    for variable in ds.variables.values():
        helpers.update(str(variable.attrs.get("ancillary_variables", "")).split())
        measures = (variable.attrs | variable.encoding).get("cell_measures", "")
        helpers.update(re.findall(r": *(\S+)", str(measures)))
    numbers, maps, find = [], [], cache(partial(find_horizontal, ds))
    for name in ds.data_vars:
        variable = ds.variables[name]
        if name in helpers or variable.dtype.kind not in "fiu":
            continue
        numbers.append(name)
        axes = [find(variable.dims, axis) for axis in ("latitude", "longitude")]
        if (None not in axes and name not in axes) or "grid_mapping" in variable.attrs | variable.encoding:
            maps.append(name)
    time = find_time(ds)
    time_dims = set() if time is None else set(ds[time].dims)
    return [name for name in maps or numbers if time_dims & set(ds[name].dims)] or maps


def choose_variable(ds: xr.Dataset, variable: Hashable | None) -> Hashable:
    """The name of the field to work on."""
    if variable is not None:
        if variable not in ds.data_vars:
            raise InputError(
                f"There is no variable {variable!r}. Pass variable= one of {list(ds.data_vars)}."
            )
        return variable
    names = field_names(ds)
    if len(names) > 1:
        raise InputError(f"The Dataset holds several fields. Pass variable= one of {names}.")
    if not names:
        raise InputError(
            f"None of the variables {list(ds.data_vars)} has a latitude and a longitude that can be "
            "identified. "
            "Set units='degrees_north' and units='degrees_east' on those coordinates."
        )
    return names[0]


def with_true_coordinates(ds: xr.Dataset, name: Hashable) -> xr.Dataset:
    """Put a field's latitudes and longitudes in CF's form, where its file has them in some other."""
    return _unrotated(_named_by_mapping(_fixed_in_time(ds, name), name), name)


def _fixed_in_time(ds: xr.Dataset, name: Hashable) -> xr.Dataset:
    """WRF repeats the positions at every step, and so does a table of stations."""
    axes: tuple[Horizontal, ...] = ("latitude", "longitude")
    repeated = [
        key
        for key, v in ds.variables.items()
        if key != name and key not in ds.dims and v.dtype.kind in "fiu" and (v.ndim < 3 or key in ds.coords)
        if any(_is_horizontal(key, v, axis) for axis in axes)
    ]
    if not repeated or (time := find_time(ds[name])) is None:
        return ds
    fixed, dim = {}, ds[time].dims[0]
    for key in (key for key in repeated if dim in ds[key].dims):
        position = ds.variables[key]
        if position.ndim < 3:
            position = position.compute()
            if not (position.max([dim]) - position.min([dim]) > _STATION_MOVE).any():
                fixed[key] = position.mean([dim], keep_attrs=True)
            continue
        fixed[key], last = (position.isel({dim: step}).compute() for step in (0, -1))
        if not fixed[key].equals(last):
            raise InputError(
                f"The positions in {key!r} change in time, as in a moving nest. Regrid each step."
            )
    return ds.assign_coords(fixed)


def has_mapping(obj: xr.Dataset | xr.Coordinates, name: str) -> bool:
    """Whether it holds a CF grid mapping of this kind."""
    # `.cf` would cache an accessor on the object: a cycle, which keeps its arrays and its file alive.
    return any(each.attrs.get("grid_mapping_name") == name for each in obj.variables.values())


def _named_by_mapping(ds: xr.Dataset, name: Hashable) -> xr.Dataset:
    """rioxarray's axes are a bare x and y, and its grid mapping says what they are."""
    if not {"x", "y"} <= set(ds[name].indexes) or find_horizontal(ds, ds[name].dims, "latitude"):
        return ds
    if not has_mapping(ds, "latitude_longitude"):
        return ds
    return ds.assign_coords(
        y=ds["y"].assign_attrs(units="degrees_north"), x=ds["x"].assign_attrs(units="degrees_east")
    )


def _unrotated(ds: xr.Dataset, name: Hashable) -> xr.Dataset:
    """A rotated-pole grid may have only its own latitudes and longitudes."""
    data = ds[name]
    rotated = {data[dim].attrs.get("standard_name"): data[dim].variable for dim in data.dims}
    if not {"grid_latitude", "grid_longitude"} <= rotated.keys() or find_horizontal(
        ds, data.dims, "latitude"
    ):
        return ds
    pole = next((v.attrs for v in ds.variables.values() if "grid_north_pole_latitude" in v.attrs), None)
    if pole is None:
        return ds
    y, x = rotated["grid_latitude"], rotated["grid_longitude"]
    phi = np.radians(y.values.astype(float))[:, None]
    lam = np.radians(x.values.astype(float) - pole.get("north_pole_grid_longitude", 0))
    tilt = np.radians(pole["grid_north_pole_latitude"])
    lat = np.arcsin(np.sin(phi) * np.sin(tilt) + np.cos(phi) * np.cos(lam) * np.cos(tilt))
    lon = np.arctan2(
        np.cos(phi) * np.sin(lam), np.cos(phi) * np.cos(lam) * np.sin(tilt) - np.sin(phi) * np.cos(tilt)
    )
    east = (np.degrees(lon) + pole["grid_north_pole_longitude"]) % 360 - 180
    return ds.assign_coords(
        lat=(y.dims + x.dims, np.degrees(lat), {"standard_name": "latitude", "units": "degrees_north"}),
        lon=(y.dims + x.dims, east, {"standard_name": "longitude", "units": "degrees_east"}),
    )
