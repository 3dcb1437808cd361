"""Refuse estimates that have seen the members that score them, and so would look better than they are."""

import numpy as np

from xforced.errors import InputError

IMPOSSIBLE_DEVIATIONS = 8
SAMPLED_CELLS = 100


def require_own_records(members: np.ndarray, records: np.ndarray) -> None:
    """Raise `InputError` if the record behind an estimate is another of the members, or a mean of some.

    Both are shaped (member, year, cell), with any baseline.
    """
    n = len(members)
    cells = np.flatnonzero(np.isfinite(members[0] + records[0]).any(axis=0))
    cells = cells[:: cells.size // SAMPLED_CELLS + 1]
    steps = np.diff([members[..., cells], records[..., cells]], axis=2).reshape(2, n, -1).astype(float)
    ours, theirs = steps[..., np.isfinite(steps).all(axis=(0, 1))]
    if ours.shape[1] < 2 * n:  # so few values would fit any record
        return
    shares = np.linalg.lstsq(ours.T, theirs.T)[0].T
    exact = np.square(theirs - shares @ ours).sum(axis=1) < 1e-3 * ours.var(axis=0).sum() / n
    seen = exact[:, None] & (shares > 0.5 / n) & ~np.eye(n, dtype=bool)
    if positions := np.flatnonzero(seen.any(axis=0)).tolist():
        raise InputError(
            f"An estimate was made from the members at positions {positions}, so they cannot score it. "
            "Leave them out of the ensemble, or give members and estimates the same labels."
        )


def require_possible(scores: dict[str, np.ndarray], weights: np.ndarray) -> None:
    """Raise `InputError` if the largest region's squared error is more negative than chance can make it."""
    region = np.argmax(weights.sum(axis=1) * scores["coverage"])
    error, stderr, from_mean, noise = (
        scores[name][region]
        for name in ("error_squared", "error_squared_stderr", "rmse_paper", "internal_variance")
    )
    if error < -IMPOSSIBLE_DEVIATIONS * stderr or from_mean**2 < 1e-6 * noise:
        raise InputError(
            "The estimates lie closer to the other members than the truth could, so they have seen those "
            "members. Score estimates that were each made from one member alone."
        )
