"""Every file, run and variable is tested, or causes a failure or an error, or is listed as no result."""

import gzip
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr

from xforced.cli import main
from xforced.consistency import consistency_test, describe, summarise
from xforced.errors import InputError


@pytest.fixture
def tables():
    values = np.random.default_rng(0).normal(size=(43, 3)) * [0.01, 2, 0.1] + [288, 98500, 240]
    table = pd.DataFrame(values, columns=["TS", "PS", "FLNT"])
    return table[:3].copy(), table[3:].copy()


@pytest.fixture
def folders(make_runs, tmp_path, monkeypatch):
    """Runs with a constant, of which twenty are summarised and two are in `new`."""
    monkeypatch.chdir(tmp_path)
    tas = make_runs(years=2, degrees=30).drop_vars("member")
    runs = [xr.Dataset({"tas": run, "SOLIN": xr.full_like(run, 340)}) for run in tas]
    summarise(runs[3:], "summary.nc")
    Path("new/deeper").mkdir(parents=True)
    for index in range(2):
        runs[index].to_netcdf(f"new/run{index}.nc")
    return runs


def check(*more):
    return main(["check", "--trusted", "summary.nc", "--test", "new", "-q", *more])


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("NaN,NaN,NaN", "'TS' is 'nan' in line 3"),
        (",,", "'TS' is 'nan' in line 3"),
        ("288,,240", "'PS' is 'nan' in line 3"),
        ("288,******,240", "'PS' is 'nan' in line 3"),
        ("288,#DIV/0!,240", "'PS' is '#DIV/0!' on line 3"),
        ("288,inf,240", r"'PS' is infinite in .*line=3"),
    ],
)
def test_a_crashed_row_is_refused(tables, row, message, tmp_path):
    (path := tmp_path / "means.csv").write_text(f"TS,PS,FLNT\n288,98500,240\n{row}\n288.01,98501,240.1\n")
    with pytest.raises(InputError, match=message):
        consistency_test(path, tables[1])


@pytest.mark.parametrize("row", ["ERR,ERR,ERR", "***,***,***", "#VALUE!,#VALUE!,#VALUE!", "crashed"])
@pytest.mark.parametrize("place", [1, 3])
def test_a_crashed_row_is_not_taken_for_units_or_a_footer(tables, row, place, tmp_path):
    lines = ["TS,PS,FLNT", "288,98500,240", "288.01,98501,240.1"]
    (path := tmp_path / "means.csv").write_text("\n".join([*lines[:place], row, *lines[place:]]))
    with pytest.raises(InputError, match=f"ine {place + 1}"):
        consistency_test(path, tables[1])


def test_a_run_of_fill_values_is_named(runs):
    runs[1] = 9.96921e36
    assert "(member=1): far out" in consistency_test(runs[:3], runs[3:]).verdict.reason


def test_decimal_commas_are_read(tables, tmp_path):
    tables[0].to_csv(tmp_path / "means.csv", sep=";", decimal=",")
    assert (
        consistency_test(tmp_path / "means.csv", tables[1]).statistic == consistency_test(*tables).statistic
    )


@pytest.mark.parametrize(
    ("name", "labels"),
    [
        ("run_id", np.arange(43)[::-1]),
        ("seed", np.random.default_rng(0).permutation(10**6)[:43] + 10**7 * (np.arange(43) < 3)),
        ("k", np.delete(np.arange(45), [9, 20])),
        ("pertlim", 1e-14 * np.arange(43)),
        ("file", [f"f2000.{index}" for index in range(43)]),
    ],
)
def test_a_column_that_labels_the_runs_is_listed_and_not_tested(tables, name, labels):
    result = consistency_test(tables[0].assign(**{name: labels[:3]}), tables[1].assign(**{name: labels[3:]}))
    assert result.statistic == consistency_test(*tables).statistic
    assert f"only labels the runs: {name}" in describe(result)


@pytest.mark.parametrize("name", ["iterations", "NO", "cloud_index"])
def test_a_count_is_a_result(tables, name):
    counts = np.random.default_rng(0).poisson(100, 43) + 60 * (np.arange(43) < 3)
    assert not consistency_test(
        tables[0].assign(**{name: counts[:3]}), tables[1].assign(**{name: counts[3:]})
    ).consistent


@pytest.mark.parametrize("cells", [["ok", "crashed", "ok"], ["288 K", "289 K", "293 K"]])
def test_other_text_in_a_table_must_be_excluded(tables, cells):
    with pytest.raises(InputError, match="exclude 'odd'"):
        consistency_test(tables[0].assign(odd=cells), tables[1])
    assert consistency_test(tables[0].assign(odd=cells), tables[1], exclude="odd").consistent


@pytest.mark.parametrize("rule", [{}, {"method": "pca", "sigma": 2}])
@pytest.mark.parametrize(("usual", "changed"), [(340.1, 680.2), (340.1, 340.1001), (0, 1e-30)])
def test_a_constant_that_changes_in_one_run_fails(tables, rule, usual, changed):
    test, trusted = (table.assign(SOLIN=usual) for table in tables)
    assert consistency_test(test.assign(SOLIN=np.nextafter(usual, 0)), trusted, **rule).consistent
    result = consistency_test(test.assign(SOLIN=[usual, changed, usual]), trusted, **rule)
    assert result.verdict == "inconsistent" and "(row=2): 'SOLIN' differs" in result.verdict.reason


def test_a_level_that_was_constant_and_a_variable_stored_once_are_tested(runs):
    air = xr.concat([runs, 0 * runs], "lev").transpose("member", ...)
    air[1, 1] = 500
    assert "member=1" in consistency_test(air[:3], air[3:]).verdict.reason
    test, trusted = (side.to_dataset().assign(co2=ppm) for side, ppm in ((runs[:3], 560), (runs[3:], 280)))
    assert "'co2' differs" in consistency_test(test, trusted).verdict.reason


@pytest.mark.parametrize("name", ["run2.nc4", "deeper/run2.nc", "RUN2.NC", "run2", "run2.nc.part"])
def test_every_run_in_a_folder_is_read(folders, name, capsys):
    folders[2].assign(tas=folders[2].tas + 50).to_netcdf(f"new/{name}")
    assert check() == 1
    assert name in capsys.readouterr().out


@pytest.mark.parametrize(("name", "content"), [("run2.nc", b""), ("run2.nc.gz", gzip.compress(b"CDF"))])
def test_a_file_that_cannot_be_read_is_refused(folders, name, content, capsys):
    Path("new", name).write_bytes(content)
    assert check() == 2
    assert name in capsys.readouterr().err


def test_the_report_counts_what_was_tested_and_lists_the_rest(folders):
    Path("new/model.log").write_text("finished")
    folders[2].assign(written="today").to_netcdf("new/run2.nc")
    assert check("--json", "new/report.json") == check("--json", "new/report.json") == 0
    report = json.loads(Path("new/report.json").read_text())
    assert (report["test_runs"], report["files"], report["identical"]) == (3, 4, ["SOLIN"])
    assert [Path(name).name for name in report["not_tested"]] == ["model.log", "written"]


def test_a_variable_that_the_trusted_runs_lack_is_refused_unless_excluded(folders, capsys):
    folders[2].assign(pr=folders[2].tas).to_netcdf("new/run2.nc")
    assert (check(), check("--exclude", "pr")) == (2, 0)
    assert "['pr']" in capsys.readouterr().err
    summarise(folders[3:], "summary.nc", exclude="pr", overwrite=True)
    assert check() == 0


def test_runs_in_a_group_are_not_passed_over(folders, capsys):
    folders[2].to_netcdf("new/run1.nc", mode="a", group="rerun")
    assert check() == 2
    assert "rerun" in capsys.readouterr().err


@pytest.mark.parametrize("fault", [["--test", "missing.nc"], ["--alpha", "2"], ["--plot", "figure.unknown"]])
def test_an_error_leaves_no_earlier_report(folders, fault):
    assert (check("--json", "report.json"), check("--json", "report.json", *fault)) == (0, 2)
    assert not Path("report.json").exists()


def test_clashing_names_are_refused_before_the_runs_are_read(folders, tmp_path):
    clashing = folders[0].rename(SOLIN="tas_region")
    (tmp_path / "damaged.nc").write_bytes(b"")
    with pytest.raises(InputError, match="would hide"):
        consistency_test(tmp_path / "damaged.nc", [clashing, clashing])


def test_a_run_that_left_only_its_log_is_refused(folders, capsys):
    for folder in ("run2/hist", "run2/logs", "logs"):
        Path("new", folder).mkdir(parents=True)
        Path("new", folder, "model.log").write_text("started")
    folders[2].to_netcdf("new/run2/hist/h0.nc")
    assert check() == 0
    Path("new/run10/logs").mkdir(parents=True)
    Path("new/run10/logs/model.log").write_text("started")
    assert check() == 2
    assert "run10 is named as the runs are" in capsys.readouterr().err


@pytest.mark.parametrize("in_files", [False, True])
def test_a_field_kept_as_a_coordinate_is_tested(make_runs, in_files, tmp_path):
    tas, ps = (make_runs(years=2, degrees=30, seed=seed) for seed in (0, 1))
    ps[1] += 50
    runs = tas.to_dataset().assign_coords(ps=ps)
    sides = runs.head(member=3), runs.tail(member=20)
    if in_files:
        for index in range(23):
            runs.isel(member=index, drop=True).to_netcdf(tmp_path / f"{index:02}.nc")
        sides = sorted(tmp_path.iterdir())[:3], sorted(tmp_path.iterdir())[3:]
    assert "of 'ps'" in consistency_test(*sides).verdict.reason
