"""Relabelling whole runs, and the p-values that follow.

A labelling is a boolean row that is true for the runs called "test". Row 0 is always the real one.
"""

import math

import numpy as np

SCAN_BLOCK = 64  # features scored at a time, so that the scores of all labellings stay in cache
RUNS_PER_TEST_TO_ADD_ROWS = 24  # beyond this, adding the test runs' rows beats a product with all rows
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
        self._scale = np.float32(1 / np.linalg.norm(centred[0]))
        self.real = centred[0].astype(np.float32) * self._scale
        self._adds_rows = self.is_test.size > RUNS_PER_TEST_TO_ADD_ROWS * self.is_test.sum()
        if self._adds_rows:
            self._test_rows = np.nonzero(labellings)[1].reshape(self.count, -1).T.copy()
        else:
            self._matrix = centred.astype(np.float32) * self._scale

    def __matmul__(self, features: np.ndarray) -> np.ndarray:
        if not self._adds_rows:
            return self._matrix @ features
        # The features are centred, so the labels need not be.
        features = features * self._scale
        scores = features.take(self._test_rows[0], axis=0)
        for rows in self._test_rows[1:]:
            scores += features.take(rows, axis=0)
        return scores

    def strongest(self, features: np.ndarray) -> np.ndarray:
        """For each labelling, the largest absolute correlation that any one feature has with it."""
        strongest = abs(self @ features[:, :SCAN_BLOCK])
        for start in range(SCAN_BLOCK, features.shape[1], SCAN_BLOCK):
            # The last block overlaps the one before, so that all are of one width.
            scores = self @ features[:, : start + SCAN_BLOCK][:, -SCAN_BLOCK:]
            np.maximum(strongest, np.abs(scores, out=scores), out=strongest)
        return strongest.T.copy().max(axis=0, initial=0)


def standardise(features: np.ndarray) -> np.ndarray:
    """Centre (run, level, ...) features, scale each to a length just under one, and flatten their own axes.

    The floor keeps those that hardly vary, such as the edge of the sea ice, from passing for signal.
    """
    features = features.reshape(*features.shape[:2], -1)
    centred = features - features.mean(axis=0)
    squares = np.square(centred, dtype=float).sum(axis=0)
    length = np.sqrt(squares + 1e-3 * squares.sum(axis=1, keepdims=True) / max(squares.shape[1], 1))
    return (centred / np.where(length > 0, length, 1).astype(centred.dtype)).astype(np.float32, copy=False)
