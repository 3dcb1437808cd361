"""Bring a driving temperature onto a record's years and members, as companions for its estimator."""

from collections.abc import Callable, Hashable, Sequence
from functools import partial

import numpy as np
import xarray as xr

from xforced.errors import InputError
from xforced.fields import (
    Field,
    Grid,
    Quantity,
    anomalies,
    apply_weights,
    conversion_factor,
    identify_quantity,
    is_member_dim,
    read_record,
    weights,
)
from xforced.fields.axes import field_names
from xforced.fields.flat import Operand, apply_flat
from xforced.fields.time.selection import select
from xforced.fields.values.quantity import SURFACE_TEMPERATURE
from xforced.methods.driven.series import global_warming
from xforced.results import Split

type Labelled = xr.DataArray | xr.Dataset


def driver_operands(
    driver: Labelled,
    record: Field,
    pooled: Sequence[Hashable],
    decompose: Callable[..., xr.Dataset],
    is_yearly: bool,
) -> dict[str, Operand]:
    """An annual record's companions: `warming`, and for a temperature `local` and `local_stderr`.

    Those two need whole years, since a season may warm quite otherwise.
    """
    if not isinstance(driver, xr.DataArray | xr.Dataset):
        raise InputError(f"driver must be a DataArray or a Dataset, not a {type(driver).__name__}.")
    is_result = isinstance(driver, xr.Dataset) and set(Split._fields) <= set(driver.data_vars)
    try:
        name = "forced_response" if is_result else temperature_name(driver)
        given = read_record(driver, name)
        kelvins = _kelvins(identify_quantity(given.data))
        _require_years(given, record)
        driver = _same_members(driver, given, record)
        members = [dim for dim in pooled if dim in driver.dims]
        if not is_result:
            driver = decompose(
                _in_stated_units(driver, name), variable=name, member_dim=next(iter(members), None)
            )
    except InputError as error:
        raise InputError(f"The driver cannot be used. {error}") from None

    forced, internal = (_annual(driver, part, record, members) for part in Split._fields[:2])
    assert record.time is not None
    grid, steps = given.grid, {record.time.dim: len(record.time.years)}
    (warming,) = apply_flat(
        partial(global_warming, grid, kelvins), [forced, internal], [steps | {"_part": 2}], _private(grid)
    )
    operands = {"warming": Operand(warming, [record.time.dim, "_part"], gridded=False)}
    quantity = identify_quantity(record.data)
    is_alike = quantity.name == SURFACE_TEMPERATURE and is_yearly
    if is_alike and grid.rectilinear and np.isfinite(record.grid.lat).any():
        move = partial(_moved, grid, record.grid, kelvins * conversion_factor("K", quantity.units))
        sizes = steps | dict(zip(record.grid.dims, record.grid.shape, strict=True))
        stderr = _annual(driver, "forced_stderr", record, members)
        local = apply_flat(move, [forced, stderr], [sizes] * 2, _private(grid))
        operands |= {
            key: Operand(part, [record.time.dim])
            for key, part in zip(("local", "local_stderr"), local, strict=True)
        }
    return operands


def temperature_name(obj: Labelled, among: Sequence[Hashable] | None = None) -> Hashable | None:
    """The first surface temperature in a Dataset, where "tas" beats the rest."""
    if isinstance(obj, xr.DataArray):
        return None
    names = field_names(obj) if among is None else among
    found = (name for name in names if identify_quantity(obj[name]).name == SURFACE_TEMPERATURE)
    return min(found, key=lambda name: name != "tas", default=None)


def _kelvins(quantity: Quantity) -> float:
    """The size of the driver's unit. Averaging often drops a series' attributes, so none means kelvins."""
    if quantity.name == SURFACE_TEMPERATURE:
        return conversion_factor(quantity.units, "K")
    if quantity.units or quantity.name in ("precipitation", "sea_level_pressure"):
        raise InputError(f"It must be a surface temperature, but it is {quantity.name!r}.")
    return 1.0


def _in_stated_units(driver: Labelled, name: Hashable | None) -> Labelled:
    if isinstance(driver, xr.Dataset):
        return driver.assign(
            {key: _in_stated_units(driver[key], None) for key in ([name] if name else field_names(driver))}
        )
    return driver if identify_quantity(driver).units else driver.assign_attrs(units="K")


def _require_years(driver: Field, record: Field) -> None:
    assert record.time is not None
    if driver.time is None:
        raise InputError("It has no time axis. Give the temperature of the same years.")
    have, need = select(driver.time).years, record.time.years
    if need[0] < have[0] or need[-1] > have[-1]:
        raise InputError(
            f"It covers {have[0]}-{have[-1]} but the record {need[0]}-{need[-1]}. Give a longer one, or "
            f"select {max(need[0], have[0])}-{min(need[-1], have[-1])} from the record."
        )


def _same_members(driver: Labelled, given: Field, record: Field) -> Labelled:
    """The driver's records that go with the record's, in their order."""
    data, others = record.data, record.record_dims
    for dim in given.record_dims:
        if dim in given.data.indexes and dim in data.coords and data[dim].dims in ((), (dim,)):
            labels = given.data.indexes[dim]
            if not labels.is_unique and np.array_equal(labels, data[dim]):
                continue
            wanted = np.atleast_1d(data[dim])
            if not labels.is_unique or not np.isin(wanted, labels).all():
                lacking = wanted[~np.isin(wanted, labels)].tolist() or wanted.tolist()
                raise InputError(
                    f"It has no single {dim} {lacking[0]!r}, as the record has. Give both the same."
                )
            driver = driver.sel({dim: data[dim].values})
        elif given.data.sizes[dim] == 1 and data.sizes.get(dim, 1) == 1:
            driver = driver.squeeze(dim)
        elif dim not in others or given.data.sizes[dim] != data.sizes[dim]:
            raise InputError(
                f"It has {given.data.sizes[dim]} along {dim!r}, and the record {data.sizes.get(dim, 0)}. "
                "Select the record's own members from it, or rename the dimension to match."
            )
    for name, label in driver.coords.items():
        if (
            not label.dims
            and is_member_dim(label)
            and name in data.coords
            and label.values not in data[name].values
        ):
            raise InputError(f"It is of {name} {label.item()!r}, and the record is not. Give the same run's.")
    return driver


def _annual(result: Labelled, name: str, record: Field, members: list[Hashable]) -> Operand:
    """One part of a decomposed driver over the record's years, with no labels and private grid dimensions."""
    field = read_record(result, name)
    assert field.time is not None and record.time is not None
    if name == "forced_stderr":  # not an anomaly; a year's months err together
        years, first = np.unique(field.time.years, return_index=True)
        data = field.data.isel({field.time.dim: first})
    else:
        field = anomalies(field)
        assert field.time is not None
        years, data = field.time.years, field.data
    assert field.time is not None
    rows = years.searchsorted(record.time.years)
    is_run = (np.diff(rows) == 1).all()  # a slice spares a copy
    values = data.variable.isel({field.time.dim: slice(rows[0], rows[-1] + 1) if is_run else rows})
    renamed = {field.time.dim: record.time.dim} | dict(
        zip(field.grid.dims, _private(field.grid), strict=True)
    )
    values = xr.Variable([renamed.get(str(dim), dim) for dim in values.dims], values.data)
    return Operand(values.mean(members) if members else values, [record.time.dim])


def _private(grid: Grid) -> list[str]:
    """The driver's grid may differ from the record's, though its dimensions have the same names."""
    return [f"_driver_{dim}" for dim in grid.dims]


def _moved(source: Grid, target: Grid, factor: float, *parts: np.ndarray) -> tuple[np.ndarray, ...]:
    return tuple(factor * apply_weights(weights(source, target, "bilinear"), part) for part in parts)
