"""Quantiles and tail probabilities of the error model's mixture of two Gaussians, on plain arrays."""

from functools import lru_cache
from typing import Any

import numpy as np
lazy from scipy.ndimage import map_coordinates
lazy from scipy.special import ndtr, ndtri

from xforced.methods.numerics.regression import BLOCK_VALUES
from xforced.uncertainty.model import DEPARTURE_CHANCE, Error

_TABLE_STEPS = 128
_BISECTIONS = 24


def probability_below(distance: np.ndarray, error: Error[np.ndarray]) -> np.ndarray:
    """The chance that the truth is less than the estimate plus `distance`."""
    stderr, noise = (np.maximum(spread, 1e-37, dtype=float) for spread in (error.stderr, error.noise))
    usual, departing = ndtr(distance / stderr), ndtr((distance - error.shift) / noise)
    return (1 - DEPARTURE_CHANCE) * usual + DEPARTURE_CHANCE * departing


def quantile(chance: float, value: np.ndarray, *error: np.ndarray) -> np.ndarray:
    """That of the truth, given an estimate and the arrays of its `Error`. They broadcast."""
    found = np.empty(np.broadcast_shapes(value.shape, *(each.shape for each in error)), np.float32)
    access: Any = [["readonly"]] * 4 + [["writeonly"]]
    flags: Any = ["external_loop", "buffered", "zerosize_ok"]
    with np.nditer([value, *error, found], flags, access, buffersize=BLOCK_VALUES // 8) as blocks:
        for estimate, stderr, shift, noise, out in blocks:
            spread = stderr + noise + np.float32(1e-37)
            size = spread + abs(shift)
            position = np.nan_to_num([stderr / spread, (shift / size + 1) / 2]) * _TABLE_STEPS
            out[...] = estimate + size * map_coordinates(_table(chance), position, order=1, mode="nearest")
    return found


def pooled_quantile(chance: float, value: np.ndarray, *arrays: np.ndarray) -> np.ndarray:
    """The same, where any of the records along the last axis is as likely to be right. Gaps are left out."""
    error, known = Error(*arrays), np.isfinite(value + sum(arrays))
    margin = abs(error.shift) + abs(ndtri(chance)) * np.maximum(error.stderr, error.noise)
    low, high = np.fmin.reduce(value - margin, axis=-1), np.fmax.reduce(value + margin, axis=-1)
    for _ in range(_BISECTIONS):
        middle = (low + high) / 2
        below = np.sum(probability_below(middle[..., None] - value, error), axis=-1, where=known)
        is_low = below < chance * known.sum(axis=-1)
        low, high = np.where(is_low, middle, low), np.where(is_low, high, middle)
    return ((low + high) / 2).astype(np.float32)


@lru_cache(maxsize=16)
def _table(chance: float) -> np.ndarray:
    """Quantiles of mixtures whose spreads and shift sum to one. Solving each value would take far longer."""
    share, shift = np.linspace(0, 1, _TABLE_STEPS + 1)[:, None], np.linspace(-1, 1, _TABLE_STEPS + 1)
    spread = 1 - abs(shift)
    parts = np.broadcast_arrays(0.0, share * spread, shift, (1 - share) * spread)
    return pooled_quantile(chance, *(part[..., None] for part in parts))
