"""Values that cannot be data, such as marks of a gap that a file does not declare."""

from dataclasses import dataclass

import numpy as np
import xarray as xr

from xforced.fields.values.quantity import SURFACE_TEMPERATURE, identify_quantity
from xforced.fields.values.units import parse_units

# Labels do not tell anomalies from absolute values, nor always K from °C, so each range allows for them all.
_SURFACE_TEMPERATURE, _ANY_TEMPERATURE = (-98.0, 990.0), (-200.0, 990.0)
_COLDEST_FAHRENHEIT = -150.0
_LOWEST_PRESSURE_ANOMALY, _HIGHEST_PRESSURE = -9000.0, 2e5  # in Pa
_DRIEST_RATE, _DRIEST_TOTAL, _WETTEST = -990.0, -9000.0, 3e4
# GrADS's mark of a gap, and one that a year's anomaly of rain could only hit by chance.
_GRADS, _NINES = (-9.9901e8, -9.9899e8), (-1000.0, -999.0)
# A map that is mostly above the first is in kelvins, and cannot also be below the second.
_ABSOLUTE, _NEVER_ABSOLUTE = 150.0, 100.0
_FEWEST_CELLS = 30


@dataclass(frozen=True)
class Possible:
    """Turns what a quantity cannot be into gaps.

    Attributes:
        low: The least that it can be.
        high: The most.
        marks: Narrow ranges within those that are never data.
        map_axes: For a temperature, the axes of one map.
        zero_is_blank: Whether a map of nothing but zeros was never written.
    """

    low: float = -np.inf
    high: float = np.inf
    marks: tuple[tuple[float, float], ...] = ()
    map_axes: tuple[int, ...] = ()
    zero_is_blank: bool = False

    def __call__(self, values: np.ndarray) -> np.ndarray:
        """The same array if all is well."""
        if values.size == 0 or self == ANYTHING:
            return values
        axes = self.map_axes or None
        lows, highs = (extreme.reduce(values, axis=axes, keepdims=True) for extreme in (np.fmin, np.fmax))
        low, high = float(np.fmin.reduce(lows, axis=None)), float(np.fmax.reduce(highs, axis=None))
        wrong = [
            (values >= start) & (values <= end) for start, end in self.marks if low <= end and start <= high
        ]
        if low < self.low or high > self.high:
            wrong.append((values < self.low) | (values > self.high))
        if axes and ((lows < _NEVER_ABSOLUTE) & (highs > _ABSOLUTE)).any():
            is_warm = (values > _ABSOLUTE) & (values <= self.high)
            is_cold = (values < _NEVER_ABSOLUTE) & (values >= self.low) & (values != 0)
            in_kelvins = is_warm.sum(axis=axes, keepdims=True) > is_cold.sum(axis=axes, keepdims=True)
            wrong.append(in_kelvins & (values < _NEVER_ABSOLUTE))
        if (
            self.zero_is_blank
            and values.size >= _FEWEST_CELLS * lows.size
            and (blank := (lows == 0) & (highs == 0)).any()
        ):
            wrong.append(np.broadcast_to(blank, values.shape))
        return np.where(np.logical_or.reduce(wrong), np.float32(np.nan), values) if wrong else values


ANYTHING = Possible()


def possible_values(data: xr.DataArray, map_axes: tuple[int, ...] = (), is_annual: bool = True) -> Possible:
    """What a field can be, by its quantity and its `valid_range`."""
    quantity = identify_quantity(data)
    units, kind, size = parse_units(quantity.units)
    low, high, marks = -np.inf, np.inf, [_GRADS]
    if kind == "temperature":
        low, high = _SURFACE_TEMPERATURE if quantity.name == SURFACE_TEMPERATURE else _ANY_TEMPERATURE
        low = min(low, _COLDEST_FAHRENHEIT) if units == "degF" else low
    elif quantity.name == "sea_level_pressure":
        low, high = _LOWEST_PRESSURE_ANOMALY / (size if kind == "pressure" else 1), _HIGHEST_PRESSURE
    elif quantity.name == "precipitation":
        is_total = kind != "rate" or "year" in units
        low, high, marks = _DRIEST_TOTAL if is_total else _DRIEST_RATE, _WETTEST, [_NINES]
    least, most = valid_range(data)
    map_axes = map_axes if quantity.name == SURFACE_TEMPERATURE and units != "degF" else ()
    return Possible(
        max(low, least), min(high, most), tuple(marks), map_axes, bool(map_axes) and not is_annual
    )


VALID_ATTRS = ("valid_range", "valid_min", "valid_max")


def valid_range(data: xr.DataArray | xr.Variable) -> tuple[float, float]:
    """The range that a file declares, in unpacked values.

    Arithmetic leaves the attribute stale and drops the encoding, so it counts only while that is there.
    """
    attrs, encoding = data.attrs, data.encoding
    ends = attrs.get("valid_range", (attrs.get("valid_min", -np.inf), attrs.get("valid_max", np.inf)))
    given = [np.asarray(attrs[key]) for key in VALID_ATTRS if key in attrs]
    if (
        not given
        or "dtype" not in encoding
        or np.size(ends) != 2
        or any(each.dtype.kind not in "fiu" for each in given)
    ):
        return -np.inf, np.inf
    ends = np.ravel(ends).astype(float)
    if given[0].dtype.kind != "f":
        ends = np.sort(ends * encoding.get("scale_factor", 1) + encoding.get("add_offset", 0))
    slack = 1e-6 * np.abs(ends[np.isfinite(ends)]).max(initial=0)
    return (float(ends[0] - slack), float(ends[1] + slack)) if ends[0] < ends[1] else (-np.inf, np.inf)
