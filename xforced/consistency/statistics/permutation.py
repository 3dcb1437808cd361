"""Relabelling whole runs, and the p-values that follow.

A labelling is a boolean row that is true for the runs called "test". Row 0 is always the real one.
"""

import math

import numpy as np
from scipy import sparse

SCAN_BLOCK = 512  # features scored at a time, so that the scores of all labellings stay in cache
RUNS_PER_TEST_FOR_SPARSE = 24  # beyond this, adding the test runs' rows beats a product with all rows
TIE_TOLERANCE = 1e-5  # statistics that differ by single-precision rounding are ties


def count_labellings(tests: int, trusted: int) -> int:
    """How many ways there are to split the runs. Swapping two equal halves gives the same split."""
    return math.comb(tests + trusted, tests) // (1 + (tests == trusted))


def draw_labellings(is_test: np.ndarray, permutations: int, rng: np.random.Generator) -> np.ndarray:
    """The real labelling, then up to `permutations` distinct others in random order."""
    tests, trusted = int(is_test.sum()), int((~is_test).sum())
    wanted = min(permutations + 1, count_labellings(tests, trusted))
    found: dict[bytes, np.ndarray] = {}
    batch = is_test[None]
    while len(found) < wanted:
        found |= {row.tobytes(): row for row in (batch ^ batch[:, :1] if tests == trusted else batch)}
        batch = rng.permuted(np.tile(is_test, (wanted, 1)), axis=1)
    return np.array([is_test, *list(found.values())[1:wanted]])


def exceedance(observed: np.ndarray | float, statistics: np.ndarray) -> np.ndarray:
    """The share of labellings, the real one included, whose statistic reaches each observed value."""
    below = np.searchsorted(np.sort(statistics), observed - TIE_TOLERANCE * np.abs(observed))
    return np.where(np.isnan(observed), np.nan, 1 - below / statistics.size).round(12)


class Contrasts:
    """Labellings scaled so that their products with standardised (run, feature) values are correlations."""

    def __init__(self, labellings: np.ndarray) -> None:
        self.is_test, self.count = labellings[0], len(labellings)
        centred = labellings - self.is_test.mean()
        scale = np.float32(1 / np.linalg.norm(centred[0]))
        self.real = centred[0].astype(np.float32) * scale
        # The features are centred, so the labels need not be.
        is_sparse = self.is_test.size > RUNS_PER_TEST_FOR_SPARSE * self.is_test.sum()
        self._matrix = (
            sparse.csr_array(labellings * scale) if is_sparse else centred.astype(np.float32) * scale
        )

    def __matmul__(self, features: np.ndarray) -> np.ndarray:
        return self._matrix @ features

    def strongest(self, features: np.ndarray) -> np.ndarray:
        """For each labelling, the largest absolute correlation that any one feature has with it."""
        strongest = np.zeros(self.count, np.float32)
        for start in range(0, features.shape[1], SCAN_BLOCK):
            scores = self @ features[:, start : start + SCAN_BLOCK]
            rows = np.arange(0, scores.size, scores.shape[1])
            np.maximum(
                strongest, np.maximum.reduceat(np.abs(scores, out=scores).ravel(), rows), out=strongest
            )
        return strongest


def standardise(features: np.ndarray) -> np.ndarray:
    """Centre each column of (run, feature) and scale it to a length just under one.

    The floor keeps columns that hardly vary, such as the edge of the sea ice, from passing for signal.
    """
    centred = features - features.mean(axis=0)
    squares = np.square(centred, dtype=float).sum(axis=0)
    length = np.sqrt(squares + 1e-3 * squares.sum() / max(squares.size, 1))
    return (centred / np.where(length > 0, length, 1)).astype(np.float32)
