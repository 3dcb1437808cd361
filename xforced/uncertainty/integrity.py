"""Tell a result from one that arithmetic has changed.

xarray adds, subtracts and averages `forced_stderr` with the rest, which makes nonsense of it. A coordinate
is left alone by arithmetic and follows a selection, so a result carries each cell's original sizes in one.
"""

import numpy as np

from xforced.errors import InputError
from xforced.methods.numerics.regression import mean_present, zero_gaps

SIZES, SIZES_DIM = "original_sizes", "size_of"
SIZES_ATTRS = {
    "long_name": "sizes of the result as it was made, by which an edit is noticed",
    "comment": "The root mean square of forced_response, internal_variability and forced_stderr, then the "
    "mean of each weighted by the square of the elapsed share of the record. Gaps count as zero. Last is "
    "the share of the steps that have data.",
}
SIZE_COUNT = 7
# A size may differ by this share of the cell's standard error, and by what rounding to 16 bits does to it.
TOLERANCE, ROUNDING = 0.02, 1e-3
# Without sizes: how far from zero the mean of the forced response may lie, as a share of its size.
MAX_OFFSET = 0.1


def sizes(*parts: np.ndarray) -> np.ndarray:
    """The sizes (size, cell) of a result's three variables (step, cell)."""
    steps = len(parts[0])
    weights = (np.linspace(0, 1, steps) ** 2 / steps).astype(np.float32)
    present, roots, means = np.ones(parts[0].shape[1], np.float32), [], []
    for part in parts:
        if np.isnan(mean := weights @ part).any():
            present = np.minimum(present, 1 - np.isnan(part).mean(axis=0, dtype=np.float32))
            part = zero_gaps(part)
            mean = weights @ part
        roots.append(np.sqrt(np.einsum("tc,tc->c", part, part) / steps))
        means.append(mean)
    return np.stack([*roots, *means, present])


def require_intact(original: np.ndarray, *parts: np.ndarray) -> None:
    """Refuse variables whose `sizes` have changed. A cell may be masked, or scaled by a positive number."""
    found, total = sizes(*parts), original[:3].sum(axis=0)
    expected = original * (found[:3].sum(axis=0) / np.where(total > 0, total, np.inf))
    # Packing has one step for all cells, which is coarse for the quietest.
    error = np.maximum(found[2], found[2].mean())
    is_moved = abs(found - expected)[:-1] > TOLERANCE * error + ROUNDING * abs(found[:-1])
    is_filled = (found[-1] > 0) & (abs(found[-1] - original[-1]) > 1e-5)
    if is_moved.any() or is_filled.any():
        raise changed_error()


def require_plausible(forced: np.ndarray, stderr: np.ndarray, baseline: np.ndarray, has_attrs: bool) -> None:
    """Refuse what can be seen to be changed in a result of format 1, or in one made by hand."""
    offset = np.nansum(abs(mean_present(forced[baseline])))
    is_moved = offset > MAX_OFFSET * np.nansum(mean_present(abs(forced) + stderr))
    is_lost = (stderr < 0).any() or (zero_gaps(forced).any() and not zero_gaps(stderr).any())
    # Only an error that is the same at every step is taken to have been given by hand.
    if is_moved or is_lost or (not has_attrs and zero_gaps(np.diff(stderr, axis=0)).any()):
        raise changed_error()


def changed_error() -> InputError:
    return InputError(
        "The result was changed by arithmetic, averaging, filling, regridding or coarse packing, so its "
        f"forced_stderr no longer gives true intervals: its coordinate {SIZES!r} is gone, or does not match. "
        "Start from the result as decompose() gave it. Use .forced.change() or reference_period= for another "
        "baseline, .forced.difference() for two results, region= for an area mean, season= for months, and "
        "member_dim= for an ensemble's mean. Selecting or masking places, multiplying by a positive number, "
        "and xarray.concat with coords='different' are safe."
    )
