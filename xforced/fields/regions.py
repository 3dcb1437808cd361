"""Area weights for named regions, boxes and masks."""

from collections.abc import Mapping, Sequence
from functools import cache, lru_cache
from importlib.resources import files
from typing import NamedTuple

import numpy as np
import xarray as xr

from xforced.errors import InputError
from xforced.fields import Grid, read_field, weights

EDGE_TOLERANCE = 1e-4  # degrees: float32 coordinates land just off a box's edge


class Box(NamedTuple):
    """A latitude-longitude box. A cell at its edge counts by the share of it that lies inside.

    The box runs eastward from `west` to `east`, in either longitude convention, so
    `Box(20, 60, 120, -100)` crosses the date line. On a curvilinear or unstructured grid, and for a box with
    no width or height, the cells whose centres lie in it count whole.
    """

    south: float = -90
    north: float = 90
    west: float = -180
    east: float = 180


type Region = str | Box | xr.DataArray
type Regions = Region | Sequence[Region] | Mapping[str, Region]

BOXES = {
    "globe": Box(),
    "north_atlantic": Box(0, 60, -60, 0),
    "north_pacific": Box(20, 60, 120, -100),
    "nino3": Box(-5, 5, -150, -90),
    "nino34": Box(-5, 5, -170, -120),
    "arctic": Box(south=60),
    "antarctic": Box(north=-60),
    "tropics": Box(-20, 20),
    "northern_hemisphere": Box(south=0),
    "southern_hemisphere": Box(north=0),
}
SURFACES = {
    "land": ("land", Box()),
    "ocean": ("ocean", Box()),
    "land_60s_60n": ("land", Box(-60, 60)),
    "ocean_60s_60n": ("ocean", Box(-60, 60)),
    "southern_ocean": ("ocean", Box(north=-50)),
}
PAPER_REGIONS = (
    "globe",
    "north_atlantic",
    "north_pacific",
    "nino3",
    "arctic",
    "antarctic",
    "land_60s_60n",
    "ocean_60s_60n",
)


def region_weights(grid: Grid, region: Region) -> np.ndarray:
    """Return each cell's area inside one region, as a flat array that is zero outside it.

    Args:
        grid: The grid to weight.
        region: A name, a `Box`, or a mask of booleans, fractions or percentages on any grid.
    """
    names, matrix = named_weights(grid, region)
    if len(names) > 1:
        raise InputError(f"The mask holds {len(names)} regions where one is needed. Select one of them.")
    return matrix[0]


def named_weights(grid: Grid, regions: Regions | None = None) -> tuple[list[str], np.ndarray]:
    """Return the names of several regions and their area weights, shaped (region, cell).

    Args:
        grid: The grid to weight.
        regions: One region, a list, or a mapping from names to regions. A mask may hold many regions, as
            regionmask's do. None means those of `PAPER_REGIONS` that the grid reaches.
    """
    if regions is None:
        rows = {name: _share(grid, name) * grid.area for name in PAPER_REGIONS if _suits(grid, name)}
        reached = [name for name, row in rows.items() if row.any()]
        return reached, np.stack([rows[name] for name in reached])

    named = _named(regions)
    names = [name for name, _ in named]
    if not names or len(set(names)) < len(names):
        raise InputError(f"Regions need distinct names, not {names}. Pass a mapping from names to regions.")
    matrix = np.stack([_share(grid, region) * grid.area for _, region in named])
    if empty := [name for name, row in zip(names, matrix, strict=True) if not row.any()]:
        raise InputError(f"No cell of this grid lies in {', '.join(empty)}. Choose a larger region.")
    return names, matrix


@lru_cache(maxsize=8)
def land_fraction(grid: Grid) -> np.ndarray:
    """Return the share of each cell that is land, from NOAA's GLOBE data averaged to 1°."""
    return _onto(grid, Grid.regular(1), _one_degree_land())


@cache
def _one_degree_land() -> np.ndarray:
    with files("xforced").joinpath("data/land_fraction.npz").open("rb") as file:
        return np.load(file)["percent"].ravel() / 100


def _onto(grid: Grid, source: Grid, values: np.ndarray) -> np.ndarray:
    return weights(source, grid, "conservative" if grid.rectilinear else "bilinear") @ values


def _named(regions: Regions) -> list[tuple[str, Region]]:
    if isinstance(regions, str):
        return [(regions, regions)]
    if isinstance(regions, Box):
        return [("{:g} to {:g}°N, {:g} to {:g}°E".format(*regions), regions)]
    if isinstance(regions, xr.DataArray):
        return _split_mask(regions)
    if isinstance(regions, Mapping):
        return [
            (name if len(parts) == 1 else f"{name} {label}", part)
            for name, parts in zip(regions, map(_named, regions.values()), strict=True)
            for label, part in parts
        ]
    if isinstance(regions, Sequence):
        return [part for region in regions for part in _named(region)]  # type: ignore[arg-type]
    raise InputError(
        f"A region is a name, a Box(south, north, west, east) or a mask DataArray, not {regions!r:.60}."
    )


def _split_mask(mask: xr.DataArray) -> list[tuple[str, Region]]:
    """Split regionmask's two layouts: a `region` dimension, or CF flags that number the regions."""
    if "region" in mask.dims:
        return [part for layer in mask.transpose("region", ...) for part in _split_mask(layer)]
    if _numbers_regions(mask):
        numbers = np.atleast_1d(mask.attrs["flag_values"])
        labels = mask.attrs.get("flag_meanings", "").split() or map(str, numbers)
        layers = [(label, mask == number) for label, number in zip(labels, numbers, strict=True)]
        return [(label, layer) for label, layer in layers if layer.any()]
    for label in ("abbrevs", "region"):
        if label in mask.coords:
            return [(str(mask[label].item()), mask)]
    return [(str(mask.name or "mask"), mask)]


def _numbers_regions(mask: xr.DataArray) -> bool:
    """Whether the mask's CF flags still describe it. They outlive arithmetic such as `(mask == 3) * 1`."""
    if "flag_values" not in mask.attrs or mask.dtype == bool:
        return False
    flags = set(np.atleast_1d(mask.attrs["flag_values"]))
    if mask.isin([0, 1]).all():
        return flags == {0, 1}
    return bool((mask.fillna(0) % 1 == 0).all())


def _suits(grid: Grid, region: Region) -> bool:
    """Zonal means can only be averaged over whole circles of latitude."""
    if grid.kind != "zonal":
        return True
    if isinstance(region, xr.DataArray):
        return set(region.dims) <= set(grid.dims)
    box = region if isinstance(region, Box) else BOXES.get(region, Box())
    return region not in SURFACES and box.east - box.west >= 360


def _share(grid: Grid, region: Region) -> np.ndarray:
    if not _suits(grid, region):
        raise InputError(
            "The field is a zonal mean, so its regions must be bands of latitude, such as 'tropics' or "
            "Box(30, 60). For others, decompose the field before it is averaged."
        )
    if isinstance(region, xr.DataArray):
        return _mask_share(grid, region)
    if isinstance(region, Box):
        return _inside(grid, region)
    if region in BOXES:
        return _inside(grid, BOXES[region])
    if region in SURFACES:
        surface, box = SURFACES[region]
        is_land = land_fraction(grid) >= 0.5
        return _inside(grid, box) * (is_land if surface == "land" else ~is_land)
    raise InputError(
        f"Unknown region {region!r}. Use a Box, a mask, or one of: {', '.join([*BOXES, *SURFACES])}."
    )


def _inside(grid: Grid, box: Box) -> np.ndarray:
    if not -90 <= box.south <= box.north <= 90:
        raise InputError(f"{box} needs -90 <= south <= north <= 90. The order is south, north, west, east.")
    width = 360 if box.east - box.west >= 360 else (box.east - box.west) % 360
    if grid.rectilinear and min(grid.shape) > 1 and width > 0 and box.north > box.south:
        return _overlap(grid, box, width)
    return (
        (grid.lat >= box.south - EDGE_TOLERANCE)
        & (grid.lat <= box.north + EDGE_TOLERANCE)
        & ((grid.lon - box.west + EDGE_TOLERANCE) % 360 <= width + 2 * EDGE_TOLERANCE)
    )


def _overlap(grid: Grid, box: Box, width: float) -> np.ndarray:
    rows, columns = grid.axes
    lower, upper, south, north = (
        np.sin(np.radians(edge)) for edge in (rows.lower, rows.upper, box.south, box.north)
    )
    height = (np.minimum(upper, north) - np.maximum(lower, south)) / (upper - lower)
    starts = box.west % 360 + np.array([[-720], [-360], [0], [360]])
    across = (
        (np.minimum(columns.upper, starts + width) - np.maximum(columns.lower, starts)).clip(0).sum(axis=0)
    )
    shares = np.outer(
        height.clip(0)[rows.locate(grid.y)],
        (across / (columns.upper - columns.lower))[columns.locate(grid.x)],
    )
    return shares.ravel().round(4)  # float32 edges land just off a box's


def _mask_share(grid: Grid, mask: xr.DataArray) -> np.ndarray:
    share = mask.astype(float).fillna(0) / (100 if mask.attrs.get("units") == "%" else 1)
    if share.min() < 0 or share.max() > 1 + 1e-6:
        raise InputError(
            "A mask holds booleans, fractions from 0 to 1, or percentages with units '%'. "
            "For numbered regions, select one: mask == 3."
        )
    template = xr.DataArray(np.zeros(grid.shape), dims=grid.dims, coords=grid.coords)
    if _shares_axes(share, template):
        return share.variable.set_dims(template.sizes).values.ravel()
    source = read_field(share, dated=False).grid
    if extra := [str(dim) for dim in share.dims if dim not in source.dims]:
        raise InputError(f"A mask is one map, but this one also has {', '.join(extra)}. Select one step.")
    return _onto(grid, source, share.transpose(*source.dims).values.ravel())


def _shares_axes(mask: xr.DataArray, template: xr.DataArray) -> bool:
    """Whether the mask lies on the grid's own axes, or on some of them, like `da.lat > 30`."""
    return all(template.sizes.get(dim) == size for dim, size in mask.sizes.items()) and all(
        mask[name].variable.broadcast_equals(template[name].variable)
        for name in mask.coords
        if name in template.coords
    )
