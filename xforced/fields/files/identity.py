"""What a file's attributes say of its run: the model, the member, the experiment and what that continues."""

import re
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import xarray as xr

from xforced.errors import InputError
from xforced.fields.axes import is_member_dim
from xforced.fields.metadata import DRIVING_MODEL, FORCING_INDICES, MODEL

type Attrs = Mapping[Any, Any]

VARIANT = re.compile(r"r\d+(?P<forcing>i\d+p\d+(f\d+)?)")
# For files that name no parent, or no experiment at all.
_SCENARIO = re.compile(r"(esm-)?(ssp\d{3}(-(over|lowNTCF(CH4)?))?|rcp\d{2}|scen7-[a-z]+)")
EXPERIMENT = re.compile(rf"(?<![A-Za-z0-9])(historical|esm-hist|{_SCENARIO.pattern})(?![A-Za-z0-9])")
# A control run has a calendar of its own, so what branches from it does not continue it.
_NO_PARENT = re.compile(r"control|spin-?up|^(no parent|none|n/a|)$", re.IGNORECASE)


def first_of(attrs: Attrs, *keys: str) -> str:
    """The first of these attributes that is set, or ""."""
    return next((str(attrs[key]).strip() for key in keys if key in attrs), "")


def experiment_of(attrs: Attrs, path: str = "") -> str:
    """The experiment that the attributes name, or else the last that the path does, or ""."""
    named = [found[0] for found in EXPERIMENT.finditer(path)]
    return first_of(attrs, "experiment_id", "driving_experiment_id") or "".join(named[-1:])


def parent_of(experiment: str, attrs: Attrs) -> str:
    """The experiment whose years come before this one's, or ""."""
    if not _NO_PARENT.search(declared := first_of(attrs, "parent_experiment_id")) and declared != experiment:
        return declared
    if _SCENARIO.fullmatch(experiment):
        return "esm-hist" if experiment.startswith("esm") else "historical"
    return ""


def member_of(attrs: Attrs) -> str:
    """The member's label, as intake-esm writes it, or ""."""
    label = first_of(attrs, "variant_label", "driving_variant_label", "driving_model_ensemble_member")
    if not label and "realization" in attrs:
        indices = (attrs.get(key, 1) for key in ("realization", "initialization_method", "physics_version"))
        label = "r{}i{}p{}".format(*indices)
    start = first_of(attrs, "sub_experiment_id")
    return f"{start}-{label}" if label and start not in ("", "none") else label


def parent_member_of(attrs: Attrs) -> str:
    """The member that this one branched from: its own label, unless it names another."""
    declared = VARIANT.fullmatch(first_of(attrs, "parent_variant_label", "parent_experiment_rip"))
    return declared[0] if declared else member_of(attrs)


def brand_of(attrs: Attrs) -> str:
    """CMIP7's suffix for how a variable is sampled, such as tavg-h2m-hxy-u, or ""."""
    return first_of(attrs, "branding_suffix") or first_of(attrs, "branded_variable").partition("_")[2]


def extreme_of(variable: xr.Variable) -> str:
    """Whether the cell methods make a variable a "maximum" or a "minimum" in time, or else ""."""
    found = re.search(r"time: (maximum|minimum)", str(variable.attrs.get("cell_methods", "")))
    return found[1] if found else ""


def domain_of(attrs: Attrs) -> str:
    """The part of the globe that a file covers, or ""."""
    return first_of(attrs, "domain_id", "CORDEX_domain", "region")


class Kind(NamedTuple):
    """What the members of one ensemble share. A part that nothing names is empty."""

    model: str
    experiment: str
    forcing: str
    """A CMIP label less its `r`, and any driving model."""

    @classmethod
    def of(cls, attrs: Attrs, member: str = "", experiment: str | None = None) -> Kind:
        variant = VARIANT.search(member)
        indices = [variant["forcing"]] if variant else [attrs[key] for key in FORCING_INDICES if key in attrs]
        return cls(
            first_of(attrs, *MODEL),
            experiment_of(attrs) if experiment is None else experiment,
            " ".join(map(str, [*indices, *(attrs[key] for key in DRIVING_MODEL if key in attrs)])),
        )


def variant_of(data: xr.DataArray | xr.Dataset, attrs: Attrs, file_name: str) -> str | None:
    """The CMIP member id of a run that came alone."""
    labels = [coord.values for coord in data.coords.values() if coord.size == 1]
    places = [*labels, attrs.get("variant_label"), file_name, member_of(attrs)]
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
