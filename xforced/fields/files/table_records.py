"""A table of dated rows as a record, and a result as a table."""

import calendar
import re
import warnings
from functools import lru_cache
from pathlib import Path

import numpy as np
import pandas as pd
import xarray as xr
from pandas.tseries.api import guess_datetime_format

from xforced.errors import InputError
from xforced.fields.axes import find_bounds, find_time
from xforced.fields.files.tables import TIME_NAMES, read_table
from xforced.fields.time.timeaxis import read_time

MAX_RESULT_ROWS = 5_000_000  # arbitrary: some 400 MB of text
_LABELS = {
    "station": r"(stations?|site|stn|gauge|location)([ _]?(id|name|number|no))?|id|name",
    "member": r"member(_id)?|reali[sz]ation|variant_label|run",
    "lat": r"lat|latitude",
    "lon": r"lon|long|longitude",
    "altitude": r"elev|elevation|alt|altitude",
    "units": r"units?",
}
_WITH_UNITS = re.compile(r"(?P<name>.*?\S)\s*[(\[](?P<units>.*)[)\]]")
_MONTHS = {
    name.casefold(): month
    for month in range(1, 13)
    for name in (calendar.Month(month).name, calendar.Month(month).name[:3], str(month), f"{month:02}")
} | {"sept": 9}
_MONTH_FORMS = ["%b %Y", "%B %Y", "%b-%Y", "%Y-%b", "%m/%Y", "%Y/%m"]  # which pandas does not guess
_ZONE = r"(?<=\d:\d\d) ?(Z|UTC|[+-]\d\d:?\d\d)$"


def open_table(path: Path, variable: str | None = None) -> xr.Dataset:
    """Read a file with `read_table` and `as_record`."""
    stat = path.stat()
    return _opened(path, variable, stat.st_mtime_ns, stat.st_size).copy(deep=True)


@lru_cache(maxsize=2)  # a command opens a record and its driver twice: for the header, then for the values
def _opened(path: Path, variable: str | None, *_version: int) -> xr.Dataset:
    table = read_table(path)
    try:
        return as_record(table, variable)
    except InputError as error:
        raise InputError(f"{path.name} cannot be read as a table of dated rows. {error}") from None


def as_record(table: pd.DataFrame, variable: str | None = None) -> xr.Dataset:
    """A table with a date column, year and month columns, or a year column and twelve of months.

    Each other column of numbers is a variable, with any units that follow its name in brackets. A column of
    stations or members makes a dimension. `variable` is matched in any letter case, and names the values of
    twelve month columns. Messages call each row's label its line.
    """
    units, table = dict(table.attrs.get("units", {})), table.dropna(how="all").rename(columns=str)
    for label in list(table):
        if found := _WITH_UNITS.fullmatch(label):
            name = label if found["name"] in table else found["name"]
            table, units[name] = table.rename(columns={label: name}), found["units"]
            if label == variable:
                table, units[label] = table.rename(columns={name: label}), units[name]
    roles = _roles(table)
    labels = table[list(roles.values())].set_axis(list(roles), axis=1)
    labels = labels.astype(dict.fromkeys(labels.select_dtypes("number"), float))
    values = table.drop(columns=list(roles.values())).select_dtypes("number")
    asked = [name for name in values if variable and name.casefold() == variable.casefold()]
    months = {name: _MONTHS[name.casefold()] for name in values if name.casefold() in _MONTHS}
    if asked:
        name = str(variable) if variable in asked else asked[0]
        values, units = values[[name]].set_axis([variable], axis=1), {str(variable): units.get(name, "")}
    elif len(set(months.values())) == 12 and "month" not in labels:
        name = variable or "value"
        labels = pd.concat([labels.assign(month=month) for month in months.values()])
        values = pd.concat([values[month] for month in months]).to_frame(name)
        units = {name: units.get(next(iter(months)), "")}
    values = values.dropna(how="all", axis=1)
    if values.empty:
        raise InputError(f"No column but those of the dates holds numbers. They are {list(table)}.")

    index = {"time": _times(labels)}
    for role in ("member", "station"):
        if role in labels and labels[role].nunique() > 1:
            _require_filled(labels[role], role)
            index[role] = pd.Index(
                labels[role].map({x: _as_text(x) for x in labels[role].unique()}), name=role
            )
    values.index = pd.MultiIndex.from_arrays(list(index.values())) if len(index) > 1 else index["time"]
    if (repeated := values.index.duplicated()).any():
        raise InputError(
            f"Line {labels.index[repeated.argmax()]} has the date of an earlier one. Remove one, or tell "
            "them apart with a column called month, day, hour or station."
        )
    ds = values.sort_index().to_xarray()
    shared = labels["units"].dropna().unique() if "units" in labels else []
    if len(shared) > 1:
        raise InputError(f"Its rows are in different units, {list(shared)}. Convert them to one.")
    for name in ds.data_vars:
        if own := units.get(name) or "".join(map(str, shared)):
            ds[name].attrs["units"] = own
    return _with_positions(ds, labels, index.get("station"))


def _as_text(label: object) -> str:
    return f"{label:.15g}" if isinstance(label, float) else str(label)


def _roles(table: pd.DataFrame) -> dict[str, str]:
    """The column that gives each part of the date and each label."""
    roles = {}
    for role, pattern in (TIME_NAMES | _LABELS).items():
        names = [name for name in table if re.fullmatch(pattern, name, re.IGNORECASE)]
        if filled := [name for name in names if table[name].notna().any()]:
            roles[role] = filled[0]
    if roles.get("month", "").lower() == "mm" and roles.get("year", "").lower() != "yyyy":  # millimetres
        del roles["month"]
    if not roles.keys() & {"date", "year"}:
        first = table.iloc[:, 0]
        if not _are_dates(first) or (first.dtype.kind == "f" and not first.is_monotonic_increasing):
            raise InputError(f"None of {list(table)} gives the time. Call that column date or year.")
        roles = {role: name for role, name in roles.items() if name != first.name} | {"date": first.name}
    return roles


def _times(labels: pd.DataFrame) -> pd.Index:
    """Dates, or years. A month is stamped in its middle, which leaves no doubt which one it is."""
    # Beside a column of years, one called "time" or "date" may hold only the hour or the day.
    if "date" in labels and ("year" not in labels or _are_dates(labels["date"])):
        return _dates(labels["date"])
    if "month" not in labels:
        return _dates(labels["year"])
    parts = labels[[part for part in ("year", "month", "day", "hour") if part in labels]]
    if parts["month"].dtype.kind not in "fi":
        parts = parts.assign(month=parts["month"].str.casefold().map(_MONTHS))
    parts = parts.apply(pd.to_numeric, errors="coerce").reset_index(drop=True)
    dates = pd.to_datetime(parts if "day" in parts else parts.assign(day=15), errors="coerce")
    _require_filled(dates.set_axis(labels.index), "date")
    return pd.DatetimeIndex(dates, name="time")


def _are_dates(cells: pd.Series) -> bool:
    """Whether every cell that is filled holds a full year."""
    cells = cells.dropna()
    return bool(
        (cells > 1000 if cells.dtype.kind in "fi" else cells.astype("str").str.contains(r"\d{4}")).all()
    )


def _dates(cells: pd.Series) -> pd.Index:
    _require_filled(cells, "date")
    if isinstance(cells.dtype, pd.PeriodDtype):
        cells = cells.dt.start_time + (cells.dt.end_time - cells.dt.start_time) / 2
    if cells.dtype.kind == "M":
        return pd.DatetimeIndex(cells, name="time").tz_localize(None)
    if cells.dtype.kind == "f":
        is_whole = (cells % 1 == 0).all()
        if cells.max() < 10_000 and (cells.name == "year" or _are_dates(cells)):
            return pd.Index(cells.astype(int) if is_whole else cells, name="year" if is_whole else "time")
        form = {6: "%Y%m", 8: "%Y%m%d", 10: "%Y%m%d%H", 12: "%Y%m%d%H%M"}.get(len(f"{cells.iloc[0]:.0f}"))
        if not (form and is_whole):
            raise InputError(
                f"The date on line {cells.index[0]} is the number {cells.iloc[0]:g}, perhaps a spreadsheet's "
                "count of days. Write dates as 1980-01-31, or years as 1980."
            )
        cells, forms = cells.map("{:.0f}".format), [form]
    else:
        cells = (
            cells.astype("str").astype("category").str.replace(re.compile(_ZONE), "", regex=True)
        )  # days are those of the place itself
        forms = _forms(cells.iloc[0], cells.index[0])
    readings = {form: pd.to_datetime(cells, format=form, errors="coerce") for form in forms}
    # Of 01/02/1980 and its like, take the reading that holds for most rows and fills most months.
    ranks = {form: (dates.count(), dates.dt.to_period("M").nunique()) for form, dates in readings.items()}
    form = max(ranks, key=ranks.__getitem__)
    dates = readings[form]
    _require_filled(dates, "date, such as 1980-01-31")
    if any(ranks[other] == ranks[form] and not readings[other].equals(dates) for other in forms):
        raise InputError(
            f"In {cells.iloc[0]!r} the day or the month could come first. Write it as 1980-01-31."
        )
    is_months = "%d" not in form and form != "ISO8601"
    return pd.DatetimeIndex(dates + pd.Timedelta(days=14 if is_months else 0), name="time")


def _forms(first: str, line: int) -> list[str]:
    """The formats that a date may be in."""
    if re.match(r"\d{4}-\d\d-\d\d", first):
        return ["ISO8601"]
    if not re.search(r"\d{4}", first):
        raise InputError(f"{first!r} on line {line} is no date with a full year. Write it as 1980-01-31.")
    orders = (False,) if re.match(r"\d{4}", first) else (False, True)
    with warnings.catch_warnings(action="ignore"):  # that the day does not come where it was asked for
        forms = {guess_datetime_format(first, dayfirst=order) for order in orders}
    known = sorted(form for form in forms if form and "%Y" in form and re.search("%[mbB]", form))
    return known or _MONTH_FORMS


def _require_filled(cells: pd.Series, what: str) -> None:
    if (missing := cells.isna().to_numpy()).any():
        raise InputError(f"Line {cells.index[missing.argmax()]} has no valid {what}. Mend or remove it.")


def _with_positions(ds: xr.Dataset, labels: pd.DataFrame, stations: pd.Index | None) -> xr.Dataset:
    """A station that has moved is placed where it was last."""
    if not {"lat", "lon"} <= set(labels.select_dtypes("number")):
        return ds
    by = np.zeros(len(labels)) if stations is None else stations
    places = labels[["lat", "lon"]].reset_index(drop=True).groupby(np.asarray(by)).last()
    for axis, units in (("lat", "degrees_north"), ("lon", "degrees_east")):
        position = (
            ("station", places[axis][ds["station"].values])
            if "station" in ds.dims
            else ((), places[axis].item())
        )
        ds = ds.assign_coords({axis: (*position, {"units": units})})
    return ds


def as_table(result: xr.Dataset) -> pd.DataFrame:
    """A row for each step and place, dated as `open_table` reads it, with the units in a last column."""
    name = find_time(result)
    time = read_time(result, name)
    timed = [key for key, variable in result.data_vars.items() if time.dim in variable.dims]
    variables = [key for key in timed if key != find_bounds(result, name)]
    spanned = {dim for key in variables for dim in result[key].dims}
    result = result[variables].drop_dims(set(result.dims) - spanned, errors="ignore")
    if (rows := np.prod(list(result.sizes.values()))) > MAX_RESULT_ROWS:
        raise InputError(f"The table would have {rows:,} rows. Write to a .nc or .zarr name.")
    if time.step == "year" or "season" in result.attrs:
        dates = {"year": time.years}
    elif time.step == "month":
        dates = {"year": time.years, "month": time.slots % 12 + 1}
    else:
        dates = {"date": np.array([str(date).removesuffix(" 00:00:00") for date in result[name].to_index()])}
    dated = result.drop_vars([key for key in result.coords if result[key].dims in ((), (time.dim,))])
    dated = dated.compute().rename_dims({time.dim: "_step"})
    dated = dated.assign_coords({key: ("_step", values) for key, values in dates.items()})
    table = dated.to_dataframe(["_step", *(dim for dim in dated.dims if dim != "_step")]).reset_index()
    places = [key for key in table if key not in ("_step", *dates, *variables)]
    units = result[variables[0]].attrs.get("units")
    return table[[*dates, *places, *variables]].assign(**({"units": units} if units else {}))
