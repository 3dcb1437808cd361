"""Noise-to-noise samples: one member as the input, and the mean of the other members as its target."""

import math
from collections import Counter
from collections.abc import Sequence
from functools import lru_cache
from itertools import permutations
from typing import NamedTuple

import numpy as np
import torch

from xforced.decomposition.records import MIN_YEARS
from xforced.train.batch import Batch, hide
from xforced.train.cache import Prepared

MAX_WINDOW = 200
WHOLE_RECORD_SHARE = 0.35
MIXED_SHARE = 0.5  # chosen with `benchmarks/training.py small`


class Example(NamedTuple):
    """A window of one member, turned by `angle` toward a `partner` that shares none of those years."""

    ensemble: Prepared
    member: int
    window: slice
    partner: int | None = None
    angle: float = 0.0


def assemble(examples: Sequence[Example], scale: float, device: torch.device) -> Batch:
    """Read examples of one length, each with a target whose noise is independent of its record's.

    A record cos(angle) * member + sin(angle) * partner has one member's noise and a = cos + sin times the
    forced response. The rest of the ensemble estimates that as a * (total - a * record) / (count - a²).
    At angle zero, this is the mean of the other members.
    """

    def stacked(arrays: Sequence[np.ndarray]) -> torch.Tensor:
        return torch.from_numpy(np.stack(arrays)).to(device)

    record = stacked([_read_record(example) for example in examples])
    total, count = (stacked([e.ensemble.read(key, e.window) for e in examples]) for key in ("total", "count"))
    amplitude = stacked([np.full((1, 1, 1), math.cos(e.angle) + math.sin(e.angle), "f4") for e in examples])
    others = count.sub_(amplitude.square())
    gain = amplitude / others.masked_fill_(others < 0.9, torch.nan)
    target = total.addcmul_(record, -amplitude).mul_(gain).div_(scale)
    variance = stacked([example.ensemble.variance[None] for example in examples]) / scale**2
    target_variance = variance * amplitude * gain.nanmean(1, keepdim=True)
    years = stacked([example.ensemble.years[example.window] for example in examples])
    return Batch(record.div_(scale), target, target_variance, years, record.new_ones(len(examples)))


def _read_record(example: Example) -> np.ndarray:
    ensemble, member, window, partner, angle = example
    record = ensemble.read(member, window)
    if partner is None:
        return record
    return math.cos(angle) * record + math.sin(angle) * ensemble.read(partner, window)


class Pairs:
    """Draws random windows, with models weighted equally whatever their number of members or ensembles.

    Half of the records are mixed with a second member, which gives new noise and a forced response of any
    strength from none to full. That keeps a small ensemble from being memorised, as does turning
    `turned_share` of the batches to a random longitude.
    """

    def __init__(
        self, ensembles: Sequence[Prepared], scale: float, batch_size: int, seed: int, turned_share: float = 0
    ) -> None:
        self.turned_share = turned_share
        self.scale, self.batch_size, self.seed = scale, batch_size, seed
        self.members = [(ensemble, member) for ensemble in ensembles for member in ensemble.spans]
        per_model = Counter(ensemble.model for ensemble in ensembles)
        chances = np.array([1 / (per_model[e.model] * len(e.spans)) for e, _ in self.members])
        self.chances = chances / chances.sum()
        self.lengths = np.array([min(np.ptp(e.spans[member]), MAX_WINDOW) for e, member in self.members])
        # A batch has one length, so it is drawn from members of about the same length.
        self.length_classes = (np.log(self.lengths / MIN_YEARS) // np.log(1.3)).astype(int)

    def __call__(self, draw: int, device: torch.device) -> Batch:
        rng = np.random.default_rng([self.seed, draw])
        batch = assemble(self.examples(rng), self.scale, device)
        if rng.random() < self.turned_share:
            shift = int(rng.integers(batch.record.shape[-1]))
            batch = Batch._make([*(maps.roll(shift, -1) for maps in batch[:3]), *batch[3:]])
        generator = torch.Generator(device).manual_seed(int(rng.integers(2**63)))
        return batch._replace(record=hide(batch.record, generator))

    def examples(self, rng: np.random.Generator) -> list[Example]:
        chances = self.chances * (self.length_classes == rng.choice(self.length_classes, p=self.chances))
        chosen = rng.choice(len(self.members), self.batch_size, p=chances / chances.sum())
        longest = int(self.lengths[chosen].min())
        length = longest if rng.random() < WHOLE_RECORD_SHARE else int(rng.integers(MIN_YEARS, longest + 1))
        return [_example(length, rng, *self.members[index]) for index in chosen]


def _example(length: int, rng: np.random.Generator, ensemble: Prepared, member: int) -> Example:
    first, stop = ensemble.spans[member]
    start = int(rng.integers(first, stop - length + 1))
    window = slice(start, start + length)
    origins = ensemble.origins[:, window]
    partners = np.flatnonzero(
        (((origins != origins[member]) & (origins >= 0)) | (origins[member] < 0)).all(axis=1)
    )
    if partners.size == 0 or rng.random() >= MIXED_SHARE:
        return Example(ensemble, member, window)
    return Example(ensemble, member, window, int(rng.choice(partners)), rng.uniform(-math.pi / 4, 0))


class OrderedPairs:
    """As Bône et al. (2024): all ordered pairs of an ensemble's members and mean, shuffled each epoch.

    A draw is a single pair, and gradients add up over a batch: one pair at 2° takes gigabytes.
    """

    def __init__(self, ensembles: Sequence[Prepared], scale: float, seed: int) -> None:
        self.scale, self.seed = scale, seed
        self.pairs = [
            (ensemble, *pair) for ensemble in ensembles for pair in permutations([*ensemble.spans, None], 2)
        ]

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
