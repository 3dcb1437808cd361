"""Find the temperature that drives each run of an archive."""

import glob
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from xforced.archive.grouping import Run, group_runs
from xforced.archive.pieces import DATE, Piece, find_files, read_piece
from xforced.decomposition.driver import temperature_name
from xforced.errors import InputError
from xforced.fields import open_run
from xforced.fields.axes import field_names
from xforced.results import FORMAT_ATTR

TEMPERATURE = "tas"
_VERSION_FOLDER = re.compile(r"v\d+|latest")


def read_drivers(paths: Sequence[Path]) -> list[Run]:
    """The runs of surface temperature in the user's files, which may hold other variables too."""
    pieces = []
    for path in paths:
        with open_run(path) as ds:
            is_result = FORMAT_ATTR in ds.attrs
            name = "forced_response" if is_result else temperature_name(ds)
            if name is None and len(field_names(ds)) > 1:
                continue
        piece = read_piece(path, None if name is None else str(name))
        # A result is opened whole.
        pieces += [replace(piece, variable="") if is_result else piece] if piece else []
    if paths and not pieces:
        raise InputError("No file of the driver holds a surface temperature.")
    if any(piece.is_temperature for piece in pieces):
        pieces = [piece for piece in pieces if piece.is_temperature]
    return group_runs(pieces)


def given_driver(run: Run, drivers: Sequence[Run]) -> Run:
    """The user's driver of the same simulation, or their only one if nothing says otherwise."""
    if len(drivers) == 1 and not (drivers[0].pieces[-1].member and run.pieces[-1].member):
        return drivers[0]
    if (own := _same_simulation(run, drivers)) is None:
        raise InputError("No driver has its model, member and experiment. Add its own temperature files.")
    return own


def own_driver(run: Run, inputs: Sequence[Path]) -> Run | None:
    """A CMIP run's own `tas`: in its files, beside them under the archive's names, or among the inputs."""
    last = run.pieces[-1]
    if last.is_temperature or last.member is None:
        return None
    models = [name for name in last.member[:2] if name != "None"]
    named = (path for path in inputs if path.name.startswith(f"{TEMPERATURE}_"))
    paths = {*run.paths, *(path for path in named if any(model in path.name for model in models))}
    for pattern in {_beside(piece) for piece in run.pieces}:
        paths.update(find_files(pattern))
    pieces = filter(None, (read_piece(path, TEMPERATURE) for path in sorted(paths)))
    return _same_simulation(run, group_runs(pieces))


def _beside(piece: Piece) -> str:
    """A glob for the same files with the temperature in place of their variable, in any version and years."""
    folders = (
        "*"
        if _VERSION_FOLDER.fullmatch(part)
        else TEMPERATURE
        if part == piece.variable
        else glob.escape(part)
        for part in piece.path.parent.parts
    )
    name = glob.escape(piece.path.name.removeprefix(f"{piece.variable}_"))
    return str(Path(*folders, f"{TEMPERATURE}_" + re.sub(rf"({DATE.pattern})+(?=\.\w+$)", "*", name)))


def _same_simulation(run: Run, drivers: Sequence[Run]) -> Run | None:
    """The first, if it comes in several tables. A historical run is part of any scenario's."""
    member, experiments = run.pieces[-1].member, {piece.experiment for piece in run.pieces}
    for driver in drivers:
        needed = tuple(piece for piece in driver.pieces if piece.experiment in experiments)
        if (
            member
            and driver.pieces[-1].member == member
            and {piece.experiment for piece in needed} == experiments
        ):
            return Run(driver.name, needed)
    return None
