"""Changes that keep each variable within its spread, but break the relations between them."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from xforced.consistency.statistics.multiscale import scaled
from xforced.consistency.statistics.permutation import Contrasts

MIN_RUNS_PER_COMPONENT = 2  # with fewer, whitening makes every split of the runs look alike
OWN_WEIGHT = 0.5  # of each run's own length, which finds runs that break relations in different ways
FAINTEST = 1e-5  # of the leading component: single-precision rounding lies below it


class Relations(NamedTuple):
    """What the whitened table of domain means shows."""

    statistics: np.ndarray
    """(labelling,) how long the test runs' whitened means are, together and each alone."""
    departures: np.ndarray
    """(variable,) standard errors between the test runs' mean and what the other variables imply."""


def whiten(means: Sequence[np.ndarray], contrast: Contrasts) -> Relations | None:
    """Score every labelling on each variable's standardised (run, item) means, whitened without labels."""
    table = np.hstack(means).astype(float)
    if table.any(axis=0).sum() < 2:
        return None
    runs, singular, patterns = np.linalg.svd(table - table.mean(axis=0), full_matrices=False)
    kept = min(int((singular > FAINTEST * singular[0]).sum()), len(table) // MIN_RUNS_PER_COMPONENT)
    scores = contrast @ runs[:, :kept]
    inverse = patterns[:kept] / singular[:kept, None]
    sizes = abs(scores[0] @ inverse) / np.linalg.norm(inverse, axis=0).clip(1e-12) * len(table) ** 0.5
    starts = np.cumsum([0, *(part.shape[1] for part in means[:-1])])
    own = np.square(runs[:, :kept]).sum(axis=1)
    together, alone = scaled(np.array([np.linalg.norm(scores, axis=1), contrast @ (own - own.mean())]))
    return Relations(together + OWN_WEIGHT * alone, np.maximum.reduceat(sizes, starts))
