"""The one estimator: a Bayesian regression of each cell on series that follow the warming.

Only its prior varies. It is a first guess of the forced response, from the network or from a driver, or else
a learned pattern times the warming, or nothing.
"""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from itertools import repeat
from typing import Any, NamedTuple

import numpy as np

from xforced.errors import InputError
from xforced.fields import Grid, Quantity
from xforced.fields.values.quantity import SURFACE_TEMPERATURE
from xforced.methods.driven.fit import BasisFit, Product, fit_cells
from xforced.methods.driven.global_mean import correction
from xforced.methods.driven.prior import load_prior
from xforced.methods.driven.series import Basis, forced_basis
from xforced.methods.driven.settings import FITTED, Settings
from xforced.methods.driven.shrinkage import Problem, Scaling, shrink
from xforced.methods.numerics.gaps import area_mean
from xforced.methods.numerics.regression import mean_present, zero_gaps
from xforced.methods.protocol import Estimate
from xforced.networks.registry import Reference
lazy from xforced.methods.neural.network_prior import Guess

# Set by hand on the training models' series, as are the rest.
# With no pattern: the change per K to expect, over the standard deviation of slow noise.
USUAL_SENSITIVITY = 0.4
# How far a whole pattern may be too strong or too weak.
AMPLITUDE_SPREAD = 0.2
# With no driver: the chance that the record is not forced at all, and the spread of its amplitude if it is.
UNFORCED_CHANCE, UNDRIVEN_SPREAD = 0.5, 1.2
# The share of the models' spread that is left about a driver's own local warming.
LOCAL_SPREAD = 0.1
# Real series also change in shapes that the basis lacks, so the minor maps' error variance is raised.
MINOR_INFLATION = 1.7
# The network's error variance already holds most of what the regression after it would add.
SHARE_BESIDE_NETWORK = 0.2
# The forced global mean errs about as much as a fit of this many series would.
WARMING_FREEDOM = 10
MAX_DRIVER_GAPS = 0.1

type Network = Callable[[np.ndarray], Iterator[Guess | None]]


class Prior(NamedTuple):
    """What is expected of one record, beside the pattern."""

    forced: Product
    """A first guess, with no series if there is none."""
    variance: Product
    """The error variance of that guess."""
    share: np.ndarray
    """The share of the models' spread that the guess leaves in each cell, and NaN where it has none."""
    minor: float
    """The spread of the minor series' maps, relative to the leading one's."""
    warming: np.ndarray | None
    """The forced global mean in K, if it is known."""


@dataclass(frozen=True, eq=False)
class Driven:
    """Holds only references to its models, which each process loads once.

    Attributes:
        network: Gives the first guess, if there is one.
        is_kriged: Whether a temperature's area mean is averaged with the kriged one.
    """

    years: np.ndarray
    grid: Grid
    quantity: Quantity
    pattern: Reference | None
    attrs: Mapping[str, str] = field(default_factory=dict)
    network: Network | None = None
    is_kriged: bool = False
    settings: Settings = FITTED

    def __call__(self, records: np.ndarray, **companions: np.ndarray) -> Estimate:
        estimates = Estimate(np.empty_like(records), np.empty_like(records))
        guesses = self.network(records) if self.network else repeat(None, len(records))
        for row, guess in enumerate(guesses):
            own = {name: values[row] for name, values in companions.items()}
            self._estimate(records[row], Estimate(estimates.forced[row], estimates.stderr[row]), guess, **own)
        return estimates

    def estimate(self, record: np.ndarray, warming: np.ndarray | None = None) -> Estimate:
        """That of one record (year, cell)."""
        companions = {} if warming is None else {"warming": warming[None]}
        return Estimate(*(part[0] for part in self(record[None], **companions)))

    def _estimate(
        self,
        record: np.ndarray,
        out: Estimate,
        guess: Guess | None,
        warming: np.ndarray | None = None,
        local: np.ndarray | None = None,
        local_stderr: np.ndarray | None = None,
    ) -> None:
        prior = self._pattern_prior(warming) if guess is None else self._network_prior(guess)
        if local is not None:
            # A driver's response is a first guess too, but one that is not in factors.
            guessed = ~(np.isnan(local) & ~np.isnan(record)).any(axis=0)
            local, prior = (
                np.where(guessed, zero_gaps(local), 0),
                prior._replace(share=np.where(guessed, LOCAL_SPREAD, np.nan)),
            )
            record = record - local
            record -= mean_present(record)

        basis = forced_basis(self.years, prior.warming, self.settings)
        # Squares of small units would underflow in float32.
        size = np.float32(np.nanmax(np.abs(record[:: 1 + len(record) // 8]), initial=0) or 1)
        fit = fit_cells(record, prior.forced, basis.series, size)
        maps, errors = self._posterior(fit, basis, size, prior)

        forced = prior.forced.plus(basis.series, size * maps)
        if guess is not None:
            errors[:, np.isfinite(prior.share)] *= SHARE_BESIDE_NETWORK
        variance = Product(prior.variance.series, prior.variance.maps / size**2).plus(basis.series**2, errors)
        if warming is not None:
            error = np.nanvar(warming[:, 1]) * WARMING_FREEDOM / len(record) / max(basis.sizes[0], 1) ** 2
            variance = variance.plus(np.full(len(record), error), maps[0] ** 2)
        if self.is_kriged and (per_kelvin := self._usual_warming(cells := fit.spread[0] > 0)):
            area = (self.grid.area * cells).astype(np.float32)
            own = forced.series @ (forced.maps @ area) / area.sum()
            mean = area_mean(record, self.grid.area) if guess is None else guess.mean
            change, swing = correction(self.years, mean / per_kelvin, own / per_kelvin)
            share = self.settings.kriging_share if guess is None else self.settings.network_kriging
            pattern = self._pattern()[0] * cells
            forced, variance = (
                forced.plus(share * change, pattern),
                variance.plus(swing, (pattern / size) ** 2),
            )

        np.matmul(*forced, out=out.forced)
        stderr = np.matmul(*variance, out=out.stderr)
        np.multiply(np.sqrt(stderr.clip(0, out=stderr), out=stderr), size, out=stderr)
        if local is not None and local_stderr is not None:
            np.add(out.forced, local, out=out.forced)
            np.hypot(stderr, np.where(guessed, zero_gaps(local_stderr), 0), out=stderr)

    def _pattern_prior(self, warming: np.ndarray | None) -> Prior:
        nothing = Product(
            np.zeros((len(self.years), 0), np.float32), np.zeros((0, self.grid.size), np.float32)
        )
        is_temperature = self.quantity.name == SURFACE_TEMPERATURE
        minor = self.settings.minor_spread if is_temperature else self.settings.other_minor
        course = None if warming is None else _complete(warming[:, 0], self.years)
        return Prior(nothing, nothing, np.full(self.grid.size, np.nan), minor, course)

    def _network_prior(self, guess: Guess) -> Prior:
        guessed = ~np.isnan(guess.forced.maps[0])
        forced, variance = (
            Product(series, zero_gaps(maps)) for series, maps in (guess.forced, guess.variance)
        )
        share = np.where(guessed, self.settings.network_spread, np.nan)
        per_kelvin = self._usual_warming(guessed)
        warming = None if per_kelvin is None else guess.forced_mean / per_kelvin
        return Prior(forced, variance, share, self.settings.network_minor, warming)

    def _pattern(self) -> Any:
        return load_prior(self.pattern, self.grid, self.quantity)

    def _usual_warming(self, cells: np.ndarray) -> float | None:
        """A temperature's mean change over these cells, per K of global warming."""
        area = self.grid.area * cells
        if self.quantity.name != SURFACE_TEMPERATURE or not area.any():
            return None
        return float(self._pattern()[0] @ area / area.sum())

    def _posterior(
        self, fit: BasisFit, basis: Basis, size: np.float32, prior: Prior
    ) -> tuple[np.ndarray, np.ndarray]:
        """The maps (series, cell) to add to the first guess, and their error variance, over `size`."""
        # In units of each cell's noise, a desert and a rainforest can inform each other.
        varies = fit.spread > 0
        unit = fit.spread + 0.1 * (np.median(fit.spread[varies]) if varies.any() else 1)
        departures, noise = fit.coefficients / unit, fit.noise / unit
        weight, length = self.grid.area * fit.information[0] * varies[0], float(basis.sizes[0])

        pattern = self._pattern()
        if pattern is None:
            mean, spread = np.zeros_like(unit), USUAL_SENSITIVITY * noise
        else:
            mean, spread = np.split(pattern / (unit * size), [1])
        mean *= np.isnan(prior.share)
        spread *= np.nan_to_num(prior.share, nan=1)
        amplitude, amplitude_spread = 1.0, AMPLITUDE_SPREAD
        if prior.warming is None:
            leading_noise = noise / np.sqrt(fit.information.clip(1e-3))
            amplitude, amplitude_spread = _amplitude(
                departures[0], leading_noise, length * mean[0], length * spread, weight
            )
            spread *= np.hypot(amplitude, amplitude_spread)
        spread, mean = np.vstack([spread, amplitude_spread * mean]), amplitude * mean
        departures[0] -= length * mean[0]

        sizes = np.append(basis.sizes[:1], prior.minor * basis.sizes[1:])[:, None]
        scaling = Scaling(sizes, fit.redness, fit.information)
        maps, variance = shrink(
            Problem(departures, noise, spread, mean), scaling, self.grid, weight, self.settings
        )
        maps[0] += length * mean[0]
        variance[1:] *= MINOR_INFLATION
        return maps * (unit * varies), variance * fit.inflation * unit**2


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
    weights = weight * pattern / ((noise**2).sum(axis=0) + (spread**2).sum(axis=0) + 1e-12)
    if not (total := weights @ pattern) > 0:
        return 0.0, 1.0
    found = float(weights @ coefficients / total)
    noise_variance, misfit = (
        float(np.square(part @ weights / total).sum()) + 1e-12 for part in (noise, spread)
    )
    forced = noise_variance + misfit + UNDRIVEN_SPREAD**2
    log_odds = (found**2 / noise_variance - found**2 / forced + np.log(noise_variance / forced)) / 2
    is_forced = 1 / (1 + UNFORCED_CHANCE / (1 - UNFORCED_CHANCE) * np.exp(-log_odds))
    gain = UNDRIVEN_SPREAD**2 / forced
    variance = is_forced * (gain * (noise_variance + misfit) + (1 - is_forced) * (gain * found) ** 2)
    return float(is_forced * gain * found), float(variance**0.5)
