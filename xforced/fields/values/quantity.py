"""What physical quantity a field holds, judged from its labels alone."""

import re
from typing import NamedTuple

import numpy as np
import xarray as xr

from xforced.errors import InputError
from xforced.fields.axes import is_vertical
from xforced.fields.storage import load_labels
from xforced.fields.values.units import parse_units

SURFACE_TEMPERATURE = "surface_temperature"
UNKNOWN = "unknown"
FORCED_RESPONSE_OF = "forced response of"

# Patterns for a whole standard name, a whole variable name, and part of a long name.
_KNOWN = {
    "precipitation": (
        r"(lwe_)?precipitation_(flux|rate|amount)|lwe_thickness_of_precipitation_amount",
        r"pr|tp|prect|precip|precipitation|prate|prcp|mtpr",
        r"^(total )?precipitation",
    ),
    "sea_level_pressure": (
        r"air_pressure_at_(mean_)?sea_level",
        r"psl|slp|msl|mslp|prmsl",
        r"sea.level pressure",
    ),
    SURFACE_TEMPERATURE: (
        r"(sea_)?surface_(air_|skin_|subskin_|foundation_)?temperature",
        r"tas|tos|ts|sst|ssta|sat|skt|gsat|t2m?|2t|t_2m|tmp2m|temp2|tsurf|t_ref|trefht|tempanomaly|tas_mean"
        r"|analysed_sst|sosstsst|temperature_anomaly|(sea_)?surface_(air_)?temperature",
        r"(surface|skin|reference height|\b2.?m(et(er|re))?\b).*temperature|temperature.*(surface|\b2.?m\b)",
    ),
}
_AT_ANY_LEVEL = ("air_temperature", "sea_water_temperature", "sea_water_potential_temperature")
_OCEAN_NAMES = r"thetao|bigthetao|votemper|pottmp|to"
_ELSEWHERE_NAMES = (
    rf"{_OCEAN_NAMES}|ta|tob|theta|tsl|tsoi|stl\d|d2m|2d|tdps|dtr|tlt|tmt|tls"
    r"|(t|ta|temp|air)_?\d{3,4}(_?hpa|mb)?"
)
_ELSEWHERE_WORDS = (
    r"\d ?(hpa|mb)|pressure (level|surface)|dew.?point|wet.?bulb|soil|brightness|tropo|strato"
    r"|bottom|sea.floor|sub.?surface|deep|upper.air|cloud|temperature range|\d{3} ?m\b(?! smooth)"
)
_NEAR_SURFACE = 10.0  # metres above or below


class Quantity(NamedTuple):
    """A quantity's name, and its units in their usual spelling ("" if unknown)."""

    name: str
    units: str

    def require(self, name: str) -> None:
        """Raise `InputError` unless this is the quantity that a model was trained on."""
        if self.name == name:
            return
        wanted = name.replace("_", " ")
        label = f"set its standard_name attribute to {name!r} and give it a units attribute"
        found = "Nothing shows what this field is" if self.name == UNKNOWN else f"This field is {self.name!r}"
        raise InputError(
            f"{found}, but the model was trained on {wanted}. If it is {wanted}, {label}. Otherwise use a "
            "classical method such as method='global_mean', or train a model on it with xforced.train.fit."
        )


def identify_quantity(data: xr.DataArray) -> Quantity:
    """Name the quantity from the standard name, the variable name, the long name, the units and the level.

    Air, skin and sea-surface temperatures and their anomalies are all "surface_temperature". So is any field
    in units of temperature whose labels do not say otherwise. The values are never read.
    """
    attrs = data.attrs
    standard = str(attrs.get("standard_name") or attrs.get("anomaly_of", "")).strip().removesuffix("_anomaly")
    name = "" if data.name in (None, "__xarray_dataarray_variable__") else str(data.name)
    long_name = str(attrs.get("long_name", "")).lower()
    if long_name.startswith(FORCED_RESPONSE_OF):  # a result keeps the field's name only here
        name = long_name = long_name.removeprefix(FORCED_RESPONSE_OF).strip().removesuffix(" anomaly")
    short = re.sub(r"_?anom(aly|alies)?$", "", name.lower())
    units, kind, _ = parse_units(attrs.get("units", attrs.get("unit", "")))
    standard = "" if standard in ("unknown", "temperature") else standard

    by_standard = next((q for q, (p, _, _) in _KNOWN.items() if re.fullmatch(p, standard)), None)
    by_name = next(
        (q for q, (_, p, _) in _KNOWN.items() if re.fullmatch(p, short) or re.fullmatch(p, name.lower())),
        None,
    )
    by_long_name = next((q for q, (_, _, p) in _KNOWN.items() if re.search(p, long_name)), None)
    if standard and not by_standard and standard not in _AT_ANY_LEVEL:
        return Quantity(standard, units)
    named = [quantity for quantity in (by_standard, by_name, by_long_name) if quantity]
    if others := [quantity for quantity in named if quantity != SURFACE_TEMPERATURE]:
        return Quantity(others[0], units)
    if kind != "temperature" and (units or not (named or standard)):
        fallback = name if standard == SURFACE_TEMPERATURE else standard or name
        return Quantity(f"{fallback} in {units}" if named else fallback or UNKNOWN, units)

    if by_standard:
        return Quantity(SURFACE_TEMPERATURE, units or "K")
    base = standard if standard in _AT_ANY_LEVEL else name or "temperature"
    levels = _levels(data)
    if away := [label for label, near in levels.items() if not near]:
        return Quantity(f"{base} at {away[0]}", units or "K")
    in_ocean = (
        standard.startswith("sea_water") or re.fullmatch(_OCEAN_NAMES, short) or "potential" in long_name
    )
    elsewhere = in_ocean or re.fullmatch(_ELSEWHERE_NAMES, short) or re.search(_ELSEWHERE_WORDS, long_name)
    if elsewhere and not (in_ocean and (levels or by_name)):
        return Quantity(base, units or "K")
    return Quantity(SURFACE_TEMPERATURE, units or "K")


def _levels(data: xr.DataArray) -> dict[str, bool]:
    """A label for each vertical coordinate, and whether it lies at the surface."""
    found = {}
    for name in dict.fromkeys([*data.coords, *data.dims]):
        coord = data[name]
        _, kind, metres = parse_units(coord.attrs.get("units", ""))
        if coord.ndim < 2 and coord.dtype.kind in "fiu" and is_vertical(coord):
            values = load_labels(coord.variable).ravel()
            is_length = kind == "length" or (not kind and re.match("height|depth|zlev", str(name)))
            near = (np.abs(values) * metres <= _NEAR_SURFACE).all() if is_length else not values.any()
            found[f"{name}={values[0]:g}" if values.size == 1 else f"several values of {name}"] = bool(near)
    return found
