"""Line up estimates made anywhere with the ensemble that scores them, and refuse any that have seen it."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import xarray as xr

from xforced.errors import InputError
from xforced.fields import Field, anomalies, conversion_factor, is_member_dim, read_field
from xforced.fields.time.periods import span
from xforced.fields.time.steps import MONTH, TimeStep
from xforced.results import POOLED_ATTR

type Estimates = xr.DataArray | xr.Dataset
MIN_SHARED_YEARS = 10  # arbitrary, as are the next two
IMPOSSIBLE_DEVIATIONS = 8
SAMPLED_CELLS = 100


class Matched(NamedTuple):
    """Anomalies on the members' own dimensions, with the record behind each estimate where known."""

    members: Field
    estimates: xr.DataArray
    stderr: xr.DataArray | None
    records: xr.DataArray | None = None


def match(members: Field, estimates: Estimates, member_dim: str, step: TimeStep) -> Matched:
    """Give the estimates the axes, units and member order of `members`, over the years that both have.

    The members are anomalies at `step` already.
    """
    is_result = isinstance(estimates, xr.Dataset) and "forced_response" in estimates
    estimates = _with_member_name(estimates, member_dim, members.data)
    is_pooled = estimates.attrs.get("method") == "sn_patterns" or POOLED_ATTR in estimates.attrs
    if is_pooled and member_dim in estimates.dims:
        raise InputError(
            "With member_dim= or 'sn_patterns', one estimate comes from all its members, so they cannot "
            "score it. Select one of its copies, and score that against other members."
        )
    given = read_estimate(estimates)
    stepped = anomalies(given, step=step)
    assert members.time is not None and stepped.time is not None and given.time is not None
    years = np.intersect1d(members.time.years, stepped.time.years)
    if years.size < MIN_SHARED_YEARS:
        raise InputError(
            f"The ensemble and the estimates share {years.size} years, and scoring needs {MIN_SHARED_YEARS}. "
            "Check that both cover the same period."
        )

    parts = {"forced": on_axes_of(members, stepped)}
    if is_result and "internal_variability" in estimates and step != MONTH:
        record = given.data.copy(data=(given.data + estimates["internal_variability"]).data)
        parts["record"] = on_axes_of(members, anomalies(replace(given, data=record), step=step))
    # A standard error holds only for its own time step and baseline.
    whole = span((years[0], years[-1]))
    baseline = given.data.attrs.get("reference_period", given.data.attrs.get("record_period", whole))
    is_comparable = np.array_equal(given.time.years, years) and baseline == whole
    if is_result and "forced_stderr" in estimates and is_comparable:
        parts["stderr"] = on_axes_of(members, replace(stepped, data=estimates["forced_stderr"]))

    data = members.data.isel({members.time.dim: _steps_in(members.time.years, years)})
    data, matched = _pair_members(data, xr.Dataset(parts), member_dim)
    members = replace(members, data=data, time=members.time.resampled(years, step))
    return Matched(members, matched["forced"], matched.get("stderr"), matched.get("record"))


def read_estimate(estimates: Estimates) -> Field:
    """The forced response of a result, or else the only field."""
    if not isinstance(estimates, xr.DataArray | xr.Dataset):
        raise InputError(
            "Give the estimates as a DataArray or Dataset, or as a mapping from names to those. "
            "Join a list of them along the members' dimension with xr.concat."
        )
    is_result = isinstance(estimates, xr.Dataset) and "forced_response" in estimates
    return read_field(estimates, "forced_response" if is_result else None)


def on_axes_of(record: Field, other: Field) -> xr.DataArray:
    """Another field in the record's years and units, along its dimensions but without their labels.

    Both are anomalies at one time step. They must have the same grid.
    """
    assert record.time is not None and other.time is not None
    if record.grid.dims or other.grid.dims:
        record.grid.require_same(other.grid)
    old, new = ((each.time.dim, *each.grid.dims) for each in (other, record))  # type: ignore[union-attr]
    data = other.data.isel({other.time.dim: _steps_in(other.time.years, record.time.years)})
    data = data.drop_vars([name for name, coord in data.coords.items() if set(coord.dims) & set(old)])
    data = data.rename({one: another for one, another in zip(old, new, strict=True) if one != another})
    units = other.data.attrs.get("units"), record.data.attrs.get("units")
    factor = conversion_factor(*map(str, units)) if all(units) else 1
    return data if factor == 1 else data * factor


def _steps_in(years: np.ndarray, wanted: np.ndarray) -> slice:
    return slice(years.searchsorted(wanted[0]), years.searchsorted(wanted[-1], "right"))


def _with_member_name(estimates: Estimates, dim: str, members: xr.DataArray) -> Estimates:
    """Call the estimates' member dimension, or the label that is left of it, as the ensemble does."""
    names = {*estimates.dims, *estimates.coords}
    own = [name for name in names - {*members.dims, *members.coords} if is_member_dim(estimates[name])]
    return estimates.rename({own[0]: dim}) if len(own) == 1 and dim not in names else estimates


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


def require_own_records(members: np.ndarray, records: np.ndarray) -> None:
    """Raise `InputError` if the record behind an estimate is another of the members, or a mean of some.

    Both are shaped (member, year, cell), with any baseline.
    """
    n = len(members)
    cells = np.flatnonzero(np.isfinite(members[0] + records[0]).any(axis=0))
    cells = cells[:: cells.size // SAMPLED_CELLS + 1]
    steps = np.diff([members[..., cells], records[..., cells]], axis=2).reshape(2, n, -1).astype(float)
    ours, theirs = steps[..., np.isfinite(steps).all(axis=(0, 1))]
    if ours.shape[1] < 2 * n:  # so few values would fit any record
        return
    shares = np.linalg.lstsq(ours.T, theirs.T)[0].T
    exact = np.square(theirs - shares @ ours).sum(axis=1) < 1e-3 * ours.var(axis=0).sum() / n
    seen = exact[:, None] & (shares > 0.5 / n) & ~np.eye(n, dtype=bool)
    if positions := np.flatnonzero(seen.any(axis=0)).tolist():
        raise InputError(
            f"An estimate was made from the members at positions {positions}, so they cannot score it. "
            "Leave them out of the ensemble, or give members and estimates the same labels."
        )


def require_possible(scores: dict[str, np.ndarray], weights: np.ndarray) -> None:
    """Raise `InputError` if the largest region's squared error is more negative than chance can make it."""
    region = np.argmax(weights.sum(axis=1) * scores["coverage"])
    error, stderr, from_mean, noise = (
        scores[name][region]
        for name in ("error_squared", "error_squared_stderr", "rmse_paper", "internal_variance")
    )
    if error < -IMPOSSIBLE_DEVIATIONS * stderr or from_mean**2 < 1e-6 * noise:
        raise InputError(
            "The estimates lie closer to the other members than the truth could, so they have seen those "
            "members. Score estimates that were each made from one member alone."
        )
