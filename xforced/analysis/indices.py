"""Climate indices with the forced response removed."""

from __future__ import annotations

from functools import partial

import numpy as np
import xarray as xr
from scipy import linalg

from xforced.analysis.intervals import Interval, described, spread
from xforced.analysis.parts import Parts, RegionalParts
from xforced.errors import InputError
from xforced.fields import Grid
from xforced.fields.regions import Box, region_weights
from xforced.methods.regression import mean_present
from xforced.uncertainty.records import Axes, Record

LONG_NAMES = {
    "amv": "Atlantic multidecadal variability",
    "pdo": "Pacific decadal oscillation",
    "nino34": "Niño 3.4",
    "relative_nino34": "relative Niño 3.4",
}
MIN_COVERAGE = 0.5

_MIN_REACH = 0.7  # leaves room for coarse cells, which fit a box only roughly
_SIGNED_REGIONS: dict[str, list[tuple[int, str | Box]]] = {
    "amv": [(1, Box(0, 60, -80, 0))],
    "pdo": [(1, "north_pacific")],
    "nino34": [(1, "nino34")],
    "relative_nino34": [(1, "nino34"), (-1, "tropics")],
}
_PDO_COLD_CENTRE = Box(25, 50, 150, -150)


def index(result: xr.Dataset, name: str, level: float = 0.9) -> xr.Dataset:
    """A climate index of the internal variability of surface temperature, unsmoothed.

    - "amv": the mean over the ocean in 0-60°N, 80°W-0°.
    - "pdo": the leading principal component over the ocean in 20-60°N, 120°E-100°W. It has unit variance and
      is positive when the central North Pacific is cold.
    - "nino34": the mean over 5°S-5°N, 170-120°W.
    - "relative_nino34": that, less the mean over the ocean in 20°S-20°N, and not rescaled.

    Steps with data in under half of the index's area are NaN.

    Args:
        result: A whole decomposition, annual or monthly.
        name: One of the four above.
        level: The probability that the interval holds the truth.

    Returns:
        The index under its name, and with `_stderr`, `_lower` and `_upper`.
    """
    if name not in LONG_NAMES:
        raise InputError(f"Unknown index {name!r}. Choose one of: {', '.join(LONG_NAMES)}.")
    parts, interval = Parts(result), Interval(level)
    if not parts.grid.dims or not all(_reaches(parts.grid, region) for _, region in _SIGNED_REGIONS[name]):
        raise InputError(
            f"The grid leaves out much of the area of {name!r}. Pass a decomposition that holds it."
        )
    values, stderr = _pdo(parts) if name == "pdo" else _difference_of_means(parts, name)
    units = "1" if name == "pdo" else parts.units
    stderr = described(stderr.where(values.notnull()), f"standard error of {name}", units)
    values = described(values, f"{LONG_NAMES[name]}, forced response removed", units)
    doubt = parts.doubt(stderr, parts.leading, parts.leftover_of(values)).times(-1)
    return parts.answer({**interval.around(name, values, doubt), f"{name}_stderr": stderr}, f"{name} index")


def _ocean_area(grid: Grid, region: str | Box) -> np.ndarray:
    return np.minimum(region_weights(grid, region), region_weights(grid, "ocean"))


def _reaches(grid: Grid, region: str | Box) -> bool:
    """Whether the grid holds enough of the region's ocean."""
    area = _ocean_area(grid, region).sum() * grid.coverage
    return grid.coverage > 0.95 or area >= _MIN_REACH * _ocean_area(Grid.regular(2), region).sum()


def _difference_of_means(parts: Parts, name: str) -> tuple[xr.DataArray, xr.DataArray]:
    grid = parts.grid
    masks = {
        str(region): xr.DataArray(_ocean_area(grid, region).reshape(grid.shape) > 0, grid.coords, grid.dims)
        for _, region in _SIGNED_REGIONS[name]
    }
    means = RegionalParts(parts.result, masks)
    signs = xr.DataArray(np.array([sign for sign, _ in _SIGNED_REGIONS[name]], np.float32), dims="region")
    values = means.internal.where(means.coverage >= MIN_COVERAGE)
    return xr.dot(values, signs), spread(xr.dot(means.errors, signs))


def _pdo(parts: Parts) -> tuple[xr.DataArray, xr.DataArray]:
    areas = (_ocean_area(parts.grid, region) for region in ("north_pacific", _PDO_COLD_CENTRE))
    component = partial(_leading_component, parts.axes, *areas)
    both = parts.per_record(component, parts.internal, parts.stderr, dims=["part", parts.time.dim], part=2)
    values, stderr = both.isel(part=0), both.isel(part=1)
    scale = parts.mean_over((values - parts.mean_over(values, parts.years)) ** 2, parts.years) ** 0.5
    return values / scale, stderr / scale


def _leading_component(
    axes: Axes, area: np.ndarray, cold_centre: np.ndarray, internal: np.ndarray, stderr: np.ndarray
) -> np.ndarray:
    """The leading pattern's least-squares amplitude at each step, over the cells present, and its error."""
    space = axes.space(Record(0, internal, internal, stderr))
    arrays = (space, internal, stderr, cold_centre, area)
    space, internal, stderr, cold_centre, area = (array[..., area > 0] for array in arrays)
    present = ~np.isnan(internal)
    centred = np.nan_to_num(internal - mean_present(internal))
    last = len(centred) - 1
    series = linalg.eigh(centred * area @ centred.T, subset_by_index=[last, last])[1][:, 0]
    # Regressing over each cell's own years keeps the pattern from fading where the record is short.
    pattern = series @ centred / np.maximum(series**2 @ present, 0.1)
    pattern *= -np.sign(pattern @ cold_centre)

    weights = area * pattern
    errors = np.nan_to_num(stderr) @ (space * weights).T
    covered = present @ area >= MIN_COVERAGE * area.sum()
    norm = np.where(covered, present @ (weights * pattern), np.nan)
    return np.stack([np.nan_to_num(internal) @ weights, np.linalg.norm(errors, axis=1)]) / norm
