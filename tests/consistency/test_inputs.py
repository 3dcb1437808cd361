"""Runs as users have them give the same result as clean ones, or an error that names the cause."""

import numpy as np
import pytest
import xarray as xr

from xforced.consistency import consistency_test, layout, reduction
from xforced.errors import InputError


def statistic(test, trusted, **options):
    return consistency_test(test, trusted, permutations=99, **options).statistic.item()


def unstructured(runs):
    return runs.stack(cell=["lat", "lon"]).reset_index("cell")


def curvilinear(runs):
    lat, lon = xr.broadcast(runs.lat, runs.lon)
    coords = {"nav_lat": (("y", "x"), (lat + lon / 100).values), "nav_lon": (("y", "x"), lon.values)}
    return runs.drop_vars(["lat", "lon"]).rename(lat="y", lon="x").assign_coords(coords)


@pytest.mark.parametrize(
    "change",
    [
        lambda runs: runs.transpose("lon", "member", "lat", "time"),
        lambda runs: runs.rename(lat="latitude", time="t", member="realization"),
        lambda runs: runs.assign_coords(lat=runs.lat + 1e-6),
        lambda runs: runs.convert_calendar("noleap"),
        lambda runs: runs.assign_coords(time=runs.time.dt.year).rename(time="year"),
        lambda runs: runs.astype(float).assign_attrs(units="kelvin"),
        lambda runs: runs.chunk(member=2, time=5),
        lambda runs: runs.to_dataset().assign(area=runs.lat * runs.lon, label="text"),
        lambda runs: runs.assign_coords(member=[3, 4, 5]),
        list,
    ],
)
def test_the_form_of_the_test_runs_does_not_matter(shifted, change):
    test, trusted = shifted
    assert statistic(change(test), trusted) == pytest.approx(statistic(test, trusted), rel=1e-3)


@pytest.mark.parametrize(
    "change",
    [
        lambda runs: runs.isel(lat=slice(None, None, -1)).roll(lon=5, roll_coords=True),
        lambda runs: runs.rename(member="simulation"),
        lambda runs: runs.astype(float) * 1e-30,
        lambda runs: runs.drop_vars("time").rename(None),
        lambda runs: runs.to_dataset().assign(fixed=xr.ones_like(runs)),
    ],
)
def test_the_form_of_both_sides_does_not_matter(shifted, change):
    assert statistic(*map(change, shifted)) == pytest.approx(statistic(*shifted), rel=1e-2)


@pytest.mark.parametrize(
    ("change", "dims"),
    [
        (unstructured, ("cell",)),
        (curvilinear, ("y", "x")),
        (lambda runs: runs.sel(lat=slice(-25, 25), lon=slice(30, 130)), ("lat", "lon")),
        (lambda runs: runs.isel(lat=[6], lon=[5]), ("lat", "lon")),
        (lambda runs: runs.where(runs.lon < 200), ("lat", "lon")),
        (lambda runs: runs.mean("time"), ("lat", "lon")),
        (lambda runs: runs.sel(lon=slice(60, 120)).mean("lon"), ("lat",)),
        (lambda runs: runs.isel(lat=6, lon=5), ()),
        (lambda runs: runs.isel(lat=6, lon=5).mean("time"), ()),
        (lambda runs: runs.isel(lat=6, drop=True).rename(lon="variable"), ("input_variable",)),
    ],
)
def test_any_layout_is_tested_and_saved(shifted, change, dims, tmp_path):
    result = consistency_test(*map(change, shifted), permutations=199)
    assert result.verdict == "inconsistent"
    assert result.tas_difference.dims == dims
    result.to_netcdf(tmp_path / "result.nc")
    xr.testing.assert_equal(xr.load_dataset(tmp_path / "result.nc"), result)


def test_runs_are_read_a_chunk_at_a_time(shifted, monkeypatch):
    monkeypatch.setattr(layout, "WHOLE_CELLS", 0)
    monkeypatch.setattr(layout, "BOXES", 64)
    expected = statistic(*shifted)
    monkeypatch.setattr(reduction, "CHUNK_VALUES", 0)
    assert statistic(*(side.chunk(member=2) for side in shifted)) == expected


def test_the_input_is_left_as_it_was(runs):
    before = runs.copy()
    runs[:3].forced.consistency_test(runs[3:])
    xr.testing.assert_identical(runs, before)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda runs: runs.isel(lon=slice(1, None)), "grids differ"),
        (lambda runs: runs.assign_coords(lat=runs.lat + 1), "grids differ"),
        (lambda runs: runs.mean(["lat", "lon"]), "Only one has a latitude"),
        (lambda runs: runs.isel(time=slice(1, None)), "times differ"),
        (lambda runs: runs.assign_coords(time=runs.time + np.timedelta64(366, "D")), "times differ"),
        (lambda runs: (runs - 273.15).assign_attrs(units="degC"), "units differ"),
        (lambda runs: runs.assign_attrs(units="Pa"), "units differ"),
        (lambda runs: runs.expand_dims(plev=[500, 850]), "other dimensions differ"),
        (lambda runs: runs.to_dataset().assign(pr=runs), r"no values of \['pr'\]"),
        (lambda runs: runs.where(runs.time.dt.year < 2005), "only the first 5 of 12 steps"),
        (lambda runs: runs.where(runs.member != 1), r"first 0 of 12 steps in the test runs \(member=1\)"),
        (lambda runs: runs.where(runs.lat < 80, np.inf), "infinite"),
        (lambda runs: runs[:0], "no runs"),
        (lambda runs: runs.values, "DataArray, a Dataset"),
    ],
)
def test_runs_that_cannot_be_compared_are_refused(runs, change, message):
    with pytest.raises(InputError, match=message):
        consistency_test(change(runs[:3]), runs[3:].to_dataset())


def test_different_levels_are_refused(runs):
    test, trusted = runs[:3].expand_dims(plev=[500.0]), runs[3:].expand_dims(plev=[850.0])
    for pair in ((test, trusted), (test.squeeze(), trusted.squeeze())):
        with pytest.raises(InputError, match="'plev' differ"):
            consistency_test(*pair)


def test_a_run_on_both_sides_is_recognised_by_its_values(runs):
    disguised = runs[:4].astype(float).where(runs.lat > -60).assign_coords(member=list("abcd"))
    with pytest.raises(InputError, match=r"twice.*member=d.*member=3"):
        consistency_test(disguised, runs[3:])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"method": "forest"}, "Unknown method"),
        ({"method": "rnn"}, "needs time steps"),
        ({"alpha": 5}, "alpha must be"),
        ({"permutations": 10}, "from 19 to"),
        ({"permutations": 10**9}, "to 100000"),
    ],
)
def test_bad_options_are_refused(runs, options, message):
    with pytest.raises(InputError, match=message):
        consistency_test(runs[:3, 0], runs[3:, 0], **options)


def test_an_ambiguous_run_dimension_must_be_named(runs):
    runs = xr.concat([runs, runs**2], "field").rename(member="case")
    test, trusted = runs.head(case=3), runs.tail(case=20)
    with pytest.raises(InputError, match="member_dim="):
        consistency_test(test, trusted)
    assert consistency_test(test, trusted, member_dim="case").attrs["trusted_runs"] == 20
