"""Scan a variable at every scale, keeping both the evidence and where it lies."""

from dataclasses import dataclass, field

import numpy as np

from xforced.consistency.statistics import multiscale
from xforced.consistency.statistics.layers import Layer
from xforced.consistency.statistics.multiscale import TIME_MEAN_WEIGHT, View, ViewFit
from xforced.consistency.statistics.permutation import Contrasts, exceedance, standardise
from xforced.consistency.statistics.relations import Relations, whiten

PATCHES_PER_STEP = 40
RELATIONS_HANDICAP = 0.1  # first place in the views is first of all, which a small ensemble needs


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
    """What one variable shows under every labelling. Call `add` with each of its levels."""

    contrast: Contrasts
    shape: tuple[int, ...]  # level, step, cell
    months: np.ndarray | None = None
    regions: np.ndarray | None = None  # (region, cell) weights
    fits: dict[str, ViewFit] = field(default_factory=dict)
    families: dict[str, Family] = field(default_factory=dict)
    means: list[np.ndarray] = field(
        default_factory=list
    )  # (run, item): each level's mean, or its unplaced values

    def add(self, level: int, layer: Layer) -> None:
        """Fit every view of a layer, and run the local tests."""
        series = multiscale.patch_series(layer)
        fits = {
            view.name: ViewFit.of(view, self.contrast)
            for view in multiscale.views(layer, series, self.months)
        }
        mean, log_variance = layer.mean * layer.unit, multiscale.log_variance(layer.variance)
        difference, ratio = np.subtract(*self._sides(mean)), self._ratio(layer.variance)
        cells = (level, layer.cells, self.shape[2])
        fits["cell mean"] = self._test("difference", *cells, layer.mean, difference, TIME_MEAN_WEIGHT)
        fits["cell variance"] = self._test("variance_ratio", *cells, log_variance, ratio)
        if self.regions is not None:
            covered, weights = layer.averaging(self.regions)
            regions = (level, covered, len(self.regions))
            self._test("region_difference", *regions, mean @ weights, difference @ weights)
            ratio = self._ratio(layer.variance @ weights)
            self._test("region_variance_ratio", *regions, log_variance @ weights, ratio)
        if self.shape[1] > 1:
            steps = np.flatnonzero(layer.coverage)
            broad = series[:, steps, : layer.patches.widest(PATCHES_PER_STEP)]
            domain = layer.series @ (layer.patches.area * (layer.patches.to_tiles @ layer.unit))
            shift = np.subtract(*self._sides(domain))[steps] / layer.coverage[steps]
            fits["steps"] = self._test("step_difference", level, steps, self.shape[1], broad, shift)
        multiscale.add_fits(self.fits, fits.items())
        items = slice(-layer.patches.area.size, None) if layer.patches.centres is None else slice(1)
        self.means.append(standardise(series[:, :, items, 0].mean(axis=1) * layer.mean.any()))

    def _test(
        self,
        name: str,
        level: int,
        items: np.ndarray,
        size: int,
        features: np.ndarray,
        effect: np.ndarray,
        weight: float = 1.0,
    ) -> ViewFit:
        """Test each item by the strongest of its (run, item, ...) features, and record it in its family."""
        if name not in self.families:
            empty = np.full((2, self.shape[0], size), np.nan)
            self.families[name] = Family(empty[0], empty[1], np.zeros(self.contrast.count))
        family = self.families[name]
        view = View(name, standardise(features.reshape(len(features), -1)), weight)
        fit = ViewFit.of(view, self.contrast)
        family.effect[level, items] = effect
        correlation = np.abs(self.contrast.real @ view.features).reshape(features.shape[1:])
        family.correlation[level, items] = correlation.max(axis=tuple(range(1, correlation.ndim)))
        family.strongest = np.maximum(family.strongest, fit.correlation)
        return fit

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
