"""A decomposition's two parts in each of its places, with their errors. Every analysis starts here."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import cached_property, partial
from typing import Any

import numpy as np
import xarray as xr

from xforced.analysis.intervals import Doubt
from xforced.analysis.seasons import in_season
from xforced.errors import InputError
from xforced.fields import with_history
from xforced.fields.axes import Horizontal, find_horizontal, scalar_name
from xforced.fields.flat import Operand, apply_flat
from xforced.fields.time.periods import Period, read_period, span
from xforced.fields.time.steps import SeasonLike
from xforced.results import ANALYSIS_ATTR, FORMAT_ATTR, SEALED_ATTR
from xforced.uncertainty.prior_free import slow_cosines
from xforced.uncertainty.records import Axes, read_axes

END_YEARS = 20


class Parts:
    """The places are the grid's cells, or one series. `RegionalParts` has regions instead."""

    def __init__(self, result: xr.Dataset, season: SeasonLike | None = None) -> None:
        if isinstance(result, xr.Dataset):  # read_axes refuses anything else
            if "forced_response_lower" in result:
                raise InputError("This is already a regional mean. Pass region= with the decomposition.")
            self._selected = _selected_axes(result)
            result = result.expand_dims(self._selected) if self._selected else result
        if season is not None:
            result = in_season(result, season)
        field, self.axes = read_axes(result)
        assert field.time is not None
        self.result, self.grid, self.time = result, field.grid, field.time
        self.units = str(field.data.attrs.get("units", ""))
        self.years = (int(self.time.years.min()), int(self.time.years.max()))
        self.record_dims = [str(dim) for dim in field.record_dims]
        self.places: dict[Hashable, int] = dict(zip(self.grid.dims, self.grid.shape, strict=True))
        self.in_reference = self.axes.in_reference[self.axes.step_year]
        self.reference_period = span(self.time.years[self.in_reference][[0, -1]].tolist())
        self._order = list(field.data.dims)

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
    def course(self) -> xr.Variable:
        """Each record's `Axes.course`, as (step, column)."""
        arrays = [self.on_grid(name) for name in ("forced_response", "forced_stderr")]
        sizes = {self.time.dim: len(self.time.years), "_column": self.axes.columns}
        return apply_flat(self.axes.course, arrays, [sizes], self.grid.dims)[0]

    def on_grid(self, name: str) -> Operand:
        return Operand(self.result.variables[name], [self.time.dim])

    def per_place(
        self, function: Callable[..., Any], *arrays: xr.DataArray, series: int = 0, numbers: int = 0
    ) -> tuple[Any, ...]:
        """Apply a function of the course and (step, place) arrays, which returns such, then (place)."""
        timed: dict[Hashable, int] = {self.time.dim: len(self.time.years)}
        operands = [Operand(self.course, [self.time.dim, "_column"], gridded=False)]
        operands += [
            Operand(array.variable.set_dims(dict(array.sizes) | self.places), [self.time.dim])
            for array in arrays
        ]
        outputs = [timed | self.places] * series + [self.places] * numbers
        return tuple(map(xr.DataArray, apply_flat(function, operands, outputs, list(self.places))))

    def shared(self, internal: xr.DataArray) -> xr.DataArray:
        """Members that share a forced response speak to it together."""
        return internal.mean(self.axes.pooled) if self.axes.pooled else internal

    def sum_doubt(self, weights: xr.DataArray) -> Doubt:
        """Of a weighted sum of the forced part over time."""
        arrays = (weights, self.shared(self.internal), self.stderr)
        return self.doubt(*self.per_place(partial(_sum_doubt, self.axes), *arrays, numbers=3))

    def step_doubt(self, internal: xr.DataArray | None = None, stderr: xr.DataArray | None = None) -> Doubt:
        """Of the forced part at each step, or of that behind another `internal` series in the same places."""
        internal = self.shared(self.internal if internal is None else internal)
        second_opinion = self.per_place(partial(_second_opinion, self.axes), internal, series=2)
        return self.doubt(self.stderr if stderr is None else stderr, *second_opinion)

    def filtered_doubts(self, shapes: np.ndarray, readings: np.ndarray) -> tuple[Doubt, Doubt]:
        """Of `shapes @ readings` times the forced part, given as (step, k) and (k, step), and of the rest."""
        function = partial(
            _filtered_doubts, self.axes, shapes.astype(np.float32), readings.astype(np.float32)
        )
        found = self.per_place(function, self.shared(self.internal), self.stderr, series=6)
        return self.doubt(*found[:3]), self.doubt(*found[3:])

    def change_doubt(self, baseline: tuple[int, int]) -> Doubt:
        """Of the forced part's change from its mean over a baseline."""
        inside = self.within(baseline)
        return self.filtered_doubts(np.ones((len(inside), 1)), inside[None] / inside.sum())[1]

    def doubt(self, stderr: xr.DataArray, shift: xr.DataArray, noise: xr.DataArray) -> Doubt:
        return Doubt(stderr, shift, noise, slow_cosines(len(self.axes.years)) - 1)

    def of_maps(self, maps: np.ndarray, present: np.ndarray) -> np.ndarray:
        """Maps (k, cell) in these parts' places, given the share of the years that each cell has."""
        return maps

    def along_time(self, values: np.ndarray) -> xr.DataArray:
        return xr.DataArray(values, dims=self.time.dim)

    def period(
        self, given: Period | int | None, default: tuple[int, int], shortest: int = 2
    ) -> tuple[int, int]:
        """The years that the user gave, which the record must span, or else the default."""
        return default if given is None else read_period(given, self.years, shortest)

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

    def answer(self, variables: Mapping[str, xr.DataArray], history: str) -> xr.Dataset:
        """Label an analysis with the decomposition's coordinates and provenance."""
        stale = ("title", FORMAT_ATTR, SEALED_ATTR)
        attrs = {key: value for key, value in self.result.attrs.items() if key not in stale}
        attrs |= {ANALYSIS_ATTR: history, "field": self.result["forced_response"].attrs.get("long_name", "")}
        members = {dim: self.result.sizes[dim] for dim in self.axes.pooled}
        plain = {
            name: each.variable.set_dims(members | dict(each.sizes)).transpose(
                *self._order, missing_dims="ignore"
            )
            for name, each in variables.items()
        }
        dims = {dim for each in plain.values() for dim in each.dims}
        labels = self.result["forced_response"].coords.to_dataset().assign_coords(self._labels())
        answer = labels.drop_dims(set(labels.dims) - dims).assign(plain).copy()
        for coord in answer.coords.values():
            coord.attrs.pop("bounds", None)  # they stay behind in the result
        answer.attrs = with_history(attrs, history)
        return answer.squeeze([dim for dim in self._selected if dim in dims])

    def _labels(self) -> dict[str, Any]:
        return {}


def _selected_axes(result: xr.Dataset) -> list[Hashable]:
    """The latitude and longitude, where selecting a point or a row has left them as scalars."""
    axes: Sequence[Horizontal] = ("latitude", "longitude")
    found = [scalar_name(result, axis) for axis in axes]
    if not any(found):
        return []
    placed = all(
        name or find_horizontal(result, result.dims, axis) for name, axis in zip(found, axes, strict=True)
    )
    return [name for name in found if name is not None and placed]


def _sum_doubt(
    axes: Axes, course: np.ndarray, weights: np.ndarray, internal: np.ndarray, stderr: np.ndarray
) -> tuple[np.ndarray, ...]:
    coefficient, noise, _ = axes.leftover(course, internal)
    along = course[:, 0] @ weights
    loading = axes.errors(course, stderr).loading(weights)
    return np.linalg.norm(loading, axis=0), coefficient * along, noise * abs(along)


def _second_opinion(axes: Axes, course: np.ndarray, internal: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    coefficient, noise, _ = axes.leftover(course, internal)
    return course[:, :1] * coefficient, abs(course[:, :1]) * noise


def _filtered_doubts(
    axes: Axes,
    shapes: np.ndarray,
    readings: np.ndarray,
    course: np.ndarray,
    internal: np.ndarray,
    stderr: np.ndarray,
) -> list[np.ndarray]:
    coefficient, noise, _ = axes.leftover(course, internal)
    taken = shapes @ (readings @ course[:, :1])
    pairs = zip(
        axes.errors(course, stderr).split(shapes, readings), (taken, course[:, :1] - taken), strict=True
    )
    return [part for error, along in pairs for part in (error, along * coefficient, abs(along) * noise)]
