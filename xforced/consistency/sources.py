"""Find the runs and the variables in what the user gave."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace

import xarray as xr

from xforced.errors import InputError
from xforced.fields import axes, is_member_dim

Runs = xr.DataArray | xr.Dataset | Sequence[xr.DataArray | xr.Dataset]


@dataclass(frozen=True, eq=False)
class Source:
    """One object that the user gave: an ensemble along `member_dim`, or a single run."""

    ds: xr.Dataset
    title: str
    member_dim: Hashable | None = None

    @property
    def run_names(self) -> list[str]:
        """What messages call each run."""
        if self.member_dim is None:
            return [self.title]
        return [f"{self.title} ({self.member_dim}={label})" for label in self.ds[self.member_dim].values]

    def without(self, runs: list[int]) -> list[xr.Dataset]:
        """What is left of it when these of its runs are left out."""
        kept = [run for run in range(len(self.run_names)) if run not in runs]
        return [self.ds if self.member_dim is None else self.ds.isel({self.member_dim: kept})] * bool(kept)

    @property
    def variables(self) -> list[Hashable]:
        """The numeric variables that may differ between runs, leaving out bounds and positions."""
        ds = self.ds
        labels = {axes.find_bounds(ds, name) for name in ds.variables} | set(self._positions)
        return [
            name
            for name, data in ds.data_vars.items()
            if name not in labels and data.dtype.kind in "fiub" and self.member_dim in (None, *data.dims)
        ]

    @property
    def spare_dims(self) -> list[Hashable]:
        """The dimensions that are neither time nor space."""
        ds = self.ds
        known = {dim for name in (axes.find_time(ds), *self._positions) if name for dim in ds[name].dims}
        used = {dim for name in self.variables for dim in ds[name].dims}
        return [dim for dim in ds.dims if dim in used - known and not axes.is_vertical(ds[dim])]

    @property
    def _positions(self) -> list[Hashable | None]:
        return [axes.find_horizontal(self.ds, self.ds.dims, axis) for axis in ("latitude", "longitude")]


def find_runs(
    test_runs: Runs, trusted_runs: Runs, variable: str | Sequence[str] | None, member_dim: Hashable | None
) -> tuple[list[Source], list[Source], list[Hashable]]:
    """The sources of the test runs and of the trusted runs, and the variables to compare."""
    sides = [
        [runs] if isinstance(runs, xr.DataArray | xr.Dataset) else runs for runs in (test_runs, trusted_runs)
    ]
    if not all(isinstance(side, Sequence) and side for side in sides) or not all(
        isinstance(obj, xr.DataArray | xr.Dataset) for side in sides for obj in side
    ):
        raise InputError("Give each set of runs as a DataArray, a Dataset, or a list of them.")
    names: list[Hashable] = [variable] if isinstance(variable, str) else list(dict.fromkeys(variable or ()))
    arrays = [obj for side in sides for obj in side if isinstance(obj, xr.DataArray)]
    if arrays and not names:
        names = [next((array.name for array in reversed(arrays) if array.name is not None), "field")]
    if arrays and len(names) > 1:
        raise InputError(f"A DataArray holds one variable, not all of {names}. Pass Datasets.")
    test, trusted = (
        [
            _with_members(_source(obj, names, role, index, len(side)), member_dim)
            for index, obj in enumerate(side)
        ]
        for role, side in zip(("test", "trusted"), sides, strict=True)
    )
    if member_dim is not None and not any(member_dim in {*s.ds.dims, *s.ds.coords} for s in test + trusted):
        raise InputError(f"member_dim={member_dim!r} is not among the dimensions {list(trusted[0].ds.dims)}.")
    if len(trusted) == 1 and trusted[0].member_dim is None:
        spare = trusted[0].spare_dims
        if len(spare) != 1 or member_dim is not None:
            raise InputError(
                f"No dimension of the trusted runs, {list(trusted[0].ds.dims)}, is known to count them. "
                "Name it with member_dim=, or stack the runs with xr.concat(runs, 'member')."
            )
        trusted = [replace(trusted[0], member_dim=spare[0])]
        test = [_with_members(source, source.member_dim or spare[0]) for source in test]
    if empty := [source.title for source in test + trusted if not source.run_names]:
        raise InputError(f"There are no runs in {empty[0]}. Check the selection that made them.")
    return test, trusted, _shared_variables(test + trusted, names)


def _source(
    obj: xr.DataArray | xr.Dataset, names: list[Hashable], role: str, index: int, count: int
) -> Source:
    title = f"the {role} runs" if count == 1 else obj.encoding.get("source", f"{role}_runs[{index}]")
    return Source(obj.to_dataset(name=names[0]) if isinstance(obj, xr.DataArray) else obj, title)


def _with_members(source: Source, member_dim: Hashable | None) -> Source:
    ds = source.ds
    if member_dim in ds.dims:
        return replace(source, member_dim=member_dim)
    named = [dim for dim in ds.dims if is_member_dim(ds[dim])]
    if len(named) > 1:
        raise InputError(f"Any of {named} could count {source.title}. Pass member_dim=.")
    return replace(source, member_dim=named[0]) if named else source


def _shared_variables(sources: list[Source], chosen: list[Hashable]) -> list[Hashable]:
    found = [source.variables for source in sources]
    # A single run cannot show that a variable is fixed, but an ensemble that holds one copy of it does.
    fixed = {
        name for s, own in zip(sources, found, strict=True) for name in s.ds.variables if name not in own
    }
    names = chosen or list(dict.fromkeys(name for own in found for name in own if name not in fixed))
    if not names:
        raise InputError("The runs hold no numeric variable with a value for each run. Pass the fields too.")
    for source, own in zip(sources, found, strict=True):
        if missing := [name for name in names if name not in own]:
            raise InputError(
                f"There are no values of {missing} for each of {source.title}, only of {own}. "
                "Rename them, or choose the variables to compare with variable=."
            )
    return names
