"""What to expect of a variable per degree of global warming, before its record is read. Needs no PyTorch."""

from functools import lru_cache

import numpy as np

from xforced.errors import InputError
from xforced.fields import Grid, Quantity, conversion_factor, weights
from xforced.fields.values.quantity import SURFACE_TEMPERATURE
from xforced.fields.values.units import parse_units
from xforced.networks import registry
from xforced.networks.registry import Reference

SHIPPED = {SURFACE_TEMPERATURE: "xforced-tas-pattern-1", "precipitation": "xforced-pr-1"}
# A temperature series whose place is unknown, in K per K. Most such series are of land.
UNPLACED_WARMING, UNPLACED_SPREAD = 1.2, 0.4
# The models' modes are mixed into this many samples, which give each scale much the same variance.
SPREAD_SAMPLES = 12


def shipped_pattern(grid: Grid, quantity: Quantity) -> Reference | None:
    """The one for a quantity, unless that, its units or its place are unknown."""
    is_measured = quantity.name == SURFACE_TEMPERATURE or parse_units(quantity.units)[1] == "rate"
    is_known = quantity.name in SHIPPED and is_measured and np.isfinite(grid.lat).any()
    return registry.resolve(SHIPPED[quantity.name]) if is_known else None


@lru_cache(maxsize=8)
def load_prior(pattern: Reference | None, grid: Grid, quantity: Quantity) -> np.ndarray | None:
    """The mean change per K in the record's units, then samples of the spread about it, as (k, cell)."""
    if pattern is None:
        if quantity.name != SURFACE_TEMPERATURE:
            return None
        return np.float32([[UNPLACED_WARMING], [UNPLACED_SPREAD]]) * conversion_factor("K", quantity.units)
    header = registry.header(pattern)
    if not np.isfinite(grid.lat).any():
        raise InputError(
            f"The model {header['name']!r} needs the series' place. Give it lat and lon coordinates."
        )
    quantity.require(header["quantity"])
    maps = _regridded(pattern, grid) * np.float32(
        header["scale"] / conversion_factor(quantity.units, header["units"])
    )
    modes = maps[1:]
    samples = np.random.default_rng(0).choice(np.float32([-1, 1]), (SPREAD_SAMPLES, len(modes))) @ modes
    samples *= np.linalg.norm(modes, axis=0) / (np.linalg.norm(samples, axis=0) + np.float32(1e-30))
    return np.vstack([maps[:1], samples])


@lru_cache(maxsize=4)
def warming_pattern(grid: Grid) -> np.ndarray:
    """The models' mean in K per K, then modes whose squares sum to their variance, as (k, cell)."""
    return _regridded(registry.resolve(SHIPPED[SURFACE_TEMPERATURE]), grid)


def _regridded(pattern: Reference, grid: Grid) -> np.ndarray:
    maps = registry.pattern_maps(pattern)
    source = Grid.regular(180 / maps.shape[1])
    # A selected point or row has no width to average over.
    method = "conservative" if grid.rectilinear and min(grid.shape) > 1 else "bilinear"
    return np.ascontiguousarray((weights(source, grid, method) @ maps.reshape(len(maps), -1).T).T)
