"""Variables, regions and plain series that follow a temperature."""

import numpy as np
import pytest
import xarray as xr

from xforced import InputError
from xforced.decomposition import decompose


def rms(values):
    return float(np.sqrt((values**2).mean()))


def labelled(values, name, units):
    return values.rename(name).drop_attrs(deep=False).assign_attrs(units=units).astype("f4")


@pytest.fixture
def run(make):
    """Three members' temperature, a rain that follows it in zonal bands, and that rain's forced anomaly."""
    tas, forced = make(members=3, degrees=10)
    warming = forced.weighted(np.cos(np.deg2rad(forced.lat))).mean(["lat", "lon"])
    truth = (0.15 * (warming - warming.mean()) * np.cos(np.deg2rad(4 * tas.lat))).broadcast_like(forced)
    noise = np.random.default_rng(1).normal(0, 0.4, tas.shape)
    return xr.Dataset({"tas": tas, "pr": labelled(tas.copy(data=3 + noise) + truth, "pr", "mm/day")}), truth


def test_rain_takes_its_model_and_beats_the_regression_on_the_true_warming(run):
    ds, truth = run
    result = ds.pr.forced.decompose(driver=ds.tas)
    assert (result.method, result.model_name) == ("driven", "xforced-pr-1")
    xr.testing.assert_allclose(result.forced_response + result.internal_variability, ds.pr.forced.anomaly())
    assert rms(result.forced_response - truth) < 0.75 * 0.4 / 60**0.5


def test_another_variable_is_shrunk_by_its_own_smoothness(run):
    ds, truth = run
    result = labelled(ds.pr, "psl", "hPa").forced.decompose(driver=ds.tas)
    assert "model_name" not in result.attrs
    error = rms(result.forced_response - truth)
    assert error < 0.6 * 0.4 / 60**0.5 and 0.6 < rms(result.forced_stderr) / error < 2


@pytest.mark.parametrize(
    ("units", "factor"),
    [("kg m-2 s-1", 1 / 86400), ("mm/year", 365.25), ("mm month-1", 30.44), ("in/yr", 365.25 / 25.4)]
    + [("mm", 365.25), ("m/day", 1e-3), ("kg m-2", 365.25)],
)
def test_any_usual_unit_of_rain_gives_the_same_answer(run, units, factor):
    rain, driver = run[0].pr[0], run[0].tas[0].forced.decompose()
    found = labelled(factor * rain, "pr", units).forced.decompose(driver=driver)
    np.testing.assert_allclose(
        found.to_dataarray() / factor, decompose(rain, driver=driver).to_dataarray(), atol=1e-3
    )


def global_mean(tas):
    return tas.weighted(np.cos(np.deg2rad(tas.lat))).mean(["lat", "lon"])


DRIVERS = {
    "result": (lambda ds: ds.tas.forced.decompose(), 1e-5),
    "rebased result": (lambda ds: ds.tas.forced.decompose(reference_period=(1961, 1990)), 1e-4),
    "dataset": (lambda ds: ds, 1e-5),
    "Fahrenheit": (lambda ds: labelled(1.8 * ds.tas, "tas", "degF"), 1e-4),
    "shuffled members": (lambda ds: ds.tas.isel(member=[2, 0, 1]), 1e-4),
    "other names": (lambda ds: ds.tas.rename(time="date", lat="latitude").transpose(), 1e-4),
    "other grid": (lambda ds: ds.tas.forced.regrid(15), 0.005),
    "one hemisphere": (lambda ds: ds.tas.sel(lat=slice(0, 60)), 0.01),
    "bare series": (lambda ds: global_mean(ds.tas).rename("gmst").drop_attrs(deep=False), 0.005),
    "regional mean": (lambda ds: ds.tas.forced.decompose().forced.regional_mean(), 0.001),
}


@pytest.mark.parametrize("form", DRIVERS)
def test_a_driver_may_take_any_form(run, form):
    ds, (change, tolerance) = run[0], DRIVERS[form]
    expected, found = (decompose(ds.pr, driver=each).forced_response for each in (ds.tas, change(ds)))
    assert rms(found - expected) < tolerance


def test_a_driver_may_be_longer_and_monthly(make, run):
    rain = run[0].pr[0].drop_vars("member")
    driver = make(range(1941, 2021), monthly=True)[0]
    expected = decompose(rain, driver=driver).forced_response
    assert rms(decompose(rain, driver=decompose(driver, freq="month")).forced_response - expected) < 1e-3


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda ds: ds.tas[:, 5:], "covers 1956-2010 but the record 1951-2010"),
        (lambda ds: ds.tas.where(ds.time.dt.year < 2000), "no data in 11 of the record's years"),
        (lambda ds: ds.tas[:2], "no single member 2"),
        (lambda ds: ds.tas.rename(member="run"), "3 along 'run'"),
        (lambda ds: ds.tas[0].assign_coords(member=7), "of member 7"),
        (lambda ds: ds.pr, "must be a surface temperature"),
        (lambda ds: ds.tas.values, "not a ndarray"),
    ],
)
def test_a_driver_that_does_not_fit_is_refused(run, change, message):
    with pytest.raises(InputError, match=message):
        decompose(run[0].pr, driver=change(run[0]))


@pytest.mark.parametrize("name", ["pr", "tas", "zg"])
@pytest.mark.parametrize(
    "place", [{}, {"lat": 13, "lon": 4}, {"lat": slice(11, 16), "lon": slice(5)}], ids=str
)
def test_with_no_driver_noise_gets_no_trend(make, name, place):
    units, field = {"pr": "mm/day", "tas": "K", "zg": "m"}[name], make(members=20, degrees=10)[0].isel(place)
    noise = labelled(field.copy(data=np.random.default_rng(2).normal(0, 0.5, field.shape)), name, units)
    trend = decompose(noise, "driven").forced.trend()
    assert rms(trend.forced_trend) < 0.6 * rms(trend.total_trend)
    assert abs(trend.forced_trend.mean()) < 0.3 * rms(trend.total_trend)
    assert ((trend.forced_trend_lower < 0) & (trend.forced_trend_upper > 0)).mean() > 0.9


def test_a_region_keeps_the_skill_of_its_driver(make):
    tas, truth = make(degrees=5)
    box, whole = {"lat": slice(35, 70), "lon": slice(0, 45)}, decompose(tas)
    truth = truth.forced.anomaly().sel(box)
    driven, alone = (decompose(tas.sel(box), driver=each) for each in (whole, None))
    assert rms(driven.forced_response - truth) < 1.05 * rms(whole.forced_response.sel(box) - truth)
    assert alone.model_name == "xforced-tas-pattern-1"
    assert rms(alone.forced_response - truth) < 0.2 * rms(truth)
    masked = decompose(tas.where((tas.lat > 35) & (tas.lat < 70) & (tas.lon < 45)))
    assert rms(masked.forced_response.sel(box) - alone.forced_response) < 0.02


def test_a_curvilinear_region_needs_no_regridding(make):
    tas, truth = (each.sel(lat=slice(30, 70), lon=slice(5, 60)) for each in make(degrees=2.5))
    lat, lon = xr.broadcast(tas.lat + tas.lon / 50, tas.lon)
    bent = xr.DataArray(tas.values, {"time": tas.time}, ("time", "y", "x"), "tas", tas.attrs)
    result = decompose(bent.assign_coords(lat=(("y", "x"), lat.values), lon=(("y", "x"), lon.values)))
    assert rms(result.forced_response.values - truth.forced.anomaly().values) < 0.03


@pytest.mark.parametrize("method", ["unet", "global_mean", "lfca", "lim", "polynomial", "lowpass"])
def test_every_method_takes_a_point_and_a_table(make, method):
    tas, truth = make()
    table = tas.isel(lat=10, lon=slice(3), drop=True).rename(lon="country").drop_vars("country")
    table = table.assign_coords(country=["a", "b", "c"])
    point, result = decompose(tas[:, 10, 1], method), decompose(table, method)
    assert result.forced_response.dims == ("time", "country") and point.forced_response.dims == ("time",)
    xr.testing.assert_equal(result.isel(country=1), decompose(table.isel(country=1), method))
    trend, real = point.forced.trend(), truth[:, 10, 1].forced.anomaly()
    assert trend.forced_trend.item() == pytest.approx(10 * np.polyfit(range(60), real, 1)[0], rel=0.1)


def test_the_analyses_take_plain_series(tas):
    table = tas.isel(lat=10, lon=slice(3), drop=True).rename(lon="region").assign_coords(region=list("abc"))
    result = decompose(table)
    mean = result.forced.regional_mean()
    np.testing.assert_allclose(mean.forced_stderr, result.forced_stderr, rtol=0.1)
    assert (mean.forced_response_lower < result.forced_response).all()
    assert (result.forced.time_of_emergence().time_of_emergence < 2000).all()
    assert (result.forced.variance_share().forced_share > 0.8).all()
    assert (result.forced.draws(400).std("draw") > 0.8 * result.forced_stderr).all()
    assert [ax.get_title() for ax in result.forced.plot().axes] == list("abc")
    for refused in (lambda: result.forced.trend(region="arctic"), lambda: result.forced.index("amv")):
        with pytest.raises(InputError, match="plain series|leaves out"):
            refused()


def test_a_few_stations_are_a_field(tas):
    places = {
        axis: xr.DataArray(values, dims="station") for axis, values in {"lat": [9, 10], "lon": [0, 2]}.items()
    }
    trend = decompose(tas.isel(places)).forced.trend()
    np.testing.assert_allclose(trend.forced_trend, trend.total_trend, rtol=0.1)


def test_several_variables_make_a_lazy_tree(run, no_compute):
    ds = run[0]
    with no_compute():
        tree = ds.chunk(member=1).forced.decompose(variable=["pr", "tas"])
        trends = tree.forced.trend(region="tropics")
    assert list(tree.children) == list(trends.children) == ["pr", "tas"]
    expected = decompose(ds.pr, driver=ds.tas)
    xr.testing.assert_allclose(tree["pr"].to_dataset().compute(), expected, atol=1e-4)
    xr.testing.assert_allclose(
        trends["pr"].to_dataset().compute(), expected.forced.trend(region="tropics"), atol=1e-3
    )


@pytest.mark.parametrize("name", ["tas", "pr"])
def test_members_share_a_forced_response_and_keep_their_variability(run, name):
    ds = run[0]
    together, apart = (
        ds.forced.decompose(variable=["tas", "pr"], member_dim=dim)[name].to_dataset()
        for dim in ("member", None)
    )
    assert together.forced_response.std("member").max() < 1e-6
    xr.testing.assert_allclose(
        together.forced_response + together.internal_variability, ds[name].forced.anomaly(), atol=1e-5
    )
    assert rms(together.internal_variability) == pytest.approx(rms(apart.internal_variability), rel=0.03)
    one, all_three = (each.forced.trend() for each in (apart, together))
    assert all_three.forced_trend_upper.std("member").max() < 1e-6
    widths = [rms(each.forced_trend_upper - each.forced_trend_lower) for each in (one, all_three)]
    assert widths[1] < 0.8 * widths[0]
    assert together.forced.draws(2).std("member").max() < 1e-6


@pytest.mark.parametrize("seed", range(4))
def test_the_estimate_scales_with_the_record_whatever_its_gaps(run, seed):
    ds, random = run[0], np.random.default_rng(seed)
    field = labelled(ds.pr[0], "x", "1").where(random.random(ds.pr.shape[1:]) > 0.1 * seed)
    field[: 10 * seed, :4], factor = np.nan, 10.0 ** random.integers(-12, 12)
    plain, scaled = (
        decompose(each, driver=ds.tas[0]) for each in (field, labelled(-factor * field, "x", "1"))
    )
    xr.testing.assert_equal(plain.forced_stderr.isnull(), field.isnull())
    np.testing.assert_allclose(scaled.forced_response / -factor, plain.forced_response, atol=1e-3)
    np.testing.assert_allclose(scaled.forced_stderr / factor, plain.forced_stderr, atol=1e-3)


def test_constant_cells_get_no_change(run):
    rain = run[0].pr[0].where(run[0].lat < 60, 0)
    result = decompose(rain, driver=run[0].tas[0])
    assert (result.forced_response.sel(lat=slice(60, 90)) == 0).all() and result.forced_stderr.notnull().all()
    assert (decompose(0 * rain).forced_response == 0).all()
