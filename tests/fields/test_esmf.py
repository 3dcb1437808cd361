import pickle

import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_allclose

from tests.fields.records import no_computing, rotated, scattered, smooth, smooth_map
from xforced.fields import Grid, read_field, regrid, weights
from xforced.fields.space import esmf

xesmf = pytest.importorskip("xesmf")

METHODS = pytest.mark.parametrize("method", ["bilinear", "conservative"])


def with_unfilled_halo():
    ds = rotated().isel(x=[-1, *range(72), 0])
    ds.tos[:, [0, -1]] = np.nan
    return ds


@METHODS
@pytest.mark.parametrize("source", [rotated(), rotated().tos, with_unfilled_halo(), scattered()])
def test_irregular_sources(source, method):
    moved = regrid(source, 6, method)
    assert_allclose(moved, smooth_map(moved.lat, moved.lon), atol=0.04)


@pytest.mark.parametrize("target", [rotated(10), rotated(10).tos, scattered(1000)])
def test_conservative_to_irregular_targets(target):
    source = Grid.regular(3)
    moved = regrid(smooth_map(source.y, source.x), target, "conservative")
    # Thin polar cells average far from their centres, so judge the typical cell.
    assert np.sqrt(np.mean((moved.values - read_field(target).data.values) ** 2)) < 0.03


def test_conservative_keeps_the_mean_of_noise():
    ds = rotated()
    ds.tos[:] = np.random.default_rng(0).normal(size=ds.tos.shape)
    mean = Grid.regular(3).area @ regrid(ds, 3, "conservative").values.ravel()
    assert mean == pytest.approx(read_field(ds).grid.area @ ds.tos.values.ravel(), abs=1e-4)


@METHODS
def test_outside_a_regional_grid_is_missing(method):
    ds = rotated().isel(y=slice(14, 22), x=slice(30, 42))
    moved = regrid(ds, 3, method)
    share = Grid.regular(3).area @ moved.notnull().values.ravel()
    assert 0.75 < share / read_field(ds).grid.coverage < 1.05
    assert abs(moved - smooth(moved.lat, moved.lon)).max() < 0.1


def test_weights_are_reused_and_tasks_pickle(monkeypatch):
    data = rotated(9).tos.expand_dims(member=3)
    expected = regrid(data, 10)
    monkeypatch.delattr(esmf, "find_backend")
    with no_computing():
        lazy = regrid(data.chunk(member=1, x=7), 10)
    xr.testing.assert_allclose(pickle.loads(pickle.dumps(lazy)).compute(), expected)


@METHODS
def test_the_latitude_longitude_path_agrees_with_xesmf(method):
    source, target = xesmf.util.grid_global(2.5, 2, lon1=360), xesmf.util.grid_global(3, 3)
    values = smooth(source.lat, source.lon) + np.random.default_rng(0).normal(0, 0.1, source.lat.shape)
    theirs = xesmf.Regridder(source, target, method, periodic=True)(values.values)
    old, new = (Grid.from_axes(grid.lat[:, 0], grid.lon[0]) for grid in (source, target))
    ours = (weights(old, new, method) @ values.values.ravel()).reshape(new.shape)
    # ESMF joins points by great circles, where ours follow parallels.
    assert_allclose(ours, theirs, atol=0.005)


@pytest.mark.parametrize("pattern", ["camse*", "nemo*", "*ICON*", "*rotated*", "tos_*"])
def test_real_grids_keep_their_mean(data_dir, pattern):
    with xr.open_dataset(next((data_dir / "ordinary").glob(pattern))) as ds:
        field, moved = read_field(ds), regrid(ds, 2, "conservative")
        means = [
            np.ma.average(np.ma.masked_invalid(data.values.ravel()), weights=grid.area)
            for data, grid in ((field.data, field.grid), (moved, Grid.regular(2)))
        ]
    assert means[0] == pytest.approx(means[1], abs=0.1)


@pytest.mark.parametrize("source", [rotated(), scattered()])
def test_decompose_answers_on_the_irregular_grid(source):
    pattern, years = read_field(source).data, np.arange(1961, 2021)
    warming = xr.DataArray(np.linspace(0, 1, years.size) ** 2, {"year": years}, "year")
    truth = ((warming - warming.mean()) * pattern / 2).rename("tas")
    record = truth + np.random.default_rng(0).normal(0, 0.3, truth.shape)
    result = record.forced.decompose()
    assert result.forced_response.dims == record.dims
    assert_allclose(result.forced_response + result.internal_variability, record.forced.anomaly(), atol=1e-5)
    assert (result.forced_response - truth).std() < 0.15
