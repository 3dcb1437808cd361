"""Set a temperature trend against the pattern of warming that the CMIP models share."""

from collections.abc import Callable
from functools import partial

import numpy as np
import xarray as xr

from xforced.analysis.intervals import described
from xforced.analysis.parts import Parts
from xforced.analysis.regional import area_means
from xforced.fields import Grid, identify_quantity
from xforced.fields.flat import apply_flat
from xforced.fields.values.quantity import SURFACE_TEMPERATURE
from xforced.methods.driven.prior import warming_pattern
from xforced.results import SEASON_ATTR
from xforced.uncertainty.model import cells_with_data, sampled
from xforced.uncertainty.records import Axes

# The pattern is scaled to the whole record, which says little if the record is of one region.
MIN_GRID_COVERAGE = 0.5
CONFLICT_SIZE = 2.0
"""The size of `conflict` that figures mark. Chance gives it in about one place in twenty."""


def has_pattern(parts: Parts) -> bool:
    """Whether the estimate leant on the warming pattern, which is that of whole years."""
    forced = parts.result["forced_response"]
    is_learned = parts.result.attrs.get("method") in ("unet", "driven") and SEASON_ATTR not in forced.attrs
    is_global = parts.grid.coverage >= MIN_GRID_COVERAGE
    return is_learned and is_global and identify_quantity(forced).name == SURFACE_TEMPERATURE


def conflict_variables(parts: Parts, weights: xr.DataArray, total: xr.DataArray) -> dict[str, xr.DataArray]:
    """`models_trend` and `conflict`, given the weights that made the `total` trend."""
    steps = {parts.time.dim: len(parts.time.years)}
    scaled = partial(_scaled_pattern, parts.axes, parts.grid, parts.of_maps)
    found = apply_flat(
        scaled, [parts.on_grid("forced_response")], [steps, parts.places, parts.places], parts.grid.dims
    )
    warming, pattern, spread = map(xr.DataArray, found)
    (scale,) = parts.sums(weights, warming)
    expected = scale * pattern
    conflict = (total - expected) / xr.ufuncs.hypot(parts.sum_variability(weights), scale * spread)
    return {
        "models_trend": described(expected, "trend of the models' pattern", total.attrs.get("units", "")),
        "conflict": described(conflict, "trend less that of the models' pattern, standardised", "1"),
    }


def _scaled_pattern(
    axes: Axes, grid: Grid, of_maps: Callable[..., np.ndarray], forced: np.ndarray
) -> tuple[np.ndarray, ...]:
    """The warming at each step that best scales the pattern, and each place's mean and spread per degree."""
    maps, cells = warming_pattern(grid), sampled(cells_with_data(forced))
    if not len(cells):
        return forced[:, 0], *np.nan * of_maps(maps[:2], np.ones(grid.size))
    # The scale rests on where the models agree, and not on sea ice.
    weight = (
        (grid.area[cells] * maps[0, cells] / (maps[1:, cells] ** 2).sum(axis=0)).clip(0).astype(np.float32)
    )
    (warming,), _ = area_means(weight[None], axes.in_reference[axes.step_year], forced.take(cells, axis=1))
    own = of_maps(maps, np.isfinite(forced[:: 1 + len(forced) // 8]).mean(axis=0, dtype=np.float32))
    return warming * weight.sum() / (weight @ maps[0, cells]), own[0], np.linalg.norm(own[1:], axis=0)
