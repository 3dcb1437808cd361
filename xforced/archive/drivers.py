"""Find the temperature that drives each run of an archive."""

import glob
import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from xforced.decomposition.driver import temperature_name
from xforced.errors import InputError
from xforced.fields import open_run
from xforced.fields.axes import field_names
from xforced.fields.files import catalogue
from xforced.fields.files.catalogue import DATE, Header, Run, group_runs, read_header
from xforced.fields.files.runs import find_files

TEMPERATURE = "tas"
MEAN_AT_TWO_METRES = "tavg-h2m-hxy-u"  # CMIP7 also calls the daily extremes, and the air over ice, tas
_VERSION_FOLDER = re.compile(r"v\d+|latest")


def read_drivers(paths: Sequence[Path]) -> list[Run]:
    """The runs of surface temperature in the user's files, which may hold other variables too."""
    headers = []
    for path in paths:
        with open_run(path, chunked=False) as ds:
            is_result = "forced_response" in ds.data_vars
            name = "forced_response" if is_result else temperature_name(ds)
            if name is None and len(field_names(ds)) > 1:
                continue
        headers.append(read_header(path, None if name is None else str(name)))
    if paths and not headers:
        raise InputError("No file of the driver holds a surface temperature. In a table, call it tas.")
    for is_better in (lambda header: header.is_temperature, _is_mean):
        headers = list(filter(is_better, headers)) or headers
    return group_runs(catalogue.require_readable(catalogue.catalogue_of(headers)))


def given_driver(run: Run, drivers: Sequence[Run]) -> Run:
    """The user's driver of the same simulation, or their only one if nothing says otherwise."""
    if len(drivers) == 1 and not (_is_named(drivers[0].last) and _is_named(run.last)):
        return drivers[0]
    if (own := _same_simulation(run, drivers)) is None:
        raise InputError("No driver has its model, member and experiment. Add its own temperature files.")
    return own


def own_driver(run: Run, inputs: Sequence[Header]) -> Run | None:
    """A named run's own `tas`: in its files, beside them under the archive's names, or among the inputs."""
    if run.last.is_temperature or not _is_named(run.last):
        return None
    models = {run.last.source_id, *run.last.driving_model.split()}
    paths = {*run.paths, *(h.path for h in inputs if h.source_id in models and TEMPERATURE in h.variable_id)}
    paths |= {
        h.path for h in inputs if h.error and {TEMPERATURE, run.last.source_id} <= {*h.path.name.split("_")}
    }
    for pattern in set(map(_beside, run.files)):
        with suppress(FileNotFoundError):
            paths.update(find_files(pattern))
    distinct = {path.resolve(): path for path in sorted(paths)}.values()
    headers = [read_header(path, TEMPERATURE) for path in distinct]
    wanted = [h for h in headers if h.error or (h.variable_id == (TEMPERATURE,) and _is_mean(h))]
    wanted = [header for header in wanted if not header.is_derived]  # a counterfactual keeps the run's labels
    return _same_simulation(run, group_runs(catalogue.require_readable(catalogue.catalogue_of(wanted))))


def _is_named(header: Header) -> bool:
    return bool(header.source_id and header.member_id and header.experiment_id)


def _is_mean(header: Header) -> bool:
    return not header.extreme and header.branding_suffix in ("", MEAN_AT_TWO_METRES)


def _beside(header: Header) -> str:
    """A glob for the same file with the temperature for its variable, on any grid and in any years."""
    swaps = {
        header.variable_id[0]: TEMPERATURE,
        header.branding_suffix: MEAN_AT_TWO_METRES,
        header.table_id: "Amon" if header.table_id.endswith("mon") else glob.escape(header.table_id),
        header.grid_label: "*",
    }

    def swapped(word: str) -> str:
        return "*" if _VERSION_FOLDER.fullmatch(word) else (word and swaps.get(word)) or glob.escape(word)

    name = "_".join(map(swapped, header.path.name.split("_")))
    undated = re.sub(rf"({DATE.pattern})+(?=\.\w+$)", "*", name)
    return str(Path(*map(swapped, header.path.parent.parts), undated))


def _same_simulation(run: Run, drivers: Sequence[Run]) -> Run | None:
    """The run's own temperature or else, for a regional model, that of the global one which drove it.

    A historical run is part of any scenario's. Of several, the one with fewest steps is quickest to read.
    """
    last, wanted = run.last, {(file.member_id, file.experiment_id) for file in run.files}
    found = []
    for driver in drivers:
        files = [file for file in driver.files if (file.member_id, file.experiment_id) in wanted]
        if {(file.member_id, file.experiment_id) for file in files} != wanted:
            continue
        own = files[-1]
        is_own = (own.source_id, own.driving_model) == (last.source_id, last.driving_model)
        is_global = not own.driving_model and own.source_id in last.driving_model.split()
        if is_global or (is_own and own.domain_id in (last.domain_id, "glb")):
            found.append(((is_global, own.frequency == "day"), Run(driver.name, files)))
    return min(found, key=lambda ranked: ranked[0])[1] if found else None
