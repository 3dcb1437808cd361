"""What the classical estimators share."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np

from xforced.methods.numerics.regression import Fit, regress
from xforced.methods.protocol import Estimate, Setting
lazy from xforced.fields import Quantity


class EachRecord:
    """A method that fits each record on its own."""

    estimate: Callable[..., Estimate]
    """The forced response in one record shaped (year, cell), given its companions by name."""

    def __call__(self, records: np.ndarray, **companions: np.ndarray) -> Estimate:
        fits = [
            self.estimate(record, **{name: values[row] for name, values in companions.items()})
            for row, record in enumerate(records)
        ]
        if len(fits) == 1:
            return Estimate(fits[0].forced[None], fits[0].stderr[None])
        return Estimate(np.stack([fit.forced for fit in fits]), np.stack([fit.stderr for fit in fits]))


@dataclass(frozen=True, eq=False)
class Classical(EachRecord):
    """One that learns nothing beforehand."""

    years: np.ndarray
    area: np.ndarray
    quantity: Quantity

    @classmethod
    def bind(cls, setting: Setting) -> Self:
        return cls(setting.years, setting.grid.area, setting.quantity, **setting.tuning)

    @property
    def attrs(self) -> Mapping[str, str]:
        return {}


def as_estimate(fit: Fit) -> Estimate:
    return Estimate(fit.fitted, fit.stderr)


def regress_on_index(record: np.ndarray, index: np.ndarray, index_variance: np.ndarray) -> Estimate:
    """Scale one noisy time series to each cell. The series may be NaN in years that the record lacks."""
    series, variance = np.nan_to_num(index[:, None]), np.nan_to_num(index_variance[:, None])
    return as_estimate(regress(record, series, series_variance=variance))
