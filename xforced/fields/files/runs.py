"""Find files, and open those of one run as one record."""

import glob
import os
from collections.abc import Collection, Hashable, Iterable
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr
lazy import netCDF4

from xforced.errors import InputError
from xforced.fields.axes import field_names, find_bounds, find_time, holds_dates, with_true_coordinates
from xforced.fields.field import merge_expver, read_field
from xforced.fields.files.joining import join_pieces, map_dates, with_dates
from xforced.fields.files.table_records import open_table
from xforced.fields.files.tables import is_table
from xforced.fields.metadata import unpacked
from xforced.fields.storage import chunk_as_stored, empty_like
from xforced.fields.time.dates import GREGORIAN, calendar_of
from xforced.fields.time.timeaxis import with_stamp_note
from xforced.fields.values.possible import ANYTHING, VALID_ATTRS, Possible, valid_range

type PathLike = str | os.PathLike[str]
type Paths = PathLike | Iterable[PathLike]

NETCDF_SUFFIXES = (".nc", ".nc3", ".nc4", ".cdf", ".netcdf")
_OTHER_FORMATS = {
    b"PK": "a zip archive or a spreadsheet, whatever its name. Unzip it, or save it as CSV",
    b"\x1f\x8b": "compressed with gzip. Unpack it first",
    b"GRIB": "a GRIB file. Convert it to NetCDF, or open it with cfgrib and use the accessor",
}


def open_run(paths: Paths, variable: str | None = None, *, chunked: bool = True) -> xr.Dataset:
    """Open the pieces of one run lazily and join them in order of time.

    Each piece is unpacked and dated by its own attributes, including units and calendars that xarray refuses.
    Coordinates that differ by rounding are taken from the earliest piece.

    Args:
        paths: NetCDF files, zarr stores, tables such as CSV, globs or folders, in any order.
        variable: The only field to keep.
        chunked: False leaves the fields of a single file out of dask, which is faster if there are many.

    Raises:
        InputError: If the pieces overlap in time, or differ in model, member, variables, units, grid,
            calendar or time step.
        FileNotFoundError: If a path or pattern matches nothing.
    """
    with ExitStack() as opened:
        sources = {path: opened.enter_context(_open(path, variable)) for path in find_files(paths)}
        for path, source in sources.items():
            if not source.variables and path.is_file():
                raise InputError(
                    f"{path.name} has no variables at its top level. If they are in a group, open it with "
                    "xarray.open_dataset(group=...), and save that or use the accessor."
                )
        chunked |= len(sources) > 1
        pieces = {str(path): _normalised(_only(ds, variable), chunked) for path, ds in sources.items()}
        run = join_pieces(pieces) if len(pieces) > 1 else next(iter(pieces.values()))
        run = _finish_dates(run)
        opened.pop_all()
    run.set_close(partial(_close_all, list(sources.values())))
    return run


def _close_all(sources: list[xr.Dataset]) -> None:
    for source in sources:
        source.close()


def find_files(paths: Paths, suffixes: Collection[str] | None = NETCDF_SUFFIXES) -> list[Path]:
    """The distinct files and zarr stores that paths, globs or folders name, without opening any.

    A folder stands for the stores anywhere below it, and the files there that end in one of `suffixes`, or
    in anything if that is None. Hidden ones are passed over.

    Raises:
        FileNotFoundError: If a path, glob or folder gives nothing.
    """
    found: dict[Path, Path] = {}
    for given in listed(paths):
        pattern = Path(given).expanduser()
        globbed = glob.iglob(str(pattern), recursive=True)  # noqa: PTH207
        matches = [pattern] if pattern.exists() else map(Path, globbed)
        # Links are not followed, since an archive's links have the names that say what they are.
        files = sorted(Path(os.path.abspath(p)) for match in matches for p in _within(match, suffixes))  # noqa: PTH100
        if not files:
            hint = (
                f"It holds no NetCDF file. For tables, pass {pattern / '*.csv'}." if pattern.is_dir() else ""
            )
            raise FileNotFoundError(f"No file matches {pattern}. {hint}".strip())
        for file in files:
            found.setdefault(file.resolve(), file)
    if not found:
        raise InputError("No files were given. Pass at least one path.")
    return list(found.values())


def listed(paths: Paths) -> list[PathLike]:
    return [paths] if isinstance(paths, str | os.PathLike) else list(paths)


def is_zarr(path: Path) -> bool:
    return any((path / marker).exists() for marker in ("zarr.json", ".zgroup"))


def _within(path: Path, suffixes: Collection[str] | None) -> list[Path]:
    if not path.is_dir() or is_zarr(path):
        return [path]
    visible = (child for child in path.iterdir() if not child.name.startswith("."))
    wanted = (c for c in visible if suffixes is None or c.suffix.lower() in suffixes or c.is_dir())
    return [found for child in wanted for found in _within(child, suffixes)]


def _open(path: Path, variable: str | None) -> xr.Dataset:
    if is_table(path):
        return open_table(path, variable)
    options: dict[str, Any] = (
        {"engine": "zarr", "consolidated": False} if path.is_dir() else {"engine": "netcdf4"}
    )
    if path.is_file():
        _require_netcdf(path)
    return xr.open_dataset(path, decode_times=False, decode_timedelta=False, cache=False, **options)


def _require_netcdf(path: Path) -> None:
    """The NetCDF library names no other format, and reads the missing end of a classic file as zeros."""
    with path.open("rb") as file:
        signature = file.read(4)
    for start, advice in _OTHER_FORMATS.items():
        if signature.startswith(start):
            raise InputError(f"{path.name} is {advice}.")
    if signature.isascii() and signature.decode().isprintable():
        raise InputError(f"{path.name} is text, not NetCDF. If it is a table, give it a name ending in .csv.")
    if signature.startswith(b"CDF"):
        with netCDF4.Dataset(path) as classic:
            needed = sum(variable.size * variable.dtype.itemsize for variable in classic.variables.values())
        if path.stat().st_size < needed:
            raise InputError(f"{path.name} is cut short: its values take {needed:,} bytes. Fetch it again.")


def _only(source: xr.Dataset, variable: str | None) -> xr.Dataset:
    """Drop whatever else changes in time. If `variable` is not there, reading the field will say so."""
    if variable not in source.data_vars or (time := find_time(source)) is None:
        return source
    timed = {name for name in source.data_vars if source[time].dims[0] in source.variables[name].dims}
    return source.drop_vars(timed - {variable, find_bounds(source, time) if time in source.coords else None})


def _normalised(source: xr.Dataset, chunked: bool) -> xr.Dataset:
    """One piece, with dates decoded, fields in dask, and no packing left to corrupt a saved copy."""
    ds = with_dates(source)
    is_plain = "expver" not in ds.dims and not any(
        v.attrs.keys() & VALID_ATTRS for v in ds.variables.values()
    )
    if is_plain and not chunked:
        return ds.copy()
    time = find_time(source)
    time_dim = None if time is None else ds[time].dims[0]
    grid_dims: dict[Hashable, tuple[str, ...]] = {}
    fields = {}
    for name in field_names(source):
        stored = ds.variables[name]
        declared = Possible(*valid_range(stored))
        listed = {key: value for key, value in stored.encoding.items() if key == "coordinates"}
        if (layout := (stored.dims, *listed.values())) not in grid_dims:
            ds = with_true_coordinates(ds, name)
            grid_dims[layout] = read_field(ds, name, dated=False, gridded=False).grid.dims
        values = chunk_as_stored(stored, time_dim, grid_dims[layout])
        if declared != ANYTHING:
            floats = values.astype(np.promote_types(stored.dtype, np.float32))
            values = floats.map_blocks(declared, meta=empty_like(floats))
        field = xr.Variable(stored.dims, values)
        if "expver" in stored.dims:
            field = merge_expver(xr.DataArray(field, {"expver": ds["expver"].variable})).variable
        fields[name] = xr.Variable(field.dims, field.data, unpacked(stored.attrs), listed)
    return ds.assign(fields).drop_vars("expver", errors="ignore")


def _finish_dates(run: xr.Dataset) -> xr.Dataset:
    """Give the dates the type that `xarray.open_dataset` would, and units to be saved in."""
    time = find_time(run)
    if time not in run.coords or not holds_dates(run.variables[time]):
        return run
    stamps = run[time].values
    if stamps.dtype != object:  # a table's
        return run
    calendar, first = calendar_of(stamps), stamps.min().year
    if calendar in GREGORIAN and first > 1678 and stamps.max().year < 2261:
        run = map_dates(
            run, time, lambda dates: np.array([*map(str, dates.flat)], "M8[ns]").reshape(dates.shape)
        )
    run[time].attrs = with_stamp_note(run[time], run)[time].attrs
    run[time].encoding = {"units": f"days since {first:04}-01-01", "calendar": calendar, "dtype": "float64"}
    return run
