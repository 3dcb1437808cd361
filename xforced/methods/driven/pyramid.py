"""Split maps on any grid into bands of ever larger scale."""

from functools import lru_cache
from itertools import product
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from xforced.fields import Grid
from xforced.fields.space.sphere import unit_vectors

# Each level's nodes lie this many times as far apart as the last one's.
COARSENING = 2.5
# Forced changes reach further east and west than north and south.
ZONALITY = 2.0
# In radians. Neighbours any further apart say nothing of each other, and any closer say no more.
WIDEST, NARROWEST = 1.2, 0.004


@lru_cache(maxsize=8)
def interpolations(grid: Grid) -> tuple[csr_array, ...]:
    """For each level, the matrix that brings the next one's nodes to it. The last has one node for all."""
    matrices, count = [], grid.size
    if grid.size > 1:
        points = np.nan_to_num(unit_vectors(grid.lat, grid.lon)) * (1, 1, ZONALITY)
        spacing = COARSENING * max(np.sqrt(4 * np.pi * grid.coverage / grid.size), NARROWEST)
        while spacing < min(WIDEST, np.ptp(points, axis=0).max() / 2):
            matrix, points = _lattice(points, spacing)
            matrices.append(matrix)
            spacing, count = spacing * COARSENING, len(points)
    return *matrices, csr_array(np.ones((count, 1), np.float32))


def _lattice(points: np.ndarray, spacing: float) -> tuple[csr_array, np.ndarray]:
    """Trilinear weights (point, node) from the nodes of a cubic lattice, and where those nodes lie."""
    corner, within = np.divmod(points / spacing, 1)
    steps = np.array(list(product((0, 1), repeat=3)))
    shares = np.where(steps, within[:, None], 1 - within[:, None]).prod(axis=2)
    keys = (corner.astype(np.int64)[:, None] + steps + 2**15) @ (1 << np.array([0, 16, 32]))
    nodes = np.unique(keys, return_inverse=True)[1]
    starts = np.arange(0, shares.size + 1, len(steps))
    matrix = csr_array((shares.ravel().astype(np.float32), nodes.ravel(), starts))
    return matrix, matrix.T @ points / (matrix.sum(axis=0) + 1e-12)[:, None]


class Level(NamedTuple):
    """One level of a record's pyramid. Maps are shaped (node, map)."""

    up: csr_array
    weight: np.ndarray
    coarse_weight: np.ndarray

    def down(self, maps: np.ndarray) -> np.ndarray:
        """Weighted means at the next level's nodes."""
        return self.up.T @ (self.weight * maps) / self.coarse_weight


def levels(grid: Grid, weight: np.ndarray) -> list[Level]:
    """The pyramid over cells of these weights, of which gaps have none."""
    found, weight = [], weight.astype(np.float32)[:, None]
    for up in interpolations(grid):
        coarse = up.T @ weight
        found.append(Level(up, weight, coarse + np.float32(1e-20)))
        weight = coarse
    return found
