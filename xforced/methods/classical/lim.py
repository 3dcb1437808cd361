"""The least damped mode of a linear inverse model (Frankignoul et al. 2017)."""

import numpy as np

from xforced.errors import InputError
from xforced.methods.classical.base import Classical, as_estimate
from xforced.methods.numerics.components import components
from xforced.methods.numerics.regression import regress
from xforced.methods.protocol import Estimate

VARIANCE_SHARE = 0.9
_MIN_PAIRS = 20


class LIM(Classical):
    """Keep the mode of the leading components' lag-one propagator that decays most slowly."""

    def estimate(self, record: np.ndarray) -> Estimate:
        leading = components(record, self.area, VARIANCE_SHARE)
        pairs = leading.years[:-1] & leading.years[1:]
        if pairs.sum() < _MIN_PAIRS:
            raise InputError(
                f"The record has data in only {pairs.sum()} pairs of consecutive years, too few to fit "
                "method='lim'. Use a method that needs no lag, such as 'global_mean'."
            )
        series = leading.on_all_years(leading.series[:, : pairs.sum() // 2])
        propagator = np.linalg.lstsq(series[:-1][pairs], series[1:][pairs])[0]
        eigenvalues, filters = np.linalg.eig(propagator)
        # The real part ranks a persistent mode above an equally undamped one that oscillates quickly.
        mode = series @ filters[:, eigenvalues.real.argmax()]
        index = np.column_stack([mode.real, mode.imag])
        # Noise in a slow series shows in its year-to-year changes.
        noise = np.broadcast_to(np.nanvar(np.diff(index, axis=0), axis=0) / 2, index.shape)
        return as_estimate(regress(record, np.nan_to_num(index), series_variance=noise))
