"""The default classifier: least squares on views of the runs at many scales of space and time.

Each view is fitted in two ways. Kernel ridge on all its features finds broad changes; the best single
feature finds local ones. Both fits are linear in the labels, so all labellings cost one matrix product.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import linalg
from scipy.special import logsumexp

from xforced.consistency.layers import MIN_STEPS_FOR_VARIANCE, Layer, only_rounding
from xforced.consistency.permutation import standardise, strongest_correlation

RIDGE = 1.0  # as a multiple of the kernel's mean eigenvalue
SHRINKAGE = 0.03  # added to the tiles' correlation matrix before it is inverted
FEATURES_PER_VIEW = 1000  # views of many time steps keep only their widest patches
SHARPNESS = 3.0  # brings a view's score near the negative logarithm of its p-value
TIME_MEAN_WEIGHT = 4.0  # most changes to a model last, so views of the time mean count for more


class View(NamedTuple):
    """Standardised (run, feature) values, and their weight among the views."""

    name: str
    features: np.ndarray
    weight: float = 1.0


@dataclass
class Fit:
    """What both classifiers need of a view. Fits of several levels or variables add up.

    Attributes:
        factor: (run, at most run) values whose product with their transpose is the linear kernel.
        correlation: (labelling,) the best single feature's correlation with the labels.
        weight: The view's weight.
    """

    factor: np.ndarray
    correlation: np.ndarray
    weight: float

    @classmethod
    def of(cls, view: View, contrast: np.ndarray) -> "Fit":
        factor = _narrowed(view.features) / max(view.features.shape[1], 1) ** 0.5
        return cls(factor, strongest_correlation(view.features, contrast), view.weight)

    def __add__(self, other: "Fit") -> "Fit":
        factor = _narrowed(np.hstack([self.factor, other.factor]))
        return Fit(factor, np.maximum(self.correlation, other.correlation), self.weight)

    def statistics(self, contrast: np.ndarray) -> np.ndarray:
        """(2, labelling): rising functions of mean((r - share of test runs)²) for the two classifiers r."""
        if not self.factor.any():
            return np.zeros((2, len(contrast)))
        vectors, singular, _ = np.linalg.svd(self.factor, full_matrices=False)
        values = singular**2
        typical = values.sum() / np.count_nonzero(values > 1e-5 * values[0])
        ridge = np.linalg.norm(contrast @ (vectors * values / (values + RIDGE * typical)), axis=1)
        unexplained = (1 - self.correlation.astype(float) ** 2).clip(1e-7)  # rounding can pass one
        return np.array([ridge, self.correlation / np.sqrt(unexplained)])


def _narrowed(features: np.ndarray) -> np.ndarray:
    """Features with the same linear kernel, and no more columns than runs."""
    if features.shape[1] <= len(features):
        return features
    values, vectors = np.linalg.eigh(features @ features.T)
    return vectors * np.sqrt(values.clip(min=0))


def add_fits(total: dict[str, Fit], more: Iterable[tuple[str, Fit]]) -> None:
    """Pool fits into `total`, view by view."""
    for name, fit in more:
        total[name] = total[name] + fit if name in total else fit


def evidence(fits: dict[str, Fit], contrast: np.ndarray) -> np.ndarray:
    """One score per labelling: a soft maximum over views, each scaled by its own permutation spread.

    The scaling treats all labellings alike, so the real one stays exchangeable with the rest.
    """
    statistics = np.concatenate([fit.statistics(contrast) for fit in fits.values()])
    weights = np.repeat([fit.weight for fit in fits.values()], 2)
    middle, high = np.quantile(statistics, [0.5, 0.9], axis=1, keepdims=True)
    spread = np.maximum(high - middle, 0.01 * high + 1e-6)
    return soft_maximum((statistics - middle) / spread, weights)


def soft_maximum(scores: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Combine the rows of (score, labelling): the largest leads, and others near it add to it."""
    return logsumexp(SHARPNESS * scores, axis=0, b=weights[:, None] / weights.sum()) / SHARPNESS


def log_variance(variance: np.ndarray) -> np.ndarray:
    """Variance of (run, feature) relative to the mean of all runs, on a scale with no long tail."""
    typical = variance.mean(axis=0)
    return np.log(0.2 + variance / np.where(typical > 0, typical, 1))


def patch_series(layer: Layer) -> np.ndarray:
    """(run, step, patch, filter) series of each patch's plain mean and, in longer runs, its fingerprint.

    A fingerprint is the generalised least-squares amplitude of the patch's shape. It discounts patterns
    that vary a lot by themselves, such as El Niño. Their covariance comes from the variation within
    runs, which a lasting change leaves alone.
    """
    filters = [layer.patches.means]
    runs, steps, tiles = layer.series.shape
    if steps >= MIN_STEPS_FOR_VARIANCE and tiles > 1:
        within = (layer.series - layer.series.mean(axis=1, keepdims=True)).reshape(-1, tiles)
        covariance = (within.T @ within).astype(float)
        variance = covariance.diagonal() + 1e-3 * covariance.diagonal().mean()
        if variance.any():
            covariance += np.diag(variance * (SHRINKAGE + 0.3 * tiles / len(within)))
            solved = linalg.cho_solve(linalg.cho_factor(covariance), layer.patches.shapes)
            filters.append((solved / (solved * layer.patches.shapes).sum(axis=0)).astype(np.float32))
    weights = np.stack(filters, axis=-1).reshape(tiles, -1)
    return (layer.series.reshape(-1, tiles) @ weights).reshape(runs, steps, -1, len(filters))


def views(layer: Layer, series: np.ndarray, months: np.ndarray | None) -> Iterator[View]:
    """Views of a layer's mean and variance, other than those of single cells and single steps."""
    runs, steps, _, filters = series.shape
    patches = layer.patches
    broad = patches.widest(30)

    def view(name: str, features: np.ndarray, weight: float = 1.0) -> View:
        return View(name, standardise(features.reshape(runs, -1)), weight)

    mean = series.mean(axis=1) * layer.mean.any()
    yield view("domain mean", mean[:, 0, 0], TIME_MEAN_WEIGHT)
    yield view("broad mean", mean[:, :broad], TIME_MEAN_WEIGHT)
    yield view("patch mean", mean[..., -1], TIME_MEAN_WEIGHT)
    variance = series.var(axis=1)
    typical_variance = float(variance[:, :broad].mean())
    for name, weights in _time_filters(steps, months):
        kept = series[:, :, : patches.widest(FEATURES_PER_VIEW // (len(weights) * filters))]
        filtered = weights.astype(np.float32) @ kept.reshape(runs, steps, -1)
        if not only_rounding(filtered, typical_variance * np.square(weights[0]).sum()):
            yield view(name, filtered)

    local = log_variance(layer.variance) @ patches.to_tiles.T @ patches.means
    yield view("local variance", local)
    if steps >= MIN_STEPS_FOR_VARIANCE:
        variance = log_variance(variance.reshape(runs, -1)).reshape(mean.shape)
        yield view("patch variance", variance)
        unexplained = variance[:, -patches.area.size :, -1] @ patches.means
        yield view("unexplained variance", unexplained)
        yield view("domain variance", np.column_stack([local[:, 0], unexplained[:, 0]]))


def block_means(steps: int, blocks: int) -> np.ndarray:
    """(block, step) weights that average consecutive steps into nearly equal blocks."""
    member = np.arange(steps) * blocks // steps == np.arange(blocks)[:, None]
    return member / member.sum(axis=1, keepdims=True)


def _time_filters(steps: int, months: np.ndarray | None) -> Iterator[tuple[str, np.ndarray]]:
    if steps > 1:
        yield "trend", np.linspace(-1, 1, steps)[None]
    blocks = 3
    while 2 * blocks <= steps:
        yield f"{blocks} periods", block_means(steps, blocks)
        blocks *= 3
    if months is not None and 1 < np.unique(months).size < steps:
        member = months == np.unique(months)[:, None]
        yield "calendar months", member / member.sum(axis=1, keepdims=True)
        yield "annual cycle", np.cos((months - np.array([[1], [2.5], [4], [5.5]])) * np.pi / 6)
