import json
import os
import socket
import subprocess
import sys
import time
from functools import partial

import pytest
import xarray as xr

from xforced.cli import main
from xforced.cli.train import read_config
from xforced.networks import registry
from xforced.train.checkpoint import FORMAT, workspace
from xforced.train.loop import Settings

pytestmark = pytest.mark.filterwarnings("ignore:The network does not beat")
BASE = 'output = "mine.safetensors"\nensembles = ["runs.nc"]\n'


@pytest.fixture
def configure(make, quick, tmp_path):
    make(2, (1991, 2020)).to_netcdf(tmp_path / "runs.nc")

    def configure(name, steps):
        network = "\n".join(f"{key} = {json.dumps(value)}" for key, value in quick["config"].items())
        options = f'name = "mine"\nsteps = {steps}\nbatch_size = 1\ncheckpoint_seconds = 0\n'
        path = tmp_path / f"{name}.toml"
        path.write_text(f"{BASE.replace('mine', name)}{options}[config]\n{network}")
        return path

    return configure


def launch(config, **environment):
    command = [sys.executable, "-m", "xforced", "train", str(config)]
    return subprocess.Popen(command, env=os.environ | environment, stdout=subprocess.PIPE, text=True)


def saved_progress(folder):
    (path,) = folder.glob("checkpoint-*")
    return FORMAT.decode(path.read_bytes(), str(path))[0]["progress"]


def test_a_killed_run_resumes_and_matches_an_unbroken_one(configure, tmp_path, capsys):
    config, folder = configure("killed", steps=8), tmp_path / "killed-training"
    with launch(config) as process:
        while process.poll() is None and not list(folder.glob("checkpoint-*")):
            time.sleep(0.01)
        process.kill()
    assert 0 < saved_progress(folder)["step"] < 8
    assert main(["train", str(config)]) == 0
    assert "Resuming" in capsys.readouterr().err
    assert main(["train", str(configure("unbroken", steps=8))]) == 0
    assert (tmp_path / "killed.safetensors").read_bytes() == (tmp_path / "unbroken.safetensors").read_bytes()


def test_two_processes_train_as_one_with_twice_the_batch(configure, tmp_path, monkeypatch):
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        port = free.getsockname()[1]
    group = {"WORLD_SIZE": "2", "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(port), "OMP_NUM_THREADS": "1"}
    config = configure("shared", steps=3)
    processes = [launch(config, RANK=rank, LOCAL_RANK=rank, **group) for rank in "01"]
    try:
        printed = [process.communicate(timeout=300)[0] for process in processes]
    finally:
        for process in processes:
            process.kill()
    assert [process.returncode for process in processes] == [0, 0]
    assert ["Saved" in text for text in printed] == [True, False]
    assert saved_progress(tmp_path / "shared-training")["samples"] == 6

    monkeypatch.setattr("xforced.train.presets.Settings", partial(Settings, draws_per_step=2))
    assert main(["train", str(configure("alone", steps=3))]) == 0
    shared, alone = (registry.load(tmp_path / f"{name}.safetensors").history for name in ("shared", "alone"))
    xr.testing.assert_allclose(shared, alone, rtol=1e-3)


def test_paths_are_relative_to_the_file_as_windows_saves_it(tmp_path):
    text = """output = "models/a.safetensors"
        start_from = "old.safetensors"
        validation = "other.zarr"
        [[ensembles]]
        runs = "hist/*.nc"
        scenario = ["a.nc", "b.nc"]
        model = "Mine"
    """
    (tmp_path / "config.toml").write_text(text, encoding="utf-8-sig", newline="\r\n")
    output, options = read_config(tmp_path / "config.toml")
    (ensemble,) = options.pop("ensembles")
    assert output == tmp_path / "models/a.safetensors"
    assert (ensemble.runs, ensemble.scenario[1]) == (tmp_path / "hist/*.nc", tmp_path / "b.nc")
    assert options == {
        "start_from": tmp_path / "old.safetensors",
        "validation": tmp_path / "other.zarr",
        "directory": tmp_path / "models/a-training",
        "name": "a",
    }


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (BASE + "max_minute = 5", "Unknown key 'max_minute'"),
        (BASE + "Steps = 5", "Did you mean 'steps'?"),
        (BASE + 'steps = "5"', "steps must be a whole number"),
        (BASE + "hold_out = 5", "hold_out must name"),
        (BASE + "config = 5", "config does not suit"),
        (BASE + "directory = 5", "not a path"),
        (BASE + "architecture = [1]", "architecture must be"),
        (BASE + "device = [1]", "device"),
        (BASE + "variable = [1]", "No ensemble"),
        (BASE + "steps = -5", "above 0"),
        (BASE + "steps 5", "line 3"),
        (BASE + "[[validation]]\nruns = 'a.nc'\nsteps = 5", "Move it to the top"),
        (BASE + "validation = [1]", "not a path"),
        (BASE + "validation = ['absent.nc']", "No file matches"),
        (BASE.replace("mine.safetensors", "runs.nc"), "must end in .safetensors"),
        (BASE.replace("mine", "taken"), "--overwrite"),
        ('ensembles = ["runs.nc"]', "'output' is missing"),
    ],
)
def test_a_bad_config_stops_with_one_line(configure, tmp_path, capsys, text, message):
    (tmp_path / "taken.safetensors").write_text("kept")
    (tmp_path / "config.toml").write_text(text)
    assert main(["train", str(tmp_path / "config.toml")]) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line
    assert (tmp_path / "taken.safetensors").read_text() == "kept"


def test_two_runs_cannot_share_a_directory(configure, tmp_path, capsys):
    with workspace(tmp_path / "mine-training", ""):
        assert main(["train", str(configure("mine", steps=1))]) == 2
    assert "Another run" in capsys.readouterr().err
