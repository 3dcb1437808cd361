"""The method of Bône et al. (2024) as an estimator: its output, interpolated to the record's grid."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import torch
from scipy.sparse import csr_array

from xforced.errors import InputError
from xforced.fields import Grid, apply_weights, weights
from xforced.methods.neural.detail import Scales
from xforced.methods.numerics.regression import mean_present
from xforced.methods.protocol import Estimate
from xforced.networks import registry
from xforced.networks.model import Model


def reading(model: Model, years: np.ndarray, grid: Grid, scales: Scales) -> tuple[slice, csr_array]:
    """The years that a model reads, and the weights that bring them to its grid. Refuses too few years."""
    first, last = model.network.period or (years[0], years[-1])
    if years[0] > first or years[-1] < last:
        raise InputError(
            f"The model {model.name!r} reads {first}-{last}, but this record covers {years[0]}-{years[-1]}. "
            "Join it to the rest of its run, or use the default model, which takes any years."
        )
    # A model trained on a fixed period follows the paper throughout. Any other learned from area means.
    is_bilinear = model.network.period and grid.rectilinear
    down = weights(grid, scales.coarse, "bilinear") if is_bilinear else scales.down
    return slice(first - years[0], last - years[0] + 1), down


@dataclass(frozen=True, eq=False)
class Paper:
    """Gives NaN outside the years that the network reads, and in those that it loses at each end."""

    years: np.ndarray
    window: slice
    down: csr_array
    up: csr_array
    factor: float
    model: registry.Reference
    device: str
    attrs: Mapping[str, str]

    def __call__(self, records: np.ndarray, **_: np.ndarray) -> Estimate:
        network = registry.load(self.model, self.device).network
        years, lost = self.years[self.window], network.years_lost_at_each_end
        first, last = network.reference_period or (years[0], years[-1])
        returned = slice(self.window.start + lost, self.window.stop - lost)
        forced, stderr = np.full((2, *records.shape), np.nan, np.float32)
        stderr[:, returned] = self._on_own_grid(network.stderr[None])
        for record, result in zip(records, forced, strict=True):
            anomaly = apply_weights(self.down, record[self.window]) * np.float32(self.factor)
            anomaly -= mean_present(anomaly[(years >= first) & (years <= last)])
            with torch.inference_mode():
                volume = torch.from_numpy(anomaly).to(self.device).view(1, -1, *network.stderr.shape)
                result[returned] = self._on_own_grid(network(volume).forced[0])
            result -= np.nan_to_num(mean_present(result - record))
        return Estimate(forced, stderr)

    def _on_own_grid(self, maps: torch.Tensor) -> np.ndarray:
        return apply_weights(self.up, maps.flatten(1).cpu().numpy()) / np.float32(self.factor)
