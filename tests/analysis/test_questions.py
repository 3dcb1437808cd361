"""Changes, attribution, contrasts and modes, on results with known answers."""

import numpy as np
import pytest
import xarray as xr

import xforced
from xforced import InputError, forcing
from xforced.fields import Grid
from xforced.fields.regions import region_weights

AGENTS = dict(zip(forcing.AGENTS, forcing.responses(np.arange(1951, 2011)).T, strict=True))
NATURAL, HUMAN = (
    xr.DataArray(AGENTS[one] + AGENTS[other], dims="year")
    for one, other in [("volcanic", "solar"), ("greenhouse", "aerosol")]
)


def in_units(result, units):
    return result.assign({name: result[name].assign_attrs(units=units) for name in result})


def noise(seed, size=0.3):
    return lambda t, lat, lon: xr.DataArray(
        size * np.random.default_rng(seed).normal(size=(60, 18, 36)), dims=("year", "lat", "lon")
    )


def test_a_change_is_a_difference_of_means_and_one_year_is_a_period(made):
    result = made(lambda t, lat, lon: 0.01 * t * (1 + (lat > 0)), lambda t, lat, lon: 0.3 * (t == 59))
    change = result.forced.change(2010, (1951, 1960), "northern_hemisphere")
    assert [change[f"{part}_change"].item() for part in ("forced", "internal", "total")] == pytest.approx(
        [1.09, 0.3, 1.39], abs=1e-4
    )
    assert result.forced.change((2001, 2010), (1951, 1960)).forced_change[0].values == pytest.approx(0.5)
    with pytest.raises(InputError, match="must lie within 1951-2010"):
        result.forced.change(2010, (1850, 1900))


def test_sparse_early_years_do_not_bend_the_change(ensemble):
    tas = ensemble.tas[0]
    sparse = tas.where((tas.time.dt.year > 1975) | ((abs(tas.lat) < 60) & (tas.lon > -60)))
    full, found = (
        each.forced.decompose().forced.change(2020, (1951, 1970), "globe") for each in (tas, sparse)
    )
    assert found.forced_change.item() == pytest.approx(full.forced_change.item(), abs=0.1)
    assert found.forced_change_lower < full.forced_change < found.forced_change_upper
    assert sparse.forced.decompose().forced.change(2020, (1951, 1970)).forced_change[0].isnull().all()


def test_a_change_errs_as_its_draws_do(decomposed):
    one = decomposed.isel(member=0)
    draws = one.forced.draws(400).weighted(np.cos(np.deg2rad(one.lat)) * (one.lat > 0)).mean(["lat", "lon"])
    ends = (draws[:, -20:].mean("time") - draws[:, :20].mean("time")).quantile([0.05, 0.95])
    found = one.forced.change(region="northern_hemisphere")
    built_in = [found.forced_change_lower.item(), found.forced_change_upper.item()]
    np.testing.assert_allclose(ends, built_in, atol=0.1 * np.ptp(built_in))


def test_attribution_finds_each_places_own_mix(made):
    result = made(lambda t, lat, lon: (1 + lat / 90) * NATURAL + (2 - lat / 90) * HUMAN + 1e-4 * t**2)
    parts = result.forced.attribute()
    np.testing.assert_allclose(parts.anthropogenic + parts.natural, result.forced_response, atol=1e-6)
    assert abs(parts.natural - (1 + result.lat / 90) * (NATURAL - NATURAL.mean())).max() < 0.02
    trend = result.forced.trend((1992, 2010), "globe", attribute=True)
    assert trend.natural_trend.item() == pytest.approx(
        10 * np.polyfit(range(19), NATURAL[41:], 1)[0], rel=0.05
    )
    assert (trend.natural_trend + trend.anthropogenic_trend).item() == pytest.approx(
        trend.forced_trend.item()
    )


def test_natural_forcing_alone_has_no_human_trend(made):
    change = made(lambda t, lat, lon: 1.3 * NATURAL).forced.change(
        1992, (1985, 1990), "globe", attribute=True
    )
    assert (
        change.anthropogenic_change_lower < 0 < change.anthropogenic_change_upper
        and change.natural_change_upper < 0
    )


def test_a_contrast_is_the_difference_of_its_regions_and_shared_errors_cancel(decomposed):
    one = decomposed.isel(member=0)
    both, contrast = one.forced.trend(region=["globe", "ocean"]), one.forced.contrast("globe", "ocean")
    assert contrast.forced_trend.item() == pytest.approx(-both.forced_trend.diff("region").item(), abs=1e-5)
    assert contrast.trend_stderr < 0.7 * both.trend_stderr.min() and contrast.region == "globe less ocean"
    assert contrast.forced_response.dims == ("time",)


def test_a_ratio_is_unbounded_if_its_denominator_may_be_zero(made):
    amplified = made(lambda t, lat, lon: 0.02 * t * (1 + 2 * (lat > 60)), noise(0))
    ratio = amplified.forced.contrast("arctic", "tropics", ratio=True)
    assert ratio.forced_ratio.item() == pytest.approx(3, abs=1e-3)
    assert 2.5 < ratio.forced_ratio_lower < 3 < ratio.forced_ratio_upper < 3.6
    alone = made(lambda t, lat, lon: 0.02 * t * (1e-3 + (lat > 60)), noise(0))
    assert np.isinf(alone.forced.contrast("arctic", "tropics", ratio=True).forced_ratio_upper)


def test_two_results_differ_with_their_errors_in_quadrature(decomposed):
    one, other = (decomposed.isel(member=number, drop=True) for number in (0, 1))
    gap = one.forced.difference(in_units(1.8 * other, "degF"))
    np.testing.assert_allclose(gap.forced_response, one.forced_response - other.forced_response, atol=1e-5)
    np.testing.assert_allclose(gap.forced_stderr, np.hypot(one.forced_stderr, other.forced_stderr), rtol=1e-3)
    assert gap.forced.trend(region="globe").trend_stderr > one.forced.trend(region="globe").trend_stderr
    with pytest.raises(InputError, match="differ along"):
        one.forced.difference(decomposed)


ARITHMETIC = {
    "another zero line": lambda r: r - r.isel(time=slice(30)).mean("time"),
    "a difference": lambda r: r.isel(member=0) - r.isel(member=1),
    "a sum": lambda r: r.isel(member=0) + r.isel(member=1),
    "an offset": lambda r: r + 0.3,
    "negation": lambda r: -r,
    "a mean of members": lambda r: r.mean("member"),
    "a zonal mean": lambda r: r.mean("lon"),
    "an area mean": lambda r: r.weighted(np.cos(np.deg2rad(r.lat))).mean(["lat", "lon"]),
    "coarsening": lambda r: r.coarsen(lat=2).mean(),
    "smoothing": lambda r: r.rolling(time=5, center=True, min_periods=1).mean(),
    "a square": lambda r: r * abs(r),
}


@pytest.mark.parametrize("keep_attrs", [True, False])
@pytest.mark.parametrize("change", ARITHMETIC)
def test_arithmetic_is_refused_with_the_call_to_use(decomposed, change, keep_attrs):
    with xr.set_options(keep_attrs=keep_attrs):
        changed = ARITHMETIC[change](decomposed)
    for analyse in (changed.forced.trend, lambda: changed.forced.draws(1)):
        with pytest.raises(InputError, match=r"\.forced\.difference\(\)"):
            analyse()


@pytest.mark.parametrize("factor", [1.8, 86400, 1e-5])
def test_a_change_of_units_scales_the_interval(decomposed, factor, tmp_path):
    (factor * decomposed).to_netcdf(tmp_path / "scaled.nc")
    scaled, plain = (
        each.forced.trend(region="arctic") for each in (xr.load_dataset(tmp_path / "scaled.nc"), decomposed)
    )
    np.testing.assert_allclose(scaled.forced_trend_upper / factor, plain.forced_trend_upper, rtol=1e-3)


def test_false_discoveries_stay_rare_and_real_trends_are_found(ensemble):
    rng, tas = np.random.default_rng(0), ensemble.tas
    real = xr.DataArray(np.linspace(0, 1, tas.sizes["time"]), dims="time") * (tas.lat > 60)
    records = tas.copy(data=rng.normal(0, 0.3, tas.shape)) + real
    found = records.assign_attrs(units="K").forced.decompose("linear").forced.trend().significant
    assert found.where(tas.lat > 60).mean() > 0.99
    assert found.where(tas.lat < 60).sum() / found.sum() < 0.12


def test_a_box_weighs_edge_cells_by_their_overlap():
    for grid in (
        Grid.regular(2),
        Grid.regular(15),
        Grid.from_axes(np.linspace(90, -90, 73), np.arange(144) * 2.5),
    ):
        assert region_weights(grid, "nino34").sum() == pytest.approx(
            np.sin(np.radians(5)) * 50 / 360, rel=1e-3
        )
        assert region_weights(grid, xforced.Box(0, 90, 171, -172)).sum() == pytest.approx(17 / 720, rel=1e-3)


@pytest.mark.parametrize(("name", "low"), [("nao", (65, -25)), ("sam", (-85, 5))])
def test_a_pressure_mode_is_positive_when_its_pole_is_low(made, name, low):
    series = xr.DataArray(np.random.default_rng(1).normal(size=60), dims="year")
    result = made(
        lambda t, lat, lon: 0,
        lambda t, lat, lon: series * np.sign(52 - abs(lat)) + noise(2, 0.1)(t, lat, lon),
    )
    with pytest.raises(InputError, match="index of sea level pressure"):
        result.forced.index(name)
    found = in_units(result, "hPa").forced.index(name, pattern=True)
    assert np.corrcoef(found[name], series)[0, 1] > 0.99
    centre = found.sel(lat=low[0], lon=low[1])
    assert centre[f"{name}_pattern_lower"] - 0.02 < -series.std() < centre[f"{name}_pattern_upper"] + 0.02


def test_the_dipole_and_the_tripole_have_their_signs(made):
    result = made(lambda t, lat, lon: 0, lambda t, lat, lon: (t % 2 - 0.5) * (abs(lat) < 10) * (lon < 80))
    np.testing.assert_allclose(result.forced.index("iod").iod[:2], [-0.5, 0.5], atol=1e-5)
    assert result.forced.index("ipo").ipo[1] == pytest.approx(0.45, abs=0.02)


def test_the_observed_ocean_shows_its_well_known_events(data_dir):
    result = xr.load_dataset(data_dir / "observations/monthly_ersst_v3b_2deg_1960-2016.nc").forced.decompose(
        freq="month"
    )
    winters = result.forced.index("nino34", season="DJF").nino34
    ranked = winters.time.dt.year.values[winters.values.argsort()]
    assert set(ranked[-3:]) == {1983, 1998, 2016} and {1974, 1989, 2000} <= set(ranked[:6])
    pdo = result.forced.index("pdo").pdo
    before, after, hiatus = (
        pdo.sel(time=slice(*years)).mean() for years in [("1961", "1976"), ("1977", "1998"), ("2007", "2013")]
    )
    assert before < -0.2 and after > 0.3 and hiatus < -0.4
    dipole = result.forced.index("iod", season="SON").iod
    assert dipole.time.dt.year[dipole.argmax("time")] == 1997


def test_methods_stand_side_by_side_with_their_own_options(ensemble):
    tas = ensemble.tas[0]
    table = tas.forced.compare(["linear", "lowpass", "lfca"], region="globe", cutoff=20)
    assert table.forced_trend.sel(estimator="linear") == pytest.approx(table.total_trend[0].item(), abs=1e-5)
    alone = tas.forced.decompose("lowpass", cutoff=20).forced.trend(region="globe")
    assert table.forced_trend_upper.sel(estimator="lowpass") == alone.forced_trend_upper
    with pytest.raises(InputError, match="None of the methods"):
        tas.forced.compare(["linear"], cutoff=20)


def test_the_cited_options_change_what_they_name(ensemble):
    tas = ensemble.tas[0]

    def rank(**options):
        forced = tas.forced.decompose(**options).forced_response.values.reshape(tas.sizes["time"], -1)
        return np.linalg.matrix_rank(forced, rtol=1e-4)

    assert [rank(method="lfca", modes=3, truncation=count) for count in (30, 2)] == [3, 2]
    assert rank(method="polynomial", degree=5) == 5 and rank(method="lowpass", cutoff=10) > rank(
        method="lowpass"
    )
    for options, message in [
        ({"method": "lfca", "cutoff": 0}, "3 or more years"),
        ({"cutof": 9}, "no option 'cutof'"),
    ]:
        with pytest.raises(InputError, match=message):
            tas.forced.decompose(**options)
