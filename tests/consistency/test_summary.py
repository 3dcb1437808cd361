"""A summary stands in for the trusted runs, whole or averaged into boxes."""

from pathlib import Path

import netCDF4
import numpy as np
import pytest
import xarray as xr
from distributed import Client

from tests.consistency import histories
from xforced.cli import main
from xforced.consistency import comparison, consistency_test, diagnostics, layout, summarise
from xforced.consistency import runs as files
from xforced.consistency.plot import plot_result
from xforced.errors import InputError


@pytest.fixture
def boxed(monkeypatch):
    monkeypatch.setattr(layout, "WHOLE_CELLS", 0)
    monkeypatch.setattr(layout, "BOXES", 64)


@pytest.fixture(scope="module")
def centre(tmp_path_factory):
    folder = tmp_path_factory.mktemp("centre")
    histories.write(folder / "trusted", range(20), 3, 200, 2)
    histories.write(folder / "test", range(20, 23), 3, 200, 2)
    return folder


@pytest.mark.parametrize("in_boxes", [False, True])
@pytest.mark.parametrize(
    "change",
    [
        lambda runs: runs,
        lambda runs: runs.convert_calendar("360_day", align_on="date").expand_dims(plev=[500.0], axis=2),
        lambda runs: runs.stack(cell=("lat", "lon")).isel(time=3) + 1.0 * (runs.member < 3),
        lambda runs: runs.where(runs.lon < 200).rename(member="case"),
        lambda runs: runs.drop_vars(["lat", "lon", "time"]),
    ],
)
def test_a_summary_gives_what_its_runs_give(shifted, change, in_boxes, request, tmp_path):
    if in_boxes:
        request.getfixturevalue("boxed")
    test, trusted = map(change, shifted)
    direct = consistency_test(test, trusted, permutations=99)
    stored = consistency_test(test, summarise(trusted, tmp_path / "summary.nc"), permutations=99)
    assert direct.verdict == "inconsistent"
    xr.testing.assert_allclose(*(each.drop_vars("time", errors="ignore") for each in (stored, direct)))


def test_boxes_keep_each_cells_difference_and_locate_the_change(shifted, box, boxed):
    result = consistency_test(*shifted, regions={"inside": box})
    test, trusted = (side.astype(float).mean(["member", "time"]) for side in shifted)
    np.testing.assert_allclose(result.tas_difference, test - trusted, atol=1e-5)
    inside = (test - trusted).weighted(np.cos(np.radians(box.lat)) * box).mean()
    assert result.tas_region_difference.item() == pytest.approx(inside.item(), rel=1e-3)
    flagged = result.tas_difference_p_value <= 0.05
    assert (flagged & box).sum() >= 6
    assert not flagged.where(abs(box.lon - 90) > 75, False).any()


def test_gaps_in_boxes_fail_unless_ignored(runs, boxed):
    test = runs[:3].where(runs.lon != runs.lon[4])
    assert "values of 'tas' are missing" in consistency_test(test, runs[3:]).verdict.reason
    tilted = (side + runs.lon / 10 for side in (test, runs[3:]))
    assert consistency_test(*tilted, ignore_gaps=True).verdict == "consistent"


def test_precision_does_not_give_a_side_away_in_boxes(runs, boxed):
    data = xr.Dataset({"tas": runs.astype(float), "orography": 0 * runs.astype(float) + np.sqrt(runs.lon)})
    result = consistency_test(data.head(member=3).astype(np.float32), data.tail(member=20))
    assert (result.verdict, result["variable"].values.tolist()) == ("consistent", ["tas"])


def test_an_odd_run_in_a_summary_is_left_out_of_the_map(runs, boxed, tmp_path):
    runs[10] += 30
    with pytest.warns(UserWarning, match="member=10"):
        result = consistency_test(runs[:3] + 1, summarise(runs[3:], tmp_path / "summary.nc"))
    assert result.tas_difference.mean() == pytest.approx(1, abs=0.05)


def test_only_the_variables_that_differ_most_are_mapped_when_many(shifted, make_runs, monkeypatch):
    monkeypatch.setattr(diagnostics, "MAPPED_CELLS", 300)
    other = make_runs(seed=1)
    result = consistency_test(*(xr.Dataset({"ts": other.sel(member=s.member), "tas": s}) for s in shifted))
    assert {"tas_difference", "ts_region_difference"} <= set(result) and "ts_difference" not in result
    with pytest.raises(InputError, match="differ most"):
        plot_result(result, "ts")


@pytest.mark.parametrize(
    "encoding",
    [{}, {"_FillValue": 1e36}, {"dtype": "int16", "scale_factor": 0.01, "add_offset": 280, "_FillValue": -1}],
)
def test_small_files_give_what_they_would_if_each_were_decoded(encoding, tmp_path, monkeypatch):
    for seed in range(8):
        run = xr.concat([histories.history(10 * seed + step, 2, 40, 2) for step in (0, 1)], "time", "minimal")
        run["V0"][:, 0, seed] = np.nan
        run = run.assign(total=run.V1.sum()).assign_coords(time=run.time.copy(data=[1.0, 2.0]))
        run.to_netcdf(tmp_path / f"{seed}.nc", encoding={"V0": encoding})
    sides = tmp_path / "[01].nc", tmp_path / "[2-7].nc"
    quick = consistency_test(*sides, step=1)
    monkeypatch.setattr(files, "SMALL_FILE_BYTES", 0)
    xr.testing.assert_equal(quick, consistency_test(*sides, step=1))
    assert quick["variable"].values.tolist() == ["V0", "V1", "total"]


def test_batches_and_workers_change_nothing(centre, boxed, monkeypatch):
    expected = consistency_test(centre / "test", centre / "trusted", permutations=99)
    monkeypatch.setattr(comparison, "BATCH_CELLS", 500)
    with Client(processes=False, n_workers=1, threads_per_worker=2, dashboard_address=None) as client:
        result = consistency_test(centre / "test", centre / "trusted", permutations=99, scheduler=client)
    xr.testing.assert_equal(result, expected)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda ds: ds.assign(lat=ds.lat[::-1]), "grids differ"),
        (lambda ds: ds.assign_coords(lev=ds.lev + 1), "'lev' differ"),
        (lambda ds: ds.assign_coords(time=ds.time.copy(data=[5.0])), "times differ"),
        (lambda ds: ds.assign(V1=ds.V1.assign_attrs(units="degC")), "units differ"),
        (lambda ds: ds.drop_vars("V2"), r"no values of \['V2'\]"),
    ],
)
def test_a_later_file_that_differs_is_named(centre, change, message, tmp_path):
    change(histories.history(99, 3, 200, 2)).to_netcdf(tmp_path / "odd.nc")
    with pytest.raises(InputError, match=message) as refusal:
        summarise([centre / "trusted", tmp_path / "odd.nc"], tmp_path / "summary.nc")
    assert "odd.nc" in str(refusal.value)
    assert [path.name for path in tmp_path.iterdir()] == ["odd.nc"]


def test_the_commands_summarise_then_check(centre, tmp_path, capsys):
    summary, excluded = str(tmp_path / "summary.nc"), tmp_path / "excluded.json"
    excluded.write_text('{"ExcludedVar": ["V1", "gone"]}')
    summarising = ["summarise", str(centre / "trusted"), "--exclude", str(excluded), "-o"]
    assert main([*summarising, summary]) == 0
    assert main(["check", "--trusted", summary, "--test", str(centre / "test")]) == 0
    assert "0 of 2" in capsys.readouterr().out
    assert main(["check", "--trusted", summary, "--test", str(centre / "trusted/*.000.*")]) == 2
    assert "appears twice" in capsys.readouterr().err
    assert (main([*summarising, summary]), main([*summarising, summary, "--overwrite"])) == (2, 0)
    assert main([*summarising, str(next((centre / "test").iterdir())), "--overwrite"]) == 2


def test_a_summary_keeps_its_step(runs, tmp_path):
    summary = summarise(runs[3:], tmp_path / "summary.nc", step=-1)
    early = 5.0 * (runs.time < runs.time[-1])
    assert consistency_test(runs[:3] + early, summary).verdict == "consistent"


def test_a_summary_of_format_1_opens_and_a_later_one_is_refused(make_runs, tmp_path):
    saved, test = Path(__file__).with_name("summary_format_1.nc"), make_runs(years=2, degrees=15)[:3]
    result = consistency_test(test + 2, saved)
    assert (result.verdict, result.trusted_runs) == ("inconsistent", 20)
    assert result.tas_difference.mean() == pytest.approx(2, abs=0.1)
    (later := tmp_path / "later.nc").write_bytes(saved.read_bytes())
    with netCDF4.Dataset(later, "a") as file:
        file.xforced_summary_format = 2
    with pytest.raises(InputError, match="format 2"):
        consistency_test(test, later)
