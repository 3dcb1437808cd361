"""The map that goes with each time series: the record's own regression, weighed against a learned prior."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from xforced.networks.basis_unet.cells import NOISE_FEATURES, describe_noise, fit_cells
from xforced.networks.basis_unet.conflicts import CONFLICT_FEATURES, Conflicts
from xforced.networks.basis_unet.kriging import Kriging
from xforced.networks.basis_unet.layers import COLUMNS, ROWS, TINY, asinh, cell_area
from xforced.networks.basis_unet.plane import MapNet
from xforced.networks.basis_unet.series import Series

POSITION_MAPS, CARRIED_MAPS = 12, 12
# Adam moves every weight at one pace, and maps that start from nothing have far to go.
MAP_GAIN = 3
# How far the estimate may lie from the plain regression, in standard errors of that regression.
MAX_NOISE_UNITS = 8
# Gates are scaled down, so that a step of training moves an estimate by little.
GATE_SCALE = 0.3
# A record that covers only slowly warming cells must not blow the pattern up by more than its inverse.
LEAST_MEAN_WARMING = 0.3
# Each cell's noise is raised by this share of the typical cell's, so that a quiet one cannot dominate.
NOISE_FLOOR = 0.1
# The forced departure from the prior to expect, as shares of the typical noise and of the leading map.
LEADING_DEPARTURE, MINOR_DEPARTURE = (1.0, 0.2), (0.5, 0.02)
# Bounds on learned logarithms, which keep single precision from overflowing early in training.
MAX_LOG_SPREAD, MAX_LOG_VARIANCE = 5, 14
# Where noise is under this share of the signal, the prior outside the basis fades out.
NOISELESS = 0.01


class Maps(NamedTuple):
    """Each is shaped (record, k, cell)."""

    of_basis: Tensor
    of_prior: Tensor
    variance: Tensor
    """The error variance of each of `of_basis`, then of what no series describes."""
    basis_mean: Tensor


class MapHead(nn.Module):
    """Outputs gates between maps that come from the record and from the prior, never the field itself."""

    def __init__(self, series: int, priors: int, widths: list[int], context: int, guarded: bool) -> None:
        super().__init__()
        self.area = nn.Buffer(cell_area(ROWS).flatten(), persistent=False)
        self.leading_prior = nn.Parameter(torch.ones(2, ROWS * COLUMNS))
        self.minor_prior = nn.Parameter(0.05 * torch.randn(priors - 2, ROWS * COLUMNS))
        self.position = nn.Parameter(0.1 * torch.randn(POSITION_MAPS, ROWS * COLUMNS))
        static = NOISE_FEATURES + POSITION_MAPS + 2 * series + 2
        self.conflicts = Conflicts(series) if guarded else None
        shown, tolerances = (CONFLICT_FEATURES, series) if guarded else (0, 0)
        # Gates on three candidates, the kriging's four spreads, and features for the second U-Net.
        self.first_outputs = [3 * series, 4, CARRIED_MAPS]
        # Gates on six candidates and on the prior, error variances, and tolerances of conflict.
        self.second_outputs = [6 * series, 1, series + 1, tolerances]
        self.first = MapNet(static + shown, sum(self.first_outputs), widths[:-1], context)
        self.kriging = Kriging()
        later = CARRIED_MAPS + 3 * series + 2 * shown
        self.second = MapNet(static + later, sum(self.second_outputs), widths, context)

    @torch.no_grad()
    def set_prior(self, maps: Tensor) -> None:
        """Start the prior from a warming pattern, a volcanic one, and others of about unit size."""
        minor = maps[2 : 2 + len(self.minor_prior)]
        self.leading_prior[:], self.minor_prior[: len(minor)] = maps[:2], minor / MAP_GAIN

    def forward(self, values: Tensor, mask: Tensor, series: Series) -> Maps:
        fit = fit_cells(values, mask, series.basis)
        share = mask.mean(1, keepdim=True)
        area = share * self.area / (share @ self.area).clamp_min(TINY)[..., None]

        def size(maps: Tensor) -> Tensor:
            return ((maps.detach().square() * area).sum(2, keepdim=True) + TINY**2).sqrt()

        # The leading maps average one over the cells that made the global mean.
        leading = self.leading_prior / (self.leading_prior * area).sum(2, keepdim=True).clamp_min(
            LEAST_MEAN_WARMING
        )
        prior_maps = torch.cat([leading, MAP_GAIN * self.minor_prior.expand(len(values), -1, -1)], 1)
        prior = series.basis @ series.prior.mT @ prior_maps
        departure = fit.departure(prior)
        noise = describe_noise(values, mask, series.basis, prior + departure, fit, area)
        typical, signal = size(noise.spread), size(prior[:, :1])
        unit = noise.spread + NOISE_FLOOR * typical
        expected, minor = (a * typical + b * signal for a, b in (LEADING_DEPARTURE, MINOR_DEPARTURE))

        def standard(maps: Tensor) -> Tensor:
            return asinh(maps / unit)

        position = MAP_GAIN * self.position.expand(len(values), -1, -1)
        static = [noise.features, position, standard(prior), standard(departure)]
        static += [leading[:, :1] - 1, (departure[:, :1] / expected).asinh()]
        weight = share / fit.inverse[:, :1, 0]
        patches = self.conflicts.patches(noise.slow, unit, weight) if self.conflicts else None
        shown = [patches.features(departure)] if patches else []
        gates, log_spreads, carried = self.first(static + shown, series.context).split(self.first_outputs, 1)
        # With every gate at zero, the leading map is the plain regression and the others are the prior's.
        first = torch.cat([prior[:, :1] + departure[:, :1], prior[:, 1:]], 1)
        first = first + gated(gates, [prior, departure, prior * noise.features[:, :1]])

        spreads = torch.cat([expected, minor], 1)
        log_spreads = log_spreads.clamp(-MAX_LOG_SPREAD, MAX_LOG_SPREAD)
        forced, internal = self.kriging(departure, weight, noise.modes, spreads, log_spreads)
        left = fit.departure(first)
        inputs = [*static, carried, standard(forced), standard(internal), standard(left), *shown]
        inputs += [patches.features(internal)] if patches else []
        outputs = self.second(inputs, series.context)
        gates, prior_gate, log_variance, log_tolerance = outputs.split(self.second_outputs, 1)
        own_pattern = (first[:, :1] * typical / (typical + expected)).expand_as(prior)
        maps = first + gated(gates, [prior, departure, forced, internal, left, own_pattern])

        # Whatever the gates say, the estimate stays within what noise could have put into the regression.
        regression = prior + departure
        reach = MAX_NOISE_UNITS * unit * fit.inverse.diagonal(dim1=1, dim2=2).mT.sqrt()
        maps = regression + reach * ((maps - regression) / reach).tanh()
        prior_gate = (1 + GATE_SCALE * prior_gate) * unit / unit.hypot(NOISELESS * signal)
        variance = unit.square() * (2 * log_variance - 1).clamp(-MAX_LOG_VARIANCE, MAX_LOG_VARIANCE).exp()
        if self.conflicts and patches:
            released, doubt = self.conflicts.release(patches, regression - maps, log_tolerance)
            maps, variance = maps + released, torch.cat([variance[:, :-1] + doubt, variance[:, -1:]], 1)
        return Maps(maps, prior_maps * prior_gate, variance, fit.basis_mean)


def gated(gates: Tensor, candidates: list[Tensor]) -> Tensor:
    return GATE_SCALE * (gates.unflatten(1, (len(candidates), -1)) * torch.stack(candidates, 1)).sum(1)
