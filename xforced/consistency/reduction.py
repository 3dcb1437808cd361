"""Reduce runs to what the test needs of them, and join what is left."""

import math
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Mapping
from dataclasses import dataclass

import numpy as np
import xarray as xr

from xforced.consistency.layout import RUN, Boxes, Layout, axes_key
from xforced.consistency.runs import require_variables
from xforced.errors import InputError
from xforced.fields.values.units import is_temperature, parse_units

CHUNK_VALUES = 2**22  # read at a time, unless one run has more
COUNTS, IS_TEST = "/counts", "/is_test"


@dataclass
class Reduced:
    """What is kept of some runs.

    Attributes:
        runs: Their names.
        counts: (run, variable) how many values each had.
        parts: For each variable, under "", (run, level, step, box or cell) values. One in boxes also has
            "total", the (level, cell) sum of the runs' time means, and "coverage", the least share of each
            (level, step, box) that a run had.
        attrs: Each variable's `units`, and whether it `is_single` in precision.
    """

    runs: np.ndarray
    counts: np.ndarray
    parts: dict[str, dict[str, np.ndarray]]
    attrs: dict[str, dict]
    kinds: set
    not_tested: dict[str, str]


def reduce_run(ds: xr.Dataset, layouts: Mapping[str, Layout]) -> Reduced:
    """Reduce a run or an ensemble from `open_runs`, after checking that it has these layouts."""
    require_variables(ds, layouts)
    runs = ds.variables[RUN].values
    kept, attrs = {}, {}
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
        attrs[name] = {
            "units": str(ds.variables[name].attrs.get("units", "")),
            "is_single": values.itemsize == 4,
        }
        kept[name] = _joined(parts)
    return Reduced(runs, counts, kept, attrs, ds.encoding["kinds"], ds.encoding["not_tested"])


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


def _joined(parts: Mapping[str, list[np.ndarray]]) -> dict[str, np.ndarray]:
    return {kind: np.concatenate(arrays) if len(arrays) > 1 else arrays[0] for kind, arrays in parts.items()}


def join(reduced: Iterable[Reduced], names: Iterable[str]) -> Reduced:
    """Put reduced runs together as they come, if their units agree."""
    parts: dict[str, dict[str, list[np.ndarray]]] = {name: defaultdict(list) for name in names}
    attrs: dict[str, dict] = {name: {"units": "", "is_single": False} for name in parts}
    not_tested: dict[str, str] = {}
    runs, counts, kinds = [], [], set()
    for more in reduced:
        runs.append(more.runs)
        counts.append(more.counts)
        kinds |= more.kinds
        not_tested |= more.not_tested
        for name, own in parts.items():
            known, stated = attrs[name], more.attrs[name]
            require_same_units(name, known["units"], stated["units"], more.runs[0])
            known["units"] = known["units"] or stated["units"]
            known["is_single"] |= stated["is_single"]
            _collect(own, more.parts[name])
    kept = {name: _joined(parts.pop(name)) for name in attrs}
    return Reduced(np.concatenate(runs), np.concatenate(counts), kept, attrs, kinds, not_tested)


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


def pool(test: Reduced, trusted: Reduced, layouts: Mapping[str, Layout], ignore_gaps: bool) -> xr.Dataset:
    """Both sides, the test runs first, so that the precision of their files does not give them away.

    A variable `T` in boxes gains `T/difference`: its (level, cell) time mean, test minus trusted.
    """
    variables = {COUNTS: xr.Variable((RUN, "/variable"), np.concatenate([test.counts, trusted.counts]))}
    for name, layout in layouts.items():
        new, old = test.parts[name], trusted.parts[name]
        new_units, old_units = (side.attrs[name]["units"] for side in (test, trusted))
        require_same_units(name, old_units, new_units, test.runs[0])
        singles = test.attrs[name]["is_single"] + trusted.attrs[name]["is_single"]
        values = np.concatenate(
            [new[""], old[""]], dtype=np.float32 if singles and not layout.boxes else float
        )
        if layout.boxes:
            if singles == 1:
                rounding = np.finfo(np.float32).eps * np.fmax.reduce(abs(values), (0, 2, 3), keepdims=True)
                values = np.where(np.ptp(values, axis=0) <= rounding, values[0], values)
            if ignore_gaps:  # the mean of part of a box cannot be compared with that of all of it
                expected = layout.boxes.means(np.isfinite(old["total"]))[:, None]
                values[0, new["coverage"] < expected - 1e-9] = np.nan
            difference = np.empty(old["total"].shape, np.float32)
            for level, own in enumerate(difference):  # a level stays in the processor's cache
                own[:] = new["total"][level] / len(test.runs) - old["total"][level] / len(trusted.runs)
            variables[f"{name}/difference"] = xr.Variable([f"{name}/level", f"{name}/cell"], difference)
        dims = [RUN, *(f"{name}/{axis}" for axis in ("level", "step", "box"))]
        variables[name] = xr.Variable(dims, values, {"units": old_units or new_units})
    runs = np.concatenate([test.runs, trusted.runs])
    coords = xr.Coordinates({RUN: runs, IS_TEST: (RUN, np.arange(len(runs)) < len(test.runs))}, indexes={})
    return xr.Dataset(variables, coords, {"not_tested": trusted.not_tested | test.not_tested})
