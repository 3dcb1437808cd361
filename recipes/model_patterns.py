"""Write the models' mean warming pattern and the leading modes of their spread about it.

XFORCED_DATA=... python -m recipes.model_patterns
"""

import os
from pathlib import Path

import numpy as np

from recipes.sources import GRID, Sources, on_grid
from xforced.analysis.conflict import PATTERNS

MODES = 24
# In K per K. A few fits over sea ice in runs with little warming lie far outside.
PLAUSIBLE = (-3, 7)


def main() -> None:
    data = Sources(Path(os.environ["XFORCED_DATA"]) / "train", held_out=()).by_model("warming_patterns.nc")
    maps = on_grid(data).clip(*PLAUSIBLE)
    _, model, runs = np.unique(data.model.values, return_inverse=True, return_counts=True)
    share = 1 / (len(runs) * runs[model])  # each model counts once
    mean = share @ maps
    departures = (maps - mean) * np.sqrt(share)[:, None]
    mixes = np.linalg.svd(departures * np.sqrt(GRID.area), full_matrices=False)[0][:, :MODES]
    np.savez_compressed(PATTERNS, maps=np.vstack([mean, mixes.T @ departures]).astype(np.float16))


if __name__ == "__main__":
    main()
