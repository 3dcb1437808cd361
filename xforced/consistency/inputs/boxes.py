"""Average neighbouring cells together, so that runs too large to keep whole are read only once.

The boxes depend on the grid alone. Averaging a run sees no other run, so the p-value stays exact.
"""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
lazy from scipy.spatial import KDTree

from xforced.consistency.inputs.layout import RunLayout
from xforced.fields import Grid
from xforced.fields.space.sphere import unit_vectors

# Runs are kept whole up to these sizes: cells on all levels of all variables, and values in all runs.
WHOLE_CELLS, WHOLE_VALUES = 2**16, 2**27
# Beyond that, each run keeps this many boxes on all levels of all variables, or values at all steps.
BOXES, BOXED_VALUES = 2**14, 2**20
FEWEST_BOXES = 32


class Boxes:
    """Groups of cells, given the number of each cell's box and the cell's area."""

    def __init__(self, index: np.ndarray, cell_area: np.ndarray, grid: Grid | None) -> None:
        self.index, self.cell_area, self.grid = index, cell_area, grid
        self.area = np.bincount(index, cell_area)
        self._order = np.argsort(index, kind="stable")
        self._starts = np.searchsorted(index[self._order], np.arange(self.area.size))
        self._weights = (cell_area / self.area[index])[self._order]

    @classmethod
    def of(cls, layout: RunLayout, count: int) -> Boxes:
        """`count` compact boxes with equally many cells. Cells with no position are taken in order."""
        cells, grid = layout.shape[2], layout.grid
        index = np.arange(cells) * count // cells
        if grid is None:
            return cls(index, np.ones(cells), None)
        # A k-d tree halves its points again and again, and lists each half's together.
        in_tree = KDTree(np.nan_to_num(unit_vectors(grid.lat, grid.lon)), leafsize=1).indices
        return cls(index[np.argsort(in_tree)], np.maximum(grid.area, 1e-30), grid)

    def sums(self, values: np.ndarray) -> np.ndarray:
        """(..., box) sums of (..., cell) values."""
        return np.add.reduceat(values.take(self._order, axis=-1), self._starts, axis=-1)

    def means(self, values: np.ndarray) -> np.ndarray:
        """(..., box) means. They are NaN where a cell is, and have the same bits on any machine."""
        return np.add.reduceat(values.take(self._order, axis=-1) * self._weights, self._starts, axis=-1)

    @cached_property
    def centres(self) -> tuple[np.ndarray, np.ndarray]:
        """Each box's latitude and longitude."""
        assert self.grid is not None
        x, y, z = self.means(np.nan_to_num(unit_vectors(self.grid.lat, self.grid.lon)).T)
        return np.degrees(np.arctan2(z, np.hypot(x, y))), np.degrees(np.arctan2(y, x))


def choose_boxes(layouts: Sequence[RunLayout], runs: int) -> list[Boxes | None]:
    """The boxes of each variable of so many runs, or None where it is kept whole."""
    levels, steps, cells = np.array([layout.shape for layout in layouts]).T
    if levels @ cells <= WHOLE_CELLS and runs * (levels * steps) @ cells <= WHOLE_VALUES:
        return [None] * len(layouts)
    levels = levels * (cells > FEWEST_BOXES)
    affordable = min(BOXES / max(levels.sum(), 1), BOXED_VALUES / max(levels @ steps, 1))
    count = 2 ** int(np.log2(max(affordable, FEWEST_BOXES)))
    made = {layout: Boxes.of(layout, count) for layout in set(layouts) if layout.shape[2] > count}
    return [made.get(layout) for layout in layouts]
