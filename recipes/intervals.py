"""How often 90% intervals hold: on real ensembles, and where a known change has its own timing."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import xarray as xr
from scipy.special import stdtrit

from xforced.decomposition import decompose
from xforced.fields import read_record
from xforced.fields.regions import PAPER_REGIONS, Box, named_weights

REGIONS = {
    "global": ["globe"],
    "large": [*PAPER_REGIONS[1:], "tropics", "northern_hemisphere", "southern_hemisphere"],
    "30° boxes": [Box(s, s + 30, w, w + 30) for s in range(-90, 90, 30) for w in range(-180, 180, 60)],
}
MIN_REGION_COVERAGE, MIN_PATCH_COVERAGE = 0.3, 0.5
TREND_YEARS, HUMP_YEARS = 40, 35
# In K a decade: about how far the observed eastern Pacific and Southern Ocean lie from the models.
DEPARTURE = 0.15
COURSES = ("no patch", "late", "hump")


def statistics(years: int) -> dict[str, np.ndarray]:
    """What users compute from a regional series, each as (case, year) weights on its years."""

    def trends(length: int) -> np.ndarray:
        slope = np.arange(length) - (length - 1) / 2
        starts = range(years - length, -1, -10)
        return np.stack(
            [np.pad(slope / (slope @ slope), (start, years - length - start)) for start in starts]
        )

    change = np.zeros((1, years))
    change[:, :20], change[:, -20:] = -1 / 20, 1 / 20
    return {
        "one year": (np.eye(years) - 1 / years)[:: -1 - years // 12],
        "15-year trend": trends(15),
        "40-year trend": trends(TREND_YEARS),
        "first to last 20 years": change,
    }


def covered_regions(members: xr.DataArray, regions: list) -> np.ndarray:
    """Weights (region, cell) that sum to 1 over the cells with data, for regions with enough of them."""
    grid, rows = read_record(members).grid, []
    present = members.notnull().all(["member", "time"]).values.ravel()
    for region in regions:
        try:
            (area,) = named_weights(grid, region)[1]
        except ValueError:  # the grid does not reach it
            continue
        if region == "globe" or area @ present >= MIN_REGION_COVERAGE * area.sum():
            rows.append(area * present / (area @ present))
    return np.array(rows)


def holds(
    estimate: np.ndarray, lower: np.ndarray, upper: np.ndarray, own: np.ndarray, member: int
) -> np.ndarray:
    """Whether one member's interval holds the mean of the others' `own` values, given that mean's noise."""
    others = np.delete(own, member, axis=0)
    noise = stdtrit(len(others), 0.95) * np.sqrt(own.var(axis=0, ddof=1) / len(others))
    miss = others.mean(axis=0) - estimate
    return abs(miss) <= np.hypot(np.where(miss > 0, upper, lower) - estimate, noise)


def squared_error(members: np.ndarray, estimates: np.ndarray) -> np.ndarray:
    """The estimates' unbiased mean squared error, over a first axis of members."""
    n = len(members)
    others = (members.sum(axis=0) - members) / (n - 1)
    return ((estimates - others) ** 2).mean(axis=0) - members.var(axis=0, ddof=1) / (n - 1)


class Patch(NamedTuple):
    """A Gaussian, by its centre and its standard deviations in degrees."""

    lat: float
    lon: float
    height: float
    width: float

    def on(self, field: xr.DataArray) -> xr.DataArray:
        east = (field.lon - self.lon + 180) % 360 - 180
        return np.exp(-(((field.lat - self.lat) / self.height) ** 2 + (east / self.width) ** 2) / 2)


def area_mean(values: xr.DataArray) -> xr.DataArray:
    return values.weighted(np.cos(np.radians(values.lat))).mean(["lat", "lon"])


def random_patches(members: xr.DataArray, count: int, seed: int = 0) -> Iterator[Patch]:
    """Patches anywhere that the members have data, 8-20° tall and up to four times as wide."""
    random, found = np.random.default_rng(seed), 0
    has_data = members.notnull().all(["member", "time"])
    while found < count:
        lat, height = np.degrees(np.arcsin(random.uniform(-1, 1))), random.uniform(8, 20)
        width = height * random.uniform(1, 4) / np.cos(np.radians(lat))
        patch = Patch(lat, random.uniform(0, 360), height, width)
        if area_mean(has_data.where(patch.on(members) > 0.5)) >= MIN_PATCH_COVERAGE:
            found += 1
            yield patch


class Trial(NamedTuple):
    """A decomposed record whose region has a known forced trend, per decade."""

    course: str
    result: xr.Dataset
    region: xr.DataArray
    period: tuple[int, int]
    truth: float
    raw_error: float
    """That of the record's own trend."""


def timing_trials(members: xr.DataArray, count: int, seed: int = 0) -> Iterator[Trial]:
    """Add to a known forced field real variability, and a patch with its own course in time.

    The field is the estimate from all the members, and the variability is the difference of two over √2. A
    late change covers the record's last 40 years. A hump rises for 35 years and then falls for as long, and
    its trend is taken over either side.
    """
    forced = decompose(members, member_dim="member").forced_response.isel(member=0, drop=True)
    random, time = np.random.default_rng(seed), members.time
    first, last = int(time[0]), int(time[-1])
    for patch in random_patches(members, count, seed):
        one, other = (members[each].drop_vars("member") for each in random.permutation(len(members))[:2])
        noise, region = (one - other) / 2**0.5, patch.on(members) > 0.5
        shape = patch.on(members) / area_mean(patch.on(members).where(region & noise.notnull().all("time")))
        shape *= random.choice([-1, 1]) * DEPARTURE / 10
        peak = int(random.integers(max(min(first, last - 45) + 30, last - 90), last - 29))
        side = random.choice([peak - HUMP_YEARS - 2, peak - 2]).clip(first, last - TREND_YEARS + 1)
        courses = 0 * time, (time - last + TREND_YEARS).clip(0), (HUMP_YEARS - abs(time - peak)).clip(0)
        starts = last - TREND_YEARS + 1, last - TREND_YEARS + 1, int(side)
        for name, course, start in zip(COURSES, courses, starts, strict=True):
            truth, period = forced + course * shape, (start, start + TREND_YEARS - 1)
            record = (truth + noise).transpose(*forced.dims).assign_attrs(members.attrs).rename(members.name)
            trends = (
                10
                * np.polyfit(range(TREND_YEARS), area_mean(each.where(region)).sel(time=slice(*period)), 1)[0]
                for each in (truth, noise)
            )
            yield Trial(name, decompose(record.astype(np.float32)), region, period, *trends)
