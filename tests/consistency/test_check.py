"""The command, its report and its figure."""

import json

import matplotlib.pyplot as plt
import pytest
import xarray as xr

from xforced.cli import main
from xforced.consistency import consistency_test, describe
from xforced.consistency.plot import plot_result


@pytest.fixture
def check(tmp_path, monkeypatch, runs, shifted):
    monkeypatch.chdir(tmp_path)
    runs[3:].to_netcdf("trusted.nc")
    shifted[0].to_netcdf("shifted.nc")
    for index in range(3):
        runs[index].to_netcdf(f"same.{index}.nc")
    yield lambda *arguments: main(["check", "--trusted", "trusted.nc", "--test", *arguments])
    plt.close("all")


def test_consistent_runs_exit_with_0(check, capsys):
    assert check("same.*.nc") == 0
    assert capsys.readouterr().out.startswith("CONSISTENT")


def test_inconsistent_runs_exit_with_1_and_write_their_findings(check, capsys, tmp_path):
    assert check("shifted.nc", "--json", "out/report.json", "--plot", "out/report.png") == 1
    report = json.loads((tmp_path / "out/report.json").read_text())
    cells = report["variables"][0]["flagged"]["difference"]
    assert (report["verdict"], report["test_runs"], report["trusted_runs"]) == ("inconsistent", 3, 20)
    assert (cells["count"], cells["of"]) == (8, 288)
    assert abs(float(cells["largest"][0]["where"]["lon"]) - 90) < 30
    assert "mean differs in 8 of 288 cells" in capsys.readouterr().out
    assert plt.imread(tmp_path / "out/report.png").std() > 0


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["missing.nc"], "No file matches"),
        (["trusted.nc"], "on both sides"),
        (["shifted.nc", "--variable", "pr"], "no values of"),
        (["shifted.nc", "--json", "trusted.nc"], "part of the input"),
        (["shifted.nc", "--plot", "figure.unknown"], "not supported"),
    ],
)
def test_errors_exit_with_2(check, capsys, arguments, message):
    assert check(*arguments) == 2
    assert message in capsys.readouterr().err


def test_too_few_runs_do_not_pass(check, capsys):
    with pytest.warns(UserWarning, match="Too few runs"):
        assert check("same.0.nc", "--alpha", "0.01") == 2
    assert "INCONCLUSIVE" in capsys.readouterr().out


def test_a_folder_is_one_run_split_by_time_and_variable(make_runs, tmp_path, capsys):
    data = xr.Dataset({"tas": make_runs(), "ts": make_runs(seed=1)})
    data.tail(member=22).to_zarr(tmp_path / "trusted.zarr", consolidated=False, zarr_format=2)
    (tmp_path / "run").mkdir()
    for name, shift in (("tas", 0), ("ts", 1)):
        for start in (0, 6):
            (data[name][0, start : start + 6] + shift).to_netcdf(tmp_path / f"run/{name}_{start}.nc")
    assert main(["check", "--trusted", str(tmp_path / "trusted.zarr"), "--test", str(tmp_path / "run")]) == 1
    assert "Variables that differ: 1 of 2\nts " in capsys.readouterr().out


@pytest.mark.parametrize(
    ("change", "panel"),
    [
        (lambda runs: xr.concat([runs, runs.roll(lon=3)], "lev"), "Ratio of the variances"),
        (lambda runs: runs.isel(lat=6, drop=True).convert_calendar("noleap"), "Steps that differ anywhere"),
        (
            lambda runs: xr.Dataset(
                {"a": runs[:, :, 6, 5], "b": runs[:, :, 0, 0].drop_vars(["lat", "lon"])}
            ).mean("time"),
            "Variables",
        ),
    ],
)
def test_every_layout_has_a_figure_and_a_report(shifted, change, panel):
    result = consistency_test(*map(change, shifted), permutations=99)
    figure = plot_result(result)
    assert panel in [ax.get_title() for ax in figure.axes]
    assert figure.get_suptitle().startswith("Inconsistent")
    assert "mean differs" in describe(result)
    plt.close(figure)


def test_a_folder_of_whole_runs_is_as_many_runs(check, runs, tmp_path, capsys):
    (tmp_path / "new").mkdir()
    for index in range(3):
        runs[index].to_netcdf(f"new/{index}.nc")
    assert check("new") == 0
    assert "3 test and 20 trusted runs" in capsys.readouterr().out


def test_a_member_dimension_that_no_run_has_is_refused(check, capsys):
    assert check("shifted.nc", "--member-dim", "run") == 2
    assert "not among the dimensions" in capsys.readouterr().err


def test_stacked_cells_keep_their_positions(shifted):
    result = consistency_test(*(runs.stack(cell=("lat", "lon")) for runs in shifted), permutations=99)
    assert abs(result.lon[result.tas_difference.argmax("cell")] - 90) < 30
    plt.close(plot_result(result))


def test_a_folder_of_cmip_pieces_is_sorted_into_runs_of_one_kind(check, runs, tmp_path, capsys):
    (tmp_path / "new").mkdir()
    for index, member in enumerate(["r1i1p1f1", "r2i1p1f1", "r1i1p3f1"]):
        run = runs[index].to_dataset().assign_attrs(source_id="M", experiment_id="x", variant_label=member)
        for start in (0, 6):
            run.isel(time=slice(start, start + 6)).to_netcdf(f"new/{index}_{start}.nc")
    assert check("new") == 0
    assert "3 test and 20 trusted runs" in capsys.readouterr().out
    assert main(["check", "--trusted", "new", "--test", "shifted.nc"]) == 2
    assert "'M i1p1f1', 'M i1p3f1'" in capsys.readouterr().err
