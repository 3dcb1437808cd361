"""What is measured of the network, above all where it is tempted to guess, and what we aim for."""

from collections.abc import Iterator

import numpy as np
import xarray as xr

from benchmarks.accuracy import departures
from benchmarks.accuracy.bench import (
    CESM1,
    LARGE,
    MIROC6,
    NATURAL,
    NETWORK,
    NO_AEROSOL,
    PAIRS,
    REGRESSION,
    Bench,
    in_groups,
    score_groups,
)
from benchmarks.accuracy.measures import Check, area_mean, rms, slope
from recipes.intervals import random_patches
from xforced import skill
from xforced.decomposition import decompose
from xforced.fields import anomaly
from xforced.forcing import LAST_YEAR, volcanic_response

SOME_MEMBERS = slice(8)  # of the 50, where a check needs no more


def error_ratio(ours: xr.Dataset, theirs: xr.Dataset) -> float:
    """One RMSE over another, for the globe."""
    return float((ours.rmse / theirs.rmse).sel(region="globe"))


def hide_early_poles(members: xr.DataArray) -> tuple[xr.DataArray, xr.DataArray]:
    """The members without their first half poleward of 45°, and a mask of what is left there."""
    late, polar = members.time > members.time.median(), abs(members.lat) > 45
    return members.where(late | ~polar), late & polar


def no_invented_warming(bench: Bench) -> Iterator[Check]:
    """No invented warming"""
    control = bench.network(bench.open("ACCESS-ESM1-5_piControl_monthly"))
    yield Check("Control run: forced response, K rms", rms(control.forced_response), high=0.04)
    for name in (CESM1, MIROC6):
        pairs = in_groups(bench.members(name)[SOME_MEMBERS], 2)
        difference = (pairs.isel(within=0) - pairs.isel(within=1)) / 2**0.5
        forced = bench.network(difference.assign_attrs(pairs.attrs)).forced_response
        yield Check(f"{name}, difference of two members over √2: K rms", rms(forced), high=0.04)


def only_real_volcanoes(bench: Bench) -> Iterator[Check]:
    """Volcanoes where there are some"""
    own, forced = area_mean(bench.members(NATURAL)), area_mean(bench.result(NATURAL).forced_response)
    design = np.column_stack([volcanic_response(own.time.values), np.vander(own.time - 1985, 2)])
    found, real = (np.linalg.lstsq(design, series.mean("member"))[0][0] for series in (forced, own))
    yield Check(f"{NATURAL}: volcanic cooling over the ensemble mean's", found / real, 0.75, 1.25)
    trends = float(((slope(forced) ** 2).mean() / (slope(own) ** 2).mean()) ** 0.5)
    yield Check(f"{NATURAL}: rms of the forced trends over that of the members' own", trends, high=1)

    rising = anomaly(bench.open("ACCESS-ESM1-5_1pctCO2_monthly"))
    for label, run in (("", rising), (" relabelled 1941-2020", rising.assign_coords(time=range(1941, 2021)))):
        dip = _dip(area_mean(bench.network(run).forced_response))
        yield Check(f"1% CO₂ run{label}: deepest dip of the global mean below a quartic, K", dip, high=0.05)

    for name in ("CanESM2, 20 EOFs", "IPSL 1850-2100", "CESM2 ssp126", "CESM2 ssp585"):
        series = area_mean(bench.result(name).forced_response).sel(time=slice(LAST_YEAR + 1, None))
        yield Check(
            f"{name}, after {LAST_YEAR}: the same, in the worst member", max(map(_dip, series)), high=0.05
        )


def _dip(series: xr.DataArray) -> float:
    year = np.arange(series.size)
    return float((np.polynomial.Polynomial.fit(year, series, 4)(year) - series).max())


def no_shrinking(bench: Bench) -> Iterator[Check]:
    """No shrinking toward the average model"""
    for name in LARGE:
        yield Check(
            f"{name}: bias of the last 20 years' mean, K", bench.overall(name).recent_bias.item(), -0.03, 0.03
        )
    for name in (CESM1, NO_AEROSOL, MIROC6):
        yield Check(f"{name}: trend amplitude ratio", bench.overall(name).trend_amplitude.item(), 0.95, 1.05)
        found, real = (
            slope(area_mean(each).sel(time=slice(1980, None))).mean()
            for each in (bench.result(name).forced_response, bench.members(name))
        )
        yield Check(
            f"{name}: the area mean's trend since 1980 over the real one", float(found / real), 0.95, 1.05
        )


def changing_coverage(bench: Bench) -> Iterator[Check]:
    """Coverage that changes in time"""
    for name in (CESM1, MIROC6):
        members, full = bench.members(name)[SOME_MEMBERS], bench.result(name).isel(member=SOME_MEMBERS)
        gappy, kept = hide_early_poles(members)
        before, after = (
            slope(area_mean(result.forced_response.where(kept)).dropna("time"))
            for result in (full, bench.network(gappy))
        )
        what = f"{name}, first half hidden poleward of 45°: change in the later rise there"
        yield Check(f"{what}, mean of 8 members", float(after.mean() / before.mean() - 1), -0.15, 0.15)
        yield Check(f"{what}, worst member", max((after / before - 1).values, key=abs), -0.15, 0.15)

    members = bench.members(CESM1)
    gappy = members.where(members.time % 10 != 4)
    ratio = error_ratio(skill.score(gappy, bench.network(gappy)), skill.score(gappy, bench.result(CESM1)))
    yield Check(f"{CESM1}, every tenth year missing: RMSE over that with none missing", ratio, high=1.2)


def last_years(bench: Bench) -> Iterator[Check]:
    """The last years"""

    # So few years are too noisy for a ratio of errors, but the noise cancels in their difference.
    def at_end(*scores: xr.Dataset) -> float:
        return sum(each.error_squared_by_year.sel(region="globe")[-5:].mean().item() for each in scores)

    for name in LARGE:
        rivals = [rival for rival in bench.rivals if rival != PAIRS]
        best = min(rivals, key=lambda rival: at_end(bench.scores(name, rival)))
        excess = at_end(bench.scores(name)) - at_end(bench.scores(name, best))
        yield Check(f"{name}, last 5 years: squared error less the best rival's, K²", excess, high=0)

    past_table = {
        f"IPSL and CanESM2 cut to 1966-{LAST_YEAR + 10}": [
            bench.members(name).sel(time=slice(1966, LAST_YEAR + 10))
            for name in ("IPSL 1850-2100", "CanESM2, 20 EOFs")
        ],
        "CESM2 to 2099": [bench.members(name) for name in ("CESM2 ssp126", "CESM2 ssp585")],
    }
    for label, ensembles in past_table.items():
        ours = at_end(*(skill.score(each, bench.network(each), regions="globe") for each in ensembles))
        theirs = at_end(
            *(skill.score(each, decompose(each, REGRESSION), regions="globe") for each in ensembles)
        )
        what = f"{label}, past the forcing table, last 5 years: squared error less `{REGRESSION}`'s, K²"
        yield Check(what, (ours - theirs) / len(ensembles), high=0)


def means_of_members(bench: Bench) -> Iterator[Check]:
    """The mean of a few members"""
    for name, size in ((CESM1, 2), (CESM1, 4), (MIROC6, 5)):
        groups = in_groups(bench.members(name), size)
        scores = score_groups(groups, bench.network(groups.mean("within", keep_attrs=True)))
        # Against the same truth, so that its noise cancels.
        singles = [
            score_groups(groups, each)
            for each in in_groups(bench.result(name).forced_response, size).transpose("within", ...)
        ]
        single = skill.pool(singles)
        what = f"{name}, mean of {size}"
        over_plain = np.sqrt(size / scores.n_eq.sel(region="globe").item())
        yield Check(f"{what}: RMSE over that of the mean itself", over_plain, high=1)
        yield Check(f"{what}: RMSE over that from one member", error_ratio(scores, single), high=1)


def record_lengths(bench: Bench) -> Iterator[Check]:
    """Short and long records"""
    for name in (CESM1, MIROC6):
        members = bench.members(name)[:20, -30:]
        ours, theirs = (
            skill.score(members, each) for each in (bench.network(members), decompose(members, REGRESSION))
        )
        yield Check(
            f"{name}, last 30 years alone: RMSE over `{REGRESSION}`'s", error_ratio(ours, theirs), high=1
        )

    # There is no 1,000-year run at hand, so join the 16 CESM1 members' departures from their ensemble means.
    runs = [bench.open(file).tas for file in ("CESM1_historical", "CESM1_no_aerosol")]
    pieces = np.concatenate([(run - run.mean("member")).values * (8 / 7) ** 0.5 for run in runs])
    years = xr.Variable("time", np.arange(1, 1001), {"units": "year"})
    coords = {"time": years, "lat": runs[0].lat, "lon": runs[0].lon}
    noise = xr.DataArray(np.concatenate(pieces)[:1000], coords, name="tas", attrs={"units": "K"})
    what = "1,000 years of CESM1's variability"
    yield Check(f"{what}: forced response, K rms", rms(bench.network(noise).forced_response), high=0.04)
    pattern = slope(bench.members(CESM1).mean("member"))
    truth = 3 * (1 - np.exp(-noise.time / 200)) * pattern / area_mean(pattern)
    run = noise.copy(data=noise + truth)
    errors = (
        each.forced_response - (truth - truth.mean("time"))
        for each in (bench.network(run), decompose(run, REGRESSION))
    )
    ratio = np.divide(*map(rms, errors))
    yield Check(f"{what} plus a known 3 K warming: RMSE over `{REGRESSION}`'s", ratio, high=1)


def standard_errors(bench: Bench) -> Iterator[Check]:
    """The standard error"""
    for name in LARGE:
        yield Check(
            f"{name}: over the real error", bench.overall(name, NETWORK).stderr_ratio.item(), 0.75, 1.25
        )
    stderr = bench.result(CESM1).forced_stderr
    poles, tropics = stderr.where(abs(stderr.lat) > 60), stderr.where(abs(stderr.lat) < 30)
    yield Check(f"{CESM1}: poleward of 60° over the tropics", rms(poles) / rms(tropics), low=1)
    for label, years in (("first", slice(3)), ("last", slice(-3, None))):
        ratio = rms(stderr[:, years]) / rms(stderr[:, 20:-20])
        yield Check(f"{CESM1}: the {label} 3 years over the middle", ratio, low=1)

    # Both are taken about the mean of the later years, which is the only baseline that they share.
    members = bench.members(CESM1)
    gappy, kept = hide_early_poles(members)
    late = members.time[kept.any("lat")].values[[0, -1]]
    with_gaps, without = (
        decompose(each, NETWORK, bench.model, tuple(late)).forced_stderr.where(kept)
        for each in (gappy, members)
    )
    yield Check(
        f"{CESM1}: where the first half is hidden, over without gaps", rms(with_gaps) / rms(without), low=1
    )


def beyond_the_models(bench: Bench) -> Iterator[Check]:
    """Forced changes that no model has"""
    for name in (CESM1, MIROC6):
        whole = departures.coarse(bench.members(name))
        sets = {"random patches": list(random_patches(whole, departures.RANDOM_PATCHES))}
        sets |= {label: [patch] * 8 for label, patch in departures.NAMED.items() if name == CESM1}
        for members in (whole[:, -65:], whole[:, -41:]):
            for label, patches in sets.items():
                trials = departures.departure_trials(members, bench.network, patches).mean()
                what, is_long = f"{name}, {members.sizes['time']} years, {label}", members.sizes["time"] == 65
                yield Check(f"{what}: share recovered", trials.recovered, low=0.7 if is_long else -np.inf)
                yield Check(f"{what}: the 90% interval holds", trials.holds, low=0.8)


def without_warming(bench: Bench) -> Iterator[Check]:
    """Strong regional changes without global warming"""
    members = departures.coarse(bench.members(CESM1))
    for course, shares in departures.basin_changes(members, bench.network).items():
        yield Check(
            f"A {course} over one basin: share recovered, mean of 4 basins", np.mean(shares), 0.85, 1.15
        )
        yield Check(f"A {course} over one basin: share recovered, worst basin", min(shares), 0.85, 1.15)
    for name, share in departures.small_steps(bench.members(CESM1), bench.network).items():
        yield Check(f"A step of 5 K over {name}: share recovered", share, low=0.8)
    share = departures.relative_field(members, bench.network)
    yield Check(f"{CESM1} less its global mean: share of the trend map recovered", share, 0.85, 1.15)


BEHAVIOURS = (
    beyond_the_models,
    without_warming,
    no_invented_warming,
    only_real_volcanoes,
    no_shrinking,
    changing_coverage,
    last_years,
    means_of_members,
    record_lengths,
    standard_errors,
)
