"""A figure for whatever an analysis or a scoring returned."""

import math
from collections.abc import Callable, Hashable
from functools import partial

import matplotlib.pyplot as plt
import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure, SubFigure

from xforced.analysis.conflict import CONFLICT_SIZE
from xforced.errors import InputError
from xforced.fields import is_member_dim, read_field
from xforced.fields.axes import find_time
from xforced.plot.maps import PACIFIC, View, hatch, is_map, mark_cells
from xforced.plot.panels import MAP_COLUMNS, SIZE_COLOURS, colours, displayed, draw_fields, level_dim
from xforced.plot.series import (
    MAX_PANELS,
    cases,
    draw_numbers,
    draw_series,
    panel_shape,
    series_figure,
    units_of,
    words,
)
from xforced.results import ANALYSIS_ATTR

MAX_MAPS, MAX_ROWS = 12, 60
_PATTERN_VIEWS: dict[str, View] = {
    **dict.fromkeys(("pdo", "ipo", "iod", "nino34", "relative_nino34"), PACIFIC),
    **{"amv": 0, "nao": "north", "sam": "south"},
}


def analysis(answer: xr.Dataset, title: str | None = None, view: View | None = None) -> Figure:
    """Draw what `trend`, `change`, `attribute`, `outlook`, `index` or any other analysis returned.

    Series and numbers get their intervals. A trend map has dots where it is significant, and hatching where
    it conflicts with the models' pattern. Maps that change in time are drawn at their last step, and fields
    with levels as sections.

    Args:
        answer: Each region, member or product that it holds is drawn, up to 12 maps, 20 series or 60 numbers.
            Beyond that, members' series are drawn as their range, and the title says what was left out.
        title: The figure's title. By default it names the analysis.
        view: "north", "south" or a central longitude. By default it suits the data.
    """
    keys = [str(key) for key in answer] if isinstance(answer, xr.Dataset) else []
    drawn = [key for key in keys if key.endswith("_lower") or key.split("_")[0] == "total"]
    variables = {key.removesuffix("_lower").removesuffix("_upper"): key for key in drawn}
    if not variables:
        raise InputError("This needs the Dataset that an analysis such as .forced.trend() returns.")
    answer = displayed(answer)
    widest = max((answer[key] for key in variables.values()), key=lambda variable: variable.ndim)
    grid_dims = set(read_field(widest, dated=False, gridded=False).grid.dims)
    time_dims = set(answer[time].dims) if (time := find_time(answer)) is not None else set()

    groups: dict[tuple[frozenset[Hashable], str], list[str]] = {}
    for name, key in sorted(variables.items(), key=lambda item: not item[0].startswith("total")):
        groups.setdefault((frozenset(answer[key].dims), units_of(answer[key])), []).append(name)
    rows: list[tuple[float, Callable[[SubFigure], object]]] = []
    left_out = ""
    for (dims, units), names in groups.items():
        listed = [dim for dim in answer[variables[names[0]]].dims if dim not in grid_dims | time_dims]
        part = answer.drop_dims(set(answer.dims) - dims)
        if dims & grid_dims:
            part = part.isel(dict.fromkeys(dims & time_dims, -1))
            listed = [dim for dim in listed if dim != level_dim(part)]
            when = f", {part[time].item()}" if time == "year" and dims & time_dims else ", last step"
            chosen = cases(part, listed, MAX_MAPS)
            draw = partial(_draw_maps, chosen, names, when if dims & time_dims else "", view)
            rows.append((0.6 + 2.3 * math.ceil(len(chosen) / MAP_COLUMNS), draw))
        elif dims & time_dims:
            if math.prod(part.sizes[dim] for dim in listed) > MAX_PANELS:
                listed = [dim for dim in listed if not is_member_dim(part[dim])]
            chosen = cases(part, listed)
            height = 0.4 + 2.7 * panel_shape(len(chosen))[0]
            rows.append((height, partial(draw_series, panels=chosen, names=names, label=units)))
        else:
            chosen = cases(part, listed, MAX_ROWS)
            rows.append((0.8 + 0.2 * len(chosen) * len(names), partial(_draw_numbers, chosen, names)))
        if len(chosen) < (count := math.prod(part.sizes[dim] for dim in listed)):
            left_out = f", first {len(chosen)} of {count}"

    heights = [height for height, _ in rows]
    figure = plt.figure(figsize=(11, 0.5 + sum(heights)), layout="constrained")
    heading = str(answer.attrs.get(ANALYSIS_ATTR, ""))
    figure.suptitle((title or heading[:1].upper() + heading[1:]) + left_out, parse_math=False)
    for row, (_, draw_row) in zip(
        figure.subfigures(len(rows), squeeze=False, height_ratios=heights)[:, 0], rows, strict=True
    ):
        draw_row(row)
    return figure


def _draw_numbers(chosen: dict[str, xr.Dataset], names: list[str], row: SubFigure) -> None:
    draw_numbers(row.add_subplot(), chosen, names)


def _draw_maps(
    chosen: dict[str, xr.Dataset], names: list[str], when: str, view: View | None, row: SubFigure
) -> None:
    """Each variable of one case, or the forced one of several."""
    first = next(iter(chosen.values()))
    names = [name for name in names if name in first]
    panels = {words(name) + when: (first, name) for name in names[:MAP_COLUMNS]}
    if len(names) > MAP_COLUMNS:  # an attributed trend's total and internal parts are in the plain one
        panels = {
            words(name) + when: (first, name)
            for name in names
            if name.split("_")[0] not in ("total", "internal")
        }
    if len(chosen) > 1:
        name = min(names, key=lambda name: not name.startswith("forced"))
        panels = {title + when: (case, name) for title, case in chosen.items()}
    fields = {title: case[name] for title, (case, name) in panels.items()}
    name = next(iter(panels.values()))[1]

    cmap, limits = colours(first), None
    if name == "forced_share":
        cmap, limits = SIZE_COLOURS, (0.0, 1.0)
    elif name == "time_of_emergence":
        years = np.concatenate([field.values[np.isfinite(field.values)] for field in fields.values()])
        cmap, limits = "viridis", (years.min() - 1, years.max() + 1) if years.size else (0, 1)
    view = _PATTERN_VIEWS.get(name.removesuffix("_pattern")) if view is None else view
    label = units_of(first[name])
    axes = draw_fields(
        row, fields, f"{words(name)} ({label})" if len(chosen) > 1 and label else label, cmap, view, limits
    )
    for ax, (case, name) in zip(axes, panels.values(), strict=True):
        if name == "forced_trend" and "significant" in case and is_map(ax):
            mark_cells(ax, case["significant"] > 0)
            ax.title.set_text(f"{ax.get_title()} (dots: significant)")
        if name == "total_trend":
            hatch_conflict(ax, case)


def hatch_conflict(ax: Axes, trends: xr.Dataset) -> None:
    """Mark where a map of trends is beyond what the models' pattern allows, if that is known."""
    if "conflict" in trends and is_map(ax):
        hatch(ax, abs(trends["conflict"]) > CONFLICT_SIZE, "Record and models' pattern conflict")


def ensemble_size(scores: xr.Dataset) -> Figure:
    """The error of sub-ensemble means against their size, with the estimate's error as a line across it.

    They cross at `n_eq_paper`. Both errors are measured from the mean of all members, so the curve falls to
    zero at the full size, and a small ensemble cannot show an estimate's whole worth.

    Args:
        scores: From `.forced.equivalent_ensemble_size()`, or `xforced.skill.score` of one or more estimators.
    """
    if "subensemble_rmse" not in scores:
        raise InputError("This needs the Dataset that .forced.equivalent_ensemble_size() returns.")
    scores = scores[["subensemble_rmse", "rmse_paper", "n_eq_paper"]].compute()
    if "estimator" not in scores.coords:
        scores = scores.assign_coords(estimator=scores.attrs.get("method", "estimate"))
    scores = scores.expand_dims([dim for dim in ("region", "estimator") if dim not in scores.dims])
    if extra := [str(dim) for dim in scores.dims if dim not in ("region", "estimator", "size")]:
        raise InputError(f"The scores also vary along {extra}. Select one with .isel().")
    regions = cases(scores.transpose("estimator", ...), ["region"], scores.sizes["region"])
    figure = series_figure(len(regions))
    for number, (title, region) in enumerate(regions.items()):
        ax = figure.add_subplot(*panel_shape(len(regions)), number + 1)
        ax.set_title(title, fontsize="medium", parse_math=False)
        ax.plot(region["size"], region.subensemble_rmse[0], ".-", color="0.2", label="Sub-ensemble mean")
        for shade, (name, error, size) in enumerate(
            zip(region["estimator"].values, region.rmse_paper.values, region.n_eq_paper.values, strict=True)
        ):
            ax.axhline(error, color=f"C{shade}", label=f"{name}: {size:.1f} members")
            ax.plot(size, error, "o", color=f"C{shade}")
        ax.set(xlabel="Members averaged", ylim=(0, None))
        ax.set_ylabel(f"RMSE ({scores.rmse_paper.attrs.get('units', 'input units')})", parse_math=False)
        ax.locator_params(axis="x", integer=True)
        ax.legend(frameon=False, fontsize="small")
    return figure
