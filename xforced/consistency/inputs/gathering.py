"""From the runs, files or summary that the user gave to each variable's values in all runs."""

import os
from collections.abc import Hashable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import xarray as xr
lazy from distributed import Client

from xforced.cluster import connect
from xforced.consistency.inputs import pycect, sources, summary
from xforced.consistency.inputs.boxes import choose_boxes
from xforced.consistency.inputs.files import RunFiles
from xforced.consistency.inputs.reading import Plan, Reader, Reading
from xforced.consistency.inputs.sources import Given, Opener, Runs, Source
from xforced.errors import InputError
from xforced.fields import expand_paths
from xforced.fields.files.identity import require_one_kind

type Side = list[Source | RunFiles]
FILES_PER_WORKER = 50  # fewer are read sooner than a process starts


@dataclass(frozen=True)
class Request:
    """What to read and where, as in `consistency_test`."""

    variable: str | Sequence[str] | None = None
    exclude: str | Sequence[str] | None = None
    member_dim: Hashable | None = None
    step: int | None = None
    scheduler: str | Client | None = None
    workers: int = 1
    progress: bool = False

    def opener(self, given: list[Given]) -> tuple[Opener, list[Hashable]]:
        """How to open these runs, and the variables that are asked for."""
        chosen = sources.with_arrays_named(given, sources.as_names(self.variable))
        return Opener(chosen[0] if chosen else None, self.member_dim, self.step), chosen

    def names(self, offered: list[Hashable]) -> list[Hashable]:
        return sources.without(offered, sources.as_names(self.exclude))

    def reader(self, opener: Opener, files: int, stack: ExitStack) -> Reader:
        workers = min(self.workers, files // FILES_PER_WORKER)
        return Reader(opener, stack.enter_context(connect(self.scheduler, workers)), self.progress)


class Pooled(NamedTuple):
    """One variable of all runs, the test runs first.

    Attributes:
        values: Chunks of (run, level, step, box or cell).
        sizes: (run,) how many values each run had.
        difference: (level, cell) time mean, test minus trusted, if cells were averaged into boxes.
    """

    plan: Plan
    values: list[np.ndarray]
    sizes: np.ndarray
    difference: np.ndarray | None

    def without(self, runs: Sequence[int]) -> Pooled:
        """The other runs. The map of cells counted them all, so only that of boxes is left."""
        return Pooled(
            self.plan, [np.delete(np.concatenate(self.values), runs, 0)], np.delete(self.sizes, runs), None
        )


class Gathered(NamedTuple):
    """Every variable of every run."""

    variables: dict[str, Pooled]
    run_names: list[str]
    is_test: np.ndarray

    def without(self, runs: Sequence[int]) -> Gathered:
        variables = {name: pooled.without(runs) for name, pooled in self.variables.items()}
        return Gathered(variables, np.delete(self.run_names, runs).tolist(), np.delete(self.is_test, runs))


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
        exclude: Names to leave out.
        member_dim: The dimension that counts the runs, if its name does not show it.
        step: The index of the only time step to keep. Later tests keep the same one.
        scheduler: A dask client, or a scheduler's address, whose workers read the files.
        workers: With no scheduler, how many local processes may read them.
        progress: Show a progress bar.
        overwrite: Replace an earlier summary at `path`. No other file is ever replaced.

    Returns:
        The path of the file.
    """
    path, given = Path(path).expanduser(), sources.listed(trusted_runs)
    if path.exists() and not (overwrite and summary.is_summary(path)):
        raise InputError(f"{path} exists. Choose another name or, if it is a summary, pass overwrite=True.")
    if _as_summary(given) is not None:
        raise InputError("That is a summary already. Pass it to the test as it is.")
    request = Request(variable, exclude, member_dim, step, scheduler, workers, progress)
    opener, chosen = request.opener(given)
    with ExitStack() as stack:
        trusted = _trusted_side(opener, given, stack)
        plans = _plans(trusted, request.names(chosen or sources.shared_variables(_opened(trusted))))
        opener = replace(opener, member_dim=member_dim or _opened(trusted)[0].member_dim)
        readings = request.reader(opener, len(trusted), stack).read(trusted, plans)
        summary.write(path, plans, map(_of_one_kind, readings), opener)
    return path


def gather(test_runs: Runs, trusted_runs: Runs, request: Request, ignore_gaps: bool) -> Gathered:
    """Read both sides, and refuse runs that cannot be compared."""
    test_given, trusted_given = sources.listed(test_runs), sources.listed(trusted_runs)
    opener, chosen = request.opener(test_given + trusted_given)
    if isinstance(as_test := _as_summary(test_given), summary.Summary):
        raise InputError(f"{as_test.path} is a summary, which can only stand for the trusted runs.")
    test_given = test_given if as_test is None else [as_test]
    with ExitStack() as stack:
        stored = _as_summary(trusted_given)
        if isinstance(stored, summary.Summary):
            if request.variable is None and len(stored.plans) == 1:  # a DataArray takes its name
                opener, chosen = replace(opener, array_name=next(iter(stored.plans))), []
            plans = _stored_plans(stored, request.names(chosen or list(stored.plans)))
            opener = replace(opener, step=stored.step if request.step is None else request.step)
            opener = replace(opener, member_dim=request.member_dim or stored.member_dim)
            test = opener.side(test_given, "test", stack)
            reader, theirs = request.reader(opener, len(test), stack), stored.read(plans)
        else:
            trusted = _trusted_side(opener, trusted_given if stored is None else [stored], stack)
            template = _opened(trusted)[0]
            opener = replace(opener, member_dim=request.member_dim or template.member_dim)
            if stored is not None:
                chosen = chosen or template.variables
                opener = replace(opener, reduce=partial(pycect.global_means, request.names(chosen)))
            test = opener.side(test_given, "test", stack)
            plans = _plans(
                trusted, request.names(chosen or sources.shared_variables(_opened(test + trusted)))
            )
            reader = request.reader(opener, len(test) + len(trusted), stack)
            theirs = reader.read(trusted, plans)
            _require_dimension(request.member_dim, _opened(test + trusted))
        variables = {}
        for plan, new, old in zip(plans, reader.read(test, plans), map(_of_one_kind, theirs), strict=True):
            variables[str(plan.name)] = _pooled(plan, new, old, ignore_gaps)
    run_names = new.run_names + old.run_names
    return Gathered(variables, run_names, np.arange(len(run_names)) < len(new.run_names))


def _as_summary(given: list[Given]) -> summary.Summary | xr.Dataset | None:
    """Our own summary, or the table in PyCECT's, if that is all that was given."""
    if all(isinstance(obj, str | os.PathLike) for obj in given):
        path, *others = expand_paths(given)  # type: ignore[arg-type]
        header = set() if others else summary.header(path)
        if summary.FORMAT_ATTR in header:
            return summary.Summary(path)
        return pycect.table(path) if header >= pycect.MARKS else None
    is_theirs = len(given) == 1 and isinstance(given[0], xr.Dataset) and set(given[0]) >= pycect.MARKS
    return pycect.table(given[0]) if is_theirs else None  # type: ignore[arg-type]


def _stored_plans(stored: summary.Summary, names: list[Hashable]) -> list[Plan]:
    if missing := [name for name in names if name not in stored.plans]:
        raise InputError(f"There are no values of {missing} in {stored.path}, only of {list(stored.plans)}.")
    return [stored.plans[name] for name in names]


def _trusted_side(opener: Opener, given: list[Given], stack: ExitStack) -> Side:
    side = opener.side(given, "trusted", stack)
    return side if len(side) > 1 else [sources.as_ensemble(_opened(side)[0], opener.member_dim)]


def _opened(side: Side) -> list[Source]:
    return [origin for origin in side if isinstance(origin, Source)]


def _require_dimension(member_dim: Hashable | None, opened: list[Source]) -> None:
    if member_dim is not None and not any(member_dim in {*s.ds.dims, *s.ds.coords} for s in opened):
        raise InputError(f"member_dim={member_dim!r} is not among the dimensions {list(opened[-1].ds.dims)}.")


def _plans(trusted: Side, names: list[Hashable]) -> list[Plan]:
    """The first trusted source sets the layouts. Closed files are taken to hold as many runs as it does."""
    template = _opened(trusted)[0]
    template.require(names)
    runs = sum(len((origin if isinstance(origin, Source) else template).run_names) for origin in trusted)
    layouts = [template.layout(name) for name in names]
    return [
        Plan(name, template.title, layout, template.units(name), boxes)
        for name, layout, boxes in zip(names, layouts, choose_boxes(layouts, runs), strict=True)
    ]


def _of_one_kind(reading: Reading) -> Reading:
    require_one_kind(reading.kinds, "The trusted runs")
    return reading


def _pooled(plan: Plan, test: Reading, trusted: Reading, ignore_gaps: bool) -> Pooled:
    """Join the sides, and keep the precision of their files from giving them away."""
    values, sizes = test.values + trusted.values, np.array(test.sizes + trusted.sizes)
    if plan.boxes is None:
        dtype = np.float32 if test.is_single or trusted.is_single else np.float64
        return Pooled(plan, [chunk.astype(dtype, copy=False) for chunk in values], sizes, None)
    test_mean, trusted_mean = test.mean(), trusted.mean()
    means = np.concatenate(values)
    if test.is_single != trusted.is_single:
        rounding = np.finfo(np.float32).eps * np.fmax.reduce(abs(means), axis=(0, 2, 3), keepdims=True)
        means = np.where(np.ptp(means, axis=0) <= rounding, means[0], means)
    if ignore_gaps:  # the mean of part of a box cannot be compared with that of all of it
        expected = plan.boxes.means(np.isfinite(trusted_mean))[:, None]
        means[0][np.broadcast_to(test.coverage < expected - 1e-9, means.shape[1:])] = np.nan
    return Pooled(plan, [means], sizes, (test_mean - trusted_mean).astype(np.float32))
