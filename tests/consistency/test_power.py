"""Each kind of change is found, and the diagnostics point to it."""

import cloudpickle
import dask
import numpy as np
import pytest
import xarray as xr
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC
from sklearn.tree import DecisionTreeClassifier

from xforced.consistency import consistency_test, pycect
from xforced.fields.regions import Box


def table(members=43, variables=12, seed=0):
    values = np.random.default_rng(seed).normal(size=(variables, members))
    return xr.Dataset({f"v{index}": ("member", row * 10.0**-index) for index, row in enumerate(values)})


def test_a_regional_shift_is_located(shifted, box):
    result = consistency_test(*shifted, regions={"inside": Box(-15, 15, 60, 120), "outside": Box(40, 90)})
    assert result.verdict == "inconsistent"
    xr.testing.assert_equal(result.tas_difference_p_value <= 0.05, box.transpose("lat", "lon"))
    expected = (shifted[0].astype(float).mean("member") - shifted[1].astype(float).mean("member")).mean(
        "time"
    )
    np.testing.assert_allclose(result.tas_difference, expected, atol=1e-4)
    assert (result.tas_region_difference_p_value <= 0.05).values.tolist() == [True, False]
    assert result.tas_region_difference.sel(region="inside") == pytest.approx(1, abs=0.15)


def test_a_dipole_with_no_global_mean_is_found(runs, box):
    dipole = 0.3 * box - 0.3 * box.roll(lon=12)
    assert consistency_test(runs[:3] + dipole, runs[3:]).p_value < 0.01
    assert consistency_test(runs[:3] + dipole, runs[3:], method="pca").p_value > 0.05


@pytest.mark.parametrize("factor", [0.85, 1.15])
def test_a_change_of_variance_is_found_and_measured(runs, factor):
    test = runs[:3] + (factor - 1) * (runs[:3] - runs.mean("member"))
    result = consistency_test(test, runs[3:]).sel(region="globe")
    assert result.p_value < 0.01
    assert result.tas_region_variance_ratio == pytest.approx(factor**2, rel=0.1)
    assert result.tas_region_variance_ratio_p_value < 0.05 < result.tas_region_difference_p_value


def test_one_bad_year_is_dated(runs):
    result = consistency_test(runs[:3] + 0.5 * (runs.time.dt.year == 2007), runs[3:])
    assert result.time.dt.year[result.tas_step_difference_p_value <= 0.05].values.tolist() == [2007]
    assert result.tas_step_difference.sel(time="2007").item() == pytest.approx(0.5, abs=0.15)


def test_a_changed_seasonal_cycle_is_found(make_runs):
    runs = make_runs(years=120, degrees=45).assign_coords(time=xr.date_range("2000", periods=120, freq="MS"))
    assert consistency_test(runs[:3] + 0.2 * np.cos(runs.time.dt.month * np.pi / 6), runs[3:]).p_value < 0.01


def test_a_single_run_takes_the_smallest_p_value(shifted):
    assert consistency_test(shifted[0][0], shifted[1]).p_value == pytest.approx(1 / 21)


@pytest.mark.parametrize("runs_a_side", [4, 8])
def test_two_small_ensembles_are_told_apart(runs, box, runs_a_side):
    result = consistency_test(runs[:runs_a_side] + 1.0 * box, runs[-runs_a_side:])
    assert result.p_value == result.smallest_p_value < 0.05


def test_an_unmasked_fill_value_is_a_difference(runs):
    test = runs[:3].copy()
    test[..., 3, 4] = 1e20
    assert consistency_test(test, runs[3:]).tas_difference_p_value[3, 4] < 0.05


def test_the_variable_and_the_level_are_named(make_runs, box):
    air = xr.concat(
        [make_runs(seed=1), make_runs(seed=2)], xr.DataArray([850, 500], dims="plev", name="plev")
    )
    data = xr.Dataset(
        {"tas": make_runs(), "ta": air, "tracer": 1e-25 * make_runs(seed=3).mean(["lat", "lon"])}
    )
    test = data.isel(member=slice(3))
    result = consistency_test(
        test.assign(ta=test.ta + box * (air.plev == 500)), data.isel(member=slice(3, None))
    )
    assert result["variable"][result.variable_p_value <= 0.05].values.tolist() == ["ta"]
    assert (result.ta_difference_p_value <= 0.05).any(["lat", "lon"]).values.tolist() == [False, True]


@pytest.mark.parametrize(
    "method",
    ["trees", "cnn", "rnn", "spatiotemporal", LogisticRegression(), make_pipeline(StandardScaler(), SVC())],
    ids=lambda method: str(method)[:14],
)
def test_every_classifier_has_power(shifted, method):
    assert consistency_test(*shifted, method=method, permutations=19).verdict == "inconsistent"


def test_a_classifier_that_learns_labels_by_heart_cannot_pass_a_single_run(shifted):
    with pytest.warns(UserWarning, match="scores many relabellings alike"):
        result = consistency_test(shifted[0][0], shifted[1], method=DecisionTreeClassifier())
    assert result.verdict == "inconclusive"


def test_trees_rank_the_variables():
    data = table()
    data["v7"][:3] += 6e-7
    result = consistency_test(data.head(member=3), data.tail(member=40), method="trees", permutations=19)
    assert result.verdict == "inconsistent"
    assert result.importance.idxmax() == result.variable_p_value.idxmin() == "v7"
    assert result.importance.sum() == pytest.approx(1)


def test_refits_go_to_the_active_dask_scheduler_and_survive_pickling(shifted):
    graphs = []

    def remote(graph, keys, **_):
        graphs.append(cloudpickle.loads(cloudpickle.dumps(dict(graph.__dask_graph__()))))
        return dask.get(graphs[-1], keys)

    expected = consistency_test(*shifted, method="cnn", permutations=19)
    with dask.config.set(scheduler=remote):
        xr.testing.assert_allclose(consistency_test(*shifted, method="cnn", permutations=19), expected)
    assert len(graphs[-1]) > 2


def test_the_pca_rule_needs_three_components_in_two_of_three_runs():
    trusted = np.vstack([np.eye(4), -np.eye(4)]) @ (np.eye(4) + 0.1 * np.arange(16).reshape(4, 4))
    patterns = np.linalg.svd(trusted / trusted.std(axis=0))[2] * trusted.std(axis=0)
    is_test = np.arange(11) < 3

    def fails(components, runs):
        test = np.outer(np.arange(3) < runs, 10 * patterns[:components].sum(axis=0))
        return pycect.Rule(4).failing_sigma(np.vstack([test, trusted]), is_test) > 2

    assert (fails(3, 2), fails(2, 3), fails(4, 1)) == (True, False, False)


def test_pca_fails_shifted_global_means():
    data = table()
    result = consistency_test(data.head(member=3) + 4 * data.std(), data.tail(member=40), method="pca")
    assert result.pca_rule_fails
    assert result.verdict == "inconsistent"


def test_pca_reads_the_regions_it_is_given(runs, box):
    test = runs[:3] + 1.0 * box - 1.0 * box.roll(lon=12)
    assert consistency_test(test, runs[3:], method="pca", regions=Box(-20, 20, 60, 120)).p_value < 0.05


def test_cesm1_without_aerosols_differs_most_in_the_north(data_dir):
    test, trusted = (
        xr.load_dataset(data_dir / f"test/CESM1_{name}.nc") for name in ("no_aerosol", "historical")
    )
    result = consistency_test(test, trusted)
    north, south = result.tas_region_difference.sel(region=["northern_hemisphere", "southern_hemisphere"])
    assert result.verdict == "inconsistent"
    assert north > 1.5 * south > 0


def test_relations_cost_a_single_run_nothing(make_runs, box):
    for seed in range(4):
        data = xr.Dataset({name: make_runs(members=20, seed=10 * seed + i) for i, name in enumerate("abc")})
        test = data.isel(member=0)
        test["a"] = test.a + 1.0 * box - 1.0 * box.roll(lon=12)
        assert consistency_test(test, data.tail(member=19)).p_value == 0.05


def test_a_broken_relation_is_found_and_its_variables_named():
    runs = table(members=103, variables=8)
    runs["twin"] = runs.v0 + 0.02 * table(members=103, seed=1).v0
    assert consistency_test(runs.head(member=3), runs.tail(member=100)).verdict == "consistent"
    runs["twin"][:3] += 0.2
    result = consistency_test(runs.head(member=3), runs.tail(member=100))
    assert result.relations_p_value <= 0.01 < result.variable_p_value.min()
    assert set(result.out_of_line.to_series().nlargest(2).index) == {"v0", "twin"}
