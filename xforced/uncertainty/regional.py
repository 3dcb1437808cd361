"""The standard error of regional means, from a sample of their cells, on plain arrays."""

import numpy as np

from xforced.uncertainty.modes import sampled, space_modes, uniform_share, zero_gaps
from xforced.uncertainty.records import Axes


def regional_stderr(
    axes: Axes,
    weights: np.ndarray,
    mix: np.ndarray,
    internal: np.ndarray,
    stderr: np.ndarray,
    cells: np.ndarray,
) -> np.ndarray:
    """That of sums of regional means, as (step, sum).

    Args:
        axes: The result's.
        weights: Areas shaped (region, cell).
        mix: What each region's mean adds to each sum, (sum, region).
        internal: Shaped (step, cell).
        stderr: Likewise.
        cells: Those that ever have data.
    """

    def gather(chosen: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return axes.annual(internal.take(chosen, axis=1)), stderr.take(chosen, axis=1)

    everywhere = sampled(cells)
    uniform = uniform_share(*gather(everywhere), axes.area[everywhere], axes.shape)
    loadings = []
    for area in weights:
        chosen = sampled(cells[area[cells] > 0])
        noise, error = gather(chosen)
        covered = ~np.isnan(error) @ area[chosen]
        shares = zero_gaps(error) * area[chosen] / np.where(covered > 0, covered, 1)[:, None]
        loadings.append(shares @ space_modes(noise, uniform, axes.shape).T)
    return np.linalg.norm(np.tensordot(mix, loadings, 1), axis=2).T
