"""The training choices of Bône et al. (2024): every ordered pair of a model's members, and an RMSE loss."""

import math
from collections.abc import Sequence
from functools import lru_cache
from itertools import permutations
from typing import Any

import numpy as np
import torch
from torch import Tensor

from xforced.networks.basis_unet.layers import cell_area
from xforced.networks.paper import PERIOD, REFERENCE_PERIOD, PaperOutput, PaperUNet
from xforced.train.batch import Batch
lazy from xforced.train.cache import Prepared

CONFIG: dict[str, Any] = {"period": PERIOD, "reference_period": REFERENCE_PERIOD}
EPOCHS, BATCH_SIZE = 32, 8
# A small validation ensemble can make the error look like none at all.
MAX_CREDITED_MEMBERS = 50
# Plain Adam at a constant rate.
SETTINGS: dict[str, Any] = {
    "warmup": 0,
    "final_rate": 1,
    "weight_decay": 0,
    "max_gradient_norm": None,
    "ema": 0,
    "validations": EPOCHS,
}


def area_weighted_rmse(output: PaperOutput, batch: Batch) -> Tensor:
    """The mean of each record's RMSE, over the years that the network returns and the target has."""
    length, rows = output.forced.shape[1:3]
    lost = (batch.target.shape[1] - length) // 2
    target = batch.target[:, lost : lost + length]
    weight = target.isfinite() * cell_area(rows).to(target.device)
    squares = (weight * (output.forced - target.nan_to_num()).square()).sum((1, 2, 3))
    rmse = (squares / weight.sum((1, 2, 3)).clamp_min(1e-12) + 1e-12).sqrt()
    return (rmse * batch.weight).sum() / batch.weight.sum()


def store_error(network: PaperUNet, validation: Sequence[Prepared], scale: float, n_eq: float | None) -> None:
    """Give the network its standard error: the internal spread over the root of its measured worth."""
    variance = torch.from_numpy(np.stack([ensemble.variance for ensemble in validation])).nanmean(0)
    variance = variance.nan_to_num(variance.nanmean().item())
    network.stderr.copy_((variance / min(n_eq or math.inf, MAX_CREDITED_MEMBERS)).sqrt() / scale)


class OrderedPairs:
    """The n(n+1) ordered pairs of each ensemble's n members and its mean, shuffled anew for each epoch.

    A draw is a single pair, and gradients add up over a batch: one pair at 2° takes gigabytes.
    """

    def __init__(self, ensembles: Sequence[Prepared], scale: float, seed: int) -> None:
        self.scale, self.seed = scale, seed
        self.pairs = [
            (ensemble, *pair) for ensemble in ensembles for pair in permutations([*ensemble.spans, None], 2)
        ]

    def steps(self, pairs_per_step: int) -> int:
        return math.ceil(EPOCHS * len(self.pairs) / pairs_per_step)

    def __call__(self, draw: int, device: torch.device) -> Batch:
        epoch, place = divmod(draw, len(self.pairs))
        ensemble, first, second = self.pairs[_shuffled(len(self.pairs), self.seed, epoch)[place]]
        record, target = _read(ensemble, first), _read(ensemble, second)
        if first is not None and second is not None:
            target[ensemble.origins[first] == ensemble.origins[second]] = np.nan
        target[np.isnan(record)] = np.nan
        arrays = [record / self.scale, target / self.scale, ensemble.variance[None] / self.scale**2]
        tensors = (torch.from_numpy(array)[None] for array in (*arrays, ensemble.years))
        return Batch._make([*tensors, torch.ones(1)]).to(device)


@lru_cache(maxsize=2)
def _shuffled(count: int, seed: int, epoch: int) -> np.ndarray:
    return np.random.default_rng([seed, epoch]).permutation(count)


def _read(ensemble: Prepared, member: int | None) -> np.ndarray:
    """A member, or for None the ensemble mean."""
    window = slice(0, len(ensemble.years))
    if member is not None:
        return ensemble.read(member, window)
    count = ensemble.read("count", window)
    return ensemble.read("total", window) / np.where(count > 0, count, np.nan)
