"""The file that stands in for the trusted runs.

It is NetCDF-4. The root holds the coordinates and, in the attribute `contents`, a JSON list of the variables,
their layouts and what was left out. The group `runs` holds what was read of variable number n, as `values_n`
(run, flattened level, step and box) and `mean_n` (flattened level and cell), and the boxes of layout number
n, as `box_n` and `area_n` (cell).
"""

import json
import math
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr
from pandas import MultiIndex
lazy import netCDF4

import xforced
from xforced.consistency.files import names_in
from xforced.consistency.layout import Boxes, Layout
from xforced.consistency.reduction import Reduced
from xforced.consistency.runs import Selection
from xforced.errors import InputError
from xforced.fields.axes import bounds_name, holds_dates
from xforced.fields.files.joining import with_dates
from xforced.writing import remove_partials, replacing

FORMAT_ATTR, FORMAT_VERSION = "xforced_summary_format", 1


def is_summary(path: Path) -> bool:
    """Whether a file is one of these."""
    return FORMAT_ATTR in names_in(path)


def write(
    path: Path,
    layouts: Mapping[str, Layout],
    batches: Iterable[Reduced],
    selection: Selection,
    not_tested: dict[str, str],
) -> None:
    """Save the reduced runs, a batch of variables at a time."""
    distinct = list(dict.fromkeys(layouts.values()))
    entries: list[dict[str, Any]] = []
    remove_partials(path)
    with replacing(path) as partial, netCDF4.Dataset(partial, "w") as file:
        _labels(distinct).dump_to_store(xr.backends.NetCDF4DataStore(file))  # `to_netcdf` imports dask
        group = file.createGroup("runs")
        for number, layout in enumerate(distinct):
            if layout.boxes:
                _put(group, f"box_{number}", layout.boxes.index)
                _put(group, f"area_{number}", layout.boxes.cell_area)
        for batch in batches:
            runs = batch.runs.tolist()
            for (name, parts), counts in zip(batch.parts.items(), batch.counts.T, strict=True):
                _put(group, f"values_{len(entries)}", parts[""].reshape(len(runs), -1))
                if layouts[name].boxes:  # each map is let go, to make room for the next batch
                    _put(group, f"mean_{len(entries)}", parts.pop("total").ravel() / len(runs))
                own = {"name": name, "layout": distinct.index(layouts[name]), "sizes": counts.tolist()}
                entries.append(own | batch.attrs[name])
        contents = {
            "runs": runs,
            "variables": entries,
            "layouts": [_described(layout) for layout in distinct],
            "step": selection.step,
            "member_dim": selection.member_dim,
            "chosen": selection.variables,
            "excluded": selection.exclude,
            "not_tested": not_tested | batch.not_tested,
        }
        attrs = {FORMAT_ATTR: FORMAT_VERSION, "xforced_version": xforced.__version__}
        file.setncatts(attrs | {"contents": json.dumps(contents)})


def _described(layout: Layout) -> dict[str, Any]:
    coordinates = [*layout.grid.coords] if layout.grid else []
    return {"sizes": layout.sizes, "coordinates": coordinates, "weights": layout.weights}


def _labels(layouts: Iterable[Layout]) -> xr.Dataset:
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


def contents_of(path: Path) -> dict[str, Any]:
    """A summary's list of what it holds."""
    with netCDF4.Dataset(path) as file:
        if (version := file.getncattr(FORMAT_ATTR)) > FORMAT_VERSION:
            raise InputError(f"{path} is a summary of format {version}, from a later xforced. Upgrade it.")
        return json.loads(file.contents)


def read_layouts(path: Path, contents: dict, selection: Selection) -> tuple[dict[str, Layout], Selection]:
    """How the test runs must be read: the layouts, and the selection with the summary's own added."""
    labels = xr.load_dataset(path, engine="netcdf4", decode_timedelta=False)
    numbers = {entry["name"]: entry["layout"] for entry in contents["variables"]}
    wanted = list(filter(selection.wants, selection.variables or numbers))
    if not wanted or not numbers.keys() >= {*wanted}:
        raise InputError(f"There are no values of {wanted} in {path}, only of {list(numbers)}.")
    made = {}
    with netCDF4.Dataset(path) as file:
        group = _runs(file)
        for number in {numbers[name] for name in wanted}:
            made[number] = _layout(labels, contents["layouts"][number])
            if f"box_{number}" in group.variables:
                made[number].boxes = Boxes(group[f"box_{number}"][:], group[f"area_{number}"][:])
    selection = Selection(
        selection.variables or tuple(contents.get("chosen", ())),
        (*selection.exclude, *contents.get("excluded", ())),
        selection.member_dim or contents["member_dim"],
        contents["step"] if selection.step is None else selection.step,
        wanted[0],
    )
    return {name: made[numbers[name]] for name in wanted}, selection


def read(path: Path, layouts: Mapping[str, Layout]) -> Reduced:
    """These variables of the trusted runs, reduced."""
    with netCDF4.Dataset(path) as file:
        group, contents = _runs(file), json.loads(file.contents)
        entries = {entry["name"]: (number, entry) for number, entry in enumerate(contents["variables"])}
        runs = len(contents["runs"])
        parts, attrs = {}, {}
        for name, layout in layouts.items():
            (number, entry), (levels, steps, _) = entries[name], layout.shape
            parts[name] = {"": group[f"values_{number}"][:].reshape(runs, levels, steps, -1)}
            attrs[name] = {key: entry[key] for key in ("units", "is_single")}
            if layout.boxes:
                parts[name]["total"] = group[f"mean_{number}"][:].reshape(levels, -1)
                parts[name]["total"] *= runs
    counts = np.transpose([entries[name][1]["sizes"] for name in layouts])
    return Reduced(np.array(contents["runs"]), counts, parts, attrs, set(), contents.get("not_tested", {}))


def _runs(file: netCDF4.Dataset) -> netCDF4.Group:
    if "runs" not in file.groups:
        raise InputError(f"The summary {file.filepath()} has lost its group 'runs'. Copy the file whole.")
    file.set_auto_mask(False)
    return file.groups["runs"]


def _layout(labels: xr.Dataset, stored: dict[str, Any]) -> Layout:
    sizes, weights = stored["sizes"], stored.get("weights")
    blank = np.broadcast_to(math.nan, tuple(sizes.values()))
    attrs = {"coordinates": " ".join(stored["coordinates"]), "cell_measures": f"area: {weights}"}
    return Layout(labels.assign(_blank=xr.Variable(sizes, blank, attrs)), "_blank", weights is not None)
