import numpy as np
import pytest

from xforced import methods
from xforced.fields import Grid, Quantity

GRID = Grid.regular(15)


class World:
    """A known forced response, and noise that is red in time and partly coherent in space."""

    grid = GRID

    def __init__(self, years=range(1901, 2021)):
        self.years = np.array(years)
        time = np.linspace(0, 1, len(self.years))
        self.series = 1.2 * time**2 - (1.2 * time**2).mean()
        self.pattern = 0.7 + 1.3 * np.sin(np.deg2rad(GRID.lat)) ** 4
        self.forced = np.outer(self.series, self.pattern).astype("f4")

    def noise(self, members, seed=0, memory=0.3):
        rng = np.random.default_rng(seed)
        waves = np.cos(np.outer(np.arange(1, 6), np.deg2rad(GRID.lon + GRID.lat)))
        noise = rng.normal(size=(members, len(self.years), GRID.size))
        noise += rng.normal(size=(members, len(self.years), 5)) @ waves / 2
        for year in range(1, len(self.years)):
            noise[:, year] = memory * noise[:, year - 1] + np.sqrt(1 - memory**2) * noise[:, year]
        return (0.15 * (noise - noise.mean(axis=1, keepdims=True))).astype("f4")

    def estimate(self, method, records, quantity="other", **options):
        estimator = methods.build(method, methods.Setting(self.years, GRID, Quantity(quantity, "K")))
        companions = {
            name: np.broadcast_to(each, (len(records), *each.shape)) for name, each in options.items()
        }
        return estimator(records.astype("f4"), **companions)


@pytest.fixture
def world():
    return World()
