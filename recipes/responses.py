"""Fit the global-mean response to each forcing agent, and write xforced/data/responses.csv.

XFORCED_DATA=... python -m recipes.responses    refits the whole table to the CMIP6 runs
python -m recipes.responses FORCING.csv         adds the new years of a later edition of the forcing
"""

import argparse
import os
from pathlib import Path

import numpy as np
import pandas as pd
import xarray as xr
from scipy.interpolate import make_smoothing_spline
from scipy.optimize import least_squares
from scipy.signal import lfilter

from xforced.forcing import AGENTS, TABLE
from xforced.methods.numerics.regression import regress
from xforced.methods.numerics.smoothing import spline

FIT_YEARS = np.arange(1850, 2015)


def agent_forcing(path: Path) -> pd.DataFrame:
    """Radiative forcing in W m-2 by year, one column an agent, with quiet volcanic years near zero."""
    table = pd.read_csv(path, index_col=0).rename(index=int)  # its authors label each year by its middle
    return pd.DataFrame(
        {
            "greenhouse": table.anthro - table.aerosol,
            "aerosol": table.aerosol,
            "volcanic": table.volcanic - table.volcanic.quantile(0.9),
            "solar": table.solar - table.solar.mean(),
        }
    )


def two_box(forcing: np.ndarray, fast_years: float, slow_years: float, slow_share: float) -> np.ndarray:
    """Filter forcing (year, ...) with two exponential memories that together have unit gain."""
    response = np.zeros(forcing.shape)
    for years, share in ((fast_years, 1 - slow_share), (slow_years, slow_share)):
        memory = np.exp(-1 / years)
        response += share * lfilter([1 - memory], [1, -memory], forcing, axis=0)
    return response


def fit_response(forcing: pd.DataFrame, target: pd.Series) -> pd.DataFrame:
    """The two-box response to each column, with the constants that make their sum best match the target."""

    def response(parameters: np.ndarray) -> pd.DataFrame:
        sensitivity, *memories = parameters
        return pd.DataFrame(
            sensitivity * two_box(forcing.to_numpy(), *memories), forcing.index, forcing.columns
        )

    def misfit(parameters: np.ndarray) -> np.ndarray:
        error = response(parameters).sum(axis=1).loc[FIT_YEARS] - target.loc[FIT_YEARS]
        return error - error.mean()

    best = least_squares(misfit, [0.6, 2, 30, 0.4], bounds=([0, 0.3, 8, 0], [3, 5, 200, 0.7]))
    print(list(forcing), "constants", best.x.round(2), "rms misfit in K", best.fun.std().round(3))
    return response(best.x)


def fit_eruptions(
    volcanic: pd.Series, natural: pd.Series, historical: pd.Series, solar: pd.Series
) -> pd.Series:
    """The volcanic response of the CMIP6 models, whose eruptions differ in size from the forcing table's.

    Each eruption year gets a gain, fitted to the natural-only runs and the historical runs' fast wiggles.
    """
    eruptions = np.flatnonzero((volcanic < -0.25) & volcanic.index.isin(FIT_YEARS))
    rows = volcanic.index.get_indexer(FIT_YEARS)

    def response(parameters: np.ndarray) -> np.ndarray:
        forcing = volcanic.to_numpy(copy=True)
        forcing[eruptions] *= parameters[4:]
        return parameters[0] * two_box(forcing, *parameters[1:4])

    def misfit(parameters: np.ndarray) -> np.ndarray:
        fit = response(parameters)[rows] + solar.loc[FIT_YEARS]
        alone, with_warming = (fit - target.loc[FIT_YEARS] for target in (natural, historical))
        wiggles = with_warming - make_smoothing_spline(FIT_YEARS, with_warming, lam=1000)(FIT_YEARS)
        return np.concatenate([alone - alone.mean(), wiggles, 0.03 * (parameters[4:] - 1)])

    gains = np.ones(len(eruptions))
    bounds = ([0, 0.3, 8, 0, *0 * gains], [3, 5, 200, 0.7, *4 * gains])
    best = least_squares(misfit, [0.4, 2, 30, 0.4, *gains], bounds=bounds)
    print(
        "eruptions: constants", best.x[:4].round(2), "rms misfit in K", best.fun[: len(rows)].std().round(3)
    )
    return pd.Series(response(best.x), volcanic.index)


def fit_asymmetry(folder: Path, volcanic: pd.Series, response: pd.Series) -> pd.Series:
    """How much more each eruption cooled one hemisphere than is usual, in the mean of the models."""
    fractions = xr.load_dataarray(folder / "region_fractions.nc")
    side = np.tanh(fractions.lat / 15).where(abs(fractions.lat) < 60, 0) * np.cos(np.deg2rad(fractions.lat))
    weight = (fractions * side).sum(["lat", "lon"])
    runs = xr.load_dataarray(folder / "regional_series.nc").sel(experiment="historical", year=FIT_YEARS)
    contrast = (runs - runs.sel(year=slice(1950, 2004)).mean("year")).mean("model") @ (
        weight / abs(weight).sum()
    )

    pulses = np.diag(volcanic)[:, (volcanic < -0.5) & volcanic.index.isin(FIT_YEARS)]
    pulses = pd.DataFrame(0.3 * two_box(pulses, 1.5, 30, 0), volcanic.index)
    modes, ridge = spline(len(FIT_YEARS), 3000)
    series = np.column_stack([pulses.loc[FIT_YEARS], response.loc[FIT_YEARS], modes])
    fit = regress(
        contrast.values[:, None], series, np.concatenate([np.full(pulses.shape[1], 2e-3), [0], ridge])
    )
    return pulses @ fit.coefficients[: pulses.shape[1], 0]


def fit_responses(folder: Path) -> pd.DataFrame:
    """Fit each single-forcing experiment's multi-model mean."""
    forcing = agent_forcing(folder / "radiative_forcing.csv")
    runs = pd.read_csv(folder / "global_means.csv.gz")
    means = runs.groupby(["experiment", "model", "year"]).tas.mean().groupby(["experiment", "year"]).mean()
    agents = {"hist-GHG": ["greenhouse"], "hist-aer": ["aerosol"], "hist-nat": ["volcanic", "solar"]}
    fits = pd.concat([fit_response(forcing[names], means[run]) for run, names in agents.items()], axis=1)
    modelled = fit_eruptions(forcing.volcanic, means["hist-nat"], means["historical"], fits.solar)
    asymmetry = fit_asymmetry(folder, forcing.volcanic, modelled)
    fits = fits.assign(volcanic=modelled, volcanic_reconstructed=fits.volcanic, volcanic_asymmetry=asymmetry)
    return fits[list(AGENTS)]


def extended(table: pd.DataFrame, forcing: pd.DataFrame) -> pd.DataFrame:
    """The table with the forcing's later years. Each response is fitted to the table's own, and joins on."""
    last = table.index[-1]
    if forcing.index[-1] <= last:
        raise SystemExit(f"The forcing ends in {forcing.index[-1]}, and the table already runs to {last}.")
    agents = {name: name for name in ("greenhouse", "aerosol", "solar")} | {
        "volcanic_reconstructed": "volcanic"
    }
    fits = pd.DataFrame(
        {name: fit_response(forcing[[agent]], table[name])[agent] for name, agent in agents.items()}
    )
    natural = table.volcanic + table.solar
    # The forcing does not say in which hemisphere a new eruption was.
    fits = fits.assign(
        volcanic=fit_eruptions(forcing.volcanic, natural, natural, table.solar), volcanic_asymmetry=0
    )
    later = fits.loc[last + 1 :] - fits.loc[last] + table.loc[last]
    return pd.concat([table, later])[table.columns]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("forcing", nargs="?", type=Path, help="see docs/citing.md")
    if path := parser.parse_args().forcing:
        responses = extended(pd.read_csv(TABLE, index_col=0), agent_forcing(path))
    else:
        responses = fit_responses(Path(os.environ["XFORCED_DATA"]) / "train")
    responses.to_csv(TABLE, float_format="%.4f", index_label="year")
