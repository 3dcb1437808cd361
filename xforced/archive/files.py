"""Work on many runs: files on disk, or mappings and trees of them in memory."""

from collections.abc import Hashable, Mapping, Sequence
from pathlib import Path
from typing import Any, overload

import xarray as xr
lazy from distributed import Client

from xforced import methods
from xforced.archive.drivers import given_driver, own_driver, read_drivers
from xforced.archive.job import Job, Operation, Outcome, run_jobs
from xforced.decomposition import decompose
from xforced.errors import InputError
from xforced.fields.files import catalogue
from xforced.fields.files.catalogue import Header, Run
from xforced.fields.files.runs import PathLike, Paths, find_files, listed
from xforced.fields.files.tables import is_table
from xforced.fields.time.steps import TimeStep
lazy from xforced.counterfactual import counterfactual
lazy from xforced.networks import registry

_SINGLE_OUTPUTS = (".nc", ".nc4", ".zarr")


def decompose_files(
    inputs: Paths,
    output: PathLike,
    *,
    variable: str | Sequence[str] | None = None,
    reference: Paths = (),
    driver: Paths = (),
    scheduler: str | Client | None = None,
    workers: int | None = None,
    overwrite: bool = False,
    progress: bool = True,
    **options: Any,
) -> list[Outcome]:
    """Join the pieces of each run, decompose it, and write the result whole or not at all.

    A bad file or run is reported and the rest go on. Calling again resumes.

    Args:
        inputs: NetCDF files, zarr stores, tables such as CSV, globs or folders, in any order.
        output: A folder for one `RUN_forced.nc` each. A name ending in `.nc`, `.zarr` or `.csv` makes all the
            inputs one run.
        variable: The field, or several to give a result each. Files of other variables are passed over.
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
    methods.check_options(
        options["method"],
        **{key: options.get(key) for key in ("model", "device")},
        reference=listed(reference) or None,
        driver=listed(driver) or None,
    )
    step = TimeStep.of(options["freq"], options.get("season"))
    options["model"] = methods.pinned_model(options.get("model"))
    operation = Operation(
        decompose, options, "forced", _is_drivable(options["model"], options["method"]), step.per_year
    )
    return _process_files(
        operation, inputs, output, variable, driver, reference, scheduler, workers, overwrite, progress
    )


def counterfactual_files(
    inputs: Paths,
    output: PathLike,
    baseline: tuple[int, int],
    *,
    variable: str | Sequence[str] | None = None,
    driver: Paths = (),
    scheduler: str | Client | None = None,
    workers: int | None = None,
    overwrite: bool = False,
    progress: bool = True,
    **options: Any,
) -> list[Outcome]:
    """Write each run as it would have been without the human change since `baseline`.

    In a folder each goes to `RUN_counterfactual.nc`. `options` are passed to
    `xforced.counterfactual.counterfactual`, and all else is as for `decompose_files`.
    """
    options = {**options, "baseline": baseline, "model": methods.pinned_model(options.get("model"))}
    operation = Operation(counterfactual, options, "counterfactual", _is_drivable(options["model"]), 12)
    return _process_files(
        operation, inputs, output, variable, driver, (), scheduler, workers, overwrite, progress
    )


def _process_files(
    operation: Operation,
    inputs: Paths,
    output: PathLike,
    variable: str | Sequence[str] | None,
    driver: Paths,
    reference: Paths,
    scheduler: str | Client | None,
    workers: int | None,
    overwrite: bool,
    progress: bool,
) -> list[Outcome]:
    """Sort files into runs, find each one's driver, and apply an operation. See `decompose_files`."""
    if workers is not None and (workers < 1 or scheduler is not None):
        raise InputError("workers must be at least 1, and applies only when no scheduler is given.")
    output = Path(output).expanduser().absolute()
    is_single = output.suffix in _SINGLE_OUTPUTS or is_table(output)
    variables = [variable] if isinstance(variable, str) else list(dict.fromkeys(variable or ()))
    if is_single and len(variables) > 1:
        raise InputError(
            f"A result file holds one variable. For all of {variables}, make the output a folder."
        )
    references, driver_paths = (find_files(given) if listed(given) else [] for given in (reference, driver))
    drivers = read_drivers(driver_paths)

    paths, outcomes = _find_inputs(inputs)
    if is_single and outcomes:
        return outcomes
    headers, wanted = _read_inputs(paths, variables, operation.suffix, progress)
    unreadable = {header.path: header.error for header in headers if header.error}
    outcomes += [Outcome.failure(path, error) for path, error in unreadable.items()]
    if not (wanted or outcomes):
        raise InputError("There is nothing to do: the inputs are all results of xforced.")
    runs = catalogue.group_runs(catalogue.catalogue_of(wanted))
    if is_single and runs:
        runs = [Run(output.stem, sorted(wanted, key=lambda header: header.start_time))]

    jobs, sources = [], [header.path for header in (*wanted, *(h for h in headers if not h.is_result))]
    protected = {path.resolve() for path in (*sources, *references, *driver_paths)}
    for run in runs:
        target = output if is_single else output / f"{run.name}_{operation.suffix}.nc"
        try:
            if lacking := [path for path in unreadable if is_single or catalogue.is_named_like(path, run)]:
                raise InputError(f"Its piece {lacking[0].name} could not be read.")
            if _touches(target.resolve(), protected):
                raise InputError(f"{target} is an input. Choose another output.")
            driving = given_driver(run, drivers) if drivers else None
            if driving is None and operation.takes_driver:
                driving = own_driver(run, headers)
        except (InputError, OSError) as error:
            outcomes.append(Outcome.failure(run.name, error))
            continue
        name = run.last.variable_id[0] if variables else None
        job = Job(operation, run, name, driving, references, target, overwrite)
        job.remove_partials()
        if settled := job.settled():
            outcomes.append(settled)
        else:
            jobs.append(job)
    outcomes += run_jobs(jobs, scheduler, workers, progress)
    return sorted(outcomes, key=lambda outcome: outcome.name)


def _is_drivable(model: Any, method: str = "unet") -> bool:
    return "driver" in (methods.METHODS[method].takes if model is None else registry.load(model).inputs)


def _find_inputs(inputs: Paths) -> tuple[list[Path], list[Outcome]]:
    """The files, and a failure for each pattern that matches none."""
    paths, failures = [], []
    for pattern in listed(inputs):
        try:
            paths += find_files(pattern)
        except FileNotFoundError as error:
            failures.append(Outcome.failure(pattern, error))
    return list({path.resolve(): path for path in paths}.values()), failures


def _read_inputs(
    paths: list[Path], variables: list[str], suffix: str, progress: bool
) -> tuple[list[Header], list[Header]]:
    """Every file's header, and those to work on: one for each file and variable.

    What the same operation wrote before, with a name that ends in `suffix`, is in neither.
    """
    headers, wanted = [], []
    for variable in tuple(variables) or (None,):
        table = catalogue.read_catalogue(paths, variable, progress)
        earlier = [h.is_derived and h.path.stem.endswith(f"_{suffix}") for h in catalogue.headers_of(table)]
        table = table.drop(table.index[earlier])
        headers += catalogue.headers_of(table)
        own = catalogue.headers_of(catalogue.holding(table, variable))
        if variable and paths and not own and not any(header.error for header in headers):
            present = sorted({name for header in headers for name in header.variable_id})
            raise InputError(f"There is nothing to do: no input has a variable {variable!r}, only {present}.")
        wanted += own
    undated = {header.path for header in wanted if not header.frequency}
    headers += [Header(path, error="It has no field with a time axis. Leave it out.") for path in undated]
    return headers, [header for header in wanted if header.path not in undated]


def _touches(target: Path, inputs: set[Path]) -> bool:
    """Whether the target is an input, lies inside an input store, or holds an input."""
    return not inputs.isdisjoint([target, *target.parents]) or (
        target.is_dir() and any(path.is_relative_to(target) for path in inputs)
    )


@overload
def decompose_runs(runs: xr.DataTree, method: str = "unet", **options: Any) -> xr.DataTree: ...  # type: ignore[overload-overlap]
@overload
def decompose_runs(
    runs: Mapping[Any, xr.DataArray | xr.Dataset], method: str = "unet", **options: Any
) -> dict[Hashable, xr.Dataset]: ...
def decompose_runs(
    runs: xr.DataTree | Mapping[Any, xr.DataArray | xr.Dataset], method: str = "unet", **options: Any
) -> xr.DataTree | dict[Hashable, xr.Dataset]:
    """Decompose each run on its own grid and calendar. Runs backed by dask stay lazy.

    Args:
        runs: Datasets or DataArrays by name, or a tree of them. In a tree, a branch that holds only maps,
            such as cell areas, is not a run.
        method: As for `decompose`.
        **options: Passed to `xforced.decomposition.decompose`.

    Returns:
        The results under the same names, or at the same places in a tree.

    Raises:
        InputError: Naming every run that cannot be decomposed, and why.

    Examples:
        >>> import xforced
        >>> import xarray as xr
        >>> runs = {f"r{seed}": xforced.tutorial.ensemble(1, seed)[["tas"]] for seed in (1, 2)}
        >>> list(xr.DataTree.from_dict(runs).forced.decompose())
        ['r1', 'r2']
    """
    if isinstance(runs, xr.DataTree):
        nodes = dict(runs.subtree_with_keys)
        found = decompose_runs(
            {key: node.to_dataset() for key, node in nodes.items() if _is_run(node)}, method, **options
        )
        return xr.DataTree.from_dict(
            {key: found.get(key, xr.Dataset(attrs=node.attrs)) for key, node in nodes.items()}, name=runs.name
        )
    results, refusals = {}, []
    for name, run in runs.items():
        try:
            results[name] = decompose(run, method, **options)
        except InputError as error:
            refusals.append(f"{name}: {error}")
    if refusals:
        raise InputError("\n".join([f"{len(refusals)} of {len(runs)} runs cannot be decomposed.", *refusals]))
    return results


def _is_run(node: xr.DataTree) -> bool:
    return any(node.is_leaf or variable.ndim > 2 for variable in node.data_vars.values())
