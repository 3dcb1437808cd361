"""Read the test and the trusted runs once, here or over dask, and refuse those that cannot be compared."""

import os
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import batched, groupby
from pathlib import Path

import numpy as np
import xarray as xr
lazy from distributed import Client
lazy from tqdm import tqdm

from xforced import cluster
from xforced.consistency import pycect, summary
from xforced.consistency.diagnostics import require_distinct_outputs
from xforced.consistency.files import Runs, Source, files_of, find_runs
from xforced.consistency.layout import RUN, Layout, layouts_of
from xforced.consistency.reduction import COUNTS, Reduced, join, pool, reduce_run
from xforced.consistency.runs import Selection, as_names, open_each, open_runs, require_variables
from xforced.errors import InputError
from xforced.fields.files.identity import require_one_kind

BATCH_CELLS = 2**23  # of the variables read together, whose mean maps are then in memory
FILES_PER_TASK = 8
BYTES_PER_WORKER = 2**30  # less is read sooner than a process starts

type Layouts = dict[str, Layout]
type Reduce = Callable[[xr.Dataset, Layouts], Reduced]


def summarise(
    trusted_runs: Runs,
    path: str | os.PathLike[str],
    variable: str | Sequence[str] | None = None,
    exclude: str | Sequence[str] | None = None,
    member_dim: Hashable | None = None,
    step: int | None = None,
    scheduler: str | Client | None = None,
    workers: int = 1,
    progress: bool = False,
    overwrite: bool = False,
) -> Path:
    """Read the trusted runs once, into a file that `consistency_test` takes in their place.

    A test against the file gives the result that a test against the runs would.

    Args:
        trusted_runs: The trusted ensemble, as for `consistency_test`.
        path: The NetCDF file to write.
        variable: The name or names to keep. By default, every numeric variable.
        exclude: Names to leave out. Later tests leave them out too.
        member_dim: The dimension that counts the runs, if its name does not show it.
        step: The index of the only time step to keep. Later tests keep the same one.
        scheduler: A dask client, or a scheduler's address, whose workers read the files.
        workers: With no scheduler, how many local processes may read them, at most one for each gigabyte.
        progress: Show a progress bar.
        overwrite: Replace an earlier summary at `path`. No other file is ever replaced.

    Returns:
        The path of the file.
    """
    path = Path(path).expanduser()
    if path.exists() and not (overwrite and summary.is_summary(path)):
        raise InputError(f"{path} exists. Choose another name or, if it is a summary, pass overwrite=True.")
    trusted, notes = find_runs(trusted_runs, "trusted")
    if _summary_path(trusted) or pycect.summary_among(trusted) is not None:
        raise InputError("That is a summary already. Pass it to the test as it is.")
    selection = _with_array_name(Selection(as_names(variable), as_names(exclude), member_dim, step), trusted)
    layouts, selection = _trusted_layouts(trusted, selection)
    with cluster.connect(scheduler, _useful(workers, trusted)) as client:
        read = partial(_read, client, progress, selection)
        reduce = partial(_reduce_all_of, list(layouts), selection)
        batches = (_of_one_kind(read(trusted, reduce, part)) for part in _batches(layouts))
        summary.write(path, layouts, batches, selection, notes)
    return path


def read_sides(
    test_runs: Runs,
    trusted_runs: Runs,
    selection: Selection,
    ignore_gaps: bool,
    scheduler: str | Client | None,
    workers: int,
    progress: bool,
) -> tuple[xr.Dataset, Layouts]:
    """All the runs as `pool` gives them, and each variable's layout."""
    (test, test_notes), (trusted, notes) = find_runs(test_runs, "test"), find_runs(trusted_runs, "trusted")
    if shared := {*map(Path.resolve, files_of(test))} & {*map(Path.resolve, files_of(trusted))}:
        raise InputError(f"{min(shared)} is on both sides. Remove it from the test or the trusted runs.")
    if path := _summary_path(test):
        raise InputError(f"{path} is a summary, which can only stand for the trusted runs.")
    files, named_dim = len(files_of(test + trusted)), selection.member_dim
    if (means := pycect.summary_among(test)) is not None:
        test = [(test[0][0], means)]
    if (means := pycect.summary_among(trusted)) is not None:
        trusted = [(trusted[0][0], means)]
    is_complete = means is None  # whether a variable that the trusted runs lack was never in them
    if stored := _summary_path(trusted):
        contents = summary.contents_of(stored)
        if len(contents["variables"]) > 1:  # else a DataArray takes the one name
            selection = _with_array_name(selection, test)
        layouts, selection = summary.read_layouts(stored, contents, selection)
        is_complete = "excluded" in contents  # before xforced 0.3, it did not say
    else:
        layouts, selection = _trusted_layouts(trusted, _with_array_name(selection, test + trusted))
    require_distinct_outputs(layouts)
    if named_dim and not stored:
        _require_dimension(named_dim, [test[0], trusted[0]], selection)

    reduce = partial(_reduce_all_of, list(layouts), selection, is_complete=is_complete)
    reduce_test = reduce if means is None else partial(_reduce_to_means, reduce, ignore_gaps)
    pooled = []
    with cluster.connect(scheduler, _useful(workers, test if stored else test + trusted)) as client:
        read = partial(_read, client, progress, selection)
        for part in _batches(layouts):
            new = read(test, reduce_test, part)
            old = summary.read(stored, part) if stored else read(trusted, reduce, part)
            pooled.append(pool(new, _of_one_kind(old), part, ignore_gaps))
            del new, old  # or two batches' maps are in memory at once
    variables = {name: variable for ds in pooled for name, variable in ds.variables.items()}
    variables[COUNTS] = xr.Variable.concat([ds.variables[COUNTS] for ds in pooled], "/variable")
    runs = xr.Dataset(variables) if len(pooled) > 1 else pooled[0]
    return runs.assign_attrs(not_tested=test_notes | notes | pooled[0].not_tested, files=files), layouts


def _summary_path(sources: list[Source]) -> Path | None:
    files = files_of(sources)
    return files[0] if len(sources) == len(files) == 1 and summary.is_summary(files[0]) else None


def _with_array_name(selection: Selection, sources: list[Source]) -> Selection:
    """If some run is a DataArray, one variable is compared, and every DataArray takes its name."""
    if not (arrays := [obj for _, obj in sources if isinstance(obj, xr.DataArray)]):
        return selection
    if len(selection.variables) > 1:
        raise InputError(f"A DataArray holds one variable, not all of {selection.variables}. Pass Datasets.")
    own = [str(array.name) for array in reversed(arrays) if array.name is not None]
    name = (*selection.variables, *own, selection.array_name)[0]
    return replace(selection, variables=(name,), array_name=name)


def _trusted_layouts(trusted: list[Source], selection: Selection) -> tuple[Layouts, Selection]:
    """The first source sets the layouts and the dimension of the runs. Others are taken to hold as many."""
    with open_runs(trusted[0], selection, is_ensemble=len(trusted) == 1) as ds:
        if not (names := list(filter(selection.wants, selection.variables or ds.encoding["variables"]))):
            raise InputError(
                f"No numeric variable of {trusted[0][0]} is left to compare. Pass the fields too."
            )
        require_variables(ds, names)
        selection = replace(selection, member_dim=selection.member_dim or ds.encoding["member_dim"])
        return layouts_of(ds, names, len(trusted) * ds.sizes[RUN]), selection


def _require_dimension(member_dim: Hashable, sources: list[Source], selection: Selection) -> None:
    for source in sources:
        with open_runs(source, selection) as ds:
            if member_dim in (ds.encoding["member_dim"], *ds.coords):
                return
    raise InputError(f"member_dim={member_dim!r} is not among the dimensions of {sources[-1][0]}.")


def _reduce_all_of(
    known: Collection[str], selection: Selection, ds: xr.Dataset, layouts: Layouts, is_complete: bool = True
) -> Reduced:
    """`reduce_run`, accounting for any variable that is not `known` from the trusted runs."""
    extra = [name for name in ds.encoding["variables"] if name not in known and selection.wants(name)]
    if extra and is_complete:
        raise InputError(
            f"There are no values of {extra} in the first trusted run, so those in {ds.encoding['title']} "
            "cannot be tested. Add them to every run, or leave them out with exclude=."
        )
    ds.encoding["not_tested"] |= dict.fromkeys(extra, "the summary lacks it")
    return reduce_run(ds, layouts)


def _reduce_to_means(reduce: Reduce, ignore_gaps: bool, ds: xr.Dataset, layouts: Layouts) -> Reduced:
    return reduce(pycect.global_means(ds, layouts, ignore_gaps), layouts)


def _of_one_kind(trusted: Reduced) -> Reduced:
    require_one_kind(trusted.kinds, "The trusted runs")
    return trusted


def _batches(layouts: Mapping[str, Layout]) -> Iterator[Layouts]:
    cells = np.cumsum([layout.shape[0] * layout.shape[2] for layout in layouts.values()])
    for _, batch in groupby(zip(layouts, cells, strict=True), lambda pair: pair[1] // BATCH_CELLS):
        yield {name: layouts[name] for name, _ in batch}


def _useful(workers: int, sources: list[Source]) -> int:
    size = sum(file.stat().st_size for file in files_of(sources) if file.exists())
    return min(workers, size // BYTES_PER_WORKER, len(sources) // FILES_PER_TASK)


def _read(
    client: Client | None,
    progress: bool,
    selection: Selection,
    sources: list[Source],
    reduce: Reduce,
    layouts: Layouts,
) -> Reduced:
    """These variables of one side, reduced and joined in order."""

    def shown(items: Iterable, total: int) -> Iterable:
        return tqdm(items, "Reading", total, leave=False, delay=1) if progress and total > 3 else items

    def read(own: Iterable[Source]) -> Reduced:
        return join((reduce(ds, layouts) for ds in open_each(own, selection, layouts)), layouts)

    def read_on_worker(own: Iterable[Source]) -> Reduced:
        with cluster.NETCDF_LOCK:
            return read(own)

    if client is None or not all(isinstance(obj, list) for _, obj in sources):
        return read(shown(sources, len(sources)))
    tasks = list(batched(sources, FILES_PER_TASK, strict=False))
    return join(shown(client.get_executor(pure=False).map(read_on_worker, tasks), len(tasks)), layouts)
