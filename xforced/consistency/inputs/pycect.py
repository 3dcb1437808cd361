"""PyCECT's summary files, and the global means that they hold."""

from collections.abc import Hashable, Sequence
from dataclasses import replace
from pathlib import Path

import netCDF4
import numpy as np
import xarray as xr

from xforced.consistency.inputs.sources import Source
from xforced.errors import InputError
from xforced.fields.axes import find_time

MARKS = {"vars", "global_mean"}
# CAM's columns and latitudes, and MPAS's cells, edges and vertices. Runs a few steps long differ so little
# that any other estimate of the areas would fail them.
WEIGHTS = ("area", "gw", "areaCell", "dvEdge", "areaTriangle")


def table(summary: Path | xr.Dataset) -> xr.Dataset:
    """The global mean of each variable in each run."""
    if isinstance(summary, Path):
        with netCDF4.Dataset(summary) as file:  # xarray warns of its square matrix's repeated dimension
            file.set_auto_mask(False)
            labels, means = file["vars"][:], file["global_mean"][:]
        labels = netCDF4.chartostring(labels) if labels.ndim == 2 else labels
    else:
        labels, means = summary["vars"].values, summary["global_mean"].values
    names = np.char.strip(labels.astype(str)).tolist()
    return xr.Dataset({name: ("member", row) for name, row in zip(names, means, strict=True)})


def global_means(names: Sequence[Hashable], source: Source) -> Source:
    """History files as PyCECT reduces them: weighted over each level, then plainly over the levels."""
    source.require(names)
    ds, runs = source.ds, source.member_dim
    weights = [ds.variables[name].astype(float).load() for name in WEIGHTS if name in ds.variables]
    time = find_time(ds)
    steps = ds[time].dims if time else ()
    if any(ds.sizes[dim] > 1 for dim in steps):
        raise InputError(
            f"{source.title} has {ds[time].size} time steps, and PyCECT's summary does not say which it "
            "holds. Pass step=, which is PyCECT's --tslice."
        )
    if runs is None and not weights and len(source.spare_dims) == 1 == ds.variables[names[0]].ndim:
        runs = source.spare_dims[0]  # a table of means
    means = {}
    for name in names:
        variable = ds.variables[name].astype(float).load()
        space = [dim for dim in variable.dims if dim != runs]
        weight = next(
            (w for w in weights if {*w.dims} <= {*variable.dims} and {*w.dims} - {runs, *steps}), None
        )
        if weight is None and any(variable.sizes[dim] > 1 for dim in space):
            raise InputError(
                f"{name!r} in {source.title} varies along {space}, and none of {list(WEIGHTS)} is there to "
                "weight it as PyCECT does. Keep those in the files, or pass one global mean for each run."
            )
        if weight is not None:
            level = [dim for dim in space if dim in (*weight.dims, "lon")]
            variable = (variable * weight).sum(level) / (variable.notnull() * weight).sum(level)
        means[name] = variable.mean([dim for dim in variable.dims if dim != runs])
    labels = {runs: ds.variables[runs]} if runs in ds.variables else {}
    return replace(source, ds=xr.Dataset(means, labels), member_dim=runs)
