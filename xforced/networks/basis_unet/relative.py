"""Records from which each year's area mean was taken, such as relative sea surface temperature.

The network follows the area mean, so it is given one back, read from the pattern that is left.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from xforced.networks.basis_unet.anomalies import Anomalies
from xforced.networks.basis_unet.layers import TINY

# An area mean below this share of the cells' spread is no climate's: independent cells would give 0.02.
VANISHED = 0.01


class LostMean(NamedTuple):
    """Both are zero for a record that has its mean."""

    series: Tensor
    """Shaped (record, year, 1)."""
    area: Tensor
    """The weights of the mean, (record, 1, cell)."""

    def remove(self, maps: Tensor) -> Tensor:
        return maps - maps @ self.area.mT


@torch.no_grad()
def lost_mean(record: Anomalies, pattern: Tensor, area: Tensor) -> LostMean | None:
    """Regress each year on a warming pattern's contrasts. None if every record of the batch has its mean."""
    area = area * record.mask.mean(1, keepdim=True)
    area = area / area.sum(2, keepdim=True).clamp_min(TINY)
    variance = record.values.square().sum(1, keepdim=True) / record.years
    typical = (variance * area).sum(2, keepdim=True)
    is_lost = (area @ record.values.mT).square().mean(2, keepdim=True) < VANISHED**2 * typical
    if not is_lost.any():
        return None
    contrast = pattern / (pattern * area).sum(2, keepdim=True).clamp_min(0.3) - 1
    reading = area * contrast / (variance + 0.3 * typical + TINY**2)
    series = record.values @ reading.mT / (record.mask @ (reading * contrast).mT + TINY)
    return LostMean(series * is_lost, area * is_lost)
