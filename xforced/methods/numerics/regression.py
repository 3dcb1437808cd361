"""Least squares of every cell on the same time series, over the years each cell has."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

BLOCK_VALUES = 2**18  # keeps a block's temporaries in cache
_MAX_AUTOCORRELATION = 0.9
_MIN_DEGREES_OF_FREEDOM = 3


class Fit(NamedTuple):
    """A regression of each cell. Everything is NaN in cells with no data."""

    coefficients: np.ndarray
    """Shaped (series, cell)."""
    fitted: np.ndarray
    """Shaped (year, cell), with each cell's offset, and given in the gaps too."""
    stderr: np.ndarray
    """Standard error of `fitted` about its mean, allowing for the residuals' autocorrelation."""
    variance: np.ndarray
    """Variance of each cell's residuals."""
    autocorrelation: np.ndarray
    """Lag-one autocorrelation of each cell's residuals."""


def cell_blocks(rows: int, cells: int) -> Iterator[slice]:
    """Slices of the cells that keep a (rows, cell) temporary small."""
    step = max(BLOCK_VALUES // rows, 16)
    return (slice(start, start + step) for start in range(0, cells, step))


def mean_present(values: np.ndarray, axis: int = 0) -> np.ndarray:
    """`np.nanmean` without its copy, and without its warning where there is no data."""
    mean = values.mean(axis=axis)
    if not np.isnan(mean).any():
        return mean
    present = ~np.isnan(values)
    with np.errstate(invalid="ignore"):
        return values.sum(axis=axis, where=present) / present.sum(axis=axis, dtype=values.dtype)


def zero_gaps(values: np.ndarray) -> np.ndarray:
    gaps = np.isnan(values)
    return np.where(gaps, np.float32(0), values) if gaps.any() else values


def regress(
    values: np.ndarray,
    series: np.ndarray,
    ridge: np.ndarray | float = 0.0,
    series_variance: np.ndarray | None = None,
    by_year: bool = True,
) -> Fit:
    """Fit an offset and a coefficient on each series to every cell.

    Args:
        values: Shaped (year, cell), with NaN in gaps. The results take its dtype.
        series: Finite, shaped (year, series). A constant series gets a zero coefficient.
        ridge: Penalty on each squared coefficient, one for all series or one each. The offset is free.
        series_variance: Error variance of the series, shaped like them, to carry into the standard error.
        by_year: False leaves `fitted` and `stderr` with no years, which saves half the time.
    """
    years, cells = values.shape
    series = np.asarray(series, dtype=np.float64)
    design = _Design(series - series.mean(axis=0), ridge)
    coefficients = np.empty((series.shape[1], cells), values.dtype)
    kept = slice(years * by_year)
    fitted, stderr = np.empty_like(values[kept], order="C"), np.empty_like(values[kept], order="C")
    squares, lagged, freedom = np.empty((3, cells), values.dtype)

    for block in cell_blocks(max(years, series.shape[1] ** 2), cells):
        part = values[:, block]
        coefficients[:, block], fit, leverage, freedom[block] = design.solve_complete(part)
        stderr[:, block] = leverage[kept]
        missing = np.isnan(part[:, incomplete := np.flatnonzero(np.isnan(fit[0]))])
        if (gappy := incomplete[~missing.all(axis=0)]).size:
            own = block.start + gappy
            coefficients[:, own], fit[:, gappy], leverage, freedom[own] = design.solve_gappy(part[:, gappy])
            stderr[:, own] = leverage[kept]
        fitted[:, block], has_data = fit[kept], np.isfinite(fit[0])
        residual = np.subtract(part, fit, out=fit)
        if gappy.size:
            residual[np.isnan(residual) & has_data] = 0
        squares[block] = np.einsum("tc,tc->c", residual, residual)
        lagged[block] = np.einsum("tc,tc->c", residual[1:], residual[:-1])

    variance, autocorrelation = _noise(squares, lagged, freedom, design.parameters)
    persistence = autocorrelation * design.smoothness
    stderr *= variance * (1 + persistence) / (1 - persistence)
    if series_variance is not None:
        for block in cell_blocks(years, cells):
            carried = np.dot(series_variance.astype(values.dtype), coefficients[:, block] ** 2)
            # A cell with a few years can have a wild coefficient, yet its fit stays among its own values.
            ceiling = np.maximum(mean_present(values[:, block] ** 2), variance[block])
            stderr[:, block] += np.minimum(carried, ceiling, out=carried)
    return Fit(coefficients, fitted, np.sqrt(stderr, out=stderr), variance, autocorrelation)


class _Design:
    """Centred series and their penalty.

    Both solvers return coefficients, fitted values, the fitted values' variance under unit white noise,
    and the residual degrees of freedom.
    """

    def __init__(self, series: np.ndarray, ridge: np.ndarray | float) -> None:
        self.series = series
        gram = series.T @ series
        # The floor keeps collinear series, and cells with fewer years than series, solvable.
        self.penalty = np.diag(ridge + 1e-9 * np.diag(gram) + 1e-30)
        self.projection = np.linalg.solve(gram + self.penalty, series.T)
        self.leverage = ((series @ (self.projection @ self.projection.T)) * series).sum(axis=1)
        kept = self.projection @ series
        self.parameters = 1 + float(2 * np.trace(kept) - self.leverage.sum())
        # The lag-one autocorrelation of what the fit lets through decides how much red noise gets in.
        roughness = (np.diff(series, axis=0) @ (self.projection @ self.projection.T)) * np.diff(
            series, axis=0
        )
        self.smoothness = float(np.clip(1 - roughness.sum() / (2 * self.leverage.sum() + 1e-30), 0, 1))

    def solve_complete(self, values: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray, float]:
        years = len(values)
        solver = np.vstack([np.full(years, 1 / years), self.projection]).astype(values.dtype)
        solution = solver @ values
        fitted = np.column_stack([np.ones(years), self.series]).astype(values.dtype) @ solution
        return solution[1:], fitted, self.leverage[:, None], years - self.parameters

    def solve_gappy(self, values: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
        present = ~np.isnan(values)
        # Neighbours tend to share their gaps, so each pattern of gaps is factorised once.
        keys = np.ascontiguousarray(np.packbits(present, axis=0).T)
        _, first, pattern = np.unique(keys.view(f"V{keys.shape[1]}").ravel(), True, True)
        masks = present.T[first, :, None]
        counts = masks.sum(axis=1)[:, 0]
        centres = masks[..., 0] @ self.series / counts[:, None]
        centred = self.series - centres[:, None]
        gram = (centred * masks).mT @ centred
        inverse = np.linalg.inv(gram + self.penalty)
        kept = inverse @ gram
        leverage = np.einsum("ptk,ptk->tp", centred @ (kept @ inverse), centred).clip(min=0)
        freedom = counts - 1 - 2 * np.einsum("pkk->p", kept) + np.einsum("pkl,plk->p", kept, kept)

        mean = np.where(present, values, 0).sum(axis=0, dtype=np.float64) / counts[pattern]
        moments = self.series.T @ np.where(present, values - mean, 0)
        coefficients = np.einsum("ckl,lc->kc", inverse[pattern], moments)
        offset = mean - np.einsum("ck,kc->c", centres[pattern], coefficients)
        return coefficients, self.series @ coefficients + offset, leverage[:, pattern], freedom[pattern]


def _noise(
    squares: np.ndarray, lagged: np.ndarray, freedom: np.ndarray, parameters: float
) -> tuple[np.ndarray, np.ndarray]:
    """Residual variance and lag-one autocorrelation from sums of squares and of lagged products."""
    known = freedom >= _MIN_DEGREES_OF_FREEDOM
    freedom = np.maximum(freedom, _MIN_DEGREES_OF_FREEDOM)
    variance = squares / freedom
    # A cell with next to no spare years fits exactly, which says nothing of its noise.
    if not known.all() and (typical := variance[known & np.isfinite(variance)]).size:
        variance = np.where(known, variance, np.maximum(variance, np.median(typical)))
    correlation = lagged / np.maximum(squares, np.finfo(squares.dtype).tiny)
    correlation += parameters * (1 + correlation) / (freedom + parameters)  # the fit absorbs slow noise
    return variance, np.clip(correlation, 0, _MAX_AUTOCORRELATION)
