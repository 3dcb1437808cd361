"""Marks of a gap that a file does not declare as its fill value.

A value is a gap if it lies outside the declared range or what its quantity can be, if it is a declared flag,
or if it stands far out from the rest of the record and is a customary mark or repeats exactly.
"""

import math
import warnings
from dataclasses import dataclass, field
from functools import lru_cache

import numpy as np
import pandas as pd
import xarray as xr

from xforced.fields.values.quantity import SURFACE_TEMPERATURE, identify_quantity
from xforced.fields.values.units import parse_units

VALID_ATTRS = ("valid_range", "valid_min", "valid_max")
SHARE_UNITS = ("1", "%", "percent", "fraction", "(0 - 1)")

# Labels do not tell anomalies from absolute values, nor always K from °C, so each range allows for them all.
_SURFACE_TEMPERATURE, _ANY_TEMPERATURE = (-98.0, 990.0), (-200.0, 990.0)
_COLDEST_FAHRENHEIT = -150.0
_LARGEST = 1e19  # fill values such as 1e20 and 9.97e36 lie beyond this
_NINES = [10.0**digits - end for digits in range(2, 8) for end in (1, 0.1, 0.01, 0.001)]
_OTHER_DIGITS = [
    int(digit * count) / 10**places for digit in "78" for count in (3, 4, 5) for places in (0, 1)
]
_LIMITS_OF_TYPES = [255, 32767, -32767, -32768, 65535, 2**31 - 1, -(2**31)]
_CUSTOMARY = np.sort(
    [*np.outer([-1, 1], _NINES + _OTHER_DIGITS).flat, *_LIMITS_OF_TYPES, -9.999, -9.99, -9.9, -9.99e8]
)
# How far out a mark lies, in ranges of the other values: a customary one, one that comes three times or more,
# and one that comes twice. Arbitrary, but wide enough that the real floods in the tests' daily records stay.
_CUSTOMARY_DISTANCE, _REPEATED_DISTANCE, _TWICE_DISTANCE = 0.5, 1.0, 4.0
# 99.9 or 255 mm may be a real downpour where an eighth of it is common, and rounding may repeat one.
_WETTEST_MM, _WETTEST_FACTOR = 300.0, 8.0
_PACKING_ERROR = 2e-4  # of the largest value: 16 bits may leave a zero this far below zero
# A stray is a step in other units than its series, or a mean or sum that took in a mark.
_STRAY_SHARE, _STRAY_DEGREES, _STRAY_FACTOR = 0.02, 30.0, 5.0  # arbitrary
_CHANCE_OF_ZEROS = 1e-9  # arbitrary: six months that are never otherwise zero, in forty years
_CHANCE_OF_LAST_ZEROS = 1e-4  # three such months, at the end, where the rest of a year may be yet to come
_NEAR_ZERO = 0.03  # of the median; arbitrary
_LEAST_DEGREES = 10.0  # water under ice repeats its freezing point, a few degrees from the rest
_GLANCE, _SAMPLE, _FEWEST_DISTINCT, _MOST_MARKS, _FEWEST_CELLS = 48, 512, 10, 8, 30  # arbitrary


@dataclass(frozen=True)
class Possible:
    """Turns what cannot be data into gaps.

    Attributes:
        low: The least that a value can be.
        high: The most.
        kind: "temperature", "pressure", "precipitation", "share" or "other". None judges by `low` and
            `high` alone.
        flags: Values that the file declares to be flags.
        series_axis: The axis of time, to judge each series alone. Otherwise the values are judged together.
        map_axes: The axes of one map, if it cannot be zero everywhere.
        zero_is_blank: Whether a map of nothing but zeros was never written.
        warns: Whether to warn of what is found, as there may be no one to ask for `found`.
        found: The marks so far.
    """

    low: float = -np.inf
    high: float = np.inf
    kind: str | None = None
    flags: tuple[float, ...] = ()
    series_axis: int | None = None
    map_axes: tuple[int, ...] = ()
    zero_is_blank: bool = False
    warns: bool = False
    found: set[str] = field(default_factory=set, compare=False)

    def __call__(self, values: np.ndarray) -> np.ndarray:
        """The same array if all is well."""
        if values.size == 0 or self == ANYTHING or values.dtype == bool:
            return values
        # Marks are the extremes, so each round takes off the outermost.
        for _ in range(_MOST_MARKS):
            columns = self._columns(values)
            ends = np.array([np.fmin.reduce(columns), np.fmax.reduce(columns)], float)
            if (ends[0] < self.low).any() or (ends[1] > self.high).any():
                self._note(f"values outside {self.low:.3g} to {self.high:.3g}")
                wrong = (columns < np.float64(self.low)) | (columns > np.float64(self.high))
            elif self.kind and (marks := self._marks(columns, ends)) is not None:
                self._note(*(f"{mark:g}" for mark in np.unique(marks[~np.isnan(marks)])))
                wrong = (columns == marks[0]) | (columns == marks[1])
            elif (strays := self._strays(columns, ends)) is not None:
                self._note("a few values far outside their series")
                wrong = strays
            elif self.zero_is_blank and (ends[0] <= 0).any() and (blank := self._blank(values)) is not None:
                self._note("maps of zeros")
                wrong = self._columns(blank)
            else:
                break
            values = np.where(self._shaped(wrong, values.shape), np.float32(np.nan), values)
        return values

    def _blank(self, values: np.ndarray) -> np.ndarray | None:
        """Where maps hold nothing but zeros, if any does. One row of each clears most records."""
        axes = self.map_axes
        row = values.take([values.shape[axes[0]] // 2], axes[0])
        if (
            math.prod(values.shape[axis] for axis in axes) < _FEWEST_CELLS
            or (abs(row) > 0).any(axis=axes).all()
        ):
            return None
        blank = ~(np.abs(values) > 0).any(axis=axes, keepdims=True) & (values == 0)
        if self.kind == "precipitation":  # what a mask leaves may all be dry
            blank = blank.all(axis=axes, keepdims=True) & blank
        return blank if blank.any() else None

    def _columns(self, values: np.ndarray) -> np.ndarray:
        if self.series_axis is None:
            return values.reshape(-1, 1)
        return np.moveaxis(values, self.series_axis, 0).reshape(values.shape[self.series_axis], -1)

    def _shaped(self, columns: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
        if (axis := self.series_axis) is None:
            return columns.reshape(shape)
        return np.moveaxis(columns.reshape(shape[axis], *shape[:axis], *shape[axis + 1 :]), 0, axis)

    def _marks(self, columns: np.ndarray, ends: np.ndarray) -> np.ndarray | None:
        """Each column's extremes (2, column) where they are marks, and otherwise NaN. None if none is."""
        # A glance at a few values clears most columns.
        glance = columns[_sampled(len(columns), _GLANCE)]
        glance = np.where((glance == ends[0]) | (glance == ends[1]), np.nan, glance)
        spread = np.fmax.reduce(glance) - np.fmin.reduce(glance)
        is_suspect = ~(ends[1] - ends[0] <= (1 + _REPEATED_DISTANCE) * spread) & ~np.isnan(ends[0])
        is_suspect |= _is_among(ends, np.sort([*_CUSTOMARY, *self.flags])).any(axis=0)
        is_suspect |= (ends[0] <= 0) & ~(np.fmin.reduce(glance) < 0)
        if not is_suspect.any():
            return None
        is_mark = np.zeros(ends.shape, bool)
        chosen = slice(None) if is_suspect.all() else is_suspect
        is_mark[:, chosen] = self._are_marks(columns[:, chosen], ends[:, chosen])
        return np.where(is_mark, ends, np.nan) if is_mark.any() else None

    def _are_marks(self, columns: np.ndarray, ends: np.ndarray) -> np.ndarray:
        lows, highs = ends
        sample = columns[_sampled(len(columns), _SAMPLE)].astype(float)
        sample[(sample == lows) | (sample == highs) | _is_among(sample, _CUSTOMARY)] = np.nan
        least, most = np.fmin.reduce(sample), np.fmax.reduce(sample)
        distance, spread = np.stack([least - lows, highs - most]), most - least
        is_rain, has_decimals = self.kind == "precipitation", (sample % 1 > 0).any(axis=0)

        is_customary = _is_among(ends, _CUSTOMARY) | ((ends == 0) & (least > np.minimum(100, 2 * spread)))
        needed = np.where(is_customary, _CUSTOMARY_DISTANCE, _REPEATED_DISTANCE) * spread
        if self.kind == "temperature":
            needed = np.maximum(needed, _LEAST_DEGREES)
        is_natural = self._is_natural(ends)
        is_far = (distance > needed) & ~(is_natural & ~(is_rain & is_customary))
        # An amount is never negative, however large its range.
        is_negative = (
            (lows < -_PACKING_ERROR * most * (lows > -1)) & (least >= 0) & (self.kind != "temperature")
        )
        is_negative &= is_rain | is_customary[0] | ((lows <= -1) & has_decimals)
        is_far[0] |= is_negative
        needed[0] = np.where(is_negative, -lows, needed[0])

        fewest = np.where(is_customary | (distance > _TWICE_DISTANCE * spread), 2, 3)
        # Once is enough for a mark that no count would hit by chance.
        fewest[is_customary & (~np.isin(ends, [99, 255]) | (has_decimals & (not is_rain)))] = 1
        fewest[is_natural & ~(ends > _WETTEST_FACTOR * most)] = 3
        fewest[0, is_negative] = 1 if is_rain else fewest[0, is_negative].clip(max=2)

        is_mark = is_customary & (np.abs(ends) > 90) & np.isnan(spread) & ~is_natural  # nothing else is there
        is_mark |= _is_among(ends, np.sort(self.flags)) if self.flags else False
        for side, column in np.argwhere(is_far & ~is_mark):
            values, end = columns[:, column], ends[side, column]
            if np.count_nonzero(values == values.dtype.type(end)) >= fewest[side, column]:
                near = values[np.abs(values - end) < needed[side, column]].astype(float)
                is_mark[side, column] = _is_among(near[near != end], _CUSTOMARY).all() and (
                    is_customary[side, column] or len(np.unique(sample[:, column])) > _FEWEST_DISTINCT
                )
        return is_mark

    def _is_natural(self, ends: np.ndarray) -> np.ndarray:
        """Extremes that are real however far out they lie: a drought, a flood or an ice edge."""
        if self.kind == "precipitation":
            return (ends >= 0) & (ends <= _WETTEST_MM)
        is_share = is_fraction(*ends) & (self.kind in ("share", "other"))
        return is_share & (np.isin(ends, [0, 1, 100]) | (self.kind == "share"))

    def _strays(self, columns: np.ndarray, ends: np.ndarray) -> np.ndarray | None:
        """Where a few steps lie outside all that the rest of their series allows, if any do."""
        if self.series_axis is None or self.kind not in ("temperature", "pressure", "precipitation"):
            return None
        sample = np.sort(columns[_sampled(len(columns), _SAMPLE)], axis=0).astype(float)
        rows = np.outer([_STRAY_SHARE, 1 - _STRAY_SHARE], (~np.isnan(sample)).sum(axis=0) - 1)
        low, high = np.take_along_axis(sample, rows.round().astype(int), axis=0)
        if self.kind == "temperature":
            margin = np.maximum(_STRAY_DEGREES, 1.25 * (high - low))
            low, high = low - margin, high + margin
        elif self.kind == "pressure":
            low, high = np.where(high < 2 * low, [low / _STRAY_FACTOR, high * _STRAY_FACTOR], np.nan)
        else:
            low, high = np.where((low >= 0) & (high > 0), -0.01 * high, np.nan), np.inf
        return (columns < low) | (columns > high) if ((ends[0] < low) | (ends[1] > high)).any() else None

    def _note(self, *marks: str) -> None:
        if self.warns and (new := sorted(set(marks) - self.found)):
            warnings.warn(f"Taken for gaps: {', '.join(new)}.", stacklevel=2)
        self.found.update(marks)


ANYTHING = Possible()


def possible_values(
    data: xr.DataArray,
    map_axes: tuple[int, ...] = (),
    is_annual: bool = True,
    series_axis: int | None = None,
    is_wide: bool = False,
) -> Possible:
    """The screen for a field, by its quantity, its `valid_range` and its flags.

    `is_wide`: whether a map spans so much, in space and time, that it must rain somewhere.
    """
    quantity = identify_quantity(data)
    units, kind, _ = parse_units(quantity.units)
    low, high = -_LARGEST, _LARGEST
    if kind == "temperature":
        low, high = _SURFACE_TEMPERATURE if quantity.name == SURFACE_TEMPERATURE else _ANY_TEMPERATURE
        low = min(low, _COLDEST_FAHRENHEIT) if units == "degF" else low
    elif kind != "pressure":
        kind = "share" if units.lower() in SHARE_UNITS else "other"
        kind = "precipitation" if quantity.name == "precipitation" else kind
    least, most = valid_range(data)
    is_never_zero = quantity.name == SURFACE_TEMPERATURE and units != "degF"
    map_axes = map_axes if is_never_zero or (is_wide and kind == "precipitation") else ()
    return Possible(
        max(low, least),
        min(high, most),
        kind,
        _flags(data) + _declared_marks(data),
        series_axis,
        map_axes,
        zero_is_blank=bool(map_axes) and not is_annual,
        warns=data.chunks is not None,
    )


def zero_run_start(months: np.ndarray, slots: np.ndarray, kind: str | None) -> np.ndarray:
    """The slot where each monthly series starts a run of zeros that its seasons cannot explain, or NaN.

    The run's chance is the product of how often each of its calendar months is zero. Rain and temperature
    forget the month before. A river does not, so it must be dry for a year, and never near it otherwise.
    """
    series = months.reshape(len(months), -1)
    zero, starts = series == 0, np.full(series.shape[1], np.nan, np.float32)
    for column in np.flatnonzero(zero.sum(axis=0) > 2):
        own, is_zero = series[:, column], zero[:, column]
        others, is_memoryless = own[np.abs(own) > 0], kind in ("precipitation", "temperature")
        if len(np.unique(others[:_SAMPLE])) <= _FEWEST_DISTINCT:
            continue
        if not is_memoryless and (
            others.min() < _NEAR_ZERO * np.median(others) or is_fraction(others.min(), others.max())
        ):
            continue
        shares = np.bincount(slots % 12, is_zero) / np.bincount(slots % 12, ~np.isnan(own)).clip(1)
        runs = np.cumsum(~is_zero)[is_zero]
        chances = np.exp(np.bincount(runs, np.log(shares[slots[is_zero] % 12])))
        limits = np.full(len(chances), _CHANCE_OF_ZEROS)
        if own[~np.isnan(own)][-1] == 0:
            limits[-1] = _CHANCE_OF_LAST_ZEROS
        is_odd = (chances < limits) & (is_memoryless | (np.bincount(runs) >= 12))
        if is_odd.any():
            starts[column] = slots[is_zero][is_odd[runs].argmax()]
    return starts.reshape(months.shape[1:])


def is_fraction(lows: np.ndarray, highs: np.ndarray) -> np.ndarray:
    """Whether values with these extremes may be shares of 1 or of 100, which do jump to their limits."""
    return (lows > -1e-3) & (((highs > 0.5) & (highs < 1.001)) | ((highs > 50) & (highs < 100.001)))


def _declared_marks(data: xr.DataArray) -> tuple[float, ...]:
    """Fill values under names that xarray ignores, or given as text. Zero may be a writer's default."""
    given = [data.attrs.get(key) for key in ("nodata", "fill_value", "FillValue", "missing")]
    given += [text] if isinstance(text := data.encoding.get("missing_value"), str) else []
    marks = pd.to_numeric([each for each in given if np.isscalar(each)], errors="coerce")
    return tuple(float(mark) for mark in marks if 0 < abs(mark) < _LARGEST)


def _flags(data: xr.DataArray) -> tuple[float, ...]:
    """The unpacked values of the flags that a measured variable holds beside its data."""
    if not {"flag_values", "flag_meanings"} <= data.attrs.keys():
        return ()
    flags, encoding = np.atleast_1d(data.attrs["flag_values"]), data.encoding
    if flags.dtype.kind not in "fiu" or np.isin(flags, [0, 1]).any():  # the variable is itself categories
        return ()
    if "dtype" in encoding:
        return tuple(flags * float(encoding.get("scale_factor", 1)) + float(encoding.get("add_offset", 0)))
    # `.where()` loses the packing. It is a power of ten, or makes a byte's 250 steps a fraction.
    scales = [*10.0 ** -np.arange(5), 1 / 250, 100 / 250]
    return tuple(np.outer(scales, flags).ravel())


def _is_among(values: np.ndarray, marks: np.ndarray) -> np.ndarray:
    """Whether values equal any of the sorted marks, to the precision of float32."""
    nearest = marks[np.searchsorted((marks[1:] + marks[:-1]) / 2, values)]
    return np.abs(values - nearest) <= 2e-7 * np.abs(nearest)


@lru_cache(maxsize=64)
def _sampled(count: int, size: int) -> np.ndarray | slice:
    """Random rows, since a stride could fall in one season."""
    return slice(None) if count <= size else np.random.default_rng(0).integers(count, size=size)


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
