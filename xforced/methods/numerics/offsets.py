"""Put cells on one reference, when each is centred on the steps that it has."""

import numpy as np

_MAX_SWEEPS = 200


def cell_offsets(plain: np.ndarray, present: np.ndarray, area: np.ndarray) -> np.ndarray:
    """What to take from each cell, given their `plain` mean (step,) and which are `present` (step, cell).

    A cell that joins a warming record late joins too cold, and would drag the plain mean down. So each
    cell's offset is fitted along with the mean. It is zero for a cell that has every step.
    """
    covered, steps = present @ area, present.sum(axis=0)
    offset = np.zeros_like(area)
    for _ in range(_MAX_SWEEPS if covered.any() else 0):
        mean = plain - present @ (area * offset) / covered
        mean = np.nan_to_num(mean - np.nanmean(mean))
        offset, previous = -(mean @ present) / np.maximum(steps, 1), offset
        if np.abs(offset - previous).max() <= 1e-6 * np.abs(mean).max():
            break
    return offset
