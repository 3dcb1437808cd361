"""Split what a user passes into runs, sort those into ensembles, and continue each with its scenario."""

import os
import warnings
import zlib
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr
from dask.base import tokenize

from xforced.errors import InputError
from xforced.fields import Field, Quantity, find_member_dim, identify_quantity, open_run, read_field
from xforced.fields.axes import field_names
from xforced.fields.files.catalogue import Header, headers_of, holding, read_catalogue, require_readable
from xforced.fields.files.identity import EXPERIMENT, Kind, brand_of, parent_of, variant_of
from xforced.fields.files.runs import find_files

type Given = xr.DataArray | xr.Dataset | str | os.PathLike[str]
type Runs = Given | Sequence[Given] | Mapping[str, Given]
type Members = dict[str, list[MemberRun]]


@dataclass(frozen=True, eq=False)
class MemberRun:
    """One member over some years, not yet read.

    `container` names the array or file that it is a member of, and is empty for a run that came alone.
    """

    data: xr.Dataset
    quantity: Quantity
    member: str
    kind: Kind
    parent_experiment: str
    brand: str
    container: str
    label: str
    path: Path | None

    def token(self) -> str:
        """Changes when the values do."""
        if self.path is None:
            # Hashing a fresh view keeps the values that it reads from staying in memory.
            return tokenize(self.data.isel(dict.fromkeys(self.data.dims, slice(None))))
        files = sorted(self.path.rglob("*")) if self.path.is_dir() else [self.path]
        stamps = [(file.stat().st_size, file.stat().st_mtime_ns) for file in files]
        return tokenize(self.label, stamps, field_names(self.data))


def read_runs(
    source: Runs, label: str, variable: Hashable | None, member_dim: str | None
) -> Iterator[MemberRun]:
    """The runs in an xarray object, a file, store, folder or glob, or a list or mapping of those."""
    if isinstance(source, Mapping | list | tuple) and not isinstance(source, xr.Dataset):
        for key, item in source.items() if isinstance(source, Mapping) else enumerate(source):
            yield from read_runs(item, f"{label}[{key}]", variable, member_dim)
        return
    if not isinstance(source, xr.DataArray | xr.Dataset | str | os.PathLike):
        raise InputError(f"{label} is a {type(source).__name__}. Give a DataArray, a Dataset or a path.")
    if isinstance(source, xr.DataArray | xr.Dataset):
        with _naming(label):
            yield from _split(source, label, None, variable, member_dim)
        return
    try:
        paths, name = find_files(source), None if variable is None else str(variable)
    except FileNotFoundError as error:
        raise InputError(f"{label}: {error} Check the path.") from None
    for header in headers_of(holding(require_readable(read_catalogue(paths, name)), name)):
        with _naming(str(header.path)), open_run(header.path) as opened:
            yield from _split(opened, str(header.path), header, variable, member_dim)


@contextmanager
def _naming(label: str) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"{label}: {error}") from None


def _split(
    obj: xr.DataArray | xr.Dataset,
    label: str,
    piece: Header | None,
    variable: Hashable | None,
    member_dim: str | None,
) -> Iterator[MemberRun]:
    field = read_field(obj, variable)
    dim, singletons = _member_dim(field, member_dim)
    if isinstance(obj, xr.DataArray):
        dataset = obj.to_dataset(name=obj.name or "field")
    else:
        dataset = obj.drop_vars([name for name in field_names(obj) if name != field.data.name])
    attrs = {**field.data.attrs, **obj.attrs}
    # What the files of one run have in common, whatever their dates and experiment.
    stem = EXPERIMENT.sub("", piece.undated) if piece else label
    members = (
        map(str, field.data[dim].values) if dim else [variant_of(field.data, attrs, Path(stem).name) or stem]
    )
    for index, member in enumerate(members):
        data = dataset.isel(dict.fromkeys(singletons, 0) | ({dim: index} if dim else {}), drop=True)
        data = data.drop_attrs(deep=False)
        data.set_close(obj.close if piece else None)
        yield MemberRun(
            data,
            identify_quantity(field.data),
            member,
            kind := Kind.of(attrs, member, piece.experiment_id if piece else None),
            parent_of(kind.experiment, attrs),
            brand_of(attrs),
            container=stem if dim else "",
            label=f"{label} ({member})" if dim else label,
            path=piece.path if piece else None,
        )


def _member_dim(field: Field, member_dim: str | None) -> tuple[str | None, list[Hashable]]:
    """The dimension of the members, if there are several, and the dimensions of length one."""
    if field.time is None:
        raise InputError("It has no time axis. Pass a time series.")
    others = {d: size for d, size in field.data.sizes.items() if d not in (field.time.dim, *field.grid.dims)}
    if 0 in others.values():
        raise InputError("It is empty. Check the selection.")
    many = [dim for dim, size in others.items() if size > 1]
    dim = find_member_dim(field, member_dim) if many else None
    if extra := [other for other in many if other != dim]:
        raise InputError(f"It has the dimensions {extra} besides members. Pass each slice as an ensemble.")
    return dim, [other for other in others if other != dim]


@dataclass(frozen=True, eq=False)
class Ensemble:
    """Runs of one climate model under one forcing, for data whose attributes do not say so.

    Args:
        runs: A DataArray or Dataset with a member dimension, a path or glob, or a list of those.
        scenario: Runs that continue them, in the same forms. They are matched by member id.
        model: The climate model's name. Models weigh equally, and are held out whole.
        variable: The field's name, where files hold several.
        member_dim: The dimension of the members, if it cannot be told by its name.
    """

    runs: Runs
    scenario: Runs | None = None
    model: str | None = None
    variable: Hashable | None = None
    member_dim: str | None = None


type Ensembles = Runs | Ensemble | Sequence[Runs | Ensemble] | Mapping[str, Runs | Ensemble]


@dataclass(frozen=True, eq=False)
class Joined:
    """An ensemble whose members each list the pieces of their record."""

    name: str
    model: str
    members: Members


def gather(
    sources: Ensembles,
    role: str,
    variable: Hashable | None = None,
    member_dim: str | None = None,
    seed: int = 0,
) -> list[Joined]:
    """The ensembles in `sources`. Runs whose attributes name one model and experiment go together."""
    if not isinstance(sources, Mapping):
        listed: Sequence[Any] = sources if isinstance(sources, list | tuple) else [sources]
        sources = {f"{role} {number}": source for number, source in enumerate(listed, 1)}
    ensembles = []
    groups: dict[Kind, list[MemberRun]] = defaultdict(list)
    for label, source in sources.items():
        if isinstance(source, Ensemble):
            ensembles += _as_given(source, str(label), variable, member_dim, seed)
            continue
        for run in read_runs(source, str(label), variable, member_dim):
            unnamed = run.container or str(label)
            groups[Kind(run.kind.model or unnamed, run.kind.experiment or unnamed, run.kind.forcing)].append(
                run
            )

    if len(brands := {run.brand for runs in groups.values() for run in runs} - {""}) > 1:
        raise InputError(f"The runs are of several branded variables, {sorted(brands)}. Pass those of one.")
    parents = {key: _parent(key, groups) for key in groups}
    for (model, experiment, forcing), runs in groups.items():
        siblings = [key for key in groups if key[0] == model]
        if (model, experiment, forcing) in parents.values():
            continue
        # Names are saved in the model, which may be shared, so they leave out the user's folders.
        name = " ".join(dict.fromkeys(Path(part).name for part in (model, experiment)))
        is_split = sum(e == experiment for _, e, _ in siblings) > 1
        name += f" {forcing}" * is_split
        if parent := parents[Kind(model, experiment, forcing)]:
            members = _continued(groups[parent], runs, name, seed)
        else:
            members = _by_member(runs)
        ensembles += _unless_alone(Joined(name, model, members), is_split)

    if not ensembles:
        raise InputError(f"No {role} was given. Pass at least one, with two or more members.")
    if lone := [ensemble.name for ensemble in ensembles if len(ensemble.members) < 2]:
        raise InputError(
            f"Only one member was found in: {', '.join(lone)}. Training sets members against each other, so "
            "leave those out, or put the runs of one ensemble together with xforced.train.Ensemble([...])."
        )
    return ensembles


def _parent(key: Kind, groups: Mapping[Kind, list[MemberRun]]) -> Kind | None:
    """The ensemble that this one continues. A branch of a scenario continues what that scenario does."""
    name = groups[key][0].parent_experiment
    parent = key._replace(experiment=parent_of(name, {}) or name)
    return parent if parent in groups else None


def _unless_alone(ensemble: Joined, is_split: bool) -> list[Joined]:
    """An archive often has one run of some other physics or forcing beside a model's ensemble."""
    if is_split and len(ensemble.members) < 2:
        warnings.warn(f"{ensemble.name} is left out: no other member shares its forcing.", stacklevel=2)
        return []
    return [ensemble]


def _as_given(given: Ensemble, label: str, variable: Any, member_dim: str | None, seed: int) -> list[Joined]:
    def read(source: Runs, label: str) -> list[MemberRun]:
        return list(read_runs(source, label, given.variable or variable, given.member_dim or member_dim))

    runs, future = (
        read(given.runs, label),
        None if given.scenario is None else read(given.scenario, f"{label} scenario"),
    )
    model = given.model or next((run.kind.model for run in runs if run.kind.model), label)
    forcings, ensembles = dict.fromkeys(run.kind.forcing for run in runs), []
    is_split = len(forcings) > 1
    for forcing in forcings or [""]:
        name, own = model + f" {forcing}" * is_split, [run for run in runs if run.kind.forcing == forcing]
        later = [run for run in future or () if run.kind.forcing == forcing or not is_split]
        members = _continued(own, later, name, seed) if later else _by_member(own)
        ensembles += _unless_alone(Joined(name, model, members), is_split)
    return ensembles


def _by_member(runs: Iterable[MemberRun]) -> Members:
    members = defaultdict(list)
    for run in runs:
        members[run.member].append(run)
    return dict(sorted(members.items()))


def _continued(historical: list[MemberRun], scenario: list[MemberRun], name: str, seed: int) -> Members:
    """A member with no scenario run borrows one. Every run is lent once before any is lent twice."""
    past, future = _by_member(historical), _by_member(scenario)
    if not past.keys() & future.keys():
        raise InputError(
            f"{name}: no member id of the historical runs ({', '.join(list(past)[:3])}) is among the "
            f"scenario's ({', '.join(list(future)[:3])}). Give both the same member labels."
        )
    orphans = [member for member in past if member not in future]
    lenders = np.random.default_rng([seed, zlib.crc32(name.encode())]).permutation(list(future))
    lent = {member: future[lenders[index % len(lenders)]] for index, member in enumerate(orphans)}
    return {member: past.get(member, []) + runs for member, runs in sorted((future | lent).items())}
