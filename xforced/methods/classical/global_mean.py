"""Regression on the record's own smoothed global mean."""

import numpy as np

from xforced.forcing import volcanic_response
from xforced.methods.classical.base import Classical, regress_on_index
from xforced.methods.numerics.gaps import area_mean
from xforced.methods.numerics.regression import regress
from xforced.methods.numerics.smoothing import spline
from xforced.methods.protocol import Estimate

SPLINE_PENALTY = 3000.0
_VOLCANIC_SPREAD = 0.5  # prior spread of a temperature record's volcanic response, relative to the table's


class GlobalMean(Classical):
    """Regress each cell on the area mean, smoothed with the volcanic response set aside and added back."""

    def estimate(self, record: np.ndarray) -> Estimate:
        return regress_on_index(record, *self.smooth(area_mean(record, self.area)))

    def smooth(self, mean: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The forced part of an area mean, and its error variance."""
        modes, ridge = spline(len(mean), SPLINE_PENALTY)
        volcanic = volcanic_response(self.years)
        # The table gives the size of the response for temperature. Other quantities must show theirs.
        is_temperature = self.quantity.name == "surface_temperature"
        expected = volcanic * is_temperature
        rest = (mean - expected)[:, None]
        noise = regress(rest, modes, ridge).variance[0]
        volcanic_ridge = noise / _VOLCANIC_SPREAD**2 if is_temperature else 0.0
        fit = regress(rest, np.column_stack([modes, volcanic]), np.append(ridge, volcanic_ridge))
        return fit.fitted[:, 0] + expected, fit.stderr[:, 0] ** 2
