"""Which year and month each step of a record belongs to."""

from collections.abc import Hashable
from dataclasses import dataclass
from datetime import timedelta
from typing import Literal

import numpy as np
import pandas as pd
import xarray as xr

from xforced.errors import InputError
from xforced.fields.axes import bounds_name, find_bounds, find_time, holds_dates
from xforced.fields.storage import load_labels
from xforced.fields.time import dates
from xforced.fields.time.steps import TimeStep

type Step = Literal["year", "month", "day", "other"]

_DAY = 1 / 30  # in months
_SHORTFALL = 0.5  # in months
STAMPED_AT = "stamped_at"
"""An attribute of a time coordinate that starts with "start" or "end"."""


@dataclass(frozen=True, eq=False)
class TimeAxis:
    """The steps of a record, in the order the data has them.

    Attributes:
        dim: The time dimension.
        step: "day" stands for anything finer than a month; "other" for seasons, decades or a lone step.
        positions: A moment inside each step, in months since the start of year 0.
        calendar: The CF calendar.
        labels: The input's own stamp for each step.
        stamps: Those as months since the start of year 0, if they are dates.
        edges: The steps' bounds (step, 2) likewise, if they are known.
        ambiguity: Why the stamps could be read in two ways, if they could. Averaging is then refused.
    """

    dim: str
    step: Step
    positions: np.ndarray
    calendar: str
    labels: xr.Variable
    stamps: np.ndarray | None = None
    edges: np.ndarray | None = None
    ambiguity: str = ""

    @property
    def slots(self) -> np.ndarray:
        """Each step's month, counted from January of year 0."""
        return np.floor(self.positions).astype(int)

    @property
    def years(self) -> np.ndarray:
        """Each step's year."""
        return self.slots // 12

    @property
    def months(self) -> np.ndarray | None:
        """Each step's month, from 1 to 12, or None if the steps are years."""
        return None if self.step == "year" else self.slots % 12 + 1

    @property
    def cut_short(self) -> np.ndarray:
        """Whether a step at either end has shorter bounds than the next, as `cdo yearmean` may leave."""
        short = np.zeros(len(self.positions), bool)
        if self.edges is not None and len(short) > 2:
            lengths, order = np.ptp(self.edges, axis=1), np.argsort(self.positions)
            short[order[[0, -1]]] = lengths[order[[0, -1]]] < lengths[order[[1, -2]]] - _SHORTFALL
        return short

    @property
    def days(self) -> np.ndarray:
        """Each step's length in days."""
        if self.step == "year":
            return dates.month_lengths(self.years[:, None] * 12 + np.arange(12), self.calendar).sum(axis=1)
        lengths = dates.month_lengths(self.slots, self.calendar)
        if self.step != "day":
            return lengths
        spacing, is_usual = self._spacing()
        return np.full(lengths.size, spacing[is_usual].mean())

    def _spacing(self) -> tuple[np.ndarray, np.ndarray]:
        """The days from each step to the next, and which are about usual, as dekads of 8 to 11 are."""
        positions = np.sort(self.positions)
        first = int(positions[0])
        days = dates.month_lengths(np.arange(first - 1, int(positions[-1]) + 1), self.calendar).cumsum()
        spacing = np.diff(np.interp(positions, first + np.arange(len(days)), days)).round(6)
        return spacing, abs(spacing / np.quantile(spacing, 0.5, method="lower") - 1) < 0.3

    def require_even(self) -> None:
        """Refuse steps too uneven to show what period a total is for."""
        if self.step == "day" and self._spacing()[1].mean() < 0.8:
            raise InputError(
                "The totals are unevenly spaced in time, so the steps between may be dry or unknown. Put "
                "them in with .resample(time='D').sum() if they are dry, or with .sum(min_count=1) if not."
            )

    def resampled(self, years: np.ndarray, step: TimeStep) -> TimeAxis:
        """An axis of all the steps of `years`, with this one's own labels where they serve.

        A season is stamped in its last month, whose year labels it.
        """
        span = 12 // step.per_year
        kind: Step = "year" if span == 12 else "month"
        periods = np.arange(years[0] * 12, years[-1] * 12 + 12, span) // span
        positions = (periods + 0.5) * span
        dated = holds_dates(self.labels)
        attrs = {k: v for k, v in self.labels.attrs.items() if k in ("standard_name", "long_name", "axis")}

        own = np.flatnonzero(np.isin(self.slots // span, periods))
        values = self.labels.values[own[np.argsort(self.positions[own])]]
        reusable = self.step == kind and own.size == periods.size and not step.is_season
        reusable = reusable and not self.labels.attrs.get(STAMPED_AT, "").startswith("end")
        if reusable and (not dated or np.array_equal(dates.date_positions(values) // span, periods)):
            if not dated and "units" in self.labels.attrs:
                attrs["units"] = self.labels.attrs["units"]
            if _on_the_first(xr.Variable(self.dim, values)):
                attrs[STAMPED_AT] = f"start of {kind}"
        elif not dated and kind == "year":
            values, attrs = periods, attrs | {"units": "year"}
        else:
            values = dates.dates_at(positions + (5.5 - step.shift) * step.is_season, self.calendar)
            if self.labels.dtype.kind == "M":
                values = np.array([date.isoformat() for date in values], self.labels.dtype)
        return TimeAxis(self.dim, kind, positions, self.calendar, xr.Variable(self.dim, values, attrs))


def decoded(ds: xr.Dataset, name: Hashable) -> tuple[xr.Variable, xr.Variable | None]:
    """A time coordinate and its bounds as dates where they have CF units, in their true calendar."""
    time = dates.plain_labels(ds.variables[name])
    edges = ds.variables.get(find_bounds(ds, name))
    if edges is not None and edges.ndim > 2:  # stacking members copies them
        edges = edges.isel({dim: 0 for dim in edges.dims[:-1] if dim not in time.dims})
    time, edges = _in_own_zone(time), None if edges is None else _in_own_zone(edges, time)
    attrs = time.attrs

    def numbers(variable: xr.Variable) -> np.ndarray:
        values = load_labels(variable)
        if not holds_dates(variable):
            return values
        encoding = {"units": attrs["units"], "calendar": "standard", "dtype": np.dtype(float)}
        return xr.coders.CFDatetimeCoder().encode(xr.Variable(variable.dims, values, None, encoding)).values

    if holds_dates(time):
        # With no calendar named, xarray has assumed the standard one and the dates may have drifted.
        attrs = time.encoding
        if "units" not in attrs or "calendar" in attrs or time.dtype.kind != "M":
            return time, edges
        calendar = dates.implied_calendar(numbers(time), attrs["units"])
        if calendar == "standard":
            return time, edges
    elif " since " in str(attrs.get("units", "")):
        calendar = attrs.get("calendar") or dates.implied_calendar(time.values, attrs["units"])
    else:
        return time, None

    def as_dates(variable: xr.Variable) -> xr.Variable:
        units = variable.attrs.get("units", attrs["units"])
        kept = {k: v for k, v in variable.attrs.items() if k not in ("units", "calendar")}
        return xr.Variable(variable.dims, dates.decode(numbers(variable), units, calendar), kept)

    if (
        edges is not None
        and not holds_dates(edges)
        and edges.attrs.get("units", attrs["units"]) == attrs["units"]
    ):
        # Bounds that were never written hold a fill value, far from any stamp.
        stamps, ends = numbers(time), numbers(edges)
        reach = np.ptp(stamps) if stamps.size > 1 else np.inf
        edges = edges if (abs(ends - np.median(stamps)) <= 2 * reach).all() else None
    return as_dates(time), None if edges is None else as_dates(edges)


def _in_own_zone(values: xr.Variable, time: xr.Variable | None = None) -> xr.Variable:
    """Decoding moves dates to UTC, which takes midnight on the 1st into the month before."""
    index = values.to_index() if isinstance(values, xr.IndexVariable) else None
    if isinstance(index, pd.DatetimeIndex) and index.tz:
        return xr.Variable(values.dims, index.tz_localize(None), values.attrs)
    minutes = dates.zone_minutes(str((values if time is None else time).encoding.get("units", "")))
    if not minutes or not holds_dates(values):
        return values
    ahead = np.timedelta64(minutes, "m") if values.dtype.kind == "M" else timedelta(minutes=minutes)
    return xr.Variable(values.dims, load_labels(values) + ahead, values.attrs)


def read_time(ds: xr.Dataset, name: Hashable) -> TimeAxis:
    """Interpret the coordinate `name`."""
    if name not in ds.coords or ds[name].size == 0:
        raise InputError(f"The dimension {name!r} has no dates. Assign dates or years to it as a coordinate.")
    if "valid_time" in ds.coords and ds["valid_time"].size > ds[name].size:
        raise InputError(
            f"Each step's date, valid_time, varies along {ds['valid_time'].dims}. Select one forecast step, "
            "so that years are cut by the dates that the values are for."
        )
    time, edges = decoded(ds, name)
    if holds_dates(time):
        positions, calendar = dates.date_positions(time.values), dates.calendar_of(time.values)
    else:
        positions, calendar = dates.number_positions(xr.DataArray(time, name=name)), "proleptic_gregorian"
    step, stamps_at = _step(positions), positions if holds_dates(time) else None

    bounds, ambiguity = _bounds(time, edges, positions), ""
    if bounds is not None:
        positions = _middles(bounds) if step == "year" else bounds.mean(axis=1)
        if positions.size == 1:
            step = "year" if np.ptp(bounds) > 10.5 else "month" if abs(np.ptp(bounds) - 1) < 0.1 else "other"
    elif step in ("month", "year") and (edge := _stamped_edge(ds.variables[name], positions, step, calendar)):
        positions = np.round(positions) + (-0.5 if edge == "end" else 0.5)
        if edge == "either":
            ambiguity = (
                f"The {step}s are stamped at their edge, and nothing shows whether that is their start or, "
                "as in CESM, their end. Give stamps='start' or stamps='end', or call this on the Dataset if "
                "it holds the time bounds."
            )
    if step == "year":
        positions = _years(positions) * 12 + 6
    axis = TimeAxis(str(time.dims[0]), step, positions, calendar, time, stamps_at, bounds, ambiguity)
    _refuse_repeats(axis)
    _refuse_mixed_steps(axis)
    return axis


def with_stamp_note(data: xr.DataArray, ds: xr.Dataset) -> xr.DataArray:
    """Note on the time coordinate what the bounds in `ds` say of it, as a DataArray cannot hold them."""
    name = find_time(data)
    if name not in data.coords or find_bounds(ds, name) is None:
        return data
    try:
        axis = read_time(ds, name)
    except InputError:
        return data  # raised again if the dates are ever needed
    if axis.ambiguity or axis.step not in ("month", "year") or not _on_the_first(axis.labels):
        return data
    edge = "end" if (dates.date_positions(axis.labels.values) > axis.positions).all() else "start"
    return data.assign_coords({name: data[name].assign_attrs({STAMPED_AT: f"{edge} of {axis.step}"})})


def _on_the_first(time: xr.Variable) -> bool:
    return holds_dates(time) and bool((dates.date_positions(time.values) % 1 < 0.1 * _DAY).all())


def spacing_of(time: xr.DataArray) -> Step:
    """The usual distance between the stamps of a decoded time coordinate."""
    dated = holds_dates(time.variable)
    return _step(dates.date_positions(time.values) if dated else dates.number_positions(time))


def _step(positions: np.ndarray) -> Step:
    positions = np.unique(positions)
    spacing = np.diff(positions)
    if spacing.size == 0:
        return "other"
    months = np.quantile(spacing, 0.5, method="lower")
    if months < 0.6 and spacing.sum() > 12:
        # Stamps that huddle in a month are not days, but copies of one step from differently stamped files.
        slots, counts = np.unique(np.floor(positions), return_counts=True)
        if counts.max() < max(3, 0.5 / months):
            return _step(slots)
    return "day" if months < 0.6 else "month" if months < 1.2 else "year" if 11 < months < 13 else "other"


def _years(positions: np.ndarray) -> np.ndarray:
    """The year of each annual step. Evenly spaced dates that drift across New Year are counted instead."""
    first = positions.min()
    if (np.abs(np.diff(np.sort(positions)) - 12) < 0.5).all():
        return first // 12 + np.round((positions - first) / 12)
    return positions // 12


def _middles(bounds: np.ndarray) -> np.ndarray:
    """The middle of each step, had one at either end not been cut short."""
    middles, lengths = bounds.mean(axis=1), np.ptp(bounds, axis=1)
    if len(order := np.argsort(middles)) > 2:
        ends, inner = order[[0, -1]], order[[1, -2]]
        middles[ends] += (lengths[inner] - lengths[ends]).clip(0) * (-0.5, 0.5)
    return middles


def _bounds(time: xr.Variable, edges: xr.Variable | None, positions: np.ndarray) -> np.ndarray | None:
    """The bounds as fractional months, unless relabelling or resampling has left them behind."""
    if edges is None or edges.ndim != 2 or edges.dtype.kind not in "MO":
        return None
    values = load_labels(edges.transpose(*time.dims, ...))
    if pd.isna(values).any():
        return None
    bounds = dates.date_positions(values)
    enclose = (bounds.min(axis=1) - _DAY <= positions) & (positions <= bounds.max(axis=1) + _DAY)
    return bounds if enclose.all() else None


def _stamped_edge(stamps: xr.Variable, positions: np.ndarray, step: Step, calendar: str) -> str:
    """Which edge of its step a stamp with no bounds marks: "start", "end", "either", or "" for neither.

    Stamps on the 1st start their steps unless something suggests that they end them: a run from February to
    January, bounds that we were not given, or a model's calendar. The run must then be whole years.
    """
    is_dated = holds_dates(stamps) or " since " in str(stamps.attrs.get("units", ""))
    stated, _, of_step = stamps.attrs.get(STAMPED_AT, "").partition(" of ")
    months, days = np.round(positions), (positions - np.round(positions)) / _DAY
    # A note outlives resampling.
    if stated and of_step in ("", step) and ((days > -0.6) & (days < 6)).all():
        return stated
    # A time zone, or a gauge read in the morning, moves the stamps by hours.
    span = (months.min() % 12 + 1, months.max() % 12 + 1)
    if step == "month" and is_dated and calendar in dates.GREGORIAN:
        if span == (1, 12) and ((days > -0.47) & (days < -0.02)).all():
            return "either"
        if span == (2, 1) and ((days > 0.1) & (days < 0.9)).all():
            return "either"
    if not (positions % 1 < (0.1 * _DAY if is_dated else 0.2)).all() or (step == "year" and not is_dated):
        return ""
    first, last = int(positions.min()) % 12 + 1, int(positions.max()) % 12 + 1
    has_bounds, is_model = bounds_name(stamps) is not None, calendar not in dates.GREGORIAN
    if step == "year":
        return "either" if has_bounds and is_model and first == 1 else "start"
    # Slicing by date makes end stamps run from January to December.
    stored = stamps.encoding.get("original_shape")
    is_sliced = has_bounds and stored not in (None, stamps.shape)
    if (first, last) == (2, 1):
        return "end" if (has_bounds or is_model) and not is_sliced else "either"
    if not (has_bounds or is_model):
        return "start"
    if has_bounds and is_model and stored != stamps.shape:
        return "either"
    if last == 1 and first != 1 and is_model:
        return "end"
    return "start" if (first == 1 and last != 1) or (last == 12 and first != 2) else "either"


def _refuse_mixed_steps(axis: TimeAxis) -> None:
    """Annual means among monthly ones, or monthly among daily, would pass for mostly gaps."""
    if axis.step not in ("month", "day"):
        return
    positions = np.sort(axis.positions)
    longer, months = ("year", 12) if axis.step == "month" else ("month", 1)
    spaced = np.abs(np.diff(positions) - months) < 0.1
    if (starts := np.flatnonzero(spaced[:-2] & spaced[1:-1] & spaced[2:])).size:
        raise InputError(
            f"The record has one step a {longer} from {positions[starts[0]] // 12:.0f}, and shorter steps "
            f"elsewhere. Average every piece to {longer}s before joining them."
        )


def _refuse_repeats(axis: TimeAxis) -> None:
    keys = axis.slots if axis.step in ("year", "month") else np.round(axis.positions, 6)
    unique, counts = np.unique(keys, return_counts=True)
    if counts.max() == 1:
        return
    if axis.stamps is not None and axis.step == "month":
        stamps = np.sort(axis.stamps)
        if 0 < np.diff(stamps)[np.diff(stamps // 1) == 0].max(initial=0) < 0.99 * _DAY * 30 / 31:
            raise InputError(
                "Each month has steps at several hours of one day, as in means by hour of day, or after a "
                f"merge of variables with other stamps. Join them with .resample({axis.dim}='MS').mean()."
            )
    width = {"year": 4, "month": 7}.get(axis.step, 13)
    repeated = unique[counts > 1]
    shown = repeated if repeated.size <= 6 else repeated[[0, -1]]
    names = [date.isoformat(" ")[:width] for date in dates.dates_at(shown + 1e-6, axis.calendar)]
    listing = (
        ", ".join(names) if repeated.size <= 6 else f"{repeated.size} steps from {names[0]} to {names[1]}"
    )
    raise InputError(
        f"Time steps are repeated: {listing}. If pieces of the record overlap, as historical and scenario "
        f"runs may, drop one copy, for instance with .drop_duplicates({axis.dim!r}). If members with "
        "different stamps were stacked, stack them with join='override'."
    )
