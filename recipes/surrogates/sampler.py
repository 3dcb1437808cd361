"""Batches for the training loop: surrogate records, and a few real ones."""

import numpy as np
import torch

from recipes.sources import GRID, Sources
from recipes.surrogates.departures import Departures
from recipes.surrogates.dice import Dice
from recipes.surrogates.drivers import DriverSampler
from recipes.surrogates.forced import ForcedSampler
from recipes.surrogates.forced_pieces import forced_pieces
from recipes.surrogates.internal import InternalSampler
from recipes.surrogates.internal_pieces import internal_pieces
from recipes.surrogates.regional import split_regional
from recipes.surrogates.spatial import sea_damping
from recipes.surrogates.views import Views
from xforced.train.batch import Batch, hide
from xforced.train.loop import Sampler

# Record lengths in years, and their shares. A short list spares the GPU from planning for ever new shapes.
LENGTHS = (30, 37, 45, 54, 63, 72, 86, 101, 122, 146, 171, 251, 480, 1000)
LENGTH_SHARES = np.array([4, 4, 8, 7, 12, 14, 12, 6, 8, 5, 9, 6, 3, 2]) / 100
# The network learns the few real members by heart if it sees them much more often.
REAL_SHARE = 0.02
# Users also pass the mean of a few members.
MEANS_SHARE, MEMBERS_AVERAGED = 0.12, (1.5, 30)


class Surrogates:
    """A sampler: the same draw number gives the same batch on the same kind of device."""

    def __init__(self, sources: Sources, device: torch.device, years_per_batch: int, seed: int) -> None:
        self.held_out, self.years_per_batch, self.seed = sources.held_out, years_per_batch, seed
        regional, ensembles = split_regional(sources), sources.ensembles()
        seas = [np.nan_to_num(one.members) for one in ensembles if one.name.endswith("_sst")]
        internal = internal_pieces(sources, regional, seas)
        forced = forced_pieces(sources, regional, seas, sea_damping(internal.climatology))
        self.drivers, self.forced = DriverSampler(forced.warming, device), ForcedSampler(forced, device)
        self.internal = InternalSampler(internal, forced, device)
        self.views = Views(internal, next(one for one in ensembles if "land" in one.name), device)
        self.departures = Departures(internal, device)

    def __repr__(self) -> str:
        """All that decides the records, so that a run never resumes from another's checkpoint."""
        return f"Surrogates({self.held_out}, {self.years_per_batch}, {self.seed})"

    def mixed_with(self, real: Sampler) -> Sampler:
        """A sampler that takes a few of its batches from `real`."""

        def sample(draw: int, device: torch.device) -> Batch:
            is_real = np.random.default_rng([self.seed, draw, 1]).random() < REAL_SHARE
            return (real if is_real else self)(draw, device)

        return sample

    def __call__(self, draw: int, device: torch.device) -> Batch:
        random = np.random.default_rng([self.seed, draw])
        generator = torch.Generator(device).manual_seed(int(random.integers(2**62)))
        length = int(random.choice(LENGTHS, p=LENGTH_SHARES))
        dice = Dice(max(self.years_per_batch // max(length, 60), 1), generator)

        drivers, deviation = self.drivers(dice, length), self.forced.deviation(dice)
        forced = self.forced(dice, drivers, deviation) + self.departures(dice, drivers)
        members_averaged = torch.where(dice.chance(MEANS_SHARE), dice.log_uniform(*MEMBERS_AVERAGED), 1)
        record = forced + self.internal(dice, length, deviation) / members_averaged.sqrt()[..., None]
        both = self.views(torch.cat([record, forced], 1), random, generator)
        record, forced = both.unflatten(2, GRID.shape).chunk(2, 1)
        exact, weight = torch.zeros_like(forced[:, :1]), forced.new_ones(dice.count)
        record = hide(record, generator)
        target = forced.masked_fill(record.isnan(), torch.nan)
        return Batch(anomalies(record), anomalies(target), exact, drivers.labels, weight)


def anomalies(fields: torch.Tensor) -> torch.Tensor:
    return fields - fields.nanmean(1, keepdim=True)
