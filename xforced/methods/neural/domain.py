"""The grids and coverage that the networks were trained on."""

import numpy as np

from xforced.fields import Grid

MIN_LATITUDE_SPAN = 90
MIN_AREA_WITH_DATA = 0.1
MAX_CELL_DEGREES = 25
OTHERWISE = "Leave model= out, and the default method will take it."


def suits_network(grid: Grid) -> bool:
    """Whether a grid is global, and not too coarse."""
    if grid.coverage < MIN_AREA_WITH_DATA or grid.coverage * 360 * 180 / grid.size > MAX_CELL_DEGREES**2:
        return False
    return spans_globe(grid, grid.area > 0)


def spans_globe(grid: Grid, present: np.ndarray) -> bool:
    """Whether cells reach across both hemispheres and around the globe, as land alone or sea alone does."""
    if grid.coverage * grid.area[present].sum() < MIN_AREA_WITH_DATA:
        return False
    lat, lon = grid.lat[present], np.unique(grid.lon[present] % 360)
    widest_gap = np.diff(lon, append=lon[0] + 360).max()
    return bool(np.ptp(lat) >= MIN_LATITUDE_SPAN and lat.min() < -20 and lat.max() > 20 and widest_gap <= 90)
