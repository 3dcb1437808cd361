"""The real training ensembles, in the groups that settings are fitted to."""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from xforced.fields import anomaly

FEWEST_MEMBERS, MOST_MEMBERS = 3, 5


class Ensemble(NamedTuple):
    """Anomalies (member, time, ...) in plain years, and the temperature that drives them, if any."""

    group: str
    members: xr.DataArray
    driver: xr.DataArray | None = None


def _anomalies(values: xr.DataArray, first: int, last: int) -> xr.DataArray:
    years = values.time.dt.year.values if values.time.dtype.kind not in "iu" else values.time.values
    return anomaly(values.assign_coords(time=years).sel(time=slice(first, last)))


def temperature_fields(train: Path) -> Iterator[Ensemble]:
    """PCM's forcing is unlike any that the network knows, and the land ensembles were in its training data.

    So they judge it too harshly and too kindly. The sea surface ensembles it knows largely by heart.
    """
    for path in sorted(train.glob("pcm/*.nc")):
        for first in (1890, 1935):
            yield Ensemble("complete fields", _anomalies(xr.load_dataarray(path), first, 1999))
    for path in sorted(train.glob("land_ensembles/*.nc")):
        members = _anomalies(xr.load_dataarray(path), 1950, 2020)
        yield from (Ensemble(group, members) for group in ("land", "land, by the pattern"))


def rain_fields(train: Path) -> Iterator[Ensemble]:
    for path in sorted(train.glob("precipitation/southern_africa/*.nc"))[::2]:
        rain, sea = (xr.load_dataarray(each) for each in (path, train / "sst_ensembles" / path.name))
        yield Ensemble("regional rain", _anomalies(rain, 1950, 2014), _anomalies(sea, 1950, 2014))


def box_series(train: Path) -> Iterator[Ensemble]:
    boxes = xr.load_dataset(train / "box_series.nc").rename(year="time", member="label", run="member")
    boxes["tas"].attrs["units"] = "K"
    runs = boxes[["model", "experiment"]].to_dataframe()
    for number, rows in enumerate(runs.groupby(["model", "experiment"]).indices.values()):
        if len(rows) < FEWEST_MEMBERS:
            continue
        ensemble = boxes.isel(member=rows[:MOST_MEMBERS]).reset_coords(drop=True)
        last = (2055, 2099)[number % 2]
        driver = _anomalies(ensemble.tas.sel(region="global", drop=True), 2006, last)
        if driver.isnull().any():
            continue
        yield Ensemble("scenario global means", driver)
        for name in ("tas", "pr"):
            chosen = ensemble[name].isel(region=slice(number % 5, -1, 5))
            yield Ensemble(f"{name} series", _anomalies(chosen, 2006, last), driver)
        yield Ensemble(
            "tas series, no driver", _anomalies(ensemble.tas.isel(region=[number % 16]), 2006, last)
        )


def global_means(train: Path, most: int = MOST_MEMBERS) -> Iterator[Ensemble]:
    table = pd.read_csv(train / "global_means.csv.gz")
    table = table[table.experiment.str.startswith("hist") & table.year.between(1850, 2014)]
    for (experiment, _), runs in table.groupby(["experiment", "model"]):
        series = runs.pivot(index="member", columns="year", values="tas").dropna()[:most]
        if len(series) >= FEWEST_MEMBERS:
            values = xr.DataArray(
                series.to_numpy(np.float32), {"time": series.columns.values}, ("member", "time")
            )
            values = values.rename("tas").assign_attrs(units="K")
            group = "historical" if experiment == "historical" else "single forcing"
            yield from (
                Ensemble(f"{group} global means", _anomalies(values, first, 2014)) for first in (1850, 1950)
            )


def training_ensembles(train: Path) -> list[Ensemble]:
    return [
        each
        for source in (temperature_fields, rain_fields, box_series, global_means)
        for each in source(train)
    ]
