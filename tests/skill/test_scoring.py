import numpy as np
import pytest
import xarray as xr

from xforced import skill
from xforced.decomposition import decompose
from xforced.errors import InputError
from xforced.fields.regions import PAPER_REGIONS, Box


@pytest.fixture(scope="module")
def result(ensemble):
    return decompose(ensemble, "polynomial")


@pytest.fixture(scope="module")
def scores(ensemble, result):
    return skill.score(ensemble, result, regions=["globe", "arctic"])


def test_equivalent_size_is_the_score_of_the_decomposition(ensemble, scores):
    regions = ["globe", "arctic"]
    sizes = skill.equivalent_ensemble_size(ensemble, method="polynomial", regions=regions)
    xr.testing.assert_allclose(sizes, scores, rtol=1e-3, atol=1e-6)
    assert sizes.attrs["method"] == "polynomial"
    assert sizes.attrs["trend_period"] == "1980-2020"
    assert sizes.rmse.attrs["units"] == "K"


def test_a_linear_fit_to_white_noise_is_worth_as_many_members_as_years_less_one(ensemble):
    noise = ensemble.copy(data=np.random.default_rng(0).standard_normal(ensemble.shape))
    fit = xr.polyval(noise.time, noise.polyfit("time", 1).polyfit_coefficients)
    scores = skill.score(noise, fit, regions="globe").squeeze()
    assert scores.n_eq_lower < 59 < scores.n_eq_upper
    assert scores.n_eq_upper < 100


def test_lazy_input_stays_lazy_and_agrees(ensemble, result, scores, no_compute):
    lazy = ensemble.chunk(member=2, time=25, lat=5)
    with no_compute():
        sizes = skill.equivalent_ensemble_size(lazy, method="polynomial", regions=["globe", "arctic"])
        scored = skill.score(lazy, result.chunk(member=1), regions=["globe", "arctic"])
        pooled = skill.pool([sizes, scored])
    for each in (sizes, scored):
        xr.testing.assert_allclose(each.compute(), scores, rtol=1e-3, atol=1e-6)
    xr.testing.assert_allclose(pooled.n_eq.compute(), scores.n_eq, rtol=1e-3)


@pytest.mark.parametrize(
    "change",
    [
        lambda estimate: estimate + 280,
        lambda estimate: (1.8 * estimate).assign_attrs(units="degF"),
        lambda estimate: estimate.isel(member=slice(None, None, -1)),
        lambda estimate: estimate.drop_vars("member"),
        lambda estimate: estimate.rename(time="year", lat="latitude", lon="longitude").T,
        lambda estimate: estimate.assign_coords(time=xr.date_range("1961", periods=60, freq="YS")),
        lambda estimate: estimate.reindex(time=np.arange(1950, 2030), method="nearest"),
        lambda estimate: estimate.assign_coords(lat=estimate.lat + 1e-6),
        lambda estimate: estimate.to_dataset(name="their_estimate"),
    ],
)
def test_estimates_made_elsewhere_score_the_same(ensemble, result, scores, change):
    other = skill.score(ensemble, change(result.forced_response), regions=["globe", "arctic"])
    np.testing.assert_allclose(other.n_eq, scores.n_eq, rtol=1e-3)
    assert other.stderr_ratio.isnull().all()


def test_only_shared_years_are_scored_and_stderr_only_about_its_own_zero_line(ensemble, result):
    cut = skill.score(ensemble, result.sel(time=slice(1971, 2010)))
    assert cut.year.values.tolist() == list(range(1971, 2011))
    assert cut.stderr_ratio.isnull().all()
    rebased = skill.score(ensemble, decompose(ensemble, "polynomial", reference_period=(1961, 1990)))
    assert rebased.stderr_ratio.isnull().all()


def test_an_estimate_from_one_member_is_scored_against_the_rest(ensemble):
    scores = skill.score(ensemble, ensemble.sel(member="c"), regions="globe")
    assert scores.attrs["members"] == 5
    assert scores.n_eq.item() == pytest.approx(1, rel=0.05)


def test_the_truth_has_no_error_and_methods_stack(ensemble, forced):
    scores = skill.score(ensemble, {"truth": forced, "half": forced / 2}, regions=Box()).squeeze("region")
    assert scores.n_eq_upper.sel(estimator="truth") == np.inf
    np.testing.assert_allclose(scores.trend_amplitude, [1, 0.5], atol=0.02)


def test_other_dimensions_broadcast(ensemble, scores):
    both = xr.concat([ensemble, 2 * ensemble], "scenario").rename(member="sim", time="year")
    sizes = skill.equivalent_ensemble_size(both, "sim", "polynomial", ["globe", "arctic"])
    np.testing.assert_allclose(
        sizes.rmse.transpose("scenario", ...), [scores.rmse, 2 * scores.rmse], rtol=1e-3
    )


def test_regions_without_data_are_nan_and_left_out_of_the_table(ensemble):
    sizes = skill.equivalent_ensemble_size(ensemble.where(ensemble.lat > -60), method="polynomial")
    assert sizes.n_eq.sel(region="antarctic").isnull()
    assert sizes.coverage.sel(region="globe") == pytest.approx(0.933, abs=0.001)
    assert set(skill.table(sizes).index) == set(sizes.region.values) - {"antarctic"} < set(PAPER_REGIONS)


def test_errors_are_pooled_not_sizes(ensemble, forced, scores):
    exact = skill.score(ensemble, forced, regions=["globe", "arctic"])
    pooled = skill.pool([scores, exact])
    np.testing.assert_allclose(pooled.n_eq, 2 * scores.internal_variance / (scores + exact).error_squared)
    assert pooled.stderr_ratio.isnull().all()
    assert (skill.pool([scores] * 4).error_squared_stderr == scores.error_squared_stderr / 2).all()


def test_a_polynomial_errs_most_at_the_end(scores):
    rmse = skill.error_from_end(scores, edges=(0, 3, 20, 40)).sel(region="globe")
    assert rmse.years_from_end.values.tolist() == ["0-2", "3-19", "20-39"]
    assert rmse[0] > 1.2 * rmse[2]


def test_scores_survive_netcdf(scores, tmp_path):
    scores.to_netcdf(tmp_path / "scores.nc")
    xr.testing.assert_identical(xr.load_dataset(tmp_path / "scores.nc"), scores)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda estimate: estimate.isel(member=slice(3)), "different members"),
        (lambda estimate: estimate.rename(member="copy"), "rename it to 'member'"),
        (lambda estimate: estimate.isel(lat=slice(None, None, -1)), "grids differ"),
        (lambda estimate: estimate.assign_coords(time=estimate.time + 100), "share 0 years"),
        (lambda estimate: estimate.assign_attrs(units="mm/day"), "cannot be converted"),
    ],
)
def test_estimates_that_do_not_match_are_refused(ensemble, result, change, message):
    with pytest.raises(InputError, match=message):
        skill.score(ensemble, change(result.forced_response))


def test_an_estimate_is_never_scored_against_the_members_it_was_made_from(ensemble):
    with pytest.raises(InputError, match="every member"):
        skill.equivalent_ensemble_size(ensemble, method="sn_patterns")
    with pytest.raises(InputError, match="cannot score it"):
        skill.score(ensemble, decompose(ensemble, "sn_patterns"))
    with pytest.raises(InputError, match="have seen those members"):
        skill.score(ensemble, ensemble.mean("member"))
    with pytest.raises(InputError, match="at least two"):
        skill.equivalent_ensemble_size(ensemble.isel(member=[0]), method="polynomial")


@pytest.mark.parametrize(
    ("made_from", "positions"),
    [
        (lambda ensemble: ensemble.isel(member=2, drop=True), "2"),
        (lambda ensemble: ensemble.isel(member=[1, 4]).mean("member"), "1, 4"),
        (lambda ensemble: ensemble.isel(member=[1, 0, 2, 3, 4, 5]).drop_vars("member"), "0, 1"),
    ],
)
def test_a_decomposition_gives_away_the_members_it_was_made_from(ensemble, made_from, positions):
    estimate = decompose(made_from(ensemble), "polynomial", reference_period=(1961, 1990))
    with pytest.raises(InputError, match=rf"positions \[{positions}\]"):
        skill.score(ensemble, estimate)


def test_a_decomposition_of_an_outside_run_scores_as_a_labelled_one(ensemble, result):
    outside = skill.score(ensemble[1:], result.isel(member=0, drop=True))
    xr.testing.assert_allclose(outside.n_eq, skill.score(ensemble, result.isel(member=0)).n_eq)


@pytest.mark.parametrize("members", [0, slice(None)])
def test_estimates_may_have_another_name_for_members(ensemble, result, members):
    estimate = result.forced_response.isel(member=members)
    renamed = skill.score(ensemble, estimate.rename(member="realization"))
    xr.testing.assert_equal(renamed.n_eq, skill.score(ensemble, estimate).n_eq)


@pytest.mark.parametrize("regions", [None, "arctic"])
def test_the_mean_of_a_small_ensemble_is_refused(ensemble, regions):
    with pytest.raises(InputError, match="have seen those members"):
        skill.score(ensemble[:3], ensemble[:3].mean("member"), regions=regions)


def test_coverage_shows_the_years_that_an_estimate_lacks(ensemble, result):
    scores = skill.score(
        ensemble, {"all": result, "half": result.head(time=30)}, trend_period=slice("1970", "1990")
    )
    assert skill.table(scores.sel(region="globe"))["coverage"].tolist() == ["100%", "50%"]
    assert scores.trend_period == "1970-1990"


def test_a_list_of_estimates_is_refused(ensemble, result):
    with pytest.raises(InputError, match="xr.concat"):
        skill.score(ensemble, list(result.forced_response))


def test_a_single_estimate_needs_two_other_members(ensemble, result):
    with pytest.raises(InputError, match="besides its own"):
        skill.score(ensemble[:2], result.isel(member=0))


def test_the_table_says_unresolved(ensemble, forced):
    scores = skill.score(ensemble[:3], forced, regions="globe")
    row = skill.table(scores).iloc[0]
    assert row.index[0] == "n_eq (trend)" and (row["n_eq"], row["RMSE"]) == ("unresolved", "-")


@pytest.fixture(scope="module")
def monthly(forced):
    """Four members, their true forced response, and a false drift of ±3 K in its seasonal cycle."""
    time = xr.date_range("1961-01", "2020-12", freq="MS", calendar="360_day", use_cftime=True)
    truth = forced[:, ::2, ::2].isel(time=np.arange(720) // 12).assign_coords(time=time)
    members = truth.expand_dims(member=4)
    members = members.copy(data=285 + members + np.random.default_rng(0).normal(size=members.shape))
    drift = np.linspace(-3, 3, 720) * np.cos(2 * np.pi * (truth.time.dt.month - 1) / 12)
    return members, truth, truth.copy(data=truth + drift)


def test_a_false_drift_of_the_seasonal_cycle_shows_in_the_monthly_and_seasonal_scores(monthly):
    members, truth, drifting = monthly
    both = {"true": truth, "drifting": drifting}
    scores = skill.score(members, both, regions="globe").squeeze()
    assert scores.rmse.max() < 0.05 and scores.rmse_monthly[0] < 0.1
    assert scores.rmse_monthly[1].item() == pytest.approx((3 / 2) ** 0.5, rel=0.02)
    assert skill.table(scores)["n_eq (monthly)"].iloc[1] == "0.7"
    winter = skill.score(members.chunk(), both, regions="globe", season="DJF").squeeze()
    assert winter.rmse.values == pytest.approx([0, 3**0.5 * (1 + 3**0.5) / 3], abs=0.08)


def test_a_season_s_result_is_scored_against_that_season(monthly):
    members = monthly[0]
    result = decompose(members, "linear", season="JJA")
    sizes = skill.equivalent_ensemble_size(members, method="linear", regions="globe", season="JJA")
    for ensemble in (members, members.forced.anomaly(season="JJA")):
        xr.testing.assert_allclose(
            skill.score(ensemble, result, regions="globe"), sizes, rtol=1e-2, atol=1e-4
        )
    with pytest.raises(InputError, match="different seasons"):
        skill.score(members, result, season="DJF")
    with pytest.raises(InputError, match="DJF"):
        skill.score(members, decompose(members, "linear"), season="DJF")
