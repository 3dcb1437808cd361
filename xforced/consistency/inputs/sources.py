"""Find the runs and the variables in what the user gave."""

import os
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property

import pandas as pd
import xarray as xr

from xforced.consistency.inputs.files import RunFiles, runs_at
from xforced.consistency.inputs.layout import RunLayout
from xforced.errors import InputError
from xforced.fields import axes, expand_paths, is_member_dim
from xforced.fields.field import as_plain_numbers, merge_expver

NUMERIC = "fiub"
type Given = xr.DataArray | xr.Dataset | pd.DataFrame | str | os.PathLike
_GIVEN = (xr.DataArray, xr.Dataset, pd.DataFrame, str, os.PathLike)
type Runs = Given | Sequence[Given]


@dataclass(frozen=True, eq=False)
class Source:
    """One object or file that the user gave: an ensemble along `member_dim`, or a single run."""

    ds: xr.Dataset
    title: str
    member_dim: Hashable | None = None
    files: RunFiles | None = None
    _layouts: dict[Hashable, RunLayout] = field(default_factory=dict, init=False)

    @property
    def run_names(self) -> list[str]:
        """What messages call each run."""
        if self.member_dim is None:
            return [self.title]
        return [f"{self.title} ({self.member_dim}={label})" for label in self.ds[self.member_dim].values]

    @cached_property
    def variables(self) -> list[Hashable]:
        """The numeric variables that may differ between runs, leaving out bounds and positions."""
        ds = self.ds
        labels = {axes.find_bounds(ds, name) for name in ds.variables} | {*self._positions, *ds.coords}
        return [name for name in ds.variables if name not in labels and self.has(name)]

    def has(self, name: Hashable) -> bool:
        """Whether there are numbers of this name for each run."""
        variable = self.ds.variables.get(name)
        return (
            variable is not None
            and variable.dtype.kind in NUMERIC
            and self.member_dim in (None, *variable.dims)
        )

    def require(self, names: Sequence[Hashable]) -> None:
        """Raise `InputError` unless there are runs, and each has these variables."""
        if self.ds.sizes.get(self.member_dim) == 0:
            raise InputError(f"There are no runs in {self.title}. Check the selection that made them.")
        if missing := [name for name in names if not self.has(name)]:
            raise InputError(
                f"There are no values of {missing} for each of {self.title}, only of {self.variables}. "
                "Rename them, or choose what to compare with variable= or exclude=."
            )

    def layout(self, name: Hashable, likely: RunLayout | None = None) -> RunLayout:
        """The axes of a variable, which are `likely` to be those of another run."""
        variable = self.ds.variables[name]
        key = (variable.dims, variable.encoding.get("coordinates") or variable.attrs.get("coordinates"))
        if key not in self._layouts:
            known = likely if likely and likely.describes(self.ds, name) else None
            self._layouts[key] = known or RunLayout(self.ds, name, self.member_dim)
        return self._layouts[key]

    def units(self, name: Hashable) -> str:
        return str(self.ds.variables[name].attrs.get("units", ""))

    @property
    def spare_dims(self) -> list[Hashable]:
        """The dimensions that are neither time nor space."""
        ds = self.ds
        known = {dim for name in (axes.find_time(ds), *self._positions) if name for dim in ds[name].dims}
        used = {dim for name in self.variables for dim in ds.variables[name].dims}
        return [dim for dim in ds.dims if dim in used - known and not axes.is_vertical(ds[dim])]

    @property
    def _positions(self) -> list[Hashable | None]:
        return [axes.find_horizontal(self.ds, self.ds.dims, axis) for axis in ("latitude", "longitude")]


@dataclass(frozen=True)
class Opener:
    """How every object and file becomes a `Source`.

    Attributes:
        array_name: What to call a DataArray's variable.
        member_dim: The dimension that counts the runs, if its name does not show it.
        step: The index of the only time step to keep.
        reduce: Applied last, to turn a run into what the other side holds.
    """

    array_name: Hashable
    member_dim: Hashable | None = None
    step: int | None = None
    reduce: Callable[[Source], Source] | None = None

    @contextmanager
    def open(self, files: RunFiles) -> Iterator[Source]:
        with files.open() as opened:
            yield self._source(opened, str(files.path), files)

    def side(self, given: list[Given], role: str, stack: ExitStack) -> list[Source | RunFiles]:
        """The test or trusted runs. Files after the first are left closed; `stack` closes that one."""
        side: list[Source | RunFiles] = []
        for index, obj in enumerate(given):
            if isinstance(obj, str | os.PathLike):
                side += [runs for path in expand_paths(obj) for runs in runs_at(path)]
                continue
            named = {} if isinstance(obj, pd.DataFrame) else obj.encoding
            title = f"the {role} runs" if len(given) == 1 else named.get("source", f"{role}_runs[{index}]")
            side.append(self._source(obj, title))
        if isinstance(side[0], RunFiles):
            side[0] = stack.enter_context(self.open(side[0]))
        return side

    def _source(
        self, obj: xr.DataArray | xr.Dataset | pd.DataFrame, title: str, files: RunFiles | None = None
    ) -> Source:
        if isinstance(obj, pd.DataFrame):
            ds = _from_table(obj, title)
        else:
            ds = obj.to_dataset(name=self.array_name) if isinstance(obj, xr.DataArray) else obj
        if files is None:
            ds = as_plain_numbers(ds, list(ds.data_vars))
            ds = ds.map(merge_expver, keep_attrs=True) if "expver" in ds.dims else ds
        if self.step is not None and (time := axes.find_time(ds)):
            (dim,) = ds[time].dims
            if not -ds.sizes[dim] <= self.step < ds.sizes[dim]:
                raise InputError(f"There is no step {self.step} in {title}, of {ds.sizes[dim]} from 0.")
            ds = ds.isel({dim: slice(self.step, self.step + 1 or None)})
        named = (
            [self.member_dim] if self.member_dim in ds.dims else [d for d in ds.dims if is_member_dim(ds[d])]
        )
        if len(named) > 1:
            raise InputError(f"Any of {named} could count {title}. Pass member_dim=.")
        source = Source(ds, title, next(iter(named), None), files)
        return self.reduce(source) if self.reduce else source


def _from_table(table: pd.DataFrame, title: str) -> xr.Dataset:
    """Rows are runs. A column that names or numbers them is no variable."""
    table, columns = table.dropna(how="all"), {}
    for label, cells in table.items():
        name, numbers = str(label).strip(), pd.to_numeric(cells, errors="coerce")
        if name.startswith("Unnamed") or is_member_dim(xr.DataArray(name=name)) or numbers.isna().all():
            continue
        if (bad := numbers.isna().to_numpy()).any():
            raise InputError(
                f"{name!r} is {cells.iloc[bad.argmax()]!r} in row {bad.argmax() + 1} of {title}. "
                "Make it a plain number, or leave out that run."
            )
        columns[name] = ("member", numbers.to_numpy())
    if not columns:
        raise InputError(
            f"There is no column of numbers in {title}. A CSV file needs commas, and one row of names."
        )
    return xr.Dataset(columns)


def listed(runs: Runs) -> list[Given]:
    """What the user gave for one side, as a list."""
    given = [runs] if isinstance(runs, _GIVEN) else runs
    if not (isinstance(given, Sequence) and given and all(isinstance(obj, _GIVEN) for obj in given)):
        raise InputError(
            "Give each set of runs as a DataArray, a Dataset, a DataFrame, a path or a list of them."
        )
    return list(given)


def as_names(names: str | Sequence[str] | None) -> list[Hashable]:
    return [names] if isinstance(names, str) else list(dict.fromkeys(names or ()))


def with_arrays_named(given: list[Given], chosen: list[Hashable]) -> list[Hashable]:
    """The chosen variables or, if some run is a DataArray, the one name that all of those take."""
    arrays = [obj for obj in given if isinstance(obj, xr.DataArray)]
    if arrays and len(chosen) > 1:
        raise InputError(f"A DataArray holds one variable, not all of {chosen}. Pass Datasets.")
    if arrays and not chosen:
        return [next((array.name for array in reversed(arrays) if array.name is not None), "field")]
    return chosen


def as_ensemble(source: Source, member_dim: Hashable | None) -> Source:
    """A lone trusted source, whose runs lie along its one spare dimension if no name shows another."""
    if source.member_dim is not None:
        return source
    if len(spare := source.spare_dims) != 1 or member_dim is not None:
        raise InputError(
            f"No dimension of the trusted runs, {list(source.ds.dims)}, is known to count them. "
            "Name it with member_dim=, or stack the runs with xr.concat(runs, 'member')."
        )
    return replace(source, member_dim=spare[0])


def shared_variables(sources: list[Source]) -> list[Hashable]:
    """Every variable that may differ between these runs."""
    # A single run cannot show that a variable is fixed, but an ensemble that holds one copy of it does.
    fixed = {
        name
        for source in sources
        for name in source.ds.variables.keys() - source.variables
        if source.ds.variables[name].dtype.kind in NUMERIC
    }
    return list(dict.fromkeys(name for source in sources for name in source.variables if name not in fixed))


def without(names: list[Hashable], exclude: list[Hashable]) -> list[Hashable]:
    """The names that are left to compare. An excluded one need not exist, as lists outlive their models."""
    if not (kept := [name for name in names if name not in exclude]):
        raise InputError(
            "No numeric variable with a value for each run is left to compare. Pass the fields too."
        )
    return kept
