"""Rows of fields on one colour scale: maps, or sections where they have levels. Their units and colours."""

from collections.abc import Hashable, Mapping

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.figure import SubFigure

from xforced.fields import Grid, conversion_factor, identify_quantity, read_field
from xforced.fields.axes import is_vertical
from xforced.fields.values.units import parse_units
from xforced.plot.maps import View, add_colorbar, choose_view, draw_map, largest, map_axes

MAP_COLUMNS = 3
SIZE_COLOURS = "YlOrBr"
_BAND_DEGREES = 2.5  # of the zonal means of a grid that has no rows
_USUAL_UNITS = {"kg m-2 s-1": "mm day-1", "Pa": "hPa"}


def displayed(answer: xr.Dataset) -> xr.Dataset:
    """An answer in memory, in the units in which climate scientists read its quantity."""
    usual = _USUAL_UNITS | ({"m s-1": "mm day-1"} if _is_rain(answer) else {})
    answer = answer.compute()
    for name, variable in answer.items():
        units, per, period = str(variable.attrs.get("units", "")).rpartition("/decade")
        units = parse_units(units or period)[0]
        if units in usual:
            converted = variable.copy(data=conversion_factor(units, usual[units]) * variable.data)
            answer[name] = converted.assign_attrs(units=usual[units] + per)
    return answer


def colours(answer: xr.Dataset) -> str:
    """Wetter is green, and warmer is red."""
    units = (str(each.attrs.get("units", "")).removesuffix("/decade") for each in answer.values())
    if _is_rain(answer):
        return "BrBG"
    return "PuOr_r" if any(parse_units(each)[1] == "pressure" for each in units) else "RdBu_r"


def _is_rain(answer: xr.Dataset) -> bool:
    field = xr.DataArray(0, attrs={"long_name": answer.attrs.get("field", "")})
    return identify_quantity(field).name == "precipitation"


def level_dim(data: xr.DataArray | xr.Dataset) -> Hashable | None:
    """The vertical dimension, if it has several levels."""
    return next((dim for dim in data.dims if data.sizes[dim] > 1 and is_vertical(data[dim])), None)


def draw_fields(
    row: SubFigure,
    fields: Mapping[str, xr.DataArray],
    label: str,
    cmap: str,
    view: View | None = None,
    limits: tuple[float, float] | None = None,
) -> list[Axes]:
    """Draw titled fields of one grid. Their colours are centred on zero, but `SIZE_COLOURS` start there."""
    first = next(iter(fields.values()))
    grid, levels = read_field(first, dated=False, gridded=False).grid, level_dim(first)
    shape = (-(-len(fields) // MAP_COLUMNS), min(len(fields), MAP_COLUMNS))
    is_map = levels is None and grid.kind != "zonal"
    if is_map:
        view = choose_view(grid, _flat(first, grid)) if view is None else view
        axes = [map_axes(row, *shape, number + 1, view=view) for number in range(len(fields))]
        in_view = grid.lat * {"north": 1, "south": -1}.get(str(view), 0) >= 0
        shown = [_flat(field, grid)[in_view] for field in fields.values()]
    else:
        axes = [row.add_subplot(*shape, number + 1) for number in range(len(fields))]
        fields = {title: _zonal_mean(field, grid) for title, field in fields.items()}
        shown = [field.values for field in fields.values()]
    top = largest(*shown)
    limits = limits or (0 if cmap == SIZE_COLOURS else -top, top)

    drawn = None
    for ax, (title, field) in zip(axes, fields.items(), strict=True):
        if is_map:
            drawn = draw_map(ax, field, title, limits=limits, cmap=cmap, colorbar=False)
            continue
        ax.set_title(
            title + ("" if grid.kind == "zonal" else ", zonal mean"), fontsize="medium", parse_math=False
        )
        ax.set_xlabel("Latitude (°N)")
        if levels is None:
            ax.plot(field["_latitude"], field, color="0.15")
            ax.set_ylabel(label, parse_math=False)
            ax.grid(alpha=0.25)
        else:
            drawn = _draw_section(ax, field, levels, limits, cmap)
    if drawn is not None:
        add_colorbar(axes, drawn, label)
    return axes


def _flat(field: xr.DataArray, grid: Grid) -> np.ndarray:
    return field.transpose(..., *grid.dims).values.ravel()


def _zonal_mean(field: xr.DataArray, grid: Grid) -> xr.DataArray:
    """Over the cells that have data, along a last dimension `_latitude`."""
    has_rows = grid.kind in ("rectilinear", "zonal")
    bands = grid.lat if has_rows else (grid.lat // _BAND_DEGREES + 0.5) * _BAND_DEGREES
    latitudes, band = np.unique(bands[grid.area > 0], return_inverse=True)
    others = [dim for dim in field.dims if dim not in grid.dims]
    rows = field.transpose(*others, *grid.dims).values.reshape(-1, grid.size)[:, grid.area > 0]
    weights = np.isfinite(rows) * grid.area[grid.area > 0]
    totals, areas = (
        np.stack([np.bincount(band, row) for row in part])
        for part in (np.where(weights > 0, rows, 0) * weights, weights)
    )
    means = (totals / np.where(areas > 0, areas, np.nan)).reshape(*(field.sizes[dim] for dim in others), -1)
    coords = {dim: field[dim].variable for dim in others} | {"_latitude": latitudes}
    return xr.DataArray(means, coords, [*others, "_latitude"])


def _draw_section(
    ax: Axes, field: xr.DataArray, dim: Hashable, limits: tuple[float, float], cmap: str
) -> ScalarMappable:
    field = field.sortby(dim).squeeze([other for other in field.dims[:-1] if other != dim])
    levels, units = field[dim].values, str(field[dim].attrs.get("units", ""))
    is_pressure = parse_units(units)[1] == "pressure"
    if is_pressure:
        levels, units = levels * conversion_factor(units, "hPa"), "hPa"
    drawn = ax.pcolormesh(field["_latitude"], levels, field, vmin=limits[0], vmax=limits[1], cmap=cmap)
    is_height = str(dim).lower().startswith(("height", "alt"))
    is_upward = not is_pressure and field[dim].attrs.get("positive", "up" if is_height else "down") == "up"
    ends = levels[[0, -1]] if is_upward or levels[-1] <= 0 else levels[[-1, 0]]
    ax.set(ylim=ends, facecolor="0.8")
    name = field[dim].attrs.get("long_name", dim)
    ax.set_ylabel(f"{name} ({units})" if units else str(name), parse_math=False)
    return drawn
