"""What to expect of a variable per degree of global warming, before its record is read."""

import re
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from xforced import patterns
from xforced.errors import InputError
from xforced.fields import Grid, Quantity, conversion_factor
from xforced.fields.values.quantity import SURFACE_TEMPERATURE
from xforced.fields.values.units import parse_units
lazy from xforced.networks import registry
lazy from xforced.networks.registry import Reference

# A temperature series whose place is unknown, in K per K. Most such series are of land.
UNPLACED_WARMING, UNPLACED_SPREAD = 1.2, 0.4
# Totals of rain do not say over how many days they fell.
DAYS_IN_A_TOTAL = np.array([1, 30.44, 365.25])


@dataclass(frozen=True, eq=False)
class Prior:
    """The mean change per K, then modes whose squares sum to the variance about it, as (cell, k).

    Attributes:
        maps: In the record's units.
        daily_spread: For totals of precipitation, the usual spread (cell, 1) of one day's. `maps` is then
            for one day too.
    """

    maps: np.ndarray
    daily_spread: np.ndarray | None = None

    def scaled(self, spread: np.ndarray) -> np.ndarray:
        """The maps for a record that varies by this much. The periods differ by far more than climates do."""
        varies = (spread > 0) & (self.daily_spread is not None)
        if self.daily_spread is None or not varies.any():
            return self.maps
        days = np.median(spread[varies] / self.daily_spread[varies].clip(1e-30))
        return self.maps * np.float32(DAYS_IN_A_TOTAL[abs(np.log(DAYS_IN_A_TOTAL / days)).argmin()])


def choose_model(grid: Grid, quantity: Quantity) -> str | None:
    """The shipped pattern, unless the variable, its units or its place are unknown."""
    is_placed = np.isfinite(grid.lat).any()
    is_measured = quantity.name == SURFACE_TEMPERATURE or parse_units(_as_amount(quantity.units))[1] in (
        "rate",
        "length",
    )
    return patterns.SHIPPED.get(quantity.name) if is_placed and is_measured else None


@lru_cache(maxsize=8)
def load_prior(model: Reference | None, grid: Grid, quantity: Quantity) -> Prior | None:
    if model is None:
        if quantity.name != SURFACE_TEMPERATURE:
            return None
        maps = np.array([[UNPLACED_WARMING, UNPLACED_SPREAD]], np.float32)
        return Prior(maps * conversion_factor("K", quantity.units))

    loaded = registry.load(model)
    if "driver" not in loaded.inputs:
        raise InputError(f"The model {loaded.name!r} is a network. Use it with method='unet', and no driver.")
    if not np.isfinite(grid.lat).any():
        raise InputError(
            f"The model {loaded.name!r} needs the series' place. Give it lat and lon coordinates."
        )
    maps, spread = (
        patterns.regridded(part.numpy(), grid).T for part in (loaded.network.maps, loaded.network.spread)
    )
    _, kind, metres = parse_units(_as_amount(quantity.units))
    if kind != "length" or parse_units(loaded.units)[1] != "rate":
        return Prior(maps / np.float32(loaded.input_factor(quantity)))
    factor = np.float32(metres * loaded.input_factor(quantity._replace(units="m day-1")))
    return Prior(maps / factor, spread / factor)


def _as_amount(units: str) -> str:
    """A kilogram of water on a square metre is a millimetre deep."""
    return "mm" if re.fullmatch(r"kg[ ./]*m[*^]*-?2", units) else units
