"""How often the 90% intervals hold, how wide they are, and how well draws, histories and outlooks do."""

from collections.abc import Iterator
from statistics import NormalDist

import numpy as np
import pandas as pd
import xarray as xr

from benchmarks.accuracy.bench import CESM1, MIROC6, NATURAL, NO_AEROSOL, Bench
from benchmarks.accuracy.measures import Check, area_mean, by_year, slope
from recipes.ensembles import global_means
from recipes.intervals import REGIONS, covered_regions, holds, squared_error, statistics, timing_trials
from xforced.analysis.intervals import Interval
from xforced.analysis.regional import RegionalParts
from xforced.decomposition import decompose
from xforced.fields import anomaly, read_field, regrid

MEMBERS = 8
Z = NormalDist().inv_cdf(0.95)
TIMING_ENSEMBLES, TIMING_TRIALS = (CESM1, NO_AEROSOL, MIROC6, NATURAL, "IPSL 1901-2020"), 30


def series_coverage(result: xr.Dataset) -> float:
    """How often the intervals of plain series' 40-year trends hold, over periods that do not overlap."""
    inside = []
    for last in result.time.values[:38:-40]:
        trend = result.forced.trend((last - 39, last)).transpose("member", ...)
        ends = [trend[f"forced_trend{end}"].values for end in ("", "_lower", "_upper")]
        inside += [holds(*one, trend.total_trend.values, i) for i, one in enumerate(zip(*ends, strict=True))]
    return float(np.mean(inside))


def _means(weights: np.ndarray, values: xr.DataArray) -> np.ndarray:
    """As (member, region, year)."""
    return weights @ np.nan_to_num(values.values.reshape(*values.shape[:2], -1)).mT


def interval_scores(result: xr.Dataset) -> pd.DataFrame:
    """Scores of one ensemble's intervals, by size of region and statistic.

    `width` is relative to the interval that variability gives a member's own value. `variance_ratio` is the
    real over the reported squared error.
    """
    grid, rows = read_field(result, "forced_response").grid, []
    for size, regions in REGIONS.items():
        if not len(weights := covered_regions(result.forced_response, regions)):
            continue
        estimates = _means(weights, result.forced_response)
        members, shares = estimates + _means(weights, result.internal_variability), weights / grid.area
        masks = {
            str(i): xr.DataArray((row / row.max()).reshape(grid.shape), grid.coords, grid.dims)
            for i, row in enumerate(shares)
        }
        parts = RegionalParts(result.isel(member=slice(MEMBERS)), masks)
        for statistic, years in statistics(result.sizes["time"]).items():
            own, estimated = members @ years.T, estimates @ years.T
            error = parts.sum_error(xr.DataArray(years.astype(np.float32), dims=("case", "time")))
            below, above, stderr = (
                each.transpose("member", "region", "case").values
                for each in (*Interval(0.9).ends(xr.zeros_like(error.stderr), error), error.stderr)
            )
            inside = [
                holds(one, one + below[i], one + above[i], own, i)
                for i, one in enumerate(estimated[:MEMBERS])
            ]
            raw = 2 * Z * own.var(axis=0, ddof=1).mean(axis=1) ** 0.5
            width = ((above - below).mean(axis=(0, 2)) / raw).mean()
            ratio = (squared_error(own, estimated).mean(axis=1) / (stderr**2).mean(axis=(0, 2))).mean()
            rows.append((size, statistic, np.mean(inside), width, ratio))
    return pd.DataFrame(rows, columns=["regions", "statistic", "coverage", "width", "variance_ratio"])


def real_intervals(bench: Bench) -> Iterator[Check]:
    """Intervals of regional means and trends, over the four ensembles"""
    scores = pd.concat(interval_scores(bench.result(name)) for name in (CESM1, NO_AEROSOL, MIROC6, NATURAL))
    for statistic, mean in scores.groupby("statistic", sort=False)[["coverage", "width"]].mean().iterrows():
        yield Check(f"{statistic}: the 90% interval holds", mean.coverage, 0.85, 0.95)
        yield Check(f"{statistic}: width over that of the record's own value", mean.width)


def timing(bench: Bench) -> Iterator[Check]:
    """The timing test: a region's 40-year trend"""
    rows = []
    for seed, name in enumerate(TIMING_ENSEMBLES):
        members = regrid(bench.members(name)[:MEMBERS], 5, "conservative")
        for trial in timing_trials(members, TIMING_TRIALS, seed):
            found = trial.result.forced.trend(trial.period, trial.region)
            lower, upper = found.forced_trend_lower.item(), found.forced_trend_upper.item()
            rows.append(
                (trial.course, lower <= trial.truth <= upper, (upper - lower) ** 2, trial.raw_error**2)
            )
    means = pd.DataFrame(rows, columns=["course", "holds", "width", "raw"]).groupby("course").mean()
    for course, aim in (("no patch", (0.85, 0.95)), ("late", (0.8,)), ("hump", (0.7,))):
        yield Check(f"{course}: the 90% interval holds", means.holds[course], *aim)
    width = (means.width / means.raw)["no patch"] ** 0.5 / (2 * Z)
    yield Check("no patch: width over that of the record's own trend", width, high=0.9)


def slow_noise(bench: Bench) -> Iterator[Check]:
    """Slow noise"""
    random, years = np.random.default_rng(0), np.arange(1951, 2021)
    for memory in (0.8, 0.9, 0.95):
        noise = random.normal(size=(370, 200))
        for year in range(1, len(noise)):
            noise[year] += memory * noise[year - 1]
        levels = xr.DataArray(
            noise[-len(years) :], {"time": years}, ("time", "member"), "level", {"units": "m"}
        )
        driver = area_mean(bench.members(MIROC6)[0].sel(time=years, drop=True)).drop_vars("member")
        trend = decompose(levels, driver=driver.assign_attrs(units="K")).forced.trend(attribute=True)
        found = (trend.anthropogenic_trend_lower > 0) | (trend.anthropogenic_trend_upper < 0)
        yield Check(
            f"Unforced series, lag-one correlation {memory}: a human trend is found",
            found.mean().item(),
            high=0.2,
        )

    table = pd.read_csv(bench.data / "train" / "global_means.csv.gz")
    runs = table[(table.model == "CNRM-CM6-1") & (table.experiment == "historical")]
    series = runs.set_index(["member", "year"]).tas.to_xarray().assign_attrs(units="K")
    change = decompose(series).forced.change(2014, (1850, 1900))
    ends = zip(*(change[f"forced_change{end}"].values for end in ("", "_lower", "_upper")), strict=True)
    inside = [holds(*one, change.total_change.values, member) for member, one in enumerate(ends)]
    yield Check(
        "CNRM-CM6-1's global mean (a training model): the last year's warming is held", np.mean(inside), 0.8
    )


def agreement_of_draws(bench: Bench) -> Iterator[Check]:
    """The ends of 2,000 draws' interval less the built-in one's, over its width"""
    result = decompose(regrid(bench.members(CESM1)[0], 10, "conservative"))
    drawn, misses = result.forced.draws(2000), []
    for region in (
        result.lat > -90,
        result.lat > 60,
        abs(result.lat) < 10,
        (result.lat > 30) & (result.lon < 60),
    ):
        series = area_mean(drawn.where(region))
        for period in ((1955, 2019), (1980, 2019), (2005, 2019)):
            built = result.forced.trend(
                period, region.broadcast_like(result.forced_response[0].drop_vars("time"))
            )
            ends = np.array([built.forced_trend_lower, built.forced_trend_upper])
            found = np.quantile(10 * slope(series.sel(time=slice(*period))), (0.05, 0.95))
            misses.append(abs(found - ends).max() / np.ptp(ends))
    yield Check("The worst of 12 regional trends", max(misses), high=0.1)


def synthetic_members(bench: Bench) -> Iterator[Check]:
    """The spread of 40-year trends in histories made from one member, over the real ensemble's"""
    random = np.random.default_rng(0)
    for name in (CESM1, NO_AEROSOL, MIROC6, NATURAL):
        members = regrid(bench.members(name), 10, "conservative")
        regions = np.vstack([covered_regions(members, each) for each in REGIONS.values()])
        cells = np.eye(regions.shape[1])[regions[0] > 0]
        made: dict[str, list[xr.DataArray]] = {"xforced": [], "two-year blocks": []}
        for member in members[:4]:
            made["xforced"].append(decompose(member).forced.synthetic_ensemble(60))
            residual = member - slope(member) * (member.time - member.time.mean())
            steps = random.integers(len(member) - 1, size=(60, 20, 1)) + np.arange(2)
            made["two-year blocks"].append(
                residual.isel(time=xr.DataArray(steps.reshape(60, -1), dims=("draw", "step")))
            )
        for places, weights in (("cells", cells), ("regions", regions)):
            real, yearly = (
                _trend_variance(weights, members),
                _means(weights, members).var(axis=0).mean(axis=1),
            )
            for maker, histories in made.items():
                made_variance = np.array([_trend_variance(weights, each) for each in histories])
                logs = np.log(made_variance / real) / 2
                aim = (0.9, 1.1) if maker == "xforced" else ()
                yield Check(
                    f"{name}, {places}, {maker}",
                    ((made_variance / yearly).mean() / (real / yearly).mean()) ** 0.5,
                    *aim,
                )
                yield Check(f"{name}, {places}, {maker}: rms of its logarithm", np.sqrt((logs**2).mean()))


def _trend_variance(weights: np.ndarray, members: xr.DataArray) -> np.ndarray:
    trends = _means(weights, members) @ statistics(members.shape[1])["40-year trend"].T
    return trends.var(axis=0, ddof=1).mean(axis=1)


def outlook_scores(ensembles: list[xr.DataArray], lasts: range) -> tuple[float, float]:
    """The next decade's error over a 30-year line's, and the share of single years inside the interval."""
    ours, lines, inside = [], [], []
    for members in ensembles:
        first = int(members.time[0])
        for last in (year for year in lasts if first + 40 <= year <= members.time[-1] - 10):
            known, start = members.sel(time=slice(last)), members.sel(time=slice(first + 19)).mean("time")
            future = (members.sel(time=slice(last + 1, last + 10)) - start).rename(time="year")
            found = decompose(known).forced.outlook(10, (first, first + 19)).sel(year=future.year)
            recent = known.sel(time=slice(last - 29, None))
            line = recent.mean("time") - start + 20 * slope(recent)
            for errors, forecast in ((ours, found.forced_change.mean("year")), (lines, line)):
                errors.append(float(((forecast - future.mean("year")) ** 2).mean()))
            inside.append(
                float(((found.total_change_lower < future) & (future < found.total_change_upper)).mean())
            )
    return (np.mean(ours) / np.mean(lines)) ** 0.5, float(np.mean(inside))


def outlooks(bench: Bench) -> Iterator[Check]:
    """Outlooks and warming levels"""
    boxes = by_year(anomaly(bench.open("CESM1-LE_boxes").tas))
    globe = boxes.sel(region="global", drop=True)
    trained = [each.members for each in global_means(bench.data / "train") if each.group.startswith("hist")][
        ::2
    ]
    sets = {
        "CESM1's 40 global means, from 1970-2060": ([globe], range(1970, 2061, 10)),
        "CESM1's 16 boxes, from 1970-2060": ([boxes.drop_sel(region="global")[:5]], range(1970, 2061, 15)),
        "CESM1's fields, from 1995-2009": (
            [regrid(bench.members(CESM1), 10, "conservative")],
            range(1995, 2010, 7),
        ),
        "The training models' global means, from 1964-2004": (trained, range(1964, 2005, 10)),
    }
    for name, (ensembles, lasts) in sets.items():
        ratio, inside = outlook_scores(ensembles, lasts)
        yield Check(f"{name}: the next decade's error over a 30-year line's", ratio, high=0.85)
        yield Check(f"{name}: single years fall inside", inside, 0.85, 0.95)
    truth = (globe.mean("member") - globe.sel(time=slice(1949)).mean()).rolling(time=5, center=True).mean()
    result, held = decompose(globe), []
    for warming in (1, 1.5, 2, 3):
        found, year = (
            result.forced.warming_level(warming, (1920, 1949)),
            truth.time[truth >= warming][0].item(),
        )
        held.append(((found.year_lower <= year) & (year <= found.year_upper)).mean())
    yield Check("CESM1's 40 global means: the year of 1, 1.5, 2 and 3 K is held", np.mean(held), low=0.85)


INTERVALS = (timing, real_intervals, slow_noise, agreement_of_draws, synthetic_members, outlooks)
