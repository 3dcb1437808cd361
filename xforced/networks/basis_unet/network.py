"""The default network: a 3D U-Net with a basis head.

It outputs a few time series and takes their maps from the record, so that it cannot pull an unfamiliar model
toward the patterns it was trained on. docs/method.md explains each step.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from xforced.errors import InputError
from xforced.networks.basis_unet.anomalies import Anomalies
from xforced.networks.basis_unet.first_guess import YEAR_FEATURES, FirstGuesser
from xforced.networks.basis_unet.layers import COLUMNS, DEGREES, ROWS, TINY
from xforced.networks.basis_unet.maps import MapHead, Maps
from xforced.networks.basis_unet.own_changes import Changes, find_changes
from xforced.networks.basis_unet.relative import lost_mean
from xforced.networks.basis_unet.series import Series, SeriesHead, orthonormal
from xforced.networks.basis_unet.volume import VolumeNet


class Product(NamedTuple):
    """A field as series (..., k, year) times maps (..., k, cell)."""

    series: Tensor
    maps: Tensor

    def field(self) -> Tensor:
        return (self.series.mT @ self.maps).unflatten(-1, (ROWS, COLUMNS))


class Factors(NamedTuple):
    """The network's output, kept in factors so that it is cheap to move to a finer grid."""

    regressed: Product
    """The part along the orthonormal basis, which the record informs."""
    remainder: Product
    """The part of the prior that lies outside the basis."""
    variance: Product

    @property
    def forced(self) -> Tensor:
        """The forced response, with zero mean over all years."""
        return self.regressed.field() + self.remainder.field()

    @property
    def stderr(self) -> Tensor:
        """Its error once centred on the years that each cell has."""
        return self.variance.field().clamp_min(TINY**2).sqrt()


class BasisUNet(nn.Module):
    """Maps anomalies (record, year, 36, 72), with NaN in gaps, and their years to the forced response.

    Args:
        series: How many time series the record is regressed on.
        priors: How many maps the learned prior has.
        volume_widths: Channels at each level of the 3D U-Net.
        year_width: Channels of the networks along time.
        map_widths: Channels at each level of the 2D U-Nets.
        guarded: Whether the record can overrule the prior: in regions where the two conflict, in changes
            that do not follow global warming, and in scenario years.
    """

    degrees = DEGREES

    def __init__(
        self,
        series: int = 8,
        priors: int = 16,
        volume_widths: Sequence[int] = (16, 32, 48),
        year_width: int = 64,
        map_widths: Sequence[int] = (48, 64, 96),
        guarded: bool = False,
    ) -> None:
        super().__init__()
        if not (
            2 <= series <= 24 and priors >= 2 and 1 <= len(volume_widths) <= 3 and 2 <= len(map_widths) <= 3
        ):
            raise InputError(
                "The network takes 2 to 24 series, 2 or more priors, 1 to 3 volume_widths "
                "and 2 or 3 map_widths."
            )
        self.config: dict[str, Any] = {
            "series": series,
            "priors": priors,
            "volume_widths": list(volume_widths),
            "year_width": year_width,
            "map_widths": list(map_widths),
        }
        # Checkpoints are found by their configuration, and those of unguarded networks lack the key.
        self.config |= {"guarded": True} if guarded else {}
        self.first_guess = FirstGuesser()
        self.volume = VolumeNet(list(volume_widths), 2, YEAR_FEATURES)
        self.series_head = SeriesHead(volume_widths[0], year_width, series, priors)
        self.map_head = MapHead(series, priors, list(map_widths), year_width, guarded)

    def forward(self, record: Tensor, years: Tensor) -> Factors:
        with torch.autocast(record.device.type, enabled=False):
            anomalies = Anomalies.of(record.detach().flatten(2))
            if self.map_head.conflicts is None:
                return self._factors(anomalies, years, in_scenario=None)
            lost = lost_mean(anomalies, self.map_head.leading_prior[0], self.map_head.area)
            if lost is not None:
                anomalies = anomalies.plus(lost.series)
            changes = find_changes(anomalies, self.map_head.conflicts)
            if changes is not None:
                anomalies = anomalies.plus(-changes.series.mT @ changes.maps)
            factors = self._factors(anomalies, years, in_scenario=years > self.first_guess.last_known_year)
            if changes is not None:
                factors = _with_changes(factors, changes)
            if lost is not None:
                regressed, remainder = (Product(series, lost.remove(maps)) for series, maps in factors[:2])
                factors = Factors(regressed, remainder, factors.variance)
            return factors

    def _factors(self, record: Anomalies, years: Tensor, in_scenario: Tensor | None) -> Factors:
        guess = self.first_guess(record, years)
        summary = self.volume(guess.residual, record.mask, guess.by_cell, guess.by_year)
        series = self.series_head(guess, summary, in_scenario)
        maps = self.map_head(record.values, record.mask, series)
        outside = series.prior - series.prior @ series.basis.mT @ series.basis
        remainder = Product(outside[:, 2:], maps.of_prior[:, 2:])
        return Factors(Product(series.basis, maps.of_basis), remainder, self._variance(series, maps))

    def _variance(self, series: Series, maps: Maps) -> Product:
        """The maps' errors Σ v (s - s̄)², multiplied out, then what they miss, then the global mean's."""
        basis, by_map, missed = series.basis.detach(), maps.variance[:, :-1], maps.variance[:, -1:]
        constant = (by_map * maps.basis_mean.square()).sum(1, keepdim=True) + missed / basis.shape[2]
        pattern = maps.of_basis[:, :1].detach().square()
        pattern = pattern / (pattern @ self.map_head.area).clamp_min(TINY**2)[..., None]
        by_year = [basis.square(), basis, torch.ones_like(basis[:, :1]), series.variance[:, None]]
        by_cell = [by_map, -2 * by_map * maps.basis_mean, constant, pattern]
        return Product(torch.cat(by_year, 1), torch.cat(by_cell, 1))


def _with_changes(factors: Factors, changes: Changes) -> Factors:
    """Extend the basis by the changes' series, and add their maps."""
    (basis, maps), (by_year, by_cell) = factors.regressed, factors.variance
    new = orthonormal(torch.cat([basis.detach(), changes.series], 1))[:, basis.shape[1] :]
    basis, maps = torch.cat([basis, new], 1), torch.cat([maps, torch.zeros_like(changes.maps)], 1)
    regressed = Product(basis, maps + basis @ changes.series.mT @ changes.maps)
    by_year, by_cell = torch.cat([by_year, changes.series**2], 1), torch.cat([by_cell, changes.variance], 1)
    return Factors(regressed, factors.remainder, Product(by_year, by_cell))
