"""Area-weighted principal components."""

from typing import NamedTuple

import numpy as np
lazy from scipy.linalg import eigh
lazy from sklearn.utils.extmath import randomized_svd

from xforced.methods.numerics.gaps import fill_gaps

_MAX_EXACT_SIZE = 1500  # beyond this a full eigendecomposition takes longer than all the rest
_MAX_COMPONENTS = 300
_MAX_EXACT_STEPS = 300  # the same, where only a few are wanted


class Components(NamedTuple):
    """The leading components of one record."""

    series: np.ndarray
    """Shaped (year, component), over the years with data; uncorrelated, with zero mean and unit variance."""
    years: np.ndarray
    """Mask of the years with data."""

    def on_all_years(self, values: np.ndarray) -> np.ndarray:
        """Spread values for the years with data over the whole record, with NaN between."""
        spread = np.full((len(self.years), *values.shape[1:]), np.nan)
        spread[self.years] = values
        return spread


def components(record: np.ndarray, area: np.ndarray, share: float) -> Components:
    """The fewest components that hold `share` of the variance of a (year, cell) record with gaps."""
    filled, years, cells = fill_gaps(record, area)
    filled -= filled.mean(axis=0)
    filled *= np.sqrt(area[cells]).astype(filled.dtype)
    return Components(leading_series(filled, share), years)


def leading_series(matrix: np.ndarray, share: float) -> np.ndarray:
    """Left singular vectors that hold `share` of the sum of squares, scaled to unit mean square.

    The matrix is rescaled in place.
    """
    rows, columns = matrix.shape
    matrix /= max(matrix.max(), -matrix.min()) or 1  # squares of small units would underflow in float32
    if min(rows, columns) > _MAX_EXACT_SIZE:
        vectors, singular, _ = randomized_svd(matrix, _MAX_COMPONENTS, n_iter=3, random_state=0)
        variances = singular**2
    else:
        gram = matrix @ matrix.T if rows <= columns else matrix.T @ matrix
        variances, vectors = np.linalg.eigh(gram.astype(np.float64))
        variances, vectors = variances[::-1], vectors[:, ::-1]
    total = np.einsum("tc,tc->t", matrix, matrix).sum(dtype=np.float64)
    vectors = vectors[:, : 1 + np.count_nonzero(np.cumsum(variances) < share * total)]
    if len(vectors) != rows:
        vectors = matrix @ vectors.astype(matrix.dtype)
    return vectors / (np.sqrt(np.mean(vectors**2, axis=0, dtype=np.float64)) + 1e-30)


def leading_vectors(matrix: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """The largest squared singular values of (step, cell), and their left vectors."""
    size = float(np.abs(matrix).max(initial=0)) or 1.0
    matrix = matrix / size  # squares of small units would underflow in float32
    if min(matrix.shape) > _MAX_EXACT_STEPS:
        vectors, singular, _ = randomized_svd(matrix, count, n_iter=4, random_state=0)
        return (size * singular.astype(float)) ** 2, vectors
    if matrix.shape[1] < len(matrix):
        vectors, singular, _ = np.linalg.svd(np.pad(matrix, ((0, 0), (0, count))), full_matrices=False)
        return (size * singular[:count].astype(float)) ** 2, vectors[:, :count]
    last = len(matrix) - 1
    squares, vectors = eigh((matrix @ matrix.T).astype(float), subset_by_index=[last + 1 - count, last])
    return squares[::-1].clip(0) * size**2, vectors[:, ::-1]
