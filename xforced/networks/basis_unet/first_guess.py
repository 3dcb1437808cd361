"""The classical estimate that the network starts from: a regression on the smoothed global mean."""

import math
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from xforced import forcing
from xforced.networks.basis_unet.anomalies import Anomalies
from xforced.networks.basis_unet.layers import ROWS, TINY, cell_area, pad_years, solve_positive

# The spline halves a wave of about 46 years.
SPLINE_PENALTY, TIED_STIFFENING = 3000.0, 100
# Ridges that leave a covariate's coefficient free, nearly so, and at zero.
FREE, LOOSE, SHUT = 0.003, 0.01, 1e4
TABLE_YEARS = np.arange(1750, 2250)
# Bells about these years let the network learn what is particular to an era.
ERA_CENTRES = range(1860, 2101, 20)
# Covariates are the forcing agents, then two approaches to equilibrium after a sudden change in year one.
SETTLING_YEARS = (3.0, 15.0)
COVARIATES = len(forcing.AGENTS) + len(SETTLING_YEARS)
NATURAL = slice(len(forcing.HUMAN_AGENTS), len(forcing.AGENTS))
VOLCANIC = forcing.AGENTS.index("volcanic")
SHAPES = COVARIATES + len(ERA_CENTRES)
YEAR_FEATURES = SHAPES + 2 * COVARIATES + 14


class Smoothed(NamedTuple):
    """A global mean as a spline (record, year) plus covariates (record, year, k) times coefficients."""

    spline: Tensor
    covariates: Tensor
    coefficients: Tensor

    @property
    def total(self) -> Tensor:
        return self.spline + (self.covariates * self.coefficients[:, None]).sum(2)

    @property
    def natural(self) -> Tensor:
        return (self.covariates * self.coefficients[:, None])[..., NATURAL].sum(2)


class FirstGuess(NamedTuple):
    """What the record shows before any network has read it."""

    global_mean: Tensor
    weight: Tensor
    """Each year's coverage, relative to the best year's."""
    noise: Tensor
    """The global mean's internal spread, (record, 1)."""
    misfit: Tensor
    """The global mean less its smooth fit, and less where few cells have data."""
    covariates: Tensor
    shapes: Tensor
    """Functions of the date from which series can be built, (record, year, SHAPES)."""
    by_year: Tensor
    by_cell: Tensor
    residual: Tensor
    """What the first guess leaves, in units of each cell's spread."""


def centred(series: Tensor) -> Tensor:
    return series - series.mean(1, keepdim=True)


def rms(series: Tensor) -> Tensor:
    return (series.square().mean(1, keepdim=True) + TINY**2).sqrt()


def penalised(weight: Tensor, stiffness: Tensor) -> Tensor:
    """The normal equations (record, year, year) of a smoothing spline. Both arguments may vary by year."""
    bend = stiffness[:, 1:-1].double()
    diagonal = weight + TINY + pad_years(bend, 0, 2) + 4 * pad_years(bend, 1, 1) + pad_years(bend, 2, 0)
    beside = -2 * (pad_years(bend, 0, 1) + pad_years(bend, 1, 0))
    upper = beside.diag_embed(1) + bend.diag_embed(2)
    return diagonal.diag_embed() + upper + upper.mT


def smooth(index: Tensor, weight: Tensor, stiffness: Tensor, covariates: Tensor, ridge: Tensor) -> Smoothed:
    """Fit a smoothing spline and the covariates together."""
    index, weight, design = index.double(), weight.double(), covariates.double()
    cross = weight[..., None] * design
    top = torch.cat([penalised(weight, stiffness), cross], 2)
    bottom = torch.cat([cross.mT, design.mT @ cross + (ridge.double() + TINY).diag_embed()], 2)
    right = torch.cat([(weight * index)[..., None], cross.mT @ index[..., None]], 1)
    solution = solve_positive(torch.cat([top, bottom], 1), right)[..., 0].float()
    return Smoothed(centred(solution[:, :-COVARIATES]), covariates, solution[:, -COVARIATES:])


class FirstGuesser(nn.Module):
    """Has nothing to learn. Its forcing table is saved with the weights, which depend on it."""

    def __init__(self) -> None:
        super().__init__()
        known = TABLE_YEARS <= forcing.LAST_YEAR
        self.table = nn.Buffer(torch.tensor(np.column_stack([forcing.responses(TABLE_YEARS), known])).float())
        self.area = nn.Buffer(cell_area(ROWS).flatten(), persistent=False)
        self.eras = nn.Buffer(torch.tensor(ERA_CENTRES).float(), persistent=False)
        self.settling = nn.Buffer(torch.tensor(SETTLING_YEARS), persistent=False)
        self.volcanoes_only = nn.Buffer(
            torch.where(torch.arange(COVARIATES) == VOLCANIC, FREE, SHUT), persistent=False
        )

    @property
    def last_known_year(self) -> Tensor:
        """That of its own table, which may be older than the package's."""
        return int(TABLE_YEARS[0]) + self.table[:, -1].count_nonzero() - 1

    @torch.no_grad()
    def forward(self, record: Anomalies, years: Tensor) -> FirstGuess:
        values, mask, count = record
        coverage, index, spread = mask @ self.area, record.mean(self.area[None, None]), self._spread(record)
        weight = coverage / coverage.amax(1, keepdim=True).clamp_min(TINY)

        length = index.shape[1]
        steps = torch.arange(length, device=index.device).float().expand_as(index)
        rows = years - int(TABLE_YEARS[0])
        table = self.table[rows.clamp(0, len(TABLE_YEARS) - 1)]
        covariates = centred(torch.cat([table[..., :-1], -(-steps[..., None] / self.settling).exp()], 2))
        eras = (-((years[..., None] - self.eras) / 20).square().clamp_max(20)).exp()
        shapes = torch.cat([covariates / (rms(covariates) + 0.03), eras], 2)

        # One fit allows for the volcanoes alone; the other expects the forcing agents to explain nearly all.
        stiffness, ridge = torch.full_like(index, SPLINE_PENALTY), self.volcanoes_only.expand(len(index), -1)
        free = smooth(index, weight, stiffness, covariates, ridge)
        tied = smooth(index, weight, TIED_STIFFENING * stiffness, covariates, torch.full_like(ridge, LOOSE))
        total = weight.sum(1, keepdim=True).clamp_min(1)[..., None]
        misfits = torch.stack([index - free.total, index - tied.total], 2)
        misfits = (misfits - weight[:, None] @ misfits / total) * weight[..., None].sqrt()
        noise = (misfits.square().sum(1, keepdim=True) / total).amin(2).sqrt() + 0.01 * spread

        # Offsets and divisors from here on only bring each feature to about unit size.
        size = rms(free.spline)
        by_record = [(size / noise).asinh() / 2, (noise / spread).log() + 1, spread.log() + 1]
        by_record += [
            torch.full_like(size, math.log(length / 80)),
            free.coefficients.asinh(),
            tied.coefficients.asinh(),
        ]
        by_year = [free.spline / (size + noise), (free.natural / noise).asinh(), table[..., -1] * (rows >= 0)]
        by_year += [weight, coverage, 2 * steps / length - 1]
        by_year += [(-(distance / 6).clamp_max(20)).exp() for distance in (steps, steps.flip(1))]
        features = [torch.stack(by_year, 2), (misfits / noise[..., None]).asinh(), shapes]
        features.append(torch.cat(by_record, 1)[:, None].expand(-1, length, -1))

        warming = free.total[..., None]
        signal = record.centre(warming)
        prior = noise[..., None].square()
        slope = (warming.mT @ values + prior) / ((warming.mT @ signal).clamp_min(0) + prior)
        residual = values - signal * slope
        local = (residual.square().sum(1, keepdim=True) / count).sqrt() + 0.1 * spread[..., None]
        by_cell = torch.cat([(local / spread[..., None]).log(), (slope - 1).asinh()], 1).mT
        misfit, yearly = misfits[..., 0], torch.cat(features, 2)
        return FirstGuess(index, weight, noise, misfit, covariates, shapes, yearly, by_cell, residual / local)

    def _spread(self, record: Anomalies) -> Tensor:
        """The typical size of a cell's year-to-year variability, (record, 1)."""

        def mean(sums: Tensor, counts: Tensor) -> Tensor:
            return sums @ self.area / (counts @ self.area).clamp_min(TINY)

        variance, pairs = record.fast_variance()
        changes = mean(variance * pairs, pairs)
        level = mean(record.values.square().sum(1, keepdim=True), record.mask.sum(1, keepdim=True))
        # A record with every other year missing has no changes to measure.
        return (torch.where(changes > 0, changes, level) + 1e-4 * level).sqrt() + 10 * TINY
