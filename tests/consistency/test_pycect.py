"""PyCECT's summaries and settings."""

import netCDF4
import numpy as np
import pandas as pd
import pytest
import xarray as xr

from benchmarks.histories import history
from xforced.cli import main
from xforced.consistency import consistency_test
from xforced.consistency.inputs import pycect
from xforced.consistency.refitted import pca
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
    weight = next(ds[name] for name in pycect.WEIGHTS if name in ds)
    return {name: float(ds[name].astype(float).weighted(weight).mean()) for name in NAMES}


def write_summary(path, core):
    table = pd.DataFrame([means(core(seed)) for seed in range(3, 43)])
    names = np.array([name.ljust(4) for name in NAMES], "S")
    xr.Dataset({"vars": ("nvars", names), "global_mean": (("nvars", "ens_size"), table.T)}).to_netcdf(path)
    return path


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
        ours = pca.Rule(components=26).failing_sigma(table, np.arange(433) < 3)
        assert ours == pytest.approx(np.sort(np.median(sigmas, axis=0))[-3], rel=1e-3)
    assert consistency_test(test, path, "pca", permutations=19, components=26, sigma=2).pca_rule_fails


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("V0,V1,V2\n1,2,3\n4,#DIV/0!,6\n", "'V1' is '#DIV/0!' in row 2"),
        ("V0,V1,V2\n1,2,\n4,5,6\n", "'V2' is .*nan.* in row 1"),
        ('V0,V1,V2\n1,"2,000",3\n', r"no values of \['V1'\]"),
        ("V0;V1;V2\n1;2;3\n", "needs commas"),
    ],
)
def test_a_cell_that_is_no_number_never_drops_its_variable(text, message, tmp_path):
    (tmp_path / "means.csv").write_text(text)
    trusted = pd.DataFrame(np.random.default_rng(0).normal(size=(30, 3)), columns=NAMES)
    with pytest.raises(InputError, match=message):
        consistency_test(tmp_path / "means.csv", trusted)
