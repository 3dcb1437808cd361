"""The test ensembles and the methods, with each score computed once."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import xarray as xr

from benchmarks.accuracy.measures import by_year
from benchmarks.accuracy.multi_model import OWN_PATTERN_SHARE, blended, multi_model_mean
from xforced import InputError, skill
from xforced.decomposition import decompose
from xforced.fields import anomaly
from xforced.skill.core import derived_scores


class Ensemble(NamedTuple):
    file: str
    scenario: str = "ssp245"  # of the multi-model mean
    years: tuple[str | None, str | None] = (None, None)


CESM1, NO_AEROSOL = "CESM1 historical", "CESM1 no aerosol"
MIROC6, NATURAL = "MIROC6 land historical", "MIROC6 land natural"
POOLED = "Small, pooled"
ENSEMBLES = {
    CESM1: Ensemble("CESM1_historical"),
    NO_AEROSOL: Ensemble("CESM1_no_aerosol"),
    MIROC6: Ensemble("MIROC6_land_historical"),
    NATURAL: Ensemble("MIROC6_land_hist_nat"),
    "CESM2 ssp126": Ensemble("CESM2_ssp126", "ssp126"),
    "CESM2 ssp585": Ensemble("CESM2_ssp585", "ssp585"),
    "IPSL 1901-2020": Ensemble("IPSL-CM6A-LR_historical_ssp585", "ssp585", ("1901", "2020")),
    "IPSL 1850-2100": Ensemble("IPSL-CM6A-LR_historical_ssp585", "ssp585"),
    "CanESM2, 20 EOFs": Ensemble("CanESM2_historical_rcp45_20eof"),
}
LARGE = (CESM1, NO_AEROSOL, MIROC6, NATURAL)
SMALL = ("CESM2 ssp126", "CESM2 ssp585", "IPSL 1901-2020")

NETWORK, REGRESSION = "unet", "global_mean"
SCALED, BLENDED, AVERAGED = "scaled_ensemble", "scaled + own pattern", "scaled + global_mean"
PAIRS = "sn_patterns, two members"
RIVALS = (
    "driven",
    REGRESSION,
    "lfca",
    "lim",
    "linear",
    "polynomial",
    "lowpass",
    SCALED,
    BLENDED,
    AVERAGED,
    PAIRS,
)


@dataclass
class Bench:
    """Scores of `rivals`, of the network in `model`, and of `other_models` by label."""

    data: Path
    rivals: tuple[str, ...] = RIVALS
    model: str | None = None
    other_models: dict[str, str] = field(default_factory=dict)
    _members: dict[str, xr.DataArray] = field(default_factory=dict)
    _results: dict[str, xr.Dataset] = field(default_factory=dict)
    _scores: dict[tuple[str, str], xr.Dataset | None] = field(default_factory=dict)

    @property
    def methods(self) -> tuple[str, ...]:
        return NETWORK, *self.other_models, *self.rivals

    def open(self, file: str) -> xr.Dataset:
        coder = xr.coders.CFDatetimeCoder(use_cftime=True)
        return xr.load_dataset(self.data / "test" / f"{file}.nc", decode_times=coder)

    def members(self, name: str) -> xr.DataArray:
        """An ensemble's annual anomalies, with plain years for a time axis."""
        if name not in self._members:
            ensemble = ENSEMBLES[name]
            members = anomaly(self.open(ensemble.file).tas.sel(time=slice(*ensemble.years)))
            self._members[name] = by_year(members)
        return self._members[name]

    def network(self, records: xr.DataArray | xr.Dataset) -> xr.Dataset:
        return decompose(records, NETWORK, self.model)

    def result(self, name: str) -> xr.Dataset:
        """The network's decomposition of an ensemble."""
        if name not in self._results:
            self._results[name] = self.network(self.members(name))
        return self._results[name]

    def estimate(self, name: str, method: str) -> xr.Dataset | xr.DataArray:
        members = self.members(name)
        if method == NETWORK:
            return self.result(name)
        if method in self.other_models:
            return decompose(members, NETWORK, self.other_models[method])
        if method not in (SCALED, BLENDED, AVERAGED):
            return decompose(members, method)
        reference = multi_model_mean(self.data / "train", ENSEMBLES[name].scenario)
        scaled = decompose(members, SCALED, reference=reference)
        if method == AVERAGED:
            own = decompose(members, REGRESSION).forced_response
            return scaled.forced_response + OWN_PATTERN_SHARE * (own - scaled.forced_response)
        return scaled if method == SCALED else blended(members, scaled.forced_response)

    def scores(self, name: str, method: str = NETWORK) -> xr.Dataset | None:
        """Scores by region, or None where the method cannot take the ensemble."""
        if (name, method) not in self._scores:
            self._scores[name, method] = self._score(name, method)
        return self._scores[name, method]

    def overall(self, name: str, method: str = NETWORK) -> xr.Dataset | None:
        scores = self.scores(name, method)
        return None if scores is None else scores.sel(region="globe")

    def _score(self, name: str, method: str) -> xr.Dataset | None:
        if name == POOLED:
            scores = [self.scores(small, method) for small in SMALL]
            return None if any(each is None for each in scores) else skill.pool(scores)
        if method == PAIRS:
            return _score_pairs(self.members(name))
        try:
            return skill.score(self.members(name), self.estimate(name, method))
        except InputError as error:
            if method not in self.other_models:
                raise
            print(f"{method} cannot take {name}: {error}")
            return None


def in_groups(members: xr.DataArray, size: int) -> xr.DataArray:
    """Split members into disjoint groups: `member` counts the groups, and `within` the members of each."""
    unlabelled = members.drop_vars("member")
    return unlabelled.coarsen(member=size, boundary="trim").construct(member=("member", "within"))


def score_groups(groups: xr.DataArray, estimates: xr.Dataset | xr.DataArray) -> xr.Dataset:
    """Score an estimate from each group against the other groups, still in units of single members."""
    scores = skill.score(groups.mean("within"), estimates)
    for name in ("internal_variance", "trend_variance"):
        scores[name] *= groups.sizes["within"]
    return scores.assign(derived_scores(dict(scores.data_vars))).drop_vars("n_eq_paper")


def _score_pairs(members: xr.DataArray) -> xr.Dataset | None:
    if members.sizes["member"] < 4:
        return None
    pairs = in_groups(members, 2)
    estimates = decompose(pairs, "sn_patterns", member_dim="within").isel(within=0)
    return score_groups(pairs, estimates.drop_attrs(deep=False))
