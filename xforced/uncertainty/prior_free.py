"""What a record says on its own, whatever the method's prior, on plain arrays whose last axis is the year."""

import numpy as np

# The slowest fifth of the spectrum stands for the noise of a slow fit, within these numbers of cosines.
SLOW_SHARE, FEWEST_COSINES, MOST_COSINES = 0.2, 8, 20
# Between these correlations with time, the leading forced series takes over from a straight line.
TREND_LIKENESS = (0.4, 0.7)


def slow_cosines(years: int) -> int:
    return int(np.clip(round(SLOW_SHARE * years), FEWEST_COSINES, MOST_COSINES))


def slow_direction(leading: np.ndarray) -> np.ndarray:
    """The series along which a record may depart from the prior: the forced one if it trends, else a line.

    Without global warming the leading forced series is volcanic or chance, and would miss a regional drift.
    """
    line = np.linspace(-1, 1, len(leading))
    line, leading = (each / (np.linalg.norm(each) + 1e-30) for each in (line, leading - leading.mean()))
    likeness = line @ leading
    share = np.interp(abs(likeness), TREND_LIKENESS, (0, 1))
    return share * np.sign(likeness) * leading + (1 - share) * line


def leftover(internal: np.ndarray, series: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Regress what a method called internal on the forced series, over the years that each place has.

    Returns:
        The coefficient, which the method set aside as chance; its standard error; and the spread of white
        noise that would have the residual's slow variance.
    """
    years, present = internal.shape[-1], ~np.isnan(internal)
    count = present.sum(axis=-1, dtype=np.float32)
    internal = np.where(present, internal, np.float32(0))
    waves = np.arange(1, slow_cosines(years) + 1)
    cosines = np.cos(np.pi * np.outer(np.arange(years) + 0.5, waves) / years).astype(np.float32)
    with np.errstate(invalid="ignore", divide="ignore"):
        series = (series - (np.vecdot(present, series) / count)[..., None]) * present
        length = np.vecdot(series, series)
        coefficient = np.vecdot(internal, series) / length
        residual = internal - coefficient[..., None] * series
        residual -= (residual.sum(axis=-1) / count)[..., None] * present
        slow = residual @ cosines
        spread = np.sqrt(2 * np.vecdot(slow, slow) / (count * (len(waves) - 1)))
        return coefficient, spread / np.sqrt(length), spread
