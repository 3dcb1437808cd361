"""Synthetic history files, laid out as CAM's spectral-element core writes them, and PyCECT's summary."""

from pathlib import Path

import numpy as np
import pandas as pd
import xarray as xr


def history(seed: int, variables: int, columns: int, levels: int) -> xr.Dataset:
    """One step of noise on a fixed climate, on an even spiral of columns."""
    rng, index = np.random.default_rng(seed), np.arange(columns)
    lat, lon = np.degrees(np.arcsin((2 * index + 1) / columns - 1)), index * 137.50776 % 360
    calendar = {"units": "days since 0001-01-01 00:00:00", "calendar": "noleap", "bounds": "time_bnds"}
    ds = xr.Dataset(
        {
            "lat": ("ncol", lat, {"units": "degrees_north"}),
            "lon": ("ncol", lon, {"units": "degrees_east"}),
            "area": ("ncol", np.full(columns, 4 * np.pi / columns)),
            "hyam": ("lev", np.linspace(0, 0.1, levels)),
            "date": ("time", [10101]),
            "time_bnds": (("time", "nbnd"), [[0, 0.1875]]),
        },
        {"time": ("time", [0.1875], calendar), "lev": ("lev", np.linspace(4, 990, levels), {"units": "hPa"})},
    )
    fields, climate = {}, (260 + 40 * np.cos(np.radians(lat))).astype(np.float32)
    for number in range(variables):
        noise = rng.standard_normal((1, levels, columns), np.float32)
        attrs = {"units": "K", "long_name": f"field {number}", "cell_methods": "time: mean"}
        fields[f"V{number}"] = (("time", "lev", "ncol"), climate + noise, attrs)
    return ds.assign(fields)


def write(folder: Path, seeds: range, variables: int, columns: int, levels: int) -> None:
    """One file for each seed."""
    folder.mkdir(parents=True, exist_ok=True)
    for seed in seeds:
        path = folder / f"case.{seed:03}.cam.h0.nc"
        history(seed, variables, columns, levels).to_netcdf(path, unlimited_dims=["time"])


def write_pycect_summary(path: Path, means: pd.DataFrame) -> Path:
    """The part of PyCECT's summary that holds each run's global means."""
    names = np.array([name.ljust(4) for name in means], "S")
    xr.Dataset({"vars": ("nvars", names), "global_mean": (("nvars", "ens_size"), means.T)}).to_netcdf(path)
    return path
