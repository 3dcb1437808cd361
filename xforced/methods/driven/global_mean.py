"""Krige the forced global mean temperature from what the climate models do at the same dates.

The prior is a mixture over kinds of experiment, and the noise a mixture over spectra. Each pair is a Bayesian
regression in the record's slow cosines, and counts by its marginal likelihood.
"""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from xforced import forcing
from xforced.methods.numerics import spectrum

LAST_KNOWN_YEAR = 2200
# Rounded from regressions of 19 training models' ensemble means on the agents' responses. Models with strong
# aerosols also warm more with greenhouse gases.
SENSITIVITY_SPREAD, AEROSOL_SPREAD, GREENHOUSE_WITH_AEROSOL, VOLCANIC_SPREAD = 0.15, 0.5, 0.32, 0.3
# What those regressions leave, in K rms.
WIGGLE = 0.025
# Scenarios part after 2014. Every 15 years the rate of warming may change by this much, in K a year.
FIRST_SCENARIO_YEAR, BEND_YEARS, BEND_SPREAD = 2014, 15, 0.008
WAVES = 10
# Arbitrary. The first three are described by the models: all forcings, no aerosols, and natural forcing or
# none. The others are not: all forcings from other data sets, and any other experiment.
EXPERIMENT_ODDS, DESCRIBED = np.array([0.5, 0.08, 0.08, 0.26, 0.08]), 3
ALL_FORCINGS = [0, 3]
OTHER_WIGGLES = 3
AGREEMENT = 0.6  # arbitrary
# Some models swing for a century at a time, which faster periods do not foretell. So these spectra join the
# usual ones: flat, with a peak of these heights below this frequency in radians a year. Set by
# hand, so that intervals hold in the training runs of CNRM-CM6-1.
SWING_HEIGHTS, SWING_FREQUENCY, SWING_ODDS = np.array([15.0, 60.0]), 0.07, 0.2
_ROUNDS = 2


class Kriged(NamedTuple):
    series: np.ndarray
    """In K, with zero mean."""
    trust: float
    """The probability that the record is of an experiment that the models' dates describe."""
    swing_chance: float
    """That it has all forcings, and centennial swings too."""
    swing_variance: np.ndarray
    """The error variance of the series in that case."""


def correction(years: np.ndarray, mean: np.ndarray, estimate: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """What kriging says of another estimate of the forced `mean`.

    Returns:
        The kriged series less the estimate, as far as it can be trusted; and the error variance that the
        estimate lacks if it took a centennial swing for forced.
    """
    kriged = krige(years, mean)
    change = kriged.series - estimate
    # Two sound estimates differ by a part of the variability. More means that the models do not apply.
    distance = change.std() / (AGREEMENT * np.nanstd(mean - estimate) + 1e-30)
    # In scenario years the models say no more than the record does.
    known = np.mean(years <= forcing.LAST_YEAR)
    variance = known * kriged.swing_chance * (kriged.swing_variance + change**2)
    return change * known * kriged.trust / (1 + min(distance, 1e3) ** 4), variance


def krige(years: np.ndarray, mean: np.ndarray) -> Kriged:
    """From a record's global mean in K, which is NaN in missing years."""
    known = np.isfinite(mean)
    if years[0] < forcing.FIRST_YEAR or years[-1] > LAST_KNOWN_YEAR or not np.ptp(mean[known]) > 0:
        return Kriged(np.zeros(len(years)), 0.0, 0.0, np.zeros(len(years)))
    prior = _prior(int(years[0]), len(years))
    misfit = np.interp(years, years[known], mean[known]) @ prior.waves - prior.slow_means
    weighted = misfit[:, None] * prior.precision
    moments = weighted @ prior.slow_shapes
    moments = np.vecmat(moments, prior.axes)

    # The noise level by maximum likelihood, for each experiment and spectrum.
    squares, count = np.vecdot(weighted, misfit[:, None]), misfit.shape[1]
    least = 1e-9 * squares
    level = (squares - (moments**2 / (prior.gram + 1e-9)).sum(axis=2)).clip(least) / (count / 2)
    for _ in range(_ROUNDS):
        explained = (moments**2 / (prior.gram + level[..., None])).sum(axis=2)
        level = (squares - explained).clip(least) / count
    deviance = count * np.log(level) + np.log1p(prior.gram / level[..., None]).sum(axis=2)
    deviance -= np.log(prior.precision).sum(axis=1)
    log_odds = (
        np.log(EXPERIMENT_ODDS)[:, None]
        + np.append(spectrum.log_prior(), np.log([SWING_ODDS] * len(SWING_HEIGHTS)))
        - deviance / 2
    )
    odds = np.exp(log_odds - log_odds.max())

    coefficients = np.matvec(prior.axes, moments / (prior.gram + level[..., None]))
    fits = prior.means[:, None] + coefficients @ prior.shapes.mT
    odds /= odds.sum()
    trust = odds[:DESCRIBED].sum()
    series = np.tensordot(odds[:DESCRIBED], fits[:DESCRIBED], 2) / (trust + 1e-300)

    swings = (ALL_FORCINGS, slice(-len(SWING_HEIGHTS), None))
    unexplained = level[..., None] / (prior.gram + level[..., None])
    variances = np.matvec((prior.shapes[ALL_FORCINGS, None] @ prior.axes[swings]) ** 2, unexplained[swings])
    variance = np.tensordot(odds[swings], variances, 2) / (odds[swings].sum() + 1e-300)
    return Kriged(series, float(trust), float(odds[swings].sum()), variance)


class _Prior(NamedTuple):
    """All that depends on the dates alone. The first axis is the experiment, and then any spectrum."""

    means: np.ndarray
    shapes: np.ndarray
    waves: np.ndarray
    slow_means: np.ndarray
    slow_shapes: np.ndarray
    precision: np.ndarray
    gram: np.ndarray
    """The eigenvalues of the normal equations, and `axes` their eigenvectors."""
    axes: np.ndarray


@lru_cache(maxsize=8)
def _prior(first: int, length: int) -> _Prior:
    years = np.arange(first, first + length)
    greenhouse, aerosol, volcanic, solar, reconstructed, _ = forcing.responses(years).T
    natural, none = volcanic + solar, np.zeros(length)
    waves = spectrum.cosines(length, spectrum.slow_count(length)).astype(float)
    wiggles = waves[:, :WAVES] * np.sqrt(length) * spectrum.unit_length(1 / np.arange(1, WAVES + 1), 0)
    knots = np.arange(FIRST_SCENARIO_YEAR, years[-1], BEND_YEARS)
    bends = BEND_SPREAD * np.logaddexp(0, (years[:, None] - knots) / 4) * 4
    eruptions = VOLCANIC_SPREAD * np.column_stack([volcanic, reconstructed - volcanic])
    cooling = AEROSOL_SPREAD * (aerosol + GREENHOUSE_WITH_AEROSOL * greenhouse)

    def experiment(
        mean: np.ndarray, first: np.ndarray, second: np.ndarray, slow: float, bend: float
    ) -> tuple:
        shapes = np.column_stack([first, second, eruptions, slow * WIGGLE * wiggles, bend * bends])
        return mean - mean.mean(), shapes - shapes.mean(axis=0)

    total = greenhouse + aerosol + natural
    experiments = [
        experiment(total, SENSITIVITY_SPREAD * total, cooling, 1, 1),
        experiment(greenhouse + natural / 2, 2 * SENSITIVITY_SPREAD * greenhouse, natural / 2, 1, 1),
        experiment(natural / 2, none, natural / 2, 0.3, 0),
        experiment(total, 2 * SENSITIVITY_SPREAD * total, cooling, OTHER_WIGGLES, 1),
        experiment(natural / 2, (years - first) / 50, natural / 2, 20, 2),
    ]
    means, shapes = (np.stack(part) for part in zip(*experiments, strict=True))
    frequency = np.pi * np.arange(1, waves.shape[1] + 1) / length
    swings = 1 + SWING_HEIGHTS[:, None] / (1 + (frequency / SWING_FREQUENCY) ** 4)
    slow_shapes, precision = (
        waves.T @ shapes,
        1 / np.vstack([spectrum.candidates(length, len(frequency)), swings]),
    )
    gram, axes = np.linalg.eigh(slow_shapes.mT[:, None] * precision[:, None] @ slow_shapes[:, None])
    return _Prior(means, shapes, waves, means @ waves, slow_shapes, precision, gram.clip(0), axes)
