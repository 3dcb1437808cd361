"""Attributes that a result inherits from its input."""

import re
from collections.abc import Hashable, Iterable, Mapping
from datetime import UTC, datetime
from typing import Any

import xarray as xr

PACKING = ("scale_factor", "add_offset", "_FillValue", "missing_value", "_Unsigned")
# Global attributes, of CMIP5, CMIP6 and CORDEX, in which only files of different runs differ.
FORCING_INDICES = (
    "initialization_method",
    "physics_version",
    "initialization_index",
    "physics_index",
    "forcing_index",
)
DRIVING_MODEL = ("driving_model_id", "driving_source_id", "rcm_version_id", "version_realization")
MODEL = ("source_id", "model_id")
_RANGES = ("valid_range", "valid_min", "valid_max", "actual_range", "unpacked_valid_range")
_ROUNDING = ("least_significant_digit", "precision")
_REFERENCES = ("ancillary_variables", "cell_measures", "coordinates", "flag_values", "flag_meanings")


def unpacked(attrs: Mapping[Any, Any]) -> dict[Any, Any]:
    """The attributes less those that describe one file's stored values."""
    return {key: value for key, value in attrs.items() if key not in PACKING + _RANGES + _ROUNDING}


def inherited(attrs: Mapping[Any, Any]) -> dict[Any, Any]:
    """The attributes that stay true of a result, which has new values and no companion variables."""
    return {key: value for key, value in unpacked(attrs).items() if key not in _REFERENCES}


def methods_over(attrs: Mapping[Any, Any], *names: str) -> list[str]:
    """The entries of CF's `cell_methods` for any of these axes, such as "mean where land", in order."""
    plain = " ".join(re.sub(r"\(.*?\)", "", str(attrs.get("cell_methods", ""))).split())
    entries = re.findall(r"((?:\w+: ?)+)([^:]+?)(?= \w+:|$)", plain)
    return [method for axes, method in entries if set(names) & set(re.findall(r"\w+", axes))]


def cell_methods(attrs: Mapping[Any, Any], time: str, method: str = "") -> str:
    """A result's `cell_methods`: the input's over area, then `method` over time, or else a sum or mean."""
    given = methods_over(attrs, "time", time)
    if not method:
        # A mean of daily maxima, say, has no form in CF but a comment.
        note = f" (of {given[0]})" if given and given[0].split()[0] not in ("mean", "point") else ""
        method = "sum" if given[-1:] == ["sum"] else f"mean{note}"
    return " ".join([*(f"area: {each}" for each in methods_over(attrs, "area")[:1]), f"{time}: {method}"])


def coords_without(data: xr.DataArray, dims: Iterable[Hashable]) -> xr.Coordinates:
    """The coordinates, with their indexes, that span none of `dims`."""
    return data.coords.to_dataset().drop_dims(dims, errors="ignore").coords


def with_history(attrs: Mapping[Any, Any], line: str) -> dict[Any, Any]:
    """A copy of `attrs` with a dated line added to its `history`."""
    entry = f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%SZ} xforced: {line}"
    return {**attrs, "history": f"{attrs['history']}\n{entry}" if attrs.get("history") else entry}
