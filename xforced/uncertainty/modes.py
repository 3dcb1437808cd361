"""How the errors of one decomposition are correlated in time and space, on plain arrays.

    error(t, x) = stderr(t, x) * sum over k, j of time(t, k) * g(k, j) * space(j, x)

with g standard normal. Each year's row of `time` and each cell's column of `space` has unit length, so the
errors have exactly the standard error that the method reported. `Errors` adjusts this for cells with gaps.
"""

import numpy as np
import scipy

from xforced.results import Shape

MAX_OWN_MODES = 12
MAX_MAPS = 96
# Leading series and regional errors show in a sample of this many cells.
SAMPLED_CELLS = 1200
# More would cost the square of a long record's length, and hold little of its error.
MAX_COSINES = 200
# Beyond this many steps a full eigendecomposition takes longer than all the rest.
MAX_EXACT_STEPS = 300


def mode_count(years: int) -> int:
    return MAX_OWN_MODES + min(years // 3 + 1, MAX_COSINES)


def time_modes(own: np.ndarray, zero_line: np.ndarray, shape: Shape) -> np.ndarray:
    """Return series (year, mode) whose products give the correlation of errors between years.

    They are built on `own_series`. Errors vanish on average over the years in `zero_line`.
    """
    years = len(own)
    waves = np.arange(1, mode_count(years) - MAX_OWN_MODES + 1)
    power = waves**-shape.decay
    cosines = np.cos(np.pi * np.outer(np.arange(years) + 0.5, waves) / years)
    modes = np.hstack(
        [own * np.sqrt(shape.own_share), cosines * np.sqrt(2 * (1 - shape.own_share) * power / power.sum())]
    )
    if zero_line.any():
        modes -= modes[zero_line].mean(axis=0)
    return _unit_length(modes, axis=1).astype(np.float32)


def space_modes(internal: np.ndarray, uniform: float, shape: Shape) -> np.ndarray:
    """Return maps (map, cell) whose products give the correlation of errors between cells.

    Most error is slow internal variability taken for forced change, and shares its teleconnections. The
    share `uniform` has one sign everywhere.
    """
    own = _slow_maps(internal, shape) * abs(1 - uniform) ** 0.5
    return _unit_length(np.vstack([own, np.full_like(own[:1], uniform**0.5)]), axis=0)


def uniform_share(internal: np.ndarray, stderr: np.ndarray, area: np.ndarray, shape: Shape) -> float:
    """Land alone varies more in unison than the globe, and more of its error is then that of its mean."""
    weight = area * zero_gaps(stderr).mean(axis=0)
    weight = (weight / max(weight.sum(), 1e-30)).astype(np.float32)
    together = min(float(np.square(_slow_maps(internal, shape) @ weight).sum()), 1)
    return shape.unison * together / (shape.unison * together + 1 - together) + 1e-6


def _slow_maps(internal: np.ndarray, shape: Shape) -> np.ndarray:
    years = np.arange(len(internal))
    centres = np.linspace(0, years[-1], min(len(years), MAX_MAPS))
    # The floor keeps far years from becoming denormal numbers, which are slow.
    smoother = np.exp(-(np.abs(centres[:, None] - years) / shape.memory).clip(max=20)).astype(np.float32)
    return _unit_length(smoother @ zero_gaps(internal), axis=0)


def sampled(cells: np.ndarray) -> np.ndarray:
    """Evenly spread among those given."""
    return cells[np.linspace(0, len(cells) - 1, min(len(cells), SAMPLED_CELLS)).astype(int)]


def own_series(forced: np.ndarray, stderr: np.ndarray, area: np.ndarray) -> np.ndarray:
    """The forced response's leading series, the largest first, with a mean square that sums to at most 1.

    Fitting a series costs about the same error whatever its amplitude, unless it has been shrunk away.
    """
    present = ~np.isnan(forced)
    weight = (area * present.mean(axis=0) ** 4).astype(np.float32)  # complete cells show them best
    field = forced if present.all() else _hold_across_gaps(forced, present)
    error = float((zero_gaps(stderr) ** 2).mean(axis=0, dtype=float) @ weight)
    squares, series = leading_vectors((field - field.mean(axis=0)) * np.sqrt(weight), MAX_OWN_MODES)
    fitted = squares / (squares + len(forced) * error / 4 + np.finfo(float).tiny)
    return series * np.sqrt(len(forced) * fitted / max(fitted.sum(), 1))


def leading_vectors(matrix: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """The largest squared singular values of (step, cell), and their left vectors."""
    size = float(np.abs(matrix).max(initial=0)) or 1.0
    matrix = matrix / size  # squares of small units would underflow in float32
    if len(matrix) > MAX_EXACT_STEPS:
        basis = matrix @ np.random.default_rng(0).standard_normal((matrix.shape[1], count + 10), np.float32)
        for _ in range(4):
            basis = matrix @ (matrix.T @ np.linalg.qr(basis)[0])
        basis = np.linalg.qr(basis)[0]
        matrix = basis.T @ matrix
    else:
        basis = np.eye(len(matrix), dtype=np.float32)
    squares, vectors = scipy.linalg.eigh(
        (matrix @ matrix.T).astype(float), subset_by_index=[len(matrix) - count, len(matrix) - 1]
    )
    return squares[::-1].clip(0) * size**2, basis @ vectors[:, ::-1]


def _hold_across_gaps(values: np.ndarray, present: np.ndarray) -> np.ndarray:
    steps = np.arange(len(values), dtype=np.int32)[:, None]
    latest = np.maximum.accumulate(np.where(present, steps, present.argmax(axis=0).astype(np.int32)), axis=0)
    return zero_gaps(np.take_along_axis(values, latest, axis=0))


def zero_gaps(values: np.ndarray) -> np.ndarray:
    gaps = np.isnan(values)
    return np.where(gaps, np.float32(0), values) if gaps.any() else values


def _unit_length(vectors: np.ndarray, axis: int) -> np.ndarray:
    length = np.linalg.norm(vectors, axis=axis, keepdims=True)
    return vectors / np.where(length > 0, length, 1)
