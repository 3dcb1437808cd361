"""Read each run once, here or over dask, and keep what the test needs of it."""

import math
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
from tqdm import tqdm
lazy from distributed import Client

from xforced.cluster import NETCDF_LOCK
from xforced.consistency.inputs.boxes import Boxes
from xforced.consistency.inputs.files import RunFiles
from xforced.consistency.inputs.layout import RunLayout, require_same_units
from xforced.consistency.inputs.sources import Opener, Source
from xforced.errors import InputError
from xforced.fields.files.identity import Kind, kinds_in

CHUNK_VALUES = 2**22  # read at a time, unless one run has more
BATCH_CELLS = 2**22  # of the variables read together, whose mean maps are then in memory
FILES_PER_TASK = 8


class Plan(NamedTuple):
    """How one variable is read.

    Attributes:
        title: The source whose `layout` and `units` every run must have.
        boxes: How cells are averaged, or None to keep them.
    """

    name: Hashable
    title: str
    layout: RunLayout
    units: str
    boxes: Boxes | None


@dataclass
class Reading:
    """What is kept of one variable of some runs.

    Attributes:
        values: Chunks of (run, level, step, box or cell).
        sizes: How many values each run had.
        total: (level, cell) sum over the runs of their time means, if cells were averaged.
        is_single: Whether any run had single precision.
        coverage: (level, step, box) the least share of each box that a run had.
    """

    run_names: list[str] = field(default_factory=list)
    values: list[np.ndarray] = field(default_factory=list)
    sizes: list[int] = field(default_factory=list)
    total: np.ndarray | None = None
    is_single: bool = False
    coverage: np.ndarray | float = 1.0
    kinds: set[Kind] = field(default_factory=set)

    def extend(self, other: Reading) -> None:
        self.run_names += other.run_names
        self.values += other.values
        self.sizes += other.sizes
        self.is_single |= other.is_single
        self.kinds |= other.kinds
        self.coverage = np.minimum(self.coverage, other.coverage)
        self.total = other.total if self.total is None else self.total + other.total

    def mean(self) -> np.ndarray:
        """(level, cell) mean over time and runs, of a variable whose cells were averaged."""
        assert self.total is not None
        return self.total / len(self.sizes)


class Reader(NamedTuple):
    """Reads one side's runs."""

    opener: Opener
    client: Client | None = None
    progress: bool = False

    def read(self, side: Sequence[Source | RunFiles], plans: Sequence[Plan]) -> Iterator[Reading]:
        """The reading of each plan, a batch of variables at a time."""
        batches = list(_batches(plans))
        if len(batches) > 1:
            side = [*map(_closed, side)]
        total = len(side) * len(batches)
        with tqdm(desc="Reading", total=total, unit="file", delay=1, disable=not self.progress) as bar:
            for batch in batches:
                readings = [Reading() for _ in batch]
                for count, part in self._parts(side, batch):
                    _extend(readings, part)
                    bar.update(count)
                while readings:
                    yield readings.pop(0)

    def _parts(
        self, side: Sequence[Source | RunFiles], plans: list[Plan]
    ) -> Iterator[tuple[int, list[Reading]]]:
        """How many sources each part covers, and its readings, in the order of the sources."""
        closed = [origin for origin in side if isinstance(origin, RunFiles)]
        tasks = [closed[start : start + FILES_PER_TASK] for start in range(0, len(closed), FILES_PER_TASK)]
        task = partial(_read_files, self.opener, plans)
        parts = (self.client.get_executor(pure=False).map if self.client and tasks else map)(task, tasks)
        yield from ((1, _read(origin, plans)) for origin in side if isinstance(origin, Source))
        yield from zip(map(len, tasks), parts, strict=True)


def _closed(origin: Source | RunFiles) -> Source | RunFiles:
    """A file that stayed open through all the batches would cache every variable."""
    if isinstance(origin, RunFiles) or origin.files is None:
        return origin
    origin.ds.close()
    return origin.files


def _batches(plans: Sequence[Plan]) -> Iterator[list[Plan]]:
    batch: list[Plan] = []
    cells = 0
    for plan in plans:
        own = plan.layout.shape[0] * plan.layout.shape[2]
        if batch and cells + own > BATCH_CELLS:
            yield batch
            batch, cells = [], 0
        batch.append(plan)
        cells += own
    yield batch


def _extend(readings: list[Reading], more: Iterable[Reading]) -> None:
    for reading, own in zip(readings, more, strict=True):
        reading.extend(own)


def _read_files(opener: Opener, plans: list[Plan], runs: list[RunFiles]) -> list[Reading]:
    readings = [Reading() for _ in plans]
    for files in runs:
        with NETCDF_LOCK, opener.open(files) as source:
            _extend(readings, _read(source, plans))
    for reading in readings:  # many small arrays are slow to send
        reading.values = [np.concatenate(reading.values)]
    return readings


def _read(source: Source, plans: list[Plan]) -> list[Reading]:
    source.require([plan.name for plan in plans])
    run_names, readings, agreed = source.run_names, [], set()
    kinds = kinds_in(source.ds, Path(source.title).name, experiment="") if source.files else set()
    for plan in plans:
        layout = source.layout(plan.name, plan.layout)
        try:
            require_same_units(source.units(plan.name), plan.units)
            if layout is not plan.layout and (layout, plan.layout) not in agreed:
                layout.require_same(plan.layout)
                agreed.add((layout, plan.layout))
        except InputError as error:
            titles = f"{source.title} and {plan.title}"
            raise InputError(f"{plan.name!r} cannot be compared between {titles}. {error}") from None
        if 0 in layout.shape:
            raise InputError(f"{plan.name!r} holds no values. Check the selection that made it.")
        readings.append(reading := Reading(kinds=set(kinds)))
        for runs in _chunks(source, plan.name, layout):
            reading.extend(_kept(runs, run_names[len(reading.sizes) :][: len(runs)], plan))
    return readings


def _chunks(source: Source, name: Hashable, layout: RunLayout) -> Iterator[np.ndarray]:
    """A variable's values, some runs at a time, as (run, level, step, cell)."""
    variable, dim = source.ds.variables[name], source.member_dim
    order = variable.get_axis_num([dim] * (dim is not None) + layout.order)
    chunks: Iterable = [variable]
    if dim is not None:
        stored = variable.encoding.get("preferred_chunks", {}).get(dim, 1)
        step = max(*variable.chunksizes.get(dim, [stored]), CHUNK_VALUES // math.prod(layout.shape))
        chunks = (
            variable.isel({dim: slice(start, start + step)}) for start in range(0, variable.sizes[dim], step)
        )
    for chunk in chunks:
        values = chunk.values.transpose(order).reshape(-1, *layout.shape)
        yield values if values.dtype == np.float32 else values.astype(float, copy=False)


def _kept(runs: np.ndarray, run_names: list[str], plan: Plan) -> Reading:
    reading = Reading(run_names, [runs], [runs[0].size] * len(runs), is_single=runs.dtype == np.float32)
    present = np.isfinite(runs)
    if not (is_complete := present.all()):
        if (infinite := np.isinf(runs).any(axis=(1, 2, 3))).any():
            run = run_names[infinite.argmax()]
            raise InputError(f"{plan.name!r} is infinite in {run}. Mask those values or leave the run out.")
        reading.sizes = present.sum(axis=(1, 2, 3)).tolist()
    if plan.boxes is None:
        return reading
    if is_complete:
        reading.values = [plan.boxes.means(runs)]
        reading.total = runs.sum(axis=(0, 2), dtype=float) / runs.shape[2]
        return reading
    filled, coverage = np.where(present, runs, 0), plan.boxes.means(present)
    reading.coverage = coverage.min(axis=0)
    with np.errstate(invalid="ignore"):
        reading.values = [plan.boxes.means(filled) / coverage]
        reading.total = (filled.sum(axis=2, dtype=float) / present.sum(axis=2)).sum(axis=0)
    return reading
