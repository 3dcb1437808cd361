"""Regress each cell on series that follow the warming, and shrink the maps by the record's own noise."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from xforced.errors import InputError
from xforced.fields import Grid, Quantity
from xforced.methods.classical.base import EachRecord
from xforced.methods.driven.fit import BasisFit, fit_cells
from xforced.methods.driven.prior import choose_model, load_prior
from xforced.methods.driven.pyramid import levels
from xforced.methods.driven.series import forced_basis
from xforced.methods.driven.shrinkage import Belief, shrink
from xforced.methods.numerics.regression import mean_present
from xforced.methods.protocol import Estimate, Setting
lazy from xforced.networks import registry
lazy from xforced.networks.registry import Reference

# With no pattern: the change per K to expect, over the standard deviation of slow noise.
USUAL_SENSITIVITY = 0.4
# How far a whole pattern may be too strong or too weak.
AMPLITUDE_SPREAD = 0.2
# With no driver: the chance that the record is not forced at all, and the spread of its amplitude if it is.
UNFORCED_CHANCE, UNDRIVEN_SPREAD = 0.5, 1.2
# The share of the models' spread that is left about a driver's own local warming.
LOCAL_SPREAD = 0.1
LEADING_BELIEF, MINOR_BELIEF = Belief(width=1.0), Belief(width=1.2)
# The other maps' size relative to the leading one's. Real series also change in shapes that the basis lacks,
# so their error variance is raised.
MINOR_SIZE, MINOR_INFLATION = 1.0, 1.7
# The forced global mean errs about as much as a fit of this many series would.
WARMING_FREEDOM = 10
MAX_DRIVER_GAPS = 0.1


def build(setting: Setting) -> Driven:
    """Bind the user's model, or else the shipped pattern for the quantity if there is one."""
    model, attrs = setting.model, {"method": "driven"}
    if model is not None or (name := choose_model(setting.grid, setting.quantity)):
        model = model or registry.resolve(name)
        attrs |= registry.load(model).attrs
    load_prior(model, setting.grid, setting.quantity)  # refuses now, not inside a dask task
    return Driven(setting.years, setting.grid, setting.quantity, model, attrs)


@dataclass(frozen=True, eq=False)
class Driven(EachRecord):
    """Holds only a reference to its model, which each process loads once."""

    years: np.ndarray
    grid: Grid
    quantity: Quantity
    model: Reference | None
    attrs: Mapping[str, str] = field(default_factory=dict)

    def estimate(
        self,
        record: np.ndarray,
        warming: np.ndarray | None = None,
        local: np.ndarray | None = None,
        local_stderr: np.ndarray | None = None,
        hint: np.ndarray | None = None,
    ) -> Estimate:
        """`hint` is a change per K (cell) of which the record may hold some multiple."""
        basis = forced_basis(self.years, None if warming is None else _complete(warming[:, 0], self.years))
        # Squares of small units would underflow in float32.
        size = np.float32(np.nanmax(np.abs(record[:: 1 + len(record) // 8]), initial=0) or 1)
        guessed = np.zeros((self.grid.size, 1), bool)
        if local is not None and local_stderr is not None:
            guessed = ~(np.isnan(local) & ~np.isnan(record)).any(axis=0)[:, None]
            local, local_stderr = (
                np.where(guessed.T, np.nan_to_num(part), 0) for part in (local, local_stderr)
            )
            record = record - local
            record -= mean_present(record)
        fit = fit_cells(record / size, basis.series)

        # In units of each cell's noise, a desert and a rainforest can inform each other.
        varies = fit.spread > 0
        unit = fit.spread + 0.1 * (np.median(fit.spread[varies]) if varies.any() else 1)
        coefficients, noise = fit.coefficients / unit, fit.noise / unit
        leading_noise = noise / np.sqrt(fit.information.clip(1e-3))
        weight = self.grid.area * fit.information[:, 0] * varies[:, 0]
        mean, spread = self._expected(fit, size, unit)
        mean, spread = np.where(guessed, 0, mean), np.where(guessed, LOCAL_SPREAD * spread, spread)
        length = float(basis.sizes[0])
        mean = mean if hint is None else np.nan_to_num(hint)[:, None] / (unit * size)
        if warming is None or hint is not None:
            amplitude, doubt = _amplitude(
                coefficients[:, :1], leading_noise, length * mean, length * spread, weight
            )
            spread = np.hstack(
                [spread * ((amplitude**2 + doubt**2) ** 0.5 if hint is None else 1), doubt * mean]
            )
            mean = amplitude * mean
        else:
            spread = np.hstack([spread, AMPLITUDE_SPREAD * mean])

        pyramid = levels(self.grid, weight)
        leading = shrink(
            coefficients[:, :1] - length * mean,
            leading_noise,
            spread,
            basis.sizes[:1],
            pyramid,
            LEADING_BELIEF,
        )
        slope = leading.maps + length * mean
        # Where the warming changes much, so may other things.
        spread = MINOR_SIZE * np.hstack([spread, slope / max(length, 1)])
        minor = shrink(coefficients[:, 1:], noise, spread, basis.sizes[1:], pyramid, MINOR_BELIEF)

        maps = np.hstack([slope, minor.maps]) * (unit * varies)
        series, variance = (
            basis.series,
            np.hstack([leading.variance, MINOR_INFLATION * minor.variance]) * unit**2,
        )
        forced, variance = series @ (size * maps.T), series**2 @ variance.T
        if warming is not None:
            error = np.nanvar(warming[:, 1]) * WARMING_FREEDOM / len(record)
            variance += np.float32(error / max(length, 1) ** 2) * maps[:, 0] ** 2
        stderr = np.sqrt(variance, out=variance)
        stderr *= size
        if local is not None and local_stderr is not None:
            return Estimate(forced + local, np.hypot(stderr, local_stderr))
        return Estimate(forced, stderr)

    def _expected(self, fit: BasisFit, size: np.float32, unit: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The change per K (cell, 1), and samples (cell, k) of the departure from it, in `unit`."""
        prior = load_prior(self.model, self.grid, self.quantity)
        if prior is None:
            return np.zeros_like(unit), USUAL_SENSITIVITY * fit.noise / unit
        maps = prior.scaled(fit.spread * size) / (unit * size)
        return maps[:, :1], maps[:, 1:]


def _complete(warming: np.ndarray, years: np.ndarray) -> np.ndarray:
    """Bridge a few missing years. Refuse more, and any at the ends."""
    missing = np.isnan(warming)
    if missing[0] or missing[-1] or missing.mean() > MAX_DRIVER_GAPS:
        raise InputError(
            f"The driver has no data in {missing.sum()} of the record's years, from {years[missing][0]} to "
            f"{years[missing][-1]}. Give one that covers the record, or shorten the record."
        )
    return np.interp(years, years[~missing], warming[~missing])


def _amplitude(
    coefficients: np.ndarray, noise: np.ndarray, pattern: np.ndarray, spread: np.ndarray, weight: np.ndarray
) -> tuple[float, float]:
    """The mean and spread of the multiple of `pattern` that a record holds, which may well be none."""
    reading = weight * pattern[:, 0] / (np.vecdot(noise, noise) + np.vecdot(spread, spread) + 1e-12)
    if not (total := reading @ pattern[:, 0]) > 0:
        return 0.0, 1.0
    found = float(reading @ coefficients[:, 0] / total)
    chance, misfit = (float(np.square(reading @ part / total).sum()) + 1e-12 for part in (noise, spread))
    forced = chance + misfit + UNDRIVEN_SPREAD**2
    log_odds = (found**2 / chance - found**2 / forced + np.log(chance / forced)) / 2
    is_forced = 1 / (1 + UNFORCED_CHANCE / (1 - UNFORCED_CHANCE) * np.exp(-log_odds))
    kept = UNDRIVEN_SPREAD**2 / forced
    variance = is_forced * (kept * (chance + misfit) + (1 - is_forced) * (kept * found) ** 2)
    return float(is_forced * kept * found), float(variance**0.5)
