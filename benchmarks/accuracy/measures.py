"""Small reductions of labelled fields, and the form in which they are reported."""

from typing import NamedTuple

import numpy as np
import xarray as xr

from xforced.fields import read_field


class Check(NamedTuple):
    """A measurement and the range that we aim for."""

    what: str
    value: float
    low: float = -np.inf
    high: float = np.inf

    @property
    def shortfall(self) -> float:
        """How far outside that range it lies."""
        return float(np.maximum(np.maximum(self.low - self.value, self.value - self.high), 0))


def by_year(values: xr.DataArray) -> xr.DataArray:
    return values.assign_coords(time=values.time.dt.year.values)


def area_mean(values: xr.DataArray) -> xr.DataArray:
    grid = read_field(values, dated=False).grid
    return values.weighted(xr.DataArray(grid.area.reshape(grid.shape), dims=grid.dims)).mean(grid.dims)


def rms(values: xr.DataArray) -> float:
    return float(area_mean(values**2).mean() ** 0.5)


def slope(series: xr.DataArray) -> xr.DataArray:
    """Per year, of series with no gaps."""
    time = series.time - series.time.mean()
    return xr.dot(series, time / (time**2).sum(), dim="time")
