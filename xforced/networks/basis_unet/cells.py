"""The regression of each cell on the basis, and what its residual says about the record's noise."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import normalize

from xforced.networks.basis_unet.layers import TINY, cosines

# Where gaps leave the series hard to tell apart, the leading one takes the change.
LEADING_RIDGE, MINOR_RIDGE = 0.02, 0.5
NOISE_MODES = 96
# Slow modes of the residual that size the noise of a patch, besides those that the basis took.
SLOW_SAMPLES = 16
NOISE_FEATURES = 9
# Each cell's variance is pulled toward the typical one with the weight of this many years.
PRIOR_YEARS = 0.3
# Redness is measured over about this many of the slowest cosines, and over that many.
SLOWEST_BAND, SLOW_BAND = 8, 25
# Fast modes count this much as samples of slow noise: they share its patterns, and steady its covariance.
FAST_RELEVANCE = 0.2


class CellFit(NamedTuple):
    """Least squares of each cell on the basis, with its own offset, over the years it has."""

    projection: Tensor
    basis_mean: Tensor
    gram: Tensor
    inverse: Tensor

    def departure(self, maps: Tensor) -> Tensor:
        """What the record adds to maps (record, series, cell)."""
        unexplained = self.projection - (self.gram * maps[:, None]).sum(2)
        return (self.inverse * unexplained[:, None]).sum(2)


class Noise(NamedTuple):
    """Each is shaped (record, k, cell)."""

    spread: Tensor
    modes: Tensor
    """The residual's slowest cosine modes: samples of the noise that a regression on slow series lets in."""
    features: Tensor
    slow: Tensor
    """The slowest of those modes, whose squares sum to the noise variance of a coefficient."""


def fit_cells(values: Tensor, mask: Tensor, basis: Tensor) -> CellFit:
    size = basis.shape[1]
    with torch.no_grad():
        # Without gaps, all cells share one matrix.
        mask = mask[..., :1] if mask.amin() > 0 else mask
        count = mask.sum(1, keepdim=True).clamp_min(1)
        mean = basis @ mask / count
        gram = ((basis[:, :, None] * basis[:, None]).flatten(1, 2) @ mask).unflatten(1, (size, size))
        gram = gram - count[:, None] * mean[:, :, None] * mean[:, None]
        ridge = torch.where(torch.arange(size, device=values.device) == 0, LEADING_RIDGE, MINOR_RIDGE).float()
        inverse = torch.linalg.inv_ex(gram.permute(0, 3, 1, 2) + ridge.diag()).inverse.permute(0, 2, 3, 1)
    # The factor undoes the ridge in complete cells.
    parts = (mean, gram, inverse.contiguous() * (1 + ridge)[:, None, None])
    return CellFit(basis @ values, *(part.expand(*part.shape[:-1], values.shape[2]) for part in parts))


@torch.no_grad()
def describe_noise(
    values: Tensor, mask: Tensor, basis: Tensor, maps: Tensor, fit: CellFit, area: Tensor
) -> Noise:
    """Describe what is left once basis times maps is taken from the record. `area` sums to one."""
    length = values.shape[1]
    residual = torch.baddbmm(values, basis.mT, maps, alpha=-1)
    residual.add_((fit.basis_mean * maps).sum(1, keepdim=True)).mul_(mask)
    share = mask.mean(1, keepdim=True)
    freedom = share * (length - basis.shape[1])
    squares = residual.square().sum(1, keepdim=True)
    typical = (squares / freedom.clamp_min(1) * area).sum(2, keepdim=True) + TINY**2
    variance = (squares + PRIOR_YEARS * typical) / (freedom + PRIOR_YEARS)

    modes = cosines(min(NOISE_MODES, length - 1), length, values.device) @ residual
    order = torch.arange(modes.shape[1], device=values.device).float()
    bands = torch.stack([(-order / SLOWEST_BAND).exp(), (-order / SLOW_BAND).exp()])
    redness = normalize(bands, p=1, dim=1) @ modes.square() / (variance * share.clamp_min(0.02))
    memory = (residual[:, 1:] * residual[:, :-1]).sum(1, keepdim=True) / (squares + typical)
    # Where a model follows the global mean from year to year, it also tends to follow it in the long run.
    index = residual @ area.mT
    following = index.mT @ residual / (index.square().sum(1, keepdim=True) + TINY**2)
    # The numbers here only bring each feature to about unit size.
    features = [
        (variance / typical).log() / 2,
        (variance / typical).sqrt().clamp_max(4) - 1,
        (redness + 0.1).log(),
        2 * memory,
        (following - 1).asinh(),
        share,
        (share > 0).float(),
        fit.inverse[:, :1, 0].log() / 2,
    ]
    relevance = normalize((1 / (1 + (order / SLOW_BAND).square()) + FAST_RELEVANCE).sqrt(), dim=0)
    slow = modes[:, : basis.shape[1] + SLOW_SAMPLES] / SLOW_SAMPLES**0.5
    return Noise(variance.sqrt(), modes * relevance[:, None], torch.cat(features, 1), slow)
