"""Scan each variable at every scale, keeping both the evidence and where it lies, and combine them all."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from xforced.consistency import multiscale
from xforced.consistency.layers import Layer, along_last
from xforced.consistency.multiscale import ViewFit, scaled
from xforced.consistency.permutation import Contrasts, exceedance, standardise

PATCHES_PER_STEP = 40
RELATIONS_HANDICAP = 0.1  # first place in the views is first of all, which a small ensemble needs
MIN_RUNS_PER_COMPONENT = 2  # with fewer, whitening makes every split of the runs look alike
OWN_WEIGHT = 0.5  # of each run's own length, which finds runs that break relations in different ways
FAINTEST = 1e-5  # of the leading component: single-precision rounding lies below it


@dataclass
class Family:
    """One kind of local test on one variable, such as that of the time mean in each cell.

    Attributes:
        effect: (level, item) size of the difference between the test and the trusted runs.
        correlation: (level, item) absolute correlation with the real labels.
        strongest: (labelling,) largest correlation in the family, against which each item is judged.
    """

    effect: np.ndarray
    correlation: np.ndarray
    strongest: np.ndarray


@dataclass
class Scan:
    """What one variable shows under every labelling. Call `add` with each of its layers.

    Attributes:
        shape: How many levels, steps and cells it has.
        regions: (region, cell) weights.
        means: Standardised (run, item) means of each level, or values that have no position.
    """

    contrast: Contrasts
    shape: tuple[int, ...]
    months: np.ndarray | None = None
    regions: np.ndarray | None = None
    fits: dict[str, ViewFit] = field(default_factory=dict)
    families: dict[str, Family] = field(default_factory=dict)
    means: list[np.ndarray] = field(default_factory=list)
    _single: dict[bytes, ViewFit] = field(default_factory=dict)

    def add(self, layer: Layer) -> None:
        """Fit every view of a layer, and run the local tests."""
        series, patches = multiscale.patch_series(layer), layer.patches
        views = multiscale.views(layer, series, self.months)
        fits = {name: self._fit(standardise(features)) for name, features in views}
        mean, log_variance = layer.mean * layer.unit, multiscale.log_variance(layer.variance)
        difference, ratio = np.subtract(*self._sides(mean)), self._ratio(layer.variance)
        cells = (layer.levels, layer.cells, self.shape[2])
        fits["cell mean"] = self._test("difference", *cells, layer.mean, difference)
        fits["cell variance"] = self._test("variance_ratio", *cells, log_variance, ratio)
        if self.regions is not None:
            covered = np.flatnonzero(self.regions[:, layer.cells].any(axis=1))
            weights = self.regions[np.ix_(covered, layer.cells)].T
            weights, regions = weights / weights.sum(axis=0), (layer.levels, covered, len(self.regions))
            self._test("region_difference", *regions, along_last(mean, weights), difference @ weights)
            ratio = self._ratio(along_last(layer.variance, weights))
            self._test("region_variance_ratio", *regions, along_last(log_variance, weights), ratio)
        if self.shape[1] > 1:
            steps = np.flatnonzero(layer.coverage)
            broad = series[:, :, steps, : patches.widest(PATCHES_PER_STEP)]
            change = np.subtract(*self._sides(layer.series))[:, steps] / layer.coverage[steps, None]
            shift = np.matvec(change, patches.area * patches.tile_means(layer.unit))
            fits["steps"] = self._test("step_difference", layer.levels, steps, self.shape[1], broad, shift)
        multiscale.add_fits(self.fits, fits.items())
        items = slice(-patches.area.size, None) if patches.centres is None else slice(1)
        means = series[..., items, 0].mean(axis=2) * layer.mean.any(axis=(0, 2))[:, None]
        self.means.append(standardise(means).reshape(len(means), -1))

    def _test(
        self,
        name: str,
        levels: np.ndarray,
        items: np.ndarray,
        size: int,
        features: np.ndarray,
        effect: np.ndarray,
    ) -> ViewFit:
        """Test each item by the strongest of its (run, level, item, ...) features, and record it."""
        if name not in self.families:
            empty = np.full((2, self.shape[0], size), np.nan)
            self.families[name] = Family(empty[0], empty[1], np.zeros(self.contrast.count))
        family, standard = self.families[name], standardise(features)
        fit = self._fit(standard)
        correlation = abs(self.contrast.real @ standard.reshape(len(standard), -1)).reshape(
            features.shape[1:]
        )
        family.effect[levels[:, None], items] = effect
        family.correlation[levels[:, None], items] = correlation.max(axis=tuple(range(2, correlation.ndim)))
        family.strongest = np.maximum(family.strongest, fit.correlation)
        return fit

    def _fit(self, standard: np.ndarray) -> ViewFit:
        """Most views of a global mean are the same single feature, which is fitted once."""
        if standard[0].size > 1:
            return ViewFit.of(standard, self.contrast)
        if (key := standard.tobytes()) not in self._single:
            self._single[key] = ViewFit.of(standard, self.contrast)
        return self._single[key]

    def _sides(self, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        is_test = self.contrast.is_test
        return values[is_test].mean(axis=0), values[~is_test].mean(axis=0)

    def _ratio(self, variance: np.ndarray) -> np.ndarray:
        test, trusted = self._sides(variance)
        return test / np.where(trusted > 0, trusted, np.nan)


class Evidence:
    """Combines the scans of all variables, which it need not keep."""

    def __init__(self, contrast: Contrasts) -> None:
        self.contrast = contrast
        self.of_each: list[np.ndarray] = []
        self._pooled: dict[str, ViewFit] = {}
        self._means: list[np.ndarray] = []

    def add(self, scan: Scan) -> None:
        self.of_each.append(multiscale.evidence(scan.fits, self.contrast))
        multiscale.add_fits(self._pooled, scan.fits.items())
        self._means.append(np.hstack(scan.means))

    def combine(self) -> tuple[np.ndarray, Relations | None]:
        """The default statistic (labelling,), and the relations between the means if there are several.

        The variables are also fitted together, which finds small changes in many.
        """
        count, statistics = len(self.of_each), self.of_each[0]
        if count > 1:
            together = multiscale.evidence(self._pooled, self.contrast)
            statistics = multiscale.soft_maximum(
                np.array([together, *self.of_each]), np.array([count] + [1] * count)
            )
        if (relations := whiten(self._means, self.contrast)) is None:
            return statistics, None
        # By rank, or one variable's rare event would outweigh any relation.
        views, related = (-np.log(exceedance(each, each)) for each in (statistics, relations.statistics))
        return np.maximum(views, related - RELATIONS_HANDICAP), relations


class Relations(NamedTuple):
    """What the whitened table of domain means shows."""

    statistics: np.ndarray
    """(labelling,) how long the test runs' whitened means are, together and each alone."""
    departures: np.ndarray
    """(variable,) standard errors between the test runs' mean and what the other variables imply."""


def whiten(means: Sequence[np.ndarray], contrast: Contrasts) -> Relations | None:
    """Score every labelling on each variable's standardised (run, item) means, whitened without labels.

    This finds changes that keep each variable within its spread, but break the relations between them.
    """
    table = np.hstack(means).astype(float)
    if table.any(axis=0).sum() < 2:
        return None
    runs, singular, patterns = np.linalg.svd(table - table.mean(axis=0), full_matrices=False)
    kept = min(int((singular > FAINTEST * singular[0]).sum()), len(table) // MIN_RUNS_PER_COMPONENT)
    scores = contrast @ runs[:, :kept]
    inverse = patterns[:kept] / singular[:kept, None]
    sizes = abs(scores[0] @ inverse) / np.linalg.norm(inverse, axis=0).clip(1e-12) * len(table) ** 0.5
    starts = np.cumsum([0, *(part.shape[1] for part in means[:-1])])
    own = np.square(runs[:, :kept]).sum(axis=1)
    together, alone = scaled(np.array([np.linalg.norm(scores, axis=1), contrast @ (own - own.mean())]))
    return Relations(together + OWN_WEIGHT * alone, np.maximum.reduceat(sizes, starts))
