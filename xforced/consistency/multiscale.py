"""The default classifier: least squares on views of the runs at many scales of space and time.

Each view is fitted in two ways. Kernel ridge on all its features finds broad changes; the best single
feature finds local ones. Both fits are linear in the labels, so all labellings cost one matrix product.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import reduce

import numpy as np

from xforced.consistency.layers import MIN_STEPS_FOR_VARIANCE, Layer, along_last, only_rounding
from xforced.consistency.permutation import Contrasts

RIDGE = 1.0  # as a multiple of the kernel's mean eigenvalue
SHRINKAGE = 0.03  # added to the tiles' correlation matrix before it is inverted
FEATURES_PER_VIEW = 1000  # views of many time steps keep only their widest patches
SHARPNESS = 3.0  # brings a view's score near the negative logarithm of its p-value
TIME_MEAN_WEIGHT = 4.0  # most changes to a model last, so views of the time mean count for more


@dataclass(eq=False)
class ViewFit:
    """What both classifiers need of a view. Fits of several levels or variables add up.

    Attributes:
        features: (run, feature) values, while there are fewer than runs.
        kernel: (run, run) their product with their transpose, in their place once there are more.
        rank: At most how many independent features there are.
        correlation: (labelling,) the best single feature's correlation with the labels.
    """

    features: np.ndarray
    kernel: np.ndarray | None
    rank: int
    correlation: np.ndarray

    def __post_init__(self) -> None:
        if self.features.shape[1] >= len(self.features):
            self.features, self.kernel = self.features[:, :0].copy(), self._whole_kernel()

    @classmethod
    def of(cls, features: np.ndarray, contrast: Contrasts) -> ViewFit:
        """The fit of standardised (run, level, feature) values. Each level counts alike."""
        flat, rank = features.reshape(len(features), -1), np.count_nonzero(features.any(axis=0))
        return cls(flat / max(features.shape[2], 1) ** 0.5, None, int(rank), contrast.strongest(flat))

    def __add__(self, other: ViewFit) -> ViewFit:
        kernels = [fit.kernel for fit in (self, other) if fit.kernel is not None]
        features = np.hstack([self.features, other.features])
        kernel = reduce(np.add, kernels) if kernels else None
        return ViewFit(
            features, kernel, self.rank + other.rank, np.maximum(self.correlation, other.correlation)
        )

    def statistics(self, contrast: Contrasts) -> np.ndarray:
        """(2, labelling): rising functions of mean((r - share of test runs)²) for the two classifiers r."""
        if not self.rank:
            return np.zeros((2, contrast.count))
        features = self.features
        gram = features.T @ features if self.kernel is None else self._whole_kernel()
        penalty = RIDGE * gram.trace() / min(self.rank, len(features) - 1)
        inverse = np.linalg.inv(gram + penalty * np.eye(len(gram), dtype=np.float32))
        if self.kernel is None:
            # The fitted values are features @ coefficients, whose squared length needs only the Gram matrix.
            coefficients = contrast @ (features @ inverse)
            squares = np.einsum("lf,lf->l", coefficients, coefficients @ gram).clip(0)
        else:
            fitted = contrast @ (gram @ inverse)
            squares = np.einsum("lr,lr->l", fitted, fitted)
        unexplained = (1 - self.correlation.astype(float) ** 2).clip(1e-7)  # rounding can pass one
        return np.array([np.sqrt(squares), self.correlation / np.sqrt(unexplained)])

    def _whole_kernel(self) -> np.ndarray:
        own = self.features @ self.features.T
        return own if self.kernel is None else own + self.kernel


def add_fits(total: dict[str, ViewFit], more: Iterable[tuple[str, ViewFit]]) -> None:
    """Pool fits into `total`, view by view."""
    for name, fit in more:
        total[name] = total[name] + fit if name in total else fit


def evidence(fits: dict[str, ViewFit], contrast: Contrasts) -> np.ndarray:
    """One score per labelling: a soft maximum over views, each scaled by its own permutation spread.

    The scaling treats all labellings alike, so the real one stays exchangeable with the rest.
    """
    weights: dict[ViewFit, float] = defaultdict(float)  # one fit may serve several views
    for name, fit in fits.items():
        weights[fit] += TIME_MEAN_WEIGHT if name.endswith("mean") else 1
    statistics = np.concatenate([fit.statistics(contrast) for fit in weights])
    return soft_maximum(scaled(statistics), np.repeat([*weights.values()], 2))


def scaled(statistics: np.ndarray) -> np.ndarray:
    """Each row of (statistic, labelling) in units of its own spread over the labellings."""
    ranked, places = np.sort(statistics), np.array([0.5, 0.9]) * (statistics.shape[1] - 1)
    below, above = (ranked.T[rounded(places).astype(int), :, None] for rounded in (np.floor, np.ceil))
    middle, high = below + (above - below) * (places % 1)[:, None, None]  # `np.quantile`, five times quicker
    spread = np.maximum(high - middle, 0.01 * high + 1e-6)
    return (statistics - middle) / spread


def soft_maximum(scores: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Combine the rows of (score, labelling): the largest leads, and others near it add to it."""
    largest = scores.max(axis=0)
    return largest + np.log(weights @ np.exp(SHARPNESS * (scores - largest)) / weights.sum()) / SHARPNESS


def log_variance(variance: np.ndarray) -> np.ndarray:
    """Variance of (run, ...) relative to the mean of all runs, on a scale with no long tail."""
    typical = variance.mean(axis=0)
    return np.log(0.2 + variance / np.where(typical > 0, typical, 1))


def patch_series(layer: Layer) -> np.ndarray:
    """(run, level, step, patch, filter) series of each patch's mean and, in longer runs, its fingerprint.

    A fingerprint is the generalised least-squares amplitude of the patch's shape. It discounts patterns
    that vary a lot by themselves, such as El Niño. Their covariance comes from the variation within
    runs, which a lasting change leaves alone.
    """
    runs, levels, steps, tiles = layer.series.shape
    if steps < MIN_STEPS_FOR_VARIANCE or tiles == 1:
        return along_last(layer.series, layer.patches.means)[..., None]
    shapes = layer.patches.shapes
    series = np.empty((runs, levels, steps, shapes.shape[1], 2), np.float32)
    for level, own in enumerate(layer.series.swapaxes(0, 1)):
        within = (own - own.mean(axis=1, keepdims=True)).reshape(-1, tiles)
        covariance = (within.T @ within).astype(float)
        variance = covariance.diagonal() + 1e-3 * covariance.diagonal().mean()
        fingerprints = layer.patches.means
        if variance.any():
            covariance += np.diag(variance * (SHRINKAGE + 0.3 * tiles / len(within)))
            solved = np.linalg.solve(covariance, shapes)
            fingerprints = (solved / (solved * shapes).sum(axis=0)).astype(np.float32)
        weights = np.stack([layer.patches.means, fingerprints], axis=-1).reshape(tiles, -1)
        series[:, level] = along_last(own, weights).reshape(runs, steps, -1, 2)
    return series


def views(layer: Layer, series: np.ndarray, months: np.ndarray | None) -> Iterator[tuple[str, np.ndarray]]:
    """Named (run, level, ...) views of a layer's mean and variance, other than by single cells and steps."""
    runs, levels, steps, _, filters = series.shape
    patches = layer.patches
    broad = patches.widest(30)
    mean = series.mean(axis=2) * layer.mean.any(axis=(0, 2))[:, None, None]
    yield "domain mean", mean[:, :, 0, 0]
    yield "broad mean", mean[:, :, :broad]
    yield "patch mean", mean[..., -1]
    local = along_last(patches.tile_means(log_variance(layer.variance)), patches.means)
    yield "local variance", local
    if steps == 1:
        return
    variance = series.var(axis=2)
    typical_variance = variance[:, :, :broad].mean(axis=(0, 2, 3))
    for name, weights in _time_filters(steps, months):
        kept = series[:, :, :, : patches.widest(FEATURES_PER_VIEW // (len(weights) * filters))]
        filtered = (weights.astype(np.float32) @ kept.reshape(runs, levels, steps, -1)).reshape(
            runs, levels, -1
        )
        if not (removed := only_rounding(filtered, typical_variance * np.square(weights[0]).sum())).all():
            yield name, filtered[:, ~removed]
    if steps >= MIN_STEPS_FOR_VARIANCE:
        variance = log_variance(variance)
        yield "patch variance", variance
        unexplained = along_last(variance[:, :, -patches.area.size :, -1], patches.means)
        yield "unexplained variance", unexplained
        yield "domain variance", np.stack([local[..., 0], unexplained[..., 0]], axis=-1)


def block_means(steps: int, blocks: int) -> np.ndarray:
    """(block, step) weights that average consecutive steps into nearly equal blocks."""
    member = np.arange(steps) * blocks // steps == np.arange(blocks)[:, None]
    return member / member.sum(axis=1, keepdims=True)


def _time_filters(steps: int, months: np.ndarray | None) -> Iterator[tuple[str, np.ndarray]]:
    yield "trend", np.linspace(-1, 1, steps)[None]
    blocks = 3
    while 2 * blocks <= steps:
        yield f"{blocks} periods", block_means(steps, blocks)
        blocks *= 3
    if months is not None and 1 < np.unique(months).size < steps:
        member = months == np.unique(months)[:, None]
        yield "calendar months", member / member.sum(axis=1, keepdims=True)
        yield "annual cycle", np.cos((months - np.array([[1], [2.5], [4], [5.5]])) * np.pi / 6)
