"""Scores pooled over ensembles, binned by year, and laid out for reading."""

from collections.abc import Iterable, Sequence

import numpy as np
import pandas as pd
import xarray as xr

from xforced.errors import InputError
from xforced.fields import conversion_factor
from xforced.skill.core import derived_scores
from xforced.skill.variables import describe

_MEAN_SQUARES = ["internal_variance", "error_squared", "bias_squared", "variance", "stderr_squared"]
_MEAN_SQUARES += ["trend_error_squared", "trend_variance"]
UNRESOLVED = "unresolved"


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
    kept = [
        _completed(each)[[*_MEAN_SQUARES, "error_squared_stderr"]].reset_coords(drop=True) for each in scores
    ]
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
    numbers = _completed(scores).drop_dims(["year", "size"], errors="ignore")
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


def _completed(scores: xr.Dataset) -> xr.Dataset:
    """Scores that were saved without those of the trend map get NaN for them."""
    if "trend_variance" in scores:
        return scores
    unknown = np.nan * scores["error_squared"]
    scores = scores.assign(trend_variance=unknown, trend_error_squared=unknown)
    with np.errstate(invalid="ignore", divide="ignore"):
        return scores.assign(derived_scores({str(name): scores[name] for name in scores}))


def _members(size: float) -> str:
    return f"{size:.0f}" if size >= 9.95 else f"{size:.1f}"


def _root(square: float) -> str:
    return f"{max(square, 0) ** 0.5:#.2g}"
