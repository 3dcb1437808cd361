"""Series and single numbers, with their intervals."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure, SubFigure

from xforced.fields import read_field
from xforced.fields.axes import find_time

FORCED_COLOUR, RECORD_COLOUR, TRUTH_COLOUR = "#c1272d", "0.45", "#0b5394"
MAX_PANELS = 20

_COLOURS = {
    **dict.fromkeys(("total", "record"), RECORD_COLOUR),
    **dict.fromkeys(("natural", "truth", "counterfactual", "one"), TRUTH_COLOUR),
    "internal": "#009e73",
    "anthropogenic": "#e69f00",
}
_ACRONYMS = ("amv", "pdo", "ipo", "iod", "nao", "sam")
_TITLES = {
    "north_atlantic": "North Atlantic",
    "north_pacific": "North Pacific",
    "southern_ocean": "Southern Ocean",
    "northern_hemisphere": "Northern Hemisphere",
    "southern_hemisphere": "Southern Hemisphere",
    "nino3": "Niño 3",
    "nino34": "Niño 3.4",
    "arctic": "North of 60°N",
    "antarctic": "South of 60°S",
    "land_60s_60n": "Land, 60°S-60°N",
    "ocean_60s_60n": "Ocean, 60°S-60°N",
    **{name: name.title() for name in ("globe", "land", "ocean", "tropics")},
}


def cases(answer: xr.Dataset, dims: Sequence[Hashable], most: int = MAX_PANELS) -> dict[str, xr.Dataset]:
    """The first selections along these dimensions, such as each region of each product, by their titles."""
    found: dict[str, xr.Dataset] = {}
    for place in np.ndindex(*(answer.sizes[dim] for dim in dims)):
        case = answer.isel(dict(zip(dims, place, strict=True)))
        labels = {dim: answer[dim].values[index] for dim, index in zip(dims, place, strict=True)}
        if "region" in case.coords and not case["region"].dims:
            labels["region"] = case["region"].item()
        title = ", ".join(_titled(dim, label) for dim, label in labels.items())
        found[f"{title} ({len(found) + 1})" if title in found else title] = case
        if len(found) == most:
            break
    return found


def _titled(dim: Hashable, label: object) -> str:
    if isinstance(label, str):
        return _TITLES.get(label, label)
    return f"{dim} {label:g}" if isinstance(label, np.floating) else f"{dim} {label}"


def words(name: str) -> str:
    """A variable's name as a label."""
    first, *rest = name.replace("nino34", "Niño 3.4").split("_")
    return " ".join([first.upper() if first in _ACRONYMS else first[:1].upper() + first[1:], *rest])


def units_of(variable: xr.DataArray) -> str:
    """Its units, unless it has none."""
    units = str(variable.attrs.get("units", ""))
    return "" if units == "1" else units


def panel_shape(count: int) -> tuple[int, int]:
    """Rows and columns."""
    columns = count if count <= 3 else {4: 2, 5: 3, 6: 3, 9: 3}.get(count, 4)
    return -(-count // columns), columns


def series_figure(count: int) -> Figure:
    """A new figure with room for so many panels."""
    rows, columns = panel_shape(count)
    return plt.figure(figsize=(max(3.4 * columns, 7), 2.7 * rows + 0.6), layout="constrained")


def draw_series(
    row: Figure | SubFigure, panels: Mapping[str, xr.Dataset], names: Sequence[str], label: str
) -> list[Axes]:
    """A panel for each case. Dimensions left besides time are drawn as their mean and their range."""
    axes = [row.add_subplot(*panel_shape(len(panels)), number + 1) for number in range(len(panels))]
    for ax, (title, case) in zip(axes, panels.items(), strict=True):
        years, case = _along_years(case)
        for name in names:
            _draw_one(ax, years, case, name)
        if "last_change" in case:  # an outlook starts from the record's last year
            ax.plot(years[0], case["last_change"].mean(), "ko", clip_on=False, label="The last year itself")
        ax.set_title(title, fontsize="medium", parse_math=False)
        ax.set_xlabel("Year")
        ax.set_ylabel(label, parse_math=False)
        ax.locator_params(axis="x", integer=True, nbins=6)
        ax.margins(x=0)
        ax.grid(alpha=0.25)
    handles, labels = axes[0].get_legend_handles_labels()
    row.legend(handles, labels, loc="outside lower center", ncols=min(len(labels), 6), frameon=False)
    return axes


def _along_years(case: xr.Dataset) -> tuple[np.ndarray, xr.Dataset]:
    """Time goes first. Steps that only other records have, which concatenation adds, are left out."""
    dim = case[find_time(case)].dims[0]
    case = case.dropna(dim, how="all").transpose(dim, ...)
    if case.sizes[dim] < 2:
        return np.full(case.sizes[dim], np.nan), case
    time = read_field(case[dim].copy(data=np.zeros(case.sizes[dim])), gridded=False).time
    assert time is not None
    years = time.years if time.step == "year" else time.positions / 12
    # A step of NaN in each gap breaks the lines there.
    steps = np.arange(len(years))
    gaps = steps[1:][np.diff(years) > 1.5 * np.median(np.diff(years))]
    is_step = xr.DataArray(np.insert(np.ones(len(years), bool), gaps, False), dims=[dim])
    case = case.drop_vars([dim], errors="ignore").isel({dim: np.insert(steps, gaps, gaps)})
    return np.insert(years, gaps, years[gaps]), case.where(is_step)


def _draw_one(ax: Axes, years: np.ndarray, case: xr.Dataset, name: str) -> None:
    """The line, if there is one, in its interval, or in its range if it differs among records."""
    colour = _colour(name)
    line, lower, upper = (
        case[key].values.reshape(len(years), -1) if key in case and len(years) else None
        for key in (name, f"{name}_lower", f"{name}_upper")
    )
    shade: dict[str, Any] = {"color": colour, "alpha": 0.25, "linewidth": 0}
    if line is not None and np.nan_to_num(np.ptp(line, axis=1)).any():
        ax.fill_between(
            years, *np.quantile(line, [0.05, 0.95], axis=1), label=f"{words(name)}, 5-95%", **shade
        )
    elif lower is not None and upper is not None:
        label = f"{words(name)}, interval" if line is None else None
        ax.fill_between(years, lower.mean(axis=1), upper.mean(axis=1), label=label, **shade)
    if line is not None:
        width = 0.8 if colour == RECORD_COLOUR or name == "one_history" else 1.5
        ax.plot(years, line.mean(axis=1), color=colour, linewidth=width, label=words(name))


def draw_numbers(ax: Axes, rows: Mapping[str, xr.Dataset], names: Sequence[str]) -> None:
    """A row for each case, with a dot and an interval for each name. An endless one runs off the panel."""
    offsets = np.linspace(-0.45, 0.45, len(names) + 2)[1:-1]
    values = np.array(
        [
            [
                [float(case.get(name + end, np.nan)) for case in rows.values()]
                for end in ("", "_lower", "_upper")
            ]
            for name in names
        ]
    )
    finite = values[np.isfinite(values)]
    low, high = (finite.min(), finite.max()) if finite.size else (0, 1)
    margin = 0.08 * ((high - low) or abs(high) or 1)
    for offset, name, (value, *ends) in zip(offsets, names, values, strict=True):
        heights = np.arange(len(rows)) + offset
        ax.plot(value, heights, "o", color=_colour(name), label=words(name))
        ax.hlines(heights, *np.clip(ends, low - margin, high + margin), color=_colour(name))
    ax.set_yticks(range(len(rows)), list(rows), parse_math=False)
    ax.set(xlim=(low - margin, high + margin), ylim=(len(rows) - 0.5, -0.5))
    first = next(iter(rows.values()))
    ax.set_xlabel(units_of(first.get(names[0], first.get(f"{names[0]}_lower"))), parse_math=False)  # type: ignore[arg-type]
    ax.grid(alpha=0.25, axis="x")
    ax.legend(frameon=False, loc="center left", bbox_to_anchor=(1, 0.5))


def _colour(name: str) -> str:
    return _COLOURS.get(name.split("_")[0], FORCED_COLOUR)
