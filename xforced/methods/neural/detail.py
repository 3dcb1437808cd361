"""Between a record's own grid and the network's coarse one, without losing the record's fine detail."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from scipy.sparse import csr_array

from xforced.fields import Grid, apply_weights, weights
from xforced.methods.numerics.regression import BLOCK_VALUES, mean_present, regress
from xforced.methods.protocol import Estimate
from xforced.networks.basis_unet.cells import LEADING_RIDGE, MINOR_RIDGE

OFFSET_ROUNDS = 4
NEIGHBOURHOOD_CELLS = 2
# Detail is kept where a neighbourhood's signal-to-noise ratio passes these. Minor series rarely have any.
LEADING_THRESHOLD, MINOR_THRESHOLD = 1.3, 2.5

# Series (k, year) and their maps (k, coarse cell).
type Product = tuple[np.ndarray, np.ndarray]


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
        coarse = self._down(record)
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

    def _unresolved(self, record: np.ndarray, coarse: np.ndarray, out: np.ndarray) -> np.ndarray:
        """What the coarse grid misses of a record, written to `out`."""
        sharp = self._sharpen(coarse)
        step = max(BLOCK_VALUES // record.shape[1], 1)
        for years in (slice(start, start + step) for start in range(0, len(record), step)):
            smooth = self._up(sharp[years])
            np.subtract(
                record[years], np.nan_to_num(smooth) if np.isnan(smooth.sum()) else smooth, out=out[years]
            )
        return out

    def refine(
        self, record: np.ndarray, coarse: np.ndarray, factors: Sequence[Product], out: Estimate
    ) -> None:
        """Write the estimate on the record's grid, given the network's `Factors` for the coarse record."""
        (basis, maps), (other_series, other_maps), (variance_series, variance_maps) = factors
        seen = ~np.isnan(coarse).all(axis=0)
        ridge = np.append(LEADING_RIDGE, np.full(len(basis) - 1, MINOR_RIDGE)).astype(np.float32)
        fit = regress(self._unresolved(record, coarse, out.stderr), basis.T, ridge, by_year=False)
        detail = fit.coefficients * (1 + ridge[:, None])
        noise = fit.variance * (1 + fit.autocorrelation) / (1 - fit.autocorrelation)
        kept = self._forced_share(detail, noise)
        maps = self._up(self._sharpen(np.where(seen, np.vstack([maps, other_maps]), np.nan)))
        # A cell too isolated to reach the coarse grid, as in an inland sea, has only its own regression.
        kept[0, np.isnan(maps[0])] = 1
        maps = np.nan_to_num(maps)
        maps[: len(basis)] += kept * detail
        variance_maps = np.nan_to_num(self._up(np.where(seen, variance_maps, np.nan)))
        variance_maps = np.vstack([variance_maps, kept * noise])
        maps[:, np.fmax.reduce(record) == np.fmin.reduce(record)] = 0
        np.matmul(np.vstack([basis, other_series]).T, maps, out=out.forced)
        np.matmul(np.vstack([variance_series, basis**2]).T, variance_maps, out=out.stderr)
        np.sqrt(out.stderr.clip(0, out=out.stderr), out=out.stderr)

    def _forced_share(self, detail: np.ndarray, noise: np.ndarray) -> np.ndarray:
        """The share of each coefficient to keep, from how far its neighbourhood stands above the noise."""
        ratio = self._down(detail**2 / (noise + np.finfo(np.float32).eps * np.nanmax(noise, initial=1e-30)))
        ratio = ratio.reshape(-1, *self.coarse.shape)

        rows, columns = (
            _blur(size, wraps) for size, wraps in zip(self.coarse.shape, (False, True), strict=True)
        )

        def blurred(values: np.ndarray) -> np.ndarray:
            return rows @ values @ columns.T

        ratio = blurred(np.nan_to_num(ratio)) / blurred(np.isfinite(ratio).astype(np.float32)).clip(1e-6)
        threshold = np.where(np.arange(len(ratio)) == 0, LEADING_THRESHOLD, MINOR_THRESHOLD)[:, None]
        return self._up((1 - threshold / ratio.reshape(len(ratio), -1).clip(threshold)).astype(np.float32))

    def _sharpen(self, coarse: np.ndarray) -> np.ndarray:
        """Undo most of the blur that interpolation adds, so that area means survive it."""
        return 2 * coarse - apply_weights(self.round_trip, coarse, 0)

    def _down(self, values: np.ndarray) -> np.ndarray:
        return apply_weights(self.down, values, 0)

    def _up(self, values: np.ndarray) -> np.ndarray:
        return apply_weights(self.up, values, 0)


@lru_cache(maxsize=8)
def _blur(size: int, wraps: bool) -> np.ndarray:
    """The matrix of a Gaussian blur along one axis, out to four standard deviations."""
    lags = np.arange(-4 * NEIGHBOURHOOD_CELLS, 4 * NEIGHBOURHOOD_CELLS + 1)
    bell = np.exp(-0.5 * (lags / NEIGHBOURHOOD_CELLS) ** 2)
    shifted = np.eye(size).take(np.arange(size)[:, None] + lags, axis=0, mode="wrap" if wraps else "clip")
    return (bell / bell.sum() @ shifted).astype(np.float32)


def _times(matrix: csr_array, values: np.ndarray) -> np.ndarray:
    return np.nan_to_num(apply_weights(matrix, values.astype(np.float32), 0))
