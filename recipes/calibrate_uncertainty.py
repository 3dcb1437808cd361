"""Fit the error model's constants: `XFORCED_DATA=... python -m recipes.calibrate_uncertainty MODEL`.

MODEL comes from `recipes.default_model --hold-out`, so that it never saw the real ensembles used here. Only
PCM's have complete fields, so whole surrogate fields join them. Copy the result into `Shape` in
xforced/results.py.
"""

import argparse
import os
from collections.abc import Iterator
from functools import partial
from itertools import chain
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import torch
import xarray as xr
from scipy.optimize import minimize
from xforced.uncertainty.errors import regional_loadings
from xforced.uncertainty.modes import own_series, space_modes, time_modes, uniform_share, zero_gaps

from recipes.sources import GRID, HELD_OUT, Sources
from recipes.surrogates.dice import Dice
from recipes.surrogates.sampler import Surrogates
from xforced.decomposition import decompose
from xforced.fields import Grid, read_field
from xforced.fields.regions import PAPER_REGIONS, Box, named_weights
from xforced.results import CALIBRATED, Shape

SST_PERIODS = (("1850", "2014"), ("1950", "2014"))
PCM_PERIODS = (("1890", "1999"), ("1935", "1999"))
REGIONS = {
    "global": ["globe"],
    "large": [*PAPER_REGIONS[1:], "tropics", "northern_hemisphere", "southern_hemisphere"],
    "30° boxes": [Box(s, s + 30, w, w + 30) for s in range(-90, 90, 30) for w in range(-180, 180, 60)],
}
SURROGATE_MODELS, SURROGATE_LENGTHS = 36, (45, 70, 120)
MIN_COVERAGE = 0.3
BOUNDS = Shape(own_share=(0.05, 0.8), decay=(0.3, 3), memory=(0.3, 10), unison=(0.1, 20))


def statistics(years: int) -> dict[str, np.ndarray]:
    """What users compute from a regional series, each as (case, year) weights on its years."""

    def trends(length: int) -> np.ndarray:
        slope = np.arange(length) - (length - 1) / 2
        starts = range(years - length, -1, -10)
        return np.stack(
            [np.pad(slope / (slope @ slope), (start, years - length - start)) for start in starts]
        )

    change = np.zeros((1, years))
    change[:, :20], change[:, -20:] = -1 / 20, 1 / 20
    return {
        "one year": np.eye(years),
        "15-year trend": trends(15),
        "40-year trend": trends(40),
        "first to last 20 years": change,
    }


def covered_regions(result: xr.Dataset, regions: list) -> np.ndarray:
    """Weights (region, cell) that sum to 1 over the cells with data, for regions with enough of them."""
    field = read_field(result, "forced_response")
    present = field.data.notnull().all(["member", "time"]).values.ravel()
    rows = []
    for region in regions:
        try:
            (area,) = named_weights(field.grid, region)[1]
        except ValueError:  # the grid does not reach it
            continue
        if region == "globe" or area @ present >= MIN_COVERAGE * area.sum():
            rows.append(area * present / (area @ present))
    return np.array(rows)


def regional_series(result: xr.Dataset, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The members' and the estimates' regional means, as (member, region, year)."""
    forced, internal, _ = (weights @ zero_gaps(_flat(part)).mT for part in result.data_vars.values())
    return forced + internal, forced


def squared_error(members: np.ndarray, estimates: np.ndarray, exact: bool = False) -> np.ndarray:
    """The estimates' unbiased mean squared error, over a first axis of members whose mean may be `exact`."""
    if exact:
        return ((estimates - members.mean(axis=0)) ** 2).mean(axis=0)
    n = len(members)
    others = (members.sum(axis=0) - members) / (n - 1)
    return ((estimates - others) ** 2).mean(axis=0) - members.var(axis=0, ddof=1) / (n - 1)


def _flat(array: xr.DataArray) -> np.ndarray:
    return array.values.reshape(*array.shape[:2], -1)


class Case(NamedTuple):
    """One decomposed ensemble, and the real errors of its regional statistics."""

    kind: str
    result: xr.Dataset
    grid: Grid
    weights: dict[str, np.ndarray]
    real: dict[tuple[str, str], np.ndarray]
    reported_in_cells: float
    real_in_cells: float


def real_ensembles(train: Path) -> Iterator[tuple[str, xr.DataArray]]:
    for kind, periods in (
        ("sst_ensembles", SST_PERIODS),
        ("land_ensembles", [(None, None)]),
        ("pcm", PCM_PERIODS),
    ):
        for path in sorted((train / kind).glob("*.nc")):
            if path.name.startswith(HELD_OUT):
                yield from ((kind, xr.load_dataarray(path).sel(time=slice(*period))) for period in periods)


def surrogate_ensembles(train: Path) -> Iterator[tuple[str, xr.DataArray]]:
    """Members in pairs of opposite noise, so that their mean is the forced response exactly."""
    surrogates = Surrogates(Sources(train), torch.device("cpu"), 0, seed=0)
    for seed in range(SURROGATE_MODELS):
        dice, length = Dice(1, torch.Generator().manual_seed(seed)), SURROGATE_LENGTHS[seed % 3]
        drivers, deviation = surrogates.drivers(dice, length), surrogates.forced.deviation(dice)
        noise = surrogates.internal(dice, length, deviation)
        forced = surrogates.forced(dice, drivers, deviation) + surrogates.departures(dice, drivers)
        members = forced + torch.cat([noise, -noise])
        coords = {"member": [0, 1], "time": drivers.labels[0].numpy(), **GRID.coords}
        yield (
            "surrogate",
            xr.DataArray(members.unflatten(2, GRID.shape), coords, name="tas", attrs={"units": "K"}),
        )


def cases(train: Path, model: str) -> Iterator[Case]:
    for kind, ensemble in chain(real_ensembles(train), surrogate_ensembles(train)):
        result, grid = decompose(ensemble, model=model), read_field(ensemble).grid
        error = partial(squared_error, exact=kind == "surrogate")
        weights = {size: covered_regions(result, regions) for size, regions in REGIONS.items()}
        forced, internal, stderr = (zero_gaps(_flat(part)).mT for part in result.data_vars.values())
        real = {}
        for size, rows in weights.items():
            members, estimates = regional_series(result, rows)
            for name, years in statistics(result.sizes["time"]).items():
                real[size, name] = error(members @ years.T, estimates @ years.T).mean(axis=1)
        reported, found = (stderr**2).mean(axis=0), error(forced + internal, forced)
        yield Case(
            kind, result, grid, weights, real, *(grid.area @ each.mean(axis=1) for each in (reported, found))
        )


def predicted(case: Case, shape: Shape) -> dict[tuple[str, str], np.ndarray]:
    """The error model's variances, laid out like `case.real`, from the first member."""
    forced, internal, stderr = (_flat(part)[0] for part in case.result.data_vars.values())
    area, known = case.grid.area, np.isfinite(forced[0])
    time = time_modes(
        own_series(forced[:, known], stderr[:, known], area[known]), np.ones(len(forced), bool), shape
    )
    space = space_modes(internal, uniform_share(internal, stderr, area, shape), shape)
    variances = {}
    for size, rows in case.weights.items():
        loadings = regional_loadings(zero_gaps(stderr), space, rows)
        covariance = (loadings @ loadings.mT) * (time @ time.T)
        for name, years in statistics(len(time)).items():
            variances[size, name] = ((years.astype(np.float32) @ covariance) * years).sum(axis=2).mean(axis=1)
    return variances


def level(all_cases: list[Case]) -> pd.Series:
    """Reported over real squared error in single cells, for each kind of ensemble."""
    rows = [(c.kind, c.reported_in_cells, c.real_in_cells) for c in all_cases]
    sums = pd.DataFrame(rows, columns=["kind", "reported", "real"]).groupby("kind").sum()
    return sums.reported / sums.real


def ratios(all_cases: list[Case], shape: Shape) -> pd.Series:
    """Real over predicted squared error, had the cells' standard errors been exactly right."""
    levels = level(all_cases)
    rows = [
        (case.kind, *key, levels[case.kind] * (case.real[key] / variance).mean())
        for case in all_cases
        for key, variance in predicted(case, shape).items()
    ]
    frame = pd.DataFrame(rows, columns=["kind", "regions", "statistic", "ratio"])
    return frame.groupby(["kind", "regions", "statistic"], sort=False).ratio.mean()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    args = parser.parse_args()
    all_cases = list(cases(Path(os.environ["XFORCED_DATA"]) / "train", args.model))

    def loss(values: np.ndarray) -> float:
        ratio = ratios(all_cases, Shape(*map(float, values))).clip(lower=0.05)
        # Gaussian deviance, and a price on being too sure or too unsure of any one statistic on average.
        bias = np.log(ratio).groupby("statistic").mean()
        return float((ratio - np.log(ratio)).mean() + (bias**2).mean())

    options = {"eps": 1e-2, "ftol": 1e-3}
    fit = minimize(
        lambda logs: loss(np.exp(logs)), np.log(CALIBRATED), bounds=np.log(BOUNDS), options=options
    )
    fitted = Shape(*(round(float(value), 2) for value in np.exp(fit.x)))
    print("Standard error over real error, in single cells:", (level(all_cases) ** 0.5).round(2).to_dict())
    for label, shape in (("Now", CALIBRATED), ("Fitted", fitted)):
        print(f"\n{label}: {shape}, loss {loss(np.array(shape)):.3f}. Standard error over real error:")
        print((ratios(all_cases, shape) ** -0.5).unstack(sort=False).round(2).to_string())


if __name__ == "__main__":
    main()
