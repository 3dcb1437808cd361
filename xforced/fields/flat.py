"""The one place where labels come off arrays for a function of plain records, and go back on."""

import math
from collections.abc import Callable, Hashable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from xforced.blas import one_blas_thread
from xforced.fields.storage import useful_threads


class Operand(NamedTuple):
    """An array, and the dimensions that one record of it has. The rest broadcast."""

    data: xr.DataArray | xr.Variable
    dims: Sequence[Hashable]
    gridded: bool = True
    """Whether a record also has the grid's dimensions, which come last as one axis of cells."""


def apply_flat(
    function: Callable[..., Any],
    operands: Sequence[Operand],
    outputs: Sequence[Mapping[Any, int]],
    grid_dims: Sequence[Hashable],
    batch: int | None = None,
    dtype: type = np.float32,
) -> tuple[Any, ...]:
    """Apply a function to each record, lazily if any operand is lazy.

    Args:
        function: Takes a plain array for each operand, and returns one for each output, which may have any
            shape of the right size.
        operands: What to pass it.
        outputs: The sizes of each output's own dimensions.
        grid_dims: The horizontal dimensions. A plain series has none, and one cell.
        batch: If given, arrays have a leading axis of records, and a call takes up to this many.
        dtype: That of the outputs.
    """
    arrays = [operand.data for operand in operands]
    cores = [[*dims, *grid_dims] if gridded else list(dims) for _, dims, gridded in operands]
    shapes = [
        (*(data.sizes[dim] for dim in dims), math.prod(data.sizes[dim] for dim in grid_dims))
        if gridded
        else tuple(data.sizes[dim] for dim in dims)
        for data, dims, gridded in operands
    ]
    kernel = _Kernel(
        function, list(map(len, cores)), shapes, [tuple(out.values()) for out in outputs], batch, dtype
    )
    if any(array.chunks for array in arrays) and (batch or not _in_whole_records(arrays, cores)):
        arrays = _chunked(arrays, cores, batch or 1)
    known = {dim for core in cores for dim in core}
    results = xr.apply_ufunc(
        kernel,
        *arrays,
        input_core_dims=cores,
        output_core_dims=[list(out) for out in outputs],
        dask="parallelized",
        output_dtypes=[dtype] * len(outputs),
        dask_gufunc_kwargs={
            "output_sizes": {d: n for out in outputs for d, n in out.items() if d not in known}
        },
        keep_attrs=True,
    )
    results = results if len(outputs) > 1 else (results,)
    for result in results:  # only the coordinates' attributes were wanted
        result.attrs = {}
    return results


def _in_whole_records(arrays: list[Any], cores: list[list[Hashable]]) -> bool:
    """Whether the arrays are chunked alike and no record is split, so that the outputs can match them."""
    chunks = [dict(zip(array.dims, array.chunks or (), strict=False)) for array in arrays]
    return all(own == chunks[0] for own in chunks) and all(
        len(chunks[0].get(dim, ())) == 1 for core in cores for dim in core
    )


def _chunked(arrays: list[Any], cores: list[list[Hashable]], batch: int) -> list[Any]:
    """The arrays in chunks that each hold up to `batch` whole records."""
    pairs = list(zip(arrays, cores, strict=True))
    sizes = {dim: size for array, core in pairs for dim, size in array.sizes.items() if dim not in core}
    chunks = {}
    for dim in reversed(sizes):
        chunks[dim] = min(batch, sizes[dim])
        batch //= chunks[dim]
    return [
        array.chunk({dim: -1 if dim in core else chunks[dim] for dim in array.dims}) for array, core in pairs
    ]


@dataclass(frozen=True, eq=False)
class _Kernel:
    function: Callable[..., Any]
    core_ndims: list[int]
    shapes: list[tuple[int, ...]]
    output_shapes: list[tuple[int, ...]]
    batch: int | None
    dtype: type

    @property
    def __name__(self) -> str:
        """Names the dask tasks."""
        named = getattr(self.function, "func", self.function)
        return getattr(named, "__name__", "xforced").strip("_")

    @one_blas_thread()  # the products are thin, so memory and not arithmetic bounds them
    def __call__(self, *blocks: np.ndarray) -> Any:
        splits = [block.ndim - ndim for block, ndim in zip(blocks, self.core_ndims, strict=True)]
        outer = np.broadcast_shapes(
            *(block.shape[:split] for block, split in zip(blocks, splits, strict=True))
        )
        arrays = [
            np.broadcast_to(block.reshape(block.shape[:split] + shape), outer + shape).reshape(-1, *shape)
            for block, split, shape in zip(blocks, splits, self.shapes, strict=True)
        ]
        if self.batch and len(arrays[0]) > self.batch:
            results = self._in_threads(arrays, self.batch)
        elif self.batch:
            results = self._tupled(self.function(*arrays))
        else:
            each = [self._tupled(self.function(*record)) for record in zip(*arrays, strict=True)]
            results = each[0] if len(each) == 1 else tuple(map(np.stack, zip(*each, strict=True)))
        shaped: tuple[np.ndarray, ...] = tuple(
            np.asarray(result, self.dtype).reshape(outer + shape)
            for result, shape in zip(results, self.output_shapes, strict=True)
        )
        return shaped if len(shaped) > 1 else shaped[0]

    def _in_threads(self, arrays: list[np.ndarray], batch: int) -> tuple[np.ndarray, ...]:
        """Share out the batches of arrays in memory, as dask would those of its own."""
        count = len(arrays[0])
        results: list[np.ndarray] = [np.empty((count, *shape), self.dtype) for shape in self.output_shapes]

        def fill(start: int) -> None:
            parts = self._tupled(self.function(*(array[start : start + batch] for array in arrays)))
            for result, part in zip(results, parts, strict=True):
                result[start : start + batch] = part.reshape(-1, *result.shape[1:])

        with ThreadPoolExecutor(useful_threads(sum(array.nbytes for array in arrays))) as pool:
            list(pool.map(fill, range(0, count, batch)))
        return tuple(results)

    def _tupled(self, results: Any) -> tuple[np.ndarray, ...]:
        return tuple(results) if len(self.output_shapes) > 1 else (results,)
