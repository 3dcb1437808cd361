"""Single runs that lie far outside the trusted ones.

Relabelling cannot convict one of three test runs among 33: one labelling in eleven calls that run a test.
So these limits assume tails that are not wild, and are far enough out to add next to no false alarms.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np
lazy from scipy.special import stdtrit

from xforced.consistency.layers import MIN_STEPS_FOR_VARIANCE, Layer, along_last, rounding_of

# All four are arbitrary.
FAR = 8.0  # times the furthest sound trusted run
SHARE_OF_ALPHA = 0.01
FEWEST_TO_JUDGE_TRUSTED = 8
MOST_ODD_TRUSTED = 0.1


@dataclass
class Outliers:
    """Collects, by index, the runs that are broken or odd, each with the first cause found.

    The first `tests` runs are on test.
    """

    tests: int
    alpha: float
    variables: int
    gaps_fail: bool
    broken: dict[int, str] = field(default_factory=dict)
    odd_trusted: dict[int, str] = field(default_factory=dict)

    def add(self, name: str, values: np.ndarray, layers: Sequence[Layer], counts: np.ndarray) -> None:
        """Judge every run on one variable, of which it had `counts` values before any were averaged."""
        tests, trusted = self.tests, len(values) - self.tests
        if self.gaps_fail and np.ptp(counts):
            lacking = np.median(counts[tests:]) - counts
            for run in np.flatnonzero(lacking[:tests] > FAR * abs(lacking[tests:]).max()):
                self.broken.setdefault(int(run), f"{lacking[run]:,.0f} values of {name!r} are missing")
        if trusted < 2 or not layers:
            return
        chances = 6 * len(values) * self.variables * sum(len(layer.levels) for layer in layers)

        def is_far(distance: np.ndarray, usual: np.ndarray) -> np.ndarray:
            if not (far := distance > FAR * usual).any():
                return far
            # A handful of trusted runs may lie close together by chance.
            return far & (distance > -stdtrit(trusted - 1, SHARE_OF_ALPHA * self.alpha / chances) * usual)

        most_odd = max(int(MOST_ODD_TRUSTED * trusted), 1) if trusted >= FEWEST_TO_JUDGE_TRUSTED else 0
        for layer in layers if trusted > 2 else ():
            for aspect, distance in _distances(layer, tests):
                cause, order = f"far out in the {aspect} of {name!r}", np.argsort(-distance[tests:], axis=0)
                ranked = np.take_along_axis(distance[tests:], order, axis=0)
                is_common = ranked[trusted // 2] > 1e-3 * ranked[trusted // 4]  # not an event that most lack
                self._fail((is_far(distance[:tests], ranked[0]) & is_common).any(axis=1), cause)
                for rank, level in np.argwhere(
                    is_far(ranked[:most_odd], ranked[1 : most_odd + 1]) & is_common
                ):
                    self.odd_trusted |= dict.fromkeys((tests + order[: rank + 1, level]).tolist(), cause)

        # This also judges rare events, and what is the same in every trusted run.
        low, high = values[tests:].min(axis=0), values[tests:].max(axis=0)
        outside = np.maximum(low - values[:tests], values[:tests] - high) - rounding_of(high)
        widest = np.fmax.reduce(high - low, axis=None)
        cause = (
            f"far out in {name!r}" if widest else f"{name!r} differs, and is the same in every trusted run"
        )
        self._fail(is_far(np.fmax.reduce(outside, axis=(1, 2, 3)), widest), cause)

    def _fail(self, runs: np.ndarray, cause: str) -> None:
        self.broken = dict.fromkeys(np.flatnonzero(runs).tolist(), cause) | self.broken


def _distances(layer: Layer, tests: int) -> Iterator[tuple[str, np.ndarray]]:
    """(run, level): how far each run lies from the middle of the trusted ones."""
    mean, area = layer.mean.astype(float), layer.patches.cell_area[:, None]
    in_cells = np.sqrt(along_last((mean - _median(layer.mean[tests:])) ** 2, area)[..., 0])
    yield "time mean", in_cells
    if layer.patches.centres is not None:
        domain = along_last(mean, area)[..., 0]
        # The floor is for a conserved total, whose spread is only rounding.
        yield "domain mean", abs(domain - _median(domain[tests:])) + 1e-3 * _median(in_cells[tests:])
    if layer.series.shape[2] >= MIN_STEPS_FOR_VARIANCE:
        yield "variability", np.sqrt(along_last(layer.variance.astype(float), area)[..., 0])


def _median(runs: np.ndarray) -> np.ndarray:
    """Sorting is several times quicker than `np.median`."""
    ranked = np.sort(runs, axis=0)
    return (ranked[len(runs) // 2] + ranked[(len(runs) - 1) // 2]) / 2
