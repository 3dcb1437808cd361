"""Move values to another grid."""

import operator
from collections.abc import Hashable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import xarray as xr
lazy import dask
lazy import dask.array as da

from xforced.errors import InputError
from xforced.fields.field import read_field
from xforced.fields.metadata import coords_without, inherited, with_history
from xforced.fields.space.grid import Grid, read_grid
from xforced.fields.space.weight_matrices import AxisWeights, apply_factors, apply_weights, factors, weights
from xforced.fields.storage import chunk_as_stored, evenly_chunked, on_disk, stored_as_series, useful_threads
from xforced.fields.time.timeaxis import with_stamp_note
from xforced.fields.values.possible import Possible, possible_values

_MAPPING_ATTRS = {"grid_mapping_name", "GeoTransform", "crs_wkt"}  # they describe the old grid


def regrid(
    obj: xr.DataArray | xr.Dataset,
    target: xr.DataArray | xr.Dataset | Grid | float | None = None,
    method: str = "bilinear",
    variable: Hashable | None = None,
) -> xr.DataArray:
    """Move a field to another grid.

    Longitude is periodic. A target cell is NaN outside the source, or where gaps hold over half its weight.
    Dask input stays lazy.

    Args:
        obj: The field, or a Dataset that holds it and its cell bounds.
        target: An object on the wanted grid, or the spacing in degrees of a global one.
            None means GISTEMP's 2° grid.
        method: "bilinear", or "conservative" to keep area means.
        variable: The field's name, if the Dataset holds several.

    Returns:
        The field with the target's horizontal dimensions and coordinates in place of its own.

    Raises:
        InputError: If a grid cannot be read, or is curvilinear or unstructured and xESMF is not installed.

    Examples:
        >>> import xforced
        >>> tas = xforced.tutorial.ensemble(members=1).tas.squeeze()
        >>> tas.forced.regrid(10, method="conservative").shape
        (71, 18, 36)
    """
    field = read_field(obj, variable, dated=False)
    data, old, new = field.data, field.grid, _target_grid(target)
    others = [dim for dim in data.dims if dim not in old.dims]
    if clash := set(others) & set(new.dims):
        raise InputError(f"The target grid's dimensions {sorted(map(str, clash))} are in use. Rename them.")
    separable = old.rectilinear and new.rectilinear
    matrices = factors(old, new, method) if separable else weights(old, new, method)
    move = _Mover(matrices, old.shape, new.shape, possible_values(data))
    dtype = _result_type(data)

    longest = max(others, key=lambda dim: data.sizes[dim], default=None)
    if data.chunks or (on_disk(data.variable) and stored_as_series(data.variable, longest)):
        lazy = (
            data.variable
            if data.chunks
            else xr.Variable(data.dims, chunk_as_stored(data.variable, longest, old.dims))
        )
        values = _move_chunks(lazy.transpose(*others, *old.dims).data, move, old, new, dtype)
        values = values if data.chunks else values.compute()
    elif on_disk(data.variable) and longest is not None:
        values = np.empty([data.sizes[dim] for dim in others] + list(new.shape), dtype)
        count = max(1, 2**22 * data.sizes[longest] // max(data.nbytes, 1))
        for start in range(0, data.sizes[longest], count):
            steps = slice(start, start + count)
            piece = data.variable[{longest: steps}].load().transpose(*others, *old.dims)
            values[tuple(steps if dim == longest else slice(None) for dim in others)] = move(piece.values)
    else:
        values = move(
            data.variable.compute().transpose(*others, *old.dims).values, useful_threads(data.nbytes)
        )

    attrs = {k: v for k, v in inherited(data.attrs).items() if k != "grid_mapping"}
    mappings = [name for name, coord in data.coords.items() if coord.attrs.keys() & _MAPPING_ATTRS]
    coords = coords_without(data.drop_vars(mappings), old.dims).assign(new.coords)
    attrs = with_history(attrs, f"{method} regridding from {old} to {new}")
    result = xr.DataArray(xr.Variable((*others, *new.dims), values, attrs), coords, name=data.name)
    if isinstance(obj, xr.Dataset):
        result = with_stamp_note(result, obj)
    places = dict(zip(old.dims, new.dims, strict=True)) if len(old.dims) == len(new.dims) else {}
    order = [
        d for dim in data.dims for d in ([places.get(str(dim), dim)] if places or dim in others else new.dims)
    ]
    return result.transpose(*dict.fromkeys(order))


def _target_grid(target: xr.DataArray | xr.Dataset | Grid | float | None) -> Grid:
    if isinstance(target, Grid):
        return target
    if isinstance(target, xr.DataArray | xr.Dataset):
        return read_grid(
            target.coords.to_dataset() if isinstance(target, xr.DataArray) else target, target.dims
        )
    if target is None or isinstance(target, int | float):
        return Grid.regular(2 if target is None else target)
    raise InputError(
        f"target must be a DataArray, a Dataset or a spacing in degrees, not {type(target).__name__}."
    )


def _result_type(values: Any) -> type:
    return np.float64 if values.dtype == np.float64 else np.float32


@dataclass(frozen=True)
class _Mover:
    """Regrids the trailing axes of an array."""

    weights: Any
    old: tuple[int, ...]
    new: tuple[int, ...]
    possible: Possible

    def __call__(self, values: np.ndarray, threads: int = 1) -> np.ndarray:
        leading = values.shape[: values.ndim - len(self.old)]
        if not isinstance(self.weights, AxisWeights):
            flat = values.reshape(-1, np.prod(self.old))
            return apply_weights(self.weights, flat, possible=self.possible).reshape(leading + self.new)
        maps = values.reshape(-1, *self.old)
        result: np.ndarray = np.empty((len(maps), *self.new), _result_type(values))
        if threads == 1:
            apply_factors(self.weights, maps, result, self.possible)
        else:
            with ThreadPoolExecutor(threads) as pool:
                apply = partial(apply_factors, self.weights, possible=self.possible)
                list(pool.map(apply, np.array_split(maps, threads), np.array_split(result, threads)))
        return result.reshape(leading + self.new)


def _move_chunks(array: Any, move: Any, old: Grid, new: Grid, dtype: Any) -> Any:
    leading = tuple(range(array.ndim - len(old.dims)))
    spatial = tuple(range(len(leading), array.ndim))
    # Whole maps are needed, and the result may be far finer, so the other axes may have to be cut.
    block_bytes = np.prod(array.chunksize[: len(leading)]) * max(old.size, new.size) * array.itemsize
    limit = 2**27 * old.size // max(old.size, new.size)
    cuts = dict.fromkeys(leading, "auto") if block_bytes > 2**28 else {}
    array = evenly_chunked(array.rechunk(cuts | dict.fromkeys(spatial, -1), block_size_limit=limit))
    new_axes = dict(enumerate(new.shape, start=array.ndim))
    meta = np.empty((0,) * (len(leading) + len(new_axes)), dtype)
    # As a task of its own, the matrix reaches each worker once.
    shared = dask.delayed(move, traverse=False)
    return da.blockwise(
        operator.call,
        (*leading, *new_axes),
        shared,
        None,
        array,
        leading + spatial,
        new_axes=new_axes,
        concatenate=True,
        meta=meta,
    )
