"""Draw a random experiment, and an imagined model's global-mean response to it."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from recipes.responses import two_box
from recipes.surrogates.dice import Dice, change, remembered, tensor
from recipes.surrogates.regional import YEARS
from xforced import forcing

TIMELINE = np.arange(850, 3200)
OCEAN_MEMORY_YEARS = 30
# A model's response to each agent over the multi-model mean's: the usual ratio, and its spread.
SENSITIVITY, SENSITIVITY_SPREAD = 1.05, 0.19
AEROSOL, AEROSOL_SPREAD = 0.92, 0.33
VOLCANIC, VOLCANIC_SPREAD = 0.9, 0.27
# Eruptions a year before the table begins, and in the few scenarios that have any.
PAST_ERUPTIONS, FUTURE_ERUPTIONS, ERUPTING_SCENARIOS = 0.05, 0.015, 0.04
# The shares of records that end near today, as observations do, and with the scenarios.
ENDS_NOW, ENDS_IN_2100 = 0.6, 0.15
# Each experiment's share of the samples, and whether it has greenhouse gases, aerosols and natural forcing.
EXPERIMENTS = {
    "all forcings": (0.52, 1, 1, 1),
    "no aerosol": (0.14, 1, 0, 1),
    "greenhouse": (0.06, 1, 0, 0),
    "aerosol": (0.03, 0, 1, 0),
    "natural": (0.09, 0, 0, 1),
    "control": (0.08, 0, 0, 0),
    "idealised": (0.08, 0, 0, 0),
}


class Drivers(NamedTuple):
    """One batch's experiments. Series are (sample, year) in K, and strengths are (sample, 1)."""

    years: Tensor
    labels: Tensor
    """The years that the record claims."""
    scenario: Tensor
    greenhouse: Tensor
    aerosol: Tensor
    natural: Tensor
    asymmetry: Tensor
    lag: Tensor
    """How far the deep ocean is behind the greenhouse warming."""
    greenhouse_strength: Tensor
    aerosol_strength: Tensor


def greenhouse_future(warming: np.ndarray, table: np.ndarray) -> np.ndarray:
    """The table's greenhouse response, then what makes up a scenario's warming, which levels off."""
    past_rate, aerosol_rate = np.diff(table[:, :2], axis=0, prepend=0).T
    rate = np.diff(np.interp(TIMELINE, YEARS, warming), prepend=warming[0])
    after = (TIMELINE - 2095).clip(0)
    rate = np.where(after > 0, rate[2095 - TIMELINE[0]] * np.exp(-after / 70), rate)
    share = ((TIMELINE - 2005) / 20).clip(0, 1)
    return np.cumsum((1 - share) * past_rate + share * (rate - aerosol_rate))


class DriverSampler:
    def __init__(self, scenarios: np.ndarray, device: torch.device) -> None:
        table = forcing.responses(TIMELINE)
        self.agents = dict(zip(forcing.AGENTS, tensor(table, device).T, strict=True))
        experiments = tensor(np.array(list(EXPERIMENTS.values())), device)
        self.thresholds, self.switches = experiments[:, 0].cumsum(0)[:-1], experiments[:, 1:]
        futures = np.array([greenhouse_future(warming, table) for warming in scenarios])
        self.greenhouse = tensor(futures, device)
        self.lag = tensor(two_box(futures.T, 1, OCEAN_MEMORY_YEARS, 1).T - futures, device)

    def __call__(self, dice: Dice, length: int) -> Drivers:
        experiment = torch.bucketize(dice.uniform()[:, 0], self.thresholds)
        has_greenhouse, has_aerosol, has_natural = self.switches[experiment].T[..., None]
        is_idealised = (experiment == len(EXPERIMENTS) - 1)[:, None]
        years, scenario = self._window(dice, length), dice.index(len(self.greenhouse), 1)
        rows = years - int(TIMELINE[0])

        def wander(size: float | Tensor, period: float) -> Tensor:
            """A smooth error of this size that changes over about `period` years."""
            return size * dice.curves(years - 2000.0, 1, period)[..., 0]

        sensitivity = SENSITIVITY * dice.factor(SENSITIVITY_SPREAD)
        strength = has_greenhouse * sensitivity
        lag = strength * self.lag[scenario, rows]
        greenhouse = (
            strength * self.greenhouse[scenario, rows] * (1 + wander(0.025, 45)) + 0.15 * dice.normal() * lag
        )
        aerosol_strength = (
            has_aerosol * sensitivity * (AEROSOL + AEROSOL_SPREAD * dice.normal()).clamp(0.05, 1.9)
        )
        shifted = (rows + (3 * dice.normal()).long()).clamp(0, len(TIMELINE) - 1)
        aerosol = aerosol_strength * self.agents["aerosol"][shifted] * (1 + wander(0.13, 22))
        greenhouse += wander((strength + aerosol_strength) * dice.uniform(0, 0.015), 12)

        idealised = is_idealised * self._idealised(dice, length)
        lag += remembered(idealised, OCEAN_MEMORY_YEARS) - idealised

        size = (
            has_natural
            * sensitivity.sqrt()
            * VOLCANIC
            * dice.factor(VOLCANIC_SPREAD)
            * wander(0.23, 12).exp()
        )
        solar = has_natural * dice.uniform(0.3, 2.2) * self.agents["solar"][rows]
        natural = size * self._volcanic(dice, years, rows) + solar
        asymmetry = size * dice.uniform(0.4, 1.4) * self.agents["volcanic_asymmetry"][rows]

        # Models count years from anywhere, so some records carry dates that say nothing of their forcing.
        unforced_by_history = (has_greenhouse + has_aerosol + has_natural) == 0
        undated = dice.chance(0.03) | (unforced_by_history & dice.chance(0.4))
        start = torch.where(dice.chance(0.7), dice.index(700, 1), 1850 + dice.index(500, 1))
        labels = torch.where(undated, start + years - years[:, :1], years)
        return Drivers(
            years,
            labels,
            scenario,
            greenhouse + idealised,
            aerosol,
            natural,
            asymmetry,
            lag,
            strength,
            aerosol_strength,
        )

    def _window(self, dice: Dice, length: int) -> Tensor:
        latest_start = max(2101 - length, 1850)
        start = torch.where(
            dice.chance(ENDS_NOW), dice.uniform(2005, 2032) - length, dice.uniform(1850, latest_start)
        )
        start = torch.where(dice.chance(ENDS_IN_2100), dice.uniform(2080, 2102) - length, start)
        unusual = dice.chance(0.05 if length <= len(YEARS) else 0.6)
        start = torch.where(unusual, dice.uniform(TIMELINE[0], 2150), start.clamp_min(1850))
        return start.long() + torch.arange(length, device=dice.device)

    def _volcanic(self, dice: Dice, years: Tensor, rows: Tensor) -> Tensor:
        """Known eruptions in a random mix of the two reconstructions, and unknown ones outside the table."""
        blend = (0.25 + 0.3 * dice.normal()).clamp(-0.1, 1.1)
        known = self.agents["volcanic"][rows].lerp(1.4 * self.agents["volcanic_reconstructed"][rows], blend)
        # Scenarios have none, but an experiment may put a few large ones in.
        is_future = years > forcing.LAST_YEAR
        rate = PAST_ERUPTIONS * (years < forcing.FIRST_YEAR)
        rate = rate + FUTURE_ERUPTIONS * (is_future & dice.chance(ERUPTING_SCENARIOS))
        erupts = (dice.uniform(size=years.shape[1]) < rate) * (1 + 4 * is_future)
        volcanic = known + remembered(remembered(-0.5 * erupts * dice.normal(years.shape[1]).exp(), 0.7), 2.8)
        # Models differ in how soon they cool, and in how long they take to recover.
        lingering = (0.3 * dice.normal() - 0.05).clamp(-0.7, 0.7) * remembered(volcanic, 5)
        return volcanic + 0.25 * dice.normal() * change(volcanic) + lingering

    def _idealised(self, dice: Dice, length: int) -> Tensor:
        """Steady rises, sudden jumps, reversals and drifts."""
        time = torch.arange(length, device=dice.device).expand(dice.count, -1).float()
        turn = dice.uniform(50, 250) + 1000 * dice.chance(0.3)
        reversal = dice.chance(0.4) * (time - turn).clamp(0).minimum(turn)
        rise = dice.log_uniform(0.01, 0.08) * (time.minimum(turn) - reversal)
        jump = dice.log_uniform(1, 8) * (1 - 1.5 * dice.chance(0.15))
        drift = dice.log_uniform(0.1, 2) * dice.curves(time, 1, 50)[..., 0]
        kind = dice.uniform()
        push = torch.where(kind < 0.6, rise, jump)
        fast, slow = remembered(push, dice.uniform(2, 6)), remembered(push, dice.log_uniform(40, 300))
        return torch.where(kind < 0.85, 0.5 * fast + 0.4 * slow, drift)
