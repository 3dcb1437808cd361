"""Means over months and years of plain numpy or dask arrays whose first axis is time.

Annual means take one pass over the data, a year at a time, so a record never has to fit in memory.
"""

import operator
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

import numpy as np
lazy import dask.array as da

from xforced.fields.storage import empty_like

MIN_COVERAGE = 0.7  # of a year's or month's days: nine months make a year, eight do not
_BLOCK_BYTES = 2**26


def zeroed(values: np.ndarray, known: np.ndarray) -> np.ndarray:
    """Floats with zero in their gaps. Multiplying the bits is several times faster than `np.where`."""
    return (values.view(f"i{values.itemsize}") * known).view(values.dtype)


def _floats(values: Any) -> np.ndarray:
    values = np.asarray(values)
    return values if values.dtype in (np.float32, np.float64) else values.astype(np.float32)


def _runs(labels: np.ndarray) -> list[slice]:
    """The stretches over which sorted labels are constant."""
    edges = [0, *(np.flatnonzero(np.diff(labels)) + 1).tolist(), labels.size]
    return [slice(a, b) for a, b in zip(edges, edges[1:], strict=False)]


def rechunk_whole(array: Any, labels: np.ndarray) -> tuple[Any, tuple[int, ...]]:
    """Rechunk time so that no label is split. Also gives the number of labels in each chunk."""
    lengths = [run.stop - run.start for run in _runs(labels)]
    per_block = max(1, int(_BLOCK_BYTES // (max(lengths) * array.itemsize * np.prod(array.chunksize[1:]))))
    groups = [lengths[i : i + per_block] for i in range(0, len(lengths), per_block)]
    return array.rechunk({0: tuple(map(sum, groups))}), tuple(map(len, groups))


def _along_time(labels: np.ndarray, array: Any) -> Any:
    return da.from_array(labels, chunks=array.chunks[:1])


def monthly_means(values: Any, slots: np.ndarray, needed: np.ndarray) -> Any:
    """Average sub-monthly steps by their sorted `slots`. A month needs `needed` steps, given per step."""
    if not hasattr(values, "dask"):
        means = np.empty((np.unique(slots).size, *values.shape[1:]), np.float32)
        for month, run in enumerate(_runs(slots)):
            steps = _floats(values[run])
            known = np.isfinite(steps)
            count = known.sum(axis=0, dtype=np.int32)
            total = steps.sum(axis=0, dtype=np.float64, where=True if known.all() else known)
            means[month] = np.where(count >= needed[run.start], total / count.clip(1), np.nan)
        return means

    values, months = rechunk_whole(values, slots)
    axes = tuple(range(values.ndim))
    labels = (_along_time(slots, values), (0,), _along_time(needed, values), (0,))
    meta = np.empty((0,) * values.ndim, np.float32)
    return da.blockwise(monthly_means, axes, values, axes, *labels, adjust_chunks={0: months}, meta=meta)


def _sum_years(values: Any, slots: np.ndarray, weights: np.ndarray, threads: int = 1) -> list[np.ndarray]:
    """Each year's weighted sum, a bit for each month that it has, and the total of each calendar month."""
    runs, cells = _runs(slots // 12), int(np.prod(values.shape[1:]))
    sums, bits = np.empty((len(runs), cells), np.float32), np.empty((len(runs), cells), np.uint16)

    def add_up(years: np.ndarray) -> np.ndarray:
        totals = np.zeros((12, cells), np.float32)
        for year in years:
            run = runs[year]
            months, weight = slots[run] % 12, weights[run].astype(np.result_type(values.dtype, np.float32))
            steps = _floats(values[run]).reshape(months.size, cells)
            np.einsum("m,mc->c", weight, steps, out=sums[year], casting="same_kind")
            bits[year] = (1 << months).sum()
            if not np.isfinite(sums[year]).all():
                known = np.isfinite(steps)
                steps = zeroed(steps, known)
                sums[year], bits[year] = (
                    weight @ steps,
                    (1 << months).astype(np.float32) @ known.astype(np.float32),
                )
            totals[slice(None) if months.size == 12 else months] += steps
        return totals

    with ThreadPoolExecutor(threads) as pool:
        totals = np.sum(list(pool.map(add_up, np.array_split(np.arange(len(runs)), threads))), axis=0)
    return [part.reshape(-1, *values.shape[1:]) for part in (sums, bits, totals)]


def _fill_years(sums: np.ndarray, bits: np.ndarray, totals: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Annual means, taking each missing month to be as far from its climatology as the rest of its year."""
    shape = sums.shape
    sums, bits, totals = (part.reshape(len(part), -1) for part in (sums, bits, totals))
    whole = (1 << np.flatnonzero(weights[0])).sum()
    if (bits == whole).all():
        return sums.reshape(shape)
    means = np.where(bits == 0, np.nan, sums)
    partial_cells = np.flatnonzero(((bits != 0) & (bits != whole)).any(axis=0))
    for start in range(0, partial_cells.size, 2048):
        cells = partial_cells[start : start + 2048]
        has = (bits[:, None, cells] >> np.arange(12, dtype=np.uint16)[:, None] & 1).astype(np.float32)
        counts = has.sum(axis=0)
        climatology = totals[:, cells] / counts.clip(1)
        covered = np.einsum("ym,ymc->yc", weights, has)
        departure = sums[:, cells] - np.einsum("ym,ymc,mc->yc", weights, has, climatology)
        normal = weights @ climatology / (weights @ (counts > 0))
        means[:, cells] = np.where(covered >= MIN_COVERAGE, normal + departure / covered.clip(0.01), np.nan)
    return means.reshape(shape)


def annual_means(values: Any, slots: np.ndarray, lengths: np.ndarray, threads: int = 1) -> Any:
    """One mean for each year that has steps.

    Args:
        values: Monthly means.
        slots: Their months since year 0, ascending.
        lengths: The days (year, 12) in the months of those years, and zero in those that do not count.
        threads: How many share the work on values that are not dask's.
    """
    weights = lengths / lengths.sum(axis=1, keepdims=True)
    step_weights = weights[np.unique(slots // 12, return_inverse=True)[1], slots % 12]
    if not hasattr(values, "dask"):
        sums, bits, totals = _sum_years(values, slots, step_weights, threads)
        return _fill_years(sums, bits, totals, weights)

    values, years = rechunk_whole(values, slots // 12)
    axes = tuple(range(values.ndim))
    labels = (_along_time(slots, values), (0,), _along_time(step_weights, values), (0,))
    parts = da.blockwise(_sum_years, axes, values, axes, *labels, meta=empty_like(values))

    def part(index: int, rows: tuple[int, ...], dtype: Any) -> Any:
        chunks = (rows, *values.chunks[1:])
        return parts.map_blocks(operator.itemgetter(index), chunks=chunks, meta=empty_like(values, dtype))

    sums, bits = part(0, years, np.float32).rechunk({0: -1}), part(1, years, np.uint16).rechunk({0: -1})
    blocks = part(2, (12,) * len(years), np.float32)
    totals = blocks.reshape(len(years), 12, *values.shape[1:]).sum(axis=0, split_every=2)
    fill = partial(_fill_years, weights=weights)
    return da.blockwise(
        fill, axes, sums, axes, bits, axes, totals, (-1, *axes[1:]), concatenate=True, meta=empty_like(sums)
    )


def over_time(reduce: Callable[[np.ndarray], np.ndarray], values: Any) -> Any:
    """Apply a function that makes one number of each whole series."""
    if hasattr(values, "dask"):
        meta = np.empty((0,) * (values.ndim - 1), values.dtype)
        return values.rechunk({0: -1}).map_blocks(reduce, drop_axis=0, meta=meta, dtype=values.dtype)
    return reduce(values)


def departures(
    values: Any, rows: np.ndarray, in_reference: np.ndarray, period: int, zero_is_gap: bool
) -> Any:
    """Float32 departures from the reference years' mean, for each of the `period` steps of a year.

    The result has every step of the years of `in_reference`. `rows` places the values in it; the rest is NaN.
    With `zero_is_gap`, so is a cell that is always exactly zero, as where an ocean model writes its land.
    """
    shape = (in_reference.size * period, *values.shape[1:])
    if hasattr(values, "dask"):
        whole = values.rechunk({0: -1})
        task = partial(
            departures, rows=rows, in_reference=in_reference, period=period, zero_is_gap=zero_is_gap
        )
        return whole.map_blocks(
            task, chunks=(shape[:1], *whole.chunks[1:]), meta=empty_like(whole, np.float32)
        )

    values = _floats(values)
    if rows.size < shape[0]:
        spread = np.full(shape, np.nan, values.dtype)
        spread[rows] = values
        values = spread
    years = values.reshape(in_reference.size, period, *shape[1:])
    first, last = np.flatnonzero(in_reference)[[0, -1]]
    reference = years[first : last + 1]
    with np.errstate(invalid="ignore"):
        mean = reference.mean(axis=0, dtype=np.float64)
        if not np.isfinite(mean).all():
            known = np.isfinite(reference)
            mean = zeroed(reference, known).sum(axis=0, dtype=np.float64) / known.sum(axis=0, dtype=np.int32)
        if zero_is_gap and (zero := (mean == 0).any(axis=0)).any():
            mean[:, zero & ~(np.abs(values) > 0).any(axis=0)] = np.nan
        result = np.subtract(years, mean.astype(years.dtype), out=np.empty_like(years, np.float32))
    return result.reshape(shape)
