"""Read arrays that live on disk or in dask without holding more of them than needed."""

import math
import os
from collections.abc import Collection, Hashable
from typing import Any

import numpy as np
import xarray as xr
lazy import dask.array as da
lazy from dask.base import get_scheduler

CHUNK_BYTES = 2**26


def load_labels(variable: xr.Variable) -> np.ndarray:
    """The values of a coordinate or its bounds, read in this thread unless a cluster holds them."""
    if variable.chunks is None:
        return variable.values

    # Only a client's arrays can hold its futures, which no other scheduler can read.
    client = getattr(get_scheduler(), "__self__", None)
    on_cluster = client is not None and client.futures_of(variable.data)
    return variable.compute(scheduler=None if on_cluster else "synchronous").values


def evenly_chunked(array: Any) -> Any:
    """A dask array with chunks that zarr can store, which joining or slicing may have spoilt."""
    uneven = {axis: max(sizes) for axis, sizes in enumerate(array.chunks) if set(sizes[:-1]) - {max(sizes)}}
    return array.rechunk(uneven)


def useful_threads(nbytes: int) -> int:
    """How many threads to stream an array in memory with. Its bandwidth gives out beyond a few."""
    return min(os.process_cpu_count() or 1, 4, 1 + nbytes // 2**25)


def empty_like(array: Any, dtype: Any = None) -> np.ndarray:
    """The `meta` that spares dask from calling a function to learn what it returns."""
    return np.empty((0,) * array.ndim, dtype or array.dtype)


def sample(variable: xr.Variable) -> Any:
    """An empty array of the kind that the variable holds, got without reading it."""
    return variable[(slice(0),) * variable.ndim].data


def on_disk(variable: xr.Variable) -> bool:
    """Whether the array was opened without dask and has not been read yet."""
    if variable.chunks is not None or not variable.encoding or not variable.ndim:
        return False
    # Slices of an array in memory are views of it, whereas each read makes a new array.
    first, second = sample(variable), sample(variable)
    return getattr(first, "base", None) is None or first.base is not second.base


def stored_as_series(variable: xr.Variable, dim: Hashable) -> bool:
    """Whether reading a year along `dim` would decompress many other years too."""
    return variable.encoding.get("preferred_chunks", {}).get(dim, 1) > 12


class _Slices:
    """Reads a slice of a variable when dask takes it. A lazy one could be read under a writer's lock."""

    def __init__(self, variable: xr.Variable) -> None:
        self.variable, self.shape, self.dtype, self.ndim = (
            variable,
            variable.shape,
            variable.dtype,
            variable.ndim,
        )

    def __getitem__(self, key: tuple[slice, ...]) -> np.ndarray:
        return self.variable[key].values


def chunk_as_stored(variable: xr.Variable, time_dim: Hashable, grid_dims: Collection[Hashable]) -> Any:
    """An array on disk as a dask array, one record a chunk, in pieces that are cheap to read."""
    stored, sizes = variable.encoding.get("preferred_chunks", {}), variable.sizes
    chunks = {dim: size if dim in grid_dims else stored.get(dim, 1) for dim, size in sizes.items()}
    if as_series := stored_as_series(variable, time_dim):
        chunks |= {dim: stored.get(dim, sizes[dim]) for dim in grid_dims}
    if time_dim in sizes:
        step_bytes = variable.dtype.itemsize * math.prod(chunks[dim] for dim in sizes if dim != time_dim)
        unit = stored[time_dim] if as_series else 12
        chunks[time_dim] = unit * max(1, CHUNK_BYTES // max(step_bytes * unit, 1))
    meta = empty_like(variable)
    return da.from_array(_Slices(variable), tuple(chunks.values()), name=False, fancy=False, meta=meta)
