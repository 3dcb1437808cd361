"""The estimator's settings, fitted to the real training ensembles by `recipes/fit_estimator.py`."""

from typing import NamedTuple


class Settings(NamedTuple):
    """Spreads are prior standard deviations. Those of series are in K per K of warming."""

    network_spread: float = 0.31
    """The share of the models' spread that is left about the network's estimate."""
    network_minor: float = 1.6
    """The spread of the other series' maps about that estimate, relative to the leading one's."""
    minor_spread: float = 1.6
    """The same about a temperature's pattern."""
    other_minor: float = 0.8
    """The same for any other variable."""
    kriging_share: float = 0.8
    """The weight of the kriged global mean, beside the estimator's own."""
    network_kriging: float = 0.31
    """The same where the network, which can take El Niño out of the mean, gave the prior."""
    aerosol: float = 0.8
    natural: float = 0.48
    lag: float = 0.4
    drift: float = 0.1
    undriven: float = 0.375
    """That of what only a driver would show: the scenario, the agents' strengths, or a sudden start."""
    tail_width: float = 0.8
    """The scale of the logarithm of the true prior variance over the expected one, whose tails are heavy."""
    neighbours: float = 1.88
    """How many independent values a neighbourhood counts for."""


FITTED = Settings()
