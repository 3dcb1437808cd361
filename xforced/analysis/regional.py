"""A decomposition's two parts as means over regions, or as sums of such means."""

from collections.abc import Mapping
from functools import cached_property, partial
from typing import Any

import numpy as np
import xarray as xr

from xforced.analysis.area_means import area_means
from xforced.analysis.intervals import described
from xforced.analysis.parts import Parts
from xforced.errors import InputError
from xforced.fields.axes import Horizontal, find_horizontal
from xforced.fields.flat import Operand, apply_flat
from xforced.fields.regions import Box, Regions, named_weights
from xforced.fields.time.steps import SeasonLike
from xforced.uncertainty.records import Axes
from xforced.uncertainty.regional import regional_stderr

MIN_COVERAGE = 0.2  # below it, the coastal cells of an ocean record would pass for the land


class RegionalParts(Parts):
    """The places are regions.

    Args:
        result: A whole decomposition.
        regions: Names, boxes or masks.
        season: As for `Parts`.
        squeeze: Whether a lone region gets no `region` dimension.
        sums: Places to make instead, by name, each as the multiple that it takes of each region's mean.
    """

    def __init__(
        self,
        result: xr.Dataset,
        regions: Regions | None,
        season: SeasonLike | None = None,
        squeeze: bool = True,
        sums: Mapping[str, list[float]] | None = None,
    ) -> None:
        super().__init__(result, season)
        if not self.grid.dims:
            raise InputError("This is a decomposition of plain series, which has no regions. Leave them out.")
        if "region" in result.dims:
            raise InputError("The result already has a dimension named 'region'. Rename it first.")
        self.names, weights = named_weights(self.grid, regions)
        self._weights = weights.astype(np.float32)
        if sums is not None and any(len(row) != len(self.names) for row in sums.values()):
            raise InputError(
                f"Each must be one region, but together they are {self.names}. Select among them."
            )
        self._mix = np.array(list(sums.values()) if sums else np.eye(len(self.names)), np.float32)
        self.names = list(sums or self.names)
        is_lone = bool(sums) or (
            isinstance(regions, str | Box | xr.DataArray) and "region" not in getattr(regions, "dims", ())
        )
        self.places = {} if squeeze and is_lone and len(self.names) == 1 else {"region": len(self.names)}
        self._order.insert(0, "region")

    @cached_property
    def _means(self) -> list[xr.DataArray]:
        operands = [
            self.on_grid(name) for name in ("forced_response", "internal_variability", "forced_stderr")
        ]
        operands.append(Operand(self.shared(self.result["internal_variability"]).variable, [self.time.dim]))
        return self._over_regions(partial(_regional_parts, self.axes, self._weights, self._mix), operands, 4)

    @cached_property
    def forced(self) -> xr.DataArray:
        return self._means[0]

    @cached_property
    def internal(self) -> xr.DataArray:
        return self._means[1]

    @cached_property
    def stderr(self) -> xr.DataArray:
        return self._means[2]

    @property
    def coverage(self) -> xr.DataArray:
        """The share of each region's area that has data; for a sum, the least of its regions'."""
        return self._means[3]

    def mean(self, field: xr.DataArray) -> xr.DataArray:
        """Average a field with the decomposition's grid, steps and baseline over the cells present."""
        means = partial(_mixed_means, self._weights, self._mix, self.in_reference)
        return self._over_regions(means, [Operand(field.variable, [self.time.dim])], 1)[0]

    def of_maps(self, maps: np.ndarray, present: np.ndarray) -> np.ndarray:
        weights = self._weights * present
        return maps @ (self._mix @ (weights / weights.sum(axis=1, keepdims=True).clip(1e-30))).T

    def answer(self, variables: Mapping[str, xr.DataArray], history: str) -> xr.Dataset:
        has_time = any(self.time.dim in variable.dims for variable in variables.values())
        coverage = self.coverage if has_time else self.coverage.mean(self.time.dim, skipna=False)
        coverage = described(coverage, "share of the region's area that has data", "1")
        return super().answer({**variables, "coverage": coverage}, history)

    def _labels(self) -> dict[str, Any]:
        return {"region": self.names if self.places else self.names[0]}

    def _over_regions(self, function: Any, operands: list[Operand], count: int) -> list[xr.DataArray]:
        sizes = {self.time.dim: len(self.time.years), **self.places}
        return list(map(xr.DataArray, apply_flat(function, operands, [sizes] * count, self.grid.dims)))


def parts_of(result: xr.Dataset, region: Regions | None, season: SeasonLike | None = None) -> Parts:
    """Maps if `region` is None, otherwise regional series. The whole of a plain series is itself."""
    if region is None or (isinstance(region, str) and region == "globe" and _is_plain(result)):
        return Parts(result, season)
    return RegionalParts(result, region, season)


def _is_plain(result: xr.Dataset) -> bool:
    axes: tuple[Horizontal, ...] = ("latitude", "longitude")
    is_map = isinstance(result, xr.Dataset) and all(
        find_horizontal(result, result.dims, axis) for axis in axes
    )
    return not (is_map or Parts(result).grid.dims)


def _mixed_means(
    weights: np.ndarray, mix: np.ndarray, in_reference: np.ndarray, values: np.ndarray
) -> np.ndarray:
    return _mixed(mix, area_means(weights, in_reference, values)[0])


def _mixed(mix: np.ndarray, means: np.ndarray) -> np.ndarray:
    """Sums (step, sum) of means (region, step). A gap spoils only the sums that use it."""
    return np.stack([row[row != 0] @ means[row != 0] for row in mix], axis=1)


def _regional_parts(
    axes: Axes,
    weights: np.ndarray,
    mix: np.ndarray,
    forced: np.ndarray,
    internal: np.ndarray,
    stderr: np.ndarray,
    noise: np.ndarray,
) -> tuple[np.ndarray, ...]:
    in_reference = axes.in_reference[axes.step_year]
    (forced_means, coverage), (internal_means, _) = (
        area_means(weights, in_reference, part) for part in (forced, internal)
    )
    is_whole_grid = np.isclose(weights.sum(axis=1, keepdims=True), 1)
    covered = np.where((coverage >= MIN_COVERAGE) | is_whole_grid, 1, np.nan)
    forced_sums, internal_sums = (_mixed(mix, means * covered) for means in (forced_means, internal_means))
    error = regional_stderr(axes, weights, mix, noise, stderr, axes.cells_with_data(stderr))
    least = np.stack([coverage[row != 0].min(axis=0) for row in mix], axis=1)
    return forced_sums, internal_sums, error + 0 * forced_sums, least
