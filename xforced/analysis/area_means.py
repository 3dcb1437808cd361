"""Area means of plain arrays whose coverage changes in time."""

import numpy as np

from xforced.methods.numerics.offsets import cell_offsets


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
        offset = cell_offsets(plain[in_reference], present[in_reference], area)
        return plain - present @ (area * offset) / covered, covered / area.sum()
