"""The p-value is exact: whichever runs are called the test, the same statistics come out."""

from itertools import combinations

import numpy as np
import pytest
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.linear_model import LogisticRegression

from xforced.consistency import consistency_test
from xforced.consistency.permutation import count_labellings, draw_labellings, exceedance


@settings(derandomize=True, max_examples=40, deadline=None)
@given(st.integers(1, 6), st.integers(1, 9), st.integers(1, 300))
def test_labellings_are_distinct_splits_led_by_the_real_one(tests, trusted, permutations):
    is_test = np.arange(tests + trusted) < tests
    rows = draw_labellings(is_test, permutations, np.random.default_rng(0))
    splits = {frozenset([row.tobytes(), (~row).tobytes()]) for row in rows}
    assert (rows[0] == is_test).all()
    assert (rows.sum(axis=1) == tests).all()
    assert len(splits) == len(rows) == min(permutations + 1, count_labellings(tests, trusted))


def test_ties_count_against_a_difference():
    assert exceedance(3.0, np.array([3.0, 3.0 - 1e-9, 1.0, 2.0])) == 0.5


@pytest.mark.parametrize(
    "method", ["multiscale", "trees", "cnn", "rnn", "spatiotemporal", "pca", LogisticRegression()], ids=str
)
def test_the_statistic_of_a_split_does_not_depend_on_which_split_is_real(make_runs, method):
    runs = make_runs(members=6, degrees=30)
    runs[4, :3, 2] = np.nan

    def statistics(test):
        result = consistency_test(runs[test], runs.drop_isel(member=test), method=method, alpha=0.5)
        return np.sort([result.statistic, *result.permuted_statistic.values])

    np.testing.assert_allclose(
        statistics([0, 1]), statistics([4, 2]), rtol=5e-3, atol=5e-3 * (method == "multiscale")
    )


def test_p_values_over_all_splits_are_uniform(make_runs):
    runs = make_runs(members=6, degrees=30)
    data = xr.Dataset({"tas": runs, "skewed": np.exp(runs - runs.mean("time")).isel(lat=0, drop=True)})
    p_values = [
        consistency_test(data.isel(member=list(test)), data.drop_isel(member=list(test)), alpha=0.5).p_value
        for test in combinations(range(6), 2)
    ]
    np.testing.assert_allclose(np.sort(p_values), np.arange(1, 16) / 15)


def test_cells_that_did_not_change_are_rarely_flagged(make_runs, box):
    wrongly_flagged = 0
    for seed in range(20):
        runs = make_runs(seed=seed)
        result = consistency_test(runs[:3] + 1.0 * box, runs[3:], permutations=99, seed=seed, regions="globe")
        wrongly_flagged += bool((result.tas_difference_p_value.where(~box) <= 0.05).any())
    assert wrongly_flagged <= 3


def test_nothing_is_flagged_in_consistent_runs(runs):
    result = consistency_test(runs[:3], runs[3:])
    assert result.verdict == "consistent"
    assert result.consistent
    assert all(
        result[name].min() >= result.p_value for name in result if name.endswith("_p_value") and "tas" in name
    )


def test_the_seed_fixes_the_result(runs):
    first, again, other = (
        consistency_test(runs[:4], runs[4:], permutations=99, seed=seed) for seed in (1, 1, 2)
    )
    xr.testing.assert_equal(first, again)
    assert not first.permuted_statistic.equals(other.permuted_statistic)


def test_ignored_gaps_are_no_evidence(runs):
    gappy = runs[0].where((runs.lat > -30) | (runs.time.dt.year > 2006))
    result = consistency_test(gappy, runs[1:], ignore_gaps=True)
    assert result.verdict == "consistent"
    masked = consistency_test(gappy, runs[1:].where(gappy.notnull()))
    assert result.statistic == masked.statistic
    assert result.share_compared.item() == pytest.approx(gappy.notnull().mean().item())


@pytest.mark.parametrize(("tests", "trusted", "needed"), [(1, 8, 19), (3, 3, 4)])
def test_too_few_runs_are_inconclusive(runs, tests, trusted, needed):
    with pytest.warns(UserWarning, match=f"Too few runs.*at least {needed} trusted"):
        result = consistency_test(runs[:tests] + 5, runs[tests : tests + trusted])
    assert result.verdict == "inconclusive"
    assert not result.consistent
    assert result.p_value == result.smallest_p_value == pytest.approx(1 / count_labellings(tests, trusted))


def test_rounding_in_the_zero_means_of_anomalies_is_no_evidence(make_runs):
    runs = make_runs(years=48, degrees=30).assign_coords(time=xr.date_range("2000", periods=48, freq="MS"))
    months = (side.groupby("time.month") for side in (runs[:3], runs[3:].astype(float)))
    coarse, exact = (side - side.mean() for side in months)
    assert consistency_test(coarse, exact).verdict == "consistent"
    coarse[..., 2, 3] += 0.05
    assert consistency_test(coarse, exact).verdict == "inconsistent"
