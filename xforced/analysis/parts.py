"""A decomposition's two parts in each of its places, with their errors. Every analysis starts here."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import cached_property, partial
from typing import Any

import numpy as np
import xarray as xr

from xforced.analysis.derived import in_season
from xforced.analysis.intervals import Errors, Interval, mean_across
from xforced.errors import InputError
from xforced.fields import with_history
from xforced.fields.axes import Horizontal, find_horizontal, scalar_name
from xforced.fields.flat import Operand, apply_flat
from xforced.fields.time.periods import Period, read_period, span
from xforced.fields.time.steps import SeasonLike
from xforced.methods.numerics import spectrum
from xforced.methods.numerics.regression import zero_gaps
from xforced.results import ANALYSIS_ATTR, FORMAT_ATTR
from xforced.uncertainty.model import Error, ErrorModel, Operator
from xforced.uncertainty.records import Axes, Record, per_record, read_axes

END_YEARS = 20


class Parts:
    """The places are the grid's cells, or one series. `RegionalParts` has regions instead."""

    def __init__(self, result: xr.Dataset, season: SeasonLike | None = None, over: str | None = None) -> None:
        if isinstance(result, xr.Dataset):  # read_axes refuses anything else
            if "forced_response_lower" in result:
                raise InputError("This is already a regional mean. Pass region= with the decomposition.")
            self._selected = _selected_axes(result)
            result = result.expand_dims(self._selected) if self._selected else result
        if season is not None:
            result = in_season(result, season)
        field, self.axes = self._read = read_axes(result)
        assert field.time is not None
        self.result, self.grid, self.time = result, field.grid, field.time
        self.units = str(field.data.attrs.get("units", ""))
        self.years = (int(self.time.years.min()), int(self.time.years.max()))
        self.record_dims = [str(dim) for dim in field.record_dims]
        self.places: dict[Hashable, int] = dict(zip(self.grid.dims, self.grid.shape, strict=True))
        self.in_reference = self.axes.in_reference[self.axes.step_year]
        self.reference_period = span(self.time.years[self.in_reference][[0, -1]].tolist())
        self._order, self.over = list(field.data.dims), over
        if over is not None and over not in self.record_dims:
            raise InputError(
                f"over= names a dimension of separate records: one of {self.record_dims}, not {over!r}."
            )

    def interval(self, level: float) -> Interval:
        return Interval(level, self.over)

    @cached_property
    def forced(self) -> xr.DataArray:
        return self.result["forced_response"]

    @cached_property
    def internal(self) -> xr.DataArray:
        return self.result["internal_variability"]

    def on_grid(self, name: str) -> Operand:
        return Operand(self.result.variables[name], [self.time.dim])

    def per_record(self, function: Callable[..., Any], *outputs: Mapping[Any, int]) -> list[xr.DataArray]:
        """Apply a function to each whole `Record`."""
        return list(map(xr.DataArray, per_record(function, self.result, self._read, outputs)))

    def per_place(
        self, function: Callable[..., Any], *arrays: xr.DataArray | Operand, series: int = 0, numbers: int = 0
    ) -> list[xr.DataArray]:
        """Apply a function of (step, place) arrays, which returns `series` such, then `numbers` (place)."""
        timed: dict[Hashable, int] = {self.time.dim: len(self.time.years)}
        operands = [
            each
            if isinstance(each, Operand)
            else Operand(each.variable.set_dims(dict(each.sizes) | self.places), [self.time.dim])
            for each in arrays
        ]
        outputs = [timed | self.places] * series + [self.places] * numbers
        return list(map(xr.DataArray, apply_flat(function, operands, outputs, list(self.places))))

    def sums(self, weights: xr.DataArray, *series: xr.DataArray) -> list[xr.DataArray]:
        """Each series' sum over time. Weights are zero in gaps, or NaN where there is no answer."""
        return [self.per_place(_weighted_sum, weights, each, numbers=1)[0] for each in series]

    def sum_error(self, weights: xr.DataArray, transposed: Operator = np.asarray) -> Errors:
        """That of a weighted sum of the forced part, or of what an operator on its years makes of it."""
        function = partial(_sum_error, self.axes, transposed)
        return Error(*self.per_place(function, weights, *self._error_operands(), numbers=3))

    def series_error(
        self,
        operator: Operator = np.asarray,
        baseline: tuple[int, int] | None = None,
        like: Sequence[xr.DataArray] = (),
    ) -> Errors:
        """That of the forced part at each step, or of what an operator on its years makes of it.

        Args:
            operator: Linear, and the same for every place.
            baseline: The years to measure from, if not the result's own.
            like: Another weighted sum of cells to take instead: its internal series, and its amplitude.
        """
        inside = (
            self.axes.in_reference if baseline is None else self.axes.by_year(self.within(baseline))[:, 0]
        )
        function = partial(_series_error, operator, inside)
        return Error(*self.per_place(function, *self._error_operands(*like), series=3))

    def sum_variability(self, weights: xr.DataArray) -> xr.DataArray:
        """The spread that internal variability gives a weighted sum over time."""
        function = partial(_sum_variability, self.axes)
        return self.per_place(function, weights, self.internal, *self._error_operands()[2:], numbers=1)[0]

    def _amplitudes(self) -> Callable[[Record], np.ndarray]:
        return Record.amplitudes

    @cached_property
    def _model(self) -> list[xr.DataArray]:
        """Each place's amplitude, then the arrays of its record's `ErrorModel`."""
        years = len(self.axes.years)
        sizes = {"_year": years, "_mode": spectrum.slow_count(years)}, {"_spectrum": len(spectrum.POWERS)}
        return self.per_record(partial(_model_arrays, self._amplitudes()), self.places, *sizes)

    def _error_operands(self, *like: xr.DataArray) -> list[xr.DataArray | Operand]:
        amplitude, modes, spectra = self._model
        internal, amplitude = like or (self.internal, amplitude)
        # Members that share a forced response speak to it together.
        shared = internal.mean(self.axes.pooled).broadcast_like(internal) if self.axes.pooled else internal
        return [
            shared,
            Operand(amplitude.variable, []),
            Operand(modes.variable, ["_year", "_mode"], gridded=False),
            Operand(spectra.variable, ["_spectrum"], gridded=False),
        ]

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
        # An answer makes no claim to CF, which has no unit of a decade.
        attrs = {
            key: value for key, value in self.result.attrs.items() if key not in (FORMAT_ATTR, "Conventions")
        }
        field = self.result["forced_response"].attrs.get("long_name", "")
        attrs |= {ANALYSIS_ATTR: history, "field": field, "title": history[0].upper() + history[1:]}
        if self.over is not None:
            attrs["over"] = self.over
            variables = {name: mean_across(each, self.over) for name, each in variables.items()}
        plain = {
            name: each.variable.transpose(*self._order, ..., missing_dims="ignore")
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


def _weighted_sum(weights: np.ndarray, series: np.ndarray) -> np.ndarray:
    return np.einsum("tp,tp->p", weights, zero_gaps(series))


def _model_arrays(amplitudes: Callable[[Record], np.ndarray], record: Record) -> tuple[np.ndarray, ...]:
    return amplitudes(record), record.model.modes, record.model.spectra


def _sum_error(
    axes: Axes,
    transposed: Operator,
    weights: np.ndarray,
    internal: np.ndarray,
    amplitude: np.ndarray,
    modes: np.ndarray,
    spectra: np.ndarray,
) -> Error[np.ndarray]:
    """A year's months err together."""
    weights = transposed(axes.by_year(weights).sum(axis=1))
    return ErrorModel(modes, spectra).of_sum(weights, axes.annual(internal), amplitude)


def _series_error(
    operator: Operator,
    baseline: np.ndarray,
    internal: np.ndarray,
    amplitude: np.ndarray,
    modes: np.ndarray,
    spectra: np.ndarray,
) -> Error[np.ndarray]:
    """Each calendar month is a place of its own, as in the draws."""
    by_month = internal.reshape(len(modes), -1)
    amplitude = np.resize(amplitude, by_month.shape[1])
    return ErrorModel(modes, spectra).of_series(operator, baseline, by_month, amplitude)


def _sum_variability(
    axes: Axes, weights: np.ndarray, internal: np.ndarray, modes: np.ndarray, spectra: np.ndarray
) -> np.ndarray:
    return ErrorModel(modes, spectra).variability(axes.by_year(weights).sum(axis=1), axes.annual(internal))
