"""A figure for whatever an analysis returned: series, maps, or numbers with their intervals."""

import matplotlib.pyplot as plt
import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure, SubFigure

from xforced.analysis.conflict import CONFLICT_SIZE
from xforced.errors import InputError
from xforced.fields import Grid, read_field
from xforced.fields.axes import find_time
from xforced.plot.inputs import colours
from xforced.plot.maps import add_colorbar, centred_limits, draw_map, hatch, map_axes, mark_cells
from xforced.plot.series import FORCED_COLOUR, RECORD_COLOUR, TRUTH_COLOUR
from xforced.results import ANALYSIS_ATTR

_LISTED = ("region", "estimator")
_COLOURS = {"total": "0.15", "internal": RECORD_COLOUR, "natural": TRUTH_COLOUR, "anthropogenic": "#e69f00"}
_MAX_ROWS = 12


def analysis(answer: xr.Dataset, title: str | None = None) -> Figure:
    """Draw what `trend`, `change`, `attribute`, `contrast`, `index` or any other analysis returned.

    Series and numbers get their intervals. A trend map has dots where it is significant, and hatching where
    it conflicts with the models' pattern. Maps that change in time are drawn at their last step.

    Args:
        answer: Of several members the first is drawn, and the title says so.
        title: The figure's title. By default it names the analysis.
    """
    names = [str(name) for name in answer if f"{name}_lower" in answer or str(name).startswith("total_")]
    if not names:
        raise InputError("This needs the Dataset that an analysis such as .forced.trend() returns.")
    widest = max((answer[name] for name in names), key=lambda variable: variable.ndim)
    grid = read_field(widest, dated=False, gridded=False).grid
    time = find_time(answer)
    time_dim = answer[time].dims[0] if time is not None else None
    others = [dim for dim in answer.dims if dim not in (time_dim, *grid.dims)]
    records = [
        dim
        for dim in others
        if dim not in _LISTED and (grid.dims or answer[dim].dtype.kind not in "OU" or "region" in answer.dims)
    ]
    which = "".join(f", {dim} {answer[dim].values[0]}" for dim in records if answer.sizes[dim] > 1)
    answer, listed = (
        answer.isel(dict.fromkeys(records, 0)).compute(),
        [dim for dim in others if dim not in records],
    )

    maps = [name for name in names if grid.dims and set(grid.dims) <= set(answer[name].dims)]
    series = [name for name in names if name not in maps and time_dim in answer[name].dims]
    numbers = [name for name in names if name not in maps + series]
    cases = _cases(answer, listed)
    heights = (
        [2.9 * (-(-len(cases) // 3) if listed else 1)] * bool(maps),
        [2.8 * -(-len(cases) // 3)] * bool(series),
        [1 + 0.2 * len(cases) * len(numbers)] * bool(numbers),
    )
    figure = plt.figure(figsize=(11, 0.5 + sum(sum(heights, []))), layout="constrained")
    heading = str(answer.attrs.get(ANALYSIS_ATTR, ""))
    figure.suptitle((title or heading[:1].upper() + heading[1:]) + which, parse_math=False)
    rows = iter(
        figure.subfigures(sum(map(len, heights)), squeeze=False, height_ratios=sum(heights, []))[:, 0]
    )
    if maps:
        _draw_maps(next(rows), cases, maps, grid, time_dim)
    if series:
        _draw_series(next(rows), cases, series)
    if numbers:
        _draw_numbers(next(rows).add_subplot(), cases, numbers)
    return figure


def _cases(answer: xr.Dataset, listed: list) -> dict[str, xr.Dataset]:
    """Each region and estimator, by its label."""
    places = list(np.ndindex(*(answer.sizes[dim] for dim in listed)))[: 3 * _MAX_ROWS]
    chosen = [answer.isel(dict(zip(listed, place, strict=True))) for place in places]
    return {
        ", ".join(str(case[dim].item()) for dim in listed or {"region"} & case.coords.keys()): case
        for case in chosen
    }


def _label(name: str) -> str:
    return name.replace("_", " ")


def _colour(name: str) -> str:
    return _COLOURS.get(name.split("_")[0], FORCED_COLOUR)


def _draw_maps(
    row: SubFigure, cases: dict[str, xr.Dataset], names: list[str], grid: Grid, time_dim: object
) -> None:
    if len(cases) > 1:
        names = [name for name in names if name.startswith("forced")] or names[:1]
    panels = [
        (label if len(cases) > 1 else _label(name), case, name)
        for label, case in cases.items()
        for name in names
    ]
    fields = [case[name].isel({time_dim: -1}, missing_dims="ignore") for _, case, name in panels]
    columns = len(panels) if len(cases) == 1 else min(len(panels), 3)
    axes = [
        map_axes(row, -(-len(panels) // columns), columns, number + 1, grid=grid)
        for number in range(len(panels))
    ]
    limits, cmap = (
        centred_limits(*fields),
        colours(fields[0].assign_attrs(long_name=panels[0][1].attrs.get("field", ""))),
    )
    if names == ["forced_share"]:
        limits, cmap = (0, 1), "YlOrBr"
    elif names == ["time_of_emergence"]:
        years = np.concatenate([field.values[np.isfinite(field.values)] for field in fields])
        limits, cmap = (
            (years.min(initial=np.inf) - 1, years.max(initial=-np.inf) + 1) if years.size else (0, 1),
            "viridis",
        )
    for ax, field, (label, case, name) in zip(axes, fields, panels, strict=True):
        when = ", last step" * (time_dim in case[name].dims)
        drawn = draw_map(ax, field, label + when, limits=limits, cmap=cmap, colorbar=False)
        if name == "forced_trend" and "significant" in case:
            mark_cells(ax, case["significant"] > 0)
            ax.title.set_text(f"{label} (dots: significant)")
        if name == "total_trend" and "conflict" in case:
            hatch(ax, abs(case["conflict"]) > CONFLICT_SIZE, "Record and models' pattern conflict")
    add_colorbar(axes, drawn, str(fields[0].attrs.get("units", "")))


def _draw_series(row: SubFigure, cases: dict[str, xr.Dataset], names: list[str]) -> None:
    columns = min(len(cases), 3)
    for number, (label, case) in enumerate(cases.items()):
        ax, time = (
            row.add_subplot(-(-len(cases) // columns), columns, number + 1),
            read_field(case[names[0]], gridded=False).time,
        )
        assert time is not None
        years = time.years if time.step == "year" else time.positions / 12
        for name in names:
            ax.plot(years, case[name], color=_colour(name), linewidth=1.2, label=_label(name))
            ax.fill_between(
                years,
                case[f"{name}_lower"],
                case[f"{name}_upper"],
                color=_colour(name),
                alpha=0.25,
                linewidth=0,
            )
        ax.set(xlabel="Year", xlim=(years[0], years[-1]))
        ax.set_title(label, fontsize="medium", parse_math=False)
        ax.set_ylabel(_units(case[names[0]]), parse_math=False)
        ax.grid(alpha=0.25)
    row.axes[0].legend(frameon=False)


def _draw_numbers(ax: Axes, cases: dict[str, xr.Dataset], names: list[str]) -> None:
    for offset, name in zip(np.linspace(-0.3, 0.3, len(names) + 2)[1:-1] * 1.6, names, strict=True):
        rows = np.arange(len(cases)) + offset
        values, lower, upper = (
            np.array([case.get(name + end, case[name]).item() for case in cases.values()])
            for end in ("", "_lower", "_upper")
        )
        ax.plot(values, rows, "o", color=_colour(name), label=_label(name))
        ax.hlines(rows, lower, upper, color=_colour(name))
    ax.set_yticks(range(len(cases)), list(cases), parse_math=False)
    ax.set_ylim(len(cases) - 0.5, -0.5)
    ax.set_xlabel(_units(next(iter(cases.values()))[names[0]]), parse_math=False)
    ax.grid(alpha=0.25, axis="x")
    ax.legend(frameon=False, loc="center left", bbox_to_anchor=(1, 0.5))


def _units(variable: xr.DataArray) -> str:
    units = str(variable.attrs.get("units", ""))
    return "" if units == "1" else units
