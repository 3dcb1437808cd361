"""Find regions where a record departs from an estimate by more than their own slow noise, and give way."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from xforced.networks.basis_unet.layers import TINY, cell_area
from xforced.networks.basis_unet.nodes import (
    NODE_COLUMNS,
    NODE_ROWS,
    Nodes,
    ZonalKernels,
    nearness,
    node_points,
)

# Patches are Gaussian, with these standard deviations east to west and half of them north to south.
PATCH_RADIANS = (0.2, 0.4, 0.8)
# The U-Nets see the patches of the slow series, and the size of those of the others.
CONFLICT_FEATURES = 2 * len(PATCH_RADIANS)
# The mean squared score at which half of a departure is kept, before training. Slow variability alone gives
# the minor series large scores.
LEADING_TOLERANCE, MINOR_TOLERANCE = 5.0, 50.0
SHARPNESS = 2.5
# Adam moves every weight at one pace, and these parts learn beside others that are already trained.
GAIN = 3


@dataclass(frozen=True)
class NoisePatches:
    """Patches of several sizes around every node of a batch of records."""

    nodes: Nodes
    kernels: ZonalKernels
    weight: Tensor
    """How well each cell is observed, from zero to one."""
    precision: Tensor
    noise: Tensor
    """The spread that variability gives each patch's sum, (record, 1, size, node)."""

    def scores(self, maps: Tensor) -> Tensor:
        """The sums of maps (record, series, cell) over their noise, as (record, series, size, node)."""
        return patch_sums(self.nodes, self.kernels, maps * (self.weight * self.precision)) / self.noise

    def means(self, maps: Tensor) -> Tensor:
        """Their means, weighted alike."""
        weight = self.weight * self.precision
        sums = patch_sums(self.nodes, self.kernels, torch.cat([maps * weight, weight], 1))
        return sums[:, :-1] / sums[:, -1:].clamp_min(TINY**2)

    def features(self, maps: Tensor) -> Tensor:
        scores = self.scores(maps.detach())
        shown = torch.cat([scores[:, 0], scores[:, 1:].square().mean(1).sqrt() - 1], 1)
        return self.nodes.interpolate(GAIN * (shown / 3).asinh())


def patch_sums(nodes: Nodes, kernels: ZonalKernels, maps: Tensor) -> Tensor:
    return kernels(nodes.total(maps)[..., None, :])


class Conflicts(nn.Module):
    """Moves maps back to the record's own regression, as far as the evidence against them is strong."""

    def __init__(self, series: int) -> None:
        super().__init__()
        self.nodes = Nodes()
        points, first_longitude = node_points(zonality=2), slice(None, None, NODE_COLUMNS)
        self.kernels = ZonalKernels(
            torch.stack([nearness(points / size, first_longitude) for size in PATCH_RADIANS])
        )
        self.area = nn.Buffer(cell_area(NODE_ROWS).flatten(), persistent=False)
        self.patch_area = nn.Buffer(self.kernels(self.area[None, None])[0], persistent=False)
        tolerance = torch.where(torch.arange(series) == 0, LEADING_TOLERANCE, MINOR_TOLERANCE)
        self.log_tolerance = nn.Parameter(tolerance.log().repeat(len(PATCH_RADIANS)) / GAIN)

    @torch.no_grad()
    def patches(self, samples: Tensor, spread: Tensor, weight: Tensor) -> NoisePatches:
        """Size each patch's noise from `samples` (record, k, cell), whose squares sum to its variance."""
        precision = (weight > 0) / spread.clamp_min(TINY)
        # The floor is a tenth of the cells' own spread, for a record with no slow noise at all.
        sums = patch_sums(self.nodes, self.kernels, torch.cat([samples * precision, 0.1 * weight], 1))
        noise = (sums.square().sum(1, keepdim=True) + TINY**2).sqrt()
        return NoisePatches(self.nodes, self.kernels, weight.detach(), precision, noise)

    def release(self, patches: NoisePatches, left: Tensor, log_factor: Tensor) -> tuple[Tensor, Tensor]:
        """The part of `left` (record, series, cell) to call forced after all, and its error variance.

        `log_factor` scales the tolerance, cell by cell.
        """
        # A second mean over each patch lets the flanks of a departure follow its core.
        squares = self.kernels(patches.scores(left).square() * self.area).clamp_min(0) / self.patch_area
        tolerance = (GAIN * self.log_tolerance).exp().view(len(PATCH_RADIANS), -1).T[..., None]
        evidence = self.nodes.interpolate((squares / tolerance).mean(2))
        kept = (SHARPNESS * ((evidence + TINY).log() - log_factor.clamp(-3, 3))).sigmoid()
        left = left * patches.weight.clamp_max(1).sqrt()
        return kept * left, (kept * (1 - kept) * left.square()).detach()
