"""Keep of each map what stands above its noise, scale by scale and place by place, on any grid."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from xforced.fields import Grid
from xforced.fields.space.sphere import unit_vectors
from xforced.methods.driven.settings import Settings

# Each level's nodes lie this many times as far apart as the last one's. Finer steps score no better.
COARSENING = 4.0
# Forced changes reach further east and west than north and south.
ZONALITY = 2.0
# In radians. Neighbours any further apart say nothing of each other, and any closer say no more.
WIDEST, NARROWEST = 1.2, 0.004
# The true prior variance may be any of these multiples of the expected one.
MULTIPLES = (4.0 ** np.arange(-3, 7)).astype(np.float32)
# How many independent values the expectation counts for, against the record as a whole. Arbitrary.
PRIOR_WEIGHT = 6.0
ROUNDS = 4


class Level(NamedTuple):
    """One level of a record's pyramid of scales. Maps are shaped (map, node)."""

    matrix: csr_array
    weight: np.ndarray
    coarse_weight: np.ndarray

    def down(self, maps: np.ndarray) -> np.ndarray:
        """Weighted means at the next level's nodes."""
        return np.divide((self.matrix.T @ (self.weight * maps).T).T, self.coarse_weight, order="C")

    def up(self, maps: np.ndarray) -> np.ndarray:
        return np.ascontiguousarray((self.matrix @ maps.T).T)


class Problem(NamedTuple):
    """Maps (k, cell) to shrink, and what is known of them. Samples' squares sum to a variance."""

    departures: np.ndarray
    """The least-squares maps less their prior mean, the leading one first."""
    noise: np.ndarray
    """Samples of the noise in the leading map of a complete cell."""
    spread: np.ndarray
    """Samples of the prior's spread, per K."""
    mean: np.ndarray
    """The leading map's prior mean per K, as one map."""


class Scaling(NamedTuple):
    """What differs between the maps of a `Problem`."""

    sizes: np.ndarray
    """The multiple of the prior's spread to expect of each, as (k, 1)."""
    redness: np.ndarray
    """The noise variance of each over the leading one's, as (k, 1)."""
    information: np.ndarray
    """Gaps divide the leading map's noise variance by this, as (1, cell)."""


def shrink(
    problem: Problem, scaling: Scaling, grid: Grid, weight: np.ndarray, settings: Settings
) -> tuple[np.ndarray, np.ndarray]:
    """The posterior mean and variance (k, cell) of the departures, in cells of these weights."""
    splits = np.cumsum([len(part) for part in problem])[:-1]
    sizes = np.square(scaling.sizes) + np.float32(1e-12)

    def from_level(stack: np.ndarray, information: np.ndarray, levels: list[Level]) -> list[np.ndarray]:
        level, *coarser = levels
        if coarser:
            coarse = level.down(stack)
            stack = stack - level.up(coarse)
        band = Problem(*np.split(stack, splits))
        noise, spread = _squares(band.noise), _squares(band.spread)
        leading = _posterior(
            band.departures[:1], noise / information, spread, sizes[:1], level, settings, bool(coarser)
        )
        # Where the warming changes much, so may other things.
        spread += np.square(band.mean + leading[0] / scaling.sizes[0].clip(1))
        redder = np.sqrt(scaling.redness[1:])
        minor = _posterior(
            band.departures[1:] / redder, noise, spread, sizes[1:] / redder**2, level, settings, bool(coarser)
        )
        own = [
            np.vstack([leading[0], minor[0] * redder]),
            np.vstack([leading[1], minor[1] * redder**2]),
            noise,
        ]
        if coarser:
            broad = from_level(coarse, level.down(information).clip(1e-3), coarser)
            own = [part + level.up(more) for part, more in zip(own, broad, strict=True)]
        return own

    stack = np.vstack(problem, dtype=np.float32)
    maps, variance, noise = from_level(stack, scaling.information.clip(1e-3), _levels(grid, weight))
    # Neighbouring bands share some noise, so their variances sum to less than the whole.
    return maps, variance * (_squares(problem.noise) / noise)


def _squares(samples: np.ndarray) -> np.ndarray:
    return np.einsum("kc,kc->c", samples, samples)[None] + np.float32(1e-12)


def _posterior(
    maps: np.ndarray,
    noise: np.ndarray,
    spread: np.ndarray,
    sizes: np.ndarray,
    level: Level,
    settings: Settings,
    has_neighbours: bool,
) -> tuple[np.ndarray, np.ndarray]:
    """The mean and variance of one band's maps, whose prior variance is some multiple of spread * sizes."""
    squares, ratio = np.square(maps), spread / noise
    if not has_neighbours:
        gain, variance = _gains(squares / noise, ratio, sizes, level.weight, 1, settings)
        return gain * maps, gain * noise + variance * squares
    around = np.exp(level.down(np.log(ratio)))
    gain, variance = _gains(
        level.down(squares / noise), around, sizes, level.coarse_weight, settings.neighbours, settings
    )
    # A cell that is noisier than its neighbours keeps less than they do.
    gain, variance = level.up(gain), level.up(variance)
    odds = gain * (ratio * level.up(1 / around))
    gain = odds / (odds + (1 - gain).clip(1e-7))
    return gain * maps, gain * noise + variance * squares


def _gains(
    scores: np.ndarray,
    ratio: np.ndarray,
    sizes: np.ndarray,
    weight: np.ndarray,
    count: float,
    settings: Settings,
) -> tuple[np.ndarray, np.ndarray]:
    """The mean and variance of the share to keep, given squared scores and the signal-to-noise expected."""
    odds = MULTIPLES[:, None] * ratio
    losses = np.empty((len(sizes), *odds.shape), np.float32)
    misfit = np.zeros_like(odds)
    for loss, score, size in zip(losses, scores, sizes, strict=True):
        np.reciprocal(1 + size * odds, out=loss)
        misfit += score * loss - np.log(loss)
    likelihood = np.exp(np.maximum((misfit.min(axis=0) - misfit) * np.float32(count / 2), -60))

    # The record as a whole says which multiples are common in it.
    expected = (1 + (np.log(MULTIPLES) / settings.tail_width) ** 2 / 3) ** -2
    expected = common = expected / expected.sum()
    weight = weight[0] / (weight.sum() + 1e-30)
    evidence = 1 / (3 * np.square(weight).sum() + 1e-30) if len(weight) > 1 else 0
    for _ in range(ROUNDS if evidence else 0):
        found = common * (likelihood @ (weight / (common @ likelihood)))
        common = (evidence * found + PRIOR_WEIGHT * expected) / (evidence + PRIOR_WEIGHT)
    posterior = likelihood * common[:, None]
    posterior /= posterior.sum(axis=0)
    loss = np.einsum("mn,kmn->kn", posterior, losses)
    variance = np.einsum("mn,kmn,kmn->kn", posterior, losses, losses) - loss**2
    return (1 - loss).clip(0), variance.clip(0)


def _levels(grid: Grid, weight: np.ndarray) -> list[Level]:
    """The pyramid over cells of these weights, of which gaps have none."""
    found, weight = [], weight.astype(np.float32)[None]
    for matrix in _interpolations(grid):
        coarse = weight @ matrix
        found.append(Level(matrix, weight, coarse + np.float32(1e-20)))
        weight = coarse
    return found


@lru_cache(maxsize=8)
def _interpolations(grid: Grid) -> tuple[csr_array, ...]:
    """For each level, the matrix that brings the next one's nodes to it. The last has one node for all."""
    matrices, count = [], grid.size
    if grid.size > 1:
        points = np.nan_to_num(unit_vectors(grid.lat, grid.lon)) * (1, 1, ZONALITY)
        spacing = COARSENING * max(np.sqrt(4 * np.pi * grid.coverage / grid.size), NARROWEST)
        while spacing < min(WIDEST, np.ptp(points, axis=0).max() / 2):
            matrix, points = _lattice(points, spacing)
            matrices.append(matrix)
            spacing, count = spacing * COARSENING, len(points)
    return *matrices, csr_array(np.ones((count, 1), np.float32))


def _lattice(points: np.ndarray, spacing: float) -> tuple[csr_array, np.ndarray]:
    """Linear weights (point, node) from a cubic lattice cut into tetrahedra, and where its nodes lie."""
    corner, within = np.divmod(points / spacing, 1)
    # From a cube's first corner to its last, along the axes in the order of the point's distance along them.
    order = np.argsort(-within, axis=1)
    steps = np.pad(np.eye(3, dtype=int)[order].cumsum(axis=1), ((0, 0), (1, 0), (0, 0)))
    shares = -np.diff(np.take_along_axis(within, order, axis=1), axis=1, prepend=1, append=0)
    keys = (corner.astype(np.int64)[:, None] + steps + 2**15) @ (1 << np.array([0, 16, 32]))
    nodes = np.unique(keys, return_inverse=True)[1]
    starts = np.arange(0, shares.size + 1, shares.shape[1])
    matrix = csr_array((shares.ravel().astype(np.float32), nodes.ravel(), starts))
    return matrix, matrix.T @ points / (matrix.sum(axis=0) + 1e-12)[:, None]
