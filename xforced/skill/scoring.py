"""Scores for labelled ensembles."""

from collections.abc import Hashable, Mapping
from dataclasses import replace
from functools import cache, partial

import numpy as np
import xarray as xr
lazy import torch

from xforced.decomposition import decompose
from xforced.errors import InputError
from xforced.fields import Field, anomalies, find_member_dim, read_field, with_history
from xforced.fields.flat import Operand, apply_flat
from xforced.fields.regions import Regions, named_weights
from xforced.fields.time.periods import read_period, span
from xforced.fields.time.steps import MONTH, SeasonLike, TimeStep
from xforced.results import SEASON_ATTR
from xforced.skill.core import score_arrays
from xforced.skill.matching import (
    Estimates,
    Matched,
    match,
    read_estimate,
    require_own_records,
    require_possible,
)
from xforced.skill.summaries import EXTRA_DIMS, MONTHLY_VARIABLES, VARIABLES, describe
lazy from xforced.networks.registry import ModelLike

FORCESMIP_PERIOD = (1980, 2022)
MIN_TREND_YEARS = 30


def equivalent_ensemble_size(
    obj: xr.DataArray | xr.Dataset,
    member_dim: Hashable | None = None,
    method: str = "unet",
    regions: Regions | None = None,
    model: ModelLike = None,
    variable: Hashable | None = None,
    reference: xr.DataArray | xr.Dataset | None = None,
    device: str | torch.device | None = None,
    driver: xr.DataArray | xr.Dataset | None = None,
    season: SeasonLike | None = None,
) -> xr.Dataset:
    """Find how many members must be averaged to match a method's estimate from one member.

    Args:
        obj: An ensemble of two or more members. Under about eight, expect a wide interval.
        member_dim: The dimension that counts members, if its name does not show it.
        method: As for `decompose`.
        regions: Names, boxes or masks. None means the eight regions of Bône et al.
        model: As for `decompose`.
        variable: The field's name, if the Dataset holds several.
        reference: As for `decompose`.
        device: As for `decompose`.
        driver: As for `decompose`.
        season: As for `decompose`.

    Returns:
        By region, `n_eq_trend` for the trend map; `n_eq` for all cells and years, with a 90% interval from
        `n_eq_lower` to `n_eq_upper`, which is chance where `resolved` is 0;
        `n_eq_paper` as they define it, and the other variables of `score`. Lazy if `obj` is.

    Examples:
        >>> import xforced
        >>> runs = xforced.tutorial.ensemble(members=4).tas
        >>> scores = runs.forced.equivalent_ensemble_size(regions="globe")
        >>> scores.n_eq_trend.item() > 1  # better than a run's own trend
        True
    """
    if method == "sn_patterns":
        raise InputError(
            "method='sn_patterns' uses every member, which leaves none to score it against. Decompose some "
            "members, and pass one estimate and the other members to xforced.skill.score."
        )
    field = read_field(obj, variable)
    dim = _member_dim(field, member_dim)
    weights = named_weights(field.grid, regions)
    result = decompose(
        obj,
        method,
        model,
        variable=variable,
        device=device,
        reference=reference,
        driver=driver,
        season=season,
    )
    forced = read_field(result, "forced_response")
    members = replace(forced, data=result.forced_response + result.internal_variability)
    matched = Matched(members, result.forced_response, result.forced_stderr)
    scores = _score(matched, dim, weights, None, result.forced_response.attrs.get("units"))
    provenance = {key: value for key, value in result.attrs.items() if key.startswith(("method", "model"))}
    return scores.assign_attrs(provenance)


def score(
    ensemble: xr.DataArray | xr.Dataset,
    estimates: Estimates | Mapping[str, Estimates],
    member_dim: Hashable | None = None,
    regions: Regions | None = None,
    variable: Hashable | None = None,
    trend_period: tuple[int, int] | None = None,
    season: SeasonLike | None = None,
) -> xr.Dataset:
    """Score estimates of the forced response, from any source, against an ensemble.

    Each estimate is compared with the mean of the members that it was not made from, and that mean's own
    noise is taken out. Only cells and years that every member and estimate has are scored.

    Args:
        ensemble: Two or more members.
        estimates: A result of `decompose`, or a forced response on the same grid with any baseline: one for
            each member, made from that member alone, or a single one. A single estimate labelled with one of
            the members is scored against the rest; without a label, it must owe nothing to any of them.
            A mapping from names to estimates adds an `estimator` dimension.
        member_dim: The dimension that counts members, if its name does not show it.
        regions: Names, boxes or masks. None means the eight regions of Bône et al.
        variable: The ensemble's field, if its Dataset holds several.
        trend_period: The first and last year of the scored trend. None means 1980-2022, as in ForceSMIP, if
            the record has 30 of those years, and otherwise its last 43 years.
        season: The months to average each year, such as "DJF". None means the estimates' own season, if they
            name one, and otherwise the whole year.

    Returns:
        The scores by region, each described in its `long_name`. They are of annual or seasonal means. Where
        the ensemble and an estimate are both monthly, `rmse_monthly` and `n_eq_monthly` count errors in the
        seasonal cycle too. Lazy if the input is.

    Examples:
        >>> import xforced
        >>> runs = xforced.tutorial.ensemble(members=4).tas
        >>> smoothed = runs.rolling(time=21, center=True, min_periods=1).mean()
        >>> runs.forced.score(smoothed, regions="globe").n_eq.item() > 1
        True
    """
    field = read_field(ensemble, variable)
    dim = _member_dim(field, member_dim)
    weights, units = named_weights(field.grid, regions), field.data.attrs.get("units")
    members_at = cache(lambda step: anomalies(field, step=step))

    def score_one(estimate: Estimates) -> xr.Dataset:
        given = read_estimate(estimate)
        step = _step(field, given, season)
        members = members_at(step)
        scores = _score(match(members, estimate, dim, step), dim, weights, trend_period, units)
        assert members.time is not None
        share_of_years = scores.sizes["year"] / members.time.years.size
        scores["coverage"] = scores["coverage"].copy(data=scores["coverage"].data * share_of_years)
        if step.is_season:
            return scores.assign_attrs({SEASON_ATTR: step.name})
        if _has_months(field) and _has_months(given):
            monthly = _monthly_scores(match(members_at(MONTH), estimate, dim, MONTH), dim, weights[1])
            return describe(scores.assign(monthly), units)
        return scores

    if isinstance(estimates, Mapping) and not isinstance(estimates, xr.Dataset) and estimates:
        return stack_methods({name: score_one(estimate) for name, estimate in estimates.items()})
    return score_one(estimates)  # type: ignore[arg-type]


def stack_methods(scores: Mapping[str, xr.Dataset]) -> xr.Dataset:
    """Join the scores of several methods along `estimator`: `.sel(method=...)` would mean something else."""
    methods = xr.DataArray(list(scores), dims="estimator", name="estimator")
    return xr.concat(scores.values(), methods, join="outer", combine_attrs="drop_conflicts")


def _has_months(field: Field) -> bool:
    return field.time is not None and field.time.step in ("month", "day")


def _step(ensemble: Field, estimate: Field, season: SeasonLike | None) -> TimeStep:
    """The season to score. An annual ensemble that names none is taken to be of the estimate's."""
    own, other = (each.data.attrs.get(SEASON_ATTR) for each in (estimate, ensemble))
    asked = None if season is None else TimeStep.of(season=season).name
    if len(named := {asked, own, other} - {None}) > 1:
        raise InputError(f"The ensemble, the estimates and season= name different seasons: {named}.")
    if season is None and own and (_has_months(ensemble) or other):
        season = own
    return TimeStep.of(season=season if season is not None or not _has_months(estimate) else other)


def _member_dim(field: Field, member_dim: Hashable | None) -> str:
    dim = find_member_dim(field, member_dim)
    if field.data.sizes[dim] < 2:
        raise InputError("Scoring needs at least two members: each is scored against the others.")
    return dim


def _score(
    matched: Matched,
    member_dim: str,
    regions: tuple[list[str], np.ndarray],
    trend_period: tuple[int, int] | None,
    units: str | None,
) -> xr.Dataset:
    members, (names, weights) = matched.members, regions
    assert members.time is not None
    years, n = members.time.years, members.data.sizes[member_dim]
    first, last = _trend_period(years, trend_period)
    given = matched._asdict() | {"members": members.data}
    kinds = [kind for kind, array in given.items() if array is not None]
    operands = [Operand(given[kind], [member_dim, members.time.dim]) for kind in kinds]
    # Private names, since the input's own time dimension may be called "year".
    sizes = {"_region": len(names), "_year": len(years), "_size": n}
    outputs = apply_flat(
        partial(_score_block, kinds, weights, (years >= first) & (years <= last)),
        operands,
        [
            {f"_{dim}": sizes[f"_{dim}"] for dim in ("region", *EXTRA_DIMS.get(name, ()))}
            for name in VARIABLES
        ],
        members.grid.dims,
        dtype=np.float64,
    )
    scores = xr.Dataset(dict(zip(VARIABLES, outputs, strict=True)))
    scores = scores.rename({dim: dim[1:] for dim in sizes}).assign_coords(
        region=names, year=years, size=np.arange(1, n + 1)
    )
    scores.attrs = with_history({"members": n, "trend_period": span((first, last))}, "scored")
    return describe(scores, units)


def _score_block(
    kinds: list[str], weights: np.ndarray, trend_years: np.ndarray, *arrays: np.ndarray
) -> tuple[np.ndarray, ...]:
    flat = dict(zip(kinds, arrays, strict=True))
    scores = score_arrays(flat["members"], flat["estimates"], weights, flat.get("stderr"), trend_years)
    if "records" in flat:
        require_own_records(flat["members"], flat["records"])
    require_possible(scores, weights)
    return tuple(scores[name] for name in VARIABLES)


def _monthly_scores(matched: Matched, member_dim: str, weights: np.ndarray) -> dict[str, xr.Variable]:
    time, grid = matched.members.time, matched.members.grid
    assert time is not None
    operands = [Operand(each, [member_dim, time.dim]) for each in (matched.members.data, matched.estimates)]
    outputs = [{"region": len(weights)}] * len(MONTHLY_VARIABLES)
    scores = apply_flat(partial(_monthly_block, weights), operands, outputs, grid.dims, dtype=np.float64)
    return {name: each.variable for name, each in zip(MONTHLY_VARIABLES, scores, strict=True)}


def _monthly_block(weights: np.ndarray, members: np.ndarray, estimates: np.ndarray) -> tuple[np.ndarray, ...]:
    """Each calendar month is scored as a record of its own, about its own mean."""
    months = [score_arrays(members[:, month::12], estimates[:, month::12], weights) for month in range(12)]
    shares = np.array([each["coverage"] for each in months])
    error, noise = (
        np.nansum(shares * [each[name] for each in months], axis=0)
        for name in ("error_squared", "internal_variance")
    )
    with np.errstate(invalid="ignore", divide="ignore"):
        return noise / error.clip(0), np.sqrt(error.clip(0) / shares.sum(axis=0))


def _trend_period(years: np.ndarray, period: tuple[int, int] | None) -> tuple[int, int]:
    if period is not None:
        return read_period(period, (years[0], years[-1]))
    first, last = FORCESMIP_PERIOD
    shared = years[(years >= first) & (years <= last)]
    chosen = shared if shared.size >= MIN_TREND_YEARS else years[first - last - 1 :]
    return chosen[0], chosen[-1]
