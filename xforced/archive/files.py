"""Decompose every run in a set of files."""

import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from tqdm import tqdm
lazy from distributed import Client

from xforced import methods
from xforced.archive.drivers import given_driver, own_driver, read_drivers
from xforced.archive.execution import default_workers, execute
from xforced.archive.grouping import Run, group_runs
from xforced.archive.job import Job, Outcome
from xforced.archive.pieces import Piece, find_files, read_piece
from xforced.errors import InputError
from xforced.fields.time.steps import TimeStep
lazy from xforced.networks import registry

type PathLike = str | os.PathLike[str]

_SINGLE_OUTPUTS = (".nc", ".nc4", ".zarr")


def decompose_files(
    inputs: PathLike | Iterable[PathLike],
    output: PathLike,
    *,
    reference: PathLike | Iterable[PathLike] = (),
    driver: PathLike | Iterable[PathLike] = (),
    scheduler: str | Client | None = None,
    workers: int | None = None,
    overwrite: bool = False,
    progress: bool = True,
    **options: Any,
) -> list[Outcome]:
    """Join the pieces of each run, decompose it, and write the result whole or not at all.

    A bad file or run is reported and the rest go on. Calling again resumes.

    Args:
        inputs: NetCDF files, zarr stores, globs or folders, in any order.
        output: A folder for one `RUN_forced.nc` each. A name ending in `.nc` or `.zarr` makes all the inputs
            one run.
        reference: For method "scaled_ensemble": the files of an ensemble mean, or of stacked members.
        driver: The files of a surface temperature or of its result, or of several runs' to match by their
            attributes. Without any, a CMIP run of another variable is driven by its own `tas`, if the
            archive has it.
        scheduler: The address or client of a dask cluster that sees the same files. None works locally.
        workers: Local processes. None is one for each core, as memory allows.
        overwrite: Replace existing results. An input is never replaced.
        progress: Show progress on the standard error stream.
        **options: Passed to `xforced.decomposition.decompose`.

    Returns:
        An outcome for each run and each unreadable file, by name.
    """
    options = {"method": "unet", "freq": "year", **options}
    references, driver_paths = (
        tuple(path for pattern in _listed(given) for path in find_files(pattern) or [Path(pattern)])
        for given in (reference, driver)
    )
    shared = {key: options.get(key) for key in ("model", "device")}
    methods.check_options(
        options["method"], **shared, reference=references or None, driver=driver_paths or None
    )
    TimeStep.of(options["freq"], options.get("season"))
    if isinstance(options.get("variable"), list):
        raise InputError("A result file holds one variable. Decompose each into a folder of its own.")
    if workers is not None and (workers < 1 or scheduler is not None):
        raise InputError("workers must be at least 1, and applies only when no scheduler is given.")
    options["model"] = methods.pinned_model(options.get("model"))

    output = Path(output).expanduser().absolute()
    single = output.suffix in _SINGLE_OUTPUTS
    found = {str(pattern): find_files(pattern) for pattern in _listed(inputs)}
    paths = list({path.resolve(): path for matches in found.values() for path in matches}.values())
    outcomes = [Outcome.failure(pattern, "No file matches it.") for pattern in found if not found[pattern]]
    if single and outcomes:
        return outcomes
    pieces, unreadable = _read_pieces(paths, options.get("variable"), progress)
    outcomes += unreadable.values()
    if not (pieces or outcomes):
        variable = options.get("variable")
        cause = (
            f"no input has a variable {variable!r}" if variable else "the inputs are all results of xforced"
        )
        raise InputError(f"There is nothing to decompose: {cause}.")

    jobs = []
    protected = {
        path.resolve()
        for path in (*(piece.path for piece in pieces), *unreadable, *references, *driver_paths)
    }
    drivers = read_drivers(driver_paths)
    runs = [Run(output.stem, tuple(pieces))] if single and pieces else group_runs(pieces)
    for run in runs:
        target = output if single else output / f"{run.name}_forced.nc"
        try:
            driving = (
                given_driver(run, drivers)
                if drivers
                else own_driver(run, paths)
                if _is_drivable(options)
                else None
            )
        except (InputError, OSError) as error:
            outcomes.append(Outcome.failure(run.name, error))
            continue
        driven = () if driving is None else (tuple(driving.paths), driving.pieces[0].variable or None)
        job = Job(run.name, tuple(run.paths), target, options, references, overwrite, *driven)
        lacking = [path.name for path in unreadable if single or run.may_include(path)]
        if lacking:
            outcomes.append(Outcome.failure(run.name, f"Its piece {lacking[0]} could not be read."))
        elif _touches(target.resolve(), protected):
            outcomes.append(Outcome.failure(run.name, f"{target} is an input. Choose another output."))
        elif settled := job.settled():
            outcomes.append(settled)
            job.remove_partials()
        else:
            jobs.append(job)

    largest = max((sum(piece.values for piece in run.pieces) for run in runs), default=0)
    if workers is None:  # one process is enough to keep a GPU busy
        steps = 12 if options["freq"] == "month" else 1
        alone = len(jobs) < 2 or options.get("device") not in (None, "cpu")
        workers = 1 if alone else default_workers(jobs, largest * steps)
    outcomes += _run(jobs, scheduler, workers, progress)
    return sorted(outcomes, key=lambda outcome: outcome.name)


def _is_drivable(options: dict[str, Any]) -> bool:
    if options["model"] is None:
        return "driver" in methods.METHODS[options["method"]].takes

    return "driver" in registry.load(options["model"]).inputs


def _listed(paths: PathLike | Iterable[PathLike]) -> Iterable[PathLike]:
    return [paths] if isinstance(paths, str | os.PathLike) else paths


def _read_pieces(
    paths: Sequence[Path], variable: str | None, progress: bool
) -> tuple[list[Piece], dict[Path, Outcome]]:
    pieces, unreadable = [], {}
    for path in tqdm(paths, "Reading headers", unit="file", delay=1, disable=not progress):
        try:
            pieces.append(read_piece(path, variable))
        except Exception as error:  # damaged files fail in every way imaginable
            unreadable[path] = Outcome.failure(path, error)
    return [piece for piece in pieces if piece is not None], unreadable


def _touches(target: Path, inputs: set[Path]) -> bool:
    """Whether the target is an input, lies inside an input store, or holds an input."""
    return not inputs.isdisjoint([target, *target.parents]) or (
        target.is_dir() and any(path.is_relative_to(target) for path in inputs)
    )


def _run(jobs: Sequence[Job], scheduler: str | Client | None, workers: int, progress: bool) -> list[Outcome]:
    if not jobs:
        return []
    jobs[0].output.parent.mkdir(parents=True, exist_ok=True)
    for job in jobs:
        job.remove_partials()
    outcomes = []
    with tqdm(desc="Decomposing", total=len(jobs), unit="run", disable=not progress) as bar:
        for outcome in execute(jobs, scheduler, workers):
            outcomes.append(outcome)
            bar.set_postfix(failed=sum(done.status == "failed" for done in outcomes), refresh=False)
            bar.update()
    for job in jobs:  # a worker may have died since
        job.remove_partials()
    return outcomes
