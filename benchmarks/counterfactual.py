"""Measure the counterfactual against ATTRICI's and a model's own past, and its cost on a grid.

Usage: XFORCED_DATA=... python -m benchmarks.counterfactual
"""

import os
import resource
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import dask.array as da
import numpy as np
import pandas as pd
import xarray as xr

from manual.pages import markdown, update_page
from xforced.counterfactual import counterfactual

DAILY = Path(os.environ.get("XFORCED_DATA", "")) / "daily"
GERMANY, WARMING = DAILY / "germany_1901-2023.nc", DAILY / "global_mean_1901-2023.nc"


def accuracy() -> pd.DataFrame:
    rows = {}
    germany, warming = xr.load_dataset(GERMANY), xr.load_dataset(WARMING)
    for name, meaning, factor, units in (
        ("tas", "temperature", 1, "K"),
        ("pr", "precipitation", 86400, "mm/day"),
        ("hurs", "relative humidity", 1, "%"),
    ):
        both = counterfactual(germany[name], 1901, warming), germany[f"{name}_attrici"]
        ours, theirs = (factor * (germany[name] - each).sel(time=slice("1994", None)).mean() for each in both)
        rows[f"Germany: {meaning} taken out of 1994-2023"] = f"{ours:.2f} {units}", f"ATTRICI: {theirs:.2f}"

    run = xr.load_dataset(DAILY / "CanESM2_rcp85_1950-2100.nc").sel(time=slice("2099"))
    warming = xr.load_dataset(DAILY / "CanESM2_rcp85_global_mean.nc")
    without = run.map(counterfactual, args=((1950, 1979), warming))
    first, *lasts = (
        run.sel(time=slice("1979")),
        *(each.sel(time=slice("2070", None)) for each in (without, run)),
    )
    seasons = [each.tasmax.groupby("time.season").mean() for each in (first, *lasts)]
    for index, place in enumerate(run.location.values):
        left, raw = (abs(each - seasons[0]).max("season")[index] for each in seasons[1:])
        rows[f"CanESM2, {place}: last less first `tasmax`, worst season"] = (
            f"{left:.2f} K",
            f"The run: {raw:.2f}",
        )
        left, raw = ((each.pr.mean("time") / first.pr.mean("time") - 1)[index] for each in lasts)
        rows[f"CanESM2, {place}: the same for annual precipitation"] = f"{left:+.1%}", f"The run: {raw:+.1%}"
    return pd.DataFrame(rows.values(), rows, ["xforced", "Beside"])


def write_grid(side: int, path: Path) -> None:
    tas = xr.load_dataset(GERMANY).tas
    noise = da.random.default_rng(0).random((tas.size, side, side), np.float32, chunks=(1000, side, side))
    coords = {"time": tas.time.values, "lat": 0.5 * np.arange(side), "lon": 0.5 * np.arange(side)}
    xr.DataArray(tas.values[:, None, None] + noise, coords, name="tas", attrs=tas.attrs).to_netcdf(path)


def cost(path: Path) -> tuple[float, float]:
    """CPU seconds and peak bytes."""
    start = time.process_time()
    with xr.open_dataset(path) as grid:
        counterfactual(grid, (1901, 1930), xr.load_dataset(WARMING)).to_netcdf(path.with_name("without.nc"))
    return time.process_time() - start, 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


def costs() -> pd.DataFrame:
    rows = {}
    for side in (50, 100, 150):
        with tempfile.TemporaryDirectory() as folder, ProcessPoolExecutor(1, max_tasks_per_child=1) as fresh:
            path = Path(folder) / "grid.nc"
            fresh.submit(write_grid, side, path).result()
            seconds, peak = fresh.submit(cost, path).result()
            size = path.stat().st_size
        rows[f"{side**2:,}"] = f"{size / 1e9:.1f}", f"{1000 * seconds / side**2:.1f}", f"{peak / 1e9:.1f}"
    return pd.DataFrame(rows.values(), rows, ["File (GB)", "CPU ms a cell", "Peak memory (GB)"])


if __name__ == "__main__":
    blocks = {"accuracy": markdown(accuracy(), ""), "cost": markdown(costs(), "Cells")}
    update_page(Path(__file__).parents[1] / "docs" / "counterfactual.md", blocks)
