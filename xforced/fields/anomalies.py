"""Annual, seasonal and monthly anomalies of a labelled field."""

import warnings
from collections.abc import Callable, Hashable
from functools import partial
from typing import Any

import numpy as np
import xarray as xr
lazy import dask

from xforced.errors import InputError
from xforced.fields.field import Field, read_field, with_stated
from xforced.fields.metadata import cell_methods, coords_without, inherited, with_history
from xforced.fields.storage import (
    chunk_as_stored,
    empty_like,
    evenly_chunked,
    on_disk,
    stored_as_series,
    useful_threads,
)
from xforced.fields.time import averaging
from xforced.fields.time.dates import month_lengths
from xforced.fields.time.periods import Period, period_ends
from xforced.fields.time.selection import Selection, select
from xforced.fields.time.steps import MONTH, YEAR, SeasonLike, TimeStep
from xforced.fields.time.timeaxis import TimeAxis
from xforced.fields.values.possible import Possible, possible_values, zero_run_start
from xforced.fields.values.quantity import SURFACE_TEMPERATURE
from xforced.fields.values.units import is_per_month, is_temperature, per
from xforced.results import SEASON_ATTR

_READ_AT_ONCE = 2**22  # values; a larger record is read a year at a time
_FEWEST_IN_A_MAP = 100  # cells; fewer show too little of a record's spread in one year
_WIDE = 0.25  # of the globe; arbitrary
_FEWEST_TO_ACCUMULATE = 12  # steps
_HAVE_ANOMALY_NAMES = ("air_temperature", "surface_temperature", "sea_water_temperature", "air_pressure")


def anomaly(
    obj: xr.DataArray | xr.Dataset,
    reference_period: Period | None = None,
    freq: str = "year",
    variable: Hashable | None = None,
    season: SeasonLike | None = None,
    units: str | None = None,
    stamps: str | None = None,
) -> xr.DataArray:
    """Annual, seasonal or monthly means, less their mean over a reference period.

    Months are weighted by their length in the record's calendar, and part-years at its ends are dropped.
    A year or month with under 70% of its days is NaN. Totals, such as rain in mm, are summed.
    Dask input stays lazy.

    Args:
        obj: An annual, monthly, daily or sub-daily field, or a Dataset that holds it and its bounds.
        reference_period: The years that anomalies are measured from. None means the whole record.
            A cell with no data in those years is NaN throughout.
        freq: "year", or "month" for departures from each calendar month's mean.
        variable: The field's name, if the Dataset holds several.
        season: A run of months to average each year, such as "DJF", "JJAS" or [11, 12, 1]. It takes the
            year of its last month, and one that the record does not span is dropped. The record may be
            seasonal means already.
        units: The record's units, such as "mm/day", if its attribute is absent or leaves a doubt.
        stamps: "start" or "end": which edge of its step each date marks, if there are no bounds to say.

    Returns:
        Float32 anomalies on the input's grid and dimensions, for every year from the first to the last.

    Raises:
        InputError: If the axes cannot be read, steps are repeated, or the record has no whole year.

    Examples:
        >>> import xforced
        >>> tas = xforced.tutorial.ensemble(members=1).tas.squeeze()
        >>> tas.forced.anomaly(reference_period=(1961, 1990)).attrs["reference_period"]
        '1961-1990'
    """
    field = read_field(with_stated(obj, variable, units, stamps), variable, gridded=False)
    result = anomalies(field, reference_period, TimeStep.of(freq, season))
    if result.marks:
        result.data.attrs = with_history(
            result.data.attrs, f"took {', '.join(sorted(result.marks))} for gaps"
        )
    return result.data


def anomalies(
    field: Field, reference_period: Period | None = None, step: TimeStep = YEAR, per_month: bool = False
) -> Field:
    """What `anomaly` does, on a field whose axes are identified. `per_month` gives totals as a month's."""
    time, step = field.require_time(), field.own_step(step)
    chosen = select(time, step)
    in_reference = reference_years(chosen.years, reference_period)
    per_month = per_month or step == MONTH

    data, possible = _screened_source(field)
    values, rows, clues = _means(data.variable, field, chosen, step, possible)
    values = values[:] if isinstance(values, _TimeFirst) else values
    if field.is_total and time.step in ("month", "day"):
        time.require_even()
        counts = _steps_in_each(time, chosen.years, step)[rows] / (12 if per_month and step == YEAR else 1)
        values = values * counts.astype(np.float32).reshape(-1, *[1] * (data.ndim - 1))
    needs_level = step != MONTH and field.quantity.name != SURFACE_TEMPERATURE
    clues |= {"highest": averaging.over_time(np.fmax.reduce, values)} if needs_level else {}
    zero_is_gap = bool(possible.map_axes) and possible.kind == "temperature"
    values = averaging.departures(values, rows, in_reference, step.per_year, zero_is_gap)
    if field.data.chunks:
        values = evenly_chunked(values)
    elif data.chunks:
        values, clues = dask.compute(values, clues)

    axis = time.resampled(chosen.years, step)
    dims = (time.dim, *(dim for dim in data.dims if dim != time.dim))
    attrs = _attrs(data, chosen.years[in_reference], step)
    if field.is_total:
        attrs["cell_methods"] = cell_methods(attrs, time.dim, "mean" if per_month else "sum")
        # As a rate, a month's total cannot be mistaken in a later mean over months.
        attrs |= {"units": per(attrs.get("units", ""), "month")} if per_month else {}
    result = xr.Variable(dims, values, attrs).transpose(*field.data.dims)
    if result.chunks is None:
        result.data = np.ascontiguousarray(result.data)
    coords = coords_without(data, [time.dim]).assign({time.dim: axis.labels})
    labelled = xr.DataArray(result, coords, name=data.name)
    clues = {name: xr.Variable(dims[1:], each) for name, each in clues.items()}
    return Field(labelled, field.grid, axis, field.bounds, clues, possible.found)


def _screened_source(field: Field) -> tuple[xr.DataArray, Possible]:
    """The values in the form that is quickest to read, and the screen to put each piece of them through."""
    data, time, grid = field.data, field.require_time(), field.grid
    is_series = grid.kind in ("series", "stations") or grid.size < _FEWEST_IN_A_MAP
    unread = on_disk(data.variable)
    if unread and data.size <= _READ_AT_ONCE:
        data, unread = data.copy(deep=False, data=data.variable[...].values), False
    if unread and (is_series or time.step == "day" or stored_as_series(data.variable, time.dim)):
        data, unread = data.copy(deep=False, data=chunk_as_stored(data.variable, time.dim, grid.dims)), False
    if not unread:
        data = data.transpose(time.dim, ..., transpose_coords=False)
    if is_series and data.chunks and len(data.chunks[0]) > 1:
        data = data.chunk(dict.fromkeys(data.dims, "auto") | {time.dim: -1})
    map_axes = data.variable.get_axis_num(grid.dims) if grid.kind != "stations" else ()
    possible = possible_values(
        field.data,
        map_axes,
        time.step not in ("month", "day"),
        0 if is_series else None,
        is_wide=time.step == "month" and grid.rectilinear and grid.coverage > _WIDE,
    )
    return data, possible


def reference_years(years: np.ndarray, reference_period: Period | None) -> np.ndarray:
    """Which of `years` lie in a period given as a pair or slice of years or dates, both ends included."""
    if reference_period is None:
        return np.ones(years.size, bool)
    first, last = period_ends(reference_period, (int(years.min()), int(years.max())), "reference_period")
    inside = (years >= first) & (years <= last)
    span = f"the record, which covers {years.min()}-{years.max()}"
    if not inside.any():
        raise InputError(
            f"The reference period {first}-{last} has no year in {span}. Choose years within it."
        )
    if first < years.min() or last > years.max():
        warnings.warn(f"The reference period {first}-{last} is cut to {span}.", stacklevel=2)
    return inside


def _means(
    source: xr.Variable, field: Field, chosen: Selection, step: TimeStep, possible: Possible
) -> tuple[Any, np.ndarray, dict[str, Any]]:
    """Means at `step` with time first, their places among the chosen years' steps, and `Field.clues`."""
    time, (years, used, slots) = field.require_time(), chosen
    in_order = (np.diff(used) == 1).all()
    source = source.isel({time.dim: slice(used[0], used[-1] + 1) if in_order else used})
    may_accumulate = time.step in ("month", "day") and not step.is_season and _may_accumulate(field)
    screen = partial(_screen, possible, may_accumulate)
    values: Any = _TimeFirst(source, time.dim, screen)
    if source.chunks:
        floats = source.data.astype(np.promote_types(source.dtype, np.float32))
        if may_accumulate and possible.series_axis is None:
            floats = averaging.rechunk_whole(floats, slots if time.step == "day" else slots // 12)[0]
        values = floats.map_blocks(screen, meta=empty_like(floats))
    elif possible.series_axis is not None or source.size <= _READ_AT_ONCE:
        values = values[:]
    if time.step == "day":
        needed = averaging.MIN_COVERAGE * month_lengths(slots - step.shift, time.calendar) / time.days[0]
        values, slots = averaging.monthly_means(values, slots, needed), np.unique(slots)
    clues = {}
    if possible.series_axis is not None and time.step in ("month", "day") and possible.kind != "share":
        start = partial(zero_run_start, slots=slots - step.shift, kind=possible.kind)
        clues["zeros_from"] = averaging.over_time(start, values)
        if field.quantity.name == SURFACE_TEMPERATURE:
            clues["extent"] = averaging.over_time(_extent, values)
    if step.per_year > 1:
        return values, slots - 12 * years[0], clues
    present = np.unique(slots // 12)
    if time.step in ("month", "day"):
        months = 12 * present[:, None] + np.arange(12) - step.shift
        threads = 1 if source.chunks or on_disk(source) else useful_threads(source.nbytes)
        # A month's total counts once, however long the month.
        is_sum = time.step == "month" and (field.is_total or is_per_month(field.data.attrs.get("units")))
        lengths = 1 if is_sum else month_lengths(months, time.calendar)
        values = averaging.annual_means(values, slots, lengths * step.holds(months), threads)
    return values, present - years[0], clues


def _extent(values: np.ndarray) -> np.ndarray:
    return np.fmax.reduce(values).astype(np.float32) - np.fmin.reduce(values)


def _steps_in_each(time: TimeAxis, years: np.ndarray, step: TimeStep) -> np.ndarray:
    """How many of the record's steps make up each of the result's."""
    months = 12 * years[:, None] + np.arange(12) - step.shift
    counts = (
        np.ones(months.shape) if time.step == "month" else month_lengths(months, time.calendar) / time.days[0]
    )
    return counts.ravel() if step == MONTH else (counts * step.holds(months)).sum(axis=1)


def _may_accumulate(field: Field) -> bool:
    labels = (str(field.data.attrs.get(key)) for key in ("GRIB_stepType", "long_name", "description"))
    return field.is_total or field.quantity == ("precipitation", "") or "accum" in " ".join(labels).lower()


def _screen(possible: Possible, may_accumulate: bool, values: np.ndarray, time_axis: int = 0) -> np.ndarray:
    """Mask the gaps, and refuse running totals, which rise far more often than they fall."""
    values = possible(values)
    if may_accumulate and values.shape[time_axis] >= _FEWEST_TO_ACCUMULATE:
        series = np.moveaxis(values, time_axis, 0).reshape(values.shape[time_axis], -1)
        changes = np.diff(series[:2000, :: 1 + series.shape[1] // 64].astype(float), axis=0)
        rises, falls = (changes > 0).sum(), (changes < 0).sum()
        # Four steps a day rise three times for each fall. A year of months may rise ten times by nature.
        if rises > max(200, (2.5 if len(changes) > 100 else 10.5) * falls):
            raise InputError(
                "The values accumulate, as ERA5-Land's do from each midnight: they are running totals. Keep "
                "only the last step of each accumulation, or take differences with .diff()."
            )
    return values


class _TimeFirst:
    """Slices of a variable, with time first. Transposing one on disk first would slow every read."""

    def __init__(self, variable: xr.Variable, dim: str, screen: Callable[..., np.ndarray]) -> None:
        self.variable, self.dim, self.screen, self.dtype = variable, dim, screen, variable.dtype
        self.shape = (variable.sizes[dim], *(size for name, size in variable.sizes.items() if name != dim))

    def __getitem__(self, steps: slice) -> np.ndarray:
        axis = self.variable.get_axis_num(self.dim)
        return np.moveaxis(self.screen(self.variable[{self.dim: steps}].values, axis), axis, 0)


def _attrs(data: xr.DataArray, reference: np.ndarray, step: TimeStep) -> dict[Any, Any]:
    attrs = inherited(data.attrs)
    standard_name = attrs.pop("standard_name", None)
    if standard_name in _HAVE_ANOMALY_NAMES or str(standard_name).endswith("_anomaly"):
        attrs["standard_name"] = f"{standard_name.removesuffix('_anomaly')}_anomaly"
    elif standard_name:
        attrs["anomaly_of"] = standard_name  # CF has no name for this anomaly
    label = str(attrs.get("long_name") or standard_name or data.name or "")
    attrs["long_name"] = label if "anomal" in label.lower() else f"{label} anomaly".strip()
    if is_temperature(attrs.get("units", "")):
        attrs["units_metadata"] = "temperature: difference"
    attrs["reference_period"] = f"{reference[0]}-{reference[-1]}"
    attrs |= {SEASON_ATTR: step.name} if step.is_season else {}
    return with_history(
        attrs, f"{step.name}{'' if step.is_season else 'ly'} anomalies from {attrs['reference_period']}"
    )
