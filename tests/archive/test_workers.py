import os
import subprocess
import sys
import time

import pytest
import xarray as xr
from distributed import Client, LocalCluster

from xforced.archive import decompose_files


def names(folder):
    return sorted(path.name for path in folder.iterdir())


def assert_complete(tmp_path, sources):
    assert names(tmp_path / "out") == [f"{source.stem}_forced.nc" for source in sources]
    for source in sources:
        expected = xr.load_dataset(source).forced.decompose("global_mean")
        xr.testing.assert_allclose(xr.load_dataset(tmp_path / "out" / f"{source.stem}_forced.nc"), expected)


@pytest.fixture
def sources(write):
    return [write(f"run{number:02}.nc", seed=number) for number in range(12)]


def test_a_worker_killed_while_writing_loses_nothing(tmp_path, sources):
    marker = tmp_path / "killed"

    def die_once_before_publishing():
        import signal

        def fsync(descriptor):
            try:
                marker.touch(exist_ok=False)
            except FileExistsError:
                return
            os.kill(os.getpid(), signal.SIGKILL)

        os.fsync = fsync

    settings = {"n_workers": 2, "threads_per_worker": 2, "dashboard_address": None, "memory_limit": 0}
    with LocalCluster(**settings) as cluster, Client(cluster, set_as_default=False) as client:
        client.run(die_once_before_publishing)
        outcomes = decompose_files(
            sources, tmp_path / "out", scheduler=cluster.scheduler_address, method="global_mean"
        )
    assert marker.exists() and {outcome.status for outcome in outcomes} <= {"written", "done before"}
    assert_complete(tmp_path, sources)


def test_a_killed_command_resumes_on_local_workers(tmp_path, sources):
    command = [sys.executable, "-m", "xforced", "decompose", tmp_path / "in", "-o", tmp_path / "out"]
    command += ["--method", "global_mean", "--workers"]
    with subprocess.Popen([*command, "1"]) as process:
        while process.poll() is None and not any(tmp_path.glob("out/*.nc")):
            time.sleep(0.005)
        process.kill()
    kept = {path: path.stat().st_mtime_ns for path in tmp_path.glob("out/*.nc")}

    resumed = subprocess.run([*command, "2"], capture_output=True, text=True, check=True)
    assert f"{len(kept)} done before" in resumed.stdout and "Warning" not in resumed.stderr
    assert all(path.stat().st_mtime_ns == written for path, written in kept.items())
    assert_complete(tmp_path, sources)


def test_a_script_needs_no_main_guard(tmp_path, write):
    sources = [write("a.nc"), write("b.nc", seed=1)]
    call = "xforced.archive.decompose_files('in', 'out', workers=2, method='global_mean')"
    (tmp_path / "script.py").write_text(f"import xforced\n{call}\n")
    subprocess.run([sys.executable, "script.py"], cwd=tmp_path, check=True, capture_output=True)
    assert_complete(tmp_path, sources)
