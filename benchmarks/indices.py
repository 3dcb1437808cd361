"""How close climate indices come to the truth, beside a linear detrend: `python -m benchmarks.indices`.

Needs XFORCED_DATA, and rewrites the table in docs/analysis.md.
"""

import os
from pathlib import Path

import numpy as np
import pandas as pd
import xarray as xr

from manual.pages import markdown, update_page
from xforced import analysis
from xforced.fields import read_field
from xforced.fields.regions import region_weights
from xforced.skill import score_arrays

PAGE = Path(__file__).parents[1] / "docs" / "analysis.md"
ENSEMBLES = {"CESM1 historical": "CESM1_historical.nc", "CESM1 no aerosol": "CESM1_no_aerosol.nc"}
INDICES = {
    "amv": "AMV (K)",
    "pdo": "PDO",
    "nino34": "Niño 3.4 (K)",
    "relative_nino34": "Relative Niño 3.4 (K)",
}


def index_of(field: xr.DataArray, name: str) -> xr.DataArray:
    """The index that `field` gives when taken as the internal variability."""
    nothing = xr.zeros_like(field)
    parts = {"forced_response": nothing, "internal_variability": field, "forced_stderr": nothing}
    return analysis.index(xr.Dataset(parts), name)[name]


def pdo_weights(anomaly: xr.DataArray) -> xr.DataArray:
    """Weights that project on the ensemble's own PDO pattern, so that every method has the same one."""
    departures = anomaly - anomaly.mean("member")
    pattern = xr.dot(departures, index_of(departures, "pdo"), dim=["member", "time"])
    grid = read_field(anomaly).grid
    area = np.minimum(region_weights(grid, "north_pacific"), region_weights(grid, "ocean"))
    weights = pattern * xr.DataArray(area.reshape(grid.shape), dims=grid.dims)
    return weights / xr.dot(departures, weights, dim=grid.dims).var("member", ddof=1).mean() ** 0.5


def errors(runs: xr.DataArray) -> dict[str, dict[str, str]]:
    anomaly, network = runs.forced.anomaly(), runs.forced.decompose()
    removed = {
        "Linear detrend": xr.polyval(anomaly.time, anomaly.polyfit("time", 1).polyfit_coefficients),
        "`global_mean`": runs.forced.decompose(method="global_mean").forced_response,
        "`unet`": network.forced_response,
    }
    pdo = pdo_weights(anomaly)

    def series(field: xr.DataArray, name: str) -> np.ndarray:
        index = xr.dot(field, pdo, dim=pdo.dims) if name == "pdo" else index_of(field, name)
        return index.transpose("member", "time").to_numpy()[..., None]

    rows = {}
    for name, label in INDICES.items():
        # An index is wrong by just as much as the forced part that was taken from it.
        raw = series(anomaly, name)
        scores = {key: score_arrays(raw, series(forced, name), np.ones(1)) for key, forced in removed.items()}
        rows[label] = {"Size of the index": f"{scores['`unet`']['internal_variance'] ** 0.5:.2f}"}
        rows[label] |= {key: error_with_interval(score) for key, score in scores.items()}
        linear = scores["Linear detrend"]
        ratio = (
            f"{error(linear) / error(scores['`unet`']):.1f}"
            if np.isfinite(linear["n_eq_upper"])
            else "unresolved"
        )
        rows[label]["Linear error over `unet`'s"] = ratio
    return rows


def error(score: dict[str, np.ndarray]) -> float:
    return float(score["variance"] + score["bias_squared"].clip(0)) ** 0.5


def error_with_interval(score: dict[str, np.ndarray]) -> str:
    lower, upper = (np.sqrt(score["internal_variance"] / score[end]) for end in ("n_eq_upper", "n_eq_lower"))
    return f"{error(score):.3f} ({lower:.2f}-{upper:.2f})"


if __name__ == "__main__":
    folder = Path(os.environ["XFORCED_DATA"]) / "test"
    tables = "\n\n".join(
        markdown(pd.DataFrame(errors(xr.load_dataset(folder / file).tas)).T, name)
        for name, file in ENSEMBLES.items()
    )
    print(tables)
    update_page(PAGE, {"indices": tables})
