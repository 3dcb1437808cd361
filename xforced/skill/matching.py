"""Line up estimates made anywhere with the ensemble that scores them."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import xarray as xr

from xforced.errors import InputError
from xforced.fields import Field, anomalies, conversion_factor, is_member_dim, read_field
from xforced.fields.time.steps import YEAR
from xforced.results import POOLED_ATTR

type Estimates = xr.DataArray | xr.Dataset
MIN_SHARED_YEARS = 10


class Matched(NamedTuple):
    """Annual values on the members' own dimensions, with the record behind each estimate where known."""

    members: Field
    estimates: xr.DataArray
    stderr: xr.DataArray | None
    records: xr.DataArray | None = None


def match(members: Field, estimates: Estimates, member_dim: str) -> Matched:
    """Give the estimates the axes, units and member order of annual `members`, over the years both have."""
    if not isinstance(estimates, xr.DataArray | xr.Dataset):
        raise InputError(
            "Give the estimates as a DataArray or Dataset, or as a mapping from names to those. "
            f"Join a list of them with xr.concat(estimates, {member_dim!r})."
        )
    is_result = isinstance(estimates, xr.Dataset) and "forced_response" in estimates
    estimates = _with_member_name(estimates, member_dim, members.data)
    is_pooled = estimates.attrs.get("method") == "sn_patterns" or POOLED_ATTR in estimates.attrs
    if is_pooled and member_dim in estimates.dims:
        raise InputError(
            "With member_dim= or 'sn_patterns', one estimate comes from all its members, so they cannot "
            "score it. "
            "Select one of its copies, and score that against other members."
        )
    given = read_field(estimates, "forced_response" if is_result else None)
    members.grid.require_same(given.grid)
    annual = anomalies(given)
    assert members.time is not None and annual.time is not None and given.time is not None
    years, ours, theirs = np.intersect1d(members.time.years, annual.time.years, return_indices=True)
    if years.size < MIN_SHARED_YEARS:
        raise InputError(
            f"The ensemble and the estimates share {years.size} years, and scoring needs {MIN_SHARED_YEARS}. "
            "Check that both cover the same period."
        )

    shared = {annual.time.dim: _as_slice(theirs)}
    parts = {"forced": annual.data.isel(shared)}
    if is_result and "internal_variability" in estimates:
        record = given.data + estimates["internal_variability"]
        parts["record"] = anomalies(replace(given, data=record)).data.isel(shared)
    # A standard error holds only for its own time step and baseline.
    whole = f"{years[0]}-{years[-1]}"
    zero_line = given.data.attrs.get("reference_period", whole)
    comparable = np.array_equal(given.time.years, years) and zero_line == whole
    if is_result and "forced_stderr" in estimates and comparable:
        parts["stderr"] = estimates["forced_stderr"]
    old_dims, new_dims = (annual.time.dim, *given.grid.dims), (members.time.dim, *members.grid.dims)
    matched = xr.Dataset({name: _unlabelled(part, old_dims) for name, part in parts.items()})
    matched = matched.rename({old: new for old, new in zip(old_dims, new_dims, strict=True) if old != new})
    units = given.data.attrs.get("units"), members.data.attrs.get("units")
    if all(units) and (factor := conversion_factor(*map(str, units))) != 1:
        matched = matched * factor

    data = members.data.isel({members.time.dim: _as_slice(ours)})
    data, matched = _pair_members(data, matched, member_dim)
    time = members.time.resampled(years, YEAR)
    members = replace(members, data=data, time=time)
    return Matched(members, matched["forced"], matched.get("stderr"), matched.get("record"))


def _with_member_name(estimates: Estimates, dim: str, members: xr.DataArray) -> Estimates:
    """Call the estimates' member dimension, or the label that is left of it, as the ensemble does."""
    names = {*estimates.dims, *estimates.coords}
    own = [name for name in names - {*members.dims, *members.coords} if is_member_dim(estimates[name])]
    return estimates.rename({own[0]: dim}) if len(own) == 1 and dim not in names else estimates


def _as_slice(consecutive: np.ndarray) -> slice:
    return slice(consecutive[0], consecutive[-1] + 1)


def _unlabelled(array: xr.DataArray, dims: tuple[str, ...]) -> xr.DataArray:
    return array.drop_vars([name for name, coord in array.coords.items() if set(coord.dims) & set(dims)])


def _pair_members(members: xr.DataArray, estimates: xr.Dataset, dim: str) -> tuple[xr.DataArray, xr.Dataset]:
    if estimates.sizes.get(dim) == 1:
        estimates = estimates.squeeze(dim)
    if dim not in estimates.dims:
        return _against_the_rest(members, estimates, dim)
    if dim in members.indexes and dim in estimates.indexes:
        ours, theirs = members.indexes[dim], estimates.indexes[dim]
        if ours.equals(theirs):
            return members, estimates
        if ours.is_unique and theirs.is_unique and ours.isin(theirs).all():
            return members, estimates.sel({dim: ours})
    elif estimates.sizes[dim] == members.sizes[dim]:
        return members, estimates
    raise InputError(
        f"The estimates and the ensemble have different members along {dim!r}. "
        "Give one estimate for each member, with the same labels, or score one estimate at a time."
    )


def _against_the_rest(
    members: xr.DataArray, estimate: xr.Dataset, dim: str
) -> tuple[xr.DataArray, xr.Dataset]:
    """Repeat one estimate for each member that it was not made from."""
    if unknown := [str(other) for other in estimate.dims if other not in {*members.dims, "estimator"}]:
        raise InputError(
            f"The estimates have {', '.join(unknown)} but no {dim!r}. If that counts members, rename it to "
            f"{dim!r}. If it counts methods, rename it to 'estimator'."
        )
    if dim in estimate.coords:
        if dim not in members.coords:
            raise InputError(
                f"Label the ensemble's {dim!r}, so that the estimate's own member can be left out."
            )
        members = members.isel({dim: members[dim].values.astype(str) != str(estimate[dim].values)})
        if members.sizes[dim] < 2:
            raise InputError(
                "A single estimate needs two members besides its own. Give one from each member."
            )
        estimate = estimate.drop_vars(dim)
    estimate = estimate.drop_vars([name for name, coord in estimate.coords.items() if not coord.dims])
    return members, estimate.expand_dims({dim: members.sizes[dim]})
