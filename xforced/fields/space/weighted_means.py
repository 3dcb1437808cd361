"""Apply regridding weights to plain arrays that have gaps."""

from collections.abc import Callable
from functools import cache, partial

import numpy as np
lazy from scipy.sparse import csr_array

from xforced.fields.time.averaging import present, zeroed
from xforced.fields.values.possible import ANYTHING, Possible
lazy from xforced.fields.space.weight_matrices import AxisWeights


def apply_weights(
    matrix: csr_array, values: np.ndarray, min_coverage: float = 0.5, possible: Possible = ANYTHING
) -> np.ndarray:
    """Regrid (..., source.size) to (..., target.size), averaging over the source cells that are present.

    A target is NaN where they carry less than `min_coverage` of its weight, or none. What is not
    `possible` counts as a gap.
    The result is float32, or float64 if the values are.
    """
    if values.dtype == np.float64:
        matrix = matrix.astype(np.float64)
        matrix.data /= np.repeat(matrix.sum(axis=1), np.diff(matrix.indptr))
    maps = values.reshape(-1, matrix.shape[1])
    result = np.empty((len(maps), matrix.shape[0]), matrix.dtype)
    count = 2**18 // max(matrix.shape)
    # Transposing pays only if many maps fit in the processor's cache together.
    _fill(
        result, maps, lambda batch: (matrix @ batch.T).T, count if count >= 8 else 1, min_coverage, possible
    )
    result[:, np.diff(matrix.indptr) == 0] = np.nan
    return result.reshape(*values.shape[:-1], matrix.shape[0])


def apply_factors(factors: AxisWeights, maps: np.ndarray, result: np.ndarray, possible: Possible) -> None:
    """Regrid maps (n, lat, lon) into `result` one axis at a time, which is twice as fast as one matrix."""
    rows, columns = (matrix.astype(result.dtype) for matrix in (factors.rows, factors.columns))

    stacked = cache(partial(_block_diagonal, rows))

    def product(batch: np.ndarray) -> np.ndarray:
        by_rows = stacked(len(batch)) @ batch.reshape(-1, batch.shape[2])
        return (columns @ by_rows.T).T.reshape(-1, *result.shape[1:])

    largest = max(maps.shape[1] * maps.shape[2], factors.outside.size)
    _fill(result, maps, product, max(1, 2**19 // largest), 0.5, possible)
    result[:, factors.outside] = np.nan


def _block_diagonal(matrix: csr_array, count: int) -> csr_array:
    """What `scipy.sparse.block_diag` gives for `count` copies, without its overhead."""
    copies, (height, width) = np.arange(count)[:, None], matrix.shape
    indices = (matrix.indices + copies * width).ravel()
    starts = np.append(matrix.indptr[:-1] + copies * matrix.nnz, count * matrix.nnz)
    return type(matrix)((np.tile(matrix.data, count), indices, starts), shape=(count * height, count * width))


def _fill(
    result: np.ndarray,
    maps: np.ndarray,
    product: Callable[[np.ndarray], np.ndarray],
    count: int,
    min_coverage: float,
    possible: Possible,
) -> None:
    mask = coverage = None  # of the last batch that had gaps: a land mask repeats
    for start in range(0, len(maps), count):
        batch = possible(maps[start : start + count].astype(result.dtype, copy=False))
        if mask is None:
            moved = product(batch)
            if moved.min() > -1e12 and moved.max() < 1e12:
                result[start : start + count] = moved
                continue
        known = present(batch)
        if mask is None or not np.array_equal(known, mask):
            mask, coverage = known, product(known.astype(result.dtype))
            coverage[coverage < max(min_coverage - 1e-6, 1e-12)] = np.nan
        result[start : start + count] = product(zeroed(batch, known)) / coverage
