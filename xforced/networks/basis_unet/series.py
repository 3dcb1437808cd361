"""The time series that the forced response is built from."""

import math
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import max_pool1d, normalize, silu

from xforced.networks.basis_unet.first_guess import (
    COVARIATES,
    SHAPES,
    SPLINE_PENALTY,
    VOLCANIC,
    YEAR_FEATURES,
    FirstGuess,
    Smoothed,
    centred,
    penalised,
    rms,
    smooth,
)
from xforced.networks.basis_unet.layers import TINY, TimeConv, cosines, solve_positive, zeroed

# Scenario years have no eruptions, so their series are smoothed with this penalty. The exception is around
# two years running in which the global mean strays by this many times its noise.
SCENARIO_PENALTY, ERUPTION_NOISES = 1000.0, 3.2
ERUPTION_YEARS = 13
# Learned corrections are scaled down, the first in units of the global mean's noise, so that training starts
# near the classical fit. The last is the global mean's standard error before training, in those units.
MAIN_SCALE, BLEND_SCALE, PRIOR_SCALE, FIRST_ERROR = 0.1, 0.2, 0.3, 0.2


class Series(NamedTuple):
    """The first two of both `basis` and `prior` follow the slow and the natural part of the global mean."""

    basis: Tensor
    """Orthonormal series (record, series, year) that the record is regressed on."""
    prior: Tensor
    """The amplitude of each of the prior's maps, (record, map, year)."""
    variance: Tensor
    """Error variance of the global mean, (record, year)."""
    context: Tensor
    """A summary of the record, (record, width)."""


class YearBlock(nn.Module):
    """A dilated convolution in time that also sees the whole record's mean."""

    def __init__(self, width: int, dilation: int) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(width)
        self.time = TimeConv(width, 3, dilation)
        self.whole = nn.Linear(width, width)
        self.mix = nn.Linear(width, width)

    def forward(self, features: Tensor) -> Tensor:
        normed = self.norm(features)
        return features + self.mix(silu(self.time(normed) + self.whole(normed.mean(1, keepdim=True))))


def year_net(inputs: int, width: int, dilations: tuple[int, ...]) -> nn.Sequential:
    blocks = (YearBlock(width, dilation) for dilation in dilations)
    return nn.Sequential(nn.Linear(inputs, width), *blocks, nn.LayerNorm(width))


class SeriesHead(nn.Module):
    """Cleans the global mean of internal variability, smooths it, and adds the minor series."""

    def __init__(self, inputs: int, width: int, series: int, priors: int) -> None:
        super().__init__()
        self.sizes, self.waves = [2, series - 2, priors - 2], series + 2
        self.before = year_net(inputs + YEAR_FEATURES, width, (1, 2, 4, 8))
        self.tune_years = zeroed(nn.Linear(width, 3))
        self.tune_record = zeroed(nn.Linear(width, 2 * COVARIATES + 1))
        self.log_ridge = nn.Parameter(torch.where(torch.arange(COVARIATES) == VOLCANIC, -0.5, 3.0))
        self.after = year_net(width + 3 + COVARIATES, width, (1, 3, 9, 1))
        self.correct = zeroed(nn.Linear(width, sum(self.sizes)))
        self.blend = zeroed(nn.Linear(width, sum(self.sizes) * (self.waves + SHAPES + 2)))
        self.log_error = zeroed(nn.Linear(width, 1))

    def forward(self, guess: FirstGuess, summary: Tensor, in_scenario: Tensor | None) -> Series:
        hidden = self.before(torch.cat([summary, guess.by_year], 2))
        fit, cleaned = self._smooth(guess, hidden)
        length, noise, natural = hidden.shape[1], guess.noise, fit.natural
        slow = fit.total - natural
        size = rms(slow)
        slow_shape = slow / (size + 0.3 * noise)
        news = [((cleaned - fit.total) * guess.weight / noise).asinh(), slow_shape, (natural / noise).asinh()]
        coefficients = fit.coefficients.asinh()[:, None].expand(-1, length, -1)
        hidden = self.after(torch.cat([hidden, torch.stack(news, 2), coefficients], 2))
        context = hidden.mean(1)

        waves = cosines(self.waves, length, hidden.device).T * math.sqrt(length)
        own = torch.stack([slow_shape, slow_shape.square()], 2)
        shapes = torch.cat([waves.expand(len(hidden), -1, -1), guess.shapes, own], 2)
        blended = shapes @ self.blend(context).unflatten(1, (shapes.shape[2], -1))
        learned = centred(self.correct(hidden) + BLEND_SCALE * blended)
        fitted = torch.stack([slow, natural], 2)
        if in_scenario is not None and in_scenario.any():
            calmed = _without_phantoms(torch.cat([fitted, learned], 2), guess, in_scenario)
            fitted, learned = calmed[..., :2], calmed[..., 2:]
        main, minor, prior = learned.split(self.sizes, 2)

        main = fitted + MAIN_SCALE * noise[..., None] * main
        # A trace of a cosine keeps each direction defined in a record with no warming or no volcanoes.
        traces = 0.01 * noise[..., None] * torch.stack([waves[:, 0], waves[:, -1]], 1)
        basis = orthonormal(torch.cat([main + traces, minor + waves[:, 1 : 1 + self.sizes[1]]], 2).mT)
        prior = torch.cat([main, PRIOR_SCALE * (noise + 0.1 * size)[..., None] * prior], 2)
        error = FIRST_ERROR * noise * self.log_error(hidden)[..., 0].clamp(-8, 8).exp()
        return Series(basis, prior.mT, error.square(), context)

    def _smooth(self, guess: FirstGuess, hidden: Tensor) -> tuple[Smoothed, Tensor]:
        """Smooth the global mean again, now with the network's weights, stiffness and priors."""
        internal, log_weight, log_bend = self.tune_years(hidden).unbind(2)
        tuning = self.tune_record(hidden.mean(1))
        expected, log_ridge, log_stiffness = tuning.split([COVARIATES, COVARIATES, 1], 1)
        cleaned, expected = guess.global_mean - guess.noise * internal, 0.3 * expected
        # The bounds keep the equations solvable whatever the network says.
        fit = smooth(
            cleaned - (guess.covariates * expected[:, None]).sum(2),
            guess.weight * log_weight.tanh().exp(),
            SPLINE_PENALTY * (log_bend + 2 * log_stiffness).clamp(-9, 12).exp(),
            guess.covariates,
            guess.noise.square() * (2 * self.log_ridge + log_ridge).clamp(-12, 14).exp(),
        )
        return fit._replace(coefficients=fit.coefficients + expected), cleaned


def _without_phantoms(series: Tensor, guess: FirstGuess, in_scenario: Tensor) -> Tensor:
    """Smooth series (record, year, k) in scenario years, where a cold spell could pass for an eruption."""
    stiffness = SCENARIO_PENALTY * in_scenario.float()
    roughness = penalised(torch.ones_like(stiffness), stiffness)
    fast = series - solve_positive(roughness, series.double()).float()
    stray = (guess.misfit + guess.misfit.roll(1, 1)).abs() / (2 * guess.noise)
    stray = max_pool1d(stray[:, None], ERUPTION_YEARS, 1, ERUPTION_YEARS // 2).mT
    return centred(series - fast * (10 * (ERUPTION_NOISES - stray)).sigmoid())


def orthonormal(series: Tensor) -> Tensor:
    """Gram-Schmidt over (record, series, year), which keeps the order and the signs."""
    unit = normalize(series, dim=2).double()
    gram = unit @ unit.mT + TINY * torch.eye(unit.shape[1], device=unit.device)
    return torch.linalg.solve_triangular(torch.linalg.cholesky_ex(gram).L, unit, upper=False).float()
