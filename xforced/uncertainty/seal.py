"""Tell a result's own standard errors from those that arithmetic has changed.

xarray adds, subtracts and averages `forced_stderr` with the rest, which makes nonsense of it. So at a few
steps it is rounded to a fine ladder of ratios. Only rescaling and selecting leave it on a ladder.
"""

import numpy as np

from xforced.errors import InputError
from xforced.methods.numerics.regression import mean_present

RUNG = 1e-4
SEALED_STEPS = 8
# Each step's ladder is offset, or powers and products would stay on it.
_OFFSETS = 0.37 * np.arange(SEALED_STEPS)[:, None]
# As shares of a rung, which is some 800 times float32's precision, and of the values checked.
SLACK, MOST_OFF = 0.02, 0.25
# How far from zero the mean of the forced response may lie, as a share of its size.
MAX_OFFSET = 0.1


def _steps(count: int) -> np.ndarray:
    return np.linspace(0, count - 1, SEALED_STEPS).astype(int)


def seal(stderr: np.ndarray) -> None:
    """Round standard errors (..., step, cell) in place, by at most 0.005%."""
    steps = _steps(stderr.shape[-2])
    with np.errstate(divide="ignore"):
        rungs = np.log(stderr[..., steps, :], dtype=float) / RUNG
    stderr[..., steps, :] = np.exp((np.round(rungs - _OFFSETS) + _OFFSETS) * RUNG)


def require_intact(forced: np.ndarray, stderr: np.ndarray, in_reference: np.ndarray, is_sealed: bool) -> None:
    """Refuse a sample (step, cell) of a result whose errors no longer describe it."""
    offset = np.nansum(abs(mean_present(forced[in_reference])))
    is_moved = offset > MAX_OFFSET * np.nansum(mean_present(abs(forced) + stderr))
    is_lost = (stderr < 0).any() or (np.nansum(abs(forced)) > 0 and not np.nansum(stderr))
    if is_moved or is_lost or (is_sealed and not _on_ladder(stderr)):
        raise InputError(
            "The result was changed by arithmetic, averaging, regridding or lossy packing, so its "
            "forced_stderr no longer gives true intervals. Start from the result as decompose() gave it. Use "
            ".forced.change() or reference_period= for another baseline, .forced.difference() for two "
            "results, region= for an area mean, season= for months, and member_dim= for an ensemble's mean. "
            "Selecting places and multiplying by a positive number are safe."
        )


def _on_ladder(stderr: np.ndarray) -> bool:
    with np.errstate(divide="ignore", invalid="ignore"):
        rungs = np.diff(np.log(stderr[_steps(len(stderr))], dtype=float), axis=0) / RUNG
    # An error that is the same at every step was given by hand.
    rungs = (rungs - np.diff(_OFFSETS, axis=0))[np.isfinite(rungs) & (rungs != 0)]
    return bool((abs(rungs - rungs.round()) > SLACK).sum() <= MOST_OFF * rungs.size)
