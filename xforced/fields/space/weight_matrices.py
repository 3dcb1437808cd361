"""Sparse matrices that carry values from one grid to another, and their use on arrays with gaps."""

from collections.abc import Callable
from functools import cache, lru_cache, partial
from typing import NamedTuple

import numpy as np
lazy from scipy import sparse
lazy from scipy.sparse import csr_array

from xforced.errors import InputError
from xforced.fields.space.cells import TOLERANCE, Cells
from xforced.fields.space.grid import Grid
from xforced.fields.time.averaging import zeroed
from xforced.fields.values.possible import ANYTHING, Possible
lazy from xforced.fields.space import esmf

type Matrix = csr_array  # evaluated only when asked for, so that `AxisWeights` imports no scipy

_HALF = 0.499


@lru_cache(maxsize=32)
def weights(source: Grid, target: Grid, method: str = "bilinear") -> csr_array:
    """The float32 matrix (target.size, source.size) of a regridding. It is cached, so do not change it.

    A row sums to 1, or is empty if the source covers under half of that target cell.

    Raises:
        InputError: If the method is unknown, or the grids need xESMF and it is not installed.
    """
    return build_weights(source, target, method)


def build_weights(source: Grid, target: Grid, method: str) -> csr_array:
    """What `weights` gives, without keeping it."""
    if source.kind in ("stations", "zonal"):
        raise InputError(f"{source} is of the kind {source.kind!r}, not a map, so it cannot be regridded.")
    if target.kind == "zonal":
        circles = target.circled()
        mean = sparse.kron(sparse.eye_array(target.size), np.full((1, circles.x.size), 1 / circles.x.size))
        matrix = mean @ build_weights(source, circles, method)
    elif source.rectilinear and target.rectilinear:
        rows, columns, outside = factors(source, target, method)
        matrix = sparse.diags_array(1.0 - outside.ravel()) @ sparse.kron(rows, columns, format="csr")
    elif source.rectilinear and (_checked(method) == "bilinear" or target.kind == "stations"):
        matrix = _bilinear(source, target)
    else:
        matrix = _irregular(source, target, _checked(method))
    matrix = _normalised(matrix, _HALF).astype(np.float32)
    matrix.sort_indices()
    indices = (matrix.indices.astype(np.int32), matrix.indptr.astype(np.int32))
    return sparse.csr_array((matrix.data, *indices), shape=matrix.shape)


def _irregular(source: Grid, target: Grid, method: str) -> csr_array:
    """Weights whose rows sum to the share of each target cell that is covered."""
    backend = esmf.find_backend(source, target)
    if method == "bilinear" or target.kind == "stations":
        return esmf.linear(backend, source, target)
    # Cells with no known corners are integrated by sampling their interpolant on a finer regular grid.
    if not source.rectilinear and source.corners is None:
        fine = _finer(source, target)
        return build_weights(fine, target, method) @ build_weights(source, fine, "bilinear")
    if not target.rectilinear and target.corners is None:
        fine = _finer(target, source)
        shares = build_weights(target, fine, "bilinear").T @ sparse.diags_array(fine.area)
        shares = sparse.diags_array(1 / shares.sum(axis=1).clip(1e-30)) @ shares
        return shares @ build_weights(source, fine, method)
    return esmf.conservative(backend, source, target)


def _finer(grid: Grid, other: Grid) -> Grid:
    """A regular grid over the latitudes of `grid`, with about four points in a cell of either grid."""
    spacing = min(np.sqrt(41253 * g.coverage / g.size) for g in (grid, other))
    whole = Grid.regular(180 / min(np.ceil(360 / spacing), 1440))
    margin = 2 * np.sqrt(41253 * grid.coverage / grid.size)
    near = (whole.y > np.nanmin(grid.y) - margin) & (whole.y < np.nanmax(grid.y) + margin)
    return Grid.from_axes(whole.y[near], whole.x)


class AxisWeights(NamedTuple):
    """Weights between rectilinear grids, one matrix an axis, and the target cells that they do not reach."""

    rows: Matrix
    columns: Matrix
    outside: np.ndarray


@lru_cache(maxsize=32)
def factors(source: Grid, target: Grid, method: str) -> AxisWeights:
    """The two factors whose Kronecker product is `weights`."""
    along = _linear if _checked(method) == "bilinear" else _overlap
    rows, columns = along(source, target, 0), along(source, target, 1)
    outside = np.outer(rows.sum(axis=1), columns.sum(axis=1)) < _HALF
    return AxisWeights(_normalised(rows, 1e-9), _normalised(columns, 1e-9), outside)


def _checked(method: str) -> str:
    if method not in ("bilinear", "conservative"):
        raise InputError(f"method must be 'bilinear' or 'conservative', not {method!r}.")
    return method


def _normalised(matrix: csr_array, least: float) -> csr_array:
    """Rows scaled to sum to 1, or emptied if they sum to under `least`."""
    covered = matrix.sum(axis=1)
    scaled = sparse.csr_array(sparse.diags_array((covered >= least) / covered.clip(least)) @ matrix)
    scaled.eliminate_zeros()  # a zero weight would still spread a gap
    return scaled


def _neighbours(cells: Cells, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The positions (point, 2) of the centres either side of each point, and their weights."""
    centre = cells.centre
    if cells.periodic:
        points = (points - centre[0] + TOLERANCE) % 360 + centre[0] - TOLERANCE
    else:
        # A row that reaches a pole holds its value from its centre to there.
        south, north = cells.lower[0] < TOLERANCE - 90, cells.upper[-1] > 90 - TOLERANCE
        points = points.clip(centre[0] if south else -90, centre[-1] if north else 90)
    left = (np.searchsorted(centre, points + TOLERANCE) - 1).clip(0)
    offset = points - centre[left]
    on_centre = np.abs(offset) <= TOLERANCE
    share = np.where(on_centre, 0, offset / np.diff(centre, append=centre[0] + 360)[left])
    inside = on_centre | (cells.joined[left] & (offset > 0))
    pair = cells.position[np.stack([left, (left + 1) % centre.size], axis=1)]
    return pair, np.where(inside[:, None], np.stack([1 - share, share], axis=1), 0)


def _from_rows(values: np.ndarray, columns: np.ndarray, width: int) -> csr_array:
    starts = np.arange(0, values.size + 1, values[0].size)
    return sparse.csr_array((values.ravel(), columns.ravel(), starts), shape=(len(values), width))


def _linear(source: Grid, target: Grid, axis: int) -> csr_array:
    positions, shares = _neighbours(source.axes[axis], target.x if axis else target.y)
    return _from_rows(shares, positions, source.shape[axis])


def _bilinear(source: Grid, target: Grid) -> csr_array:
    rows, row_shares = _neighbours(source.axes[0], target.lat)
    columns, column_shares = _neighbours(source.axes[1], target.lon)
    cells = rows[:, :, None] * source.shape[1] + columns[:, None]
    return _from_rows(row_shares[:, :, None] * column_shares[:, None], cells, source.size)


def _overlap(source: Grid, target: Grid, axis: int) -> csr_array:
    """The share of each target row or column that lies in each of the source's."""
    old, new = source.axes[axis], target.axes[axis]
    measure = (lambda degrees: degrees) if axis else (lambda degrees: np.sin(np.radians(degrees)))
    shares = np.zeros((new.centre.size, source.shape[axis]))
    for turn in (-360, 0, 360) if axis else (0,):
        low, high = (
            np.maximum(new.lower[:, None], old.lower + turn),
            np.minimum(new.upper[:, None], old.upper + turn),
        )
        shares[:, old.position] += np.where(high - low > TOLERANCE / 10, measure(high) - measure(low), 0)
    shares /= (measure(new.upper) - measure(new.lower))[:, None]
    return sparse.csr_array(shares[new.locate(target.x if axis else target.y)])


def apply_weights(
    matrix: csr_array, values: np.ndarray, min_coverage: float = 0.5, possible: Possible = ANYTHING
) -> np.ndarray:
    """Regrid (..., source.size) to (..., target.size), averaging over the source cells that are present.

    A target is NaN where they carry less than `min_coverage` of its weight, or none. What is not
    `possible` counts as a gap.
    The result is float32, or float64 if the values are.
    """
    if values.dtype == np.float64:
        matrix = matrix.astype(np.float64)
        matrix.data /= np.repeat(matrix.sum(axis=1), np.diff(matrix.indptr))
    maps = values.reshape(-1, matrix.shape[1])
    result = np.empty((len(maps), matrix.shape[0]), matrix.dtype)
    count = 2**18 // max(matrix.shape)
    # Transposing pays only if many maps fit in the processor's cache together.
    _fill(
        result, maps, lambda batch: (matrix @ batch.T).T, count if count >= 8 else 1, min_coverage, possible
    )
    result[:, np.diff(matrix.indptr) == 0] = np.nan
    return result.reshape(*values.shape[:-1], matrix.shape[0])


def apply_factors(factors: AxisWeights, maps: np.ndarray, result: np.ndarray, possible: Possible) -> None:
    """Regrid maps (n, lat, lon) into `result` one axis at a time, which is twice as fast as one matrix."""
    rows, columns = (matrix.astype(result.dtype) for matrix in (factors.rows, factors.columns))

    stacked = cache(partial(_block_diagonal, rows))

    def product(batch: np.ndarray) -> np.ndarray:
        by_rows = stacked(len(batch)) @ batch.reshape(-1, batch.shape[2])
        return (columns @ by_rows.T).T.reshape(-1, *result.shape[1:])

    largest = max(maps.shape[1] * maps.shape[2], factors.outside.size)
    _fill(result, maps, product, max(1, 2**19 // largest), 0.5, possible)
    result[:, factors.outside] = np.nan


def _block_diagonal(matrix: csr_array, count: int) -> csr_array:
    """What `scipy.sparse.block_diag` gives for `count` copies, without its overhead."""
    copies, (height, width) = np.arange(count)[:, None], matrix.shape
    indices = (matrix.indices + copies * width).ravel()
    starts = np.append(matrix.indptr[:-1] + copies * matrix.nnz, count * matrix.nnz)
    return type(matrix)((np.tile(matrix.data, count), indices, starts), shape=(count * height, count * width))


def _fill(
    result: np.ndarray,
    maps: np.ndarray,
    product: Callable[[np.ndarray], np.ndarray],
    count: int,
    min_coverage: float,
    possible: Possible,
) -> None:
    mask = coverage = None  # of the last batch that had gaps: a land mask repeats
    for start in range(0, len(maps), count):
        batch = possible(maps[start : start + count].astype(result.dtype, copy=False))
        if mask is None:
            moved = product(batch)
            if np.isfinite(moved).all():
                result[start : start + count] = moved
                continue
        known = np.isfinite(batch)
        if mask is None or not np.array_equal(known, mask):
            mask, coverage = known, product(known.astype(result.dtype))
            coverage[coverage < max(min_coverage - 1e-6, 1e-12)] = np.nan
        result[start : start + count] = product(zeroed(batch, known)) / coverage
