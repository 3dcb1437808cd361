"""Methods that look at one cell at a time."""

from dataclasses import dataclass

import numpy as np

from xforced.errors import InputError
from xforced.methods.classical.base import Classical, as_estimate
from xforced.methods.numerics.regression import regress
from xforced.methods.numerics.smoothing import spline, stiffness
from xforced.methods.protocol import Estimate

MAX_DEGREE, MIN_CUTOFF = 10, 3


def require_cutoff(cutoff: float) -> None:
    if not (isinstance(cutoff, int | float) and cutoff >= MIN_CUTOFF):
        raise InputError(f"cutoff is a period of {MIN_CUTOFF} or more years, not {cutoff!r}.")


@dataclass(frozen=True, eq=False)
class Polynomial(Classical):
    """A least-squares polynomial in time: quadratic under 100 years, cubic under 150, then quartic."""

    degree: int | None = None

    def __post_init__(self) -> None:
        if self.degree not in (None, *range(1, MAX_DEGREE + 1)):
            raise InputError(f"degree is a whole number from 1 to {MAX_DEGREE}, not {self.degree!r}.")

    def estimate(self, record: np.ndarray) -> Estimate:
        degree = int(self.degree or np.clip(1 + len(record) // 50, 2, 4))
        terms = np.polynomial.legendre.legvander(np.linspace(-1, 1, len(record)), degree)
        return as_estimate(regress(record, terms[:, 1:]))


@dataclass(frozen=True, eq=False)
class Linear(Polynomial):
    """A least-squares line."""

    degree: int | None = 1


@dataclass(frozen=True, eq=False)
class Lowpass(Classical):
    """A smoothing spline, which needs no padding at the record's ends and bridges its gaps."""

    cutoff: float = 60

    def __post_init__(self) -> None:
        require_cutoff(self.cutoff)

    def estimate(self, record: np.ndarray) -> Estimate:
        return as_estimate(regress(record, *spline(len(record), stiffness(self.cutoff))))
