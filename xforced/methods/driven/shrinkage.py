"""Keep of each map what stands above its noise, scale by scale and place by place."""

from typing import NamedTuple

import numpy as np

from xforced.methods.driven.pyramid import Level

# The forced variance may be any of these multiples of what was expected.
MULTIPLES = (4.0 ** np.arange(-3, 7)).astype(np.float32)
ROUNDS = 4


class Belief(NamedTuple):
    """How far the expected forced variance is trusted."""

    width: float
    """The scale of the logarithm of its multiple, whose tails are heavy."""
    neighbours: float = 3.0
    """How many independent values a neighbourhood counts for."""
    trust: float = 6.0
    """How many the expectation counts for, against the record as a whole."""


class Shrunk(NamedTuple):
    """Both are shaped (cell, k)."""

    maps: np.ndarray
    variance: np.ndarray


def shrink(
    maps: np.ndarray,
    noise: np.ndarray,
    expected: np.ndarray,
    sizes: np.ndarray,
    pyramid: list[Level],
    belief: Belief,
) -> Shrunk:
    """The posterior of maps (cell, k) that share their spatial structure.

    Args:
        maps: Forced structure plus noise.
        noise: Samples (cell, sample) of that noise, whose squares sum to its variance.
        expected: Samples of the forced structure to expect, likewise.
        sizes: The size to expect of each map, as a multiple of that.
        pyramid: The levels of the grid.
        belief: How far to trust `expected`.
    """
    splits = np.cumsum([maps.shape[1], noise.shape[1]])

    def from_level(stack: np.ndarray, remaining: list[Level]) -> tuple[np.ndarray, ...]:
        level, *coarser = remaining
        if coarser:
            coarse = level.down(stack)
            stack = stack - level.up @ coarse
        band, band_noise, band_expected = np.split(stack, splits, axis=1)
        chance, usual = (
            np.vecdot(part, part)[:, None] + np.float32(1e-12) for part in (band_noise, band_expected)
        )
        kept, doubt = _shares(
            band**2 / chance, usual / chance, sizes**2 + 1e-12, level, belief, bool(coarser)
        )
        own = kept * band, kept * chance + doubt * band**2, chance
        if not coarser:
            return own
        return tuple(
            part + level.up @ broad for part, broad in zip(own, from_level(coarse, coarser), strict=True)
        )

    shrunk, variance, chance = from_level(np.hstack([maps, noise, expected]).astype(np.float32), pyramid)
    # Neighbouring bands share some noise, so their variances sum to less than the whole.
    return Shrunk(shrunk, variance * (np.vecdot(noise, noise)[:, None] / chance))


def _shares(
    squares: np.ndarray,
    ratio: np.ndarray,
    spectrum: np.ndarray,
    level: Level,
    belief: Belief,
    has_neighbours: bool,
) -> tuple[np.ndarray, np.ndarray]:
    """The mean and variance of the share to keep, given squared scores and the forced ratio expected."""
    if has_neighbours:
        squares, ratio_around = level.down(squares), np.exp(level.down(np.log(ratio)))
    count, weight = (belief.neighbours, level.coarse_weight) if has_neighbours else (1, level.weight)
    odds = MULTIPLES[:, None, None] * ((ratio_around if has_neighbours else ratio) * spectrum)
    misfit = count * (squares / (1 + odds) + np.log1p(odds)).sum(axis=2) / 2
    likelihood = np.exp(np.maximum(misfit.min(axis=0) - misfit, -60))

    # The record as a whole says which multiples are common in it.
    usual = (1 + (np.log(MULTIPLES) / belief.width) ** 2 / 3) ** -2
    usual = common = usual / usual.sum()
    weight = weight[:, 0] / (weight.sum() + 1e-30)
    evidence = 1 / (3 * np.square(weight).sum() + 1e-30) if len(weight) > 1 else 0
    for _ in range(ROUNDS if evidence else 0):
        found = common * (likelihood @ (weight / (common @ likelihood)))
        common = (evidence * found + belief.trust * usual) / (evidence + belief.trust)
    posterior = likelihood * common[:, None]
    posterior = (posterior / posterior.sum(axis=0))[..., None]
    shares = odds / (1 + odds)
    kept = (posterior * shares).sum(axis=0)
    doubt = (posterior * (shares - kept) ** 2).sum(axis=0)
    if not has_neighbours:
        return kept, doubt
    # A cell that is noisier than its neighbours keeps less than they do.
    kept, relative = level.up @ kept, ratio * (level.up @ (1 / ratio_around))
    return kept * relative / (kept * relative + (1 - kept).clip(1e-7)), level.up @ doubt
