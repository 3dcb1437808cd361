"""What one training step sees."""

from typing import NamedTuple

import torch
from torch import Tensor


class Batch(NamedTuple):
    """Records and their targets, each (sample, year, lat, lon) with NaN in gaps.

    Attributes:
        record: Anomalies of one member.
        target: The forced response, or an estimate whose noise is independent of the record's.
        target_variance: The variance of that noise, (sample, 1, lat, lon); zero for an exact target.
        years: The year of each step, (sample, year).
        weight: Each sample's weight in the loss.
    """

    record: Tensor
    target: Tensor
    target_variance: Tensor
    years: Tensor
    weight: Tensor

    def to(self, device: torch.device | str) -> Batch:
        return Batch(*(tensor.to(device, non_blocking=True) for tensor in self))
