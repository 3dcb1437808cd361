"""The Dataset that every method returns."""

from collections.abc import Mapping, Sequence
from importlib.metadata import version
from typing import Any

import numpy as np
import xarray as xr

from xforced.decomposition.conventions import variable_attrs, with_named_axes
from xforced.fields import Field, with_history
from xforced.fields.values.quantity import FORCED_RESPONSE_OF
from xforced.results import POOLED_ATTR, SEASON_ATTR, Split
from xforced.uncertainty.records import with_sizes

_VERSION = version("xforced")
_LONG_NAMES = (FORCED_RESPONSE_OF, "internal variability of", "standard error of the forced response of")
# Attributes that describe the input's file, or a result that it was built from, and would be false of this.
_STALE = {
    *("tracking_id", "creation_date", "frequency", "table_id", "variable_id", "external_variables", "title"),
    *("branded_variable", "branding_suffix", "temporal_label", "vertical_label", "horizontal_label"),
    *("area_label", "history", "coordinates", "reference_period", "record_period", "ancillary_variables"),
    *("method", "driven_by", "prior", "degree", "cutoff", "truncation", "modes", "analysis", "field", "over"),
    *("model_name", "model_sha256", "model_regression_share", "error_shape", "stderr_sealed", POOLED_ATTR),
}
_STALE_PREFIXES = ("input_", "xforced_")


def labelled(
    parts: Sequence[xr.Variable],
    anomalies: Field,
    source: xr.DataArray | xr.Dataset,
    provenance: Mapping[str, str],
    reference_years: np.ndarray | None,
) -> xr.Dataset:
    """Give the three parts the anomalies' labels, CF attributes and a record of how they were made."""
    data = anomalies.data
    whole = {"record_period": data.attrs["reference_period"]}
    period = (
        {} if reference_years is None else {"reference_period": "{}-{}".format(*reference_years[[0, -1]])}
    )
    coords = {name: coord.variable for name, coord in data.coords.items()} | anomalies.bounds
    shared = _still_true(data.attrs) | whole | period
    assert anomalies.time is not None
    shared = variable_attrs(shared, anomalies.time)
    # The analyses need this, and a variable keeps its attributes more often than a Dataset does.
    shared |= {key: provenance[key] for key in (POOLED_ATTR,) if key in provenance}
    if (mapping := shared.pop("grid_mapping", None)) in getattr(source, "variables", source.coords):
        coords[mapping], shared["grid_mapping"] = source[mapping].variable, mapping

    variables = {}
    for name, long_name, part in zip(Split._fields, _LONG_NAMES, parts, strict=True):
        attrs = shared | {"long_name": f"{long_name} {shared['long_name']}"}
        variables[name] = xr.Variable(data.dims, part.transpose(*data.dims).data, attrs)
    variables["forced_response"].attrs["ancillary_variables"] = "forced_stderr"
    if "standard_name" in shared:
        variables["forced_stderr"].attrs["standard_name"] += " standard_error"

    attrs = _still_true(source.attrs) if isinstance(source, xr.Dataset) else {}
    attrs.pop(SEASON_ATTR, None)
    attrs |= {
        "history": source.attrs.get("history", ""),
        "Conventions": "CF-1.11",
        "xforced_version": _VERSION,
        **provenance,
        **whole,
        **period,
    }
    attrs |= {"title": f"Forced response and internal variability of {shared['long_name']}"}
    settings = ", ".join(
        f"{key}={value}" for key, value in {**provenance, **period}.items() if not key.startswith("input_")
    )
    result = xr.Dataset(variables, coords, with_history(attrs, f"decompose({settings})"))
    result.attrs |= {key: shared[key] for key in (SEASON_ATTR,) if key in shared}
    for coord in result.coords.values():
        if "bounds" in coord.attrs and coord.attrs["bounds"] not in result.coords:
            del coord.attrs["bounds"]
        # CF allows no gaps in an axis, and the input's compression may not suit the format of a copy.
        kept = {key: coord.encoding[key] for key in ("units", "calendar", "dtype") if key in coord.encoding}
        coord.encoding = kept | ({"_FillValue": None} if coord.name in coord.dims else {})
    return with_sizes(with_named_axes(result, anomalies), anomalies.time.dim, anomalies.grid.dims)


def _still_true(attrs: Mapping[Any, Any]) -> dict[Any, Any]:
    return {
        key: value
        for key, value in attrs.items()
        if key not in _STALE and not str(key).startswith(_STALE_PREFIXES)
    }
