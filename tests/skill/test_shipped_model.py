"""The shipped models on real ensembles. Each check has a floor near its value, and a target."""

from pathlib import Path

import pandas as pd
import pytest

from benchmarks.accuracy.bench import REGRESSION, Bench
from benchmarks.accuracy.checks import BEHAVIOURS, skill_targets
from benchmarks.accuracy.driven import DRIVEN
from benchmarks.accuracy.questions import QUESTIONS

FLOORS = pd.read_csv(Path(__file__).with_name("floors.csv"), index_col=["group", "check"])


@pytest.fixture(scope="module")
def bench(data_dir):
    return Bench(data_dir, rivals=(REGRESSION,))


@pytest.mark.parametrize(
    "group", [skill_targets, *BEHAVIOURS, *DRIVEN, *QUESTIONS], ids=lambda group: group.__name__
)
def test_no_check_falls_below_its_floor(bench, group):
    floors = FLOORS.loc[group.__name__]
    checks = list(group(bench))
    found = pd.Series({check.what: float(check.value) for check in checks})
    assert list(found.index) == list(floors.index)
    assert found[~found.between(floors.lowest, floors.highest)].to_dict() == {}
    assert [check for check in checks if check.shortfall and floors.meets_target[check.what]] == []
