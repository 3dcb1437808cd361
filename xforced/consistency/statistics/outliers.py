"""Single runs that lie far outside the trusted ones.

Relabelling cannot convict one of three test runs among 33: one labelling in eleven calls that run a test.
So these limits assume tails that are not wild, and are far enough out to add next to no false alarms.
"""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, field

import numpy as np
from scipy.special import stdtrit

from xforced.consistency.statistics.layers import MIN_STEPS_FOR_VARIANCE, Layer

FAR = 8.0  # times the furthest sound trusted run
SHARE_OF_ALPHA = 0.01
FEWEST_TO_JUDGE_TRUSTED = 8
MOST_ODD_TRUSTED = 0.1


@dataclass
class Outliers:
    """Collects, by index, the runs that are broken or odd, each with the first cause found."""

    is_test: np.ndarray
    alpha: float
    variables: int
    gaps_fail: bool
    broken: dict[int, str] = field(default_factory=dict)
    odd_trusted: dict[int, str] = field(default_factory=dict)

    def add(self, name: str, layers: Collection[Layer], sizes: np.ndarray) -> None:
        """Judge every run on one variable, of which it had `sizes` values."""
        trusted = np.flatnonzero(~self.is_test)
        lacking = np.median(sizes[trusted]) - sizes
        if self.gaps_fail:
            for run in np.flatnonzero(self.is_test & (lacking > FAR * abs(lacking[trusted]).max())):
                self.broken.setdefault(int(run), f"{lacking[run]:,.0f} values of {name!r} are missing")
        if len(trusted) < 3:
            return
        # A handful of trusted runs may lie close together by chance.
        chances = 6 * len(self.is_test) * self.variables * max(len(layers), 1)
        limit = max(FAR, -stdtrit(len(trusted) - 1, SHARE_OF_ALPHA * self.alpha / chances))
        for layer in layers:
            for aspect, distance in _distances(layer, trusted):
                self._judge(distance, trusted, limit, f"far out in the {aspect} of {name!r}")

    def _judge(self, distance: np.ndarray, trusted: np.ndarray, limit: float, cause: str) -> None:
        ranked = trusted[np.argsort(-distance[trusted])]
        if distance[ranked[len(ranked) // 2]] <= 1e-3 * distance[ranked[len(ranked) // 4]]:
            return  # a rare event, which most runs lack
        for run in np.flatnonzero(self.is_test & (distance > limit * distance[ranked[0]])):
            self.broken.setdefault(int(run), cause)
        most = max(int(MOST_ODD_TRUSTED * len(ranked)), 1) * (len(ranked) >= FEWEST_TO_JUDGE_TRUSTED)
        beyond_the_next = np.flatnonzero(distance[ranked[:most]] > limit * distance[ranked[1 : most + 1]])
        if beyond_the_next.size:
            self.odd_trusted |= dict.fromkeys(ranked[: beyond_the_next[-1] + 1].tolist(), cause)


def _distances(layer: Layer, trusted: np.ndarray) -> Iterator[tuple[str, np.ndarray]]:
    """How far each run lies from the middle of the trusted ones."""
    mean, area = layer.mean.astype(float), layer.patches.cell_area
    in_cells = np.sqrt((mean - np.median(mean[trusted], axis=0)) ** 2 @ area)
    yield "time mean", in_cells
    if layer.patches.centres is not None:
        # The floor is for a conserved total, whose spread is only rounding.
        floor = 1e-3 * np.median(in_cells[trusted])
        yield "domain mean", abs(mean @ area - np.median(mean[trusted] @ area)) + floor
    if layer.series.shape[1] >= MIN_STEPS_FOR_VARIANCE:
        yield "variability", np.sqrt(layer.variance.astype(float) @ area)
