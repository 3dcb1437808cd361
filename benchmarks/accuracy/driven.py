"""What is measured of precipitation, other variables, regions and plain series, and what we aim for."""

from collections.abc import Iterator
from functools import partial
from itertools import product

import numpy as np
import pandas as pd
import xarray as xr

from benchmarks.accuracy import departures
from benchmarks.accuracy.bench import CESM1, MIROC6, Bench, in_groups, score_groups
from benchmarks.accuracy.intervals import interval_scores, series_coverage
from benchmarks.accuracy.measures import Check, by_year, rms, slope
from recipes.intervals import DEPARTURE, random_patches
from recipes.patterns import precipitation
from recipes.sources import HELD_OUT, Sources
from xforced import skill
from xforced.decomposition import decompose
from xforced.fields import anomaly

CLASSICAL = ("global_mean", "lfca", "lim", "linear", "polynomial", "lowpass")
SCENARIOS = ("CESM2_ssp126", "CESM2_ssp585")
BOX_TARGETS = {
    ("tas", 1950, 2022): 24,
    ("tas", 1920, 2100): 28,
    ("pr", 1950, 2022): 38,
    ("pr", 1920, 2100): 38,
}
CONTINENTS = {"Europe": (35, 70, 0, 45), "North America": (15, 70, 230, 300), "Africa": (-35, 35, 0, 50)}


def _pair(data: xr.Dataset, name: str = "pr") -> tuple[xr.DataArray, xr.DataArray]:
    return by_year(anomaly(data[name])), by_year(anomaly(data.tas))


def _pooled(ensembles: list[xr.DataArray], results: list[xr.Dataset]) -> xr.Dataset:
    """Scores over the whole grid, with trends over each whole record."""
    periods = (tuple(each.time.values[[0, -1]]) for each in ensembles)
    scores = (
        skill.score(*pair, regions="globe", trend_period=period)
        for *pair, period in zip(ensembles, results, periods, strict=True)
    )
    return skill.pool(scores).sel(region="globe")


def _against_classical(
    what: str, ensembles: list[xr.DataArray], results: list[xr.Dataset], target: float = -np.inf
) -> Iterator[Check]:
    ours = _pooled(ensembles, results)
    yield Check(f"{what}: `n_eq_trend`", ours.n_eq_trend.item(), low=target)
    rivals = (_pooled(ensembles, [decompose(each, method) for each in ensembles]) for method in CLASSICAL)
    best = min(rival.trend_error_squared.item() for rival in rivals)
    yield Check(
        f"{what}: squared trend error over the best classical method's",
        ours.trend_error_squared.item() / best,
        high=1,
    )


def _trend_coverage(what: str, results: list[xr.Dataset]) -> Check:
    scores = pd.concat(map(interval_scores, results))
    held = scores[scores.statistic.str.contains("trend")].coverage.mean()
    return Check(f"{what}: 90% intervals of regional trends hold", held, 0.85, 0.95)


def rain(bench: Bench) -> Iterator[Check]:
    """Precipitation"""
    for years, target in ((45, 2.5), (85, 1.1)):
        pairs = {name: _pair(bench.open(name).isel(time=slice(years))) for name in SCENARIOS}
        ensembles = [members for members, _ in pairs.values()]
        results = [decompose(members, driver=driver) for members, driver in pairs.values()]
        what = f"CESM2, first {years} years"
        yield from _against_classical(f"{what}, two scenarios pooled", ensembles, results, target)
        for name, members, result in zip(pairs, ensembles, results, strict=True):
            worth = _pooled([members], [result]).n_eq_trend.item()
            yield Check(
                f"{what}, {name.split('_')[1]}: `n_eq_trend`", worth, target if years == 85 else -np.inf
            )
        undriven = _pooled(ensembles, list(map(decompose, ensembles)))
        yield Check(f"{what}, pooled, with no driver: `n_eq_trend`", undriven.n_eq_trend.item())
        yield _trend_coverage(what, results)

    members, driver = (departures.coarse(each[:, :65]) for each in _pair(bench.open(SCENARIOS[1])))
    driver = decompose(driver)
    trials = departures.departure_trials(
        members,
        partial(decompose, driver=driver),
        list(random_patches(members, departures.RANDOM_PATCHES)),
        driver,
    )
    yield Check(
        "CESM2 ssp585, 65 years, random departures: the 90% interval holds", trials.holds.mean(), low=0.8
    )

    noise = in_groups(members, 2).diff("within").squeeze(drop=True).assign_attrs(members.attrs)
    kept = rms(slope(decompose(noise).forced_response)) / rms(slope(noise))
    yield Check(
        "The difference of two members, with no driver: share of its trend called forced", kept, high=0.5
    )


def regional_rain(bench: Bench) -> Iterator[Check]:
    """Southern Africa's precipitation, in families held out of the pattern"""
    train = bench.data / "train"
    model, ensembles, results = precipitation(Sources(train)), [], []
    for path in sorted(train.glob("precipitation/southern_africa/*.nc")):
        if path.stem.startswith(HELD_OUT):
            members, driver = (
                by_year(anomaly(xr.load_dataarray(each)))[:, -65:]
                for each in (path, train / "sst_ensembles" / path.name)
            )
            ensembles.append(members)
            results.append(decompose(members, model=model, driver=driver))
    yield from _against_classical("1950-2014", ensembles, results)
    yield _trend_coverage("1950-2014", results)


def other_variables(bench: Bench) -> Iterator[Check]:
    """A variable with no learned pattern"""
    members, driver = _pair(bench.open(SCENARIOS[1]).isel(time=slice(45)))
    members = members.rename("unknown").drop_attrs(deep=False)
    result = decompose(members, driver=driver)
    yield from _against_classical(
        "CESM2 ssp585 precipitation, unlabelled, first 45 years", [members], [result]
    )
    yield _trend_coverage("The same", [result])
    hottest = next(iter(bench.open("IPSL-CM6A-LR_historical_ssp585_txx").data_vars.values()))
    members = by_year(anomaly(hottest)).sel(time=slice(1950, 2020)).rename("unknown").drop_attrs(deep=False)
    result = decompose(members, driver=bench.result("IPSL 1850-2100"))
    yield from _against_classical("IPSL's hottest day, unlabelled, 1950-2020", [members], [result])


def plain_series(bench: Bench) -> Iterator[Check]:
    """The 16 boxes of CESM1's 40 members, driven by the global mean"""
    boxes = bench.open("CESM1-LE_boxes")
    for (name, first, last), target in BOX_TARGETS.items():
        members, driver = _pair(boxes.sel(time=slice(str(first), str(last))), name)
        members, driver = members.drop_sel(region="global"), decompose(driver.sel(region="global"))
        result = decompose(members, driver=driver)
        noise = members.var("member", ddof=1).mean("time")
        error = skill.relative_error(members.values, result.forced_response.values, 1 / noise.values)
        yield Check(f"{name}, {first}-{last}: `n_eq`", 1 / error, low=target)
        yield Check(
            f"{name}, {first}-{last}: 90% intervals of 40-year trends hold",
            series_coverage(result),
            0.85,
            0.95,
        )
        if last == 2022:
            # As large beside each box's noise as 0.15 K a decade is beside the eastern Pacific's 0.55 K.
            warming = driver.forced_response.mean("member")
            departure = (
                warming / (10 * slope(warming[-departures.TREND_YEARS :])) * DEPARTURE * noise**0.5 / 0.55
            )
            signs = xr.DataArray(np.resize([1, -1], noise.size), dims="region")
            result = decompose(members.copy(data=members + signs * departure), driver=driver)
            yield Check(
                f"{name}, {first}-{last}: the same, with a departure", series_coverage(result), low=0.8
            )


def continents(bench: Bench) -> Iterator[Check]:
    """Continents cut from CESM1"""
    whole, members, results = bench.result(CESM1), bench.members(CESM1), []
    for (name, (south, north, west, east)), driver in product(CONTINENTS.items(), (whole, None)):
        box = {"lat": slice(south, north), "lon": slice(west, east)}
        cut = members.sortby("lat").sel(box)
        result = decompose(cut, driver=driver)
        ours, theirs = (
            skill.score(cut, each.forced_response, regions="globe").sel(region="globe")
            for each in (result, whole.sortby("lat").sel(box))
        )
        # The squared errors of so small a box are too noisy for a ratio, but their difference is not.
        excess = (ours.error_squared - theirs.error_squared) / ours.internal_variance
        share = 1 / (1 + excess.item() * bench.overall(CESM1).n_eq.item())
        driven = "no driver" if driver is None else "the global record as driver"
        yield Check(
            f"{name}, {driven}: `n_eq` over the global result's", share, -np.inf if driver is None else 0.9
        )
        results += [] if driver is None else [result]
    yield _trend_coverage("With the driver", results)


def small_ensembles(bench: Bench) -> Iterator[Check]:
    """One forced response from several members"""
    groups = in_groups(bench.members(MIROC6), 5)
    result = decompose(groups, model=bench.model, member_dim="within")
    scores = score_groups(groups, result.isel(within=0).drop_attrs()).sel(region="globe")
    yield Check(
        f"{MIROC6}, five members: `n_eq` over that from one",
        (scores.n_eq / bench.overall(MIROC6).n_eq).item(),
        low=1,
    )
    spread = rms(result.internal_variability) / rms(bench.result(MIROC6).internal_variability)
    yield Check("Their internal variability over that found in each alone", spread, 0.97, 1.03)


DRIVEN = (rain, regional_rain, other_variables, plain_series, continents, small_ensembles)
