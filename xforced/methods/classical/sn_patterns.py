"""Signal-to-noise maximising patterns of an ensemble (Wills et al. 2020)."""

import numpy as np
import scipy

from xforced.errors import InputError
from xforced.methods.classical.base import Classical
from xforced.methods.numerics.components import leading_series
from xforced.methods.numerics.gaps import align_members, fill_gaps
from xforced.methods.numerics.regression import mean_present, regress
from xforced.methods.protocol import Estimate

VARIANCE_SHARE = 0.75


class SignalToNoisePatterns(Classical):
    """Filter the ensemble mean, keeping the patterns whose variance the members share more than by chance.

    The records of one call are the members of one ensemble, and all get the same forced response.
    """

    def __call__(self, records: np.ndarray, **_: np.ndarray) -> Estimate:
        members = len(records)
        if members < 2:
            raise InputError(
                "method='sn_patterns' needs at least two members with data. "
                "For a single record use 'lfca', its one-member counterpart."
            )
        records = align_members(records)
        mean = mean_present(records)
        deviations = np.nan_to_num(records - mean, copy=False)
        filled, years, cells = fill_gaps(mean, self.area)
        ensemble = deviations.compress(cells, axis=2).compress(years, axis=1)
        ensemble += filled - filled.mean(axis=0)
        ensemble *= np.sqrt(self.area[cells]).astype(ensemble.dtype)
        whitened = leading_series(ensemble.reshape(-1, ensemble.shape[2]), VARIANCE_SHARE)
        whitened = whitened.reshape(members, years.sum(), -1)

        shared = whitened.mean(axis=0)
        shares, patterns = np.linalg.eigh(shared.T @ shared / len(shared))
        indices = whitened @ patterns[:, shares >= min(_chance_share(whitened), shares[-1])]
        series = np.zeros((len(mean), indices.shape[2]))
        series[years] = indices.mean(axis=0)
        noise = np.broadcast_to(indices.var(axis=0, ddof=1).mean(axis=0) / members, series.shape)
        fit = regress(mean, series, series_variance=noise)
        return Estimate(np.tile(fit.fitted, (members, 1, 1)), np.tile(fit.stderr, (members, 1, 1)))


def _chance_share(whitened: np.ndarray) -> float:
    """The largest share that noise alone attains, from contrasts of members in which the signal cancels."""
    members, years, _ = whitened.shape
    contrasts = np.tensordot(scipy.linalg.helmert(members) / np.sqrt(members), whitened, axes=1)
    return float(np.linalg.eigvalsh(contrasts.mT @ contrasts / years)[:, -1].max())
