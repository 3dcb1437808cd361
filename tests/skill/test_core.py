import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.signal import lfilter

from xforced.errors import InputError
from xforced.skill import relative_error, score_arrays

YEARS, CELLS = 60, 24
AREA = np.full(CELLS, 1 / CELLS)
RAMP = np.linspace(-1, 1, YEARS)[:, None]
FORCED = RAMP * np.linspace(0.5, 2, CELLS)
TREND_PROJECTION = RAMP @ RAMP.T / (RAMP**2).sum()


def red_noise(rng, n):
    """Correlated in time and in space."""
    white = rng.standard_normal((n, YEARS + 20, CELLS))
    noise = lfilter([1], [1, -0.5], white + np.roll(white, 1, axis=2), axis=1)[:, 20:]
    return noise - noise.mean(axis=1, keepdims=True)


@settings(max_examples=25, deadline=None, derandomize=True)
@given(n=st.integers(2, 7), seed=st.integers(0, 99), gaps=st.sampled_from([0, 0.05]))
def test_error_is_the_leave_one_out_definition(n, seed, gaps):
    rng = np.random.default_rng(seed)
    members = 280 + FORCED + red_noise(rng, n)
    estimates = 0.8 * TREND_PROJECTION @ members + rng.standard_normal((n, 1, CELLS))
    members[rng.random(members.shape) < gaps] = np.nan
    area = rng.random(CELLS)
    scores = score_arrays(members, estimates, area)

    hidden = np.where(np.isnan(members).any(axis=0), np.nan, 0)
    x, e = (a + hidden - np.nanmean(a + hidden, axis=1, keepdims=True) for a in (members, estimates))

    def mean(values):
        return np.nansum(values * area) / np.nansum((0 * values + 1) * area)

    noise = mean(x.var(axis=0, ddof=1))
    error = mean((e - (x.sum(axis=0) - x) / (n - 1)) ** 2) - noise / (n - 1)
    assert scores["internal_variance"] == pytest.approx(noise, rel=1e-4)
    assert scores["error_squared"] == pytest.approx(error, abs=1e-4)
    assert scores["variance"] == pytest.approx(mean(e.var(axis=0, ddof=1)), rel=1e-3)
    assert scores["rmse_paper"] ** 2 == pytest.approx(mean((e - x.mean(axis=0)) ** 2), rel=1e-3)
    assert scores["n_eq_lower"] <= scores["n_eq"] <= scores["n_eq_upper"]


def test_a_mean_of_ten_independent_members_is_worth_ten():
    rng = np.random.default_rng(0)
    estimates = FORCED + red_noise(rng, 30) / np.sqrt(10)
    scores = score_arrays(FORCED + red_noise(rng, 30), estimates, AREA)
    assert scores["n_eq"] == pytest.approx(10, rel=0.08)
    # The full mean's own noise counts against the estimate and for the sub-ensembles.
    assert scores["n_eq_paper"] == pytest.approx(1 / (1 / 10 + 2 / 30), rel=0.08)


def test_a_member_is_worth_one_member_and_a_poor_estimate_less():
    members = FORCED + red_noise(np.random.default_rng(0), 10)
    assert relative_error(members, members, AREA) == pytest.approx(1)
    assert score_arrays(members, members, AREA)["n_eq_paper"] == pytest.approx(1, rel=0.02)
    assert score_arrays(members, 2 * members, AREA)["n_eq_paper"] < 0.3


def test_bias_trend_and_calibration_scores_recover_what_was_put_in():
    rng = np.random.default_rng(0)
    estimates = 0.8 * FORCED + 0.02 * rng.standard_normal((20, YEARS, CELLS))
    members = FORCED + 0.1 * red_noise(rng, 20)
    bias_squared = np.mean((0.2 * FORCED) ** 2)
    stderr = np.full(members.shape, 2 * np.sqrt(bias_squared + 0.02**2))
    scores = score_arrays(members, estimates, AREA, stderr)
    assert scores["bias_squared"] == pytest.approx(bias_squared, rel=0.05)
    assert scores["variance"] == pytest.approx(0.02**2, rel=0.05)
    assert scores["stderr_ratio"] == pytest.approx(2, rel=0.03)
    assert scores["recent_bias"] == pytest.approx(-0.2 * FORCED[-20:].mean(), rel=0.05)
    assert scores["trend_amplitude"] == pytest.approx(0.8, abs=0.01)
    assert scores["trend_error"] == pytest.approx(0.2, abs=0.01)
    assert scores["trend_correlation"] > 0.99
    assert scores["error_squared_by_year"][-1] == pytest.approx(np.mean((0.2 * FORCED[-1]) ** 2), rel=0.15)


@pytest.mark.parametrize("n", [2, 3, 8, 30])
@pytest.mark.parametrize("gain", [1.0, 0.5], ids=["variance", "bias"])
def test_the_interval_covers_the_true_size(n, gain):
    rng = np.random.default_rng(n)
    noise = red_noise(rng, 1000)
    truth = np.mean(noise**2) / np.mean((gain * TREND_PROJECTION @ (FORCED + noise) - FORCED) ** 2)
    covered = []
    for _ in range(100):
        members = FORCED + red_noise(rng, n)
        scores = score_arrays(members, gain * TREND_PROJECTION @ members, AREA)
        covered.append(scores["n_eq_lower"] <= truth <= scores["n_eq_upper"])
    assert np.mean(covered) >= 0.82
    assert n < 8 or np.mean(covered) < 1


def test_the_interval_is_open_at_the_top_when_two_members_cannot_bound_it():
    members = FORCED + red_noise(np.random.default_rng(0), 2)
    scores = score_arrays(members, np.stack([FORCED, FORCED]), AREA)
    assert scores["n_eq_upper"] == np.inf
    assert 1 < scores["n_eq_lower"] < np.inf


def test_inputs_are_left_unchanged():
    members = (5 + red_noise(np.random.default_rng(0), 3)).astype(np.float32)
    before = members.copy()
    score_arrays(members, members, AREA)
    np.testing.assert_array_equal(members, before)


@pytest.mark.parametrize(
    ("choose", "message"),
    [
        (lambda members: members[:1], "at least two"),
        (lambda members: members[[0, 1, 2, 1]], "positions 1 and 3 are identical"),
        (lambda members: members * np.array([1, np.nan, 1])[:, None, None], "empty members"),
    ],
)
def test_ensembles_that_cannot_be_scored_are_refused(choose, message):
    members = choose(red_noise(np.random.default_rng(0), 3))
    with pytest.raises(InputError, match=message):
        score_arrays(members, members, AREA)


def test_a_members_own_trend_is_worth_one_and_a_mean_of_four_others_four():
    rng = np.random.default_rng(0)
    truth = np.linspace(0, 1, 40)[:, None] * rng.normal(size=3000)
    members, others = truth + rng.normal(size=(2, 3, 40, 3000))
    area = np.ones(3000)
    assert score_arrays(members, members, area)["n_eq_trend"] == pytest.approx(1)
    assert score_arrays(members, (truth + others) / 2, area)["n_eq_trend"] == pytest.approx(4, rel=0.2)


def test_an_error_that_three_members_cannot_measure_is_unresolved():
    members = np.random.default_rng(1).normal(size=(3, 40, 30))
    assert not score_arrays(members, np.zeros_like(members), np.ones(30))["resolved"]
    assert score_arrays(members, members, np.ones(30))["resolved"]
