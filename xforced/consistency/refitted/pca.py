"""The rule of PyCECT, CESM's ensemble consistency test, on one number per run and variable."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import TypedDict

import numpy as np

from xforced.consistency.statistics.layers import Layer
from xforced.errors import InputError

SIGMA = 2.0


class RuleSettings(TypedDict, total=False):
    """The keywords that make a `Rule`."""

    components: int
    sigma: float | None
    failing_components: int
    failing_runs: int | None
    average_levels: bool


@dataclass(frozen=True)
class Rule:
    """Test runs fail if enough principal components of the trusted runs lie far out in enough of them.

    Attributes:
        components: How many leading components are examined (PyCECT's `nPC`).
        sigma: The limit, in standard deviations (`sigMul`). If given, the verdict is the rule's own. By
            default the verdict comes from the permutation p-value, which holds false alarms to `alpha`.
        failing_components: How many must lie outside the limit (`minPCFail`).
        failing_runs: In how many test runs (`minRunFail`). By default two thirds of them.
        average_levels: Whether a variable's levels are averaged, as PyCECT does, or each is a variable.
    """

    components: int = 50
    sigma: float | None = None
    failing_components: int = 3
    failing_runs: int | None = None
    average_levels: bool = True

    def __post_init__(self) -> None:
        for name in ("components", "sigma", "failing_components", "failing_runs"):
            if (value := getattr(self, name)) is not None and not value > 0:
                raise InputError(f"{name} must be positive, not {value}.")

    def read(self, layers: Iterable[Layer], regions: np.ndarray | None) -> np.ndarray:
        """(run, item): a variable's means over the domain or `regions`. Unplaced values are each kept."""
        means = []
        for layer in layers:
            values = layer.mean * layer.unit
            if layer.patches.centres is None:
                return values
            if regions is None:
                means.append(values @ layer.patches.cell_area[:, None])
            else:
                covered, weights = layer.averaging(regions)
                means.append(values @ weights @ np.eye(len(regions))[covered])
        return np.mean(means, axis=0) if self.average_levels else np.hstack(means)

    def failing_sigma(self, means: np.ndarray, is_test: np.ndarray) -> float:
        """The widest limit at which the rule still fails the test runs, given (run, variable) values."""
        tests = int(is_test.sum())
        if (failing_runs := self.failing_runs or tests - tests // 3) > tests:
            raise InputError(f"failing_runs={failing_runs} could never fail {tests} test runs. Lower it.")
        departures = means - means[~is_test].mean(axis=0)
        spread = departures[~is_test].std(axis=0)
        # A variable on which all trusted runs agree has no component, so the rule cannot see it.
        varies = spread > 1e-9 * np.abs(departures).max(axis=0)
        if not varies.any():
            return 0.0
        standard = departures[:, varies] / spread[varies]
        _, singular, patterns = np.linalg.svd(standard[~is_test], full_matrices=False)
        kept = min(self.components, int((singular > 1e-6 * singular[0]).sum()))
        scores = standard @ patterns[:kept].T
        sigmas = np.abs(scores[is_test]) / scores[~is_test].std(axis=0, ddof=1)
        in_enough_runs = np.sort(sigmas, axis=0)[-failing_runs]
        return float(np.sort(in_enough_runs)[-min(self.failing_components, kept)])
