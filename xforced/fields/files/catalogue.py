"""A table of file headers, with intake-esm's column names, and the runs that its rows make up."""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import xarray as xr
lazy from tqdm import tqdm

from xforced.errors import InputError
from xforced.fields.axes import field_names, find_time, holds_dates
from xforced.fields.files import identity
from xforced.fields.files.identity import EXPERIMENT, first_of
from xforced.fields.files.runs import open_run
from xforced.fields.metadata import DRIVING_MODEL, MODEL
from xforced.fields.time.dates import date_positions, number_positions
from xforced.fields.time.timeaxis import spacing_of
from xforced.fields.values.quantity import SURFACE_TEMPERATURE, identify_quantity
from xforced.results import FORMAT_ATTR

DIGEST_ATTR = "xforced_inputs"
DATE = re.compile(r"[_.-]?(?<!\d)(?P<year>\d{4})(-\d\d(?!\d)|\d\d){0,4}(?!\d)")
_DATE_FOLDER = re.compile(r"(y|year|years)?=?", re.IGNORECASE)  # once its dates are taken out
# Arbitrary. Historical runs may go on for some years; one that starts earlier is a branch, as ssp534-over is.
_OVERLAP_YEARS = 10

# What all the files of one run share, besides the member and the experiment.
SIMULATION = ["source_id", "driving_model"]
OUTPUT = ["variable_id", "branding_suffix", "extreme", "domain_id", "grid_label", "frequency", "shape"]


class Header(NamedTuple):
    """A row of the catalogue: one file or zarr store. Text that the file does not give is empty."""

    path: Path
    undated: str = ""
    """The path less any dates that match its contents."""
    source_id: str = ""
    driving_model: str = ""
    """For a regional model: the global one, and the version of the pair."""
    member_id: str = ""
    experiment_id: str = ""
    parent_experiment_id: str = ""
    parent_member_id: str = ""
    variable_id: tuple[str, ...] = ()
    branding_suffix: str = ""
    extreme: str = ""
    """Whether the first field is a maximum or a minimum."""
    table_id: str = ""
    domain_id: str = ""
    grid_label: str = ""
    frequency: str = ""
    """The time step as the dates show it."""
    shape: tuple[int, ...] = ()
    """Of one step of the first field."""
    start_time: float = np.nan
    """The first stamp, as a decimal year."""
    end_time: float = np.nan
    is_temperature: bool = False
    is_result: bool = False
    """Whether it is a decomposition."""
    is_derived: bool = False
    """Whether any command of xforced wrote it."""
    error: str = ""
    """Why the file could not be read."""


def read_catalogue(
    paths: Sequence[Path], variable: str | None = None, progress: bool = False
) -> pd.DataFrame:
    """A `Header` for each file, with only `variable` among its fields where it has that one."""
    shown = tqdm(paths, "Reading headers", unit="file", delay=1) if progress else paths
    return catalogue_of(read_header(path, variable) for path in shown)


def read_header(path: Path, variable: str | None = None) -> Header:
    """Describe one file. No error is raised, since one bad file must not stop an archive."""
    try:
        with open_run(path, variable, chunked=False) as ds:
            return _header(path, ds, variable)
    except Exception as error:  # damaged files fail in every way imaginable
        is_expected = isinstance(error, InputError | OSError)
        return Header(path, error=str(error) if is_expected else f"{type(error).__name__}: {error}")


def _header(path: Path, ds: xr.Dataset, variable: str | None) -> Header:
    names = [variable] if variable in ds.data_vars else field_names(ds)
    attrs, time = ds.attrs, find_time(ds)
    experiment = identity.experiment_of(attrs, str(path))
    header = Header(
        path,
        undated=str(path),
        source_id=first_of(attrs, *MODEL),
        driving_model=" ".join(str(attrs[key]) for key in DRIVING_MODEL if key in attrs),
        member_id=identity.member_of(attrs),
        experiment_id=experiment,
        parent_experiment_id=identity.parent_of(experiment, attrs),
        parent_member_id=identity.parent_member_of(attrs),
        variable_id=tuple(map(str, names)),
        branding_suffix=identity.brand_of(attrs),
        table_id=first_of(attrs, "table_id"),
        domain_id=identity.domain_of(attrs),
        grid_label=first_of(attrs, "grid_label"),
        is_result=FORMAT_ATTR in attrs or "forced_response" in ds.data_vars,
        is_derived=DIGEST_ATTR in attrs,
    )
    if not names or time not in ds.coords:
        return header
    stamps, field = ds[time], ds[names[0]]
    years = (date_positions(stamps.values) if holds_dates(stamps.variable) else number_positions(stamps)) / 12
    return header._replace(
        undated=_undated(path, int(years.min()), int(years.max())),
        extreme=identity.extreme_of(field.variable),
        frequency=spacing_of(stamps),
        shape=tuple(size for dim, size in field.sizes.items() if dim not in stamps.dims),
        start_time=years.min(),
        end_time=years.max(),
        is_temperature=len(names) == 1 and identify_quantity(field).name == SURFACE_TEMPERATURE,
    )


def _undated(path: Path, *years: int) -> str:
    def without_own_dates(date: re.Match[str]) -> str:
        # A number such as a member's is no date. Stamps at the end of a month may be a year out.
        return "" if min(abs(int(date["year"]) - year) for year in years) <= 1 else date[0]

    def undated_folder(name: str) -> str:
        # "1950" holds one piece, but "since_1950" and "1950-2020" hold the later ones too.
        return "" if _DATE_FOLDER.fullmatch(DATE.sub(without_own_dates, name)) else name

    return str(Path(*map(undated_folder, path.parent.parts), DATE.sub(without_own_dates, path.name)))


def holding(catalogue: pd.DataFrame, variable: str | None) -> pd.DataFrame:
    """The readable files of that variable. With None, all but the results that a glob caught."""
    if variable is None:
        return catalogue.loc[(catalogue["error"] == "") & ~catalogue["is_result"].astype(bool)]
    return catalogue.loc[[names == (variable,) for names in catalogue["variable_id"]]]


def require_readable(catalogue: pd.DataFrame) -> pd.DataFrame:
    """The catalogue, unless any of its files could not be read."""
    for header in headers_of(catalogue):
        if header.error:
            raise InputError(f"{header.path}: {header.error}")
    return catalogue


def catalogue_of(headers: Iterable[Header]) -> pd.DataFrame:
    return pd.DataFrame(list(headers), columns=Header._fields)


def headers_of(catalogue: pd.DataFrame) -> list[Header]:
    return list(map(Header._make, catalogue[list(Header._fields)].itertuples(index=False)))


class Run(NamedTuple):
    """The files of one record, in order of time, and a name that is unique in its archive."""

    name: str
    files: list[Header]

    @property
    def paths(self) -> list[Path]:
        return [file.path for file in self.files]

    @property
    def last(self) -> Header:
        return self.files[-1]


def group_runs(catalogue: pd.DataFrame) -> list[Run]:
    """Join the files of each member and experiment, and put those of its parents before them.

    An experiment that another continues is no run of its own.
    """
    if catalogue.empty:
        return []
    table = catalogue.sort_values(["start_time", "path"], ignore_index=True)
    families = _families(table)
    experiments: dict[tuple[object, str, str], list[Header]] = defaultdict(list)
    for family, header in zip(families, headers_of(table), strict=True):
        experiments[family, header.member_id, header.experiment_id].append(header)

    def parent_key(family: object, child: list[Header]) -> tuple[object, str, str] | None:
        first, parent = child[0], child[0].parent_experiment_id
        for _ in range(2):  # the parent or, if that is absent or runs beside the child, the one before
            keys = [(family, member, parent) for member in (first.parent_member_id, first.member_id)]
            key = next((key for key in keys if parent and key in experiments), None)
            if key is None:
                parent = identity.parent_of(parent, {})
                continue
            files = experiments[key]
            if (
                files[0].start_time < first.start_time
                and files[-1].end_time < first.start_time + _OVERLAP_YEARS
            ):
                return key
            parent = files[0].parent_experiment_id
        return None

    parents = {key: parent_key(key[0], files) for key, files in experiments.items()}
    groups = []
    for key in experiments.keys() - parents.values():
        files = experiments[key]
        while earlier := parents[key]:
            key, files = earlier, experiments[earlier] + files
        groups.append(files)
    groups.sort(key=lambda files: (files[-1].path, files[-1].variable_id))
    return sorted(map(Run, _names(groups), groups, strict=True), key=lambda run: run.name)


def _families(table: pd.DataFrame) -> list[object]:
    """What each file shares with the others of its simulation: its attributes or, if it has none, its path.

    Files that claim the same first step are copies or derivatives, and are told apart by the next clue.
    """
    table = table.assign(outline=[EXPERIMENT.sub("", path) for path in table["undated"]])
    is_named = (table[["source_id", "member_id", "experiment_id"]] != "").all(axis=1)
    families: list[object] = list(zip(table["path"], table["variable_id"], strict=True))
    by_path = ["outline", "variable_id", "branding_suffix", "extreme"]
    for columns, applies in ((by_path, True), (SIMULATION + OUTPUT, is_named)):
        clue = table.groupby(columns).ngroup()
        claims = table[["member_id", "experiment_id", "start_time"]].assign(clue=clue)
        is_copied = claims.duplicated(keep=False).groupby([clue, table["member_id"]]).transform("any")
        for row in np.flatnonzero(applies & ~is_copied):
            families[row] = columns[0], clue[row]
    return families


def _names(groups: Sequence[Sequence[Header]]) -> list[str]:
    """Each run's file name, less its dates if it has several, with as much of its path as sets it apart."""
    stems = [_stem(group) for group in groups]
    fields = Counter(group[-1].path for group in groups)
    stems = [
        "_".join([stem, *group[-1].variable_id]) if fields[group[-1].path] > 1 else stem
        for stem, group in zip(stems, groups, strict=True)
    ]
    namesakes = defaultdict(list)
    for stem, group in zip(stems, groups, strict=True):
        namesakes[stem].append(group[-1].path.parent)
    shared = {stem: os.path.commonpath(folders) for stem, folders in namesakes.items()}
    names = [
        # A variable's name is the user's text, and must not lead out of the output folder.
        re.sub(r"[/\\]", "-", "_".join([*group[-1].path.parent.relative_to(shared[stem]).parts, stem]))
        for stem, group in zip(stems, groups, strict=True)
    ]
    repeats = Counter(name.casefold() for name in names)
    return [
        name if repeats[name.casefold()] == 1 else f"{name}_{number}" for number, name in enumerate(names, 1)
    ]


def _stem(group: Sequence[Header]) -> str:
    first, last = group[0], group[-1]
    if first is last:
        return last.path.stem
    stem = Path(Path(last.undated).name.strip("_-.") or "run").stem.strip("_-.")
    if first.experiment_id == last.experiment_id:
        return stem
    joined = f"{first.experiment_id}-{last.experiment_id}"
    return stem.replace(last.experiment_id, joined) if last.experiment_id in stem else f"{stem}_{joined}"


def is_named_like(path: Path, run: Run) -> bool:
    """Whether a file that could not be read looks like a piece of this run."""

    def outline(name: object) -> str:
        return EXPERIMENT.sub("", DATE.sub("", str(name)))

    experiments = {name for file in run.files for name in (file.experiment_id, file.parent_experiment_id)}
    return identity.experiment_of({}, path.name) in {"", *experiments} and any(
        file.undated != str(file.path) or file.experiment_id
        for file in run.files
        if outline(file.path.name) == outline(path.name)
        and (file.member_id or outline(file.path) == outline(path))
    )
