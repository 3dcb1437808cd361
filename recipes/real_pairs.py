"""Noise-to-noise batches from the real ensembles, which are small enough to keep on the device."""

import numpy as np
import torch

from recipes.sources import GRID, RealEnsemble
from xforced.train.batch import Batch
from xforced.train.masks import hide


class RealPairs:
    """Each record is one member, and its target is the mean of the others."""

    def __init__(self, ensembles: list[RealEnsemble], device: torch.device) -> None:
        self.years = [torch.tensor(one.years, device=device) for one in ensembles]
        self.members = [
            torch.tensor(one.members, device=device).unflatten(2, GRID.shape) for one in ensembles
        ]
        self.variance = [members.var(0).mean(0, keepdim=True) for members in self.members]
        self.longest = max(map(len, self.years))

    def __call__(
        self, count: int, length: int, random: np.random.Generator, generator: torch.Generator
    ) -> Batch:
        samples = []
        for which in random.choice([i for i, years in enumerate(self.years) if len(years) >= length], count):
            spare = len(self.years[which]) - length
            start = spare - int(spare * random.random() ** 2)
            members = self.members[which][:, start : start + length]
            record, others = members[random.integers(len(members))], len(members) - 1
            target = (members.sum(0) - record) / others
            samples.append(
                (record, target, self.variance[which] / others, self.years[which][start : start + length])
            )
        record, target, variance, years = map(torch.stack, zip(*samples, strict=True))
        return Batch(hide(record, generator), target, variance, years, record.new_ones(count))
