"""Learn the patterns of temperature and precipitation change that method="driven" leans on.

    XFORCED_DATA=... python -m recipes.patterns --output xforced/data

With --hold-out some model families are left out, so that their ensembles can score the result.
"""

import argparse
import os
from pathlib import Path

import numpy as np
import xarray as xr

from recipes.shipping import ship
from recipes.sources import HELD_OUT, TEST_FAMILIES, Sources, on_grid
from xforced.fields import Grid
from xforced.fields.values.quantity import SURFACE_TEMPERATURE
from xforced.methods.driven.prior import SHIPPED
from xforced.networks.model import Model
from xforced.networks.pattern import Pattern
from xforced.train.patterns import learn_pattern

# In K per K. A few fits over sea ice in runs with little warming lie far outside.
PLAUSIBLE_WARMING = (-3, 7)
# Precipitation's response to less warming than in these is mostly noise.
STRONG_SCENARIOS = ["ssp245", "ssp370", "ssp434", "ssp460", "ssp585", "rcp85"]


def learned(
    slopes: xr.DataArray, spread: xr.DataArray, degrees: float, quantity: str, units: str, sources: Sources
) -> Model:
    network, grid = Pattern(degrees), Grid.regular(degrees)
    learn_pattern(network, on_grid(slopes, grid), slopes.model.values, on_grid(spread, grid))
    provenance = {
        "trained_on": f"{len(slopes)} patterns of {len(set(slopes.model.values))} CMIP5 and CMIP6 models",
        "held_out_families": [*TEST_FAMILIES, *sources.held_out],
    }
    name = SHIPPED[quantity] + "-held-out" * bool(sources.held_out)
    return Model(network, name, quantity, units, provenance=provenance)


def temperature(sources: Sources) -> Model:
    slopes = sources.by_model("warming_patterns.nc").clip(*PLAUSIBLE_WARMING)
    members = xr.load_dataarray(sources.folder / "pcm" / "PCM_hist_nat.nc")
    return learned(
        slopes, members.var("member", ddof=1).mean("time") ** 0.5, 5, SURFACE_TEMPERATURE, "K", sources
    )


def precipitation(sources: Sources) -> Model:
    slopes = sources.by_model("precipitation/patterns.nc", "slope")
    slopes = slopes[np.isin(slopes.experiment, STRONG_SCENARIOS)]
    spread = xr.load_dataarray(sources.folder / "precipitation" / "N216_historical.nc").std("time")
    return learned(slopes, spread, 2, "precipitation", "mm day-1", sources)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--output", type=Path, required=True, help="folder for the models and their hashes")
    parser.add_argument("--hold-out", action="store_true", help=f"leave out {', '.join(HELD_OUT)}")
    args = parser.parse_args()
    sources = Sources(Path(os.environ["XFORCED_DATA"]) / "train", HELD_OUT if args.hold_out else ())
    for model in (temperature(sources), precipitation(sources)):
        ship(model, args.output)


if __name__ == "__main__":
    main()
