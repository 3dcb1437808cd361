"""A cubic smoothing spline, written as a ridge regression so that it handles gaps like any other."""

from functools import lru_cache

import numpy as np


def stiffness(period: float) -> float:
    """The penalty at which the spline halves the amplitude of a wave of `period` years."""
    return (2 * np.sin(np.pi / period)) ** -4


@lru_cache(maxsize=16)
def spline(years: int, penalty: float) -> tuple[np.ndarray, np.ndarray]:
    """Series (year, mode) and a ridge for each that together penalise squared second differences."""
    time = (np.arange(years) + 0.5) / years
    # Modes three times as fast as the cut-off would keep about 1% of their amplitude.
    fastest = min(int(3 * years / (np.pi * penalty**0.25)) + 2, years - 3)
    cosines = np.cos(np.pi * np.outer(time, np.arange(fastest + 1)))
    basis = np.linalg.qr(np.column_stack([cosines, time, time**2]))[0][:, 1:]
    curvature = np.diff(basis, n=2, axis=0)
    roughness, modes = np.linalg.eigh(curvature.T @ curvature)
    return basis @ modes, penalty * roughness.clip(min=0)
