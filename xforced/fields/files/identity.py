"""Which member a run is, and which runs share one forced response."""

import re
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import xarray as xr

from xforced.errors import InputError
from xforced.fields.axes import is_member_dim
from xforced.fields.metadata import DRIVING_MODEL, FORCING_INDICES, IDENTITY, MEMBER, MODEL

VARIANT = re.compile(r"r\d+(?P<forcing>i\d+p\d+(f\d+)?)")
RUN_FACETS = (*IDENTITY, "sub_experiment_id")


class Kind(NamedTuple):
    """What the members of one ensemble share. A part that nothing names is empty."""

    model: str
    experiment: str
    forcing: str
    """A CMIP label less its `r`, and any driving model."""

    @classmethod
    def of(cls, attrs: Mapping[Any, Any], member: str = "", experiment: str | None = None) -> Kind:
        variant = VARIANT.search(member)
        indices = [variant["forcing"]] if variant else [attrs[key] for key in FORCING_INDICES if key in attrs]
        return cls(
            next((str(attrs[key]) for key in MODEL if attrs.get(key)), ""),
            str(attrs.get("experiment_id", "")) if experiment is None else experiment,
            " ".join(map(str, [*indices, *(attrs[key] for key in DRIVING_MODEL if key in attrs)])),
        )


def simulation_of(attrs: Mapping[Any, Any]) -> tuple[str, ...] | None:
    """What all the files of one member share, if their attributes name it."""
    is_named = all(any(key in attrs for key in keys) for keys in (MODEL, MEMBER, ["experiment_id"]))
    return tuple(str(attrs.get(key)) for key in RUN_FACETS) if is_named else None


def variant_of(data: xr.DataArray | xr.Dataset, attrs: Mapping[Any, Any], file_name: str) -> str | None:
    """The CMIP member id of a run that came alone."""
    labels = [coord.values for coord in data.coords.values() if coord.size == 1]
    cmip5 = [attrs.get(key) for key in ("realization", "initialization_method", "physics_version")]
    places = [*labels, attrs.get("variant_label"), file_name, "r{}i{}p{}".format(*cmip5)]
    found = VARIANT.search(" ".join(map(str, places)))
    return found[0] if found else None


def kinds_in(ds: xr.Dataset, file_name: str, experiment: str | None = None) -> set[Kind]:
    """The kinds of the one run or the stacked members in a file."""
    stacked = [str(label) for dim in ds.dims if is_member_dim(ds[dim]) for label in ds[dim].values]
    members = stacked if any(map(VARIANT.search, stacked)) else [variant_of(ds, ds.attrs, file_name) or ""]
    return {Kind.of(ds.attrs, member, experiment) for member in members}


def require_one_kind(kinds: Iterable[Kind], who: str) -> None:
    """Refuse runs whose forced responses differ, which would be taken for internal variability."""
    if len(found := {" ".join(filter(None, kind)) for kind in kinds} - {""}) > 1:
        raise InputError(
            f"{who} must share a model and an experiment, and their physics, forcing and initialisation "
            f"indices, but these are {sorted(found)}. Pass those of one."
        )
