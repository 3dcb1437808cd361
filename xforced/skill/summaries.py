"""Datasets of scores: described, pooled over ensembles, binned by year, and laid out for reading."""

from collections.abc import Iterable, Sequence

import numpy as np
import pandas as pd
import xarray as xr

from xforced.errors import InputError
from xforced.fields import conversion_factor
from xforced.skill.core import derived_scores

# Each name's description, and the power of the field's units that it has.
VARIABLES = {
    "n_eq_trend": ("equivalent ensemble size of the trend map: trend_variance over trend_error_squared", 0),
    "n_eq": ("equivalent ensemble size: internal variance over squared error", 0),
    "n_eq_lower": ("lower end of the 90% interval of n_eq", 0),
    "n_eq_upper": ("upper end of the 90% interval of n_eq", 0),
    "resolved": ("1 where the members can tell error_squared from zero, so that n_eq means something", 0),
    "n_eq_paper": ("size of the sub-ensembles that lie as far from the full mean as the estimate", 0),
    "rmse": ("root-mean-square error of the forced response", 1),
    "rmse_paper": ("root-mean-square difference from the mean of all members", 1),
    "subensemble_rmse": ("root-mean-square difference of sub-ensemble means from the mean of all members", 1),
    "error_squared": ("mean squared error, unbiased and so at times negative", 2),
    "error_squared_stderr": ("standard error of error_squared", 2),
    "error_squared_by_year": ("mean squared error in each year", 2),
    "bias_squared": ("part of the squared error that all members' estimates share", 2),
    "variance": ("variance of the estimates among members", 2),
    "internal_variance": ("variance of the members about their mean", 2),
    "recent_bias": ("mean error of the regional mean over the last 20 years", 1),
    "trend_error_squared": ("mean squared error of the trend map per decade, unbiased", 2),
    "trend_variance": ("variance of the members' own trend maps per decade", 2),
    "trend_error": ("root-mean-square error of the trend map, over that of the true trend", 0),
    "trend_amplitude": ("amplitude of the trend map over that of the true trend", 0),
    "trend_correlation": ("uncentred pattern correlation of the trend map with the true trend", 0),
    "stderr_squared": ("mean square of forced_stderr", 2),
    "stderr_ratio": ("root-mean-square forced_stderr over rmse", 0),
    "coverage": ("share of the region's area and the ensemble's years that was scored", 0),
}
MONTHLY_VARIABLES = {
    "n_eq_monthly": ("equivalent ensemble size of monthly anomalies, which sees the seasonal cycle", 0),
    "rmse_monthly": ("root-mean-square error of the monthly forced response", 1),
}
EXTRA_DIMS = {"subensemble_rmse": ("size",), "error_squared_by_year": ("year",)}
_MEAN_SQUARES = ["internal_variance", "error_squared", "bias_squared", "variance", "stderr_squared"]
_MEAN_SQUARES += ["trend_error_squared", "trend_variance"]
UNRESOLVED = "unresolved"


def describe(scores: xr.Dataset, units: str | None) -> xr.Dataset:
    """Give each variable its CF attributes."""
    for name, variable in scores.data_vars.items():
        long_name, power = (VARIABLES | MONTHLY_VARIABLES)[str(name)]
        variable.attrs = {"long_name": long_name}
        if power == 0 or units:
            variable.attrs["units"] = ("1", units, f"({units})^2")[power]
    return scores


def pool(scores: Iterable[xr.Dataset]) -> xr.Dataset:
    """Pool the errors of independent ensembles, with equal weights, and find n_eq from the result.

    The n_eq of a small ensemble is too noisy to average, and may be infinite.

    Args:
        scores: Results of `score` or `equivalent_ensemble_size`, in the same units.
    """
    scores = list(scores)
    if not scores or not all(isinstance(each, xr.Dataset) for each in scores):
        raise InputError("Pass a list of scores, one Dataset for each ensemble.")
    units = [each["rmse"].attrs["units"] for each in scores if "units" in each["rmse"].attrs]
    if any(conversion_factor(each, units[0]) != 1 for each in units):
        raise InputError(
            f"The scores are in different units: {', '.join(units)}. Convert the ensembles first."
        )
    kept = [each[[*_MEAN_SQUARES, "error_squared_stderr"]].reset_coords(drop=True) for each in scores]
    stacked = xr.concat(kept, "_ensemble", join="outer", combine_attrs="drop")
    pooled = stacked[_MEAN_SQUARES].mean("_ensemble")
    squares, counts = stacked["error_squared_stderr"] ** 2, stacked.count("_ensemble")
    pooled["error_squared_stderr"] = (squares.mean("_ensemble") / counts["error_squared_stderr"]) ** 0.5
    all_reported = counts["stderr_squared"] == counts["error_squared_stderr"]
    pooled["stderr_squared"] = pooled["stderr_squared"].where(all_reported)
    with np.errstate(invalid="ignore", divide="ignore"):
        pooled = pooled.assign(derived_scores({str(name): pooled[name] for name in pooled}))
    return describe(pooled, units[0] if units else None)


def error_from_end(scores: xr.Dataset, edges: Sequence[int] = (0, 1, 3, 5, 10, 20, 40)) -> xr.DataArray:
    """Return the RMSE in bands of years before the record's end, where 0 is its last year.

    Args:
        scores: A result of `score` or `equivalent_ensemble_size`.
        edges: Each band runs from one edge up to, but not including, the next.
    """
    backward = scores["error_squared_by_year"].transpose("year", ...)[::-1]
    bands = {
        f"{near}-{far - 1}" if far - near > 1 else str(near): backward[near:far].mean("year")
        for near, far in zip(edges, edges[1:], strict=False)
        if near < backward.sizes["year"]
    }
    rmse = xr.concat(bands.values(), pd.Index(list(bands), name="years_from_end")).clip(0) ** 0.5
    return rmse.rename("rmse").drop_attrs().assign_attrs(scores["rmse"].attrs)


def table(scores: xr.Dataset) -> pd.DataFrame:
    """Return the main scores as text, with a row for each region and method that has data."""
    numbers = scores.drop_dims(["year", "size"], errors="ignore")
    if "region" not in numbers.dims:
        numbers = numbers.expand_dims("region")
    frame = numbers.to_dataframe(dim_order=["region", *(dim for dim in numbers.dims if dim != "region")])
    frame = frame.dropna(subset="error_squared")
    columns = {
        "n_eq (trend)": frame["n_eq_trend"].map(_members).replace({"inf": UNRESOLVED, "nan": "-"}),
        "n_eq": frame["n_eq"].map(_members).where(frame["resolved"] > 0, UNRESOLVED),
        "90% interval": frame["n_eq_lower"].map(_members) + "-" + frame["n_eq_upper"].map(_members),
    }
    for heading, name, text in (
        ("n_eq (monthly)", "n_eq_monthly", _members),
        ("n_eq (paper)", "n_eq_paper", _members),
        ("RMSE", "rmse", "{:#.3g}".format),
        ("bias", "bias_squared", _root),
        ("spread", "variance", _root),
        ("stderr/RMSE", "stderr_ratio", "{:.2f}".format),
        ("trend error", "trend_error", "{:.2f}".format),
        ("amplitude", "trend_amplitude", "{:.2f}".format),
        ("correlation", "trend_correlation", "{:.3f}".format),
        ("coverage", "coverage", "{:.0%}".format),
    ):
        if name in frame:
            columns[heading] = frame[name].map(text).where(np.isfinite(frame[name]), "-")
    for heading in {"RMSE", "bias", "stderr/RMSE"} & columns.keys():
        columns[heading] = columns[heading].where(frame["resolved"] > 0, "-")
    return pd.DataFrame(columns)


def _members(size: float) -> str:
    return f"{size:.0f}" if size >= 9.95 else f"{size:.1f}"


def _root(square: float) -> str:
    return f"{max(square, 0) ** 0.5:#.2g}"
