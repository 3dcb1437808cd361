"""Draw one map: on cartopy's Robinson projection where installed, and with no download."""

from functools import cache
from importlib.util import find_spec
from typing import Any

import contourpy
import numpy as np
import xarray as xr
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure, SubFigure
from matplotlib.patches import Patch
from matplotlib.ticker import MaxNLocator
from scipy.spatial import KDTree
lazy from cartopy.crs import PlateCarree, Robinson

from xforced.errors import InputError
from xforced.fields import Grid, read_field
from xforced.fields.regions import land_fraction
from xforced.fields.space.cells import wrapped
from xforced.fields.space.sphere import unit_vectors

_GAP_COLOUR, _NEVER_COLOUR = "0.8", "white"
_DOT_DEGREES = 7.5
_RASTER = (240, 480)
_GLOBAL_DEGREES = 100  # a grid that spans fewer degrees of latitude is drawn zoomed in


def map_axes(figure: Figure | SubFigure, *position: Any, grid: Grid | None = None) -> Axes:
    """Add axes for `draw_map` at a position as `Figure.add_subplot` takes it.

    They are centred on the date line if `grid` is a region that crosses it.
    """
    if find_spec("cartopy"):
        return figure.add_subplot(*position, projection=Robinson(0 if grid is None else _centre(grid)))
    return figure.add_subplot(*position)


def draw_map(
    ax: Axes,
    data: xr.DataArray,
    title: str = "",
    label: str | None = None,
    limits: tuple[float, float] | None = None,
    cmap: str = "RdBu_r",
    colorbar: bool = True,
) -> ScalarMappable:
    """Draw a field that has only horizontal dimensions, on any grid, with coastlines and grey gaps.

    Args:
        ax: Axes from `map_axes`, cartopy axes in any projection, or plain axes.
        data: The field. Infinity, as for a signal that never emerges, is drawn white.
        title: The panel's title.
        label: The colour bar's label. By default, the field's units.
        limits: The range of the colours. By default it is centred on zero and covers most of the values.
        cmap: A matplotlib colour map.
        colorbar: Whether to draw a colour bar under the map.
    """
    grid = read_field(data).grid
    if extra := [str(dim) for dim in data.dims if dim not in grid.dims and data.sizes[dim] > 1]:
        raise InputError(f"A map shows one field, but this one varies along {extra}. Select with .isel().")
    values = data.transpose(..., *grid.dims).to_numpy().ravel()
    low, high = limits or centred_limits(data)
    never = np.isposinf(values)
    # Matplotlib would draw an infinite value as a gap.
    values = np.nan_to_num(values.astype(float), nan=np.nan, posinf=2 * high - low, neginf=2 * low - high)
    palette = colormaps[cmap]
    if never.any():
        values, palette = (
            np.where(never, values, values.clip(max=high)),
            palette.with_extremes(over=_NEVER_COLOUR),
        )
    centre, placed = _centre(grid), _on_the_globe(ax)
    mesh = _image(grid, values)
    drawn = ax.pcolormesh(*mesh, vmin=low, vmax=high, cmap=palette, rasterized=True, **placed)
    coasts = _coastlines() + [line + [360, 0] for line in _coastlines() if centre and not placed]
    ax.add_collection(LineCollection(coasts, colors="0.15", linewidths=0.4, **placed), autolim=False)
    if placed and np.ptp(mesh[1]) > _GLOBAL_DEGREES:
        ax.set_global()  # type: ignore[attr-defined]
    if not placed:
        ax.set(aspect="equal", xlabel="Longitude (°E)", ylabel="Latitude (°N)")
    if never.any():
        _key(ax, Patch(facecolor=_NEVER_COLOUR, edgecolor="0.3", label="Never"))
    ax.set_facecolor(_GAP_COLOUR)
    ax.set_title(title, fontsize="medium", parse_math=False)
    if colorbar:
        add_colorbar([ax], drawn, data.attrs.get("units", "") if label is None else label)
    return drawn


def stipple(ax: Axes, lat: np.ndarray, lon: np.ndarray, size: float = 4) -> None:
    """Mark positions on a map with dots."""
    placed = _on_the_globe(ax)
    west = -180 if placed else ax.get_xlim()[0]
    (dots,) = ax.plot((lon - west) % 360 + west, lat, "k.", scalex=False, scaley=False, **placed)
    dots.set(
        markersize=size, markeredgecolor="white", markeredgewidth=0.3 * (size > 2)
    )  # shows on dark colours too


def hatch(ax: Axes, marked: xr.DataArray, label: str) -> None:
    """Hatch the cells of a map that are true, and say under it what that means."""
    grid = read_field(marked).grid
    x, y, image = _image(grid, marked.transpose(*grid.dims).to_numpy().ravel().astype(float))
    centres = ((edges[1:] + edges[:-1]) / 2 for edges in (x, y))
    if (image > 0.5).any() and min(image.shape) > 1:
        style = {"levels": [0.5, 1.5], "colors": "none", "hatches": ["/////"], **_on_the_globe(ax)}
        ax.contourf(*centres, np.nan_to_num(image), **style)
    _key(ax, Patch(facecolor="none", hatch="/////", label=label))


def mark_cells(ax: Axes, marked: xr.DataArray) -> None:
    """Put small dots on the cells of a map that are true, thinned so that the colours show."""
    grid = read_field(marked).grid
    spacing = _DOT_DEGREES * min(1, np.ptp(grid.lat[grid.area > 0]) / 90) + 1e-6
    bins = np.nan_to_num(
        np.column_stack([grid.lat, wrapped(grid.lon) * np.cos(np.radians(grid.lat // spacing * spacing))])
    )
    cells = np.unique(bins // spacing, axis=0, return_index=True)[1]
    cells = cells[marked.transpose(*grid.dims).to_numpy().ravel()[cells]]
    stipple(ax, grid.lat[cells], grid.lon[cells], size=1.5)


def _key(ax: Axes, entry: Patch) -> None:
    ax.legend(handles=[entry], loc="upper center", bbox_to_anchor=(0.5, 0), frameon=False, fontsize="small")


def add_colorbar(axes: list[Axes], drawn: ScalarMappable, label: str) -> None:
    """Draw one colour bar under a row of maps, with an arrow at each end that values may pass."""
    extend = "max" if drawn.norm.vmin == 0 else "both"
    style = {
        "location": "bottom",
        "shrink": 0.8 / len(axes) ** 0.5,
        "aspect": 30,
        "pad": 0.03,
        "format": "%g",
    }
    bar = axes[0].figure.colorbar(
        drawn, ax=axes, extend=extend, ticks=MaxNLocator(6, steps=[1, 2, 5]), **style
    )
    bar.set_label(label, parse_math=False)


def largest(*fields: xr.DataArray) -> float:
    """A top for a colour scale that a few extreme cells do not set."""
    sizes = np.abs(np.concatenate([field.to_numpy().ravel() for field in fields]))
    sizes = sizes[np.isfinite(sizes) & (sizes > 0)]
    return float(np.quantile(sizes, 0.98)) if sizes.size else 1.0


def centred_limits(*fields: xr.DataArray) -> tuple[float, float]:
    """One colour range for several fields, centred on zero."""
    top = largest(*fields)
    return -top, top


def _on_the_globe(ax: Axes) -> dict[str, Any]:
    if not hasattr(ax, "projection"):
        return {}

    return {"transform": PlateCarree()}


def _centre(grid: Grid) -> int:
    """The longitude in the middle of the map: 180 if only that keeps a regional grid in one piece."""
    lon = grid.lon[grid.area > 0]
    return 180 if np.ptp(wrapped(lon - 180)) < np.ptp(wrapped(lon)) - 45 else 0


def _image(grid: Grid, values: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Edges in longitude and latitude, and the values between them."""
    centre = _centre(grid)
    to_mesh = _mesh if grid.rectilinear and min(grid.shape) > 1 else _nearest_mesh
    x, y, image = to_mesh(grid, wrapped(grid.lon - centre), values)
    return x + centre, y, image


def _mesh(grid: Grid, lon: np.ndarray, values: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Cell edges in `lon`, from -180 to 180, and from south to north, and the values between them."""
    lat, row = np.unique(grid.lat, return_inverse=True)
    lon, column = np.unique(lon, return_inverse=True)
    image = np.full((lat.size, lon.size), np.nan)
    image[row, column] = values
    # Three copies, each starting after the widest gap, so that cells and boxes can straddle the date line.
    start = np.argmax(np.diff(lon, prepend=lon[-1] - 360))
    edges = _edges(np.unwrap(np.roll(lon, -start), period=360))
    edges = np.clip(np.concatenate([edges - 360, edges, edges + 360]), -180, 180)
    image = np.tile(np.pad(np.roll(image, -start, axis=1), [(0, 0), (0, 1)], constant_values=np.nan), 3)
    is_cell = np.arange(edges.size - 1) % (lon.size + 1) < lon.size
    first, last = np.flatnonzero(is_cell & (np.diff(edges) > 0))[[0, -1]]
    return edges[first : last + 2], np.clip(_edges(lat), -90, 90), image[:, first : last + 1]


def _nearest_mesh(
    grid: Grid, lon: np.ndarray, values: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The same for any other grid: a fine raster, each pixel coloured by the cell nearest to it."""
    cells = np.flatnonzero(grid.area)
    lat, lon = grid.lat[cells], lon[cells]
    rows = np.linspace(lat.min(), lat.max(), _RASTER[0])
    columns = np.linspace(lon.min(), lon.max(), _RASTER[1])
    pixels = unit_vectors(*np.meshgrid(rows, columns, indexing="ij"))
    distance, nearest = KDTree(unit_vectors(lat, lon)).query(pixels)
    reach = 1.5 * np.sqrt(4 * np.pi * grid.coverage * grid.area[cells])
    image = np.where(distance <= reach[nearest], values[cells][nearest], np.nan)
    return np.clip(_edges(columns), -180, 180), np.clip(_edges(rows), -90, 90), image


def _edges(centres: np.ndarray) -> np.ndarray:
    padded = np.pad(centres, 1, mode="reflect", reflect_type="odd")
    return (padded[1:] + padded[:-1]) / 2


@cache
def _coastlines() -> list[np.ndarray]:
    """The outlines of the package's own land mask, without the smallest islands."""
    grid = Grid.regular(1)
    contours = contourpy.contour_generator(grid.x, grid.y, land_fraction(grid).reshape(grid.shape))
    return [np.asarray(line) for line in contours.lines(0.5) if len(line) > 7]
