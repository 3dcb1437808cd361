"""The training loss: the forced response's relative error, and the likelihood of its standard error."""

from typing import Protocol

import torch
from torch import Tensor

from xforced.networks.basis_unet.layers import TINY, cell_area
from xforced.train.batch import Batch

STDERR_WEIGHT = 0.2


class Output(Protocol):
    @property
    def forced(self) -> Tensor: ...

    @property
    def stderr(self) -> Tensor: ...


def loss(output: Output, batch: Batch) -> Tensor:
    """Area-weighted loss over the cells and years that both the record and the target have."""
    length, rows = batch.record.shape[1:3]
    internal = batch.record - batch.target
    present = internal.isfinite()
    count = present.sum(1, keepdim=True).clamp_min(1)
    weight = present * cell_area(rows).to(present.device, non_blocking=True)
    weight = weight / weight.sum((1, 2, 3), keepdim=True).clamp_min(TINY)

    def squared_anomaly(values: Tensor) -> Tensor:
        values = torch.where(present, values, 0)
        return (values - values.sum(1, keepdim=True) / count).square()

    def mean(values: Tensor) -> Tensor:
        return (values * weight).sum((1, 2, 3))

    error = squared_anomaly(output.forced - batch.target)
    target_variance = batch.target_variance.nan_to_num()
    mean_error, noise = mean(error), mean(target_variance)
    # Dividing by the error to expect makes easy and hard records count alike. A noisy target hides that
    # error, so the error of a regression on one series stands in for it.
    one_series = mean(squared_anomaly(internal)) / length + TINY**2
    expected = torch.where(noise > 0, one_series, mean_error.detach() + 0.4 * one_series)
    accuracy = (mean_error - noise) / expected

    variance = output.stderr.square() + target_variance + 1e-3 * one_series[:, None, None, None]
    likelihood = mean(error.detach() / variance + (variance / one_series[:, None, None, None]).log())
    return ((accuracy + STDERR_WEIGHT * likelihood) * batch.weight).sum() / batch.weight.sum()
