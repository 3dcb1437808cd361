"""Averages over patches of every size, from the cell centres of any grid."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

from xforced.fields.space.sphere import unit_vectors

MAX_TILES = 500  # the tiles' covariance is inverted, at a cost that grows with the cube of their number


@dataclass(frozen=True)
class Patches:
    """Cells gathered into tiles, and tiles blended into ever wider patches.

    Attributes:
        to_tiles: (tile, cell) weights of each tile's mean.
        area: (tile,) shares of the domain.
        shapes: (tile, patch) bells of height one. The first is the whole domain, the last are single tiles.
        scale: (patch,) rank of each patch's size, 0 for the whole domain.
        centres: (tile, 3) points on the unit sphere, or None where cells have no position.
    """

    to_tiles: sparse.csr_array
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

    def widest(self, limit: int) -> int:
        """How many leading patches make up the widest scales that fit, whole, in `limit`."""
        ends = np.bincount(self.scale).cumsum()
        return int(ends[ends <= max(limit, 1)][-1])


def on_sphere(lat: np.ndarray, lon: np.ndarray, area: np.ndarray) -> Patches:
    """Patches for cells at the given positions, each scale twice as wide as the one before."""
    points = np.nan_to_num(unit_vectors(lat, lon))  # cells with no position gather at the Earth's centre
    extent = max(np.ptp(points, axis=0).max(), 1e-6)
    width = extent / 32
    while (tile := _boxes(points, width)).max() >= MAX_TILES:
        width *= 1.15
    to_tiles, tile_area = _averaging(tile, area)
    centres = to_tiles @ points
    shapes = [np.eye(len(centres))]
    while width < extent / 2:
        middles = _averaging(_boxes(centres, 2 * width), tile_area)[0] @ centres
        shapes.append(np.exp(-0.5 * np.square(centres[:, None] - middles).sum(axis=2) / width**2))
        width *= 2
    return _with_whole_domain(to_tiles, tile_area, shapes[::-1], centres)


def unplaced(cells: int) -> Patches:
    """Patches for values with no position, such as regional means: each alone, and all together."""
    to_tiles, area = _averaging(np.arange(cells) * min(cells, MAX_TILES) // cells, np.ones(cells))
    return _with_whole_domain(to_tiles, area, [np.eye(area.size)] if cells > 1 else [], None)


def _with_whole_domain(
    to_tiles: sparse.csr_array, area: np.ndarray, shapes: list[np.ndarray], centres: np.ndarray | None
) -> Patches:
    shapes = [np.ones((area.size, 1)), *shapes]
    scale = np.repeat(np.arange(len(shapes)), [shape.shape[1] for shape in shapes])
    joined = np.hstack(shapes).round(6).astype(np.float32)  # subnormal tails would slow every product
    return Patches(to_tiles.astype(np.float32), area / area.sum(), joined, scale, centres)


def _boxes(points: np.ndarray, width: float) -> np.ndarray:
    """Number the occupied cubes of a lattice, and give each point the number of its cube."""
    # The offset keeps the faces off the equator and the meridians, where rounding would pick the side.
    corners = np.floor(points / width + 0.123).astype(np.int64)
    corners -= corners.min(axis=0)
    return np.unique(np.ravel_multi_index(tuple(corners.T), corners.max(axis=0) + 1), return_inverse=True)[1]


def _averaging(group: np.ndarray, area: np.ndarray) -> tuple[sparse.csr_array, np.ndarray]:
    area = np.maximum(area, 1e-30)  # a repeated column has no area
    total = np.bincount(group, area)
    return sparse.csr_array((area / total[group], (group, np.arange(group.size)))), total
