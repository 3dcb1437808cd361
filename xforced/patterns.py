"""The shipped patterns of change per degree of global warming. Reading them needs no PyTorch."""

from functools import cache, lru_cache
from pathlib import Path

import numpy as np
from safetensors.numpy import load_file

from xforced.fields import Grid, weights
from xforced.fields.values.quantity import SURFACE_TEMPERATURE

# The model that method="driven" takes for each quantity.
SHIPPED = {SURFACE_TEMPERATURE: "xforced-tas-pattern-1", "precipitation": "xforced-pr-1"}


def regridded(maps: np.ndarray, grid: Grid) -> np.ndarray:
    """Global maps (k, lat, lon) on a grid's cells, as (k, cell)."""
    source = Grid.regular(180 / maps.shape[1])
    # A selected point or row has no width to average over.
    method = "conservative" if grid.rectilinear and min(grid.shape) > 1 else "bilinear"
    return (weights(source, grid, method) @ maps.reshape(len(maps), -1).T).T


@lru_cache(maxsize=4)
def warming_pattern(grid: Grid) -> np.ndarray:
    """The models' mean in K per K, then modes whose squares sum to their variance, as (k, cell)."""
    return regridded(_warming_maps(), grid)


@cache
def _warming_maps() -> np.ndarray:
    return load_file(Path(__file__).parent / "data" / f"{SHIPPED[SURFACE_TEMPERATURE]}.safetensors")["maps"]
