"""Split the models' regional means into what they share, each one's warming pattern, and the rest."""

from typing import NamedTuple

import numpy as np

from recipes.sources import Sources
from xforced import forcing
from xforced.methods.numerics.regression import regress
from xforced.methods.numerics.smoothing import spline

YEARS = np.arange(1850, 2101)
HISTORY = 165
STRONG_SCENARIOS = ["rcp85", "ssp585", "ssp370"]
SHARED_PENALTY = 1500


def volcanic_series() -> np.ndarray:
    """The response, its change this year and last (land cools first), and its north-south contrast."""
    agents = dict(zip(forcing.AGENTS, forcing.responses(YEARS).T, strict=True))
    change = np.diff(agents["volcanic"], prepend=agents["volcanic"][0])
    return np.column_stack(
        [agents["volcanic"], change, np.append(0, change[:-1]), agents["volcanic_asymmetry"]]
    )


def smooth(values: np.ndarray, penalty: float) -> np.ndarray:
    """A spline through each column of (year, column), with NaN where the column has none."""
    return regress(values, *spline(len(values), penalty)).fitted + 0 * values


class Regional(NamedTuple):
    """The training models' regional means, (model, scenario, year, region), in parts."""

    volcanic: np.ndarray
    warming: np.ndarray
    slopes: np.ndarray
    shared: np.ndarray
    residual: np.ndarray


def split_regional(sources: Sources) -> Regional:
    data = sources.by_model("regional_series.nc")
    history, scenarios = data.sel(experiment="historical", drop=True), data.drop_sel(experiment="historical")
    runs = scenarios.fillna(history).where(scenarios.notnull().any(["year", "region"]))
    runs = (runs - history.sel(year=slice(1950, 2004)).mean("year")).transpose(*data.dims).to_numpy()

    covariates = volcanic_series()
    modes, ridge = spline(HISTORY, 3000)
    series, ridge = np.column_stack([covariates[:HISTORY], modes]), np.append(np.zeros(4), ridge)
    volcanic = np.mean([regress(run[:HISTORY], series, ridge).coefficients[:4] for run in history.values], 0)
    runs = runs - (covariates - covariates[100:155].mean(0)) @ volcanic

    warming = smooth(runs[..., -1].reshape(-1, len(YEARS)).T, 10000).T.reshape(*runs.shape[:3], 1)
    strong = scenarios.experiment.isin(STRONG_SCENARIOS).to_numpy()
    late, late_warming = runs[:, strong, 155:], warming[:, strong, 155:]
    late_warming = late_warming - np.nanmean(late_warming, (1, 2), keepdims=True)
    slopes = np.nansum(late * late_warming, (1, 2)) / np.nansum(late_warming**2, (1, 2))
    departure = runs - warming * slopes[:, None, None]

    def multi_model_mean(values: np.ndarray) -> np.ndarray:
        # The scenarios have not yet parted in 2020, so until then every model informs all of them.
        future = np.nanmean(values, 0)
        past = np.nanmean(values, (0, 1))
        offset = (future - past)[:, 160:180].mean(1, keepdims=True)
        joined = np.where((YEARS <= 2020)[:, None], past, future - offset)
        return np.stack([smooth(scenario, SHARED_PENALTY) for scenario in joined])

    shared = multi_model_mean(departure)
    return Regional(volcanic, multi_model_mean(warming)[..., 0], slopes, shared, departure - shared)
