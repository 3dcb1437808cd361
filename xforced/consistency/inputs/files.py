"""Which files are one run, learnt from as few of them as will tell."""

from collections import defaultdict
from collections.abc import Hashable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import NamedTuple

import pandas as pd
import xarray as xr

from xforced.errors import InputError
from xforced.fields import open_run
from xforced.fields.axes import find_time
from xforced.fields.files.identity import simulation_of


class RunFiles(NamedTuple):
    """One run or ensemble on disk: for each set of variables, its pieces in time."""

    path: Path
    groups: list[list[Path]]

    @contextmanager
    def open(self) -> Iterator[xr.Dataset | pd.DataFrame]:
        if self.path.suffix.lower() == ".csv":
            try:
                table = pd.read_csv(self.path, skipinitialspace=True)
            except ValueError as error:
                raise InputError(f"{self.path} cannot be read as CSV in UTF-8: {error}") from None
            yield table
            return
        with ExitStack() as stack:
            parts = [stack.enter_context(open_run(group, chunked=False)) for group in self.groups]
            try:
                ds = xr.merge(parts, join="exact", compat="override") if len(parts) > 1 else parts[0]
            except ValueError as error:
                raise InputError(
                    f"The variables in {self.path} differ in times or grid. Check them apart."
                ) from error
            yield ds


class _Header(NamedTuple):
    simulation: tuple[str, ...] | None
    variables: frozenset[Hashable]
    steps: tuple[object, ...]


def runs_at(path: Path) -> list[RunFiles]:
    """A file or store as it is, or the runs in a folder."""
    files = sorted(path.glob("*.nc")) or [path]
    if len(files) == 1:
        return [RunFiles(files[0], [files])]
    headers = {file: _header(file) for file in files[:2]}
    if len(set(headers.values())) == 1 and headers[files[0]].simulation is None:
        return _each_alone(files)  # any that is unlike these two is refused when it is read
    headers |= {file: _header(file) for file in files[2:]}
    simulations = defaultdict(list)
    for file, header in headers.items():
        simulations[header.simulation].append(file)
    runs = []
    for own in simulations.values():
        if len({headers[file] for file in own}) == 1:
            runs += _each_alone(own)
            continue
        groups = defaultdict(list)
        for file in own:
            groups[headers[file].variables].append(file)
        runs.append(RunFiles(path if len(simulations) == 1 else own[0], list(groups.values())))
    return runs


def _each_alone(files: list[Path]) -> list[RunFiles]:
    return [RunFiles(file, [[file]]) for file in files]


def _header(file: Path) -> _Header:
    with open_run(file, chunked=False) as ds:
        steps = tuple(ds[time].values) if (time := find_time(ds)) else ()
        return _Header(simulation_of(ds.attrs), frozenset(ds.data_vars), steps)
