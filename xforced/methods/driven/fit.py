"""Regress every cell on the basis, and sample the noise that this lets in."""

from typing import NamedTuple

import numpy as np

NOISE_SAMPLES = 24
# A cell's slow noise is sized by its samples, and by this many more of the size that its memory implies.
MEMORY_SAMPLES = 12
# The fit takes the slowest noise with it, which exceeds the samples' by this factor plus this much
# of the memory.
SLOWEST_GAIN, MEMORY_GAIN = 1.0, 1.0
# Taken at face value, memory overstates the slow noise where El Niño rules.
TRUSTED_MEMORY = 0.8
# The samples are of the slowest quarter of the spectrum.
SLOW_SHARE = 0.25


class BasisFit(NamedTuple):
    """Each is shaped (cell, k)."""

    coefficients: np.ndarray
    noise: np.ndarray
    """Samples whose squares sum to the variance of a complete cell's coefficient."""
    information: np.ndarray
    """The share of the leading series' variance that lies in each cell's years."""
    spread: np.ndarray
    """The standard deviation from year to year."""


def fit_cells(record: np.ndarray, series: np.ndarray) -> BasisFit:
    """Fit anomalies (year, cell) with orthonormal `series` (year, k)."""
    length, count = series.shape
    missing = np.isnan(record)
    has_gaps = missing.any()
    present = (~missing).astype(np.float32) if has_gaps else np.ones((length, 1), np.float32)
    residual = np.where(missing, np.float32(0), record) if has_gaps else record
    years = present.sum(axis=0)
    leading = (series[:, :1] - series[:, 0] @ present / years.clip(1)) * present
    information = np.broadcast_to(series[:, 0] @ leading, record.shape[1])

    coefficients = series.T @ residual
    if has_gaps:
        # The leading series takes what it can. The others are fitted to the rest, with gaps as zeros.
        coefficients[0] /= information + 1e-4
        residual -= leading * coefficients[0]
        coefficients[1:] = series[:, 1:].T @ residual
        residual -= series[:, 1:] @ coefficients[1:] * present
    else:
        residual = residual - series @ coefficients

    freedom = (years * (1 - (count + 1) / length)).clip(1)
    squares = np.einsum("tc,tc->c", residual, residual)
    variance = squares / freedom
    memory = np.einsum("tc,tc->c", residual[1:], residual[:-1]) / (squares + 1e-30) + (count + 1) / length
    memory = memory.clip(0, 0.8)
    cosines = np.cos(
        np.pi * np.outer(np.arange(length) + 0.5, np.arange(1, min(count + NOISE_SAMPLES, length))) / length
    )
    cosines -= series @ (series.T @ cosines)
    cosines /= np.sqrt(1 + (np.arange(cosines.shape[1]) / max(length * SLOW_SHARE, count + 6)) ** 4)
    cosines = (cosines / np.linalg.norm(cosines)).astype(np.float32)
    noise = cosines.T @ residual / np.sqrt(years.clip(1) / length)
    sampled = np.einsum("kc,kc->c", noise, noise)
    samples = 1 / np.square(cosines.T @ cosines).sum()
    usual = variance * (1 + TRUSTED_MEMORY * memory) / (1 - TRUSTED_MEMORY * memory)
    gain = (samples * sampled + MEMORY_SAMPLES * usual) / ((samples + MEMORY_SAMPLES) * sampled + 1e-30)

    noise *= (SLOWEST_GAIN + MEMORY_GAIN * memory) * np.sqrt(gain)
    return BasisFit(coefficients.T, noise.T, information[:, None], np.sqrt(variance)[:, None])
