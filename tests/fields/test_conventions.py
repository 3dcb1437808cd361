"""Each unusual way to write a record gives what the plain way does."""

import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_allclose

from tests.fields.records import annual, monthly, rotated, years_of
from xforced import InputError
from xforced.fields import anomaly, open_run, read_field


def test_years_before_present_run_backwards_from_1950():
    data = annual(np.arange(2000, 1960, -1), "time", {"units": "years BP"})
    result = anomaly(data, reference_period=(-50, -41))
    assert years_of(result) == list(range(-50, -10))
    assert_allclose(result, data - data[:10].mean("time"), atol=1e-5)


def test_an_age_with_no_stated_origin_is_refused():
    with pytest.raises(InputError, match="years BP"):
        anomaly(annual(np.arange(2000, 1960, -1), "time", {"units": "ka"}))


def test_a_time_zone_moves_no_month(tmp_path):
    plain = monthly(calendar="standard", stamp="start").tas.drop_attrs().assign_attrs(units="K")
    days = (plain.time - np.datetime64("1950-01-01")).dt.days.values
    units = {"units": "days since 1950-01-01 00:00:00 +10:00"}
    plain.assign_coords(time=("time", days, units)).to_netcdf(tmp_path / "a.nc")
    with xr.open_dataset(tmp_path / "a.nc") as opened, open_run(tmp_path / "a.nc") as run:
        for source in opened, run, plain.assign_coords(time=plain.indexes["time"].tz_localize("Asia/Tokyo")):
            assert_allclose(anomaly(source), anomaly(plain), atol=1e-5)


def test_bounds_that_were_never_written_are_ignored(tmp_path):
    plain = monthly()
    plain.to_netcdf(tmp_path / "plain.nc")
    raw = xr.load_dataset(tmp_path / "plain.nc", decode_times=False)
    raw["time_bnds"] = raw.time_bnds.astype(float)
    raw.time_bnds[5:] = 9.97e36
    raw.to_netcdf(tmp_path / "a.nc")
    with open_run(tmp_path / "a.nc") as run:
        assert_allclose(anomaly(run), anomaly(plain), atol=1e-5)


def test_true_positions_go_before_nominal_axes():
    plain = rotated(15)
    nominal = plain.assign_coords(
        y=("y", np.linspace(-80, 80, 12), {"units": "degrees_north"}),
        x=("x", np.linspace(0, 345, 24), {"units": "degrees_east"}),
    )
    assert_allclose(read_field(nominal, "tos").grid.lat, plain.nav_lat.values.ravel())


def test_positions_repeated_at_every_step_are_one_grid():
    plain = monthly().tas
    lat, lon = (each.transpose(*plain.dims).values for each in xr.broadcast(plain.lat, plain.lon, plain)[:2])
    dims = ("time", "south_north", "west_east")
    coords = {
        "time": plain.time,
        "XLAT": (dims, lat, {"units": "degree_north"}),
        "XLONG": (dims, lon, {"units": "degree_east"}),
    }
    assert_allclose(anomaly(xr.DataArray(plain.values, coords, dims, "T2")), anomaly(plain), atol=1e-5)


def test_a_faulty_corner_leaves_the_areas_nearly_right():
    plain, faulty = rotated(), rotated()
    faulty.bounds_lat[30, 10, 2], faulty.bounds_lon[30, 10, 2] = 0, 0
    assert_allclose(read_field(faulty, "tos").grid.area, read_field(plain, "tos").grid.area, rtol=0.02)
