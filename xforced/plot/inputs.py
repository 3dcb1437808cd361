"""What the figures need from a decomposition and from a known truth."""

import numpy as np
import xarray as xr

from xforced.analysis.parts import Parts
from xforced.errors import InputError
from xforced.fields import anomalies, conversion_factor, identify_quantity, read_record
from xforced.fields.time.periods import span
from xforced.fields.time.steps import TimeStep
from xforced.fields.values.units import parse_units
from xforced.results import SEASON_ATTR, Split

# The units in which climate scientists read a kind of quantity, and a colour map for its rise and fall.
_STYLES = {"rate": ("mm day-1", "BrBG"), "pressure": ("hPa", "PuOr_r")}


def displayed(result: xr.Dataset) -> xr.Dataset:
    """The result in the units that its figures use."""
    if not isinstance(result, xr.Dataset) or "forced_response" not in result:
        return result  # reading it will say what is wrong
    quantity = identify_quantity(result["forced_response"])
    units = _STYLES.get(parse_units(quantity.units)[1], ("",))[0]
    is_si = quantity.units in ("kg m-2 s-1", "Pa") or (quantity.name, quantity.units) == (
        "precipitation",
        "m s-1",
    )
    if not is_si:
        return result
    factor = conversion_factor(quantity.units, units)
    parts = (name for name in Split._fields if name in result)
    return result.assign(
        {name: result[name].copy(data=factor * result[name].data).assign_attrs(units=units) for name in parts}
    )


def colours(field: xr.DataArray) -> str:
    """Wetter is green, and warmer is red."""
    quantity = identify_quantity(field)
    if quantity.name == "precipitation":
        return _STYLES["rate"][1]
    return (
        _STYLES["pressure"][1]
        if parse_units(quantity.units.removesuffix("/decade"))[1] == "pressure"
        else "RdBu_r"
    )


def first_record(result: xr.Dataset) -> tuple[Parts, str]:
    """One record in memory, and words that say which if there were several."""
    result = displayed(result)
    dims = Parts(result).record_dims
    names = [f"{dim} {result[dim].values[0]}" for dim in dims if result.sizes[dim] > 1]
    return Parts(result.isel(dict.fromkeys(dims, 0)).compute()), "".join(f", {name}" for name in names)


def units_label(parts: Parts) -> str:
    return parts.units or "input units"


def truth_like(parts: Parts, truth: xr.DataArray) -> xr.DataArray:
    """A true forced response with the decomposition's labels, steps, units, gaps and baseline."""
    field = read_record(truth)
    if field.time is not None and field.time.step == "year" != parts.time.step:
        raise InputError("The truth is annual and the decomposition is not. Decompose with freq='year'.")
    field = anomalies(
        field,
        step=TimeStep.of(
            parts.time.step,
            parts.result.attrs.get(SEASON_ATTR) if field.time and field.time.step != "year" else None,
        ),
    )
    if parts.grid.dims or field.grid.dims:
        parts.grid.require_same(field.grid)
    assert field.time is not None
    dims = (field.time.dim, *field.grid.dims)
    if extra := [str(dim) for dim in truth.dims if dim not in dims]:
        raise InputError(f"The truth is one field, but this one also has {extra}. Average over them first.")
    steps = np.flatnonzero(np.isin(field.time.years, parts.time.years))
    if steps.size != parts.time.years.size:
        raise InputError(f"The truth must cover the decomposition's years, {span(parts.years)}.")
    values = xr.DataArray(field.data.transpose(*dims).data[steps], dims=(parts.time.dim, *parts.grid.dims))
    if parts.units and field.data.attrs.get("units"):
        values = values * conversion_factor(field.data.attrs["units"], parts.units)
    values = values.where(parts.result.forced_response.notnull())
    return values - values.where(parts.along_time(parts.in_reference)).mean(parts.time.dim)
