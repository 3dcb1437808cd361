"""Each analysis against a case whose answer is known."""

import numpy as np
import pytest
import xarray as xr

from xforced import InputError, analysis
from xforced.fields import Grid
from xforced.fields.regions import Box


def alternating(t, lat, lon):
    return 1 - 2 * (t % 2)


def test_a_regional_mean_is_weighted_by_area(made):
    result = made(lambda t, lat, lon: t * (lat > 30))
    rise = analysis.regional_mean(result, ["globe", Box(30, 90)]).forced_response.diff("year").mean("year")
    np.testing.assert_allclose(rise, [0.25, 1], rtol=1e-4)


def test_cells_that_join_late_do_not_bend_the_mean(made):
    result = made(lambda t, lat, lon: (0.02 * t).where((abs(lat) < 30) | (t >= 30)))
    mean = analysis.regional_mean(result)
    np.testing.assert_allclose(mean.forced_response.diff("year"), 0.02, atol=1e-4)
    np.testing.assert_allclose(mean.coverage[[0, -1]], [0.5, 1], atol=1e-4)


def test_with_a_reference_period_the_mean_is_over_the_cells_present(ensemble):
    record = ensemble.tas.isel(member=0)
    record = record.where((record.lat < 45) | (record.time.dt.year > 1970))
    result = record.forced.decompose(method="global_mean", reference_period=(1981, 2010))
    expected = result.forced_response.weighted(np.cos(np.radians(record.lat))).mean(["lat", "lon"])
    np.testing.assert_allclose(analysis.regional_mean(result).forced_response, expected, atol=1e-4)


def test_the_coastal_cells_of_an_ocean_record_do_not_pass_for_the_land(made):
    result = made(lambda t, lat, lon: (0.02 * t).where((lon > -130) & (lon < -110)))
    trend = analysis.trend(result, region=["globe", "land"])
    np.testing.assert_allclose(trend.forced_trend, [0.2, np.nan], atol=1e-4)
    assert trend.coverage.sel(region="globe") == pytest.approx(2 / 36, rel=1e-4)


def test_regionmask_regions_keep_their_names(decomposed):
    regionmask = pytest.importorskip("regionmask")
    outlines = [[(0, 0), (0, 30), (40, 30), (40, 0)], [(-60, -40), (-60, -10), (-20, -10), (-20, -40)]]
    mask = regionmask.Regions(outlines, abbrevs=["A", "B"]).mask_3D(decomposed)
    boxes = {"A": Box(0, 30, 0, 40), "B": Box(-40, -10, -60, -20)}
    xr.testing.assert_allclose(
        analysis.regional_mean(decomposed, mask), analysis.regional_mean(decomposed, boxes)
    )


def test_the_interval_is_narrower_than_a_cell_s_and_wider_than_for_independent_cells(decomposed):
    mean = analysis.regional_mean(decomposed, level=0.95)
    cell = decomposed.forced_stderr.mean(["lat", "lon"])
    assert ((mean.forced_stderr < cell) & (mean.forced_stderr > 3 * cell / np.sqrt(36 * 72))).all()
    width = mean.forced_response_upper - mean.forced_response_lower
    assert (width > 2 * 1.8 * mean.forced_stderr).all()


@pytest.mark.parametrize("region", [None, "land"])
def test_a_slowdown_is_split_into_its_parts(made, region):
    result = made(lambda t, lat, lon: 0.02 * t, lambda t, lat, lon: -0.015 * (t - 47).clip(0))
    trend = analysis.trend(result, (1998, 2010), region)
    for name, expected in [("forced_trend", 0.2), ("internal_trend", -0.15), ("total_trend", 0.05)]:
        np.testing.assert_allclose(trend[name], expected, atol=1e-4)
    assert trend.forced_trend.units == "K/decade"


def test_a_trend_needs_data_at_both_ends_of_its_period(made):
    result = made(lambda t, lat, lon: (0.02 * t).where(((lat < 0) | (t >= 10)) & (t != 30)))
    trend = analysis.trend(result)
    np.testing.assert_allclose(trend.forced_trend.sel(lat=slice(-90, 0)), 0.2, atol=1e-4)
    assert trend.sel(lat=slice(0, 90)).to_dataarray().isnull().all()


def test_one_cell_s_trend_and_error_are_the_same_as_a_map_and_as_a_region(decomposed):
    on_map = analysis.trend(decomposed, (1980, 2010)).sel(lat=2.5, lon=12.5)
    as_region = analysis.trend(decomposed, (1980, 2010), Box(0, 5, 10, 15))
    np.testing.assert_allclose(as_region.forced_trend, on_map.forced_trend, atol=1e-5)
    np.testing.assert_allclose(as_region.trend_stderr, on_map.trend_stderr, rtol=0.1)


def test_a_monthly_trend_is_per_decade_too(ensemble):
    months = xr.date_range("1961-01-01", periods=480, freq="MS")
    noise = np.random.default_rng(0).normal(0, 0.01, (480, 6, 12))
    coarse = ensemble.tas.isel(member=0, time=0, lat=slice(0, None, 6), lon=slice(None, None, 6), drop=True)
    record = coarse.expand_dims(time=months) + noise + np.arange(480)[:, None, None] * 0.2 / 120
    result = record.forced.decompose(method="polynomial", freq="month")
    assert analysis.trend(result, region="globe").total_trend == pytest.approx(0.2, abs=0.002)
    assert analysis.index(result, "nino34").nino34.sizes == {"time": 480}
    with pytest.raises(InputError, match="annual"):
        analysis.time_of_emergence(result)


def test_indices_hold_none_of_the_forced_response(made):
    wave = np.sin(np.arange(60) * np.pi / 5)
    result = made(lambda t, lat, lon: 0.001 * t**2, lambda t, lat, lon: np.sin(t * np.pi / 5))
    for name, expected in [("amv", wave), ("nino34", wave), ("relative_nino34", 0 * wave)]:
        np.testing.assert_allclose(analysis.index(result, name)[name], expected, atol=1e-5)


@pytest.mark.parametrize("sign", [1, -1])
def test_the_pdo_is_standardised_and_positive_when_the_central_pacific_is_cold(made, sign):
    def internal(t, lat, lon):
        leading = sign * np.sin(t * np.pi / 5) * xr.where((lon > -140) & (lon < 0), 1, -1)
        return (leading + 5 * np.cos(t) * (lat < 0)).where((t >= 10) | (lon != 175))

    pdo = analysis.index(made(lambda t, lat, lon: 0.02 * t, internal), "pdo").pdo
    np.testing.assert_allclose(pdo, sign * np.sqrt(2) * np.sin(np.arange(60) * np.pi / 5), atol=0.01)


@pytest.mark.parametrize("name", ["amv", "pdo", "nino34", "relative_nino34"])
def test_an_index_is_not_made_from_a_sliver_of_its_area(made, name):
    result = made(
        lambda t, lat, lon: t.where((t >= 20) | (lon == -125) | (lon == -35)), lambda t, lat, lon: np.sin(t)
    )
    index = analysis.index(result, name).to_dataarray()
    assert index.isel(year=slice(20)).isnull().all()
    assert index.isel(year=slice(20, None)).notnull().all()


@pytest.mark.parametrize("region", [None, "globe"])
def test_the_forced_share_of_variance(made, region):
    share = analysis.variance_share(made(lambda t, lat, lon: xr.where(t < 30, 0, 4), alternating), region)
    np.testing.assert_allclose(share.forced_share, 0.8, atol=1e-4)
    assert ((share.forced_share_lower < 0.8) & (share.forced_share_upper > 0.8)).all()


def test_signal_to_noise_is_the_change_from_the_baseline_over_the_internal_spread(made):
    result = made(lambda t, lat, lon: 0.1 * t, lambda t, lat, lon: 0.5 * alternating(t, lat, lon))
    ratio = analysis.signal_to_noise(result, (1951, 1961), "globe").signal_to_noise
    np.testing.assert_allclose(ratio, 0.2 * (np.arange(60) - 5), atol=1e-3)


def test_emergence_is_for_good_in_either_direction_and_differs_from_a_gap(made):
    def forced(t, lat, lon):
        lasting, passing = 3 * (t >= 40), 3 * ((t >= 25) & (t < 30))
        return ((lasting * (lon > 0) + passing) * np.sign(lat)).where(lat < 80)

    emergence = analysis.time_of_emergence(made(forced, alternating))
    year = emergence.time_of_emergence
    assert (year.sel(lat=slice(-90, 80), lon=slice(0, 180)) == 1991).all()
    assert np.isposinf(year.sel(lat=slice(-90, 80), lon=slice(-180, 0))).all()
    assert year.sel(lat=85).isnull().all()
    assert not ((emergence.time_of_emergence_lower > year) | (emergence.time_of_emergence_upper < year)).any()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda result: analysis.trend(result, (1900, 2000)), "within 1950-2020"),
        (lambda result: analysis.trend(result, "globe"), "first and a last year"),
        (lambda result: analysis.regional_mean(result, level=90), "between 0 and 1"),
        (lambda result: analysis.regional_mean(result.forced_response), "that decompose"),
        (lambda result: analysis.index(result, "pna"), "Unknown index"),
        (lambda result: analysis.index(result.sel(lat=slice(0, 30), lon=slice(-80, 0)), "amv"), "much of"),
    ],
)
def test_bad_requests_name_the_cause(decomposed, call, message):
    with pytest.raises(InputError, match=message):
        call(decomposed)


@pytest.mark.parametrize("reference", [(1952, 2020), (1961, 1990), (1991, 2020)])
def test_cells_that_lack_reference_years_do_not_bend_the_mean(reference):
    grid, years = Grid.regular(30), np.arange(1951, 2021)
    ramp = xr.DataArray(np.zeros(grid.shape), grid.coords, grid.dims) + xr.DataArray(years, {"year": years})
    record = 0.02 * ramp.where((abs(ramp.lat) < 30) | (ramp.year > 1980))
    result = record.forced.decompose(method="polynomial", reference_period=reference)
    mean = result.forced.regional_mean().forced_response
    np.testing.assert_allclose(mean, 0.02 * (years - np.mean(reference)), atol=1e-3)


def test_an_index_needs_its_area_but_not_the_globe(decomposed):
    pacific = decomposed.sel(lat=slice(-15, 15), lon=slice(-180, -80))
    np.testing.assert_allclose(
        pacific.forced.index("nino34").nino34, decomposed.forced.index("nino34").nino34, atol=1e-5
    )
    for part, name in ((pacific, "relative_nino34"), (decomposed.sel(lon=slice(-20, 180)), "amv")):
        with pytest.raises(InputError, match="leaves out much"):
            part.forced.index(name)


@pytest.mark.parametrize("place", [{"lat": 47.5, "lon": 2.5}, {"lat": 47.5}])
def test_a_point_or_a_row_has_the_trend_that_the_map_shows(decomposed, place):
    own, whole = decomposed.sel(place).forced.trend(), decomposed.forced.trend().sel(place)
    xr.testing.assert_allclose(own.forced_trend, whole.forced_trend, atol=1e-5)
    np.testing.assert_allclose(own.trend_stderr, whole.trend_stderr, rtol=0.25)


@pytest.mark.parametrize(
    "period", [slice("1998", None), ("1998-01-01", "2010-12-31"), np.array([1998, 2010])]
)
def test_a_period_may_be_spelled_as_a_reference_period_may(made, period):
    result = made(lambda t, lat, lon: 0.001 * t**2)
    xr.testing.assert_equal(result.forced.trend(period), result.forced.trend((1998, 2010)))


def test_a_regional_mean_is_not_a_decomposition(decomposed):
    with pytest.raises(InputError, match="already a regional mean"):
        decomposed.forced.regional_mean().forced.trend()


def test_a_trend_in_unknown_units_is_not_called_dimensionless(made):
    assert "units" not in made(lambda t, lat, lon: 0.02 * t).drop_attrs().forced.trend().forced_trend.attrs
