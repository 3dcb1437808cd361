"""Annual, seasonal and monthly anomalies of a labelled field."""

import warnings
from collections.abc import Hashable
from typing import Any

import numpy as np
import xarray as xr

from xforced.errors import InputError
from xforced.fields.field import Field, read_field
from xforced.fields.metadata import coords_without, inherited, with_history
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
from xforced.fields.time.steps import YEAR, SeasonLike, TimeStep
from xforced.fields.time.timeaxis import TimeAxis
from xforced.fields.values.possible import Possible, possible_values
from xforced.fields.values.units import is_temperature
from xforced.results import SEASON_ATTR

_HAVE_ANOMALY_NAMES = ("air_temperature", "surface_temperature", "sea_water_temperature", "air_pressure")


def anomaly(
    obj: xr.DataArray | xr.Dataset,
    reference_period: Period | None = None,
    freq: str = "year",
    variable: Hashable | None = None,
    season: SeasonLike | None = None,
) -> xr.DataArray:
    """Annual, seasonal or monthly means, less their mean over a reference period.

    Months are weighted by their length in the record's calendar, and part-years at its ends are dropped.
    A year or month with under 70% of its days is NaN. Dask input stays lazy.

    Args:
        obj: An annual, monthly, daily or sub-daily field, or a Dataset that holds it and its bounds.
        reference_period: The years that anomalies are measured from. None means the whole record.
            A cell with no data in those years is NaN throughout.
        freq: "year", or "month" for departures from each calendar month's mean.
        variable: The field's name, if the Dataset holds several.
        season: A run of months to average each year, such as "DJF", "JJAS" or [11, 12, 1]. It takes the
            year of its last month, and one that the record does not span is dropped. The record may be
            seasonal means already.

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
    return anomalies(
        read_field(obj, variable, gridded=False), reference_period, TimeStep.of(freq, season)
    ).data


def anomalies(field: Field, reference_period: Period | None = None, step: TimeStep = YEAR) -> Field:
    """What `anomaly` does, on a field whose axes are already identified."""
    time = field.time
    if time is None:
        raise InputError(
            f"No time axis can be identified among the dimensions {field.data.dims}. Pass a time series, "
            "with dates or years as a coordinate named 'time' or marked axis='T'."
        )
    # Anomalies of a season keep its name, and are then simply a value a year.
    is_done = time.step == "year" and field.data.attrs.get(SEASON_ATTR) == step.name
    step = YEAR if is_done else step
    chosen = select(time, step)
    years = chosen.years
    in_reference = reference_years(years, reference_period)

    data = field.data
    source = data.variable
    unread = on_disk(source)
    awkward = unread and (time.step == "day" or stored_as_series(source, time.dim))
    if awkward:
        data = data.copy(deep=False, data=chunk_as_stored(source, time.dim, field.grid.dims))
    if awkward or not unread:
        source = data.variable.transpose(time.dim, ...)
    possible = possible_values(data, source.get_axis_num(field.grid.dims), time.step not in ("month", "day"))
    values, rows = _means(source, time, chosen, step, possible)
    values = averaging.departures(
        values, rows, in_reference, step.per_year, zero_is_gap=bool(possible.map_axes)
    )

    if data.chunks:
        values = values.compute() if awkward else evenly_chunked(values)

    axis = time.resampled(years, step)
    dims = (time.dim, *(dim for dim in data.dims if dim != time.dim))
    attrs = _attrs(data, years[in_reference], step)
    result = xr.Variable(dims, values, attrs).transpose(*data.dims)
    if result.chunks is None:
        result.data = np.ascontiguousarray(result.data)
    coords = coords_without(data, [time.dim]).assign({time.dim: axis.labels})
    labelled = xr.DataArray(result, coords, name=data.name)
    return Field(labelled, field.grid, axis, field.bounds)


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
    source: xr.Variable, time: TimeAxis, chosen: Selection, step: TimeStep, possible: Possible
) -> tuple[Any, np.ndarray]:
    """Means at `step` with time first, and the place of each among all the steps of the chosen years."""
    years, used, slots = chosen
    in_order = (np.diff(used) == 1).all()
    source = source.isel({time.dim: slice(used[0], used[-1] + 1) if in_order else used})
    values: Any = _TimeFirst(source, time.dim, possible)
    if source.chunks:
        floats = source.data.astype(np.promote_types(source.dtype, np.float32))
        values = floats.map_blocks(possible, meta=empty_like(floats))
    if time.step == "day":
        needed = averaging.MIN_COVERAGE * month_lengths(slots - step.shift, time.calendar) / time.days[0]
        values, slots = averaging.monthly_means(values, slots, needed), np.unique(slots)
    if step.per_year > 1:
        return values, slots - 12 * years[0]
    present = np.unique(slots // 12)
    if time.step in ("month", "day"):
        months = 12 * present[:, None] + np.arange(12) - step.shift
        threads = 1 if source.chunks or on_disk(source) else useful_threads(source.nbytes)
        values = averaging.annual_means(
            values, slots, month_lengths(months, time.calendar) * step.holds(months), threads
        )
    return values, present - years[0]


class _TimeFirst:
    """Slices of a variable, with time first. Transposing one on disk first would slow every read."""

    def __init__(self, variable: xr.Variable, dim: str, possible: Possible) -> None:
        self.variable, self.dim, self.possible, self.dtype = variable, dim, possible, variable.dtype
        self.shape = (variable.sizes[dim], *(size for name, size in variable.sizes.items() if name != dim))

    def __getitem__(self, steps: slice) -> np.ndarray:
        values = self.possible(self.variable[{self.dim: steps}].values)
        return np.moveaxis(values, self.variable.get_axis_num(self.dim), 0)

    def __array__(self, dtype: Any = None, copy: Any = None) -> np.ndarray:
        return np.asarray(self[:], dtype)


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
