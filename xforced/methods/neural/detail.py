"""Between a record's own grid and the network's coarse one."""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from scipy.sparse import csr_array

from xforced.fields import Grid, apply_weights, weights
from xforced.methods.numerics.regression import mean_present

OFFSET_ROUNDS = 4


@dataclass(frozen=True, eq=False)
class Scales:
    """Area means `down` to the coarse grid, interpolation back `up`, and the blur of doing both."""

    coarse: Grid
    down: csr_array
    up: csr_array
    round_trip: csr_array

    @classmethod
    @lru_cache(maxsize=8)
    def between(cls, fine: Grid, coarse: Grid) -> Scales:
        down, up = weights(fine, coarse, "conservative"), weights(coarse, fine, "bilinear")
        return cls(coarse, down, up, down @ up)

    def coarsen(self, record: np.ndarray) -> np.ndarray:
        """Area means (year, coarse cell) of anomalies (year, cell)."""
        coarse = apply_weights(self.down, record, 0)
        if not np.isnan(record.sum()):
            return coarse
        missing = np.isnan(record)
        gappy = missing.any(axis=0) & ~missing.all(axis=0)
        if not gappy.any():
            return coarse
        # A cell that starts late is centred on warmer years, and would put a step in its coarse cell's mean.
        coverage = _times(self.down, ~missing)
        down, up, values, missing = self.down[:, gappy], self.up[gappy], record[:, gappy], missing[:, gappy]
        aligned = coarse
        for _ in range(OFFSET_ROUNDS):
            offsets = np.nan_to_num(mean_present(values - apply_weights(up, aligned, 0)))
            aligned = coarse - _times(down, np.where(missing, 0, offsets)) / coverage.clip(1e-6)
        return aligned

    def refine(self, maps: np.ndarray, sharpen: bool) -> np.ndarray:
        """Interpolate maps (k, coarse cell). Sharpening undoes most of its blur, so area means survive."""
        if sharpen:
            maps = 2 * maps - apply_weights(self.round_trip, maps, 0)
        return apply_weights(self.up, maps, 0)


def _times(matrix: csr_array, values: np.ndarray) -> np.ndarray:
    return np.nan_to_num(apply_weights(matrix, values.astype(np.float32), 0))
