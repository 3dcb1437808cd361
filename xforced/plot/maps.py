"""Draw one map, with no download: on cartopy's Robinson projection where installed, or over a pole."""

from functools import cache
from importlib.util import find_spec
from typing import Any, Literal

import contourpy
import numpy as np
import xarray as xr
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure, SubFigure
from matplotlib.patches import Patch
from matplotlib.projections.polar import PolarAxes
from matplotlib.ticker import MaxNLocator
from matplotlib.transforms import Affine2D
from scipy.spatial import KDTree
lazy from cartopy.crs import PlateCarree, Robinson

from xforced.errors import InputError
from xforced.fields import Grid, read_field
from xforced.fields.regions import land_fraction
from xforced.fields.space.cells import wrapped
from xforced.fields.space.sphere import unit_vectors

type View = Literal["north", "south"] | float

PACIFIC = 200  # the central longitude whose seam, through Africa, cuts no ocean but the Southern
_POLAR_LATITUDE = 30  # a polar view reaches no further
_OCEAN_LAND_SHARE = 0.12  # more than the coastal cells of an ocean field hold, and less than the globe's 0.29
_GAP_COLOUR, _NEVER_COLOUR = "0.8", "white"
_DOT_DEGREES = 7.5
_RASTER = (240, 480)
_GLOBAL_DEGREES = 100  # a grid that spans fewer degrees of latitude is drawn zoomed in


def map_axes(
    figure: Figure | SubFigure, *position: Any, grid: Grid | None = None, view: View | None = None
) -> Axes:
    """Add axes for `draw_map`.

    Args:
        figure: Where to add them.
        *position: As `Figure.add_subplot` takes it.
        grid: That of the field to be drawn, to choose a view that keeps it in one piece.
        view: "north" or "south" for a polar view, or the longitude in the middle.
    """
    if view is None:
        view = 0 if grid is None else choose_view(grid, np.ones(grid.size))
    if view in ("north", "south"):
        direction, offset = (1, -np.pi / 2) if view == "north" else (-1, np.pi / 2)  # Greenwich down, or up
        return figure.add_subplot(*position, polar=True, theta_direction=direction, theta_offset=offset)
    if isinstance(view, str) or not np.isfinite(view):
        raise InputError(f"view must be 'north', 'south' or a longitude, not {view!r}.")
    if find_spec("cartopy"):
        return figure.add_subplot(*position, projection=Robinson(view))
    return figure.add_subplot(*position, xlim=(view - 180, view + 180))


def choose_view(grid: Grid, values: np.ndarray) -> View:
    """A polar cap from above, an ocean cut at Africa, and a region in one piece. Zeros count as no data."""
    cells = (grid.area > 0) & (np.nan_to_num(values) != 0)
    cells = cells if cells.any() else grid.area > 0
    lat, lon = grid.lat[cells], wrapped(grid.lon[cells])
    meridians = np.unique(lon)
    goes_round = np.diff(meridians, prepend=meridians[-1] - 360).max() < 120
    if goes_round and max(lat.min(), -lat.max()) > _POLAR_LATITUDE:
        return "north" if lat.min() > 0 else "south"
    land = _land()[np.minimum(lat + 90, 179).astype(int), np.minimum(lon + 180, 359).astype(int)]
    if goes_round and np.average(land, weights=grid.area[cells]) < _OCEAN_LAND_SHARE:
        return PACIFIC
    return _unbroken_centre(lon)


def is_map(ax: Axes) -> bool:
    """Whether `draw_map` has drawn on these axes."""
    return any(each.get_gid() == "coastlines" for each in ax.collections)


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
    low, high = limits or (-largest(values), largest(values))
    never = np.isposinf(values)
    # Matplotlib would draw an infinite value as a gap.
    values = np.nan_to_num(values.astype(float), nan=np.nan, posinf=2 * high - low, neginf=2 * low - high)
    palette = colormaps[cmap]
    if never.any():
        values, palette = (
            np.where(never, values, values.clip(max=high)),
            palette.with_extremes(over=_NEVER_COLOUR),
        )
    style: dict[str, Any] = {"vmin": low, "vmax": high, "cmap": palette, **_on_the_globe(ax)}
    centre = _centre(ax, grid)
    if grid.kind == "stations":
        x, y = wrapped(grid.lon - centre) + centre, grid.lat
        drawn: ScalarMappable = ax.scatter(
            x, y, 30, values, edgecolors="0.15", linewidths=0.4, zorder=3, **style
        )
        x, y = np.append(x - 5, x + 5).clip(centre - 180, centre + 180), np.append(y - 5, y + 5).clip(-90, 90)
    else:
        x, y, image = _image(grid, values, centre)
        drawn = ax.pcolormesh(x, y, image, rasterized=True, **style)
    _frame(ax, x, y, grid.lat[np.nan_to_num(values) != 0])
    if never.any():
        _key(ax, Patch(facecolor=_NEVER_COLOUR, edgecolor="0.3", label="Never"))
    ax.set_facecolor("white" if grid.kind == "stations" else _GAP_COLOUR)
    ax.set_title(title, fontsize="medium", parse_math=False)
    if colorbar:
        add_colorbar([ax], drawn, data.attrs.get("units", "") if label is None else label)
    return drawn


def _frame(ax: Axes, x: np.ndarray, y: np.ndarray, with_data: np.ndarray) -> None:
    """Add coastlines, and show the longitudes `x` and latitudes `y`, or a cap down to those `with_data`."""
    placed = _on_the_globe(ax)
    turns = [0] if placed else [-360, 0, 360]
    coasts = [line + [turn, 0] for line in _coastlines() for turn in turns]
    ax.add_collection(
        LineCollection(coasts, colors="0.15", linewidths=0.4, gid="coastlines", **placed), autolim=False
    )
    if isinstance(ax, PolarAxes):
        edge = (ax.get_theta_direction() * with_data).min(initial=80) - 1
        ax.set(xlim=(0, 2 * np.pi), ylim=(0, 90 - max(edge, _POLAR_LATITUDE)), xticks=[], yticks=[])
    elif not placed:
        ax.set(xlim=(x.min(), x.max()), ylim=(y.min(), y.max()), aspect="equal")
        ax.set(xlabel="Longitude (°E)", ylabel="Latitude (°N)")
    elif np.ptp(y) > _GLOBAL_DEGREES or np.ptp(x) > 350:
        ax.set_global()  # type: ignore[attr-defined]
    else:
        ax.set_extent((x.min(), x.max(), y.min(), y.max()), PlateCarree())  # type: ignore[attr-defined]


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
    x, y, image = _image(
        grid, marked.transpose(*grid.dims).to_numpy().ravel().astype(float), _centre(ax, grid)
    )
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
    stipple(ax, grid.lat[cells], grid.lon[cells], size=2)


def _key(ax: Axes, entry: Patch) -> None:
    ax.legend(handles=[entry], loc="upper center", bbox_to_anchor=(0.5, 0), frameon=False, fontsize="small")


def add_colorbar(axes: list[Axes], drawn: ScalarMappable, label: str) -> None:
    """Draw one colour bar under a row of maps, with an arrow at each end that values may pass."""
    extend = "max" if drawn.norm.vmin == 0 else "both"
    style: dict[str, Any] = {
        "location": "bottom",
        "shrink": 0.6,
        "aspect": 30,
        "pad": 0.06,
        "format": "%g",
    }
    bar = axes[0].figure.colorbar(
        drawn, ax=axes, extend=extend, ticks=MaxNLocator(6, steps=[1, 2, 5]), **style
    )
    bar.set_label(label, parse_math=False)
    for ax in axes:  # in line with their neighbours, though a key lies under one
        ax.set_anchor("N")


def largest(*fields: np.ndarray) -> float:
    """A top for a colour scale that a few extreme cells do not set."""
    sizes = np.abs(np.concatenate([field.ravel() for field in fields]))
    sizes = sizes[np.isfinite(sizes) & (sizes > 0)]
    return float(np.quantile(sizes, 0.98)) if sizes.size else 1.0


def _on_the_globe(ax: Axes) -> dict[str, Any]:
    """The keyword that lets these axes take longitudes and latitudes."""
    if isinstance(ax, PolarAxes):
        to_polar = Affine2D().scale(np.pi / 180, -ax.get_theta_direction()).translate(0, 90)
        return {"transform": to_polar + ax.transData}
    return {"transform": PlateCarree()} if hasattr(ax, "projection") else {}


def _centre(ax: Axes, grid: Grid) -> float:
    """The longitude in the middle of the axes. The grid chooses it if they have none yet."""
    if hasattr(ax, "projection"):
        return float(ax.projection.proj4_params.get("lon_0", 0))
    if isinstance(ax, PolarAxes) or ax.get_autoscalex_on():
        return _unbroken_centre(grid.lon[grid.area > 0])
    return float(np.mean(ax.get_xlim()))


def _unbroken_centre(lon: np.ndarray) -> int:
    """180 if only that keeps a region in one piece."""
    return 180 if np.ptp(wrapped(lon - 180)) < np.ptp(wrapped(lon)) - 45 else 0


def _image(grid: Grid, values: np.ndarray, centre: float) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Edges in longitude, within 180° of `centre`, and in latitude, and the values between them."""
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


def _land() -> np.ndarray:
    """The share of land in each 1° cell, from the South Pole and the date line."""
    return land_fraction(Grid.regular(1)).reshape(180, 360)


@cache
def _coastlines() -> list[np.ndarray]:
    """The outlines of the package's own land mask, without the smallest islands."""
    grid = Grid.regular(1)
    contours = contourpy.contour_generator(grid.x, grid.y, _land())
    return [np.asarray(line) for line in contours.lines(0.5) if len(line) > 7]
