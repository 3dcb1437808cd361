"""Set a temperature trend against the pattern of warming that the CMIP models share."""

from __future__ import annotations

import numpy as np
import xarray as xr

from xforced.analysis.parts import Parts
from xforced.fields import identify_quantity
from xforced.fields.quantity import SURFACE_TEMPERATURE
from xforced.patterns import warming_pattern

# The pattern is scaled to the whole record, which says little if the record is of one region.
MIN_GRID_COVERAGE = 0.5
CONFLICT_SIZE = 2.0
"""The size of `conflict` that figures mark. Chance gives it in about one place in twenty."""


def has_pattern(parts: Parts) -> bool:
    """Whether the estimate leant on a warming pattern."""
    is_temperature = identify_quantity(parts.result["forced_response"]).name == SURFACE_TEMPERATURE
    is_learned = parts.result.attrs.get("method") in ("unet", "driven")
    return is_temperature and is_learned and parts.grid.coverage >= MIN_GRID_COVERAGE


def models_trend(parts: Parts, forced_trend_map: xr.DataArray) -> tuple[xr.DataArray, xr.DataArray]:
    """The models' mean pattern scaled to a map of trends, and their spread, in the places of `parts`."""
    grid = parts.grid
    maps = xr.DataArray(warming_pattern(grid).reshape(-1, *grid.shape), dims=("_mode", *grid.dims))
    # The scale rests on where the models agree, and not on sea ice.
    weight = grid.area.reshape(grid.shape).astype(np.float32) * maps[0] / (maps[1:] ** 2).sum("_mode")
    sums = (
        xr.dot(weight, part, dim=grid.dims)
        for part in (forced_trend_map.fillna(0), maps[0] * forced_trend_map.notnull())
    )
    trend, pattern = sums
    scaled = parts.of_map(maps.where(forced_trend_map.notnull())) * (trend / pattern.where(pattern > 0))
    return scaled.isel(_mode=0), (scaled.isel(_mode=slice(1, None)) ** 2).sum("_mode") ** 0.5
