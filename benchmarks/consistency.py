"""Measure the consistency test on real ensembles, and write the tables of docs/consistency.md.

XFORCED_DATA=... OMP_NUM_THREADS=1 python -m benchmarks.consistency
"""

import os
import time
from collections.abc import Callable
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any

import dask
import numpy as np
import pandas as pd
import xarray as xr
from scipy.stats import binomtest
from sklearn.linear_model import LogisticRegression

from manual.pages import markdown, update_page
from xforced.consistency import consistency_test, pycect
from xforced.fields import read_field
from xforced.fields.regions import named_weights

PAGE = Path(__file__).parents[1] / "docs/consistency.md"
ALPHA = 0.05
YEARS = 20
IS_TEST = np.arange(33) < 3
AMPLITUDES = (0.002, 8.0)  # the range searched for the smallest change that is caught
METHODS = {
    "multiscale": ("multiscale", 199, 1000, 100),  # method, permutations, null splits, dipole splits
    "trees": ("trees", 19, 240, 10),
    "cnn": ("cnn", 19, 240, 10),
    "rnn": ("rnn", 19, 240, 10),
    "spatiotemporal": ("spatiotemporal", 19, 240, 10),
    "LogisticRegression()": (LogisticRegression(), 19, 240, 10),
}

type Change = Callable[[xr.DataArray], np.ndarray]


def draw(ensemble: xr.DataArray, runs: int, rng: np.random.Generator) -> xr.DataArray:
    """Members in random order, over a random span of years."""
    start = rng.integers(ensemble.sizes["time"] - YEARS + 1)
    return ensemble[:, start : start + YEARS][rng.permutation(len(ensemble))[:runs]]


def box(ensemble: xr.DataArray, south: float, west: float) -> np.ndarray:
    """One in the cells of a 25° by 40° box, zero elsewhere."""
    return 1.0 * ((abs(ensemble.lat - south - 12.5) < 12.5) & (abs(ensemble.lon - west - 20) < 20)).values


def dipole(ensemble: xr.DataArray) -> np.ndarray:
    """Plus one over tropical South America, minus one over tropical Africa."""
    return box(ensemble, -20, -80) - box(ensemble, -10, 0)


def changes(ensemble: xr.DataArray) -> dict[str, Change]:
    """What is added to the test runs for each unit of amplitude."""
    area = (np.cos(np.radians(ensemble.lat)) * ensemble[0, 0].notnull()).values
    lat, lon = ensemble.lat.values[:, None], ensemble.lon.values

    def balanced(pattern: np.ndarray) -> np.ndarray:
        warm, cold = pattern.clip(min=0), pattern.clip(max=0)
        return warm - cold * (warm * area).sum() / (cold * area).sum()

    def bell(north: float, east: float) -> np.ndarray:
        return np.exp(-0.5 * (((lat - north) / 12.5) ** 2 + ((lon - east) / 20) ** 2))

    forced = ensemble.mean("member")
    return {
        "Shift over Europe (K)": lambda runs: box(ensemble, 35, 0),
        "Zero-mean dipole, two boxes (K)": lambda runs: balanced(dipole(ensemble)),
        "Zero-mean dipole, smooth (K)": lambda runs: balanced(bell(-7.5, -60) - bell(2.5, 20)),
        "Standard deviation everywhere (relative)": lambda runs: (runs - forced).values,
        "Uniform shift (K)": lambda runs: np.ones(()),
    }


def run_test(runs: xr.DataArray, tests: int, change: Any = 0, **options: Any) -> xr.Dataset:
    test = runs[:tests].copy(data=(runs.values[:tests] + change).astype(np.float32))
    return consistency_test(test, runs[tests:], regions="globe", **options)


def share(hits: list[bool]) -> str:
    low, high = binomtest(sum(hits), len(hits)).proportion_ci()
    return f"{sum(hits)} of {len(hits)}: {np.mean(hits):.1%} ({low:.1%} to {high:.1%})"


def false_alarms(ensemble: xr.DataArray, test: Callable, splits: int, rng: np.random.Generator) -> list[bool]:
    alarms = []
    for seed in range(splits):
        trusted = rng.integers(20, 48)
        tests = rng.choice([1, 3, len(ensemble) - trusted])
        alarms.append(test(draw(ensemble, trusted + tests, rng), tests, seed=seed).p_value.item() <= ALPHA)
    return alarms


def classifier_rows(ensemble: xr.DataArray, rng: np.random.Generator) -> list[list[str]]:
    rows = []
    for name, (method, permutations, null_splits, dipole_splits) in METHODS.items():
        test = partial(run_test, method=method, permutations=permutations)
        alarms = false_alarms(ensemble, test, null_splits, rng)
        caught = [
            test(draw(ensemble, 33, rng), 3, 0.3 * dipole(ensemble), seed=seed).p_value.item() <= ALPHA
            for seed in range(dipole_splits)
        ]
        rows.append([f"`{name}`", str(permutations), share(alarms), f"{sum(caught)} of {len(caught)}"])
        print(*rows[-1], sep=" | ", flush=True)
    return rows


def location_rows(ensemble: xr.DataArray, rng: np.random.Generator) -> list[list[str]]:
    pattern = dipole(ensemble)
    results = [run_test(draw(ensemble, 33, rng), 3, 0.3 * pattern, seed=seed) for seed in range(40)]
    flagged = np.array([result.tas_difference_p_value <= ALPHA for result in results])
    right = flagged & (np.array([result.tas_difference for result in results]) * pattern > 0)
    both = right[:, pattern > 0].any(axis=1) & right[:, pattern < 0].any(axis=1)
    changed = np.count_nonzero(pattern * ensemble[0, 0].notnull())
    return [
        ["Splits with cells flagged in both boxes, with the right signs", f"{both.sum()} of {both.size}"],
        ["Changed cells that are flagged", f"{right.sum() / (changed * len(results)):.0%}"],
        ["Flagged cells that lie in the boxes", f"{right.sum() / flagged.sum():.1%}"],
    ]


def smallest_caught(caught: Callable[[float], bool], halvings: int) -> float:
    low, high = AMPLITUDES
    for _ in range(halvings):
        middle = (low * high) ** 0.5
        low, high = (low, middle) if caught(middle) else (middle, high)
    return high


def rule(failing: int, components: int) -> pycect.Rule:
    return pycect.Rule(components, failing_components=failing)


class CalibratedRule:
    """The PCA rule in every variant tried, each with its limit set to give false alarms at `ALPHA`."""

    def __init__(self, ensemble: xr.DataArray, ar6: xr.DataArray, rng: np.random.Generator) -> None:
        grid, self.present = read_field(ensemble).grid, ensemble[0, 0].notnull().values.ravel()
        self.weights = {}
        for name, regions in {
            "AR6 regions": ar6,
            "broad regions": None,
            "global mean": "globe",
        }.items():
            weights = named_weights(grid, regions)[1][:, self.present]
            weights = weights[weights.sum(axis=1) > 1e-4]
            self.weights[name] = weights.T / weights.sum(axis=1)
        nulls = [self.means(draw(ensemble, 33, rng).values) for _ in range(500)]
        variants = [*product(["AR6 regions", "broad regions"], (1, 2, 3), (5, 10, 20, 50))]
        self.limits = {
            (name, *settings): np.quantile(
                [rule(*settings).failing_sigma(x[name], IS_TEST) for x in nulls], 1 - ALPHA
            )
            for name, *settings in [*variants, ("global mean", 1, 1)]
        }

    def means(self, values: np.ndarray) -> dict[str, np.ndarray]:
        maps = values.mean(axis=1, dtype=float).reshape(len(values), -1)[:, self.present]
        return {name: maps @ weights for name, weights in self.weights.items()}

    def smallest_caught(self, runs: np.ndarray, change: np.ndarray) -> list[float]:
        added = np.zeros(runs.shape)
        added[IS_TEST] = change
        base, step = self.means(runs), self.means(added)

        def caught(variant: tuple, amplitude: float) -> bool:
            name, *settings = variant
            return (
                rule(*settings).failing_sigma(base[name] + amplitude * step[name], IS_TEST)
                > self.limits[variant]
            )

        return [smallest_caught(partial(caught, variant), 7) for variant in self.limits]


def amplitude_rows(ensemble: xr.DataArray, ar6: xr.DataArray, rng: np.random.Generator) -> list[list[str]]:
    rival, rows = CalibratedRule(ensemble, ar6, rng), []
    splits = [draw(ensemble, 33, rng) for _ in range(21)]

    def caught(runs: xr.DataArray, change: np.ndarray, amplitude: float) -> bool:
        return run_test(runs, 3, amplitude * change, permutations=199).p_value.item() <= ALPHA

    for name, change in changes(ensemble).items():
        ours = np.median([smallest_caught(partial(caught, runs, change(runs[:3])), 7) for runs in splits])
        rivals = np.median([rival.smallest_caught(runs.values, change(runs[:3])) for runs in splits], axis=0)
        variants = list(rival.limits)
        usual, best = rivals[variants.index(("AR6 regions", 3, 50))], rivals.min()
        best_variant = "{}, {} of {}".format(*variants[rivals.argmin()])
        amplitudes = [f"{value:.3g}" if value < AMPLITUDES[1] else "none" for value in (ours, usual, best)]
        rows.append([name, *amplitudes, best_variant, f"{ours / best:.2f}"])
        print(*rows[-1], sep=" | ", flush=True)
    return rows


def timing_rows(land: xr.DataArray, world: xr.DataArray, rng: np.random.Generator) -> list[list[str]]:
    noisy = world[np.arange(50) % len(world)]
    noisy += rng.standard_normal(noisy.shape, np.float32)
    cases: list[tuple[Any, xr.DataArray, str]] = [("multiscale", noisy, "96x144, with noise added")]
    cases += [(method, land, "5°, land") for method, *_ in METHODS.values()]
    rows = []
    for method, runs, grid in cases:
        start = time.process_time()
        consistency_test(runs[:3], runs[3:], method=method)
        rows.append(
            [f"`{method}`", f"{runs.sizes['time']} years, {grid}", f"{time.process_time() - start:.1f}"]
        )
    return rows


def table(header: list[str], rows: list[list[str]]) -> str:
    return markdown(pd.DataFrame(rows, columns=header).set_index(header[0]), header[0])


def main() -> None:
    data, rng = Path(os.environ["XFORCED_DATA"]), np.random.default_rng(0)
    land, historical = (
        xr.load_dataset(data / f"test/{name}.nc").tas
        for name in ("MIROC6_land_historical", "CESM1_historical")
    )
    ar6 = xr.load_dataarray(data / "train/region_fractions.nc")
    tables = {
        "classifiers": table(
            ["Method", "Permutations", "False alarms (95% interval)", "±0.3 K dipole caught"],
            classifier_rows(land, rng),
        ),
        "location": table(["The default's map of the dipole", "Result"], location_rows(land, rng)),
        "amplitudes": table(
            ["Change", "Default", "PCA rule", "Best PCA variant", "Which variant", "Default / best"],
            amplitude_rows(land, ar6, rng),
        ),
        "timing": table(["Method", "Each of 50 runs", "CPU seconds"], timing_rows(land, historical, rng)),
    }
    update_page(PAGE, tables)


if __name__ == "__main__":
    with dask.config.set(scheduler="synchronous"):
        main()
