"""Bring the reference of `scaled_ensemble` onto a record's years, grid and units."""

from collections.abc import Hashable

import numpy as np
import xarray as xr

from xforced.errors import InputError
from xforced.fields import Field, anomalies, find_member_dim, identify_quantity, read_record, regrid
from xforced.fields.time.steps import TimeStep
from xforced.methods.numerics.gaps import align_members
from xforced.methods.numerics.regression import mean_present


def reference_mean(
    reference: xr.DataArray | xr.Dataset, record: Field, variable: Hashable | None, step: TimeStep
) -> xr.Variable:
    """The reference's annual ensemble mean, on the dimensions of the annual `record`.

    Its units do not matter, since it is about to be scaled.
    """
    if not isinstance(reference, xr.DataArray | xr.Dataset):
        raise InputError(f"reference must be a DataArray or a Dataset, not a {type(reference).__name__}.")
    name = variable or record.data.name
    offered = [one for one in (name, "forced_response") if one in getattr(reference, "data_vars", ())]
    try:
        field = anomalies(read_record(reference, next(iter(offered), None)), step=step)
    except InputError as error:
        raise InputError(f"The reference cannot be read. {error}") from None
    assert field.time is not None and record.time is not None
    quantities = {identify_quantity(one.data).name for one in (field, record)}
    if len(quantities) > 1 and quantities <= {"surface_temperature", "precipitation", "sea_level_pressure"}:
        raise InputError(f"The record and its reference differ in kind: {sorted(quantities)}. Give the same.")
    have, need = field.time.years, record.time.years
    if need[0] < have[0] or need[-1] > have[-1]:
        raise InputError(
            f"The reference covers {have[0]}-{have[-1]} but the record {need[0]}-{need[-1]}. "
            "Extend the reference, for instance with a scenario, or shorten the record."
        )

    data = field.data.isel({field.time.dim: slice(need[0] - have[0], need[-1] - have[0] + 1)})
    others = field.record_dims
    if len(several := [dim for dim in others if data.sizes[dim] > 1]) > 1:
        raise InputError(f"The reference must be one ensemble, but it has dimensions {several}. Select one.")
    data = data.squeeze([dim for dim in others if dim not in several], drop=True)
    if several:
        find_member_dim(field, None)
        core = [*several, field.time.dim]
        if data.chunks:
            data = data.chunk(dict.fromkeys(field.grid.dims, "auto") | dict.fromkeys(core, -1))
        data = xr.apply_ufunc(
            _ensemble_mean,
            data,
            input_core_dims=[core],
            output_core_dims=[core[1:]],
            dask="parallelized",
            output_dtypes=[np.float32],
        )
    if not _same_grid(field, record) and not (field.grid.dims and record.grid.dims):
        raise InputError("A plain series and a field cannot be scaled to each other. Give two of a kind.")
    data = data if _same_grid(field, record) else regrid(data, record.grid)
    grid_dims = field.grid.dims if _same_grid(field, record) else record.grid.dims
    values = data.transpose(field.time.dim, *grid_dims).data
    return xr.Variable((record.time.dim, *record.grid.dims), values.astype(np.float32))


def _ensemble_mean(members: np.ndarray) -> np.ndarray:
    """The mean of anomalies (..., member, year), with no step where a member starts or ends."""
    return np.moveaxis(mean_present(align_members(np.moveaxis(members, (-2, -1), (0, 1)))), 0, -1)


def _same_grid(one: Field, other: Field) -> bool:
    if not (one.grid.dims and other.grid.dims):
        return one.grid.dims == other.grid.dims
    try:
        one.grid.require_same(other.grid)
    except InputError:
        return False
    return True
