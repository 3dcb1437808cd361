"""Forced changes that no training model has, so that the network learns when to give way to the record."""

import torch
from torch import Tensor

from recipes.sources import GRID
from recipes.surrogates.dice import Dice, ramp, tensor
from recipes.surrogates.drivers import Drivers
from recipes.surrogates.internal_pieces import Internal

# Shares of the records. Each of `PATCHES` is there half of the time.
WITH_PATCHES, WITH_SEA_MODE, WITH_OWN_CHANGE = 0.4, 0.1, 0.04
PATCHES = 3
LEADING_SEA_MODES = 6
# In K per K of global warming, at a patch's centre. The observed eastern Pacific departs by about 0.7.
DEPARTURE_SPREAD = 0.75
# Beyond this much warming, in K rms, a departure no longer grows: it is plain already.
PLAIN_WARMING = 0.45


class Departures:
    def __init__(self, internal: Internal, device: torch.device) -> None:
        self.lat, self.lon = tensor(GRID.lat, device), tensor(GRID.lon, device)
        modes = tensor(internal.sst_modes[:LEADING_SEA_MODES], device)
        self.sea_modes = modes / modes.abs().amax(1, keepdim=True)

    def __call__(self, dice: Dice, drivers: Drivers) -> Tensor:
        """Fields (sample, year, cell) to add to the forced response."""
        warming = drivers.greenhouse + drivers.aerosol
        warming = warming * (PLAIN_WARMING / warming.std(1, keepdim=True)).clamp_max(1)
        pattern = sum(dice.chance(0.5) * dice.normal() * self._patch(dice) for _ in range(PATCHES))
        sea_mode = dice.chance(WITH_SEA_MODE) * dice.normal() * self.sea_modes[dice.index(LEADING_SEA_MODES)]
        pattern = DEPARTURE_SPREAD * (dice.chance(WITH_PATCHES) * pattern + sea_mode)

        # A step or a ramp over one basin, as when its overturning stops.
        time = torch.linspace(0, 1, warming.shape[1], device=dice.device)
        change = ramp(time, dice.uniform(0, 0.85), dice.log_uniform(0.003, 0.3))
        size = dice.chance(WITH_OWN_CHANGE) * dice.log_uniform(1.5, 9) * dice.normal().sign()
        return torch.stack([warming, size * change], 2) @ torch.stack([pattern, self._patch(dice)], 1)

    def _patch(self, dice: Dice) -> Tensor:
        """A map (sample, cell) that is one at a random place: round, stretched or a whole band."""
        lat, lon = dice.uniform(-0.97, 0.97).asin().rad2deg(), dice.uniform(0, 360)
        height = dice.log_uniform(6, 24)
        width = height * dice.log_uniform(1, 5) / lat.deg2rad().cos() + 1000 * dice.chance(0.1)
        east = (self.lon - lon + 180) % 360 - 180
        squared = ((self.lat - lat) / height).square() + (east / width).square()
        # Some have flat tops, and none has a regular outline.
        squared = (squared * (0.3 * dice.fields(1, 4)[:, 0]).exp() / 2) ** dice.uniform(0.8, 1.6)
        return (-squared.clamp_max(20)).exp()
