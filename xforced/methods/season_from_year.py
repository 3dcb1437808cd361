"""A season's forced response, from its own means and from the whole year's."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from xforced.fields.values.quantity import SURFACE_TEMPERATURE
from xforced.fields.values.units import conversion_factor
from xforced.methods.driven.estimator import Driven
from xforced.methods.driven.series import forced_basis, global_warming
from xforced.methods.numerics.regression import mean_present
from xforced.methods.protocol import Estimate, Estimator, Setting

# With less of the year than this beside the season, as in a record of winters, the season stands alone.
MIN_SHARE_WITH_YEAR = 0.5


@dataclass(frozen=True, eq=False)
class FromYear:
    """The mean of two estimates, which hold different information.

    One is from the season alone. The other is the year's, which has less noise and is what the pretrained
    patterns describe, plus the forced part of the season's difference from it.
    """

    estimator: Estimator
    setting: Setting

    @property
    def attrs(self) -> Mapping[str, str]:
        return self.estimator.attrs

    def __call__(self, records: np.ndarray, **companions: np.ndarray) -> Estimate:
        annual = companions.pop("annual")
        # A driver's local warming is that of the year.
        estimate = self.estimator(
            records, **{key: companions[key] for key in companions.keys() & {"warming"}}
        )
        for row, (season, year) in enumerate(zip(records, annual, strict=True)):
            if np.isfinite(year[np.isfinite(season)]).mean() >= MIN_SHARE_WITH_YEAR:
                own = {name: values[row : row + 1] for name, values in companions.items()}
                for direct, other in zip(estimate, self._through_year(season, year, own), strict=True):
                    direct[row] = (direct[row] + other) / 2
        return estimate

    def _through_year(
        self, season: np.ndarray, year: np.ndarray, companions: dict[str, np.ndarray]
    ) -> Estimate:
        year, known = year - mean_present(year), np.isfinite(year).any(axis=0)
        forced, stderr = (np.nan_to_num(part[0]) * known for part in self.estimator(year[None], **companions))
        warming = companions["warming"][0] if "warming" in companions else self._own_warming(year, forced)
        extra = self._difference(season, forced, np.nan_to_num(year - forced), warming)
        return Estimate(forced + extra.forced, np.hypot(stderr, extra.stderr))

    def _own_warming(self, annual: np.ndarray, forced: np.ndarray) -> np.ndarray | None:
        grid, quantity = self.setting.grid, self.setting.quantity
        if quantity.name != SURFACE_TEMPERATURE:
            return None
        forced = np.where(np.isfinite(annual).any(axis=0), forced, np.nan)
        return global_warming(grid, conversion_factor(quantity.units, "K"), forced, annual - forced)

    def _difference(
        self, season: np.ndarray, forced: np.ndarray, internal: np.ndarray, warming: np.ndarray | None
    ) -> Estimate:
        difference = season - forced - internal
        # Where a season varies more than its year, as winter does over sea ice, it tends to change more too.
        changes, own = (
            np.nan_to_num(np.diff(difference, axis=0)).astype(float),
            np.diff(internal, axis=0).astype(float),
        )
        excess = (np.vecdot(changes.T, own.T) / (np.vecdot(own.T, own.T) + 1e-300)).astype(np.float32)
        difference -= excess * internal
        years, grid, quantity = self.setting[:3]
        basis = forced_basis(years, None if warming is None else np.nan_to_num(warming[:, 0]))
        hint = excess * (basis.series[:, 0] @ forced) / max(basis.sizes[0], 1)
        method = Driven(years, grid, quantity._replace(name="seasonal difference"), None)
        return method.estimate(difference - mean_present(difference), warming, hint=hint)
