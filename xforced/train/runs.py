"""Split whatever a user passes into single runs, each labelled with its model, experiment and member."""

import os
from collections.abc import Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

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
