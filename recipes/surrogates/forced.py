"""Draw an imagined climate model's forced response in space."""

import numpy as np
import torch
from torch import Tensor

from recipes.sources import GRID
from recipes.surrogates.dice import Dice, change, ramp, tensor
from recipes.surrogates.drivers import Drivers
from recipes.surrogates.forced_pieces import Forced
from recipes.surrogates.regional import YEARS

PRESENT = 2020
# Sizes here and below were set so that surrogates differ as much as the training models do.
# A "spread" is the standard deviation of a logarithm.
DEVIATION_SPREAD, DIVERSITY, DIVERSITY_SPREAD = 0.22, 1.1, 0.33
UNLIKE_ANY_MODEL = 0.04
# The shares of the multi-model change of pattern, up to the present, that each agent causes.
GREENHOUSE_SHARE, AEROSOL_SHARE = 0.3, 0.75
# The middle year and the width in years of each change, and how much of it the recovery undoes.
OZONE_LOSS, OZONE_RECOVERED = (1985, 6), 0.8
AEROSOLS_MOVE_TO_ASIA, AEROSOLS_REMOVED = (1985, 13), 0.7
CLEAN_UP = (2045, 15)

# Series (sample, year, k) and their maps (sample, k, cell).
type Terms = tuple[Tensor, Tensor]


class ForcedSampler:
    def __init__(self, pieces: Forced, device: torch.device) -> None:
        self.pieces = Forced(*(tensor(piece, device) for piece in pieces))
        self.area, self.lat = tensor(GRID.area, device), tensor(GRID.lat, device)
        self.polar = ramp(tensor(np.abs(GRID.lat), device), 53, 6)

    def deviation(self, dice: Dice) -> Tensor:
        """How each model's warming pattern departs from the mean one, (sample, 1, cell)."""
        real = dice.factor(DEVIATION_SPREAD)[..., None] * dice.blends(self.pieces.deviations, 1)
        deviation = real * (1 + 0.3 * dice.fields(1, 9)) + 0.03 * (dice.fields(1, 4) + dice.fields(1, 12))
        # A few are like no model at all, so that the network learns when to drop its prior.
        flattening = dice.uniform(0, 1.2)[..., None] * (1 - self.pieces.pattern)
        unlike = flattening + dice.uniform(0, 0.4)[..., None] * dice.fields(1, 2)
        is_unlike = dice.chance(UNLIKE_ANY_MODEL)[..., None]
        deviation = torch.where(is_unlike, unlike + dice.uniform()[..., None] * deviation, deviation)
        return deviation - (deviation @ self.area)[..., None] * self.pieces.pattern

    def __call__(self, dice: Dice, drivers: Drivers, deviation: Tensor) -> Tensor:
        """Return forced fields (sample, year, cell)."""
        diversity = DIVERSITY * dice.factor(DIVERSITY_SPREAD)[..., None]
        terms = [self._scaled(dice, drivers, deviation), self._shared(dice, drivers, diversity)]
        series, maps = zip(*terms, self._own(dice, drivers, diversity), strict=True)
        return torch.cat(series, 2) @ torch.cat(maps, 1)

    def _scaled(self, dice: Dice, drivers: Drivers, deviation: Tensor) -> Terms:
        """The patterns that follow the global mean."""
        fast = change(drivers.natural)
        series = [
            drivers.greenhouse + drivers.aerosol,
            drivers.natural,
            fast,
            fast.roll(1, 1),
            drivers.asymmetry,
        ]
        volcanic = self.pieces.volcanic * (1 + 0.25 * dice.fields(4, 2))
        maps = [self.pieces.pattern + deviation, volcanic[:, :1] + 0.7 * deviation, volcanic[:, 1:]]
        return torch.stack(series, 2), torch.cat(maps, 1)

    def _shared(self, dice: Dice, drivers: Drivers, diversity: Tensor) -> Terms:
        """What the mean of the models does besides. Until the present that is mostly because of aerosols."""
        rows = (drivers.years - int(YEARS[0])).clamp(0, len(YEARS) - 1)
        past = self.pieces.shared_series[drivers.scenario, rows.clamp_max(PRESENT - int(YEARS[0]))]
        future = self.pieces.shared_series[drivers.scenario, rows] - past
        felt = GREENHOUSE_SHARE * drivers.greenhouse_strength + AEROSOL_SHARE * drivers.aerosol_strength
        series = felt[..., None] * past + drivers.greenhouse_strength[..., None] * future
        return series, self.pieces.shared_maps * (1 + 0.45 * diversity * dice.fields(1, 2.5))

    def _own(self, dice: Dice, drivers: Drivers, diversity: Tensor) -> Terms:
        """This model's own ways with ozone, sea ice, aerosols and the slow ocean, and the unexplained."""
        time, warming = drivers.years.float(), drivers.greenhouse + drivers.aerosol
        cleaned = ramp(time, *CLEAN_UP)
        ozone = drivers.greenhouse_strength * ramp(time, *OZONE_LOSS) * (1 - OZONE_RECOVERED * cleaned)
        thresholds = warming.gather(1, dice.index(time.shape[1], 2))[:, None]
        ice = ramp(warming[..., None], thresholds, dice.uniform(0.15, 0.7)[..., None])
        late_aerosol = (
            -0.6
            * drivers.aerosol_strength
            * ramp(time, *AEROSOLS_MOVE_TO_ASIA)
            * (1 - AEROSOLS_REMOVED * cleaned)
        )
        human = (drivers.greenhouse_strength + drivers.aerosol_strength) * (0.3 + 0.7 * ramp(time, 1950, 20))
        # Each series gets a map of real differences between models, so its factor is its size in those.
        series = [
            0.03 * ozone,
            *(0.06 * ice).unbind(2),
            0.06 * drivers.greenhouse.clamp_max(2),
            0.22 * drivers.aerosol,
            0.22 * (late_aerosol - drivers.aerosol),
            0.25 * drivers.lag,
            0.012 * warming.square(),
            0.25 * drivers.natural,
            0.3 * change(drivers.natural),
            *(0.006 * human[..., None] * dice.curves(time - 2000, 3, 14)).unbind(2),
        ]
        maps = dice.blends(self.pieces.differences, len(series)) * (0.8 + 0.6 * self.polar)
        # Ozone acts on the far south, and sea ice at both poles, in patches.
        maps[:, 0] *= 3 * ramp(-self.lat, 45, 7)
        maps[:, 1:3] *= (0.2 + self.polar) * (0.6 * dice.fields(2, 4)).exp()
        return torch.stack(series, 2), diversity * (maps - (maps @ self.area)[..., None])
