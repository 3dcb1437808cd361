"""A weighted sum over time, such as a trend or a change, split into its parts."""

from functools import partial

import numpy as np
import xarray as xr

from xforced.analysis.attribution import natural_filter, natural_part, with_structural_error
from xforced.analysis.intervals import Doubt, Interval, described
from xforced.analysis.parts import Parts
from xforced.uncertainty.modes import zero_gaps


def weighted_sums(parts: Parts, weights: xr.DataArray, *series: xr.DataArray) -> tuple[xr.DataArray, ...]:
    """Each series' sum over time in each place. Weights are zero in gaps, or NaN where there is no answer."""
    return parts.per_place(_sums, weights, *series, numbers=len(series))


def split_sum(
    parts: Parts,
    weights: xr.DataArray,
    kind: str,
    meaning: str,
    units: str,
    interval: Interval,
    attribute: bool,
) -> tuple[dict[str, xr.DataArray], Doubt]:
    """The variables `total_KIND`, `forced_KIND` and the like, and the forced one's doubt."""
    forced, internal = weighted_sums(parts, weights, parts.forced, parts.internal)
    doubt = parts.sum_doubt(weights)

    def around(part: str, value: xr.DataArray, doubt: Doubt) -> dict[str, xr.DataArray]:
        return interval.around(f"{part}_{kind}", described(value, f"{part} {meaning}", units), doubt)

    variables = {
        f"total_{kind}": described(forced + internal, meaning, units),
        **around("forced", forced, doubt),
        **around("internal", internal, doubt.times(-1)),
        f"{kind}_stderr": described(doubt.stderr, "standard error of the split", units),
        f"prior_free_{kind}": described(forced + doubt.shift, f"forced {meaning}, with no prior", units),
    }
    if attribute:
        (natural,) = weighted_sums(parts, weights, natural_part(parts))
        (through,) = parts.per_place(partial(_through, *natural_filter(parts)), weights, series=1)
        variables |= around(
            "anthropogenic",
            forced - natural,
            with_structural_error(parts.sum_doubt(weights - through), natural),
        )
        variables |= around("natural", natural, with_structural_error(parts.sum_doubt(through), natural))
    return variables, doubt


def _sums(_: np.ndarray, weights: np.ndarray, *series: np.ndarray) -> tuple[np.ndarray, ...] | np.ndarray:
    sums = tuple(np.einsum("tp,tp->p", weights, zero_gaps(each)) for each in series)
    return sums if len(sums) > 1 else sums[0]


def _through(shapes: np.ndarray, readings: np.ndarray, _: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """The weights on the forced part that give the same sum of its natural part."""
    return readings.T @ (shapes.T @ weights)
