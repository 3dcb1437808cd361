import pickle
import sys

import numpy as np
import pytest
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from tests.fields.records import monthly, no_computing, rotated, scattered, smooth, smooth_map
from xforced import InputError
from xforced.fields import Grid, apply_weights, read_field, regrid, weights

METHODS = pytest.mark.parametrize("method", ["bilinear", "conservative"])
GAUSSIAN = np.degrees(np.arcsin(np.polynomial.legendre.leggauss(48)[0]))
GRIDS = {
    "gaussian": (GAUSSIAN, np.arange(0, 360, 3.75)),
    "poles": (np.arange(90, -91, -3), np.arange(-180, 180, 3)),
    "cyclic": (np.arange(-90, 91, 3), np.arange(0, 361, 3)),
    "unsorted": (np.arange(-88.5, 90, 3), np.roll(np.arange(21.5, 380, 3), 17)),
}


@METHODS
@pytest.mark.parametrize("name", GRIDS)
def test_global_grids_have_no_seam_or_hole(name, method):
    data, default = smooth_map(*GRIDS[name]), Grid.regular(2)
    assert_allclose(regrid(data, method=method), smooth_map(default.y, default.x), atol=0.06)
    assert_allclose(regrid(data * 0 + 288, method=method), 288, atol=1e-9)
    assert_allclose(regrid(smooth_map(default.y, default.x), data, method), data, atol=0.03)
    assert_allclose(regrid(data, data, method), data, atol=1e-6)


@settings(max_examples=20, deadline=None, derandomize=True)
@given(st.integers(3, 30), st.integers(3, 40), st.floats(-360, 360), st.sampled_from([4, 10, 45]))
def test_conservative_keeps_the_global_mean(rows, columns, west, degrees):
    data = smooth_map(np.linspace(-90, 90, rows), west + np.arange(columns) * 360 / columns)
    data[:] = np.random.default_rng(rows).normal(size=data.shape)
    moved = regrid(data, degrees, "conservative")
    assert Grid.regular(degrees).area @ moved.values.ravel() == pytest.approx(
        read_field(data).grid.area @ data.values.ravel(), abs=1e-5
    )


@METHODS
@pytest.mark.parametrize("lon", [np.arange(-19.5, 20), np.sort(np.arange(-19.5, 20) % 360)])
def test_outside_a_box_is_missing(method, lon):
    moved = regrid(smooth_map(np.arange(30.5, 60), lon), method=method)
    inside = (abs(moved.lat - 45) < 15) & (abs(moved.lon) < 20)
    assert (moved.notnull() == inside).all()
    assert abs(moved - smooth(moved.lat, moved.lon)).max() < 1e-3


@METHODS
def test_gaps_neither_spread_nor_count_as_zero(method):
    data = smooth_map(np.arange(-89.5, 90), np.arange(0.5, 360)) * 0 + 5
    data[40:60, 100:140] = data[100, 200] = np.nan
    moved = regrid(data.expand_dims(member=2).astype("float32"), method=method)
    assert int(moved.isnull().sum()) == 2 * 10 * 20
    assert abs(moved - 5).max() < 1e-5


@METHODS
@pytest.mark.parametrize("chunks", [{"time": 5}, {"lat": 3, "lon": 5}])
def test_dask_is_lazy_and_pickles(method, chunks):
    data = monthly(count=12).tas.transpose("lon", "time", "lat")
    with no_computing():
        lazy = regrid(data.chunk(chunks), 30, method)
    assert lazy.dims == data.dims
    xr.testing.assert_allclose(pickle.loads(pickle.dumps(lazy)).compute(), regrid(data, 30, method))


@pytest.mark.filterwarnings("ignore:Consolidated metadata")
@pytest.mark.parametrize("chunksizes", [(1, 4, 8), (72, 2, 2)])
def test_from_a_packed_file_to_a_file(tmp_path, chunksizes):
    ds = monthly()
    packing = {"dtype": "int16", "scale_factor": 0.001, "add_offset": 280.0, "_FillValue": -32767}
    ds.to_netcdf(tmp_path / "a.nc", encoding={"tas": packing | {"chunksizes": chunksizes}})
    with xr.open_dataset(tmp_path / "a.nc") as opened:
        moved = regrid(opened, 30)
        assert not opened.tas.variable._in_memory
    moved.to_netcdf(tmp_path / "out.nc")
    moved.to_zarr(tmp_path / "out.zarr")
    for saved in (xr.load_dataset(tmp_path / "out.nc"), xr.open_zarr(tmp_path / "out.zarr")):
        xr.testing.assert_allclose(saved.tas, regrid(ds, 30), atol=1e-3)


def test_end_stamps_are_not_misread_after_regridding():
    ds = monthly("1950-04", stamp="end", name="TREFHT")
    assert read_field(regrid(ds, 30)).time.months[0] == 4


def test_a_climatology_with_positions_as_data_variables():
    values = np.broadcast_to(smooth_map(*GRIDS["cyclic"]), (12, 61, 121))
    lat, lon = GRIDS["cyclic"]
    ds = xr.Dataset(
        {"sst": (("time", "j", "i"), values), "lat": ("j", lat), "lon": ("i", lon)},
        {"time": np.arange(1, 13)},
    )
    moved = regrid(ds)
    assert moved.dims == ("time", "lat", "lon")
    assert abs(moved - smooth(moved.lat, moved.lon)).max() < 0.01


@pytest.mark.parametrize("target", [rotated(), scattered()])
def test_bilinear_reaches_any_grid(target):
    moved = regrid(smooth_map(*GRIDS["poles"]), target)
    assert_allclose(moved, read_field(target).data, atol=0.01)


@METHODS
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_the_matrix_gives_what_regrid_does(method, dtype):
    data = monthly(count=40, degrees=5).tas[:, 3:20, 10:50].astype(dtype)
    data[20:] = data[20:].where(np.random.default_rng(0).random(data[20:].shape) > 0.3)
    matrix = weights(read_field(data).grid, Grid.regular(4), method)
    moved = apply_weights(matrix, data.values.reshape(40, -1))
    assert moved.dtype == dtype
    assert_allclose(moved, regrid(data, 4, method).values.reshape(40, -1), rtol=1e-6)


def test_weights_are_built_once():
    assert weights(Grid.regular(5), Grid.regular(10), "bilinear") is weights(
        Grid.regular(5), Grid.regular(10), "bilinear"
    )


def test_without_xesmf_the_error_gives_the_install_line(monkeypatch):
    monkeypatch.setitem(sys.modules, "xesmf", None)
    with pytest.raises(InputError, match="conda install -c conda-forge esmpy"):
        regrid(rotated(30))


@pytest.mark.parametrize("options", [{"method": "cubic"}, {"target": 7}, {"target": "gistemp"}])
def test_bad_options(options):
    with pytest.raises(InputError, match="must"):
        regrid(monthly(), **options)
