"""A record made ready for an estimator, and an account of how it was read."""

import math
import warnings
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import xarray as xr

from xforced import methods
from xforced.decomposition.screening import MIN_YEARS, Screen
from xforced.errors import InputError
from xforced.fields import Field, Quantity, TimeAxis, anomalies, conversion_factor
from xforced.fields.field import read_record, with_stated
from xforced.fields.flat import Operand, apply_flat
from xforced.fields.time.selection import select
from xforced.fields.time.steps import MONTH, SeasonLike, TimeStep
from xforced.fields.values.possible import SHARE_UNITS
from xforced.fields.values.quantity import SURFACE_TEMPERATURE
from xforced.fields.values.units import parse_units, per

MAX_YEARS = 5000
MAX_VALUES = 1_200_000_000
"""The most values in one record of the result: a monthly 0.25° field of 96 years."""

_SCANNED_VALUES = 2**26  # what `describe` reads unasked: about a second's worth
_UNREAD = "not yet known, as the values have not been read"


@dataclass(frozen=True, eq=False)
class Reading:
    """A field with the time step of its result, and the dimension of any members that are pooled.

    Only the anomalies read values, so what can be refused from the labels is refused at once.
    """

    field: Field
    step: TimeStep
    pooled: Sequence[Hashable] = ()

    @cached_property
    def stepped(self) -> Field:
        """The anomalies at the result's time step."""
        return anomalies(self.field, step=self.step)

    @cached_property
    def annual(self) -> Field:
        """The anomalies that an estimator is given: a value a year."""
        return anomalies(self.field, per_month=True) if self.step == MONTH else self.stepped

    @cached_property
    def time(self) -> TimeAxis:
        """The input's time axis."""
        return self.field.require_time()

    @cached_property
    def years(self) -> np.ndarray:
        """Every year of the result."""
        return select(self.time, self.field.own_step(self.step)).years

    @cached_property
    def quantity(self) -> Quantity:
        """What the annual anomalies hold. A total of precipitation has the units of a rate."""
        quantity = self.field.quantity
        if quantity.name != "precipitation" or parse_units(quantity.units)[1] != "length":
            return quantity
        if not self.field.is_total:
            return quantity._replace(name="extreme precipitation")
        return quantity._replace(units=per(quantity.units, "month", self.step.length // self.step.per_year))

    @cached_property
    def screen(self) -> Screen:
        """The check of the annual values."""
        field, grid, quantity = self.field, self.field.grid, self.quantity
        is_temperature, is_rain = quantity.name == SURFACE_TEMPERATURE, quantity.name == "precipitation"
        is_assumed = is_rain and field.is_total and "sum" not in str(field.data.attrs.get("cell_methods"))
        is_assumed = is_assumed and self.time.step != "day" and not self.step.is_season
        return Screen(
            self.years,
            grid,
            math.prod(field.data.sizes[dim] for dim in field.record_dims),
            is_annual=self.time.step == "year",
            kelvins=conversion_factor(quantity.units, "K") if is_temperature else None,
            is_precipitation=is_rain,
            may_be_share=not is_rain and quantity.units.lower() in ("", *SHARE_UNITS),
            millimetres=conversion_factor(quantity.units, "mm/year") if is_assumed else None,
            places=_names(field.data, grid.dims).values.ravel() if grid.kind == "stations" else None,
        )

    def operands(self) -> dict[str, Operand]:
        """The annual anomalies, and what the screen needs beside them."""
        annual, pooled = self.annual, list(self.pooled)
        operands = {
            "records": Operand(annual.data.variable, [*pooled, self.time.dim]),
            "names": Operand(_names(annual.data, annual.record_dims), pooled, gridded=False),
        }
        return operands | {name: Operand(clue, pooled) for name, clue in annual.clues.items()}

    def require_usable(self) -> None:
        """Refuse a record that is empty, too large or too short."""
        data = self.field.data
        if data.size == 0:
            raise InputError(f"The field is empty, with sizes {dict(data.sizes)}. Check the selection.")
        span = int(np.ptp(self.time.years)) + 1
        if span > MAX_YEARS:
            raise InputError(f"The record spans {span:,} years, and the limit is {MAX_YEARS:,}. Split it up.")
        values = span * self.step.per_year * self.field.grid.size
        values *= math.prod(data.sizes[dim] for dim in self.pooled)
        if values > MAX_VALUES:
            raise InputError(
                f"One {'ensemble' if self.pooled else 'record'} of the result would hold {values:,} values, "
                f"and the limit is {MAX_VALUES:,}. Move it to a coarser grid with .forced.regrid(), or use "
                "fewer years."
            )
        years = self.years if self.step.is_season else np.intersect1d(self.time.years, self.years)
        if years.size < MIN_YEARS:
            raise InputError(
                f"The record is too short, with {years.size} whole years ({years[0]}-{years[-1]}). Telling "
                f"forced change from variability takes at least {MIN_YEARS} years. Add the rest of its run."
            )

    def facts(self, is_read: bool) -> dict[str, str]:
        """How the record is read. `is_read`: whether its values have been through the screens."""
        return {
            "quantity": _quantity_fact(self.field),
            "grid": _grid_fact(self.field),
            "time": self._time_fact(),
            "dropped": self._dropped_fact(),
            "masked": self._masked_fact() if is_read else _UNREAD,
        }

    def _time_fact(self) -> str:
        time, step = self.time, self.step
        given = {"year": "annual", "month": "monthly", "other": "seasonal"}.get(time.step)
        given = given or f"{24 * time.days[0]:.0f}-hourly".replace("24-hourly", "daily")
        made = {"year": "annual", "month": "monthly"}.get(step.name, step.name)
        return (
            f"{len(time.positions)} {given} steps, {time.calendar} calendar, read as {made} "
            f"{'totals' if self.field.is_total else 'means'} for {self.years[0]}-{self.years[-1]}"
        )

    def _dropped_fact(self) -> str:
        time, step = self.time, self.field.own_step(self.step)
        unused = np.ones(len(time.positions), bool)
        unused[select(time, step).steps] = False
        if time.step != "year":
            unused &= step.holds(time.slots) & (time.step != "other")
        years = np.unique((time.slots[unused] + step.shift * (time.step != "year")) // 12)
        return f"{' and '.join(map(str, years))} (incomplete)" if years.size else "nothing"

    def _masked_fact(self) -> str:
        marks = sorted(self.annual.marks)
        gaps = [f"Taken for gaps: {', '.join(marks)}."] if marks else []
        return " ".join(gaps + self.screen.notes) or "nothing"


class Description(dict[str, str]):
    """Facts by name, which print a line each."""

    def __repr__(self) -> str:
        return "\n".join(f"{name + ':':<10}{fact}" for name, fact in self.items())


def describe(
    obj: xr.DataArray | xr.Dataset,
    variable: Hashable | None = None,
    freq: str = "year",
    season: SeasonLike | None = None,
    units: str | None = None,
    stamps: str | None = None,
    scan: bool | None = None,
) -> Description:
    """Say how `decompose` would read a record, and which prior it would use.

    Args:
        obj: The record.
        variable: Its name, if the Dataset holds several fields.
        freq: As for `decompose`: "year" or "month".
        season: Likewise, such as "DJF".
        units: Likewise: the units, if the attribute is absent or leaves a doubt.
        stamps: Likewise: "start" or "end".
        scan: Whether to read the values, to learn what would be masked. By default they are read unless
            they are in dask or number over 67 million.

    Returns:
        A dict that prints a line each for `quantity`, `grid`, `time`, `dropped`, `masked` and `prior`. If
        `decompose` would refuse the record, `refused` takes the place of what could not be learnt.

    Raises:
        InputError: If the variable or its axes cannot be identified.

    Examples:
        >>> import xforced
        >>> xforced.tutorial.ensemble(members=1).tas.forced.describe()["quantity"]
        'surface temperature, in K (tas)'
    """
    field = read_record(with_stated(obj, variable, units, stamps), variable)
    reading = Reading(field, TimeStep.of(freq, season))
    scan = field.data.chunks is None and field.data.size <= _SCANNED_VALUES if scan is None else scan
    facts = Description(quantity=_quantity_fact(field), grid=_grid_fact(field))
    try:
        facts |= reading.facts(is_read=False)
        reading.require_usable()
        if scan:
            facts["masked"] = _scanned(reading)
        attrs = methods.build("unet", methods.Setting(reading.years, field.grid, reading.quantity)).attrs
        facts["prior"] = attrs.get("prior") or attrs.get("model_name", "none")
    except InputError as error:
        facts.pop("masked", None)
        facts["refused"] = str(error)
    return facts


def _scanned(reading: Reading) -> str:
    """Put the values through the screens, and say what those found."""

    def screen(*arrays: np.ndarray) -> np.ndarray:
        return reading.screen(**dict(zip(operands, arrays, strict=True))).sum(axis=1)

    with warnings.catch_warnings(action="ignore", category=UserWarning):
        operands, dims = reading.operands(), reading.field.grid.dims
        batch = max(1, _SCANNED_VALUES // (reading.years.size * reading.field.grid.size))
        # The screens keep their notes in this process.
        apply_flat(screen, list(operands.values()), [{}], dims, batch)[0].compute(scheduler="threads")
    return reading.facts(is_read=True)["masked"]


def _quantity_fact(field: Field) -> str:
    quantity, name = field.quantity, field.data.name
    stated = field.data.attrs.keys() & {"units", "unit"}
    units = f"in {quantity.units}{'' if stated else ' (assumed)'}" if quantity.units else "with no units"
    return f"{quantity.name.replace('_', ' ')}, {units}" + (f" ({name})" if name else "")


def _grid_fact(field: Field) -> str:
    grid = field.grid
    if grid.kind == "series":
        place = f"at {grid.lat[0]:g}°N, {grid.lon[0]:g}°E" if np.isfinite(grid.lat[0]) else "with no position"
        fact = f"a series {place}"
    elif grid.kind == "stations":
        fact = f"{grid.size} stations, which count alike in a mean"
    elif grid.kind == "zonal":
        fact = f"zonal means in {grid.size} bands"
    else:
        fact = f"{grid.kind}, {' x '.join(map(str, grid.shape))} cells, {grid.coverage:.0%} of the globe"
    others = " and ".join(f"{dim} ({field.data.sizes[dim]})" for dim in field.record_dims)
    return f"{fact}; a record for each {others}" if others else fact


def _names(data: xr.DataArray, dims: Sequence[Hashable]) -> xr.Variable:
    """Such as "station=S037" for each place along `dims`. Text labels go before numbers."""
    names = xr.Variable((), "")
    for dim in dims:
        texts = (v for v in data.coords.values() if v.dims == (dim,) and v.dtype.kind in "OSUT")
        labels = np.asarray(next(texts, data[dim]).values)
        text = np.strings.decode(labels, errors="replace") if labels.dtype.kind == "S" else labels.tolist()
        names = xr.apply_ufunc(np.strings.add, names, xr.Variable([dim], [f" {dim}={each}" for each in text]))
    return names
