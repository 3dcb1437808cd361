"""Reduce runs to what the tests read, one run in memory at a time.

Nothing here knows which runs are on test. That is what keeps the permutation p-value exact.
"""

import zlib
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from xforced.consistency import patches
from xforced.errors import InputError
from xforced.fields import Grid

MIN_STEPS_FOR_VARIANCE = 4

RunReader = Callable[[], Iterable[np.ndarray]]


@dataclass(frozen=True)
class Layer:
    """One level of one variable, as departures from the mean of all runs.

    Attributes:
        cells: Indices of the cells that every run has.
        patches: How to average those cells.
        unit: (cell,) size of one unit of the arrays below, in the variable's own units.
        mean: (run, cell) mean over time.
        variance: (run, cell) variance about the run's own trend; in very short runs, the mean square.
        series: (run, step, tile) tile means, with gaps counted as zero.
        coverage: (step,) share of the area that has data.
        checksums: (run,) by which to recognise a repeated run.
    """

    cells: np.ndarray
    patches: patches.Patches
    unit: np.ndarray
    mean: np.ndarray
    variance: np.ndarray
    series: np.ndarray
    coverage: np.ndarray
    checksums: np.ndarray

    def averaging(self, regions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Which rows of (region, grid cell) reach this layer, and (cell, region) weights of their means."""
        weights = regions[:, self.cells]
        covered = np.flatnonzero(weights.any(axis=1))
        return covered, weights[covered].T / weights[covered].sum(axis=1)


class Summary(NamedTuple):
    """The levels on which runs differ, by index, and how many values lie behind them."""

    layers: dict[int, Layer]
    varying: int
    share_compared: float
    sizes: np.ndarray
    """How many values each run has."""


def summarise(name: str, read: RunReader, run_names: Sequence[str], grid: Grid | None) -> Summary:
    """Summarise a variable over the values that all runs have.

    Args:
        name: The variable, for messages.
        read: Yields each run as (level, step, cell). It is called twice.
        run_names: The runs, for messages.
        grid: Where the cells lie, if anywhere.
    """
    centre, spread, sizes = _pool(name, read, run_names)
    varies = spread > 0
    reducers = {
        level: _Reducer(centre[level], float(np.nanmax(spread[level])), grid)
        for level in np.flatnonzero(varies.any(axis=(1, 2))).tolist()
    }
    for run in read() if reducers else ():
        for level, reducer in reducers.items():
            reducer.add(run[level])
    layers = {level: reducer.layer() for level, reducer in reducers.items()}
    return Summary(layers, int(varies.sum()), np.isfinite(centre).sum() / max(sizes.max(), 1), sizes)


def _pool(name: str, read: RunReader, run_names: Sequence[str]) -> tuple[np.ndarray, ...]:
    """The mean of all runs (NaN where any has a gap), their range, and each run's count of values."""
    counts: list[np.ndarray] = []
    for run, run_name in zip(read(), run_names, strict=True):
        if np.isinf(run).any():
            raise InputError(f"{name!r} is infinite in {run_name}. Mask those values or leave the run out.")
        if not counts:
            total, low, high = np.zeros(run.shape), run.copy(), run.copy()
        total += run
        np.minimum(low, run, out=low)
        np.maximum(high, run, out=high)
        counts.append(np.array([step.size - np.count_nonzero(step) for step in np.isnan(run).swapaxes(0, 1)]))
    ends = [np.trim_zeros(count, "b").size for count in counts]
    if min(ends) < max(ends):
        raise InputError(
            f"{name!r} has data for only the first {min(ends)} of {max(ends)} steps in "
            f"{run_names[ends.index(min(ends))]}. Leave that run out, or select the steps that all runs have."
        )
    sizes = np.sum(counts, axis=1)
    if sizes.any() and np.isnan(total).all():
        raise InputError(
            f"No value of {name!r} is present in every run. Leave out the runs with the most gaps, "
            f"starting with {run_names[int(sizes.argmin())]}."
        )
    # Clipping makes the departures exactly zero where all runs agree.
    return np.clip(total / len(counts), low, high).astype(low.dtype), high - low, sizes


def only_rounding(values: np.ndarray, expected_variance: float) -> bool:
    """Whether these are all far smaller than chance would make them, as the means of anomalies are.

    What is left of a mean or trend that the user removed is rounding, which may differ between the sides.
    """
    return bool(np.square(values).max() < 1e-3 * expected_variance)


class _Reducer:
    """Collects one level's summaries, run by run."""

    def __init__(self, centre: np.ndarray, unit: float, grid: Grid | None) -> None:
        self.unit = unit  # keeps the squares of trace quantities within single precision
        self.cells = np.flatnonzero(~np.isnan(centre).all(axis=0))
        self.centre = centre.take(self.cells, axis=1)
        self.gaps = np.isnan(self.centre)
        if grid is None:
            self.patches = patches.unplaced(self.cells.size)
        else:
            self.patches = patches.on_sphere(*(a[self.cells] for a in (grid.lat, grid.lon, grid.area)))
        self.to_tiles = self.patches.to_tiles.astype(np.float32)
        present = ~self.gaps
        self.count = present.sum(axis=0)
        time = np.arange(len(present))[:, None]
        ramp = (time - (time * present).sum(axis=0) / self.count) * present
        self.ramp = (ramp / np.maximum(np.linalg.norm(ramp, axis=0), 0.5)).astype(np.float32)
        self.rows: list[tuple[np.ndarray, np.ndarray, np.ndarray]] = []
        self.checksums: list[int] = []

    def add(self, run: np.ndarray) -> None:
        values = run.take(self.cells, axis=1)
        values -= self.centre
        values /= self.unit
        values = values.astype(np.float32, copy=False)
        values[self.gaps] = 0
        self.checksums.append(zlib.crc32(values.data))
        series = (self.to_tiles @ values.T).T
        mean = (values.sum(axis=0) / self.count).astype(np.float32)
        if len(values) < MIN_STEPS_FOR_VARIANCE:
            variance = np.square(values).sum(axis=0) / self.count
        else:
            values -= mean
            values[self.gaps] = 0
            squares = np.einsum("tc,tc->c", values, values) - np.einsum("tc,tc->c", values, self.ramp) ** 2
            variance = np.maximum(squares, 0) * (self.count > 2) / np.maximum(self.count - 2, 1)
        self.rows.append((mean, variance, series))

    def layer(self) -> Layer:
        mean, variance, series = (np.array(part, np.float32) for part in zip(*self.rows, strict=True))
        if only_rounding(mean, variance.mean() / len(self.centre)):
            mean, series = np.zeros_like(mean), series - series.mean(axis=1, keepdims=True)
        scale = np.ones(self.cells.size, np.float32)
        if self.patches.centres is None:  # a profile or a table may span many orders of magnitude
            spread = np.sqrt((mean**2 + variance).mean(axis=0))
            scale = np.where(spread > 0, spread, scale)
            mean, variance, series = mean / scale, variance / scale**2, series / (self.to_tiles @ scale)
        coverage = ~self.gaps @ self.patches.cell_area
        unit = self.unit * scale.astype(float)
        return Layer(
            self.cells, self.patches, unit, mean, variance, series, coverage, np.array(self.checksums)
        )
