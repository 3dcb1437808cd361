"""The cells along one axis of a latitude-longitude grid."""

from typing import NamedTuple

import numpy as np

from xforced.errors import InputError

TOLERANCE = 1e-3  # degrees: above float32 rounding, below any grid's spacing
_HOLE = 2.5  # a step this many times its neighbours leaves the grid


def wrapped(degrees: np.ndarray) -> np.ndarray:
    """Longitudes, or their differences, in [-180, 180)."""
    return (degrees + 180) % 360 - 180


class Cells(NamedTuple):
    """An axis's distinct cells in ascending order, whatever order and longitude range the file has."""

    position: np.ndarray  # of each cell on the file's axis
    centre: np.ndarray
    lower: np.ndarray
    upper: np.ndarray
    joined: np.ndarray  # whether the next cell, round the globe for the last longitude, is adjacent
    periodic: bool

    def locate(self, centres: np.ndarray) -> np.ndarray:
        """The cell of each of the file's own centres, including any that repeat another."""
        shifted = (centres + TOLERANCE) % 360 if self.periodic else centres + TOLERANCE
        return np.searchsorted(self.centre, shifted) - 1


def axis_cells(centres: np.ndarray, bounds: np.ndarray | None, periodic: bool) -> Cells:
    """Sort an axis and give it edges: its bounds if they tile it, otherwise the midpoints."""
    position = _distinct(centres, periodic)
    centre = (centres[position] + TOLERANCE) % 360 - TOLERANCE if periodic else centres[position]
    step = np.diff(centre, append=centre[0] + 360 if periodic else np.inf)
    before, after = (np.nan_to_num(np.roll(step, shift), posinf=0) for shift in (1, -1))
    widest = np.maximum(before, after)
    joined = np.isfinite(step) & ((step <= _HOLE * widest) | (widest == 0)) & (centre.size > 1)

    above = np.where(joined, step / 2, np.nan)
    below = np.roll(above, 1)
    below, above = np.where(np.isnan(below), above, below), np.where(np.isnan(above), below, above)
    lower, upper = centre - np.nan_to_num(below, nan=0.5), centre + np.nan_to_num(above, nan=0.5)
    if not periodic:
        # The outer rows of a Gaussian grid reach the poles, though their midpoints say otherwise.
        if centre[0] + 90 < 2 * (centre[0] - lower[0]) - TOLERANCE:
            lower[0] = -90
        if 90 - centre[-1] < 2 * (upper[-1] - centre[-1]) - TOLERANCE:
            upper[-1] = 90

    if bounds is not None and bounds.shape[1] == 2:
        offset = bounds[position] - centres[position, None]
        low, high = (centre[:, None] + np.sort(wrapped(offset) if periodic else offset)).T
        # Bounds go stale when a user relabels, thins or coarsens the centres.
        encloses = (low <= centre + TOLERANCE) & (centre - TOLERANCE <= high) & (low < high)
        tiles = np.abs(wrapped(np.roll(low, -1) - high))[joined] < 10 * TOLERANCE
        if encloses.all() and tiles.all():
            lower, upper = low, high
    if not periodic:
        lower, upper = lower.clip(-90, 90), upper.clip(-90, 90)
    return Cells(position, centre, lower, upper, joined, periodic)


def _distinct(centres: np.ndarray, periodic: bool) -> np.ndarray:
    """Positions in ascending order, without columns that repeat others a full turn away."""
    name = "longitudes" if periodic else "latitudes"
    ordered = np.sort(centres)
    close = np.flatnonzero(np.diff(ordered) < TOLERANCE)
    # 180°W and 180°E coincide exactly once a user has wrapped them, and are then harmless.
    if close.size > periodic:
        raise InputError(
            f"The {name} {ordered[close[0]]:.8g} and {ordered[close[0] + 1]:.8g} are the same or differ "
            "only by "
            f"rounding, which happens when files whose {name} were rounded differently are joined. "
            "Join them with xforced.fields.open_run, or with join='override'."
        )
    if not periodic:
        return np.argsort(centres)
    turned = (centres + TOLERANCE) % 360
    order = np.argsort(turned, kind="stable")
    starts = np.flatnonzero(np.diff(turned[order], prepend=-1) >= TOLERANCE)
    return np.minimum.reduceat(order, starts)
