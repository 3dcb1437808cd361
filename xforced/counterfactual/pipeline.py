"""Estimate the human change from a record's monthly means, and take it out of each of its steps."""

from collections.abc import Hashable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import xarray as xr
lazy import dask
lazy import dask.array as da
lazy from dask.graph_manipulation import bind
lazy from scipy.linalg import solve_banded

from xforced.analysis.attribution import human_part
from xforced.counterfactual.adjustments import Adjustment, Limits, choose_adjustment
from xforced.decomposition import decompose
from xforced.errors import InputError
from xforced.fields import Field, identify_quantity, read_record, with_history
from xforced.fields.field import with_stated
from xforced.fields.metadata import inherited
from xforced.fields.storage import CHUNK_BYTES, chunk_as_stored, on_disk
from xforced.fields.time import averaging
from xforced.fields.time.dates import dates_at, month_lengths
from xforced.fields.time.periods import Period, read_period, span
from xforced.fields.time.selection import select
from xforced.fields.time.timeaxis import TimeAxis
from xforced.fields.values.possible import possible_values
from xforced.fields.values.quantity import SURFACE_TEMPERATURE
from xforced.fields.values.units import per
lazy from xforced.networks.registry import ModelLike

type Labelled = xr.DataArray | xr.Dataset

# A grid is decomposed in tiles of this many monthly means: about 3,500 cells for 100 years. Arbitrary.
TILE_VALUES = 2**22
_FEWEST_YEARS = 30  # that `decompose` accepts


def counterfactual(
    obj: Labelled,
    baseline: Period | int,
    driver: Labelled | None = None,
    variable: Hashable | None = None,
    limits: Limits | None = None,
    model: ModelLike = None,
    units: str | None = None,
    stamps: str | None = None,
) -> Any:
    """The record as it would have been without the human change since a baseline.

    The anthropogenic part of the forced response, month by month, is taken out. The weather, eruptions and
    the Sun stay. Only the mean is changed: a change in the spread or in the number of wet days is not undone.

    Temperatures and other signed quantities are shifted, and the sea no lower than freezing. What cannot be
    negative is scaled, so dry days stay dry. Fractions stay within their bounds.

    Args:
        obj: A record of 30 years or more with its true dates, from sub-daily to annual, or a Dataset that
            holds it. Dask input stays lazy, and so does a file too large to read at once.
        baseline: The first and last year of the climate to return to, within the record.
        driver: The same years' global temperature, as for `decompose`.
        variable: The field's name, if the Dataset holds several.
        limits: The lowest and highest value that the quantity can take, such as (0, None) or (0, 1). By
            default they follow from its name and units.
        model: As for `decompose`.
        units: As for `anomaly`.
        stamps: As for `anomaly`.

    Returns:
        The field with its own steps, grid and units, in a Dataset with its bounds if it came in one. Gaps
        stay gaps, and a place with no data in the baseline is missing throughout.

    Raises:
        InputError: If `decompose` would refuse the record, or the quantity's limits are not known.

    Examples:
        >>> import xforced
        >>> tas = xforced.tutorial.ensemble(members=1).tas.squeeze()
        >>> without = tas.forced.counterfactual((1951, 1970))
        >>> 0.3 < (tas - without).isel(time=-1).mean().item() < 2
        True
    """
    field = read_record(with_stated(obj, variable, units, stamps), variable)
    time = field.require_time()
    years = select(time).years
    baseline = read_period(baseline, (int(years[0]), int(years[-1])), shortest=1)
    adjustment = choose_adjustment(field.data, limits)
    source = field.data.variable
    is_lazy = bool(source.chunks) or (on_disk(source) and source.nbytes > CHUNK_BYTES)

    values = _screened(field, time)
    means = _in_tiles(_means(values, field, time), field)
    is_tiled = any(len(means.chunksizes[dim]) > 1 for dim in field.grid.dims)
    if is_tiled and driver is None and identify_quantity(field.data).name == SURFACE_TEMPERATURE:
        driver = decompose(means)  # the whole field's years tell the course of warming, as no tile can
    options: dict[str, Any] = {"freq": "year" if time.step == "year" else "month", "model": model}
    means, driver = _numbered(means, driver, field.record_dims)
    first_tile: Labelled = means.isel({dim: slice(chunks[0]) for dim, chunks in means.chunksizes.items()})
    if isinstance(obj, xr.Dataset):  # its attributes tell a driver from another run
        first_tile = first_tile.to_dataset().assign_attrs(obj.attrs)
    decompose(first_tile, driver=driver, **options)  # lazy, but refuses now what it can

    estimate = _Estimate(
        means.coords.to_dataset(),
        means.dims,
        means.name,
        means.attrs,
        options,
        years,
        baseline,
        adjustment,
        is_tiled,
    )
    sizes = da.map_blocks(estimate, means.data, _as_task(driver), meta=means.data._meta)
    if values.numblocks[0] > 1:  # read the record again, or all of it would wait in memory for the sizes
        values = bind(values, sizes)
    adjusted = _adjusted(values, sizes, _rows(time, years), adjustment)
    note = f"counterfactual: mean {adjustment}, without the anthropogenic change since {span(baseline)}"
    return _labelled(adjusted if is_lazy else adjusted.compute(), obj, field, means.dims, note)


def _screened(field: Field, time: TimeAxis) -> Any:
    """The values as a dask array of floats with time first, and NaN for what cannot be data."""
    source = field.data.variable
    if on_disk(source):
        source = xr.Variable(source.dims, chunk_as_stored(source, time.dim, field.grid.dims))
    source = source.transpose(time.dim, ...)
    values = source.data
    if not source.chunks:
        values = da.from_array(
            values, (max(1, CHUNK_BYTES // values[0].nbytes), *values.shape[1:]), name=False
        )
    floats = values.astype(np.promote_types(values.dtype, np.float32))
    map_axes, series_axis = source.get_axis_num(field.grid.dims), None
    if field.grid.kind in ("series", "stations"):  # each is judged by its own spread
        map_axes, series_axis, floats = (
            (),
            0,
            floats.rechunk(dict.fromkeys(range(floats.ndim), "auto") | {0: -1}),
        )
    possible = possible_values(field.data, map_axes, time.step == "year", series_axis)
    return floats.map_blocks(possible, meta=floats._meta)


def _means(values: Any, field: Field, time: TimeAxis) -> xr.DataArray:
    """The mean of each month of the whole years, or of each year if the record is annual."""
    years, steps, slots = select(time)
    values = values[steps[0] : steps[-1] + 1] if (np.diff(steps) == 1).all() else values[steps]
    if time.step == "day":
        needed = averaging.MIN_COVERAGE * month_lengths(slots, time.calendar) / time.days[0]
        values, slots = averaging.monthly_means(values, slots, needed), np.unique(slots)
    attrs = inherited(field.data.attrs)
    if time.step == "day" and field.is_total:  # their mean is a rate
        attrs |= {"units": per(attrs.get("units", ""), "day"), "cell_methods": f"{time.dim}: mean"}
    length = 12 if time.step == "year" else 1
    dims = (time.dim, *(dim for dim in field.data.dims if dim != time.dim))
    coords = field.data.coords.to_dataset().drop_dims(time.dim).coords.assign({time.dim: slots // length})
    means = xr.DataArray(values.astype(np.float32), coords, dims, field.data.name, attrs)
    every = np.arange(years[0] * 12, years[-1] * 12 + 12, length) // length
    means = means.reindex({time.dim: every})
    return means.assign_coords({time.dim: dates_at((every + 0.5) * length, time.calendar)})


def _in_tiles(means: xr.DataArray, field: Field) -> xr.DataArray:
    """Chunks of whole records. The tiles depend on the grid and the years alone, and so does the result."""
    room = max(1, TILE_VALUES // len(means))
    chunks: dict[Hashable, tuple[int, ...]] = {means.dims[0]: (len(means),)}
    sides = sorted(field.grid.dims, key=means.sizes.__getitem__)
    for number, dim in enumerate([*sides, *field.record_dims]):
        longest = max(1, int(room ** (1 / max(1, len(sides) - number))))
        pieces = -(-means.sizes[dim] // longest)
        chunks[dim] = tuple(map(len, np.array_split(range(means.sizes[dim]), pieces)))
        room //= chunks[dim][0]
    return means.chunk(chunks)


def _numbered(means: xr.DataArray, driver: Any, dims: list[Hashable]) -> tuple[xr.DataArray, Any]:
    """Number the records that the driver shares by position, so that a chunk can find its own by label."""
    for dim in dims:
        is_shared = getattr(driver, "sizes", {}).get(dim) == means.sizes[dim]
        if is_shared and not (
            dim in means.indexes and dim in driver.indexes and means.indexes[dim].is_unique
        ):
            numbers = {dim: np.arange(means.sizes[dim])}
            means, driver = means.assign_coords(numbers), driver.assign_coords(numbers)
    return means, driver


def _as_task(driver: Labelled | None) -> Any:
    """One task that gives the driver in memory. `dask.delayed` of a lazy one loses part of its graph."""
    if driver is None:
        return None
    variables = dict(driver.coords.variables)
    variables |= driver.variables if isinstance(driver, xr.Dataset) else {None: driver.variable}
    for name, each in variables.items():
        if each.chunks:
            values = each.data.rechunk(-1).to_delayed(optimize_graph=False).item()
            variables[name] = dask.delayed(partial(xr.Variable, each.dims, attrs=each.attrs))(values)
    name = driver.name if isinstance(driver, xr.DataArray) else None
    return dask.delayed(partial(_assembled, list(driver.coords), name, driver.attrs))(variables)


def _assembled(
    labels: list[Hashable], name: Hashable, attrs: dict[Any, Any], variables: dict[Any, Any]
) -> Labelled:
    coords = {label: variables[label] for label in labels}
    if None in variables:
        return xr.DataArray(variables[None], coords, name=name)
    return xr.Dataset({key: each for key, each in variables.items() if key not in coords}, coords, attrs)


@dataclass(frozen=True, eq=False)
class _Estimate:
    """From a tile of means to the size of its adjustment, in the middle of each month or year."""

    coords: xr.Dataset
    dims: tuple[Hashable, ...]
    name: Hashable
    attrs: dict[Any, Any]
    options: dict[str, Any]
    years: np.ndarray
    baseline: tuple[int, int]
    adjustment: Adjustment
    is_tiled: bool

    def __call__(self, block: np.ndarray, driver: Labelled | None, block_info: Any = None) -> np.ndarray:
        means = block.reshape(len(self.years), -1, *block.shape[1:])
        has_data = ~np.isnan(means).all(axis=1)
        if self.is_tiled and has_data.sum(axis=0).max() < _FEWEST_YEARS:
            return np.full_like(block, np.nan)
        place = {
            dim: slice(*ends) for dim, ends in zip(self.dims, block_info[0]["array-location"], strict=True)
        }
        tile = xr.DataArray(
            block, self.coords.isel(place, missing_dims="ignore").coords, self.dims, self.name, self.attrs
        )
        result = decompose(tile, driver=driver, **self.options)
        human, internal = (
            part.transpose(*self.dims).values.reshape(means.shape)
            for part in (human_part(result), result.internal_variability)
        )
        in_baseline = (self.years >= self.baseline[0]) & (self.years <= self.baseline[1])
        has_baseline = has_data[in_baseline].any(axis=0)
        if not self.is_tiled and not has_baseline.any():
            raise InputError(f"A record has no data in {span(self.baseline)}. Choose another baseline.")

        human, level = _filled(human), _filled(means - internal)
        size = self.adjustment.size(means, level, human - human[in_baseline].mean(axis=0))
        return np.where(has_baseline, size, np.nan).reshape(block.shape)


def _filled(values: np.ndarray) -> np.ndarray:
    """Bridge the gaps of (year, month, ...) from the same month of other years, or else from near months."""
    for length in (len(values), values.shape[0] * values.shape[1]):
        columns, steps = values.reshape(length, -1).copy(), np.arange(length)
        missing = np.isnan(columns)
        for column in np.flatnonzero(missing.any(axis=0) & ~missing.all(axis=0)):
            known = ~missing[:, column]
            columns[:, column] = np.interp(steps, steps[known], columns[known, column])
        values = columns.reshape(values.shape)
    return values


def _rows(time: TimeAxis, years: np.ndarray) -> np.ndarray:
    """Where each step lies among the means. A part-year at either end takes the next year's adjustment."""
    year = time.years.clip(years[0], years[-1]) - years[0]
    if time.step == "year":
        return year
    return 12 * year + (time.positions % 12 - 0.5 if time.step == "day" else time.slots % 12)


def _adjusted(values: Any, sizes: Any, rows: np.ndarray, adjustment: Adjustment) -> Any:
    """Give each chunk of the record only the months that it needs."""
    if rows.dtype.kind == "f":
        sizes = sizes.map_blocks(_knots, meta=sizes._meta)
    rows = rows.clip(0, len(sizes) - 1)
    pieces = np.split(rows, np.cumsum(values.chunks[0])[:-1])
    spans = [slice(int(piece.min()), int(np.ceil(piece.max())) + 1) for piece in pieces]
    needed = da.concatenate([sizes[each] for each in spans]).rechunk(dict(enumerate(values.chunks[1:], 1)))
    within = np.concatenate([piece - each.start for piece, each in zip(pieces, spans, strict=True)])
    axes = tuple(range(values.ndim))
    rows = da.from_array(within, values.chunks[:1])
    adjust = partial(_adjust, adjustment)
    return da.blockwise(
        adjust,
        axes,
        values,
        axes,
        needed,
        axes,
        rows,
        (0,),
        align_arrays=False,
        adjust_chunks={0: values.chunks[0]},
        meta=values._meta,
    )


def _knots(monthly: np.ndarray) -> np.ndarray:
    """Mid-month values such that straight lines between them have these monthly means."""
    bands = np.repeat(np.float32([[1], [6], [1]]) / 8, len(monthly), axis=1)
    bands[1, [0, -1]] += 1 / 8
    columns = monthly.reshape(len(monthly), -1)
    return solve_banded((1, 1), bands, columns, check_finite=False).reshape(monthly.shape)


def _adjust(adjustment: Adjustment, values: np.ndarray, sizes: np.ndarray, rows: np.ndarray) -> np.ndarray:
    before, share = rows.astype(int), (rows % 1).astype(np.float32).reshape(-1, *[1] * (values.ndim - 1))
    size = np.diff(sizes, axis=0, append=sizes[-1:])[before]
    size *= share
    size += sizes[before]
    return adjustment.apply(values, size).astype(values.dtype, copy=False)


def _labelled(values: Any, obj: Labelled, field: Field, dims: tuple[Hashable, ...], note: str) -> Labelled:
    """The input with new values. Its packing is left behind, since they may not fit it."""
    attrs = with_history(inherited(field.data.attrs), note)
    data = xr.Variable(dims, values, attrs).transpose(*field.data.dims)
    if isinstance(obj, xr.DataArray):
        return xr.DataArray(data, field.data.coords, name=obj.name)
    name = field.data.name
    companions = {each.attrs.get("bounds", each.encoding.get("bounds")) for each in obj.coords.values()}
    companions.add(attrs.get("grid_mapping"))
    result = obj.drop_vars(set(obj.data_vars) - companions).assign(
        {name: xr.DataArray(data, field.data.coords)}
    )
    kept = {key: value for key, value in obj.attrs.items() if key not in ("tracking_id", "creation_date")}
    return result.drop_attrs(deep=False).assign_attrs(with_history(kept, note))
