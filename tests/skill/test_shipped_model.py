"""A few loose floors on real ensembles. Nothing may be chosen on these, so they catch only gross faults."""

import pytest

from benchmarks.accuracy.bench import BLENDED, CESM1, MIROC6, REGRESSION, Bench
from benchmarks.accuracy.checks import no_invented_warming
from benchmarks.accuracy.intervals import interval_scores


@pytest.fixture(scope="module")
def bench(data_dir):
    return Bench(data_dir)


@pytest.mark.parametrize("name", [CESM1, MIROC6])
def test_the_default_beats_the_regression_by_far(bench, name):
    ours, theirs = bench.overall(name), bench.overall(name, REGRESSION)
    assert ours.n_eq > 1.3 * theirs.n_eq
    assert ours.n_eq_trend > 1.5 * theirs.n_eq_trend


def test_no_warming_is_invented(bench):
    assert max(check.value for check in no_invented_warming(bench)) < 0.06


def test_intervals_hold(bench):
    assert interval_scores(bench.result(CESM1)).coverage.mean() > 0.8


@pytest.mark.parametrize(("rival", "members"), [(REGRESSION, 30), (BLENDED, 38)])
def test_the_rivals_keep_their_strength(bench, rival, members):
    assert bench.overall(CESM1, rival).n_eq >= members
