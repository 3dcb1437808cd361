"""What physical quantity a field holds, judged from its labels alone."""

import re
from collections import Counter
from typing import NamedTuple

import numpy as np
import xarray as xr

from xforced.errors import InputError
from xforced.fields.axes import find_horizontal, is_vertical
from xforced.fields.metadata import methods_over
from xforced.fields.storage import load_labels
from xforced.fields.values.units import parse_units

SURFACE_TEMPERATURE = "surface_temperature"
UNKNOWN = "unknown"
FORCED_RESPONSE_OF = "forced response of"

# Patterns for a whole standard name, a whole variable name, and part of a long name.
_KNOWN = {
    "precipitation": (
        r"(lwe_)?(thickness_of_)?(precipitation|rainfall)_(flux|rate|amount)",
        r"pr|tp|prect?|precip|precipitation|prate|prcp|mtpr|ppt|rain|rainfall|pre|a?pcp|rr",
        r"^(?!.*(convective|large.scale|solid|max|minim|evapo|minus|days|index|error))"
        r".*(precip(?!itable)|rainfall|\b(rain|prcp)\b)",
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
_KINDS_OF_UNITS = {
    "precipitation": ("rate", "length"),
    "sea_level_pressure": ("pressure",),
    SURFACE_TEMPERATURE: ("temperature",),
}
# Arbitrary, but such that no label outvotes two others, and a long name outvotes none.
_STANDARD_NAME_VOTES, _NAME_VOTES, _LONG_NAME_VOTES = 2, 2, 1
_AT_ANY_LEVEL = ("air_temperature", "sea_water_temperature", "sea_water_potential_temperature")
_OCEAN_NAMES = r"thetao|bigthetao|votemper|pottmp|to"
_ELSEWHERE_NAMES = (
    rf"{_OCEAN_NAMES}|ta|tob|theta|tsl|tsoi|stl\d|d2m|2d|tdps|dtr|tlt|tmt|tls"
    r"|(t|ta|temp|air)_?\d{3,4}(_?hpa|mb)?"
)
_ELSEWHERE_WORDS = (
    r"\d ?(hpa|mb)|pressure (level|surface)|dew.?point|wet.?bulb|soil|brightness|tropo|strato"
    r"|bottom|sea.floor|sub.?surface|deep|upper.air|cloud|temperature range|degree.days|\d{3} ?m\b(?! smooth)"
)
_NEAR_SURFACE = 10.0  # metres above or below, as for the standard wind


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
    """Name the quantity from all its labels together. The values are never read.

    The standard name, the variable name and the long name vote, and units that a quantity cannot have rule
    it out. Air, skin and sea-surface temperatures and their anomalies are all "surface_temperature". So is
    any field in units of temperature whose labels and level do not say otherwise.
    """
    standard, name, long_name = _labels(data)
    units, kind, _ = parse_units(data.attrs.get("units", data.attrs.get("unit", "")))
    short = re.sub(r"_?anom(aly|alies)?$", "", name.lower())
    votes: Counter[str] = Counter()
    for quantity, (standards, names, words) in _KNOWN.items():
        votes[quantity] += _STANDARD_NAME_VOTES * bool(re.fullmatch(standards, standard))
        votes[quantity] += _NAME_VOTES * bool(re.fullmatch(names, short) or re.fullmatch(names, name.lower()))
        votes[quantity] += _LONG_NAME_VOTES * bool(
            re.search(words, long_name or name.lower().replace("_", " "))
        )
    named = [quantity for quantity, count in votes.most_common() if count]
    best = next((quantity for quantity in named if _can_have(quantity, kind, votes[quantity])), None)

    is_known = any(re.fullmatch(patterns[0], standard) for patterns in _KNOWN.values())
    if standard and not is_known and standard not in _AT_ANY_LEVEL:
        is_echoed = standard.split("_")[0] in long_name
        if best is None or votes[best] < _STANDARD_NAME_VOTES + _LONG_NAME_VOTES * is_echoed:
            return Quantity(standard, units)
    if best is None and named:
        return Quantity(f"{name or named[0]} in {units}", units)
    if best not in (None, SURFACE_TEMPERATURE):
        return Quantity(best, units)
    if best is None and kind != "temperature" and (units or not standard):
        return Quantity(standard or name or UNKNOWN, units)
    if re.fullmatch(_KNOWN[SURFACE_TEMPERATURE][0], standard):
        return Quantity(SURFACE_TEMPERATURE, units or "K")

    base = standard if standard in _AT_ANY_LEVEL else name or "temperature"
    is_named = votes[SURFACE_TEMPERATURE] >= _NAME_VOTES
    levels = _levels(data, is_named)
    if away := [label for label, near in levels.items() if not near]:
        return Quantity(f"{base} at {away[0]}", units or "K")
    in_ocean = (
        standard.startswith("sea_water") or re.fullmatch(_OCEAN_NAMES, short) or "potential" in long_name
    )
    elsewhere = in_ocean or re.fullmatch(_ELSEWHERE_NAMES, short) or re.search(_ELSEWHERE_WORDS, long_name)
    if elsewhere and not is_named and not (in_ocean and levels):
        return Quantity(base, units or "K")
    return Quantity(SURFACE_TEMPERATURE, units or "K")


def _labels(data: xr.DataArray) -> tuple[str, str, str]:
    """The standard name, the name and the long name of the field, or of the one that it is a result of."""
    attrs = data.attrs
    standard = str(attrs.get("standard_name") or attrs.get("anomaly_of", "")).strip()
    name = "" if data.name in (None, "__xarray_dataarray_variable__") else str(data.name)
    long_name = str(attrs.get("long_name", "")).lower()
    if long_name.startswith(FORCED_RESPONSE_OF):  # a result keeps the field's name only here
        name = long_name = long_name.removeprefix(FORCED_RESPONSE_OF).strip().removesuffix(" anomaly")
    standard = standard.removesuffix(" standard_error").lower().replace(" ", "_").removesuffix("_anomaly")
    return "" if standard in ("unknown", "temperature") else standard, name, long_name


def _can_have(quantity: str, kind: str, votes: int) -> bool:
    """Units that we cannot read outweigh a long name, and any label of a temperature."""
    if any(kind in kinds for kinds in _KINDS_OF_UNITS.values()):
        return kind in _KINDS_OF_UNITS[quantity]
    return not kind or (quantity != SURFACE_TEMPERATURE and votes > _LONG_NAME_VOTES)


def _levels(data: xr.DataArray, is_named: bool) -> dict[str, bool]:
    """A label for each vertical coordinate of the values, and whether it lies at the surface.

    A height that is not a dimension is the ground's, unless it is that of a map with no surface name.
    """
    found = {}
    for name in dict.fromkeys([*data.coords, *data.dims]):
        coord = data[name]
        if coord.dims not in ((), (name,)) or coord.dtype.kind not in "fiu" or not is_vertical(coord):
            continue
        _, kind, metres = parse_units(coord.attrs.get("units", ""))
        is_length = kind == "length" or (not kind and re.match("height|depth|zlev|alt", str(name)))
        is_depth = "down" in str(coord.attrs.get("positive")) or re.search("depth|(?<!e)lev|z_t", str(name))
        if is_length and not is_depth and not coord.dims and (is_named or not _is_map(data)):
            continue
        values = load_labels(coord.variable).ravel()
        near = (np.abs(values) * metres <= _NEAR_SURFACE).all() if is_length else not values.any()
        found[f"{name}={values[0]:g}" if values.size == 1 else f"several values of {name}"] = bool(near)
    return found


def _is_map(data: xr.DataArray) -> bool:
    return find_horizontal(data.coords.to_dataset(), data.dims, "latitude") is not None


def is_total(data: xr.DataArray, is_daily: bool) -> bool:
    """Whether each value is a sum over its step: declared so, or an amount of precipitation.

    Raises:
        InputError: If an amount of precipitation could as well be a mean of shorter totals.
    """
    methods = [method.split()[0] for method in methods_over(data.attrs, "time", "year", "valid_time", "date")]
    units, kind, _ = parse_units(data.attrs.get("units", ""))
    if kind in ("rate", "temperature", "pressure") or re.search(r"(/|\b)(s|h|day|month|year)(-1)?$", units):
        return False
    if methods[-1:] == ["sum"]:
        return True
    long_name = "" if is_daily else str(data.attrs.get("long_name", "")).lower()
    if methods[-1:] in (["maximum"], ["minimum"]) or re.search(r"\bmax|highest", long_name):
        return False
    if kind != "length" or identify_quantity(data).name != "precipitation":
        return False
    # ECMWF's monthly means are in metres, and mean metres a day.
    is_mean = methods[-1:] == ["mean"] or re.search(r"(mean|average) daily|daily mean|\brate\b", long_name)
    if not is_daily and (is_mean or units == "m"):
        raise InputError(
            f"Precipitation in {units!r} could be each step's total, or a mean of daily totals as in ERA5. "
            f"Say which with units=, such as '{units}/day', '{units}/month' or '{units}/year'."
        )
    return True
