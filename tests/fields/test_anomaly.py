import numpy as np
import pytest
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from tests.fields.records import annual, monthly, no_computing, plain_anomaly, years_of
from xforced import InputError
from xforced.fields import Grid, anomaly, regrid
from xforced.fields.time import averaging


@pytest.mark.parametrize("calendar", ["standard", "noleap", "all_leap", "360_day", "julian"])
def test_months_are_weighted_by_their_length(calendar):
    ds = monthly("1897-01", calendar=calendar)
    result = anomaly(ds)
    assert_allclose(result, plain_anomaly(ds.tas), atol=2e-4)
    assert result.dtype == np.float32
    assert result.time.dt.year.values.tolist() == list(range(1897, 1903))
    assert result.time.dt.calendar == ds.time.dt.calendar


def test_part_years_at_the_ends_are_dropped():
    ds = monthly("1984-12", calendar="360_day")
    result = anomaly(ds.tas)
    assert years_of(result) == list(range(1985, 1990))
    assert_allclose(result, plain_anomaly(ds.tas[1:61]), atol=2e-4)


@pytest.mark.parametrize("absent", [False, True])
def test_missing_months_do_not_leak_the_seasonal_cycle(absent):
    data = monthly(count=120).tas
    data[:] = 280 + 15 * np.cos(2 * np.pi * data.time.dt.month / 12)
    gaps = np.isin(np.arange(120), [17, 18, 19, 48, 49, 50, 51, *range(72, 84)])
    result = anomaly(data[~gaps] if absent else data.where(xr.DataArray(~gaps, dims="time")))
    assert years_of(result) == list(range(1950, 1960))
    assert_allclose(result[:, 0, 0], [0, 0, 0, 0, np.nan, 0, np.nan, 0, 0, 0], atol=2e-4)


def test_a_month_that_a_cell_never_has_leaves_no_trace_of_leap_years():
    data = monthly(calendar="standard").tas * 0 + 280
    assert_allclose(anomaly(data.where(data.time.dt.month != 2)), 0, atol=2e-4)


@pytest.mark.parametrize("fill", [1e20, 9.96921e36, np.inf])
@pytest.mark.parametrize("freq", ["year", "month"])
def test_undeclared_fill_values_are_gaps(fill, freq):
    data = monthly().tas
    known = data < 290.5
    assert_allclose(
        anomaly(data.where(known, fill), freq=freq), anomaly(data.where(known), freq=freq), atol=1e-4
    )


@pytest.mark.parametrize("step", ["D", "6h"])
@pytest.mark.parametrize("calendar", ["standard", "360_day"])
def test_daily_and_finer_steps(step, calendar):
    time = xr.date_range("1999-11-20", "2003-01-10", freq=step, calendar=calendar)
    values = np.random.default_rng(0).normal(280, 5, (time.size, 2, 4))
    data = xr.DataArray(values, {"time": time, **Grid.regular(90).coords}, ("time", "lat", "lon"))
    means = data.sel(time=slice("2000", "2002")).groupby("time.year").mean()
    for source in (data, data.chunk(time=500, lon=3)):
        assert_allclose(anomaly(source), means - means.mean("year"), atol=2e-4)
    assert years_of(anomaly(data.sel(time=slice("2000-01-10", "2002-12-20")))) == [2001]
    data.loc["2001-03-01":"2001-03-20"] = np.nan
    assert np.flatnonzero(anomaly(data, freq="month")[:, 0, 0].isnull()).tolist() == [14]


def test_monthly_anomalies_match_groupby():
    data = monthly().tas
    data = data.where(data < 291)
    expected = data.groupby("time.month") - data.sel(time=slice("1951", "1953")).groupby("time.month").mean()
    xr.testing.assert_allclose(anomaly(data, (1951, 1953), "month"), expected.drop_vars("month"), atol=1e-4)


@pytest.mark.parametrize("period", [(1952, 1954), ("1952-01-01", "1954-12-31"), slice("1952", "1954")])
def test_reference_period_moves_the_zero_line(period):
    data = annual(np.arange(1950, 1960))
    data[2, 0, 0] = data[2:5, 1, 1] = np.nan
    result = anomaly(data, period)
    assert_allclose(result, data - data[2:5].mean("year"), atol=1e-6)
    assert result.attrs["reference_period"] == "1952-1954"


def test_reference_period_beyond_the_record():
    data = annual(np.arange(1950, 1960))
    with pytest.warns(UserWarning, match="cut to"):
        assert anomaly(data, (1900, 1955)).attrs["reference_period"] == "1950-1955"
    for period in [(1850, 1900), (1955, 1952), 1950, "1950-1960"]:
        with pytest.raises(InputError, match="reference.period"):
            anomaly(data, period)


@settings(max_examples=25, deadline=None, derandomize=True)
@given(
    order=st.permutations(["member", "time", "lat", "lon"]),
    chunks=st.fixed_dictionaries(
        {"time": st.integers(5, 60), "lat": st.integers(2, 4), "member": st.integers(1, 2)}
    ),
    freq=st.sampled_from(["year", "month"]),
    block_bytes=st.sampled_from([1, 2**26]),
    seed=st.integers(0, 9),
)
def test_order_chunks_and_shuffling_do_not_matter(order, chunks, freq, block_bytes, seed):
    rng = np.random.default_rng(seed)
    data = xr.concat([monthly("1950-11", 55, seed=k).tas for k in (0, 1)], "member")
    data = data.where(rng.random(data.shape) > 0.15).drop_isel(time=[20])
    expected = xr.concat([anomaly(member, freq=freq) for member in data], "member").transpose(*order)
    shuffled = data.isel(time=rng.permutation(54)) if seed < 3 else data
    with no_computing(), pytest.MonkeyPatch.context() as patch:
        patch.setattr(averaging, "_BLOCK_BYTES", block_bytes)
        lazy = anomaly(shuffled.transpose(*order).chunk(chunks), freq=freq)
    assert lazy.chunks
    xr.testing.assert_allclose(lazy.compute(), expected, atol=2e-4)


def test_a_chunked_dataset_stays_lazy():
    with no_computing():
        assert anomaly(monthly(stamp="end").chunk(time=7)).chunks


@pytest.mark.parametrize("chunksizes", [(1, 4, 8), (72, 2, 2)])
def test_a_file_opened_without_dask_is_never_loaded_whole(tmp_path, chunksizes):
    ds = monthly()
    ds.to_netcdf(tmp_path / "a.nc", encoding={"tas": {"chunksizes": chunksizes}})
    with xr.open_dataset(tmp_path / "a.nc") as opened:
        result = anomaly(opened)
        assert not opened.tas.variable._in_memory
    assert result.chunks is None
    assert_allclose(result, plain_anomaly(ds.tas), atol=2e-4)


def test_the_input_is_left_alone():
    ds = monthly()
    before = ds.copy(deep=True)
    for freq in ("year", "month"):
        anomaly(ds, freq=freq).values[:] = 0
    xr.testing.assert_identical(ds, before)


@pytest.mark.filterwarnings("ignore:Consolidated metadata")
@pytest.mark.parametrize("mask_and_scale", [True, False])
@pytest.mark.parametrize("chunks", [None, {"time": 7}])
def test_packing_is_not_inherited(tmp_path, mask_and_scale, chunks):
    ds = monthly(calendar="standard")
    ds.tas.attrs |= {"actual_range": [260.0, 300.0], "standard_name": "air_temperature"}
    packing = {"dtype": "int16", "scale_factor": 0.001, "add_offset": 280.0, "_FillValue": -32767}
    ds.to_netcdf(tmp_path / "packed.nc", encoding={"tas": packing})
    with xr.open_dataset(tmp_path / "packed.nc", mask_and_scale=mask_and_scale, chunks=chunks) as packed:
        result = anomaly(packed)
        result.to_netcdf(tmp_path / "out.nc")
        result.to_zarr(tmp_path / "out.zarr")
    for saved in (xr.load_dataset(tmp_path / "out.nc"), xr.open_zarr(tmp_path / "out.zarr")):
        assert_allclose(saved.tas, plain_anomaly(ds.tas), atol=1e-3)
        assert "actual_range" not in saved.tas.attrs
        assert saved.tas.standard_name == "air_temperature_anomaly"
        assert "xforced" in saved.tas.history


def test_era5_streams_and_labels():
    ds = monthly(calendar="standard", stamp="start", name="t2m")
    expected = plain_anomaly(ds.t2m)
    data = ds.t2m.drop_attrs()
    final = xr.DataArray(np.arange(72) < 69, dims="time")
    old = xr.concat([data.where(final), data.where(~final)], xr.Variable("expver", [1, 5]))
    assert_allclose(anomaly(old), expected, atol=2e-4)
    new = data.assign_coords(number=0, expver=final.astype(str)).rename(time="valid_time", lat="latitude")
    assert anomaly(new).dims == ("valid_time", "latitude", "lon")
    assert_allclose(anomaly(new), expected, atol=2e-4)


def test_a_singleton_level_is_kept():
    assert anomaly(monthly().tas.expand_dims(height=[2.0], axis=1)).shape == (6, 1, 4, 8)


def test_the_field_is_chosen_among_a_datasets_variables():
    ds = monthly()
    ds["land_mask"] = ds.tas.isel(time=0, drop=True)
    assert anomaly(ds).name == "tas"
    ds["pr"] = ds.tas
    assert anomaly(ds, variable="pr").name == "pr"
    for variable in (None, "psl"):
        with pytest.raises(InputError, match="variable= one of"):
            anomaly(ds, variable=variable)


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        (monthly("2006-12", 12), {}, "2006-12 to 2007-11, has no whole calendar year"),
        (monthly().isel(time=np.arange(72) % 12 < 3), {}, "no whole calendar year"),
        (monthly().isel(time=[0, 50]), {}, "no whole year"),
        (monthly().isel(time=slice(None, None, 3)), {}, "no whole year"),
        (monthly().tas.isel(time=0), {}, "No time axis"),
        (monthly().tas.drop_vars("time"), {}, "has no dates"),
        (monthly(), {"freq": "day"}, "freq must be"),
        (annual(np.arange(1950, 1960)), {"freq": "month"}, "is annual"),
    ],
)
def test_refusals_name_the_cause(data, options, message):
    with pytest.raises(InputError, match=message):
        anomaly(data, **options)


@pytest.mark.parametrize("chunks", [None, 7])
def test_a_series_needs_no_grid(chunks):
    data = monthly().tas if chunks is None else monthly().tas.chunk(time=chunks)
    for series in (data.mean(["lat", "lon"]), data.mean("lon"), data[:, 1, 2]):
        assert_allclose(anomaly(series), plain_anomaly(series), atol=2e-4)


def test_stacked_dimensions_keep_their_index():
    runs = monthly().tas.expand_dims(model=["a", "b"], member=[1, 2]).stack(run=["model", "member"])
    assert anomaly(runs).unstack("run").sizes["model"] == regrid(runs, 30).unstack("run").sizes["model"] == 2
    cells = monthly().tas.stack(cell=["lat", "lon"])
    xr.testing.assert_allclose(anomaly(cells).unstack("cell"), anomaly(monthly()))


@pytest.mark.filterwarnings("ignore:Consolidated metadata")
def test_results_of_uneven_chunks_fit_in_zarr(tmp_path):
    data = monthly().tas.chunk(time=(10, 40, 22), lon=(1, 4, 3))
    for name, operation in {"anomaly": anomaly, "regrid": regrid}.items():
        operation(data).to_zarr(tmp_path / name)
        xr.testing.assert_allclose(xr.open_zarr(tmp_path / name).tas, operation(data.compute()), atol=1e-4)
