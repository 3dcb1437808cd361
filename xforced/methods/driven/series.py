"""The time series that a forced change can follow, from a driver's warming or from the dates alone."""

from typing import NamedTuple

import numpy as np

from xforced import forcing
from xforced.fields import Grid
from xforced.methods.driven.prior import warming_pattern
from xforced.methods.driven.settings import Settings
from xforced.methods.numerics.gaps import area_mean

YEARS_PER_SERIES, MOST_SERIES = 12, 24
OCEAN_MEMORY_YEARS = 30
# Where the dates promise less warming than this, in K rms, a steady drift makes up the rest.
LEAST_WARMING = 0.15
# The last year of CMIP6's historical runs, after which scenarios part.
LAST_HISTORICAL_YEAR = 2014
SETTLING_YEARS = (3.0, 15.0)
# Set by hand on the training models: how much of its square may go with the warming, in K per K².
SQUARE = 0.08
# The power of its frequency by which the amplitude of a drift falls.
DRIFT_DECAY = 1.5


class Basis(NamedTuple):
    """Orthonormal series (year, k) with zero mean, of which the first is the warming."""

    series: np.ndarray
    sizes: np.ndarray
    """The length in K to expect of each."""


def forced_basis(years: np.ndarray, warming: np.ndarray | None, settings: Settings) -> Basis:
    """The warming, then the likeliest other shapes of change. Without `warming`, the dates suggest one."""
    length = len(years)
    agents = dict(zip(forcing.AGENTS, forcing.responses(years).T, strict=True))
    natural, steps = agents["volcanic"] + agents["solar"], np.arange(length)
    others = []
    if warming is None:
        warming = agents["greenhouse"] + agents["aerosol"] + natural
        warming = warming + max(LEAST_WARMING - warming.std(), 0) * steps / steps.std()
        future = (years - LAST_HISTORICAL_YEAR).clip(0, 100) / 100
        others = [
            agents["aerosol"],
            natural,
            3 * future,
            3 * future**2,
            *(0.3 * np.exp(-steps / each) for each in SETTLING_YEARS),
        ]
        others = [settings.undriven * series for series in others]
    warming = warming - warming.mean()
    memory = np.exp(-1 / OCEAN_MEMORY_YEARS)
    rise = warming - warming[0]
    lag = rise - np.convolve(rise, (1 - memory) * memory ** np.arange(length))[:length]
    waves = np.arange(1, min(length // 6, 2 * MOST_SERIES))
    # As for a cubic spline, a wave's amplitude falls with its frequency.
    drift = (
        np.cos(np.pi * np.outer(steps + 0.5, waves) / length)
        * waves**-DRIFT_DECAY
        * max(warming.std(), LEAST_WARMING)
    )
    others += [settings.aerosol * agents["aerosol"], settings.natural * natural, SQUARE * warming**2]
    shapes = np.column_stack([*others, settings.lag * lag, settings.drift * drift])

    size = np.linalg.norm(warming)
    # A driver with no warming at all still needs a direction.
    leading = warming + 1e-6 * (steps - steps.mean())
    leading /= np.linalg.norm(leading)
    shapes -= shapes.mean(axis=0) + np.outer(leading, leading @ shapes)
    series, sizes, _ = np.linalg.svd(shapes, full_matrices=False)
    count = min(length // YEARS_PER_SERIES + 2, MOST_SERIES)
    parts = np.column_stack([leading, series[:, :count]]), np.append(size, sizes[:count])
    return Basis(*(part.astype(np.float32) for part in parts))


def global_warming(grid: Grid, kelvins: float, forced: np.ndarray, internal: np.ndarray) -> np.ndarray:
    """Global means (year, 2), inferred through the usual pattern from a driver that covers less."""
    area = grid.area * ~np.isnan(forced).all(axis=0)
    if not area.any():
        return np.full((len(forced), 2), np.nan)
    usual = warming_pattern(grid)[0] @ area / area.sum() if np.isfinite(grid.lat).any() else 1
    return np.column_stack([area_mean(part, grid.area) for part in (forced, internal)]) * (kelvins / usual)
