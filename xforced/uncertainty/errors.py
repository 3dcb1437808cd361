"""Errors of fields, regional means and sums over time, given the modes, on plain arrays."""

from collections.abc import Iterable

import numpy as np

from xforced.methods.numerics.regression import cell_blocks
from xforced.results import CALIBRATED, Shape
from xforced.uncertainty.modes import own_series, sampled, time_modes, zero_gaps

MAX_OFFSETS = 8


class Errors:
    """One record's errors in time. A cell with gaps has its own baseline, so it sees the modes offset.

    Args:
        modes: The time modes, shaped (step, mode).
        stderr: The standard error, shaped (step, cell), with NaN in gaps.
        zero_line: The reference steps in which the record has any data.
    """

    def __init__(self, modes: np.ndarray, stderr: np.ndarray, zero_line: np.ndarray) -> None:
        self.modes, self.stderr, self.present = modes, stderr, ~np.isnan(stderr)
        self.directions, self.offsets = _offsets(modes, self.present, zero_line)
        self.scale = zero_gaps(stderr)
        if self.offsets.size:
            squared = 1 - 2 * modes @ self.directions @ self.offsets + (self.offsets**2).sum(axis=0)
            self.scale = self.scale / np.sqrt(squared.clip(1e-4))

    def field(self, space: np.ndarray, normal: np.ndarray) -> np.ndarray:
        """One draw (step, cell), from standard normal values (mode, map)."""
        shift = (self.directions.T @ normal @ space * self.offsets).sum(axis=0)
        return self.scale * (self.modes @ normal @ space - shift)

    def means(self, space: np.ndarray, normals: Iterable[np.ndarray], weights: np.ndarray) -> np.ndarray:
        """The regional means of draws over the cells present, as (draw, region, step)."""
        weights = weights.astype(np.float32)
        loadings = regional_loadings(self.scale, space, weights)
        gappy = np.flatnonzero(self.offsets.any(axis=0) & weights.any(axis=0))
        gappy_space, gappy_offsets = space[:, gappy], self.offsets[:, gappy]
        sums, shifts = [], []
        for normal in normals:
            sums.append(np.einsum("rtj,tj->rt", loadings, self.modes @ normal))
            shifts.append((self.directions.T @ normal @ gappy_space * gappy_offsets).sum(axis=0))
        shifted = np.stack([shifts @ (self.scale[:, gappy] * area[gappy]).T for area in weights], axis=1)
        with np.errstate(invalid="ignore"):
            return (sums - shifted) / (weights @ self.present.T)

    def loading(self, step_weights: np.ndarray) -> np.ndarray:
        """What each mode adds to the error of a weighted sum over steps, as (mode, cell)."""
        scaled = (step_weights * self.scale).astype(np.float32, copy=False)
        return self.modes.T @ scaled - self.directions @ self.offsets * scaled.sum(axis=0)

    def split(self, shapes: np.ndarray, readings: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The standard errors of `shapes @ readings` times the field, and of the rest.

        They are shaped (step, k) and (k, step). A cell with gaps reads only its own steps, more strongly.
        """
        with np.errstate(invalid="ignore", divide="ignore"):
            gains = abs(readings).sum(axis=1, keepdims=True) / (abs(readings) @ self.present)
        gains[np.isinf(gains)], gains[~readings.any(axis=1)] = np.nan, 0
        read = np.stack(
            [self.loading(row[:, None]) * gain for row, gain in zip(readings, gains, strict=True)]
        )
        pairs = (shapes[:, :, None] * shapes[:, None]).reshape(len(shapes), -1)
        taken = pairs @ np.einsum("kmc,lmc->klc", read, read).reshape(pairs.shape[1], -1)
        shared = sum(
            shape[:, None] * (self.modes @ one - (self.directions.T @ one * self.offsets).sum(axis=0))
            for shape, one in zip(shapes.T, read, strict=True)
        )
        return np.sqrt(taken.clip(0)) + 0 * self.stderr, np.sqrt(
            (self.stderr**2 - 2 * self.scale * shared + taken).clip(0)
        )

    def stderr_of_change(self, in_period: np.ndarray) -> np.ndarray:
        """The standard error of each step less the mean of the steps in a period."""
        mean = (in_period[None] / in_period.sum()).astype(np.float32)
        return self.split(np.ones_like(mean.T), mean)[1]


def rebase_stderr(
    forced: np.ndarray,
    stderr: np.ndarray,
    in_reference: np.ndarray,
    area: np.ndarray,
    shape: Shape = CALIBRATED,
) -> np.ndarray:
    """Return the standard error of the forced change from a reference period.

    Args:
        forced: The forced response, shaped (year, cell), with NaN in gaps.
        stderr: Its standard error as a departure from the whole record's mean.
        in_reference: True in the reference years.
        area: The cells' areas.
        shape: How the method's errors are correlated.
    """
    has_data = ~np.isnan(stderr).all(axis=1)
    if in_reference[has_data].all():
        return stderr
    chosen = sampled(np.flatnonzero(~np.isnan(stderr).all(axis=0)))
    modes = time_modes(own_series(forced[:, chosen], stderr[:, chosen], area[chosen]), has_data, shape)
    rebased = np.empty_like(stderr)
    for cells in cell_blocks(*stderr.shape):
        rebased[:, cells] = Errors(modes, stderr[:, cells], has_data).stderr_of_change(in_reference)
    return rebased


def regional_loadings(scale: np.ndarray, space: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return what each map adds to the error of each weighted sum over cells, as (region, step, map)."""
    loadings = np.empty((len(weights), len(scale), len(space)), np.float32)
    for loading, area in zip(loadings, weights, strict=True):
        cells = np.flatnonzero(area)
        loading[:] = scale[:, cells] @ (space[:, cells] * area[cells].astype(np.float32)).T
    return loadings


def _offsets(modes: np.ndarray, present: np.ndarray, steps: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """How far the modes' mean over each cell's own reference steps lies from their mean over all of them.

    Gaps come in few shapes, so it is kept as factors shaped (mode, direction) and (direction, cell).
    """
    counts = present[steps].sum(axis=0, dtype=np.float32)
    gappy = (counts > 0) & (counts < steps.sum())
    if not gappy.any():
        return modes.T[:, :0], np.zeros((0, len(counts)), np.float32)
    offsets = (modes[steps] - modes[steps].mean(axis=0)).T @ present[steps] * gappy / counts.clip(1)
    directions = np.linalg.eigh(offsets @ offsets.T)[1][:, -MAX_OFFSETS:]
    return directions, directions.T @ offsets
