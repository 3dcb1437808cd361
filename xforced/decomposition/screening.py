"""Faults of a temperature record that only its values show."""

import numpy as np

from xforced.errors import InputError
from xforced.fields import Grid

# In kelvins. Annual means change by about 0.7 K rms from one year to the next, and a Siberian winter by 4 K.
_ALWAYS_POSSIBLE, _NEVER_POSSIBLE = 8.0, 20.0
_PART_YEAR = 2.0
_LARGEST_IN_ONE_CELL = 30.0
CONSTANT = 1e-3
"""Above the rounding of a constant's annual means, and below any real cell's variability."""

_SAMPLED_CELLS = 4096


def require_continuous(record: np.ndarray, years: np.ndarray, grid: Grid, kelvins: float) -> None:
    """Refuse annual anomalies (year, cell) with a jump that no climate makes. `kelvins` is their unit."""
    _require_no_spike(record, years, grid, kelvins)
    cells = np.linspace(0, grid.size - 1, min(grid.size, _SAMPLED_CELLS)).astype(int)
    sample, area = record[:, cells].astype(float) * kelvins, grid.area[cells] / grid.area[cells].sum()
    has_data = ~np.isnan(sample).all(axis=1)
    jumps, years = np.diff(sample[has_data], axis=0), years[has_data]
    shared = ~np.isnan(jumps) @ area
    if not shared.any():
        return
    jumps[np.isnan(jumps)] = 0
    squares = jumps**2 @ area

    # A year of a few cells is noisy, so it counts for no more than its share of the usual coverage.
    rms = np.sqrt(squares / np.maximum(shared, np.median(shared[shared > 0])))
    if rms[worst := rms.argmax()] > np.clip(5 * np.quantile(rms, 0.9), _ALWAYS_POSSIBLE, _NEVER_POSSIBLE):
        raise InputError(
            f"The temperature changes by {rms[worst]:.0f} K rms from {years[worst]} to {years[worst + 1]}, "
            "which no climate does. Look for pieces in different units, anomalies joined to absolute values, "
            "a lost scale_factor, or gaps filled with a number. Mask those with .where()."
        )

    # A season taken for a year warms one hemisphere and cools the other.
    uneven = np.sqrt((squares - (jumps @ area) ** 2 / shared.clip(1e-12)).clip(0) * grid.coverage)
    for end in (0, -1):
        if uneven[end] > max(3 * np.quantile(uneven, 0.9), _PART_YEAR):
            raise InputError(
                f"{years[end]} differs from the year beside it by {rms[end]:.1f} K rms, so it seems to be "
                "the mean of only part of a year. Leave it out, or pass the monthly record."
            )


def _require_no_spike(record: np.ndarray, years: np.ndarray, grid: Grid, kelvins: float) -> None:
    """A fault in a few cells hides in a mean over them all, and in a sample."""
    extent = np.fmax.reduce(record, axis=0) - np.fmin.reduce(record, axis=0)
    wild = np.flatnonzero(extent * kelvins > _LARGEST_IN_ONE_CELL)
    jumps = np.nan_to_num(np.abs(np.diff(record[:, wild], axis=0))) * kelvins
    if jumps.max(initial=0) > _LARGEST_IN_ONE_CELL and len(wild) < max(grid.size / 2, 2):
        step, cell = np.unravel_index(jumps.argmax(), jumps.shape)
        place = f" at {grid.lat[wild[cell]]:.1f}°N, {grid.lon[wild[cell]]:.1f}°E" * bool(grid.dims)
        raise InputError(
            f"The temperature{place} changes by {jumps.max():.0f} K from {years[step]} to {years[step + 1]}, "
            "which no climate does. Look for gaps filled with a number, and mask those with .where()."
        )


def constant_cells(records: np.ndarray, kelvins: float, min_years: int) -> np.ndarray:
    """Which cells of anomalies (record, year, cell) never change, as under lasting sea ice."""
    constant = np.fmax.reduce(records, axis=1) * kelvins < CONSTANT
    # A few years may be equal by chance.
    constant[constant] = (~np.isnan(records.transpose(0, 2, 1)[constant])).sum(axis=1) >= min_years
    return constant
