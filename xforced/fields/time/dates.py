"""Turn every way of writing time into one: months since the start of year 0, with a fraction."""

import re
from datetime import date

import numpy as np
import pandas as pd
import xarray as xr
lazy import cftime

from xforced.errors import InputError

GREGORIAN = ("standard", "proleptic_gregorian")
PRESENT = 1950
# Numbers with no units are years within CMIP's longest runs. Others may as well count months or days.
_BARE_YEARS = (850, 2500)
_ZONE = re.compile(r"(?<=\d\d:\d\d)(?::[\d.]+)? ?([+-])(\d\d?):?(\d\d)?$")
_LENGTHS = np.array([31, 28, 31, 30, 31, 30, 31, 31, 30, 31, 30, 31])
_CALENDARS = {
    "365_days": "noleap",
    "365": "noleap",
    "no_leap": "noleap",
    "360": "360_day",
    "360_days": "360_day",
}


def month_lengths(months: np.ndarray, calendar: str) -> np.ndarray:
    """The days in each month, counted from January of year 0."""
    if calendar == "360_day":
        return np.full(months.shape, 30)
    year, month = np.divmod(months, 12)
    leap = year % 4 == 0
    if calendar in ("noleap", "all_leap"):
        leap[:] = calendar == "all_leap"
    elif calendar != "julian":
        leap &= (year % 100 != 0) | (year % 400 == 0) | ((calendar == "standard") & (year < 1583))
    return _LENGTHS[month] + (leap & (month == 1))


def calendar_of(dates: np.ndarray) -> str:
    """The calendar of numpy or cftime dates."""
    return "proleptic_gregorian" if dates.dtype.kind == "M" else dates.flat[0].calendar


def date_positions(dates: np.ndarray) -> np.ndarray:
    """Numpy or cftime dates as fractional months."""
    if pd.isna(dates).any():
        raise InputError("Some steps have no date. Drop them, or repair the time coordinate.")
    if dates.dtype.kind == "M":
        first = dates.astype("datetime64[M]")
        month, day = first.astype(int) + 1970 * 12, (dates - first) / np.timedelta64(1, "D")
    else:
        month = np.array([12 * d.year + d.month - 1 for d in dates.flat])
        day = np.array([d.day - 1 + d.hour / 24 + d.minute / 1440 + d.second / 86400 for d in dates.flat])
    return (month + day / month_lengths(month, calendar_of(dates))).reshape(dates.shape)


def dates_at(positions: np.ndarray, calendar: str) -> np.ndarray:
    """Fractional months as cftime dates, to the hour."""
    months = np.floor(positions).astype(int)
    hours = np.floor((positions - months) * month_lengths(months, calendar) * 24 + 1e-3).astype(int)
    year_zero = bool(months.min() < 12) or None
    dates = [
        cftime.datetime(m // 12, m % 12 + 1, h // 24 + 1, h % 24, calendar=calendar, has_year_zero=year_zero)
        for m, h in zip(months.ravel().tolist(), hours.ravel().tolist(), strict=True)
    ]
    # Only cftime's per-calendar subclasses can index an xarray object.
    units = "hours since 2000-01-01"
    numbers = cftime.date2num(dates, units, calendar, has_year_zero=year_zero)
    return cftime.num2date(numbers, units, calendar, has_year_zero=year_zero).reshape(positions.shape)


def implied_calendar(numbers: np.ndarray, units: str) -> str:
    """The calendar of a file that names none: standard, unless all its years are 365 or 360 days long."""
    per_day = {"day": 1, "hou": 24, "min": 1440, "sec": 86400}.get(units.strip()[:3].lower(), np.nan)
    days = np.sort(numbers) / per_day
    for steps in (1, 12):
        for calendar, length in (("noleap", 365), ("360_day", 360)):
            if days.size > 8 * steps and np.allclose(days[steps:] - days[:-steps], length, atol=0.1, rtol=0):
                return calendar
    return "standard"


def zone_minutes(units: str) -> int:
    """How far the time zone of CF units is ahead of UTC."""
    zone = _ZONE.search(units.strip())
    return int(f"{zone[1]}1") * (60 * int(zone[2]) + int(zone[3] or 0)) if zone else 0


def decode(numbers: np.ndarray, units: str, calendar: str) -> np.ndarray:
    """Numbers in units of "<unit> since <date>" as cftime dates, in their own time zone."""

    units = _ZONE.sub("", units.strip())
    calendar = _CALENDARS.get(calendar.lower(), calendar.lower())
    unit, origin = (part.strip() for part in units.split(" since ", 1))
    # Old NCAR files count from month 0, day 0, by which they mean 1 January.
    origin = re.sub(r"^(\d+)-0+-0+\b", r"\1-01-01", origin)
    origin += "-01" * max(0, 2 - origin.count("-"))
    if not re.match(r"-?\d{1,4}-\d\d?-\d\d?(?!\d)", origin):
        raise InputError(f"The date in the time units {units!r} is not year-month-day. Write it so.")
    months = {"month": 1, "year": 12, "common_year": 12}.get(unit.lower().rstrip("s"))
    year_zero = bool(re.match(r"0+-", origin)) or None
    try:
        if months is None:
            return cftime.num2date(numbers, f"{unit} since {origin}", calendar, has_year_zero=year_zero)
        start = np.array([cftime.num2date(0, f"days since {origin}", calendar, has_year_zero=year_zero)])
        return dates_at(date_positions(start) + months * numbers.astype(float), calendar_of(start))
    except (ValueError, OverflowError) as error:
        raise InputError(
            f"Time in units {units!r} and calendar {calendar!r} cannot be read ({error}). "
            "Set CF units such as 'days since 1850-01-01' and a CF calendar."
        ) from error


def plain_labels(time: xr.Variable) -> xr.Variable:
    """pandas' periods, dates as objects or ISO text, and nullable numbers, as numpy's."""
    if time.dtype.kind in "fiuM" and isinstance(time.dtype, np.dtype) or not time.size:
        return time
    index = (time.astype(str) if time.dtype.kind == "S" else time).to_index()
    if isinstance(index[0], str) and index.str.fullmatch(r"\d{6}").all():  # yyyymm
        index = index.astype(int)
    if isinstance(index, pd.PeriodIndex):
        values = index.start_time + (index.end_time - index.start_time) / 2
        if index.freqstr.startswith("Y-"):  # a water year's start shows its months
            values = index.year if index.freqstr == "Y-DEC" else index.start_time
    elif pd.api.types.is_numeric_dtype(index):
        values = pd.Index(index.tolist())
    elif isinstance(index[0], str | date) and not isinstance(index, pd.DatetimeIndex):
        values = pd.to_datetime(index.astype(object), format="ISO8601", errors="coerce")
        if values.isna().any():
            raise InputError(
                f"The time {index[values.isna()][0]!r} is not a date such as '1980-01-31'. "
                "Convert the dates with pandas.to_datetime."
            )
    else:
        return time
    return xr.Variable(
        time.dims, values.to_numpy() if getattr(values, "tz", None) is None else values, time.attrs
    )


def number_positions(time: xr.DataArray) -> np.ndarray:
    """Years, decimal years, yyyymm or yyyymmdd as fractional months."""
    values, units = time.values, str(time.attrs.get("units", "")).lower()
    units = "" if units == "1" else units
    words = f"{units} {time.name} {time.attrs.get('long_name', '')}".lower()
    if re.search(r"(?<![a-z])(b\.?p|b2k|ago|age|ka|kyr)(?![a-z])|before|yrbp", words):
        if not re.fullmatch(r"(cal\.? ?)?(years?|yrs?|a)[ _]?(b\.?p\.?|before (present|1950))", units):
            raise InputError(
                f"{time.name!r} counts years before present, but its units {units!r} do not say how. Set "
                "them to 'years BP', which counts back from 1950, or assign calendar years."
            )
        return (PRESENT - values.astype(float)) * 12 + 0.1
    if values.dtype.kind in "fiu" and np.isfinite(values).all():
        values = values.astype(float)
        digits = len(str(int(values.max())))
        if "yyyymmddhh" in units or (not units and digits == 10 and (values % 100 < 24).all()):
            values, digits = values // 100 + values % 100 / 24, 8
        if "yyyymmdd" in units or "%y%m%d" in units or (not units and digits == 8):
            stamp, day = np.divmod(values, 100)
            month = (stamp // 100 * 12 + stamp % 100 - 1).astype(int)
            if np.isin(stamp % 100, range(1, 13)).all():
                return month + (np.maximum(day - 1, 0) + 0.01) / month_lengths(month, "standard")
        elif "yyyymm" in units or "%y%m" in units or (not units and digits == 6):
            if np.isin(values % 100 // 1, range(1, 13)).all():
                return values // 100 * 12 + values % 100 // 1 - 0.5
        elif re.search(r"year|yr|yyyy|%y", f"{units} {time.name}".lower()) or (
            not units and _BARE_YEARS[0] <= values.min() and values.max() <= _BARE_YEARS[1]
        ):
            return values * 12 + 0.1  # rounded decimals can fall just short of their month
        if np.array_equal(values, np.arange(1, 13)):
            raise InputError(
                f"{time.name!r} runs from 1 to 12, so this is a monthly climatology, not a time series. "
                "Pass a record of dated years or months."
            )
    raise InputError(
        f"The values of {time.name!r} cannot be read as dates. Assign dates to it, "
        "or set its units attribute "
        "to 'year' or to CF units such as 'days since 1850-01-01'."
    )
