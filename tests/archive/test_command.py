import os

import filelock
import numpy as np
import pandas as pd
import pytest
import xarray as xr

from xforced import InputError, skill
from xforced.archive import decompose_runs
from xforced.cli import main


def names(folder):
    return sorted(path.name for path in folder.iterdir())


def command(*args):
    return main(["decompose", *map(str, args), "--method", "global_mean", "--workers", "1"])


def load(path):
    return xr.load_dataset(path, **({"consolidated": False} if path.suffix == ".zarr" else {}))


@pytest.mark.parametrize("output", ["out.nc", "out.zarr"])
def test_pieces_in_any_order_make_one_result(tmp_path, write, output):
    pieces = [write("late.zarr", 1981, 2000), write("early.nc", 1951, 1980)]
    joined = xr.concat(map(load, reversed(pieces)), "time")
    for period in (1961, 1990), (1971, 2000):
        assert command(*pieces, "-o", tmp_path / output, "--reference-period", *period, "--overwrite") == 0
        expected = joined.forced.decompose("global_mean", reference_period=period)
        xr.testing.assert_allclose(load(tmp_path / output), expected, atol=1e-5)
    assert names(tmp_path) == ["in", output]


def test_bad_files_are_reported_and_the_rest_go_on(tmp_path, write, capsys):
    write("good.nc"), write("other.nc", calendar="360_day", rows=8), write("short.nc", 1990, 2000)
    write("pieces_1951-2000.nc")
    damaged = write("pieces_2001-2020.nc", 2001, 2020)
    damaged.write_bytes(damaged.read_bytes()[:500])
    assert command(tmp_path / "in" / "*.nc", "absent*.nc", "-o", tmp_path / "out") == 1
    assert names(tmp_path / "out") == ["good_forced.nc", "other_forced.nc"]
    out, err = capsys.readouterr()
    assert "2 written" in out and "4 failed" in out and "3/3" in err
    for cause in ("short: The record is too short", "Its piece pieces_2001", "absent*.nc: No file"):
        assert cause in err


def test_resumes_beside_its_inputs_and_keeps_results(tmp_path, write, capsys):
    folder = write("a.nc").parent
    assert command(folder, "-o", folder) == 0
    first = (folder / "a_forced.nc").read_bytes()
    write("b.nc")
    (folder / ".b_forced.nc.0123abcd.partial").write_text("left by a kill")
    assert command(folder / "*.nc", "-o", folder) == 0
    assert "1 done before, 1 written" in capsys.readouterr().out
    assert names(folder) == ["a.nc", "a_forced.nc", "b.nc", "b_forced.nc"]

    assert command(folder, "-o", folder, "--reference-period", 1961, 1990) == 1
    write("a.nc", 1951, 2010)
    assert command(folder, "-o", folder) == 1
    assert "pass --overwrite" in capsys.readouterr().err
    assert (folder / "a_forced.nc").read_bytes() == first
    assert command(folder, "-o", folder, "--overwrite") == 0
    assert load(folder / "a_forced.nc").sizes["time"] == 60


def test_never_overwrites_an_input(tmp_path, write):
    source, store = write("a.nc"), write("b.zarr")
    before = source.read_bytes()
    (tmp_path / "link").symlink_to(source.parent)
    for given, output in (
        (source, source),
        (source, tmp_path / "link/a.nc"),
        (store, store),
        (store, store / "x"),
    ):
        assert command(given, "-o", output, "--overwrite") == 1
    assert source.read_bytes() == before and list(load(store)) == ["tas"]


def test_a_failed_write_leaves_the_old_result(tmp_path, write, monkeypatch):
    source, output = write("a.nc"), tmp_path / "out" / "a.nc"
    assert command(source, "-o", output) == 0
    before = output.read_bytes()

    def disk_full(descriptor):
        raise OSError("No space left on device")

    monkeypatch.setattr(os, "fsync", disk_full)
    assert command(source, "-o", output, "--overwrite") == 1
    assert output.read_bytes() == before and names(output.parent) == ["a.nc"]


def test_plot(tmp_path, write):
    assert command(write("a.nc"), "-o", tmp_path / "out.nc", "--plot", tmp_path / "out.png") == 0
    assert (tmp_path / "out.png").read_bytes().startswith(b"\x89PNG")


def test_scales_a_reference_from_files(tmp_path, write):
    source, reference, output = write("a.nc"), write("mean.nc", 1941, 2010, seed=1), tmp_path / "out.nc"
    options = ["--method", "scaled_ensemble", "--reference", str(reference)]
    assert main(["decompose", str(source), "-o", str(output), *options]) == 0
    expected = load(source).forced.decompose("scaled_ensemble", reference=load(reference))
    xr.testing.assert_allclose(load(output), expected, atol=1e-5)


def test_a_bad_option_is_one_line_and_status_two(tmp_path, write, capsys):
    assert main(["decompose", str(write("a.nc")), "-o", str(tmp_path / "out"), "--method", "magic"]) == 2
    assert capsys.readouterr().err.count("\n") == 1 and not (tmp_path / "out").exists()


def test_mappings_and_trees_stay_lazy(run):
    runs = {"A/r1": run().chunk(), "B/r1": run(1900, 1960, calendar="360_day", rows=8).chunk()}
    results = decompose_runs(runs, method="lfca")
    tree = xr.DataTree.from_dict({"/": xr.Dataset(attrs={"project": "toy"}), **runs}).forced.decompose("lfca")
    assert tree.attrs == {"project": "toy"}
    for name, ds in runs.items():
        assert results[name].chunks and tree[name].dataset.chunks
        xr.testing.assert_allclose(results[name], ds.forced.decompose("lfca"))
        xr.testing.assert_allclose(tree[name].to_dataset(), results[name])
    with pytest.raises(InputError, match="1 of 3 runs .*\nC: The record is too short"):
        decompose_runs({**runs, "C": run(1990, 2000)}, method="lfca")


def test_a_result_of_a_namesake_in_another_folder_is_not_kept(tmp_path, write):
    first, second = write("a/tas.nc"), write("b/tas.nc", seed=1)
    os.utime(second, ns=(first.stat().st_atime_ns, first.stat().st_mtime_ns))
    assert command(first, "-o", tmp_path / "out.nc") == 0
    assert command(second, "-o", tmp_path / "out.nc") == 1
    assert load(tmp_path / "out.nc").attrs["source_paths"] == str(first.resolve())


def test_a_result_that_another_command_is_writing_is_left_to_it(tmp_path, write, capsys):
    with filelock.FileLock(tmp_path / ".out.nc.lock"):
        assert command(write("tas.nc"), "-o", tmp_path / "out.nc") == 1
    assert "Another command is writing" in capsys.readouterr().err
    assert not (tmp_path / "out.nc").exists()


def test_each_repeated_variable_gets_a_result(tmp_path, run):
    ds = run()
    ds.assign(ts=(2 * ds.tas).assign_attrs(units="K"), unused=ds.tas).to_netcdf(tmp_path / "a.nc")
    chosen = tmp_path / "a.nc", "--variable", "tas", "--variable", "ts"
    assert command(*chosen, "-o", tmp_path / "one.nc") == 2
    assert command(*chosen, "-o", tmp_path / "out") == 0
    for name in "tas", "ts":
        expected = load(tmp_path / "a.nc").forced.decompose("global_mean", variable=name)
        xr.testing.assert_allclose(load(tmp_path / "out" / f"a_{name}_forced.nc"), expected, atol=1e-4)


def test_evaluate_scores_a_season_against_that_season(tmp_path):
    time = xr.date_range("1971-01-01", periods=480, freq="MS") + pd.Timedelta(days=14)
    coords = {"member": range(3), "time": time, "lat": [-60.0, 0, 60], "lon": [0.0, 120, 240]}
    summer_warming = np.arange(480) / 100 * time.month.isin([6, 7, 8])
    values = 288 + summer_warming[:, None, None] + np.random.default_rng(0).normal(size=(3, 480, 3, 3))
    tas = xr.DataArray(values, coords, name="tas", attrs={"units": "K"})
    tas.to_netcdf(tmp_path / "runs.nc")
    tas.forced.decompose("polynomial", season="JJA").to_netcdf(tmp_path / "summers.nc")
    expected = skill.equivalent_ensemble_size(tas, method="polynomial", season="JJA", regions=["globe"]).rmse
    ways = ["--method", "polynomial", "--season", "JJA"], ["--estimate", f"{tmp_path}/summers.nc"]
    for number, way in enumerate(ways):
        output = tmp_path / f"{number}.nc"
        assert main(["evaluate", f"{tmp_path}/runs.nc", *way, "--region", "globe", "-o", str(output)]) == 0
        assert load(output).rmse.item() == pytest.approx(expected.item(), rel=0.01)
