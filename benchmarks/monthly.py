"""Score monthly decompositions against two simpler ways to get one: `python -m benchmarks.monthly`.

Needs XFORCED_DATA, and rewrites the table in docs/seasons.md.
"""

import os
from pathlib import Path

import numpy as np
import pandas as pd
import xarray as xr

from manual.pages import markdown, update_page
from xforced.fields import identify_quantity, read_field
from xforced.methods.classical.global_mean import GlobalMean
from xforced.methods.numerics.regression import regress

PAGE = Path(__file__).parents[1] / "docs" / "seasons.md"
METHODS = ("global_mean", "unet")


def flat(data):
    """(member, year, step of the year, cell)."""
    years = np.unique(data.time.dt.year).size
    return data.values.reshape(len(data), years, data.sizes["time"] // years, -1)


def interpolated(annual):
    """Straight lines between mid-years, centred like the anomalies on each calendar month's mean."""
    years = annual.shape[1]
    months = (np.arange(12 * years) + 0.5) / 12 - 0.5
    lines = xr.DataArray(annual[:, :, 0], {"dim_1": np.arange(years)})
    lines = lines.interp(dim_1=months, kwargs={"fill_value": "extrapolate"}).values
    lines = lines.reshape(len(annual), years, 12, -1)
    return lines - lines.mean(axis=1, keepdims=True)


def regression_by_month(ds, months):
    """Each calendar month regressed on the smoothed annual global mean, which is steadier than its own."""
    field = read_field(ds.forced.anomaly())
    smoother = GlobalMean(field.time.years, field.grid.area, identify_quantity(field.data))
    fitted = []
    for annual, member in zip(flat(field.data), months, strict=True):
        series, _ = smoother.smooth(annual[:, 0] @ field.grid.area)
        fitted.append(regress(member.reshape(len(member), -1), series[:, None]).fitted)
    return np.reshape(fitted, months.shape)


def error(estimate, months, area):
    """RMS error against the mean of the other members, less that mean's own noise."""
    others = (months.sum(axis=0) - months) / (len(months) - 1)
    noise = months.var(axis=0, ddof=1).mean(axis=(0, 1)) / (len(months) - 1)
    return np.sqrt(np.average(((estimate - others) ** 2).mean(axis=(0, 1, 2)) - noise, weights=area))


def main():
    ds = xr.load_dataset(Path(os.environ["XFORCED_DATA"]) / "test" / "CESM2_ssp585_monthly.nc")
    months, grid = flat(ds.forced.anomaly(freq="month")), read_field(ds).grid
    regions = {"Globe": grid.area, "North of 60°N": grid.area * (grid.lat > 60)}
    estimates = {"Regression for each calendar month": regression_by_month(ds, months)}
    for method in METHODS:
        annual = flat(ds.forced.decompose(method).forced_response)
        estimates[f"`{method}`, annual, interpolated"] = interpolated(annual)
        monthly = ds.forced.decompose(method, freq="month").forced_response
        estimates[f'`{method}`, `freq="month"`'] = flat(monthly)

    errors = {
        f"{region} (K)": {name: f"{error(each, months, area):.3f}" for name, each in estimates.items()}
        for region, area in regions.items()
    }
    table = markdown(pd.DataFrame(errors), "Estimate")
    print(table)
    update_page(PAGE, {"monthly": table})


if __name__ == "__main__":
    main()
