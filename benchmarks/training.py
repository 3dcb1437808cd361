"""Measure training: its speed, its memory on an archive of the paper's size, and its skill on little data.

Usage: XFORCED_DATA=... python -m benchmarks.training {speed,memory,small}
"""

import argparse
import os
import resource
import tempfile
import time
from pathlib import Path

import dask.array
import numpy as np
import xarray as xr

from xforced import skill
from xforced.fields import Grid
from xforced.train import Ensemble, fit
from xforced.train.checkpoint import FORMAT


def data(name):
    return Path(os.environ["XFORCED_DATA"]) / name


def print_throughput(folder):
    (checkpoint,) = folder.glob("checkpoint-*")
    progress = FORMAT.decode(checkpoint.read_bytes(), str(checkpoint))[0]["progress"]
    print(f"{progress['step']} steps, {progress['samples'] / progress['step_seconds']:.1f} samples a second")
    print(f"The loader took {progress['loader_seconds'] / progress['step_seconds']:.1%} of that time")


def global_scores(path, model, variable=None):
    """The model and the baselines on every member of an ensemble, on its own grid."""
    with xr.open_dataset(path) as ensemble:
        network = ensemble.forced.decompose(model=model, variable=variable).forced_response
        regression = ensemble.forced.decompose(method="global_mean", variable=variable).forced_response
        estimates = {"model": network, "global_mean": regression, "no_change": 0 * network}
        return skill.score(ensemble, estimates, regions=["globe"], variable=variable).squeeze("region")


def speed(folder):
    """The real sea-surface and land ensembles, in windows of 30 to 165 years."""
    fit(
        [data("train/sst_ensembles"), data("train/land_ensembles")],
        steps=100,
        directory=folder,
        verbose=False,
    )
    print_throughput(folder)


def memory(folder):
    """801 members of 120x90x180 in 47 models. They are noise about a trend, made as they are read."""
    grid, years = Grid.regular(2), np.arange(1901, 2021)
    trend = np.linspace(0, 1, len(years), dtype="float32")[:, None, None]
    ensembles = []
    for model, members in enumerate(np.array_split(np.arange(801), 47)):
        shape, chunks = (len(members), len(years), *grid.shape), (1, -1, -1, -1)
        values = trend + dask.array.random.default_rng(model).standard_normal(shape, chunks, dtype="float32")
        coords = {"member": members, "time": years, **grid.coords}
        tas = xr.DataArray(values, coords, ("member", "time", *grid.dims), "tas", {"units": "K"})
        ensembles.append(Ensemble(tas, model=f"model {model}"))
    started = time.monotonic()
    fit(ensembles, steps=50, directory=folder, verbose=False)
    print(
        f"{sum(e.runs.nbytes for e in ensembles) / 1e9:.1f} GB of input, {time.monotonic() - started:.0f} s"
    )
    print(f"Cache: {sum(file.stat().st_size for file in folder.rglob('*.f32')) / 1e9:.2f} GB")
    print(f"Peak memory: {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9:.2f} GB")
    print_throughput(folder)


def small(folder):
    """A model from three land-only members of one climate model, scored on the other models' ensembles."""
    with xr.open_dataset(data("train/land_ensembles/MRI-ESM2-0_land_historical.nc")) as members:
        model = fit([members.isel(member=slice(3))], steps=200, directory=folder, verbose=False)
    for pattern in ("land_ensembles/*historical.nc", "land_ensembles/*hist_nat.nc", "sst_ensembles/*.nc"):
        paths = [path for path in sorted(data("train").glob(pattern)) if not path.name.startswith("MRI")]
        n_eq = skill.pool(global_scores(path, model) for path in paths).n_eq
        print(f"{pattern} ({len(paths)}):", n_eq.to_series().round(1).to_dict())


if __name__ == "__main__":
    jobs = {job.__name__: job for job in (speed, memory, small)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("job", choices=jobs)
    with tempfile.TemporaryDirectory() as scratch:
        jobs[parser.parse_args().job](Path(scratch))
