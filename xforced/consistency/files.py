"""Find the runs in what the user gave, and which files make up each."""

import os
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path

import numpy as np
import pandas as pd
import xarray as xr
lazy import netCDF4

from xforced.errors import InputError
from xforced.fields.files.runs import NETCDF_SUFFIXES, find_files
from xforced.fields.files.tables import is_table
lazy from xforced.fields.files.catalogue import read_header

type InMemory = xr.DataArray | xr.Dataset | pd.DataFrame
type Given = InMemory | str | os.PathLike
type Runs = Given | Sequence[Given]
# A title, and an object or the files of one run or ensemble: for each set of variables, its pieces in time.
type Source = tuple[str, InMemory | list[list[Path]]]


def find_runs(runs: Runs, role: str) -> tuple[list[Source], dict[str, str]]:
    """The test or trusted runs, and the files among them that hold none, each with the reason."""
    kinds = (xr.DataArray, xr.Dataset, pd.DataFrame, str, os.PathLike)
    given = [runs] if isinstance(runs, kinds) else runs
    if not (isinstance(given, Sequence) and given and all(isinstance(obj, kinds) for obj in given)):
        raise InputError(
            "Give each set of runs as a DataArray, a Dataset, a DataFrame, a path or a list of them."
        )
    sources: list[Source] = []
    notes: list[Path] = []
    for index, obj in enumerate(given):
        if isinstance(obj, str | os.PathLike):
            files = find_files(obj, suffixes=None)
            own_notes = _notes_among(files)
            sources += _sort_into_runs([file for file in files if file not in own_notes])
            notes += sorted(own_notes)
        else:
            named = {} if isinstance(obj, pd.DataFrame) else obj.encoding
            title = f"the {role} runs" if len(given) == 1 else named.get("source", f"{role}_runs[{index}]")
            sources.append((title, obj))
    return sources, dict.fromkeys(map(str, notes), "it is text, beside the runs")


def is_data(file: Path) -> bool:
    """Whether a file is named as runs are, even if it is packed or unfinished, as run.nc.gz is."""
    return bool({*map(str.lower, file.suffixes)} & {*NETCDF_SUFFIXES, ".csv", ".tsv"})


def _notes_among(files: list[Path]) -> set[Path]:
    """The logs and other text beside files that are named as data. Any other file must be a run.

    So must a folder that differs from a run's only in its number: a run that crashed leaves only its log.
    """

    def is_text(file: Path) -> bool:
        with file.open("rb") as opened:
            return b"\0" not in opened.read(1024)

    data = {*filter(is_data, files)} or {file for file in files if is_table(file) or file.is_dir()}
    notes = {file for file in files if data and file not in data and file.is_file() and is_text(file)}
    with_runs = {folder for file in {*files} - notes for folder in file.parents}
    numbered = {re.sub(r"\d+", "0", str(folder)) for folder in with_runs}
    for folder in sorted({folder for note in notes for folder in note.parents} - with_runs):
        if re.sub(r"\d+", "0", str(folder)) in numbered:
            raise InputError(f"{folder} is named as the runs are, but holds no results. Mend or remove it.")
    return notes


def _sort_into_runs(files: list[Path]) -> list[Source]:
    """The files of one member, or else of one folder, are one run unless two hold the same values."""
    if len(files) == 1 or any(map(is_table, files)) or _are_alike(*files[:2]):
        return _each_alone(files)  # any that is unlike the others is refused when it is read
    members = defaultdict(list)
    for header in map(read_header, files):
        member = header.member_id and (header.source_id, header.driving_model, header.member_id)
        members[member or header.path.parent].append(header)
    runs: list[Source] = []
    for own in members.values():
        starts = [(name, str(header.start_time)) for header in own for name in header.variable_id or [""]]
        if len(own) == 1 or len(set(starts)) < len(starts) or any(header.error for header in own):
            runs += _each_alone(header.path for header in own)
            continue
        pieces = defaultdict(list)
        for header in own:
            pieces[header.variable_id].append(header.path)
        runs.append((f"{own[0].path} and {len(own) - 1} more", list(pieces.values())))
    return runs


def _each_alone(files: Iterable[Path]) -> list[Source]:
    return [(str(file), [[file]]) for file in files]


def files_of(sources: Iterable[Source]) -> list[Path]:
    return [file for _, obj in sources if isinstance(obj, list) for pieces in obj for file in pieces]


def names_in(path: Path) -> set[str]:
    """The names of a NetCDF file's attributes and variables. Anything else has none."""
    try:
        with netCDF4.Dataset(path) as file:
            return {*file.ncattrs(), *file.variables}
    except OSError:
        return set()  # opening it as a run will say why


def outline(file: netCDF4.Dataset, labels: Collection[str] = ()) -> list[object]:
    """What two files share if they differ only in results: all but the values of most variables.

    Those of the coordinates, and of these other `labels`, count.
    """
    file.set_auto_maskandscale(False)
    labels = {*file.dimensions, *labels} & file.variables.keys()
    return [
        [*file.groups],
        {name: len(dim) for name, dim in file.dimensions.items()},
        {name: (v.dimensions, v.dtype, repr(v.__dict__)) for name, v in file.variables.items()},
        {name: np.asarray(file[name][...]).tobytes() for name in labels},
    ]


def _are_alike(first: Path, second: Path) -> bool:
    try:
        with netCDF4.Dataset(first) as one, netCDF4.Dataset(second) as other:
            return outline(one) == outline(other)
    except OSError:
        return False
