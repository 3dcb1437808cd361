"""Area means of plain arrays whose coverage changes in time."""

from __future__ import annotations

import numpy as np

_MAX_SWEEPS = 200


def area_means(
    weights: np.ndarray, in_reference: np.ndarray, values: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Average values (step, cell) with weights (region, cell) over the cells present.

    Returns:
        The means, and the share of each region's weight behind them, both as (region, step).
    """
    means = weights @ values.T / weights.sum(axis=1, keepdims=True)
    if not np.isnan(means).any():
        return means, np.ones_like(means)
    found = [_area_mean(values.compress(area > 0, axis=1), area[area > 0], in_reference) for area in weights]
    return np.stack([mean for mean, _ in found]), np.stack([share for _, share in found])


def _area_mean(
    values: np.ndarray, area: np.ndarray, in_reference: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    gaps = np.isnan(values)
    values, present = np.where(gaps, 0, values), (~gaps).astype(np.float32)
    covered = present @ area
    with np.errstate(invalid="ignore", divide="ignore"):
        plain = values @ area / covered
        offset = _offsets(plain[in_reference], present[in_reference], area)
        return plain - present @ (area * offset) / covered, covered / area.sum()


def _offsets(plain: np.ndarray, present: np.ndarray, area: np.ndarray) -> np.ndarray:
    """What puts cells on one zero line, when each is centred on those reference steps that it has.

    A cell that joins a warming record late joins too cold, and would drag the `plain` mean down. So each
    cell's offset is fitted along with the mean. It is zero for a cell that has every reference step.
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
