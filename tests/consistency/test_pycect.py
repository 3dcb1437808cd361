"""PyCECT's summaries and settings."""

from itertools import combinations

import netCDF4
import numpy as np
import pandas as pd
import pytest
import xarray as xr

from tests.consistency.histories import history, write_pycect_summary
from xforced.cli import main
from xforced.consistency import consistency_test, describe, layout, pycect, summarise
from xforced.errors import InputError

NAMES = ["V0", "V1", "V2"]


def columns(seed):
    """A run whose own areas are not those that its positions suggest."""
    ds = history(seed, 3, 120, 2)
    return ds.assign(area=ds.area * (2 + np.sin(np.radians(ds.lon))) * (1 + abs(ds.lat)))


def rows(seed):
    ds = columns(seed)[NAMES].coarsen(ncol=12).construct(ncol=("lat", "lon"))
    return ds.assign_coords(lat=np.linspace(-81, 81, 10), lon=np.arange(12) * 30.0).assign(
        gw=("lat", np.arange(1.0, 11))
    )


def cells(seed):
    ds = columns(seed).drop_vars(["time", "time_bnds", "lev", "lat", "lon"])
    return ds.rename(ncol="nCells", area="areaCell", time="Time").transpose("Time", "nCells", ...)


def means(ds):
    weight = next(ds[name] for name in layout.WEIGHTS if name in ds)
    return {name: float(ds[name].astype(float).weighted(weight).mean()) for name in NAMES}


def write_summary(path, core):
    return write_pycect_summary(path, pd.DataFrame([means(core(seed)) for seed in range(3, 43)]))


@pytest.mark.parametrize("core", [columns, rows, cells])
def test_history_files_are_averaged_as_in_the_summary(core, tmp_path):
    summary = write_summary(tmp_path / "summary.nc", core)
    for seed in range(3):
        core(seed).to_netcdf(tmp_path / f"run{seed}.nc")
    table = pd.DataFrame([means(core(seed)) for seed in range(3)])
    table.to_csv(tmp_path / "means.csv")
    results = [
        consistency_test(test, summary) for test in (tmp_path / "run*.nc", tmp_path / "means.csv", table)
    ]
    assert results[0].verdict == "consistent"
    assert results[0]["variable"].values.tolist() == NAMES
    xr.testing.assert_allclose(results[0], results[1], rtol=1e-4)
    xr.testing.assert_equal(results[1], results[2])


def test_what_a_summary_leaves_open_is_asked_for(tmp_path):
    summary = write_summary(tmp_path / "summary.nc", cells)
    runs = [xr.concat([cells(99), cells(seed)], "Time", data_vars="minimal") for seed in range(3)]
    with pytest.raises(InputError, match="tslice"):
        consistency_test(runs, summary)
    with pytest.raises(InputError, match="areaCell"):
        consistency_test([run.drop_vars("areaCell") for run in runs], summary, step=1)
    assert consistency_test(runs, summary, step=1).verdict == "consistent"
    assert consistency_test([run.drop_vars("V1") for run in runs], summary, step=1, exclude="V1").consistent


def test_sigma_makes_the_rule_decide(tmp_path, capsys):
    summary = write_summary(tmp_path / "summary.nc", columns)
    pd.DataFrame([means(columns(seed)) for seed in range(3)]).to_csv(test := tmp_path / "means.csv")
    check = ["check", "--trusted", str(summary), "--test", str(test), "--method", "pca", "--nPC", "2"]
    assert [main([*check, *more]) for more in ([], ["--sigMul", "0.01"], ["--sigMul", "2"])] == [0, 1, 0]
    assert main([*check, "--minRunFail", "4"]) == main([*check, "--method", "trees"]) == 2
    assert "settings of method='pca'" in capsys.readouterr().err


def test_averaged_levels_hide_opposite_changes(make_runs):
    air = xr.concat([make_runs(seed=1), make_runs(seed=2)], "lev").transpose("member", ...)
    test = air[:3] + xr.DataArray([0.15, -0.15], dims="lev")
    verdicts = [
        consistency_test(test, air[3:], "pca", failing_components=1, average_levels=averaged).verdict
        for averaged in (True, False)
    ]
    assert verdicts == ["consistent", "inconsistent"]


def test_the_rule_agrees_with_the_components_in_a_real_summary(data_dir):
    path = data_dir / "consistency/mpas_430_summary.nc"
    with netCDF4.Dataset(path) as file:
        stored = {name: np.asarray(v[:]) for name, v in file.variables.items()}
    trusted, changes = pycect.table(path), xr.load_dataset(data_dir / "consistency/mpas_changes.nc")
    for change in changes.change.values:
        test = changes.sel(change=change).head(member=3)
        standard = (test[list(trusted)].to_dataarray().values.T - stored["mu_gm"]) / stored["sigma_gm"]
        sigmas = abs(standard @ stored["loadings_gm"] / stored["sigma_scores_gm"])[:, :26]
        table = (
            xr.concat([test.drop_vars("change"), trusted], "member")[list(trusted)].to_dataarray().values.T
        )
        ours = pycect.Rule(components=26).failing_sigma(table, np.arange(433) < 3)
        assert ours == pytest.approx(np.sort(np.median(sigmas, axis=0))[-3], rel=1e-3)
    assert consistency_test(test, path, "pca", permutations=19, components=26, sigma=2).pca_rule_fails


@pytest.mark.parametrize("in_boxes", [False, True])
@pytest.mark.parametrize("core", [columns, rows, cells])
def test_our_summary_gives_the_scores_that_pycects_does(core, in_boxes, tmp_path, monkeypatch):
    monkeypatch.setattr(layout, "WHOLE_CELLS", 0 if in_boxes else 10**6)
    monkeypatch.setattr(layout, "BOXES", 64)
    ours = summarise([core(seed) for seed in range(3, 43)], tmp_path / "ours.nc")
    scores = [
        abs(consistency_test([core(seed) for seed in range(3)], summary, "pca", sigma=2).pca_score)
        for summary in (ours, write_summary(tmp_path / "theirs.nc", core))
    ]
    np.testing.assert_allclose(*scores, atol=1e-6)


def test_a_gap_in_a_history_file_is_not_averaged_away(tmp_path):
    summary, runs = write_summary(tmp_path / "summary.nc", columns), [columns(seed) for seed in range(3)]
    runs[1].V2[0, 0, 5] = np.nan
    with pytest.raises(InputError, match=r"'V2' is missing .* test_runs\[1\]"):
        consistency_test(runs, summary)
    assert "the summary lacks it: area, hyam, date" in describe(
        consistency_test(runs, summary, ignore_gaps=True)
    )


def normal_table(runs, seed, variables=10):
    return pd.DataFrame(np.random.default_rng(seed).normal(size=(runs, variables))).add_prefix("V")


@pytest.mark.parametrize("failing_runs", [1, 2, 3])
def test_more_than_three_runs_are_judged_by_the_share_of_their_triples(failing_runs):
    rule = {"method": "pca", "sigma": 1.0, "failing_runs": failing_runs}
    result = consistency_test(1.3 * normal_table(7, 0), normal_table(60, 1), **rule)
    beyond = abs(result.pca_score.values) > 1
    fails = [(np.sum(triple, axis=0) >= failing_runs).sum() >= 3 for triple in combinations(beyond, 3)]
    assert result.pca_failed_share == pytest.approx(np.mean(fails))
    assert result.consistent == (np.mean(fails) <= 0.1)
    assert f"(EET): {np.mean(fails):.2%}" in describe(result)


def test_a_dozen_unchanged_runs_pass_with_two_of_three():
    assert consistency_test(
        normal_table(12, 0, 60), normal_table(500, 1, 60), "pca", sigma=2.23, failing_runs=2
    ).consistent


def test_the_rule_gives_no_verdict_on_one_run():
    with pytest.warns(UserWarning, match="no verdict"):
        result = consistency_test(2 * normal_table(1, 0), normal_table(60, 1), "pca", sigma=1)
    assert result.verdict == "inconclusive" and "pca_rule_fails" not in result


@pytest.mark.parametrize(("asked", "used"), [(7, 7), (11, 11), (12, 8), (128, 8)])
def test_more_components_than_variables_means_four_fifths(asked, used):
    test, trusted = normal_table(3, 0, 11).assign(fixed=1.0), normal_table(60, 1, 11).assign(fixed=1.0)
    assert consistency_test(test, trusted, "pca", components=asked, sigma=2).sizes["component"] == used


def test_the_report_names_the_failing_components_and_their_runs():
    trusted = normal_table(60, 1)
    patterns = np.linalg.svd((trusted - trusted.mean()) / trusted.std())[2] * trusted.std().values
    test = 0.01 * normal_table(3, 0) + trusted.mean() + np.outer([5, 0, 5], patterns[[0, 3, 4]].sum(axis=0))
    report = describe(consistency_test(test, trusted, "pca", sigma=2))
    assert report.startswith("INCONSISTENT")
    assert "Component 4 fails in runs 1, 3" in report and report.count("Component") == 3
    assert "(row=2), fails components: none" in report and "(row=3), fails components: 1, 4, 5" in report
