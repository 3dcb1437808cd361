"""The file that stands in for the trusted runs.

It is NetCDF-4. The root holds the coordinates and, in the attribute `contents`, a JSON list of the variables
and their layouts. The group `runs` holds what was read of variable number n, as `values_n` (run, flattened
level, step and box) and `mean_n` (flattened level and cell), and the boxes of layout number n, as `box_n`
and `area_n` (cell).
"""

import json
import math
from collections.abc import Hashable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import netCDF4
import numpy as np
import xarray as xr
from pandas import MultiIndex

import xforced
from xforced.consistency.inputs.boxes import Boxes
from xforced.consistency.inputs.layout import RunLayout
from xforced.consistency.inputs.reading import Plan, Reading
from xforced.consistency.inputs.sources import Opener
from xforced.errors import InputError
from xforced.fields.axes import bounds_name, holds_dates
from xforced.fields.files.joining import with_dates
from xforced.writing import replacing

FORMAT_ATTR, FORMAT_VERSION = "xforced_summary_format", 1


def is_summary(path: Path) -> bool:
    """Whether a file is one of these."""
    return FORMAT_ATTR in header(path)


def header(path: Path) -> set[str]:
    """The names of a NetCDF file's attributes and variables. Anything else has none."""
    try:
        with netCDF4.Dataset(path) as file:
            return {*file.ncattrs(), *file.variables}
    except OSError:
        return set()  # opening it as a run will say why


def write(path: Path, plans: Sequence[Plan], readings: Iterable[Reading], opener: Opener) -> None:
    """Save the readings as they come."""
    layouts = {plan.layout: plan.boxes for plan in plans}
    variables = []
    with replacing(path) as partial:
        _labels(layouts).to_netcdf(partial, engine="netcdf4")
        with netCDF4.Dataset(partial, "a") as file:
            group = file.createGroup("runs")
            for number, boxes in enumerate(layouts.values()):
                if boxes is not None:
                    _put(group, f"box_{number}", boxes.index)
                    _put(group, f"area_{number}", boxes.cell_area)
            for number, (plan, reading) in enumerate(zip(plans, readings, strict=True)):
                _put(
                    group, f"values_{number}", np.concatenate(reading.values).reshape(len(reading.sizes), -1)
                )
                if plan.boxes is not None:
                    _put(group, f"mean_{number}", reading.mean().ravel())
                own = {"name": str(plan.name), "units": plan.units, "layout": [*layouts].index(plan.layout)}
                variables.append(own | {"sizes": reading.sizes, "is_single": bool(reading.is_single)})
            contents: dict[str, Any] = {"runs": reading.run_names, "variables": variables}
            contents |= {"step": opener.step, "member_dim": opener.member_dim}
            contents["layouts"] = [
                {"sizes": layout.sizes, "coordinates": [*layout.grid.coords] if layout.grid else []}
                for layout in layouts
            ]
            attrs = {FORMAT_ATTR: FORMAT_VERSION, "xforced_version": xforced.__version__}
            file.setncatts(attrs | {"contents": json.dumps(contents)})


def _labels(layouts: Iterable[RunLayout]) -> xr.Dataset:
    labels = xr.merge([layout.labels for layout in layouts], compat="override", join="override")
    stacked = [dim for dim in labels.dims if isinstance(labels.indexes.get(dim), MultiIndex)]
    labels = with_dates(labels.reset_index(stacked)).drop_attrs(deep=False).copy()
    for variable in labels.variables.values():
        variable.attrs |= {"bounds": bounds} if (bounds := bounds_name(variable)) else {}
        variable.encoding = (
            {"units": "seconds since 1970-01-01", "dtype": float} if holds_dates(variable) else {}
        )
    return labels


def _put(group: netCDF4.Group, name: str, values: np.ndarray) -> None:
    dims = [f"length_{size}" for size in values.shape]
    for dim, size in zip(dims, values.shape, strict=True):
        if dim not in group.dimensions:
            group.createDimension(dim, size)
    group.createVariable(name, values.dtype, dims, fill_value=False)[:] = values


class Summary:
    """An open summary file.

    Attributes:
        plans: How the test runs must be read, by variable.
        step: The only time step that was kept of each run, if any.
        member_dim: The dimension that counted the runs, if any.
    """

    def __init__(self, path: Path) -> None:
        self.path, labels = path, xr.load_dataset(path, engine="netcdf4", decode_timedelta=False)
        if (version := labels.attrs[FORMAT_ATTR]) > FORMAT_VERSION:
            raise InputError(f"{path} is a summary of format {version}, from a later xforced. Upgrade it.")
        contents = json.loads(labels.attrs["contents"])
        self.step, self.member_dim, self._run_names = (
            contents["step"],
            contents["member_dim"],
            contents["runs"],
        )
        self._variables = {
            entry["name"]: (number, entry) for number, entry in enumerate(contents["variables"])
        }
        self.plans: dict[Hashable, Plan] = {}
        made: dict[int, tuple[RunLayout, Boxes | None]] = {}
        with netCDF4.Dataset(path) as file:
            group = _runs(file)
            for name, (_, entry) in self._variables.items():
                if (number := entry["layout"]) not in made:
                    layout, boxes = _layout(labels, name, contents["layouts"][number]), None
                    if f"box_{number}" in group.variables:
                        boxes = Boxes(group[f"box_{number}"][:], group[f"area_{number}"][:], layout.grid)
                    made[number] = layout, boxes
                self.plans[name] = Plan(name, str(path), made[number][0], entry["units"], made[number][1])

    def read(self, plans: Sequence[Plan]) -> Iterator[Reading]:
        """What was read of these variables."""
        with netCDF4.Dataset(self.path) as file:
            group, runs = _runs(file), len(self._run_names)
            for plan in plans:
                (number, entry), (levels, steps, _) = self._variables[plan.name], plan.layout.shape
                values = group[f"values_{number}"][:].reshape(runs, levels, steps, -1)
                total = group[f"mean_{number}"][:].reshape(levels, -1) * runs if plan.boxes else None
                yield Reading(self._run_names, [values], entry["sizes"], total, entry["is_single"])


def _runs(file: netCDF4.Dataset) -> netCDF4.Group:
    if "runs" not in file.groups:
        raise InputError(f"The summary {file.filepath()} has lost its group 'runs'. Copy the file whole.")
    file.set_auto_mask(False)
    return file.groups["runs"]


def _layout(labels: xr.Dataset, name: str, stored: dict[str, Any]) -> RunLayout:
    sizes = stored["sizes"]
    blank = np.broadcast_to(math.nan, tuple(sizes.values()))
    attrs = {"coordinates": " ".join(stored["coordinates"])}
    return RunLayout(labels.assign({name: xr.Variable(sizes, blank, attrs)}), name)
