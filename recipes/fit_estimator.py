"""Fit the estimator's settings to the real training ensembles: `python -m recipes.fit_estimator`.

Needs XFORCED_DATA. Copy the result into xforced/methods/driven/settings.py.
"""

import os
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from recipes.ensembles import Ensemble, training_ensembles
from xforced import methods
from xforced.decomposition import decompose
from xforced.fields import identify_quantity, read_record
from xforced.methods.driven.series import global_warming
from xforced.methods.driven.settings import FITTED, Settings

TREND_YEARS = 40
# So few ensembles could drive a setting far off for no real gain, so each pays for leaving its start.
START = Settings(0.5, 1.0, 1.0, 1.0, 0.5, 0.5, 0.5, 0.6, 0.4, 0.1, 0.3, 1.0, 3.0)
PENALTY = 0.004
STEPS = (1.6, 1.25)
# Complete fields are what most users bring.
WEIGHTS = {"complete fields": 4, "land": 2, "land, by the pattern": 2, "regional rain": 2}


def flat(values: xr.DataArray) -> np.ndarray:
    """As (member, record, year, cell)."""
    field = read_record(values)
    ordered = values.transpose("member", ..., "time", *field.grid.dims).values
    return ordered.reshape(values.sizes["member"], -1, values.sizes["time"], field.grid.size)


class Case:
    """One ensemble with its estimator. What no setting changes is computed once."""

    def __init__(self, ensemble: Ensemble) -> None:
        self.group, self.members = ensemble.group, flat(ensemble.members)
        self.records, self.companions = self.members.reshape(-1, *self.members.shape[2:]), {}
        self.grid = read_record(ensemble.members).grid
        if ensemble.driver is not None:
            driver, grid = decompose(ensemble.driver), read_record(ensemble.driver).grid
            parts = zip(flat(driver.forced_response), flat(driver.internal_variability), strict=True)
            warming = np.stack([global_warming(grid, 1, forced[0], rest[0]) for forced, rest in parts])
            self.companions["warming"] = warming.repeat(self.members.shape[1], axis=0)
        given = frozenset({"driver"} if self.companions else ())
        setting = methods.Setting(
            ensemble.members.time.values, self.grid, identify_quantity(ensemble.members), given
        )
        self.estimator: Any = methods.build("driven" if self.group.endswith("pattern") else "unet", setting)
        if getattr(self.estimator, "network", None):
            guesses = list(self.estimator.network(self.records))
            self.estimator = replace(self.estimator, network=lambda _: iter(guesses))

    def errors(self, settings: Settings | None) -> dict[str, Any]:
        """Squared errors over one member's variance: of all years, of the recent trend, and as reported."""
        estimator = self.estimator if settings is None else replace(self.estimator, settings=settings)
        forced, stderr = (
            part.reshape(self.members.shape) for part in estimator(self.records, **self.companions)
        )
        ramp = np.linspace(-1, 1, TREND_YEARS)[None]
        area = self.grid.area * np.isfinite(self.members).all(axis=(0, 1, 2))

        def mean(values: np.ndarray) -> np.ndarray:
            return np.nan_to_num(values.mean(axis=1)) @ area

        def relative(members: np.ndarray, estimates: np.ndarray) -> float:
            count, noise = len(members), mean(members.var(axis=0, ddof=1))
            others = (members.sum(axis=0) - members) / (count - 1)
            return float((mean(((estimates - others) ** 2).mean(axis=0)) / noise).mean() - 1 / (count - 1))

        return {
            "group": self.group,
            "all years": relative(self.members, forced),
            "trend": relative(*(ramp @ each[:, :, -TREND_YEARS:] for each in (self.members, forced))),
            "reported": (mean((stderr**2).mean(axis=0)) / mean(self.members.var(axis=0, ddof=1))).mean(),
        }


def scores(cases: list[Case], settings: Settings | None) -> pd.DataFrame:
    return pd.DataFrame([case.errors(settings) for case in cases]).groupby("group", sort=False).mean()


def descend(loss: Callable[[Any], float], best: Any, steps: Sequence[float], fields: Sequence[str]) -> Any:
    """Scale these fields of a named tuple in turn, for as long as that lowers the loss."""
    least = loss(best)
    for step, name in product(steps, fields):
        start = best
        for factor in (step, 1 / step):
            while (value := loss(trial := best._replace(**{name: getattr(best, name) * factor}))) < least:
                best, least = trial, value
            if best != start:
                break
        print(f"{name} = {getattr(best, name):.3g}, loss {least:.4f}", flush=True)
    return best


def main() -> None:
    cases = list(map(Case, training_ensembles(Path(os.environ["XFORCED_DATA"]) / "train")))
    usual = scores(cases, START)[["all years", "trend"]]
    weights = [WEIGHTS.get(group, 1) for group in usual.index]

    def loss(settings: Settings) -> float:
        ratios = (scores(cases, settings)[usual.columns] / usual).mean(axis=1)
        return np.average(ratios, weights=weights) + PENALTY * np.sum(np.log(np.divide(settings, START)) ** 2)

    fitted = descend(loss, START, STEPS, Settings._fields)
    for label, settings in (("Now", FITTED), ("Fitted", fitted)):
        print(f"\n{label}: {settings}. In equivalent members:\n{(1 / scores(cases, settings)).round(2)}")


if __name__ == "__main__":
    main()
