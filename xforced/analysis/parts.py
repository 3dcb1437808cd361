"""A decomposition as maps or as regional series, with its errors. Every analysis starts here."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from xforced import uncertainty
from xforced.analysis.averaging import area_means
from xforced.analysis.intervals import Doubt, described, spread
from xforced.errors import InputError
from xforced.fields import with_history
from xforced.fields.axes import Horizontal, find_horizontal, scalar_name
from xforced.fields.flat import Operand, apply_flat
from xforced.fields.periods import read_period, span
from xforced.fields.regions import Box, Regions, named_weights
from xforced.results import FORMAT_ATTR
from xforced.uncertainty.prior_free import slow_cosines
from xforced.uncertainty.records import Axes, Record, read_axes

END_YEARS = 20
MIN_COVERAGE = 0.2  # below it, the coastal cells of an ocean record would pass for the land
DRAWS = 1000


class Leftover(NamedTuple):
    """The regression of an internal part on the leading forced series. See `prior_free.leftover`."""

    coefficient: xr.DataArray
    stderr: xr.DataArray
    slow_spread: xr.DataArray


class Parts:
    """The two parts of a decomposition in every cell."""

    def __init__(self, result: xr.Dataset) -> None:
        if isinstance(result, xr.Dataset):  # read_axes refuses anything else
            if "forced_response_lower" in result:
                raise InputError("This is already a regional mean. Pass region= with the decomposition.")
            self._selected = _selected_axes(result)
            result = result.expand_dims(self._selected)
        field, self.axes = read_axes(result)
        assert field.time is not None
        self.result, self.grid, self.time = result, field.grid, field.time
        self.units = str(field.data.attrs.get("units", ""))
        self.years = (int(self.time.years.min()), int(self.time.years.max()))
        self.record_dims = [str(dim) for dim in field.record_dims]
        self._order = list(field.data.dims)
        self.steps_per_year = len(self.axes.step_year) // len(self.axes.years)
        self.in_reference = self.axes.in_reference[self.axes.step_year]
        self.reference_period = span(self.time.years[self.in_reference][[0, -1]].tolist())

    @cached_property
    def forced(self) -> xr.DataArray:
        return self.result["forced_response"]

    @cached_property
    def internal(self) -> xr.DataArray:
        return self.result["internal_variability"]

    @cached_property
    def stderr(self) -> xr.DataArray:
        return self.result["forced_stderr"]

    @cached_property
    def leading(self) -> xr.DataArray:
        """The leading forced series, on the result's zero line."""
        arrays = (self.result["forced_response"], self.result["forced_stderr"])
        series = self.per_record(self.axes.leading, *arrays, dims=[self.time.dim])
        return series - series.isel({self.time.dim: self.in_reference}).mean(self.time.dim)

    @cached_property
    def leftover(self) -> Leftover:
        """Members that share a forced response speak to it together."""
        return self.leftover_of(self.internal.mean(self.axes.pooled) if self.axes.pooled else self.internal)

    def leftover_of(self, internal: xr.DataArray) -> Leftover:
        arrays = xr.apply_ufunc(
            self.axes.leftover,
            internal,
            self.leading,
            input_core_dims=[[self.time.dim]] * 2,
            output_core_dims=[[]] * 3,
            dask="parallelized",
            output_dtypes=[np.float32] * 3,
            dask_gufunc_kwargs={"allow_rechunk": True},
            keep_attrs=False,
        )
        return Leftover(*arrays)

    def doubt(self, stderr: xr.DataArray, leading: xr.DataArray, leftover: Leftover | None = None) -> Doubt:
        """Of a statistic of the forced part, given its standard error and its value for `leading`."""
        coefficient, noise, _ = leftover or self.leftover
        return Doubt(
            stderr, coefficient * leading, noise * abs(leading), slow_cosines(len(self.axes.years)) - 1
        )

    def step_doubt(self) -> Doubt:
        """Of the forced part at each step."""
        return self.doubt(self.stderr, self.leading)

    def sum_doubt(self, weights: xr.DataArray) -> Doubt:
        """Of a weighted sum of the forced part over time."""
        return self.doubt(self._sum_stderr(weights), xr.dot(weights, self.leading, dim=self.time.dim))

    def change_doubt(self, baseline: tuple[int, int]) -> Doubt:
        """Of the forced part's change from its mean over a baseline."""
        change = self.leading - self.mean_over(self.leading, baseline)
        return self.doubt(self._change_stderr(baseline), change)

    def of_map(self, field: xr.DataArray) -> xr.DataArray:
        """A field that has no time axis, in these parts' places."""
        return field

    def _sum_stderr(self, weights: xr.DataArray) -> xr.DataArray:
        arrays = (weights, self.forced, self.internal, self.stderr)
        return self.per_record(partial(_sum_stderr, self.axes), *arrays, dims=self.grid.dims)

    def _change_stderr(self, baseline: tuple[int, int]) -> xr.DataArray:
        return uncertainty.change_stderr(self.result, baseline)

    def along_time(self, values: np.ndarray) -> xr.DataArray:
        return xr.DataArray(values, dims=self.time.dim)

    def period(self, given: Any, default: tuple[int, int]) -> tuple[int, int]:
        """The years that the user gave, which the record must span, or else the default."""
        return default if given is None else read_period(given, self.years)

    def within(self, period: tuple[int, int]) -> np.ndarray:
        return (self.time.years >= period[0]) & (self.time.years <= period[1])

    def first_years(self) -> tuple[int, int]:
        return self.years[0], self.years[0] + END_YEARS - 1

    def last_years(self) -> tuple[int, int]:
        return self.years[1] - END_YEARS + 1, self.years[1]

    def mean_over(self, values: xr.DataArray, period: tuple[int, int]) -> xr.DataArray:
        """The mean of the steps present in a period."""
        values = values.isel({self.time.dim: np.flatnonzero(self.within(period))})
        count = values.count(self.time.dim).astype(np.float32)
        return values.sum(self.time.dim) / count.where(count > 0)

    def per_record(
        self, function: Callable[..., Any], *arrays: xr.DataArray, dims: Sequence[Hashable], **sizes: int
    ) -> xr.DataArray:
        """Apply a function of (step, cell) arrays that returns an array along `dims`."""
        output = {dim: sizes.get(str(dim)) or self.result.sizes[dim] for dim in dims}
        operands = [Operand(array, [self.time.dim]) for array in arrays]
        return apply_flat(function, operands, [output], self.grid.dims)[0]

    def answer(self, variables: Mapping[str, xr.DataArray], history: str) -> xr.Dataset:
        """Label an analysis with the decomposition's provenance, computing it unless the input was lazy."""
        attrs = {key: value for key, value in self.result.attrs.items() if key not in ("title", FORMAT_ATTR)}
        answer = xr.Dataset(variables, attrs=with_history(attrs, history))
        answer = answer.transpose(*self._order, missing_dims="ignore")
        answer = answer.squeeze([dim for dim in self._selected if dim in answer.dims])
        return answer if self.result["forced_response"].chunks else answer.compute()


class RegionalParts(Parts):
    """The two parts as means over regions. With `squeeze`, a lone region gets no `region` dimension."""

    def __init__(self, result: xr.Dataset, regions: Regions | None, squeeze: bool = True) -> None:
        super().__init__(result)
        if not self.grid.dims:
            raise InputError("This is a decomposition of plain series, which has no regions. Leave them out.")
        self._order.insert(0, "region")
        if "region" in result.dims:
            raise InputError("The result already has a dimension named 'region'. Rename it first.")
        self._names, self._weights = named_weights(self.grid, regions)
        is_lone = isinstance(regions, str | Box | xr.DataArray) and "region" not in getattr(
            regions, "dims", ()
        )
        self._single = squeeze and is_lone and len(self._names) == 1

    @cached_property
    def forced(self) -> xr.DataArray:
        return self.mean(self.result["forced_response"]).where(self._covered)

    @cached_property
    def internal(self) -> xr.DataArray:
        return self.mean(self.result["internal_variability"]).where(self._covered)

    @cached_property
    def errors(self) -> xr.DataArray:
        """Draws of the forced part's error."""
        errors = uncertainty.regional_errors(self.result, self._weights, DRAWS)
        return self._labelled(errors).where(self._covered)

    @cached_property
    def coverage(self) -> xr.DataArray:
        """The share of each region's area that has data."""
        return self.mean(self.result["forced_response"].notnull())

    @cached_property
    def _covered(self) -> xr.DataArray:
        whole_grid = xr.DataArray(np.isclose(self._weights.sum(axis=1), 1), dims="region")
        return (self.coverage >= MIN_COVERAGE) | self._labelled(whole_grid)

    def answer(self, variables: Mapping[str, xr.DataArray], history: str) -> xr.Dataset:
        has_time = any(self.time.dim in variable.dims for variable in variables.values())
        coverage = self.coverage if has_time else self.coverage.mean(self.time.dim)
        coverage = described(coverage, "share of the region's area that has data", "1")
        return super().answer({**variables, "coverage": coverage}, history)

    @cached_property
    def stderr(self) -> xr.DataArray:
        return spread(self.errors)

    def _sum_stderr(self, weights: xr.DataArray) -> xr.DataArray:
        return spread(xr.dot(self.errors.fillna(0), weights, dim=self.time.dim))

    def _change_stderr(self, baseline: tuple[int, int]) -> xr.DataArray:
        return spread(self.errors - self.mean_over(self.errors, baseline))

    def of_map(self, field: xr.DataArray) -> xr.DataArray:
        weights = self._weights.astype(np.float32).reshape(-1, *self.grid.shape)
        area = self._labelled(xr.DataArray(weights, dims=("region", *self.grid.dims)))
        total, covered = (
            xr.dot(area, part, dim=self.grid.dims) for part in (field.fillna(0), field.notnull())
        )
        return total / covered.where(covered > 0)

    def mean(self, field: xr.DataArray) -> xr.DataArray:
        """Average a field with the decomposition's grid, steps and zero line over the cells present."""
        means = partial(area_means, self._weights.astype(np.float32), self.in_reference)
        return self._labelled(
            self.per_record(means, field, dims=["region", self.time.dim], region=len(self._names))
        )

    def _labelled(self, means: xr.DataArray) -> xr.DataArray:
        means = means.assign_coords(region=self._names)
        return means.squeeze("region") if self._single else means


def parts_of(result: xr.Dataset, region: Regions | None) -> Parts:
    """Maps if `region` is None, otherwise regional series. The whole of a plain series is itself."""
    parts = Parts(result)
    is_whole = region is None or (not parts.grid.dims and isinstance(region, str) and region == "globe")
    return parts if is_whole else RegionalParts(result, region)


def _selected_axes(result: xr.Dataset) -> list[Hashable]:
    """The latitude and longitude, where selecting a point or a row has left them as scalars."""
    axes: tuple[Horizontal, ...] = ("latitude", "longitude")
    found = [scalar_name(result, axis) for axis in axes]
    placed = all(
        name or find_horizontal(result, result.dims, axis) for name, axis in zip(found, axes, strict=True)
    )
    return [name for name in found if name is not None and placed]


def _sum_stderr(axes: Axes, weights: np.ndarray, *parts: np.ndarray) -> np.ndarray:
    return np.linalg.norm(axes.errors(Record(0, *parts)).loading(weights), axis=0)
