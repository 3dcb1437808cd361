import gzip
import pickle

import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_allclose

from tests.fields.records import annual, monthly, no_computing, plain_anomaly, years_of
from xforced import InputError
from xforced.fields import anomaly, join_pieces, open_run

pytestmark = pytest.mark.filterwarnings("ignore:Consolidated metadata")


def save(folder, *pieces):
    paths = [folder / f"{len(pieces) - i}.nc" for i in range(len(pieces))]
    for piece, path in zip(pieces, paths, strict=True):
        piece.to_netcdf(path)
    return paths


@pytest.mark.parametrize("calendar", ["standard", "360_day"])
def test_pieces_join_in_any_order_and_format(tmp_path, calendar):
    ds = monthly(calendar=calendar, stamp="end")
    ds = ds.assign_coords(lat=ds.lat + 1 / 3)
    later = ds.isel(time=slice(23, 50)).assign_coords(lat=ds.lat.astype("float32"))
    later.time.encoding["units"] = "hours since 1951-01-01"
    save(tmp_path, ds.isel(time=slice(23)), later)
    ds.isel(time=slice(50, None)).to_zarr(tmp_path / "0.zarr")
    with no_computing():
        run = open_run([tmp_path / "0.zarr", tmp_path / "*.nc", tmp_path / "1.nc"])
    with run:
        assert run.tas.chunks
        run.to_zarr(tmp_path / "joined")
        xr.testing.assert_equal(pickle.loads(pickle.dumps(run)).compute(), ds)


def test_pieces_packed_differently_survive_saving(tmp_path):
    pieces = [monthly(), monthly("1956-01")]
    pieces[1].tas.values += 50
    for piece, offset in zip(pieces, (280.0, 330.0), strict=True):
        piece.tas.encoding = {
            "dtype": "int16",
            "scale_factor": 0.0005,
            "add_offset": offset,
            "_FillValue": -32767,
        }
    with open_run(save(tmp_path, *pieces)) as run:
        run.to_netcdf(tmp_path / "joined.nc")
    assert_allclose(
        xr.load_dataset(tmp_path / "joined.nc").tas, np.concatenate([p.tas for p in pieces]), atol=1e-3
    )


def test_old_and_new_era5_downloads_join(tmp_path):
    data = monthly(calendar="proleptic_gregorian", stamp="start", name="t2m").t2m
    data.time.attrs.clear()
    old = xr.concat([data[:30], data[:30] * np.nan], xr.Variable("expver", [1, 5]))
    old.time.encoding["calendar"] = "gregorian"
    new = data[30:].assign_coords(number=0, expver=("time", ["0001"] * 42)).rename(time="valid_time")
    with open_run(save(tmp_path, old, new)) as run:
        assert_allclose(anomaly(run), plain_anomaly(data), atol=2e-4)


@pytest.mark.parametrize("attrs", [{"units": "years since 1950-07-01"}, {"units": "year"}])
def test_time_that_xarray_cannot_decode(tmp_path, attrs):
    data = annual(np.arange(10) + (0 if "since" in attrs["units"] else 1950), "time", attrs)
    with open_run(save(tmp_path, data[:4], data[4:])) as run:
        assert years_of(anomaly(run)) == list(range(1950, 1960))


@pytest.mark.parametrize(
    ("other", "message"),
    [
        (monthly("1955-12"), "repeated: 1955-12"),
        (monthly("1956-01", degrees=30), "grids differ"),
        (monthly("1956-01", name="pr"), "variables"),
        (monthly("1956-01").assign_attrs(variant_label="r2i1p1f1"), "variant_label"),
        (monthly("1956-01").pipe(lambda ds: ds.assign(tas=ds.tas.assign_attrs(units="degC"))), "units"),
        (monthly("1956-01", 120).isel(time=slice(6, None, 12)), "time step"),
        (monthly().tas.isel(time=0, drop=True), "no time axis"),
    ],
)
def test_pieces_that_do_not_fit(tmp_path, other, message):
    with pytest.raises(InputError, match=message):
        open_run(save(tmp_path, monthly().assign_attrs(variant_label="r1i1p1f1"), other))


def test_monthly_pieces_join_across_calendars(tmp_path):
    past, future = monthly(), monthly("1956-01", calendar="360_day", seed=1)
    with open_run(save(tmp_path, past, future)) as run:
        assert_allclose(run.tas, np.concatenate([past.tas, future.tas]))
        assert years_of(anomaly(run)) == list(range(1950, 1962))


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda data: data[:-2000], "cut short"),
        (gzip.compress, "gzip"),
        (lambda data: b"GRIB" + data, "GRIB"),
    ],
)
def test_a_file_that_is_not_whole_netcdf_is_named(tmp_path, spoil, message):
    (tmp_path / "a.nc").write_bytes(spoil(bytes(monthly().to_netcdf(engine="scipy"))))
    with pytest.raises(InputError, match=message):
        open_run(tmp_path / "a.nc")


def test_a_pattern_that_matches_nothing(tmp_path):
    with pytest.raises(FileNotFoundError, match="No file matches"):
        open_run(tmp_path / "*.nc")


def test_open_pieces_with_numpy_and_cftime_dates_join():
    early, late = monthly("2250-01", calendar="standard"), monthly("2256-01", 120, calendar="standard")
    run = join_pieces({"scenario": late, "historical": early.chunk()})
    assert years_of(anomaly(run)) == list(range(2250, 2266))


def test_one_variable_of_history_files_that_hold_different_others(tmp_path):
    whole = monthly(stamp="end", name="TREFHT", count=24)
    whole.isel(time=slice(5)).assign(TS=lambda ds: ds.TREFHT).to_netcdf(tmp_path / "a.nc")
    whole.isel(time=slice(5, None)).assign(PSL=lambda ds: ds.TREFHT).to_netcdf(tmp_path / "b.nc")
    with open_run(tmp_path / "*.nc", "TREFHT") as run:
        assert set(run.data_vars) == {"TREFHT", "time_bnds"}
        xr.testing.assert_allclose(anomaly(run), anomaly(whole))
