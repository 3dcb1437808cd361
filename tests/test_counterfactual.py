import dask
import numpy as np
import pytest
import xarray as xr

from xforced import InputError, tutorial
from xforced.counterfactual import counterfactual, pipeline
from xforced.decomposition import decompose

BASELINE = (1951, 1970)
YEARS = np.arange(1950, 2022)
WARMING = xr.DataArray(0.0006 * (YEARS - 1950.0) ** 2, {"year": YEARS}, name="tas", attrs={"units": "K"})


def days(calendar="noleap", start="1951-01-01", end="2020-12-31", freq="D"):
    """Zeros, the warming since the baseline, and a cycle that is 1 in January and -1 in July."""
    time = xr.date_range(start, end, freq=freq, calendar=calendar)
    zero = xr.DataArray(np.zeros(len(time), np.float32), {"time": time})
    warming = 0.0006 * (zero.time.dt.decimal_year - 1950.5) ** 2 - WARMING.sel(year=slice(*BASELINE)).mean()
    return zero, warming, np.cos(2 * np.pi * (zero.time.dt.decimal_year - 0.04))


def named(values, name, units):
    return values.astype("float32").rename(name).drop_attrs().assign_attrs(units=units)


def noise(like, seed=0):
    return np.random.default_rng(seed).normal(size=like.shape)


def late(values):
    return values.sel(time=slice("2001", None))


@pytest.fixture(scope="module")
def temperature():
    zero, warming, winter = days()
    return named(280 - 10 * winter + warming * (1 + 0.5 * winter) + noise(zero), "tas", "K")


def test_temperature_loses_its_change_in_each_season_with_no_jump(temperature):
    _, warming, winter = days()
    shift = temperature - counterfactual(temperature, BASELINE, WARMING)
    assert late(abs(shift - warming * (1 + 0.5 * winter))).mean() < 0.12
    assert abs(shift.diff("time")).max() < 0.06


def test_days_and_their_monthly_means_get_the_same_change(temperature):
    monthly = temperature.resample(time="MS").mean()
    daily = counterfactual(temperature, BASELINE, WARMING).resample(time="MS").mean()
    assert abs(counterfactual(monthly, BASELINE, WARMING) - daily).max() < 0.02


@pytest.mark.parametrize("sign", [1, -1])
def test_rain_is_scaled_so_that_dry_days_stay_dry(sign):
    zero, warming, winter = days()
    steady = (2 + winter) * np.maximum(noise(zero), 0)
    rain = named(steady * (1 + sign * 0.12 * warming), "pr", "mm/day")
    without = counterfactual(rain, BASELINE, WARMING)
    assert ((without == 0) == (rain == 0)).all() and without.min() == 0
    assert late(without).mean() == pytest.approx(late(steady).mean().item(), rel=0.06)


@pytest.mark.parametrize("units", ["mm", "m"])
def test_daily_totals_are_scaled_like_rates(units):
    zero, warming, _ = days()
    rate = named(np.maximum(noise(zero), 0) * (1 + 0.1 * warming), "pr", f"{units}/day")
    total = counterfactual(rate.assign_attrs(units=units), BASELINE, WARMING)
    assert total.units == units
    np.testing.assert_allclose(total, counterfactual(rate, BASELINE, WARMING), rtol=1e-5)


def test_lost_sea_ice_comes_back_within_its_bounds_and_not_in_summer():
    zero, warming, winter = days(freq="MS")
    ice = named((60 * winter + 30 - 15 * warming + 3 * noise(zero)).clip(0, 100), "siconc", "%")
    without = counterfactual(ice, BASELINE, WARMING)
    assert 0 <= without.min() <= without.max() <= 100
    assert late(without).mean() == pytest.approx(ice.sel(time=slice("1970")).mean().item(), abs=2.5)
    assert without[6::12].max() == 0


@pytest.mark.parametrize(("units", "zero_celsius"), [("degC", 0), ("K", 273.15)])
def test_the_sea_does_not_go_below_freezing(units, zero_celsius):
    zero, warming, winter = days(freq="MS")
    sea = named((-3 * winter + warming + noise(zero)).clip(-1.8) + zero_celsius, "tos", units)
    without = counterfactual(sea, BASELINE, WARMING)
    assert without.min() == pytest.approx(zero_celsius - 1.8, abs=1e-4)
    assert late(sea - without).mean() > 0.8


def test_gaps_part_years_and_order_are_kept():
    zero, warming, _ = days("standard", "1950-07-10", "2021-03-05")
    record = named(280 + warming + noise(zero), "tas", "K")
    record[9000:9500], record[20000] = np.nan, -9999
    record = record.drop_isel(time=range(12000, 12100))[::-1]
    shift = record - counterfactual(record, BASELINE, WARMING)
    assert (shift.notnull() == (record > 0)).all()
    assert shift.time.equals(record.time) and abs(shift - warming).max() < 0.4


def test_a_dataset_keeps_its_bounds_and_loses_its_packing(temperature, tmp_path):
    ds = temperature.to_dataset().assign(
        other=temperature, time_bnds=(("time", "nv"), np.stack([temperature.time] * 2, 1))
    )
    ds.time.attrs["bounds"], ds.time.encoding["units"] = "time_bnds", "days since 1950-01-01"
    packing = {"dtype": "int16", "scale_factor": 0.001, "add_offset": 280, "_FillValue": -32768}
    ds.to_netcdf(tmp_path / "in.nc", encoding={"tas": packing})
    with xr.open_dataset(tmp_path / "in.nc") as stored:
        without = counterfactual(stored, BASELINE, WARMING, "tas")
    assert set(without) == {"tas", "time_bnds"} and not without.tas.encoding
    assert without.tas.units == "K" and "1951-1970" in without.tas.history
    assert abs(without.tas - counterfactual(temperature, BASELINE, WARMING)).max() < 0.01


@pytest.fixture(scope="module")
def members():
    return tutorial.ensemble(members=2).tas.coarsen(lat=3, lon=3).mean()


def test_dask_stays_lazy_and_its_chunks_change_nothing(members, monkeypatch):
    monkeypatch.setattr(pipeline, "TILE_VALUES", 70 * 150)
    members = members.drop_vars("member")
    driver = members.mean(["lat", "lon"])
    with dask.config.set(scheduler=lambda *_, **__: pytest.fail("computed")):
        lazy = counterfactual(members.chunk(time=25, lon=7), BASELINE, driver)
    np.testing.assert_allclose(lazy[1], counterfactual(members[1], BASELINE, driver[1]), atol=1e-4)


@pytest.mark.parametrize("form", [xr.DataArray.copy, xr.DataArray.to_dataset, decompose])
def test_a_driver_may_be_lazy_too(temperature, form):
    lazy = counterfactual(temperature.chunk(time=9000), BASELINE, form(WARMING.chunk(year=30)))
    np.testing.assert_allclose(lazy.values, counterfactual(temperature, BASELINE, WARMING), atol=1e-3)


def test_tiles_agree_with_the_whole_grid_and_may_be_empty(members, monkeypatch):
    record = members[0].where((members.lat < 0) | (members.lon < 0))
    whole = counterfactual(record, BASELINE)
    monkeypatch.setattr(pipeline, "TILE_VALUES", 70 * 150)
    tiled = counterfactual(record, BASELINE)
    assert (tiled.isnull() == record.isnull()).all()
    assert late(tiled - whole).std() < 0.15 * late(record - whole).mean()


def test_what_cannot_be_done_is_refused_with_its_cause(temperature):
    with pytest.raises(InputError, match="within 1951-2020"):
        counterfactual(temperature, (1850, 1960))
    with pytest.raises(InputError, match="no data in 1951-1970"):
        counterfactual(temperature.where(temperature.time.dt.year > 1975), BASELINE)
    with pytest.raises(InputError, match="driver"):
        counterfactual(temperature.chunk(), BASELINE, WARMING[:50])
    with pytest.raises(InputError, match=r"limits=\(0, None\)"):
        counterfactual(named(temperature, "yield", "t/ha"), BASELINE)
    with pytest.raises(InputError, match="For anomalies"):
        counterfactual(named(temperature - 280, "pr", "mm/day"), BASELINE)
    with pytest.raises(InputError, match="limits must be"):
        counterfactual(temperature, BASELINE, limits=(1, 0))


def test_germany_loses_about_as_much_warming_as_attrici_takes_out(data_dir):
    germany = xr.load_dataset(data_dir / "daily" / "germany_1901-2023.nc")
    driver = xr.load_dataset(data_dir / "daily" / "global_mean_1901-2023.nc")
    ours, theirs = germany.tas - counterfactual(germany.tas, 1901, driver), germany.tas - germany.tas_attrici
    assert late(ours).mean() == pytest.approx(late(theirs).mean().item(), rel=0.2)
