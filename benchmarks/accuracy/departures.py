"""Add to real members a forced change that no model has, and see how much of it comes back."""

from collections.abc import Callable

import numpy as np
import pandas as pd
import xarray as xr

from benchmarks.accuracy.measures import area_mean, slope
from recipes.intervals import DEPARTURE, Patch, holds
from xforced.fields import regrid

type Method = Callable[[xr.DataArray], xr.Dataset]

DEGREES = 5
TREND_YEARS = 41
RANDOM_PATCHES = 32
STEP_SIZES = (3, 8)


NAMED = {"Eastern Pacific": Patch(0, -120, 12, 45), "Southern Ocean": Patch(-56, 0, 12, np.inf)}
BASINS = (Patch(55, -35, 8, 20), Patch(-20, 80, 10, 20), Patch(-60, -20, 8, 30), Patch(40, 180, 10, 25))
SMALL_REGIONS = {
    "the Weddell Sea": (-75, -60, 300, 360),
    "the Barents Sea": (70, 80, 20, 60),
    "France": (43, 51, 0, 8),
}


def coarse(members: xr.DataArray) -> xr.DataArray:
    return regrid(members, DEGREES, "conservative")


def departure_trials(
    members: xr.DataArray, method: Method, patches: list[Patch], driver: xr.Dataset | None = None
) -> pd.DataFrame:
    """One trial a patch, on the members in turn: the share recovered, and whether the 90% interval holds.

    The patch follows the ensemble's global warming, with either sign. Its region is where it passes one half.
    The warming of a variable other than temperature is its driver's.
    """
    warming = area_mean((members if driver is None else driver.forced_response).mean("member"))
    recent = members.time.values[-TREND_YEARS:]
    period, plain, rows = (recent[0], recent[-1]), method(members[: len(patches)]), []
    for number, patch in enumerate(patches):
        member, size = number % members.sizes["member"], DEPARTURE * (-1) ** (number + number // 8)
        region = patch.on(members) > 0.5

        def trend(field: xr.DataArray, region: xr.DataArray = region) -> xr.DataArray:
            return 10 * slope(area_mean(field.sel(time=recent).where(region)))

        departure = (warming * patch.on(members)).where(members[member].notnull())
        record = members[member] + departure * (size / trend(departure))
        found = method(record.assign_attrs(members.attrs).rename(members.name)).forced.trend(period, region)
        before, own = trend(plain.forced_response[member]), trend(members).values
        ends = (found[f"forced_trend{end}"].item() for end in ("", "_lower", "_upper"))
        rows.append(((found.forced_trend - before).item() / size, holds(*ends, own + size, member)))
    return pd.DataFrame(rows, columns=["recovered", "holds"])


def recovered(truth: xr.DataArray, estimate: xr.DataArray) -> float:
    """The estimate's regression on the truth, over all cells and years."""
    truth = truth - truth.mean("time")
    return float(area_mean((truth * estimate).mean("time")) / area_mean((truth**2).mean("time")))


def basin_changes(members: xr.DataArray, method: Method) -> dict[str, list[float]]:
    """The shares recovered of changes over one basin, added to the members' variability alone."""
    count = members.sizes["member"]
    noise = ((members - members.mean("member")) * (count / (count - 1)) ** 0.5).assign_attrs(members.attrs)
    time = (members.time - members.time[0]) / (members.time[-1] - members.time[0])
    courses = {"step": time > 0.5, "late step": time > 0.75, "hosing": 1 - np.exp(-4 * time), "ramp": time}
    shares: dict[str, list[float]] = {}
    for shift, (name, course) in enumerate(courses.items()):
        for number, basin in enumerate(BASINS):
            # A gradual change is hardly larger than slow variability until it nears the steps' middle size.
            size = STEP_SIZES[0] if "step" in name else np.mean(STEP_SIZES)
            size = STEP_SIZES[1] if number == shift else size
            core = basin.on(members) > 0.5
            change = (-1) ** (number + 1) * size * course * (2 * basin.on(members)).clip(max=1)
            record = noise[(number + 4 * shift) % count]
            forced = method(record.copy(data=record + change)).forced_response
            shares.setdefault(name, []).append(recovered(change.where(core), forced))
    return shares


def small_steps(members: xr.DataArray, method: Method) -> dict[str, float]:
    """The shares recovered of a step halfway through a warming record, over one small region."""
    shares, step = {}, 5.0 * (members.time > members.time.median())
    for number, (name, (south, north, west, east)) in enumerate(SMALL_REGIONS.items()):
        record, lat, lon = members[number], members.lat, members.lon % 360
        inside = (lat >= south) & (lat <= north) & (lon >= west) & (lon <= east)
        before, after = (method(record.copy(data=record + size * step * inside)) for size in (0, 1))
        shares[name] = recovered(
            (step * inside).where(inside), after.forced_response - before.forced_response
        )
    return shares


def relative_field(members: xr.DataArray, method: Method) -> float:
    """The share recovered of the ensemble's trend map, once each year's global mean is taken out."""
    relative = members.copy(data=members - area_mean(members))
    own, found = slope(relative), slope(method(relative).forced_response)
    others = (own.sum("member") - own) / (members.sizes["member"] - 1)
    return float(area_mean((found * others).mean("member")) / area_mean((own * others).mean("member")))
