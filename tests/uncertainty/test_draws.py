import numpy as np
import pytest
import xarray as xr

from xforced import analysis, uncertainty
from xforced.decomposition import decompose
from xforced.errors import InputError
from xforced.fields import read_field
from xforced.fields.regions import named_weights


@pytest.fixture(scope="module")
def record(ensemble):
    """One member, with no early Arctic and one whole year missing."""
    member = ensemble.isel(member=0)
    return member.where((member.lat < 60) | (member.time > 1975)).where(member.time != 1990)


@pytest.fixture(scope="module")
def result(record):
    return decompose(record, "global_mean")


@pytest.fixture(scope="module")
def drawn(result):
    return uncertainty.draws(result, n=1600)


def weights(result, regions=("globe", "arctic")):
    return named_weights(read_field(result, "forced_response").grid, regions)[1]


def slope(values, first, last):
    return (
        values.sel(time=slice(first, last)).polyfit("time", 1).polyfit_coefficients.sel(degree=1, drop=True)
    )


def test_draws_have_the_records_gaps_and_zero_line(result, drawn):
    assert drawn.dims == ("draw", *result.forced_response.dims)
    assert (drawn.isnull() == result.forced_response.isnull()).all()
    assert abs(drawn.mean("time")).max() < 1e-5


def test_draws_are_seeded_and_more_of_them_only_add(result, drawn):
    np.testing.assert_array_equal(uncertainty.draws(result, n=3), drawn[:3])
    assert abs(uncertainty.draws(result, n=3, seed=1) - drawn[:3]).max() > 0.01


def test_regional_errors_are_the_regional_means_of_the_draws(result, drawn):
    area = xr.DataArray(weights(result).reshape(2, 12, 24), dims=("region", "lat", "lon"))
    expected = (drawn[:5] - result.forced_response).weighted(area).mean(["lat", "lon"])
    errors = uncertainty.regional_errors(result, weights(result), n=5)
    np.testing.assert_allclose(errors, expected.transpose("draw", "region", "time"), atol=1e-6)


def misses(values, lower, upper):
    """How far the draws' interval lies from the built-in one, as a share of its width."""
    low, high = np.quantile(values.transpose("draw", ...), [0.05, 0.95], axis=0)
    return np.maximum(abs(low - lower), abs(high - upper)) / (upper - lower)


@pytest.mark.parametrize("period", [(1961, 2020), (1981, 2020), (2006, 2020)])
def test_a_trend_of_the_draws_has_the_built_in_interval(result, drawn, period):
    cells = analysis.trend(result, period).isel(lat=slice(3, 6), lon=slice(3))
    found = 10 * slope(drawn.isel(lat=slice(3, 6), lon=slice(3)), *period)
    assert misses(found, cells.forced_trend_lower, cells.forced_trend_upper).max() < 0.1
    tropics = analysis.trend(result, period, abs(result.lat) < 30)
    means = drawn.where(abs(drawn.lat) < 30).weighted(np.cos(np.radians(drawn.lat))).mean(["lat", "lon"])
    assert misses(10 * slope(means, *period), tropics.forced_trend_lower, tropics.forced_trend_upper) < 0.1


@pytest.mark.parametrize("method", ["global_mean", "polynomial"])
def test_the_zero_line_hardly_changes_a_trends_error(ensemble, method):
    plain, rebased = (
        analysis.trend(decompose(ensemble[0], method, reference_period=period), (1980, 2020)).trend_stderr
        for period in (None, (1961, 1990))
    )
    assert rebased.mean().item() == pytest.approx(plain.mean().item(), rel=0.1)


def test_a_one_year_reference_has_no_error_in_that_year(ensemble):
    result = decompose(ensemble[0], "global_mean", reference_period=(2000, 2000))
    assert result.forced_stderr.sel(time=2000).max() < 1e-3
    assert np.isfinite(uncertainty.draws(result, n=2)).all()


def test_errors_average_down_less_than_independent_cells_would(result):
    error = uncertainty.regional_errors(result, weights(result, "globe"), n=200).std("draw").mean()
    assert 2 / np.sqrt(288) < error / result.forced_stderr.mean() < 0.9


def test_lazy_results_stay_lazy_and_members_draw_apart(ensemble, no_compute, monkeypatch):
    monkeypatch.setattr("xforced.uncertainty.sampling.CHUNK_VALUES", 40_000)
    result = decompose(ensemble.isel(member=[0, 0]).T, "polynomial")
    calls = [
        lambda result: uncertainty.draws(result, n=5),
        lambda result: uncertainty.regional_errors(result, weights(result), n=5),
        lambda result: uncertainty.synthetic_ensemble(result, n=5),
        lambda result: uncertainty.change_stderr(result, (1961, 1990)),
    ]
    for call in calls:
        with no_compute():
            lazy = call(result.chunk(time=20, lon=7))
        xr.testing.assert_allclose(lazy.compute(), call(result), atol=1e-5)
    drawn = calls[0](result)
    assert drawn.dims == ("draw", "lon", "lat", "time", "member")
    assert abs(drawn.isel(member=0) - drawn.isel(member=1)).max() > 0.01


def test_a_saved_result_draws_the_same(record, tmp_path):
    result = decompose(record, "global_mean", reference_period=(1981, 2010))
    result.to_netcdf(tmp_path / "result.nc")
    saved = xr.load_dataset(tmp_path / "result.nc")
    xr.testing.assert_allclose(uncertainty.draws(saved, n=2), uncertainty.draws(result, n=2))


def test_monthly_results_draw_every_month(ensemble):
    months = ensemble[0].isel(time=np.arange(720) // 12)
    months = months.assign_coords(
        time=xr.date_range("1961-01", periods=720, freq="MS") + np.timedelta64(14, "D")
    )
    result = decompose(months, "global_mean", freq="month")
    means = uncertainty.draws(result, n=200).weighted(np.cos(np.radians(result.lat))).mean(["lat", "lon"])
    built = analysis.regional_mean(result)
    assert misses(means, built.forced_response_lower, built.forced_response_upper).mean() < 0.12


def test_an_empty_member_gives_gaps(ensemble):
    result = decompose(ensemble[:2].where(ensemble.member == "a"), "polynomial")
    drawn = uncertainty.draws(result, n=1)
    assert drawn.sel(member="a").notnull().all()
    assert drawn.sel(member="b").isnull().all()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda result: uncertainty.draws(result.sel(time=slice(1998, 2012))), "whole decomposition"),
        (lambda result: uncertainty.draws(result.isel(time=slice(None, None, 2))), "whole decomposition"),
        (lambda result: uncertainty.draws(result.forced_response), "decompose"),
        (lambda result: uncertainty.draws(result, n=0), "at least 1"),
    ],
)
def test_what_cannot_be_drawn_from_is_refused(result, call, message):
    with pytest.raises(InputError, match=message):
        call(result)


def test_change_stderr_is_that_of_the_rebased_result(record, result):
    rebased = decompose(record, "global_mean", reference_period=(1971, 1995))
    np.testing.assert_allclose(
        uncertainty.change_stderr(result, (1971, 1995)), rebased.forced_stderr, rtol=1e-2
    )


def test_draws_keep_the_attributes_of_the_coordinates(result, drawn):
    assert drawn.lat.attrs == result.lat.attrs != {}
    assert drawn.attrs["units"] == "K"


def test_a_cut_result_is_refused_even_without_its_global_attributes(ensemble):
    result = decompose(ensemble.isel(member=0), "polynomial").drop_attrs(deep=False)
    assert uncertainty.draws(result, n=2).sizes["draw"] == 2
    with pytest.raises(InputError, match="whole decomposition"):
        uncertainty.draws(result.isel(time=slice(5, None)))


def test_histories_share_the_forced_response_and_have_the_members_spread(ensemble):
    result = decompose(ensemble.isel(member=0), "global_mean")
    histories = uncertainty.synthetic_ensemble(result, n=200)
    noise = histories - result.forced_response
    assert abs(noise.mean("draw")).mean() < 0.1 * noise.std()
    assert noise.std() == pytest.approx(result.internal_variability.std().item(), rel=0.07)
    spreads = [
        slope(each, 1981, 2020).var(dim, ddof=1).mean()
        for each, dim in ((histories, "draw"), (ensemble, "member"))
    ]
    assert (spreads[0] / spreads[1]) ** 0.5 == pytest.approx(1, abs=0.12)


def test_histories_keep_teleconnections_and_the_seasons_spread():
    random, time = (
        np.random.default_rng(0),
        xr.date_range("1971-01", periods=480, freq="MS") + np.timedelta64(14, "D"),
    )
    seesaw = (random.normal(size=480) * np.where(time.month == 1, 3, 1))[:, None, None] * np.array(
        [[1, -1], [1, -1]]
    )
    coords = {"time": time, "lat": [40.0, 45], "lon": [0.0, 5]}
    record = xr.DataArray(
        seesaw + random.normal(0, 0.1, seesaw.shape), coords, name="psl", attrs={"units": "hPa"}
    )
    result = decompose(record, "linear", freq="month")
    noise = uncertainty.synthetic_ensemble(result, n=20) - result.forced_response
    assert xr.corr(noise[..., 0, 0], noise[..., 0, 1]) < -0.9
    assert 2 < noise[:, 0::12].std() / noise[:, 6::12].std() < 4
