"""From an annual forced response to a monthly one whose seasonal cycle may change."""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from xforced.methods.numerics.components import components
from xforced.methods.numerics.regression import cell_blocks
from xforced.methods.protocol import Estimate

_HARMONICS = np.arange(1, 7)
_TERMS = np.array([2, 2, 2, 2, 2, 1])  # the sixth harmonic of twelve months has no sine
# Kinds of cell, as the signal-to-noise ratio of each harmonic: a level, and how fast it falls off.
_RATIOS = np.array(
    [level * fall ** (_HARMONICS - 1) for level in np.geomspace(0.03, 1000, 10) for fall in (0.1, 0.3, 0.7)]
)
_PRIOR_CELLS = 20_000
_PRIOR_ITERATIONS = 50


def to_months(
    annual: Estimate, months: np.ndarray, days: np.ndarray, area: np.ndarray, in_reference: np.ndarray
) -> Estimate:
    """Refine the annual estimate of one record.

    Each calendar month is regressed on the leading forced series and its square, which lets a change level
    off as sea ice runs out. The slopes' harmonics are shrunk by how far they stand above their noise. A
    continuous curve then makes up the annual means.

    Args:
        annual: Shaped (year, cell), with NaN in gaps.
        months: Anomalies shaped (year, 12, cell), each calendar month with zero mean.
        days: Month lengths shaped (year, 12).
        area: Cell weights.
        in_reference: The years about whose mean the standard error is wanted.
    """
    years, _, cells = months.shape
    calendar = _Calendar(days)
    series = _forced_series(annual.forced, area)
    slopes = _slopes(months, series)
    shrunk, variance = zip(*map(_shrink, slopes.values, slopes.noise, strict=True), strict=True)
    coefficients, coefficient_variance = np.stack(shrunk), np.stack(variance)

    monthly_series = calendar.spread(series)
    leverage = (monthly_series - in_reference @ series / max(in_reference.sum(), 1)) ** 2
    forced, stderr = np.empty_like(months), np.empty_like(months)
    for block in cell_blocks(12 * years, cells):
        cycle = np.einsum("ymk,kmc->ymc", monthly_series, coefficients[..., block])
        cycle -= (coefficients[..., block] * slopes.centres[..., block]).sum(axis=0)
        shortfall = annual.forced[:, block] - calendar.annual_mean(cycle)
        forced[..., block] = cycle + calendar.spread(_bridge(shortfall))
        # A cell with too few months for any annual mean has only the error of its own slopes.
        level = np.where(np.isnan(shortfall).all(axis=0), slopes.level_noise[block], 0)
        error = leverage @ (coefficient_variance[:, block] + level)
        stderr[..., block] = np.sqrt(error + calendar.interpolate(_bridge(annual.stderr[:, block] ** 2)))
    return Estimate(forced, stderr)


class _Calendar:
    """Moves between annual means and monthly values on a line that bends only at mid-year."""

    def __init__(self, days: np.ndarray) -> None:
        years = len(days)
        self.weights = (days / days.sum(axis=1, keepdims=True)).astype(np.float32)
        time = (np.arange(years)[:, None] + self.weights.cumsum(axis=1) - self.weights / 2 - 0.5).ravel()
        steps = np.arange(time.size)
        self.extended, self.clamped = (_hats(at, years) for at in (time, time.clip(0, years - 1)))
        averaging = sparse.csr_array((self.weights.ravel(), (steps // 12, steps)))
        self.knots = sparse.linalg.splu((averaging @ self.extended).tocsc())

    def annual_mean(self, monthly: np.ndarray) -> np.ndarray:
        return np.einsum("ym,ymc->yc", self.weights, monthly)

    def spread(self, annual: np.ndarray) -> np.ndarray:
        """Monthly values with exactly these annual means."""
        return (self.extended @ self.knots.solve(annual)).reshape(len(annual), 12, -1)

    def interpolate(self, annual: np.ndarray) -> np.ndarray:
        """Monthly values that stay within the range of the annual ones."""
        return (self.clamped @ annual).reshape(len(annual), 12, -1)


def _hats(time: np.ndarray, knots: int) -> sparse.csr_array:
    """Linear interpolation from knots at 0, 1, ..., continued in a straight line past the ends."""
    left = np.floor(time).astype(int).clip(0, knots - 2)
    weights = np.column_stack([left + 1 - time, time - left]).astype(np.float32)
    columns = np.column_stack([left, left + 1])
    return sparse.csr_array((weights.ravel(), columns.ravel(), 2 * np.arange(time.size + 1)))


def _forced_series(forced: np.ndarray, area: np.ndarray) -> np.ndarray:
    """The leading forced series and its square, shaped (year, 2), uncorrelated and of unit variance."""
    leading = components(forced, area, share=0)
    index = _bridge(leading.on_all_years(leading.series))[:, 0]
    orthonormal = np.linalg.qr(np.vander(index, 3, increasing=True))[0]
    return (orthonormal[:, 1:] * np.sqrt(len(index))).astype(np.float32)


class _Slopes(NamedTuple):
    values: np.ndarray
    """Shaped (series, month, cell)."""
    centres: np.ndarray
    """Each series' mean over the years that a month has in a cell, shaped like `values`."""
    noise: np.ndarray
    """Expected power of each harmonic of the slopes under no change, shaped (series, harmonic, cell)."""
    level_noise: np.ndarray
    """Error variance of a cell's slope for all months together."""


def _slopes(months: np.ndarray, series: np.ndarray) -> _Slopes:
    years, _, cells = months.shape
    values, centres = np.empty((2, series.shape[1], 12, cells), np.float32)
    spreads = np.empty((series.shape[1], 1, cells), np.float32)
    power = np.empty((7, cells))
    fourier = np.fft.rfft(np.eye(12), axis=0, norm="forward")
    for block in cell_blocks(12 * years, cells):
        present = ~np.isnan(months[..., block])
        residual = np.where(present, months[..., block], np.float32(0))
        counts = present.sum(axis=0, dtype=np.float32)
        for k, one in enumerate(series.T):
            centres[k, :, block] = np.einsum("y,ymc->mc", one, present) / counts.clip(min=1)
            centred = (one[:, None, None] - centres[k, :, block]) * present
            spread = np.einsum("ymc,ymc->mc", centred, centred)
            moment = np.einsum("ymc,ymc->mc", centred, residual)
            # A month with less data than the cell's best leans on the slope of all its months together.
            spreads[k, 0, block] = spread.max(axis=0) + 1e-2
            common = moment.sum(axis=0) / (spread.sum(axis=0) + 1e-2)
            values[k, :, block] = common + (moment - common * spread) / spreads[k, 0, block]
            residual -= centred * values[k, :, block]
        squares = sum((part.astype(np.float32) @ residual) ** 2 for part in (fourier.real, fourier.imag))
        power[:, block] = np.sum(squares, axis=0) / (counts.max(axis=0) - 1 - series.shape[1]).clip(min=1)
        power[0, block] /= (counts.mean(axis=0) / counts.max(axis=0).clip(min=1)).clip(min=1 / 12) ** 2
    noise = power / spreads
    return _Slopes(values, centres, noise[:, 1:], noise[0, 0])


def _shrink(slopes: np.ndarray, noise: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Empirical Bayes: posterior mean of (month, cell) slopes, and each cell's posterior variance.

    The prior is a mixture over kinds of cell, with shares fitted to this record. A strong change in the
    Arctic is then kept whole while noise in the tropics is dropped.
    """
    spectrum = np.fft.rfft(slopes.astype(np.float64), axis=0, norm="forward")
    excess = np.abs(spectrum[1:]) ** 2 / (noise + 1e-300)
    misfit = (_TERMS / (1 + _RATIOS)) @ excess + (np.log1p(_RATIOS) @ _TERMS)[:, None]
    likelihood = np.exp((misfit.min(axis=0) - misfit) / 2)

    informative = np.flatnonzero(noise[0] > 0)
    sample = likelihood[:, informative[:: 1 + informative.size // _PRIOR_CELLS]]
    shares = np.ones(len(_RATIOS))
    for _ in range(_PRIOR_ITERATIONS):
        shares = shares * (sample @ (1 / (shares @ sample))) + 0.1  # no kind is ever ruled out

    posterior = likelihood * shares[:, None]
    kept = (_RATIOS / (1 + _RATIOS)).T @ posterior / posterior.sum(axis=0)
    spectrum[1:] *= kept
    variance = _TERMS @ (kept * noise)
    return np.fft.irfft(spectrum, 12, axis=0, norm="forward").astype(np.float32), variance.astype(np.float32)


def _bridge(values: np.ndarray) -> np.ndarray:
    """Interpolate over each column's gaps, holding its end values. An empty column becomes zero."""
    missing = np.isnan(values)
    bridged = np.where(missing, 0, values)
    steps = np.arange(len(values))
    for column in np.flatnonzero(missing.any(axis=0) & ~missing.all(axis=0)):
        present = ~missing[:, column]
        bridged[:, column] = np.interp(steps, steps[present], values[present, column])
    return bridged
