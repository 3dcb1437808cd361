"""Correct the local tests for their number, and put the input's labels back on them."""

from collections.abc import Collection, Hashable
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import xarray as xr
from pandas import MultiIndex

from xforced.consistency.layout import Layout
from xforced.consistency.permutation import exceedance
from xforced.consistency.scan import Family, Relations
from xforced.errors import InputError
from xforced.fields.regions import PAPER_REGIONS, Regions, named_weights

DEFAULT_REGIONS = ("northern_hemisphere", "southern_hemisphere", "tropics", *PAPER_REGIONS)
MAPPED_CELLS = 2**23  # on all levels of all variables, beyond which only those that differ most have maps
CELL_KINDS = ("difference", "variance_ratio")
MEANINGS = {
    "difference": "time mean, test minus trusted",
    "variance_ratio": "variance, test over trusted",
    "region_difference": "regional time mean, test minus trusted",
    "region_variance_ratio": "regional mean of the cells' variance, test over trusted",
    "step_difference": "domain mean at each step, test minus trusted",
}


class Finding(NamedTuple):
    """One variable's local tests, with what is needed to label them.

    Attributes:
        regions: The regions' names and (region, cell) weights.
        difference: (level, cell) time mean, test minus trusted, where the tests are of boxes of cells.
    """

    layout: Layout
    units: str
    families: dict[str, Family]
    regions: tuple[list[str], np.ndarray | None]
    share_compared: float
    difference: np.ndarray | None

    def on_cells(self, kind: str, values: np.ndarray) -> np.ndarray:
        """Give each cell the value of its box."""
        boxes = self.layout.boxes
        return values.astype(np.float32).take(boxes.index, axis=1) if boxes and kind in CELL_KINDS else values

    def effect(self, kind: str) -> np.ndarray:
        """(level, item) size of the difference, from the cells themselves where that is known."""
        effect, weights = self.on_cells(kind, self.families[kind].effect), self.regions[1]
        if self.difference is None or kind not in ("difference", "region_difference"):
            return effect
        exact = self.difference
        if kind == "region_difference" and weights is not None:
            weights, present = weights.T.astype(np.float32), np.isfinite(exact)
            exact = np.where(present, exact, 0) @ weights / (present @ weights).clip(1e-30)
        return np.where(np.isnan(effect), np.nan, exact)


def require_distinct_outputs(names: Collection[str]) -> None:
    """Raise `InputError` if the diagnostics of two variables would take the same name."""
    if clashing := {f"{name}_{kind}" for name in names for kind in ("region", "step")} & set(names):
        raise InputError(
            f"The results for {sorted(clashing)} would hide those of another variable. Rename it."
        )


def diagnosed_regions(layout: Layout, regions: Regions | None) -> tuple[list[str], np.ndarray | None]:
    """Names and (region, cell) weights. A default region that the grid misses has zero weights."""
    if (grid := layout.grid) is None:
        return [], None
    if layout.weights and len(grid.dims) == 1:  # the file has the areas, so a mesh need not be triangulated
        grid = replace(grid, stated_kind=grid.stated_kind or "stations")
    if regions is not None:
        names, weights = named_weights(grid, regions)
    else:
        names, weights = list(DEFAULT_REGIONS), np.zeros((len(DEFAULT_REGIONS), grid.size))
        for row, name in zip(weights, names, strict=True):
            with suppress(InputError):
                row[:] = named_weights(grid, name)[1][0]
    return names, weights * layout.cell_area / grid.area.clip(1e-300)


def label(
    findings: dict[str, Finding], evidence: np.ndarray, relations: Relations | None, p_value: float
) -> xr.Dataset:
    """The diagnostics of all variables, given their (variable, labelling) evidence and the overall p-value.

    Each local test is judged against the strongest of its kind, over all variables and levels, under each
    relabelling (Westfall and Young's maximum statistic). No p-value goes under the overall one, so the
    chance that anything at all is flagged in consistent runs stays within the level.
    """
    adjusted = np.maximum(exceedance(evidence[:, 0], evidence.max(axis=0)), p_value)
    shares = [finding.share_compared for finding in findings.values()]
    found: dict[str, xr.Variable] = {
        "variable_p_value": xr.Variable("variable", adjusted, {"long_name": "corrected p-value"}),
        "share_compared": xr.Variable("variable", shares, {"long_name": "share of values in every run"}),
    }
    if relations is not None:
        joint = max(float(exceedance(relations.statistics[0], relations.statistics)), p_value)
        meaning = "standard errors between the test runs' domain mean and what the other variables imply"
        found["relations_p_value"] = xr.Variable((), joint, {"long_name": "p-value of the whitened means"})
        found["out_of_line"] = xr.Variable("variable", relations.departures, {"long_name": meaning})
    mapped = _mapped(findings, evidence[:, 0])
    for kind, meaning in MEANINGS.items():
        families = {name: f.families[kind] for name, f in findings.items() if kind in f.families}
        strongest = np.max([family.strongest for family in families.values()], axis=0, initial=0)
        for name, family in families.items():
            if kind in CELL_KINDS and name not in mapped:
                continue
            finding, effect = findings[name], findings[name].effect(kind)
            units = finding.units if "difference" in kind else "1"
            adjusted = finding.on_cells(kind, np.maximum(exceedance(family.correlation, strongest), p_value))
            if kind == "difference":
                adjusted[np.isnan(effect)] = np.nan
            for suffix, values, attrs in (
                ("", effect, {"long_name": f"{name}: {meaning}", "units": units}),
                ("_p_value", adjusted, {"long_name": f"{name}: corrected p-value of the {meaning}"}),
            ):
                found[f"{name}_{kind}{suffix}"] = _shaped(values, kind, finding, attrs)
    return xr.Dataset(found, _coords(findings))


def _mapped(findings: dict[str, Finding], evidence: np.ndarray) -> set[str]:
    """The variables that differ most, as many as there is room for."""
    names = list(findings)
    ranked = [names[index] for index in np.argsort(-evidence)]
    levels, _, cells = np.array([findings[name].layout.shape for name in ranked]).T
    return set(ranked[: max(1, (np.cumsum(levels * cells) <= MAPPED_CELLS).sum())])


def _shaped(values: np.ndarray, kind: str, finding: Finding, attrs: dict[str, str]) -> xr.Variable:
    """Unfold (level, item) values onto the input's dimensions, in the input's order."""
    layout = finding.layout
    regional = {"region": len(finding.regions[0])} if kind.startswith("region") else {}
    items = () if regional else layout.time_dims if kind.startswith("step") else layout.cell_dims
    sizes = {_own(dim): layout.sizes[dim] for dim in (*layout.level_dims, *items)} | regional
    shaped = xr.Variable(sizes, values.reshape(tuple(sizes.values())), attrs)
    return shaped.transpose(*map(_own, layout.sizes), ..., missing_dims="ignore")


def _coords(findings: dict[str, Finding]) -> dict[Hashable, Any]:
    coords: dict[Hashable, Any] = {"variable": list(findings)}
    for layout, regions in {f.layout: f.regions[0] for f in findings.values()}.items():
        if regions:
            coords["region"] = regions
        for name, coord in layout.labels.coords.variables.items():
            if coord.dims and not (
                name in coord.dims and isinstance(layout.labels.indexes.get(name), MultiIndex)
            ):
                attrs = {key: value for key, value in coord.attrs.items() if key != "bounds"}
                coords[_own(name)] = (tuple(map(_own, coord.dims)), coord.values, attrs)
    return coords


def _own(name: Hashable) -> Hashable:
    """An input's label, moved aside if the result needs that name."""
    return f"input_{name}" if name in ("variable", "region", "permutation", "component", "test_run") else name
