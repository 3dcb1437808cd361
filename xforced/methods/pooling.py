"""One forced response from all the members of an ensemble."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from xforced.methods.numerics.gaps import align_members
from xforced.methods.numerics.regression import mean_present
from xforced.methods.protocol import Estimate, Estimator


@dataclass(frozen=True, eq=False)
class OnMean:
    """Estimates from the mean of a call's records, whose noise is that much less, and gives it to each."""

    estimator: Estimator

    @property
    def attrs(self) -> Mapping[str, str]:
        return self.estimator.attrs

    def __call__(self, records: np.ndarray, **companions: np.ndarray) -> Estimate:
        mean = mean_present(align_members(records))
        shared = {name: values[:1] for name, values in companions.items()}
        estimate = self.estimator((mean - mean_present(mean))[None], **shared)
        return Estimate(*(np.repeat(part, len(records), axis=0) for part in estimate))
