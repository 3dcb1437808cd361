"""Reduce runs to what the tests read.

Nothing here knows which runs are on test. That is what keeps the permutation p-value exact.
"""

import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from xforced.consistency.inputs.boxes import Boxes
from xforced.consistency.statistics import patches
from xforced.errors import InputError
from xforced.fields import Grid

MIN_STEPS_FOR_VARIANCE = 4
CACHED_VALUES = 2**18  # of the runs worked on together

type Places = Grid | Boxes | None


@dataclass(frozen=True)
class Layer:
    """One level of one variable, as departures from the mean of all runs. A cell may be a box of cells.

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


class Levels(NamedTuple):
    """The levels on which runs differ, by index, and how many values lie behind them."""

    layers: dict[int, Layer]
    varying: int
    share_compared: float


def reduce_runs(name: str, chunks: list[np.ndarray], run_names: Sequence[str], places: Places) -> Levels:
    """Reduce a variable over the values that all runs have.

    Args:
        name: The variable, for messages.
        chunks: The runs, as arrays of (run, level, step, cell).
        run_names: The runs, for messages.
        places: Where the cells lie, if anywhere.
    """
    chunks = list(_in_cache_sizes(chunks))
    centre, spread, most = _pool(name, chunks, run_names)
    varies, layers = spread > 0, {}
    for level in np.flatnonzero(varies.any(axis=(1, 2))).tolist():
        reducer = _Reducer(centre[level], float(np.fmax.reduce(spread[level], axis=None)), places)
        layers[level] = reducer.layer([reducer.rows(runs[:, level]) for runs in chunks])
    return Levels(layers, int(varies.sum()), np.isfinite(centre).sum() / max(most, 1))


def _in_cache_sizes(chunks: list[np.ndarray]) -> Iterator[np.ndarray]:
    count = max(1, CACHED_VALUES // chunks[0][0, 0].size)
    for chunk in [np.concatenate(chunks)] if count > 8 and len(chunks) > 1 else chunks:
        yield from (chunk[start : start + count] for start in range(0, len(chunk), count))


def _pool(
    name: str, chunks: list[np.ndarray], run_names: Sequence[str]
) -> tuple[np.ndarray, np.ndarray, int]:
    """The mean of all runs (NaN where any has a gap), their range, and the most values that a run has."""
    total, low, high = np.zeros(chunks[0].shape[1:]), chunks[0][0].copy(), chunks[0][0].copy()
    for runs in chunks:
        alone = len(runs) == 1
        total += runs[0] if alone else runs.sum(axis=0, dtype=float)
        np.minimum(low, runs[0] if alone else runs.min(axis=0), out=low)
        np.maximum(high, runs[0] if alone else runs.max(axis=0), out=high)
    most = _require_overlap(name, chunks, run_names, total) if np.isnan(total).any() else total.size
    # Clipping makes the departures exactly zero where all runs agree.
    return np.clip(total / len(run_names), low, high).astype(low.dtype), high - low, most


def _require_overlap(name: str, chunks: list[np.ndarray], run_names: Sequence[str], total: np.ndarray) -> int:
    """Refuse runs that end early or share no value. Returns the most values that a run has."""
    counts = np.concatenate([np.isfinite(runs).sum(axis=(1, 3)) for runs in chunks])
    ends = ((counts > 0) * np.arange(1, counts.shape[1] + 1)).max(axis=1)
    if ends.min() < ends.max():
        raise InputError(
            f"{name!r} has data for only the first {ends.min()} of {ends.max()} steps in "
            f"{run_names[ends.argmin()]}. Leave that run out, or select the steps that all runs have."
        )
    sizes = counts.sum(axis=1)
    if sizes.any() and np.isnan(total).all():
        raise InputError(
            f"No value of {name!r} is present in every run. Leave out the runs with the most gaps, "
            f"starting with {run_names[int(sizes.argmin())]}."
        )
    return sizes.max()


def only_rounding(values: np.ndarray, expected_variance: float) -> bool:
    """Whether these are all far smaller than chance would make them, as the means of anomalies are.

    What is left of a mean or trend that the user removed is rounding, which may differ between the sides.
    """
    return bool(np.square(values).max() < 1e-3 * expected_variance)


@lru_cache(maxsize=8)
def _patches(places: Places, cell_bytes: bytes) -> patches.Patches:
    cells = np.frombuffer(cell_bytes, np.intp)
    if places is None:
        return patches.unplaced(cells.size)
    lat, lon = places.centres if isinstance(places, Boxes) else (places.lat, places.lon)
    return patches.on_sphere(lat[cells], lon[cells], places.area[cells])


class _Reducer:
    """Reduces one level, some runs at a time."""

    def __init__(self, centre: np.ndarray, unit: float, places: Places) -> None:
        self.unit = unit  # keeps the squares of trace quantities within single precision
        self.cells = np.flatnonzero(~np.isnan(centre).all(axis=0))
        self.centre = centre.take(self.cells, axis=1)
        self.gaps = np.isnan(self.centre)
        self.patches = _patches(places, self.cells.tobytes())
        present = ~self.gaps
        self.count = present.sum(axis=0)
        time = np.arange(len(present))[:, None]
        ramp = (time - (time * present).sum(axis=0) / self.count) * present
        self.ramp = (ramp / np.maximum(np.linalg.norm(ramp, axis=0), 0.5)).astype(np.float32)

    def rows(self, runs: np.ndarray) -> tuple[np.ndarray, ...]:
        """The mean, variance, series and checksum of each run of (run, step, cell)."""
        values = runs.take(self.cells, axis=2)
        values -= self.centre
        values /= self.unit
        values = values.astype(np.float32, copy=False)
        values[:, self.gaps] = 0
        checksums = np.array([*map(zlib.crc32, values)])
        series = (self.patches.to_tiles @ values.reshape(-1, self.cells.size).T).T
        mean = (values.sum(axis=1) / self.count).astype(np.float32)
        if len(self.centre) < MIN_STEPS_FOR_VARIANCE:
            variance = np.square(values).sum(axis=1) / self.count
        else:
            values -= mean[:, None]
            values[:, self.gaps] = 0
            trend = np.einsum("rtc,tc->rc", values, self.ramp)
            squares = np.einsum("rtc,rtc->rc", values, values) - trend**2
            variance = np.maximum(squares, 0) * (self.count > 2) / np.maximum(self.count - 2, 1)
        return mean, variance.astype(np.float32), series.reshape(*values.shape[:2], -1), checksums

    def layer(self, rows: list[tuple[np.ndarray, ...]]) -> Layer:
        mean, variance, series, checksums = map(np.concatenate, zip(*rows, strict=True))
        if only_rounding(mean, variance.mean() / len(self.centre)):
            mean, series = np.zeros_like(mean), series - series.mean(axis=1, keepdims=True)
        scale = np.ones(self.cells.size, np.float32)
        if self.patches.centres is None:  # a profile or a table may span many orders of magnitude
            spread = np.sqrt((mean**2 + variance).mean(axis=0))
            scale = np.where(spread > 0, spread, scale)
            mean, variance, series = (
                mean / scale,
                variance / scale**2,
                series / (self.patches.to_tiles @ scale),
            )
        coverage = ~self.gaps @ self.patches.cell_area
        unit = self.unit * scale.astype(float)
        return Layer(self.cells, self.patches, unit, mean, variance, series, coverage, checksums)
