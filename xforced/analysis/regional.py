"""A decomposition's two parts as means over regions, or as sums of such means."""

from collections.abc import Callable, Mapping
from functools import cached_property, partial
from typing import Any

import numpy as np
import xarray as xr

from xforced.analysis.intervals import described
from xforced.analysis.parts import Parts
from xforced.errors import InputError
from xforced.fields.axes import Horizontal, find_horizontal
from xforced.fields.flat import Operand, apply_flat
from xforced.fields.regions import Box, Regions, named_weights
from xforced.fields.time.steps import SeasonLike
from xforced.methods.numerics.offsets import cell_offsets
from xforced.uncertainty.model import sampled
from xforced.uncertainty.records import Record

MIN_COVERAGE = 0.2  # below it, the coastal cells of an ocean record would pass for the land


class RegionalParts(Parts):
    """The places are regions.

    Args:
        result: A whole decomposition.
        regions: Names, boxes or masks.
        season: As for `Parts`.
        over: Likewise.
        squeeze: Whether a lone region gets no `region` dimension.
        sums: Places to make instead, by name, each as the multiple that it takes of each region's mean.
    """

    def __init__(
        self,
        result: xr.Dataset,
        regions: Regions | None,
        season: SeasonLike | None = None,
        over: str | None = None,
        squeeze: bool = True,
        sums: Mapping[str, list[float]] | None = None,
    ) -> None:
        super().__init__(result, season, over)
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
        operands = [self.on_grid(name) for name in ("forced_response", "internal_variability")]
        return self._over_regions(
            partial(_regional_parts, self._weights, self._mix, self.in_reference), operands, 3
        )

    def _amplitudes(self) -> Callable[[Record], np.ndarray]:
        return partial(_regional_amplitudes, self._weights, self._mix)

    @cached_property
    def forced(self) -> xr.DataArray:
        return self._means[0]

    @cached_property
    def internal(self) -> xr.DataArray:
        return self._means[1]

    @property
    def coverage(self) -> xr.DataArray:
        """The share of each region's area that has data; for a sum, the least of its regions'."""
        return self._means[2]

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


def parts_of(
    result: xr.Dataset, region: Regions | None, season: SeasonLike | None = None, over: str | None = None
) -> Parts:
    """Maps if `region` is None, otherwise regional series. The whole of a plain series is itself."""
    if region is None or (isinstance(region, str) and region == "globe" and _is_plain(result)):
        return Parts(result, season, over)
    return RegionalParts(result, region, season, over)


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
    weights: np.ndarray, mix: np.ndarray, in_reference: np.ndarray, forced: np.ndarray, internal: np.ndarray
) -> tuple[np.ndarray, ...]:
    forced_means, coverage = area_means(weights, in_reference, forced)
    internal_means, _ = area_means(weights, in_reference, internal)
    is_whole_grid = np.isclose(weights.sum(axis=1, keepdims=True), 1)
    is_covered = (coverage >= MIN_COVERAGE) | is_whole_grid
    sums = (_mixed(mix, np.where(is_covered, means, np.nan)) for means in (forced_means, internal_means))
    return *sums, np.stack([coverage[row != 0].min(axis=0) for row in mix], axis=1)


def _regional_amplitudes(weights: np.ndarray, mix: np.ndarray, record: Record) -> np.ndarray:
    """The size of each sum's error, from an even sample of its regions' cells."""
    loadings = []
    for area in weights:
        cells = sampled(record.cells[area[record.cells] > 0])
        shares = area[cells] * (~np.isnan(record.stderr[:, cells])).mean(axis=0)
        loadings.append(record.loadings(cells) @ shares / (shares.sum() or 1))
    return np.linalg.norm(mix @ loadings, axis=1)


def area_means(
    weights: np.ndarray, in_reference: np.ndarray, values: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Average values (step, cell) with weights (region, cell) over the cells present.

    Returns:
        The means, and the share of each region's weight behind them, both as (region, step).
    """
    means = weights @ values.T / weights.sum(axis=1, keepdims=True)
    if not np.isnan(means).any():
        return means, np.ones_like(means)
    found = [_area_mean(values.compress(area > 0, axis=1), area[area > 0], in_reference) for area in weights]
    return np.stack([mean for mean, _ in found]), np.stack([share for _, share in found])


def _area_mean(
    values: np.ndarray, area: np.ndarray, in_reference: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    gaps = np.isnan(values)
    values, present = np.where(gaps, 0, values), (~gaps).astype(np.float32)
    covered = present @ area
    with np.errstate(invalid="ignore", divide="ignore"):
        plain = values @ area / covered
        offset = cell_offsets(plain[in_reference], present[in_reference], area)
        return plain - present @ (area * offset) / covered, covered / area.sum()
