"""Reduce a variable to means and variances, by cell and over patches of every size.

Nothing here knows which runs are on test. That is what keeps the permutation p-value exact.
"""

import zlib
from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np
lazy from scipy import sparse

from xforced.consistency.layout import CACHED_VALUES, Layout
from xforced.errors import InputError

MIN_STEPS_FOR_VARIANCE = 4
MAX_TILES = 500  # the tiles' covariance is inverted, at a cost that grows with the cube of their number
DENSE_WEIGHTS = 2**14  # up to so many, a dense matrix is as quick as a sparse one


@dataclass(frozen=True)
class Patches:
    """Cells gathered into tiles, and tiles blended into ever wider patches.

    Attributes:
        to_tiles: (tile, cell) weights of each tile's mean, dense or sparse.
        area: (tile,) shares of the domain.
        shapes: (tile, patch) bells of height one. The first is the whole domain, the last are single tiles.
        scale: (patch,) rank of each patch's size, 0 for the whole domain.
        centres: (tile, 3) points on the unit sphere, or None where cells have no position.
    """

    to_tiles: np.ndarray
    area: np.ndarray
    shapes: np.ndarray
    scale: np.ndarray
    centres: np.ndarray | None

    @cached_property
    def cell_area(self) -> np.ndarray:
        """(cell,) shares of the domain."""
        return self.area @ self.to_tiles

    @cached_property
    def means(self) -> np.ndarray:
        """(tile, patch) weights of each patch's mean."""
        weights = self.shapes * self.area[:, None]
        return (weights / weights.sum(axis=0)).astype(np.float32)

    def tile_means(self, values: np.ndarray) -> np.ndarray:
        """(..., tile) means of (..., cell) values."""
        return along_last(values, self.to_tiles.T)

    def widest(self, limit: int) -> int:
        """How many leading patches make up the widest scales that fit, whole, in `limit`."""
        ends = np.bincount(self.scale).cumsum()
        return int(ends[ends <= max(limit, 1)][-1])


def along_last(values: np.ndarray, matrix: np.ndarray) -> np.ndarray:
    """`values @ matrix`, as one product and not one for each run."""
    return (values.reshape(-1, values.shape[-1]) @ matrix).reshape(*values.shape[:-1], matrix.shape[1])


@lru_cache(maxsize=8)
def _patches(layout: Layout, cell_bytes: bytes) -> Patches:
    """Each scale is twice as wide as the last. Values with no position are taken alone, and together."""
    cells = np.frombuffer(cell_bytes, np.intp)
    if layout.positions is None:
        tile = np.arange(cells.size) * min(cells.size, MAX_TILES) // cells.size
        to_tiles, area = _averaging(tile, np.ones(cells.size))
        shapes, centres = [np.eye(area.size)] if cells.size > 1 else [], None
    else:
        assert layout.area is not None
        points = layout.positions[cells]
        extent = max(np.ptp(points, axis=0).max(), 1e-6)
        width = extent / 32
        while (tile := _cubes(points, width)).max() >= MAX_TILES:
            width *= 1.15
        to_tiles, area = _averaging(tile, layout.area[cells])
        centres = to_tiles @ points
        shapes = [np.eye(len(centres))]
        while width < extent / 2:
            middles = _averaging(_cubes(centres, 2 * width), area)[0] @ centres
            shapes.append(np.exp(-0.5 * np.square(centres[:, None] - middles).sum(axis=2) / width**2))
            width *= 2
    shapes = [np.ones((area.size, 1)), *reversed(shapes)]
    scale = np.repeat(np.arange(len(shapes)), [shape.shape[1] for shape in shapes])
    joined = np.hstack(shapes).round(6).astype(np.float32)  # subnormal tails would slow every product
    return Patches(to_tiles.astype(np.float32), area / area.sum(), joined, scale, centres)


def _cubes(points: np.ndarray, width: float) -> np.ndarray:
    """Number the occupied cubes of a lattice, and give each point the number of its cube."""
    # The offset keeps the faces off the equator and the meridians, where rounding would pick the side.
    corners = np.floor(points / width + 0.123).astype(np.int64)
    corners -= corners.min(axis=0)
    return np.unique(np.ravel_multi_index(tuple(corners.T), corners.max(axis=0) + 1), return_inverse=True)[1]


def _averaging(group: np.ndarray, area: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """(group, cell) weights of each group's mean, and the groups' areas."""
    area = np.maximum(area, 1e-30)  # a repeated column has no area
    total = np.bincount(group, area)
    if total.size * group.size <= DENSE_WEIGHTS:
        return (group == np.arange(total.size)[:, None]) * area / total[group], total
    return sparse.csr_array((area / total[group], (group, np.arange(group.size)))), total


@dataclass(frozen=True)
class Layer:
    """The levels of a variable that have the same gaps, as departures from the mean of all runs.

    A cell may be a box of cells.

    Attributes:
        levels: Indices of the levels.
        cells: Indices of the cells that every run has.
        patches: How to average those cells.
        unit: (level, cell) size of one unit of the arrays below, in the variable's own units.
        mean: (run, level, cell) mean over time.
        variance: (run, level, cell) variance about the run's own trend; in very short runs, the mean square.
        series: (run, level, step, tile) tile means, with gaps counted as zero.
        coverage: (step,) share of the area that has data.
        checksums: (run,) by which to recognise a repeated run.
        varying: How many values differ between the runs.
    """

    levels: np.ndarray
    cells: np.ndarray
    patches: Patches
    unit: np.ndarray
    mean: np.ndarray
    variance: np.ndarray
    series: np.ndarray
    coverage: np.ndarray
    checksums: np.ndarray
    varying: int


def layers_of(
    name: str, values: np.ndarray, run_names: np.ndarray, layout: Layout
) -> tuple[list[Layer], float]:
    """The levels of (run, level, step, cell) values on which runs differ, and the share that all have."""
    low, high, total = values.min(axis=0), values.max(axis=0), values.sum(axis=0, dtype=float)
    gaps = np.isnan(total)
    most = _require_overlap(name, values, run_names, gaps) if gaps.any() else gaps.size
    # Clipping makes the departures exactly zero where all runs agree.
    centre = np.clip(total / len(values), low, high).astype(values.dtype)
    spread = np.where(high - low > rounding_of(high), high - low, 0)
    alike = defaultdict(list)
    for level in np.flatnonzero(spread.any(axis=(1, 2))):
        alike[gaps[level].tobytes()].append(level)
    layers = [
        _layer(values, np.array(levels), centre[levels], spread[levels], layout) for levels in alike.values()
    ]
    return layers, (~gaps).sum() / most if most else 1.0


def rounding_of(values: np.ndarray) -> np.ndarray:
    """By how much a number may change when it is written as text and read back."""
    return 4 * np.finfo(float).eps * abs(values)


def _require_overlap(name: str, values: np.ndarray, run_names: np.ndarray, gaps: np.ndarray) -> int:
    """Refuse runs that end early or share no value. Returns the most values that a run has."""
    counts = np.isfinite(values).sum(axis=(1, 3))
    ends = ((counts > 0) * np.arange(1, counts.shape[1] + 1)).max(axis=1)
    if ends.min() < ends.max():
        raise InputError(
            f"{name!r} has data for only the first {ends.min()} of {ends.max()} steps in "
            f"{run_names[ends.argmin()]}. Leave that run out, or select the steps that all runs have."
        )
    sizes = counts.sum(axis=1)
    if sizes.any() and gaps.all():
        raise InputError(
            f"No value of {name!r} is present in every run. Leave out the runs with the most gaps, "
            f"starting with {run_names[int(sizes.argmin())]}."
        )
    return int(sizes.max())


def only_rounding(values: np.ndarray, expected_variance: np.ndarray) -> np.ndarray:
    """On which levels (run, level, item) values are all far smaller than chance would make them.

    What is left of a mean or trend that the user removed is rounding, which may differ between the sides.
    """
    return np.square(values).max(axis=0).max(axis=1) < 1e-3 * expected_variance


def _layer(
    values: np.ndarray, levels: np.ndarray, centre: np.ndarray, spread: np.ndarray, layout: Layout
) -> Layer:
    cells = np.flatnonzero(~np.isnan(centre[0]).all(axis=0))
    centre, patches = centre.take(cells, axis=2), _patches(layout, cells.tobytes())
    unit = spread.max(axis=(1, 2))[:, None]  # keeps the squares of trace quantities within single precision
    present = ~np.isnan(centre[0])
    steps, count, centre = len(present), present.sum(axis=0), np.where(present, centre, 0)
    time = np.arange(steps)[:, None]
    ramp = (time - (time * present).sum(axis=0) / count) * present
    ramp = (ramp / np.maximum(np.linalg.norm(ramp, axis=0), 0.5)).astype(np.float32)

    def reduce(runs: np.ndarray) -> tuple[np.ndarray, ...]:
        runs = (runs if len(levels) == runs.shape[1] else runs[:, levels]).take(cells, axis=3)
        runs[:, :, ~present] = 0
        checksums = np.array([*map(zlib.crc32, runs)])
        runs -= centre
        runs /= unit[..., None]
        runs = runs.astype(np.float32, copy=False)
        series = patches.tile_means(runs)
        mean = (runs.sum(axis=2) / count).astype(np.float32)
        if steps < MIN_STEPS_FOR_VARIANCE:
            variance = np.square(runs).sum(axis=2) / count
        else:
            runs -= mean[:, :, None]
            runs[:, :, ~present] = 0
            squares = np.einsum("rltc,rltc->rlc", runs, runs) - np.einsum("rltc,tc->rlc", runs, ramp) ** 2
            variance = np.maximum(squares, 0) * (count > 2) / np.maximum(count - 2, 1)
        return mean, variance.astype(np.float32), series, checksums

    together = max(1, CACHED_VALUES // centre.size)
    parts = [reduce(values[start : start + together]) for start in range(0, len(values), together)]
    mean, variance, series, checksums = map(np.concatenate, zip(*parts, strict=True))
    if (removed := only_rounding(mean, variance.mean(axis=(0, 2)) / steps)).any():
        mean[:, removed] = 0
        series[:, removed] -= series[:, removed].mean(axis=2, keepdims=True)
    scale = np.ones(mean.shape[1:], np.float32)
    if patches.centres is None:  # a profile or a table may span many orders of magnitude
        size = np.sqrt((mean**2 + variance).mean(axis=0))
        scale = np.where(size > 0, size, scale)
        mean, variance, series = (
            mean / scale,
            variance / scale**2,
            series / patches.tile_means(scale)[:, None],
        )
    coverage, varying = present @ patches.cell_area, np.count_nonzero(spread)
    unit = unit * scale.astype(float)
    return Layer(levels, cells, patches, unit, mean, variance, series, coverage, checksums, int(varying))
