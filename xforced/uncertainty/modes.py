"""How the errors of one decomposition are correlated in time and space, on plain arrays.

    error(t, x) = stderr(t, x) * sum over k, j of time(t, k) * g(k, j) * space(j, x)

with g standard normal. Each year's row of `time` and each cell's column of `space` has unit length, so the
errors have exactly the standard error that the method reported. `Errors` adjusts this for cells with gaps.
"""

from __future__ import annotations

import numpy as np

from xforced.results import Shape

MAX_OWN_MODES = 12
MAX_MAPS = 96
# The leading series show in a sample of this many cells.
SAMPLED_CELLS = 2000


def time_modes(
    forced: np.ndarray,
    stderr: np.ndarray,
    zero_line: np.ndarray,
    area: np.ndarray,
    shape: Shape,
) -> np.ndarray:
    """Return series (year, mode) whose products give the correlation of errors between years.

    Errors vanish on average over the years in `zero_line`.
    """
    years = len(forced)
    waves = np.arange(1, years // 3 + 2)
    power = waves**-shape.decay
    cosines = np.cos(np.pi * np.outer(np.arange(years) + 0.5, waves) / years)
    slow = cosines * np.sqrt(2 * (1 - shape.own_share) * power / power.sum())
    modes = np.hstack([own_series(forced, stderr, area) * np.sqrt(shape.own_share), slow])
    if zero_line.any():
        modes -= modes[zero_line].mean(axis=0)
    return _unit_length(modes, axis=1).astype(np.float32)


def space_modes(internal: np.ndarray, stderr: np.ndarray, area: np.ndarray, shape: Shape) -> np.ndarray:
    """Return maps (map, cell) whose products give the correlation of errors between cells.

    Most error is slow internal variability taken for forced change, and shares its teleconnections.
    """
    years = np.arange(len(internal))
    centres = np.linspace(0, years[-1], min(len(years), MAX_MAPS))
    smoother = np.exp(-np.abs(centres[:, None] - years) / shape.memory).astype(np.float32)
    own = _unit_length(smoother @ zero_gaps(internal), axis=0)
    weight = area * zero_gaps(stderr).mean(axis=0)
    # Land alone varies more in unison than the globe, and more of its error is then that of its mean.
    together = min(float(np.square(own @ (weight / max(weight.sum(), 1e-30)).astype(np.float32)).sum()), 1)
    uniform = shape.unison * together / (shape.unison * together + 1 - together) + 1e-6
    return _unit_length(np.vstack([own * abs(1 - uniform) ** 0.5, np.full_like(own[:1], uniform**0.5)]), 0)


def own_series(forced: np.ndarray, stderr: np.ndarray, area: np.ndarray) -> np.ndarray:
    """The forced response's leading series, the largest last, with a mean square that sums to at most 1.

    Fitting a series costs about the same error whatever its amplitude, unless it has been shrunk away.
    """
    years, cells = len(forced), np.flatnonzero(~np.isnan(forced).all(axis=0))
    cells = cells[np.linspace(0, len(cells) - 1, min(len(cells), SAMPLED_CELLS)).astype(int)]
    forced, stderr = forced[:, cells], stderr[:, cells]
    present = ~np.isnan(forced)
    weight = (area[cells] * present.mean(axis=0) ** 4).astype(np.float32)  # complete cells show them best
    field = forced if present.all() else _hold_across_gaps(forced, present)
    field = (field - field.mean(axis=0)) * np.sqrt(weight)
    error = float((zero_gaps(stderr) ** 2).mean(axis=0) @ weight)
    variances, series = np.linalg.eigh((field @ field.T).astype(float) / years)
    variances, series = variances[-MAX_OWN_MODES:].clip(0), series[:, -MAX_OWN_MODES:]
    fitted = variances / (variances + error / 4 + np.finfo(float).tiny)
    return series * np.sqrt(years * fitted / max(fitted.sum(), 1))


def _hold_across_gaps(values: np.ndarray, present: np.ndarray) -> np.ndarray:
    steps = np.arange(len(values), dtype=np.int32)[:, None]
    latest = np.maximum.accumulate(np.where(present, steps, present.argmax(axis=0).astype(np.int32)), axis=0)
    return zero_gaps(np.take_along_axis(values, latest, axis=0))


def zero_gaps(values: np.ndarray) -> np.ndarray:
    return np.where(np.isnan(values), np.float32(0), values)


def _unit_length(vectors: np.ndarray, axis: int) -> np.ndarray:
    length = np.linalg.norm(vectors, axis=axis, keepdims=True)
    return vectors / np.where(length > 0, length, 1)
