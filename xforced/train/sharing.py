"""Find the years that members have in common, from their values alone.

Runs get copied, branched and borrowed without a label to say so. Such members' anomalies differ by a
constant, so their changes from year to year are compared.
"""

import numpy as np

PROJECTIONS = 8
# Copies differ by rounding and packing, and independent years by about 140%.
TOLERANCE = 0.02


def signature(record: np.ndarray) -> np.ndarray:
    """A few random projections (year - 1, PROJECTIONS) of the changes in a record shaped (year, ...)."""
    changes = np.nan_to_num(np.diff(record.reshape(len(record), -1), axis=0), copy=False)
    return changes @ np.random.default_rng(0).standard_normal((changes.shape[1], PROJECTIONS), np.float32)


def same_changes(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Where two signatures, which broadcast, agree."""
    return np.linalg.norm(first - second, axis=-1) < TOLERANCE * np.linalg.norm(first, axis=-1)


def origins(signatures: np.ndarray, has_year: np.ndarray) -> np.ndarray:
    """For each member and year, the first member with those very values; -1 where it lacks the year."""
    found = np.empty(has_year.shape, np.int64)
    for member, own in enumerate(signatures):
        same = same_changes(own, signatures[: member + 1])
        same = np.pad(same, ((0, 0), (1, 0))) | np.pad(same, ((0, 0), (0, 1)))
        same[member] = True
        found[member] = same.argmax(axis=0)
    return np.where(has_year, found, -1)
