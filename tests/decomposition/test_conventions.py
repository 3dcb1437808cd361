import numpy as np
import pytest
import xarray as xr

from tests.fields.records import monthly


@pytest.mark.parametrize("calendar", ["standard", "360_day"])
@pytest.mark.parametrize(
    ("options", "first_step"),
    [
        ({}, ["1950-01", "1951-01"]),
        ({"season": "DJF"}, ["1950-12", "1951-03"]),
        ({"season": "JJAS"}, ["1950-06", "1950-10"]),
        ({"freq": "month"}, ["1950-01", "1950-02"]),
    ],
)
def test_a_saved_result_bounds_its_steps(tmp_path, calendar, options, first_step):
    record = monthly(count=480, calendar=calendar, stamp="start")
    result = record.forced.decompose("global_mean", **options)
    result.to_netcdf(tmp_path / "a.nc")
    saved = xr.load_dataset(tmp_path / "a.nc")
    assert saved.time_bnds[0].dt.strftime("%Y-%m").values.tolist() == first_step
    xr.testing.assert_allclose(saved.forced.trend(), result.forced.trend())
    assert np.isfinite(result.forced_response.forced.anomaly()).all()


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ({"units": "Deg C", "cell_methods": "area: time: mean"}, ("degC", "area: mean time: mean")),
        ({"units": "K", "cell_methods": "time: maximum"}, ("K", "time: mean (of maximum)")),
    ],
)
def test_units_and_cell_methods_are_true_of_the_result(tas, given, expected):
    result = tas.assign_attrs(given).forced.decompose("global_mean")
    assert (result.forced_response.units, result.forced_response.cell_methods) == expected
    assert [result[name].standard_name for name in ("time", "lat")] == ["time", "latitude"]
    assert "standard_name" not in tas.lat.attrs
