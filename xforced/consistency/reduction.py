"""Reduce runs to what the test needs of them, and join what is left.

A reduced Dataset holds each variable as (run, level, step, box or cell), and in `/counts` how many values of
each a run had. A variable `T` in boxes also has `T/total`, the (level, cell) sum of the runs' time means, and
`T/coverage`, the least share of each box that a run had.
"""

import math
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import xarray as xr

from xforced.consistency.layout import RUN, Boxes, Layout, axes_key
from xforced.consistency.runs import require_variables
from xforced.errors import InputError
from xforced.fields.values.units import is_temperature, parse_units

CHUNK_VALUES = 2**22  # read at a time, unless one run has more
COUNTS, IS_TEST = "/counts", "/is_test"
_AXES = {"": ("level", "step", "box"), "total": ("level", "cell"), "coverage": ("level", "step", "box")}


def reduce_run(ds: xr.Dataset, layouts: Mapping[str, Layout]) -> xr.Dataset:
    """Reduce a run or an ensemble from `open_runs`, after checking that it has these layouts."""
    require_variables(ds, layouts)
    runs = ds.variables[RUN].values
    variables: dict[str, xr.Variable] = {}
    counts, orders = np.empty((len(runs), len(layouts)), int), {}
    for column, (name, layout) in enumerate(layouts.items()):
        if (key := (layout, axes_key(ds, name))) not in orders:
            orders[key] = _order_of_axes(ds, name, layout)
        parts: dict[str, list[np.ndarray]] = defaultdict(list)
        for rows, values in _chunks(ds.variables[name], orders[key], layout, len(runs)):
            present = None if np.isfinite(values).all() else np.isfinite(values)
            if present is not None and (infinite := np.isinf(values).any(axis=(1, 2, 3))).any():
                run = runs[rows][infinite.argmax()]
                raise InputError(f"{name!r} is infinite in {run}. Mask those values or leave the run out.")
            counts[rows, column] = values[0].size if present is None else present.sum(axis=(1, 2, 3))
            _collect(parts, _in_boxes(values, present, layout.boxes) if layout.boxes else {"": values})
        attrs = {"units": str(ds.variables[name].attrs.get("units", "")), "is_single": values.itemsize == 4}
        variables |= labelled(name, parts, attrs)
    return as_dataset(variables, runs, counts, {key: ds.encoding[key] for key in ("kinds", "not_tested")})


def _order_of_axes(ds: xr.Dataset, name: str, expected: Layout) -> list[Hashable]:
    """A variable's dimensions as level, step and cell, if they are those expected."""
    layout = expected if expected.describes(ds, name) else Layout(ds, name, expected.weights is not None)
    if 0 in layout.shape:
        raise InputError(f"{name!r} holds no values. Check the selection that made it.")
    try:
        if layout is not expected:
            layout.require_same(expected)
    except InputError as error:
        raise InputError(
            f"{name!r} cannot be compared between {ds.encoding['title']} and the first trusted run. {error}"
        ) from None
    return layout.order


def _chunks(
    variable: xr.Variable, order: list[Hashable], layout: Layout, runs: int
) -> Iterator[tuple[slice, np.ndarray]]:
    """Some runs at a time, and their values as (run, level, step, cell)."""
    is_stacked, step = RUN in variable.dims, runs
    if is_stacked and layout.boxes:
        stored = variable.encoding.get("chunksizes") or variable.encoding.get("chunks") or [1] * variable.ndim
        on_disk = stored[variable.dims.index(RUN)] if len(stored) == variable.ndim else 1
        step = max(*variable.chunksizes.get(RUN, [on_disk]), CHUNK_VALUES // math.prod(layout.shape))
    axes = variable.get_axis_num([RUN, *order] if is_stacked else order)
    for start in range(0, runs, step):
        rows = slice(start, start + step)
        chunk = variable.isel({RUN: rows}) if step < runs else variable
        values = chunk.values.transpose(axes).reshape(-1, *layout.shape)
        values = values if values.dtype == np.float32 else values.astype(float, copy=False)
        yield rows, values if is_stacked or runs == 1 else np.broadcast_to(values, (runs, *layout.shape))


def _in_boxes(values: np.ndarray, present: np.ndarray | None, boxes: Boxes) -> dict[str, np.ndarray]:
    if present is None:
        means = boxes.means(values)
        if values.dtype == np.float32 and len(values) == values.shape[2] == 1:
            total = values[0, :, 0]  # a history file's, which is too large to copy for nothing
        else:
            total = values.sum(axis=(0, 2), dtype=float) / values.shape[2]
        return {"": means, "total": total, "coverage": np.ones(means.shape[1:])}
    filled, coverage = np.where(present, values, 0), boxes.means(present)
    with np.errstate(invalid="ignore"):
        total = (filled.sum(axis=2, dtype=float) / present.sum(axis=2)).sum(axis=0)
        return {"": boxes.means(filled) / coverage, "total": total, "coverage": coverage.min(axis=0)}


def _collect(parts: dict[str, list[np.ndarray]], more: Mapping[str, np.ndarray]) -> None:
    """Add more runs of a variable. Only their values take more memory."""
    for kind, values in more.items():
        if kind and parts[kind]:
            so_far = parts[kind][0].astype(float, copy=False)
            parts[kind] = [(np.add if kind == "total" else np.minimum)(so_far, values, out=so_far)]
        else:
            parts[kind].append(values)


def labelled(name: str, parts: Mapping[str, Sequence[np.ndarray]], attrs: dict) -> dict[str, xr.Variable]:
    """The entries of a reduced Dataset for one variable, from its values ("") and any total and coverage."""
    variables = {}
    for kind, arrays in parts.items():
        dims, values = [f"{name}/{axis}" for axis in _AXES[kind]], arrays[0]
        if kind:
            variables[f"{name}/{kind}"] = xr.Variable(dims, values, fastpath=True)
        else:
            values = np.concatenate(arrays) if len(arrays) > 1 else values
            variables[name] = xr.Variable([RUN, *dims], values, attrs, fastpath=True)
    return variables


def as_dataset(variables: dict, runs: Any, counts: np.ndarray, attrs: dict[str, Any]) -> xr.Dataset:
    """A reduced Dataset, given the runs' names and (run, variable) counts."""
    names = xr.Coordinates({RUN: np.asarray(runs)}, indexes={})
    return xr.Dataset(variables | {COUNTS: ((RUN, "/variable"), counts)}, names, attrs)


def join(reduced: Iterable[xr.Dataset], names: Iterable[str]) -> xr.Dataset:
    """Put reduced runs together as they come, if their units agree."""
    parts: dict[str, dict[str, list[np.ndarray]]] = {name: defaultdict(list) for name in names}
    attrs: dict[str, dict] = {name: {"units": "", "is_single": False} for name in parts}
    not_tested: dict[str, str] = {}
    runs, counts, kinds = [], [], set()
    for ds in reduced:
        variables = ds.variables
        runs.append(variables[RUN].values)
        counts.append(variables[COUNTS].values)
        kinds |= ds.attrs["kinds"]
        not_tested |= ds.attrs["not_tested"]
        for name, own in parts.items():
            known, stated = attrs[name], variables[name].attrs
            require_same_units(name, known["units"], stated["units"], runs[-1][0])
            known["units"] = known["units"] or stated["units"]
            known["is_single"] |= stated["is_single"]
            keys = {kind: f"{name}/{kind}" if kind else name for kind in _AXES}
            _collect(own, {kind: variables[key].data for kind, key in keys.items() if key in variables})
    joined: dict[str, xr.Variable] = {}
    for name in list(parts):
        joined |= labelled(name, parts.pop(name), attrs[name])
    attributes = {"kinds": kinds, "not_tested": not_tested}
    return as_dataset(joined, np.concatenate(runs), np.concatenate(counts), attributes)


def require_same_units(name: str, first: str, second: str, where: str) -> None:
    """Raise `InputError` unless these are spellings of one unit, or either is unstated."""
    if first and second and first != second:
        ours, theirs = parse_units(first), parse_units(second)
        # K and °C are the same size, but whole values are compared here, and their zeros differ.
        if ours != theirs if is_temperature(first) else ours[1:] != theirs[1:]:
            raise InputError(
                f"The units differ: {name!r} is in {second!r} in {where}, and in {first!r} in other runs. "
                "Convert one to the other."
            )


def pool(
    test: xr.Dataset, trusted: xr.Dataset, layouts: Mapping[str, Layout], ignore_gaps: bool
) -> xr.Dataset:
    """Both sides, the test runs first, so that the precision of their files does not give them away.

    A variable `T` in boxes gains `T/difference`: its (level, cell) time mean, test minus trusted.
    """
    variables: dict[str, xr.Variable] = {}
    for name, layout in layouts.items():
        new, old = test.variables[name], trusted.variables[name]
        require_same_units(name, old.attrs["units"], new.attrs["units"], test.variables[RUN].values[0])
        singles = new.attrs["is_single"] + old.attrs["is_single"]
        values = np.concatenate(
            [new.data, old.data], dtype=np.float32 if singles and not layout.boxes else float
        )
        if layout.boxes:
            new_total, old_total = (ds.variables[f"{name}/total"].data for ds in (test, trusted))
            if singles == 1:
                rounding = np.finfo(np.float32).eps * np.fmax.reduce(abs(values), (0, 2, 3), keepdims=True)
                values = np.where(np.ptp(values, axis=0) <= rounding, values[0], values)
            if ignore_gaps:  # the mean of part of a box cannot be compared with that of all of it
                expected = layout.boxes.means(np.isfinite(old_total))[:, None]
                values[0, test.variables[f"{name}/coverage"].data < expected - 1e-9] = np.nan
            difference = np.empty(old_total.shape, np.float32)
            for level, own in enumerate(difference):  # a level stays in the processor's cache
                own[:] = new_total[level] / len(new) - old_total[level] / len(old)
            variables[f"{name}/difference"] = xr.Variable([f"{name}/level", f"{name}/cell"], difference)
        variables |= labelled(name, {"": [values]}, {"units": old.attrs["units"] or new.attrs["units"]})
    runs, counts = (
        np.concatenate([ds.variables[key].data for ds in (test, trusted)]) for key in (RUN, COUNTS)
    )
    pooled = as_dataset(variables, runs, counts, {"not_tested": trusted.not_tested | test.not_tested})
    return pooled.assign_coords({IS_TEST: (RUN, np.arange(len(runs)) < test.sizes[RUN])})
