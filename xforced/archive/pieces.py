"""Find input files, and read from their headers which run each belongs to."""

import glob
import os
import re
from dataclasses import dataclass
from pathlib import Path

from xforced.errors import InputError
from xforced.fields import identify_quantity, open_run, read_record
from xforced.fields.files.identity import RUN_FACETS, simulation_of
from xforced.fields.values.quantity import SURFACE_TEMPERATURE
from xforced.results import FORMAT_ATTR

HISTORICAL = "historical"
SCENARIO = re.compile(r"ssp\d{3}(-(over|lowNTCF(CH4)?))?|rcp\d{2}")
EXPERIMENT = re.compile(rf"(?<![A-Za-z0-9])({HISTORICAL}|{SCENARIO.pattern})(?![A-Za-z0-9])")
DATE = re.compile(r"[_.-]?(?<!\d)(?P<year>\d{4})(-\d\d(?!\d)|\d\d){0,4}(?!\d)")
_DATE_FOLDER = re.compile(r"(y|year|years)?=?", re.IGNORECASE)  # once its dates are taken out

_ZARR_MARKERS = ("zarr.json", ".zgroup")


@dataclass(frozen=True)
class Piece:
    """One file or zarr store.

    Attributes:
        path: Its absolute path.
        undated: The path less any dates that match its contents.
        simulation: The model, member, variable and grid, if its attributes name them.
        experiment: The experiment, or "" if nothing names it.
        first_step: When it starts, in months since year 0.
        values: How many values its annual means have.
        variable: The field's name.
        is_temperature: Whether the field is a surface temperature.
    """

    path: Path
    undated: Path
    simulation: tuple[str, ...] | None
    experiment: str
    first_step: float
    values: int
    variable: str = ""
    is_temperature: bool = False

    @property
    def member(self) -> tuple[str, ...] | None:
        """The part of `simulation` that all of a run's variables share."""
        return self.simulation and self.simulation[: len(RUN_FACETS)]


def find_files(pattern: str | os.PathLike[str]) -> list[Path]:
    """The files and zarr stores that a path or glob names. A folder stands for those anywhere below it."""
    given = Path(pattern).expanduser()
    matches = [given] if given.exists() else map(Path, glob.glob(str(given), recursive=True))  # noqa: PTH207
    return sorted(Path(os.path.abspath(path)) for match in matches for path in _within(match))  # noqa: PTH100


def is_zarr(path: Path) -> bool:
    return any((path / marker).exists() for marker in _ZARR_MARKERS)


def _within(path: Path) -> list[Path]:
    if not path.is_dir() or is_zarr(path):
        return [path]
    visible = (child for child in path.iterdir() if not child.name.startswith("."))
    wanted = (child for child in visible if child.is_dir() or child.suffix in (".nc", ".nc4"))
    return [found for child in wanted for found in _within(child)]


def read_piece(path: Path, variable: str | None) -> Piece | None:
    """Describe a file. None if it holds other variables, or is a result that a glob caught on a second go."""
    with open_run(path, variable) as ds:
        if variable not in ds.data_vars and (variable is not None or FORMAT_ATTR in ds.attrs):
            return None
        field, attrs = read_record(ds, variable), ds.attrs
    if field.time is None:
        raise InputError("It has no time axis. Leave it out.")
    years = field.time.years

    def without_own_dates(date: re.Match[str]) -> str:
        # A number such as a member's is no date. Stamps at the end of a month may be a year out.
        return "" if min(abs(int(date["year"]) - end) for end in (years.min(), years.max())) <= 1 else date[0]

    def undated_folder(name: str) -> str:
        # "1950" holds one piece, but "since_1950" and "1950-2020" hold the later ones too.
        return "" if _DATE_FOLDER.fullmatch(DATE.sub(without_own_dates, name)) else name

    undated = Path(*map(undated_folder, path.parent.parts), DATE.sub(without_own_dates, path.name))
    output = (attrs.get("grid_label"), field.data.name, field.time.step, field.grid.shape)
    simulation = (member := simulation_of(attrs)) and (*member, *map(str, output))
    named = [found[0] for found in EXPERIMENT.finditer(str(path))]
    return Piece(
        path,
        undated,
        simulation,
        str(attrs.get("experiment_id") or (named[-1] if named else "")),
        float(field.time.positions.min()),
        field.grid.size * len(set(years)),
        str(field.data.name),
        identify_quantity(field.data).name == SURFACE_TEMPERATURE,
    )
