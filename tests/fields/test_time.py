import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose

from tests.fields.records import annual, monthly, plain_anomaly, years_of
from xforced import InputError
from xforced.fields import anomaly, open_run, read_field, regrid

MONTHS = np.arange(72)


@pytest.mark.parametrize("stamp", ["start", "end"])
@pytest.mark.parametrize("calendar", ["noleap", "standard"])
def test_stamps_at_either_edge_of_whole_years(stamp, calendar, tmp_path):
    ds, expected = monthly(stamp=stamp, calendar=calendar), plain_anomaly(monthly(calendar=calendar).tas)
    ds.to_netcdf(tmp_path / "a.nc")
    for obj in (ds, xr.load_dataset(tmp_path / "a.nc").tas):
        assert_allclose(anomaly(obj), expected, atol=2e-4)
        assert years_of(anomaly(obj)) == list(range(1950, 1956))
        assert read_field(anomaly(obj, freq="month")).time.months.tolist() == [*range(1, 13)] * 6


@pytest.mark.parametrize("steps", [slice(3, -3), slice(11, -1), slice(0, 3)])
def test_end_stamps_that_the_record_does_not_show_need_the_dataset(steps):
    ds = monthly(stamp="end", name="TREFHT").isel(time=steps)
    assert read_field(ds).time.months[0] == steps.start + 1
    with pytest.raises(InputError, match="on the Dataset"):
        anomaly(ds.TREFHT)


def test_end_stamps_sliced_by_year_are_not_taken_for_start_stamps(tmp_path):
    monthly(stamp="end").to_netcdf(tmp_path / "a.nc")
    years = slice("1951", "1954")
    with pytest.raises(InputError, match="on the Dataset"):
        anomaly(xr.load_dataset(tmp_path / "a.nc").tas.sel(time=years))
    with open_run(tmp_path / "a.nc") as run:
        assert years_of(anomaly(run.tas.sel(time=years))) == [1951, 1952, 1953]


def test_start_stamps_of_a_file_without_bounds():
    data = monthly("1950-03", calendar="standard", stamp="start").tas
    data.time.attrs.clear()
    assert read_field(data).time.months[0] == 3


def test_annual_means_stamped_at_their_end():
    edges = xr.date_range("1950-01-01", periods=6, freq="YS", calendar="noleap").values
    ds = annual(edges[1:], "time", {"bounds": "time_bound"}).to_dataset()
    ds["time_bound"] = ("time", "d2"), np.stack([edges[:-1], edges[1:]], axis=1)
    assert years_of(anomaly(ds)) == years_of(anomaly(regrid(ds))) == list(range(1950, 1955))
    with pytest.raises(InputError, match="on the Dataset"):
        anomaly(ds.tas)


def test_bounds_left_behind_by_relabelling_are_ignored():
    ds = monthly("0101-01").assign_coords(time=monthly("1941-01").time.variable)
    assert years_of(anomaly(ds)) == list(range(1941, 1947))


@pytest.mark.parametrize(
    ("values", "attrs"),
    [
        (np.round(1950 + (MONTHS + 0.5) / 12, 3), {"units": "year A.D."}),
        (np.round(1950 + MONTHS / 12, 3), {}),
        (195001.0 + MONTHS // 12 * 100 + MONTHS % 12, {"units": "yyyymm"}),
        (19500101 + MONTHS // 12 * 10000 + MONTHS % 12 * 100, {}),
        (19500116.5 + MONTHS // 12 * 10000 + MONTHS % 12 * 100, {"units": "day as %Y%m%d.%f"}),
        (MONTHS - 119.5, {"units": "months since 1960-01-01"}),
        (MONTHS, {"units": "months since 1950-01"}),
        (MONTHS + 1, {"units": "months since 1949-12-15 00:00:00"}),
        (pd.date_range("1950-01", periods=72, freq="ME"), {}),
    ],
)
def test_ways_of_writing_months(values, attrs, tmp_path):
    data = monthly(calendar="standard").tas
    relabelled = data.assign_coords(time=("time", values, attrs))
    assert_allclose(anomaly(relabelled), plain_anomaly(data), atol=2e-4)
    for freq, repeats in (("year", 1), ("month", 12)):
        anomaly(relabelled, freq=freq).to_netcdf(tmp_path / "out.nc")
        assert (
            years_of(xr.load_dataset(tmp_path / "out.nc")) == np.repeat(range(1950, 1956), repeats).tolist()
        )


@pytest.mark.parametrize(
    ("name", "values", "attrs"),
    [
        ("year", np.arange(1950, 1990), {}),
        ("time", np.arange(1950, 1990), {}),
        ("t", np.arange(1950, 1990) + 0.5, {}),
        ("step", np.arange(1950, 1990), {"units": "year A.D."}),
        ("time", pd.date_range("1950", periods=40, freq="YS"), {}),
        ("time", pd.date_range("1950", periods=40, freq="YE"), {}),
    ],
)
def test_annual_labels_are_kept(name, values, attrs):
    data = annual(values, name, attrs)
    assert years_of(anomaly(data)) == list(range(1950, 1990))
    xr.testing.assert_equal(anomaly(data)[name], data[name])


def test_absent_years_become_gaps():
    result = anomaly(annual([1950, 1951, 1952, 1955, 1956]))
    assert result.year.values.tolist() == list(range(1950, 1957))
    assert result.isnull().all(["lat", "lon"]).values.tolist() == [0, 0, 0, 1, 1, 0, 0]


@pytest.mark.parametrize("decode_times", [True, False])
def test_a_no_leap_file_that_names_no_calendar(tmp_path, decode_times):
    ds = monthly("1950-01", 360)
    ds.to_netcdf(tmp_path / "a.nc")
    raw = xr.load_dataset(tmp_path / "a.nc", decode_times=False)
    del raw.time.attrs["calendar"]
    opened = xr.decode_cf(raw, decode_times=decode_times)
    assert_allclose(anomaly(opened), plain_anomaly(ds.tas), atol=2e-4)
    assert years_of(anomaly(opened.tas)) == list(range(1950, 1980))


def test_days_since_year_zero(tmp_path):
    data = monthly("0016-09", 40, name="TS").TS
    ends = 16 * 365 + 243 + data.time.dt.days_in_month.values.cumsum()
    attrs = {"units": "days since 0000-00-00 00:00:00", "calendar": "365_days"}
    result = anomaly(data.assign_coords(time=("time", ends, attrs)))
    assert_allclose(result, plain_anomaly(data[4:]), atol=2e-4)
    result.to_netcdf(tmp_path / "out.nc")
    assert years_of(xr.load_dataset(tmp_path / "out.nc")) == [17, 18, 19]


def test_dates_in_an_auxiliary_coordinate():
    data = monthly().tas
    nemo = data.rename(time="time_counter").assign_coords(
        time_counter=("time_counter", np.zeros(72), {"axis": "T"}),
        time_centered=("time_counter", data.time.values),
    )
    assert_allclose(anomaly(nemo), plain_anomaly(data), atol=2e-4)


def test_repeated_steps_are_named():
    with pytest.raises(InputError, match="repeated: 1955-12\\."):
        anomaly(xr.concat([monthly().tas, monthly("1955-12", stamp="start").tas], "time"))
    with pytest.raises(InputError, match="repeated: 10 steps from 2005 to 2014"):
        anomaly(annual([*range(1980, 2015), *range(2005, 2030)]))


@pytest.mark.parametrize(
    ("values", "attrs", "message"),
    [
        (np.arange(1, 13), {"units": "months"}, "climatology"),
        (np.arange(600), {}, "cannot be read as dates"),
        (np.arange(40, 80), {"units": "days"}, "cannot be read as dates"),
        (np.arange(40), {"units": "fortnights since 1950-01-01"}, "cannot be read"),
        (pd.to_datetime(["1950", None, "1952"]), {}, "no date"),
    ],
)
def test_unreadable_time(values, attrs, message):
    with pytest.raises(InputError, match=message):
        anomaly(annual(values, "time", attrs))


@pytest.mark.parametrize("later", ["YS-JUL", "YE"])
def test_annual_pieces_stamped_differently_keep_their_years(later):
    stamps = pd.date_range("1950", periods=5, freq="YS").append(pd.date_range("1955", periods=5, freq=later))
    assert years_of(anomaly(annual(stamps + pd.Timedelta(hours=12), "time"))) == list(range(1950, 1960))


def test_annual_dates_that_drift_across_new_year_are_counted():
    stamps = pd.date_range("1950-01-02", periods=40, freq="365D")
    assert years_of(anomaly(annual(stamps, "time"))) == list(range(1950, 1990))


@pytest.mark.parametrize("days", [1, -14])
def test_members_stamped_differently_are_not_taken_for_daily_data(days):
    one = monthly(calendar="standard").tas
    other = one.assign_coords(time=one.time + pd.Timedelta(days=days))
    with pytest.raises(InputError, match="repeated.*join='override'"):
        anomaly(xr.concat([one, other], "member", join="outer"))


def test_a_forecast_is_dated_by_when_it_is_valid():
    data = monthly(calendar="standard", stamp="start").tas
    hours = pd.Timedelta(hours=6)
    grib = data.assign_coords(
        time=("time", data.time.values - hours, {"standard_name": "forecast_reference_time"}),
        valid_time=("time", data.time.values + hours, {"standard_name": "time"}),
    )
    assert_allclose(anomaly(grib), plain_anomaly(data), atol=2e-4)


def test_pieces_with_different_steps_are_not_taken_for_gaps():
    data = monthly(count=120).tas
    with pytest.raises(InputError, match="one step a year from 1950"):
        anomaly(xr.concat([data[:48].coarsen(time=12).mean(), data[48:]], "time"))
    with pytest.raises(InputError, match="one step a month from 1951"):
        anomaly(xr.concat([data[:24].resample(time="D").ffill(), data[24:]], "time"))
