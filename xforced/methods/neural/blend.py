"""Blend a network with the regression baseline, which steadies one that was trained on little data."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from xforced.methods.classical.global_mean import GlobalMean
from xforced.methods.protocol import Estimate, Estimator
lazy from xforced.fields import Grid, Quantity


def with_regression(
    network: Estimator, share: float, years: np.ndarray, grid: Grid, quantity: Quantity
) -> Estimator:
    """The network, with `share` of its estimate taken from method="global_mean" instead."""
    return Blend(network, GlobalMean(years, grid.area, quantity), share) if share else network


@dataclass(frozen=True, eq=False)
class Blend:
    """Both read the same record, so their errors are taken to go together."""

    network: Estimator
    regression: Estimator
    share: float

    @property
    def attrs(self) -> Mapping[str, str]:
        return {**self.network.attrs, "model_regression_share": str(self.share)}

    def __call__(self, records: np.ndarray, **_: np.ndarray) -> Estimate:
        parts = zip(self.network(records), self.regression(records), strict=True)
        return Estimate(*((1 - self.share) * learned + self.share * plain for learned, plain in parts))
