"""Open runs in one form, and account for every variable, row and column in them."""

import re
from collections.abc import Collection, Hashable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from itertools import filterfalse
from pathlib import Path

import numpy as np
import pandas as pd
import xarray as xr
lazy import netCDF4

from xforced.consistency.files import Source, files_of, outline
from xforced.consistency.layout import RUN, WEIGHTS
from xforced.errors import InputError
from xforced.fields import axes, is_member_dim, open_run
from xforced.fields.field import as_plain_numbers, merge_expver
from xforced.fields.files.identity import kinds_in
from xforced.fields.files.tables import is_table, read_table
from xforced.fields.values.possible import VALID_ATTRS

NUMERIC = "fiub"
SMALL_FILE_BYTES = 2**26  # of the values read; up to about here, decoding their file takes longer
_TO_DECODE = {"scale_factor", "add_offset", "_Unsigned", "dtype", *VALID_ATTRS}
LABELS_THE_RUNS = "it only labels the runs"
FEWEST_TO_SEE_A_COUNT = 10  # fewer distinct values may be evenly spaced by chance
_LABEL_NAME = re.compile(
    r"unnamed: \d+|(.*[_ .-])?(id|seed|run|member|case|name)"
    r"|((run|member|case|ens)[_ .-]?)?(id|index|idx|number|nr|#)|(run|member|case|ens)[_ .-]?(no|num)"
)


@dataclass(frozen=True)
class Selection:
    """What to read of every run, as in `consistency_test`. A DataArray takes the name `array_name`."""

    variables: tuple[str, ...] = ()
    exclude: tuple[str, ...] = ()
    member_dim: Hashable | None = None
    step: int | None = None
    array_name: str = "field"

    def wants(self, name: Hashable) -> bool:
        """An excluded variable need not exist, as lists outlive their models."""
        return name not in self.exclude and (not self.variables or name in self.variables)


def as_names(names: str | Sequence[str] | None) -> tuple[str, ...]:
    return (names,) if isinstance(names, str) else tuple(dict.fromkeys(names or ()))


@contextmanager
def open_runs(source: Source, selection: Selection, is_ensemble: bool = False) -> Iterator[xr.Dataset]:
    """A source with its runs along `RUN`, which names them. A variable that lacks it is the same in each.

    The `encoding` holds its `title`, `member_dim` and `variables`, the `kinds` of its members, and what is
    `not_tested`. If it `is_ensemble`, any dimension that is neither time nor space may count the runs.
    """
    title, obj = source
    not_tested: dict[str, str] = {}
    with ExitStack() as stack:
        if isinstance(obj, list) and is_table(obj[0][0]):
            obj = _whole_table(obj[0][0])
        if isinstance(obj, list):
            ds = _merged([stack.enter_context(open_run(pieces, chunked=False)) for pieces in obj], title)
        elif isinstance(obj, pd.DataFrame):
            ds = _from_table(obj, title, selection)
        else:
            ds = obj.to_dataset(name=selection.array_name) if isinstance(obj, xr.DataArray) else obj
            ds = as_plain_numbers(ds, list(ds.data_vars))
            ds = ds.map(merge_expver, keep_attrs=True) if "expver" in ds.dims else ds
        kinds = kinds_in(ds, obj[0][0].name, experiment="") if isinstance(obj, list) else set()
        for name in filter(selection.wants, ds.data_vars):
            if ds.variables[name].dtype.kind not in NUMERIC and name not in _axis_names(ds):
                not_tested[str(name)] = (
                    LABELS_THE_RUNS if isinstance(obj, pd.DataFrame) else "it is no number"
                )
        ds = _at_step(ds, selection.step, title)
        dim = _member_dim(ds, selection.member_dim, is_ensemble, title)
        names = [f"{title} ({dim}={label})" for label in ds[dim].values] if dim else [title]
        if dim:
            labels = [name for name in ds.coords if ds.variables[name].dims == (dim,)]
            ds = ds.drop_vars(labels).rename_dims({dim: RUN})
        ds = ds.reset_coords(_fields_among_coords(ds)).assign_coords(
            xr.Coordinates({RUN: np.array(names, str)}, indexes={})
        )
        ds.encoding = {"title": title, "member_dim": dim, "kinds": kinds, "not_tested": not_tested}
        ds.encoding["variables"] = _variables_in(ds)
        yield ds


def open_each(
    sources: Iterable[Source], selection: Selection, names: Collection[str]
) -> Iterator[xr.Dataset]:
    """`open_runs` of each source in turn, of which only these variables and the labels may be read.

    A file that differs from the one before only in its results is not decoded again, if few are read: its
    values take their place in the same Dataset.
    """
    ds, labels, expected = xr.Dataset(), {""}, None
    for source in sources:
        with ExitStack() as stack:
            paths = files_of([source])
            file = _open_netcdf(paths[0], stack) if len(paths) == 1 else None
            is_alike = file and expected and outline(file, labels) == expected
            if file and is_alike and _refill(ds, file, names, selection.step):
                ds.variables[RUN].data = np.array([source[0]])
                kinds = kinds_in(xr.Dataset(attrs=file.__dict__), paths[0].name, experiment="")
                ds.encoding |= {"title": source[0], "kinds": kinds}
            else:
                ds = stack.enter_context(open_runs(source, selection))
                labels = {*map(str, _axis_names(ds)), *WEIGHTS}
                size = sum(variable.nbytes for name, variable in ds.variables.items() if name in names)
                expected = None
                if file and size <= SMALL_FILE_BYTES and not ds.encoding["member_dim"]:
                    expected = outline(file, labels)
                    for label in labels & ds.variables.keys():  # or the file is opened again for them
                        ds.variables[label].load()
            yield ds


def _open_netcdf(path: Path, stack: ExitStack) -> netCDF4.Dataset | None:
    # Each chunk is read once, so the library's cache would only hold a second copy of the file.
    stack.callback(netCDF4.set_chunk_cache, *netCDF4.get_chunk_cache())
    netCDF4.set_chunk_cache(0)
    try:
        file = stack.enter_context(netCDF4.Dataset(path))
    except OSError:
        return None  # `open_run` reads it, or says why it cannot
    if file.groups:
        raise InputError(
            f"{path} has the groups {list(file.groups)}, which cannot be tested. Save each as a file of its "
            "own or, if this is a summary, keep it apart from the runs."
        )
    return file


def _refill(ds: xr.Dataset, file: netCDF4.Dataset, names: Collection[str], step: int | None) -> bool:
    """Put a file's values in the place of others, unless it is cut short or they need more than masking."""
    stored = file.variables
    sizes = (variable.size * np.dtype(variable.dtype).itemsize for variable in stored.values())
    if "expver" in stored or (
        file.disk_format == "NETCDF3" and Path(file.filepath()).stat().st_size < sum(sizes)
    ):
        return False
    time = axes.find_time(ds)
    chosen = dict.fromkeys(ds[time].dims, slice(step, step + 1 or None)) if time and step is not None else {}
    for name in names:
        attrs, dims = stored[name].__dict__, ds.variables[name].dims
        if attrs.keys() & _TO_DECODE:
            return False
        values = np.asarray(stored[name][tuple(chosen.get(dim, slice(None)) for dim in dims)])
        values = values.astype(ds.variables[name].dtype, copy=False)
        for key in attrs.keys() & {"_FillValue", "missing_value"}:
            for fill in filterfalse(np.isnan, np.ravel(attrs[key])):
                values[values == fill] = np.nan
        ds.variables[name].data = values
    return True


def _merged(parts: list[xr.Dataset], title: str) -> xr.Dataset:
    try:
        return xr.merge(parts, join="exact", compat="equals") if len(parts) > 1 else parts[0]
    except ValueError as error:
        raise InputError(f"The files of {title} differ in times or grid. Check them apart.") from error


def _whole_table(path: Path) -> pd.DataFrame:
    """Every line below the names must be a run: units or a footer cannot be told from a crashed one."""
    table, lines = read_table(path), path.read_text(encoding="utf-8-sig").split("\n")
    names = [name for name in table.columns if name.isascii() and not name.startswith("Unnamed")]
    above = max(number for number in range(1, table.index[0]) if lines[number - 1].strip())
    for number in [above, *table.attrs["left_out"]]:
        line = lines[number - 1]
        if not (line.startswith("# ") or all(name in line for name in names)):
            raise InputError(
                f"Line {number} of {path}, {line!r:.60}, holds no run's values. Mend or remove it."
            )
    return table


def _from_table(table: pd.DataFrame, title: str, selection: Selection) -> xr.Dataset:
    """Rows are runs. A column that labels them is kept as text, so that it is listed and not tested."""
    if (twice := table.columns[table.columns.duplicated()]).size:
        raise InputError(f"Two columns of {title} are called {twice[0]!r}. Rename one.")
    rows = table.index if table.index.name == "line" else pd.RangeIndex(1, len(table) + 1, name="row")
    columns = {}
    for label, cells in table.items():
        if not selection.wants(name := str(label).strip()):
            continue
        numbers = np.asarray(pd.to_numeric(cells, errors="coerce"))
        numbers = numbers if numbers.dtype.kind == "f" else numbers.astype(float)
        missing = np.isnan(numbers)
        is_name = missing.all() and cells.notna().all() and cells.is_unique
        is_name = is_name and not cells.astype(str).str.match(r"\W*\d").all()  # as numbers with units do
        is_label = is_name or (_is_label_name(name) and (missing | (numbers % 1 == 0)).all())
        if is_label and name not in selection.variables:
            columns[name] = cells.to_numpy(str)
        elif missing.any():
            raise InputError(
                f"{name!r} is {str(cells.iloc[missing.argmax()])!r} in {rows.name} {rows[missing.argmax()]} "
                f"of {title}. Every run needs a number there: mend or remove that run, or exclude {name!r}."
            )
        else:
            columns[name] = numbers
    marked = xr.Variable(rows.name, rows, {"standard_name": "realization"})
    return xr.Dataset({name: (rows.name, values) for name, values in columns.items()}, {rows.name: marked})


def _is_label_name(name: str) -> bool:
    return bool(_LABEL_NAME.fullmatch(name.lower())) or is_member_dim(xr.DataArray(name=name))


def labels_the_runs(name: str, values: np.ndarray) -> bool:
    """Whether a number for each run only tells them apart: whole and named so, or mostly evenly spaced."""
    gaps = np.diff(np.sort(values))
    if not (gaps > 0).all():
        return False
    if len(values) >= FEWEST_TO_SEE_A_COUNT and np.mean(gaps < 1.001 * gaps.min()) > 0.75:
        return True
    return bool((values % 1 == 0).all()) and _is_label_name(name)


def _at_step(ds: xr.Dataset, step: int | None, title: str) -> xr.Dataset:
    if step is None or not (time := axes.find_time(ds)):
        return ds
    (dim,) = ds[time].dims
    if not -ds.sizes[dim] <= step < ds.sizes[dim]:
        raise InputError(f"There is no step {step} in {title}, of {ds.sizes[dim]} from 0.")
    return ds.isel({dim: slice(step, step + 1 or None)})


def _member_dim(ds: xr.Dataset, chosen: Hashable | None, is_ensemble: bool, title: str) -> Hashable | None:
    if chosen in ds.dims:
        return chosen
    found = [dim for dim in ds.dims if is_member_dim(_labels_along(ds, dim))]
    if is_ensemble and not found:
        known = {dim for name in (axes.find_time(ds), *_positions(ds)) if name for dim in ds[name].dims}
        used = {dim for name in _variables_in(ds) for dim in ds.variables[name].dims}
        found = [dim for dim in used - known if not axes.is_vertical(ds[dim])]
        if len(found) != 1 or chosen is not None:
            raise InputError(
                f"No dimension of {title}, {list(ds.dims)}, is known to count them. "
                "Name it with member_dim=, or stack the runs with xr.concat(runs, 'member')."
            )
    if len(found) > 1:
        raise InputError(f"Any of {found} could count {title}. Pass member_dim=.")
    return next(iter(found), None)


def _labels_along(ds: xr.Dataset, dim: Hashable) -> xr.DataArray:
    """The name and attributes of a dimension, far sooner than `ds[dim]` has them among many variables."""
    return xr.DataArray(name=dim, attrs=ds.variables[dim].attrs if dim in ds.variables else {})


def _positions(ds: xr.Dataset) -> list[Hashable | None]:
    return [axes.find_horizontal(ds, ds.dims, axis) for axis in ("latitude", "longitude")]


def _axis_names(ds: xr.Dataset) -> set[Hashable | None]:
    positions = [name for name in _positions(ds) if name]
    return {*ds.coords, *positions, *(axes.find_bounds(ds, name) for name in (*ds.coords, *positions))}


def _fields_among_coords(ds: xr.Dataset) -> list[Hashable]:
    """A field that changes with the run or the step is a result, even if another names it as a coordinate."""
    fields = [name for name, v in ds.coords.variables.items() if v.ndim > 1 and v.dtype.kind in NUMERIC]
    changing = {RUN, *(ds[time].dims if (time := axes.find_time(ds)) else ())}
    labels = _axis_names(ds.reset_coords(fields))
    return [name for name in fields if name not in labels and changing & {*ds.variables[name].dims}]


def _variables_in(ds: xr.Dataset) -> list[str]:
    """The numeric variables, less coordinates, positions and their bounds."""
    labels = _axis_names(ds)
    return [str(name) for name, v in ds.variables.items() if name not in labels and v.dtype.kind in NUMERIC]


def require_variables(ds: xr.Dataset, names: Iterable[str]) -> None:
    """Raise `InputError` unless there are runs, and they have these variables."""
    title, variables = ds.encoding["title"], ds.variables
    if not ds.sizes[RUN]:
        raise InputError(f"There are no runs in {title}. Check the selection that made them.")
    if missing := [n for n in names if n not in variables or variables[n].dtype.kind not in NUMERIC]:
        raise InputError(
            f"There are no values of {missing} in {title}, only of {ds.encoding['variables']}. "
            "Rename them, or choose what to compare with variable= or exclude=."
        )
