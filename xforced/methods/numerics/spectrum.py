"""The spectrum of internal variability, with the uncertainty of how it rises toward slow periods.

A record is written as a sum of cosines. The covariance of each cosine's map is a weighted sum of the outer
products of the record's own maps at nearby frequencies. That keeps its teleconnections, and gives a regional
mean the same spectrum whether the cells are averaged before or after.
"""

from functools import lru_cache

import numpy as np

# Each candidate spectrum falls as a power of frequency above a knee, and is flat below it. A lag-one
# autoregression has the power 2, and its knee near one less its correlation, in radians a year.
POWERS, KNEES = np.array(
    [
        (0, 1),
        *((power, knee) for power in (0.25, 0.5, 1, 1.5) for knee in (0.04, 0.15)),
        *((2, knee) for knee in (0.02, 0.05, 0.1, 0.2, 0.5, 1, 2)),
    ]
).T
# Set by hand on the training models' series: the prior falls by a factor e for each rise of the power by this
# much, and these are the odds of an autoregression beside a flat spectrum.
TYPICAL_POWER, AUTOREGRESSION_ODDS = 0.3, 0.02
# Any estimate of the forced response has taken most of the slowest two cosines with it.
ABSORBED = 2
# Neighbouring frequencies count within this distance in log(wavenumber + offset), which gives the slowest
# about a dozen degrees of freedom.
BANDWIDTH, BANDWIDTH_OFFSET = 0.35, 12
# Periods under four years say little of slow noise, and more cosines cost the square of a record's length.
MAX_COSINES = 200


def slow_count(years: int) -> int:
    """How many cosines describe a record's slow noise."""
    return min(years // 2, MAX_COSINES)


@lru_cache(maxsize=16)
def cosines(steps: int, count: int) -> np.ndarray:
    """The slowest orthonormal cosines with zero mean, as (step, cosine). Cached, so do not change them."""
    phases = np.pi * np.outer(np.arange(steps) + 0.5, np.arange(1, count + 1)) / steps
    return (np.sqrt(2 / steps) * np.cos(phases)).astype(np.float32)


def candidates(years: int, count: int) -> np.ndarray:
    """Each candidate's variance of the slowest cosines, as (candidate, cosine), on an arbitrary scale."""
    frequency = 2 * np.sin(np.minimum(np.arange(1, count + 1) / years, 1) * np.pi / 2)
    return (1 + (frequency / KNEES[:, None]) ** 2) ** (-POWERS[:, None] / 2)


def log_prior() -> np.ndarray:
    return np.where(POWERS == 2, np.log(AUTOREGRESSION_ODDS), -POWERS / TYPICAL_POWER)


def posterior(coefficients: np.ndarray, expected: np.ndarray, freedom: np.ndarray) -> np.ndarray:
    """The probability of each candidate.

    Args:
        coefficients: Those of the cosines in some of the record's cells, as (cosine, cell).
        expected: The variance that each candidate gives them, as (candidate, cosine).
        freedom: How much of each cosine a fit has left in the record, from 0 to 1.
    """
    shapes = unit_length(coefficients.astype(float) * (freedom > 0)[:, None], axis=0)
    gram = shapes @ shapes.T
    if not gram.any():
        return np.float32(POWERS == 0)
    independent_cells = np.trace(gram) ** 2 / np.square(gram).sum()
    level = (gram.diagonal() / expected) @ freedom
    deviance = freedom.sum() * np.log(level) + np.log(expected) @ freedom
    log_odds = log_prior() - independent_cells * deviance / 2
    odds = np.exp(log_odds - log_odds.max())
    return (odds / odds.sum()).astype(np.float32)


def sample_weights(
    probability: np.ndarray, spectra: np.ndarray, expected: np.ndarray, freedom: np.ndarray
) -> np.ndarray:
    """Weights (cosine, sample) on the squares of the record's coefficients that give each cosine's variance.

    `spectra` are the `candidates`, and the rest is as for `posterior`.
    """
    position = np.log(np.arange(1, len(freedom) + 1) + BANDWIDTH_OFFSET) / BANDWIDTH
    nearness = np.exp(-np.square(position[:, None] - position).clip(max=60) / 2) * freedom
    # Averaging variances would let an unlikely steep spectrum widen a 90% interval far more than it should.
    rise = np.square((np.sqrt(spectra.T) * probability) @ expected**-0.5)
    return (rise * nearness / nearness.sum(axis=1, keepdims=True)).astype(np.float32)


def unabsorbed(count: int) -> np.ndarray:
    """The `freedom` of the cosines in an estimate of internal variability."""
    return 1.0 * (np.arange(count) >= ABSORBED)


def unit_length(vectors: np.ndarray, axis: int) -> np.ndarray:
    """Vectors of no length stay zero."""
    largest = np.abs(vectors).max(axis=axis, keepdims=True, initial=0)
    vectors = vectors / np.where(largest > 0, largest, 1)  # squares of small units would underflow
    return vectors / np.linalg.norm(vectors, axis=axis, keepdims=True).clip(1)
