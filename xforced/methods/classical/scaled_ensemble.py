"""A reference ensemble mean, scaled to the record (Frankcombe et al. 2015)."""

import numpy as np

from xforced.errors import InputError
from xforced.methods.classical.base import Classical
from xforced.methods.numerics.gaps import area_mean
from xforced.methods.numerics.regression import mean_present, regress
from xforced.methods.numerics.smoothing import spline, stiffness
from xforced.methods.protocol import Estimate

_PATTERN_ERROR_PERIOD = 40


class ScaledEnsemble(Classical):
    """Scale the reference by the regression of the record's area mean on its own."""

    def estimate(self, record: np.ndarray, reference: np.ndarray) -> Estimate:
        present = ~np.isnan(record)
        forced = np.where(present, reference, np.float32(np.nan))
        if uncovered := np.count_nonzero(np.isnan(forced) & present):
            raise InputError(
                f"The reference is missing at {uncovered:,} values that the record has. Give a reference "
                "that covers the record, or mask the record where the reference has no data."
            )
        forced -= mean_present(forced)
        reference_mean = np.nan_to_num(area_mean(forced, self.area))
        scaling = regress(area_mean(record, self.area)[:, None], reference_mean[:, None])
        scale_variance = scaling.stderr.max() ** 2 / (np.abs(reference_mean).max() ** 2 + 1e-300)
        variance = np.float32(scale_variance) * forced**2
        forced *= np.float32(scaling.coefficients[0, 0])
        return Estimate(forced, np.sqrt(variance + _pattern_error(record - forced)))


def _pattern_error(residual: np.ndarray) -> np.ndarray:
    """Variance of the reference's own error, which dwarfs that of the scale.

    It is what slow change remains in the residual beyond what its noise explains, and no less than a tenth
    of that noise, since a smaller error could not have been seen.
    """
    slow = regress(residual, *spline(len(residual), stiffness(_PATTERN_ERROR_PERIOD)))
    noise = slow.stderr**2
    return np.maximum(slow.fitted**2 - noise, noise / 10)
