"""What the CF conventions ask of a result's axes and units."""

from typing import Any

import numpy as np
import xarray as xr

from xforced.fields import Field
from xforced.fields.axes import Horizontal, find_horizontal, holds_dates
from xforced.fields.metadata import cell_methods
from xforced.fields.time.dates import dates_at
from xforced.fields.time.steps import TimeStep
from xforced.fields.time.timeaxis import TimeAxis, with_stamp_note
from xforced.fields.values.units import parse_units

_POSITION_UNITS: dict[Horizontal, str] = {"latitude": "degrees_north", "longitude": "degrees_east"}


def variable_attrs(attrs: dict[Any, Any], time: TimeAxis) -> dict[Any, Any]:
    """Units that UDUNITS reads as meant ("C" is a coulomb, and "mb" a millibarn), and the mean over time."""
    usual, kind, _ = parse_units(attrs.get("units", ""))
    spelled = {"units": usual} if kind in ("temperature", "pressure") else {}
    return attrs | spelled | {"cell_methods": cell_methods(attrs, time.dim)}


def with_named_axes(result: xr.Dataset, field: Field) -> xr.Dataset:
    """Say what each axis is, where the input left that to its name."""
    assert field.time is not None
    result = result.copy()
    for axis, units in _POSITION_UNITS.items():
        if name := find_horizontal(result.coords.to_dataset(), field.grid.dims, axis):
            result[name].attrs |= {"standard_name": axis, "units": units}
    if holds_dates(field.time.labels):
        result[field.time.dim].attrs |= {"standard_name": "time"}
    for name, coord in result.coords.items():
        if name not in field.bounds and not {"standard_name", "long_name"} & set(coord.attrs):
            coord.attrs["long_name"] = str(name)
    return result


def with_time_bounds(result: xr.Dataset, time: TimeAxis, step: TimeStep) -> xr.Dataset:
    """Add the start and end of each year, season or month."""
    length, name = step.length // step.per_year, f"{time.dim}_bnds"
    ends = (time.slots // length + 1) * length if not step.is_season else time.years * 12 + 12 - step.shift
    edges = dates_at(np.stack([ends - length, ends], axis=1), time.calendar)
    if time.labels.dtype.kind == "M":
        edges = np.array([[date.isoformat() for date in pair] for pair in edges], time.labels.dtype)
    result = result.assign_coords({name: ((time.dim, "bnds"), edges)})
    result[time.dim].attrs["bounds"] = name
    result[time.dim].attrs = with_stamp_note(result["forced_response"], result)[time.dim].attrs
    # The stamps and their bounds must be saved in the same units.
    result[time.dim].encoding |= {"units": "days since 1850-01-01", "dtype": "float64"}
    result[name].encoding = {"dtype": "float64", "_FillValue": None}
    return result
