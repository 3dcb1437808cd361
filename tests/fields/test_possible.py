import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_allclose

from tests.fields.records import annual, monthly, no_computing, scattered
from xforced.fields import anomaly, open_run, regrid

OPERATIONS = [
    anomaly,
    lambda data: anomaly(data, freq="month"),
    lambda data: regrid(data, 30),
    lambda data: regrid(data, scattered(50)),
]


@pytest.mark.parametrize("operation", OPERATIONS)
@pytest.mark.parametrize(
    ("fill", "dtype"), [(-999, "f4"), (-99.99, "f8"), (np.float32(-99.9), "f8"), (32767, "i2"), (-1000, "f2")]
)
def test_customary_fill_values_are_gaps(tmp_path, operation, fill, dtype):
    data = monthly().tas.astype(dtype)
    known = data < 290.5
    expected, filled = operation(data.where(known)), data.where(known, fill).astype(dtype)
    with no_computing():
        lazy = operation(filled.drop_attrs(deep=False).chunk(time=30))
    assert_allclose(operation(filled), expected, atol=2e-4)
    assert_allclose(lazy, expected, atol=2e-4)
    assert not filled.isnull().any()
    if dtype != "f2":
        filled.to_netcdf(tmp_path / "a.nc")
        with xr.open_dataset(tmp_path / "a.nc") as opened:
            assert_allclose(operation(opened), expected, atol=2e-4)


@pytest.mark.parametrize(
    ("name", "value", "is_gap"), [("pr", -9999, True), ("pr", 999, False), ("slp", 999.9, False)]
)
def test_a_value_that_the_quantity_can_take_is_kept(name, value, is_gap):
    data = annual(np.arange(1950, 1960)).rename(name)
    data += 1000 * (value > 0)
    data[0, 0, 0] = value
    assert anomaly(data).isnull().sum() == is_gap


@pytest.mark.parametrize("fill", [-9999.99, -888, 0, 1e5])
@pytest.mark.parametrize("where", [(7, 1, 2), (7,)], ids=["cell", "month"])
def test_what_a_temperature_cannot_be_is_a_gap(fill, where):
    filled, masked = monthly().tas, monthly().tas
    filled[where], masked[where] = fill, np.nan
    assert_allclose(anomaly(filled), anomaly(masked), atol=1e-4)


def test_a_declared_range_holds_until_arithmetic(tmp_path):
    data = monthly(name="x").x.assign_attrs(units="m", valid_range=np.float32([0, 400]))
    data[7, 1, 2] = 500
    data.to_netcdf(tmp_path / "a.nc")
    expected = anomaly(data.where(data < 400))
    with xr.open_dataset(tmp_path / "a.nc") as opened, open_run(tmp_path / "a.nc") as run:
        assert_allclose(anomaly(opened), expected, atol=1e-4)
        assert_allclose(anomaly(run), expected, atol=1e-4)
        assert_allclose(anomaly(opened.x + 1000), anomaly(data), atol=1e-3)
