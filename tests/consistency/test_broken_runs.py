import numpy as np
import pytest
import xarray as xr

from xforced.consistency import consistency_test, describe


@pytest.fixture
def runs(make_runs):
    return make_runs(members=33)


def test_gaps_that_the_trusted_runs_lack_are_a_failure(runs):
    test = runs[:3].where((runs.lat > 0) | (runs.time.dt.year < 2005))
    result = consistency_test(test, runs[3:])
    assert result.verdict == "inconsistent"
    assert "1,008 values of 'tas' are missing" in describe(result)


def test_gaps_that_come_and_go_in_every_run_are_not(runs):
    flickering = runs.where(runs - runs.mean("member") < 1.8)
    assert consistency_test(flickering[:3], flickering[3:]).verdict == "consistent"


@pytest.mark.parametrize("method", ["multiscale", "pca"])
@pytest.mark.parametrize(("where", "change"), [(..., 50), (..., 3), ((3, 4, 5), 1e20)])
def test_one_broken_test_run_fails_and_is_named(runs, method, where, change):
    runs.values[1][where] += change
    result = consistency_test(runs[:3], runs[3:], method, permutations=99)
    assert result.verdict == "inconsistent"
    assert result.verdict.reason.count("member=") == result.verdict.reason.count("member=1)") == 1
    assert result.p_value >= 0.01


@pytest.mark.parametrize("as_list", [False, True])
@pytest.mark.parametrize(("shift", "verdict"), [(1, "inconsistent"), (0, "consistent")])
def test_an_odd_trusted_run_is_named_and_hides_nothing(runs, as_list, shift, verdict):
    runs[10] += 3
    with pytest.warns(UserWarning, match=r"Left out .*(member=10|trusted_runs\[7\])"):
        result = consistency_test(runs[:3] + shift, list(runs[3:]) if as_list else runs[3:])
    assert (result.verdict, result.trusted_runs) == (verdict, 29)


@pytest.mark.parametrize("trusted", [4, 30])
def test_chance_alone_breaks_no_run(trusted):
    for seed in range(25):
        values = np.random.default_rng(seed).gamma(2, size=(6, 3 + trusted))
        table = xr.Dataset({f"v{index}": ("member", row) for index, row in enumerate(values)})
        result = consistency_test(table.head(member=3), table.tail(member=trusted), permutations=19)
        assert "reason" not in result.verdict.attrs or "Failed" not in result.verdict.reason
