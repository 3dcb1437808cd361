"""Regress every cell on the basis, and sample the noise that this lets in."""

from typing import NamedTuple

import numpy as np

from xforced.methods.numerics import spectrum
from xforced.methods.numerics.regression import cell_blocks, mean_present, zero_gaps

NOISE_SAMPLES = 16
# A cell's slow noise is sized by its samples, and by this many more of the size that its memory implies.
MEMORY_SAMPLES = 12
# Taken at face value, the lag-one correlation overstates the slow noise where El Niño rules.
TRUSTED_MEMORY = 0.8
# The samples are of the slowest quarter of the spectrum.
SLOW_SHARE = 0.25
# The shape of the spectrum shows in this many cells, and cosines beyond the basis.
SPECTRUM_CELLS, SPECTRUM_COSINES = 200, 50


class Product(NamedTuple):
    """A field as series (year, k) times maps (k, cell)."""

    series: np.ndarray
    maps: np.ndarray

    def plus(self, series: np.ndarray, maps: np.ndarray) -> Product:
        return Product(
            np.column_stack([self.series, series]).astype(np.float32), np.vstack([self.maps, maps])
        )


class BasisFit(NamedTuple):
    """Each is shaped (k, cell)."""

    coefficients: np.ndarray
    noise: np.ndarray
    """Samples whose squares sum to the variance of a complete cell's leading coefficient."""
    redness: np.ndarray
    """Each series' noise variance over the leading one's, as (series, 1)."""
    inflation: np.ndarray
    """How much the uncertainty of that noise raises each one's expected error variance, as (series, 1)."""
    information: np.ndarray
    """The share of the leading series' variance that lies in each cell's years."""
    spread: np.ndarray
    """The standard deviation from year to year."""


def fit_cells(record: np.ndarray, guess: Product, series: np.ndarray, size: np.float32) -> BasisFit:
    """Fit anomalies (year, cell), less a first guess and over `size`, with orthonormal `series` (year, k)."""
    (length, count), cells = series.shape, record.shape[1]
    waves = spectrum.cosines(length, min(count + SPECTRUM_COSINES, length - 1))
    left = waves - series @ (series.T @ waves)
    taper = 1 / np.sqrt(1 + (np.arange(waves.shape[1]) / max(length * SLOW_SHARE, count + 6)) ** 4)
    # The basis has taken the slowest cosines, so fewer samples hold nearly all that the rest do.
    samplers, sizes, _ = np.linalg.svd(left * taper, full_matrices=False)
    shares = spectrum.unit_length(sizes[:NOISE_SAMPLES], 0)
    samplers = (samplers[:, : len(shares)] * shares).astype(np.float32)

    coefficients, noise = np.empty((count, cells), np.float32), np.empty((len(shares), cells), np.float32)
    information, years, squares, lagged = np.empty((4, cells), np.float32)
    stride, examples = 1 + cells // SPECTRUM_CELLS, []
    for block in cell_blocks(length, cells):
        residual = record[:, block] - guess.series @ guess.maps[:, block]
        residual /= size
        coefficients[:, block], information[block], years[block] = _take_out(series, residual)
        noise[:, block] = samplers.T @ residual
        squares[block] = np.einsum("tc,tc->c", residual, residual)
        lagged[block] = np.einsum("tc,tc->c", residual[1:], residual[:-1])
        examples.append(waves.T @ residual[:, -block.start % stride :: stride])

    variance = squares / (years * (1 - (count + 1) / length)).clip(1)
    memory = (lagged / (squares + 1e-30) + (count + 1) / length).clip(0, 0.8)
    noise /= np.sqrt(years.clip(1) / length)
    sampled, samples = np.einsum("kc,kc->c", noise, noise), np.float32(1 / (shares**4).sum())
    implied = variance * (1 + TRUSTED_MEMORY * memory) / (1 - TRUSTED_MEMORY * memory)
    gain = (samples * sampled + MEMORY_SAMPLES * implied) / ((samples + MEMORY_SAMPLES) * sampled + 1e-30)

    scores = np.square(coefficients[:, ::stride]) / (gain * sampled + 1e-30)[::stride]
    # The record's spectrum says how noise rises toward the series' periods, and memory where it does most.
    rise, inflation = _rise(np.hstack(examples), scores, waves, left, series, samplers)
    usual = memory[squares > 0].mean() if squares.any() else 0
    noise *= np.sqrt(gain * rise[0]) * (1 + memory) / (1 + usual)
    return BasisFit(
        coefficients,
        noise,
        (rise / rise[0])[:, None],
        inflation[:, None],
        information[None],
        np.sqrt(variance)[None],
    )


def _take_out(
    series: np.ndarray, residual: np.ndarray
) -> tuple[np.ndarray, np.ndarray | int, np.ndarray | int]:
    """Leave the residual in place, zero in gaps. Return the coefficients, information and years of data."""
    coefficients = series.T @ residual
    if not np.isnan(coefficients[0]).any():
        residual -= series @ coefficients
        return coefficients, 1, len(series)
    present = (~np.isnan(residual)).astype(np.float32)
    years = present.sum(axis=0)
    residual[:] = zero_gaps(residual - mean_present(residual))
    # The leading series takes what it can. The others are fitted to the rest, with gaps as zeros.
    leading = (series[:, :1] - series[:, 0] @ present / years.clip(1)) * present
    information = series[:, 0] @ leading
    coefficients[0] = series[:, 0] @ residual / (information + 1e-4)
    residual -= leading * coefficients[0]
    coefficients[1:] = series[:, 1:].T @ residual
    residual -= series[:, 1:] @ coefficients[1:] * present
    return coefficients, information, years


def _rise(
    examples: np.ndarray,
    scores: np.ndarray,
    waves: np.ndarray,
    left: np.ndarray,
    series: np.ndarray,
    samplers: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """The noise variance along each series over that of the samples, from some cells' residual cosines.

    `scores` are those cells' squared coefficients over the samples' variance. Returns the ratio's geometric
    mean over the candidate spectra, and the square of its mean root over that.
    """
    spectra, passed = spectrum.candidates(len(waves), waves.shape[1]), waves.T @ left
    probability = spectrum.posterior(examples, spectra @ passed**2 + 1e-12, passed.diagonal())
    along = np.square(waves.T @ series)
    # What a series has beyond the cosines is as noisy as the fastest of them.
    variance = spectra @ along + spectra[:, -1:] * (1 - along.sum(axis=0)).clip(0)
    sampled = spectra @ np.square(waves.T @ samplers).sum(axis=1, keepdims=True)
    ratio = (variance / sampled).astype(np.float32)
    # The minor series hold their noise and perhaps more, which rules out spectra that would give them more.
    if (varying := scores[1:, scores.any(axis=0)]).size:
        share = (varying.mean(axis=1) / ratio[:, 1:]).mean(axis=1).clip(1e-3, 1)
        probability = probability.astype(float) * (share * np.exp(1 - share)) ** (len(varying) / 2)
        probability = (probability / probability.sum()).astype(np.float32)
    typical = np.exp(probability @ np.log(ratio))
    return typical, (probability @ np.sqrt(ratio)) ** 2 / typical
