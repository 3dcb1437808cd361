"""The error model of one record, on plain arrays. Every interval and draw comes from it.

The true forced response is drawn from a mixture of two Gaussians:

- Usually it is the estimate plus an error of the size that the method reported. That error is a product of
  series in time and maps in space.
- Otherwise the method's assumptions are wrong. The truth is then the estimate plus a smooth of what was
  called internal, and its error is the variability that such a smooth lets through.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any, NamedTuple

import numpy as np

from xforced.methods.numerics import spectrum
from xforced.methods.numerics.regression import cell_blocks, mean_present, zero_gaps
from xforced.methods.numerics.smoothing import spline, stiffness


class Calibration(NamedTuple):
    """Fitted to the training ensembles by `recipes/calibrate_uncertainty.py`."""

    decay: float = 0.83
    """The error lies along cosines, whose variance falls as this power of frequency."""
    unison: float = 6.25
    """The odds that the error has one sign everywhere, over those of the internal variability."""
    scale: float = 1.0
    """The first part's spread over the reported error. The second part makes up the rest."""
    period: float = 45.0
    """The smooth halves the amplitude of a wave of this many years."""


CALIBRATED = Calibration()
CLASSICAL = Calibration(decay=2.5, scale=1.0)
"""A fit with no prior errs along its own slow series. The decay is set by hand, for a straight line's."""
DEPARTURE_CHANCE = 0.3
"""That of the second part. A 90% interval then holds any change that the smooth follows 83% of the time."""

# The variance of Student's t with the dozen degrees of freedom that the slow noise is known to.
NOISE_INFLATION = 1.2
PROFILE_ROUNDS = 3
# Spectra and regional errors show in a sample of this many cells.
SAMPLED_CELLS = 1200
# A long record's smooth has at most this many waves, which the slow cosines still resolve.
MAX_WAVES = 30

type Operator = Callable[[np.ndarray], np.ndarray]


class Error[Values](NamedTuple):
    """The mixture of a linear statistic of the forced response."""

    stderr: Values
    """The standard error if the method's assumptions hold."""
    shift: Values
    """If they do not, the mean less the estimate."""
    noise: Values
    """The standard error about that."""


def calibration_of(attrs: Mapping[Any, Any]) -> Calibration:
    """That of a result's or an estimator's method."""
    has_prior = "prior" in attrs or attrs.get("method") in ("unet", "driven")
    return CALIBRATED if has_prior else CLASSICAL


def sampled(cells: np.ndarray) -> np.ndarray:
    """Evenly spread among those given."""
    return cells[np.linspace(0, len(cells) - 1, min(len(cells), SAMPLED_CELLS)).astype(int)]


def cells_with_data(values: np.ndarray) -> np.ndarray:
    complete = ~np.isnan(values[-1])
    return np.flatnonzero(complete if complete.all() else ~np.isnan(values).all(axis=0))


@dataclass(frozen=True, eq=False)
class ErrorModel:
    """What all the places of a record share. Fields are shaped (year, place), with NaN in gaps.

    Attributes:
        modes: Series (year, mode) whose products give the error's covariance in time, on an arbitrary scale.
        spectra: The probability of each of `spectrum.candidates`.
    """

    modes: np.ndarray
    spectra: np.ndarray
    calibration: Calibration = CALIBRATED

    def of_sum(self, weights: np.ndarray, internal: np.ndarray, amplitude: np.ndarray) -> Error[np.ndarray]:
        """The error of each place's weighted sum over the years. Weights are zero in gaps."""
        variances = [
            np.einsum("mp,mp->p", np.square(basis.T @ weights), variance)
            for basis, variance in self._terms(internal, amplitude)
        ]
        shift = np.einsum("tp,tp->p", weights, self.departure(internal))
        return Error(np.sqrt(variances[0]), shift, np.sqrt(variances[1]))

    def of_series(
        self, operator: Operator, baseline: np.ndarray, internal: np.ndarray, amplitude: np.ndarray
    ) -> Error[np.ndarray]:
        """The error of a linear operator's series, less their mean over the `baseline` years with data."""
        error = Error(*(np.empty_like(internal) for _ in Error._fields))
        for places in cell_blocks(*internal.shape):
            part = internal[:, places]
            means = _mean_weights(baseline, part)
            stderr, noise = (
                np.sqrt(_variance_about(operator(basis), variance, means))
                for basis, variance in self._terms(part, amplitude[places])
            )
            shift = operator(self.departure(part))
            shift -= (shift * means).sum(axis=0)
            for whole, values in zip(error, (stderr, shift, noise), strict=True):
                whole[:, places] = np.where(np.isnan(part), np.nan, values)
        return error

    def variability(self, weights: np.ndarray, internal: np.ndarray) -> np.ndarray:
        """The spread that internal variability gives each place's weighted sum over the years."""
        count = len(internal) - 1
        variance = self.sample_weights(count) @ np.square(slow_maps(internal, count), dtype=float)
        along = spectrum.cosines(len(internal), count).T @ weights
        return np.sqrt(np.einsum("kp,kp->p", variance, along**2))

    def departure(self, internal: np.ndarray) -> np.ndarray:
        """The smooth of the internal variability, which may be forced after all."""
        present = ~np.isnan(internal)
        if not present.all():
            # Each year stands in for its missing neighbours.
            years = np.arange(len(internal))
            near = np.exp(-abs(years[:, None] - years).clip(max=60) / 3).astype(np.float32)
            internal = zero_gaps(internal - mean_present(internal))
            internal *= near.sum(axis=1, keepdims=True) / (near @ present).clip(1)
        return self.smoothed(internal)

    def smoothed(self, series: np.ndarray) -> np.ndarray:
        shapes, gain = _smoother(len(self.modes), self.calibration.period)
        return shapes @ (gain * (shapes.T @ series))

    def sample_weights(self, count: int) -> np.ndarray:
        """`spectrum.sample_weights` of this many cosines."""
        spectra = spectrum.candidates(len(self.modes), count)
        return spectrum.sample_weights(self.spectra, spectra, spectra, spectrum.unabsorbed(count))

    @cached_property
    def slow_weights(self) -> np.ndarray:
        return NOISE_INFLATION * self.sample_weights(spectrum.slow_count(len(self.modes)))

    @cached_property
    def noise_series(self) -> np.ndarray:
        """What the smooth lets through of each slow cosine."""
        return self.smoothed(spectrum.cosines(len(self.modes), len(self.slow_weights)))

    @cached_property
    def fast_modes(self) -> np.ndarray:
        """The part of the first error that the smooth cannot mend."""
        return self.modes - self.smoothed(self.modes)

    def _terms(self, internal: np.ndarray, amplitude: np.ndarray) -> list[tuple[np.ndarray, np.ndarray]]:
        """Each part of the mixture as independent series (year, k), and their variance (k, place)."""
        reported = np.broadcast_to(np.square(amplitude, dtype=float), (self.modes.shape[1], len(amplitude)))
        noise = self.slow_weights @ np.square(slow_maps(internal), dtype=float)
        return [
            (self.modes, reported),
            (np.hstack([self.fast_modes, self.noise_series]), np.vstack([reported, noise])),
        ]


def slow_maps(internal: np.ndarray, count: int | None = None) -> np.ndarray:
    """The coefficients (cosine, place) of the slowest cosines, as large in a place with gaps as without."""
    waves = spectrum.cosines(len(internal), count or spectrum.slow_count(len(internal)))
    if not np.isnan(maps := waves.T @ internal).any():
        return maps
    share = (~np.isnan(internal)).mean(axis=0, dtype=np.float32)
    return waves.T @ zero_gaps(internal - mean_present(internal)) / np.sqrt(share.clip(1e-6))


def likely_spectra(internal: np.ndarray) -> np.ndarray:
    """`ErrorModel.spectra`, from a sample of the record's cells."""
    maps = slow_maps(internal)
    return spectrum.posterior(
        maps, spectrum.candidates(len(internal), len(maps)), spectrum.unabsorbed(len(maps))
    )


def time_modes(
    stderr: np.ndarray, in_reference: np.ndarray, area: np.ndarray, calibration: Calibration
) -> np.ndarray:
    """`ErrorModel.modes`, from a sample of cells: cosines, as large each year as the method says."""
    years, count = len(stderr), spectrum.slow_count(len(stderr))
    modes = spectrum.cosines(years, count) * np.arange(1, count + 1) ** (-calibration.decay / 2)
    present = ~np.isnan(stderr)
    weight = area * present.mean(axis=0) ** 4  # complete cells show the course of the error best
    reported, covered = np.square(spectrum.unit_length(zero_gaps(stderr), 0)) @ weight, present @ weight
    if reported.any():
        variance = np.interp(
            range(years), np.flatnonzero(covered), reported[covered > 0] / covered[covered > 0]
        )
        # Scaling each year moves the mean of the reference years, which must stay zero.
        for _ in range(PROFILE_ROUNDS):
            modes = spectrum.unit_length(modes - modes[in_reference].mean(axis=0), 1) * np.sqrt(
                variance[:, None]
            )
    return modes.astype(np.float32)


def unison_share(internal: np.ndarray, area: np.ndarray, calibration: Calibration = CALIBRATED) -> float:
    """The share of the error's variance that has one sign everywhere.

    Land alone varies more in unison than the globe, and more of its error is then that of its mean.
    """
    mean = spectrum.unit_length(slow_maps(internal), 0) @ area / (area.sum() or 1)
    together = min(float(mean @ mean), 1)
    return calibration.unison * together / (calibration.unison * together + 1 - together)


def space_modes(internal: np.ndarray, unison: float) -> np.ndarray:
    """Maps (map, cell) whose products give the error's correlation between cells.

    Most error is slow variability taken for forced change, and shares its teleconnections.
    """
    own = spectrum.unit_length(slow_maps(internal), 0) * (1 - unison) ** 0.5
    return spectrum.unit_length(np.vstack([own, np.full_like(own[:1], unison**0.5 + 1e-3)]), 0)


def amplitudes(modes: np.ndarray, stderr: np.ndarray, in_reference: np.ndarray) -> np.ndarray:
    """The multiple of the modes that gives each cell the mean square of its reported error."""
    reported = np.einsum("tc,tc->c", stderr, stderr, dtype=float)
    implied = np.full(len(reported), np.square(modes - modes[in_reference].mean(axis=0)).sum())
    if (gappy := np.flatnonzero(np.isnan(reported))).size:
        part = stderr[:, gappy]
        unit = _variance_about(modes, np.ones((modes.shape[1], 1)), _mean_weights(in_reference, part))
        reported[gappy] = np.square(zero_gaps(part), dtype=float).sum(axis=0)
        implied[gappy] = np.sum(unit, axis=0, where=~np.isnan(part))
    return np.sqrt(reported / np.where(implied > 1e-6, implied, np.inf)).astype(np.float32)


def rebase_stderr(
    stderr: np.ndarray, in_reference: np.ndarray, area: np.ndarray, attrs: Mapping[str, str]
) -> np.ndarray:
    """Return the standard error of the forced change from a reference period.

    Args:
        stderr: That of the departure from the whole record's mean, shaped (year, cell), with NaN in gaps.
        in_reference: True in the reference years.
        area: The cells' areas.
        attrs: The estimator's.
    """
    if in_reference[~np.isnan(stderr).all(axis=1)].all():
        return stderr
    chosen = sampled(cells_with_data(stderr))
    modes = time_modes(stderr[:, chosen], np.ones_like(in_reference), area[chosen], calibration_of(attrs))
    rebased = np.empty_like(stderr)
    for cells in cell_blocks(*stderr.shape):
        part = stderr[:, cells]
        unit = _variance_about(modes, np.ones((modes.shape[1], 1)), _mean_weights(in_reference, part))
        amplitude = amplitudes(modes, part, np.ones_like(in_reference))
        rebased[:, cells] = np.where(np.isnan(part), np.nan, amplitude * np.sqrt(unit))
    return rebased


def _mean_weights(baseline: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Weights (year, place) of each place's mean over its baseline years. One column serves without gaps."""
    gaps = np.isnan(values)
    weights = baseline[:, None] & ~gaps if gaps.any() else baseline[:, None]
    return weights / weights.sum(axis=0, dtype=np.float32).clip(1)


def _variance_about(basis: np.ndarray, variance: np.ndarray, means: np.ndarray) -> np.ndarray:
    """The variance (year, place) of a sum of independent series, less its mean by the weights `means`."""
    basis = basis.astype(float)
    centre = basis.T @ means
    if centre.shape[1] == 1:
        return np.square(basis - centre.T) @ variance
    spread = np.square(basis) @ variance - 2 * basis @ (variance * centre)
    return (spread + (variance * centre**2).sum(axis=0)).clip(0)


@lru_cache(maxsize=8)
def _smoother(years: int, period: float) -> tuple[np.ndarray, np.ndarray]:
    shapes, ridge = spline(years, stiffness(max(period, years / MAX_WAVES)))
    return shapes.astype(np.float32), (1 / (1 + ridge[:, None])).astype(np.float32)
