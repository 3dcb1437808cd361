"""Low-frequency component analysis (Wills et al. 2018)."""

from dataclasses import dataclass

import numpy as np

from xforced.errors import InputError
from xforced.methods.classical.base import Classical, as_estimate
from xforced.methods.classical.per_cell import require_cutoff
from xforced.methods.numerics.components import components
from xforced.methods.numerics.regression import regress
from xforced.methods.numerics.smoothing import spline, stiffness
from xforced.methods.protocol import Estimate

ALL_BUT_ROUNDING = 0.9999


@dataclass(frozen=True, eq=False)
class LFCA(Classical):
    """Keep the combinations of the leading components that have the largest share of slow variance.

    Attributes:
        cutoff: The period in years beyond which variance is slow.
        truncation: How many principal components to combine, or below 1 the share of variance that they hold.
        modes: How many low-frequency components make up the forced response.
    """

    cutoff: float = 10
    truncation: float = 0.7
    modes: int = 1

    def __post_init__(self) -> None:
        require_cutoff(self.cutoff)
        if not (isinstance(self.truncation, int | float) and self.truncation > 0):
            raise InputError(
                f"truncation is a number of EOFs, or their share of variance, not {self.truncation!r}."
            )
        if not (isinstance(self.modes, int) and self.modes >= 1):
            raise InputError(f"modes is a whole number of 1 or more, not {self.modes!r}.")

    def estimate(self, record: np.ndarray) -> Estimate:
        is_count = self.truncation >= 1
        leading = components(record, self.area, ALL_BUT_ROUNDING if is_count else self.truncation)
        series = leading.on_all_years(leading.series[:, : int(self.truncation) if is_count else None])
        lowpass = spline(len(record), stiffness(self.cutoff))
        slow = regress(series, *lowpass).fitted[leading.years]
        index = regress(series @ np.linalg.eigh(slow.T @ slow)[1][:, -self.modes :], *lowpass)
        series, variance = np.nan_to_num(index.fitted), np.nan_to_num(index.stderr**2)
        return as_estimate(regress(record, series, series_variance=variance))
