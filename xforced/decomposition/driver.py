"""Bring a driving temperature or a reference ensemble onto a record, as extra inputs for its estimator."""

import re
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import xarray as xr

from xforced.decomposition.reading import Reading
from xforced.errors import InputError
from xforced.fields import (
    Field,
    Grid,
    Quantity,
    anomalies,
    apply_weights,
    conversion_factor,
    find_member_dim,
    identify_quantity,
    is_member_dim,
    read_record,
    regrid,
    weights,
)
from xforced.fields.axes import field_names
from xforced.fields.field import as_plain_numbers
from xforced.fields.files import identity
from xforced.fields.flat import Operand, apply_flat
from xforced.fields.metadata import MODEL
from xforced.fields.time.selection import select
from xforced.fields.time.steps import MONTH, YEAR
from xforced.fields.values.quantity import SURFACE_TEMPERATURE, UNKNOWN
from xforced.methods.driven.series import global_warming
from xforced.methods.numerics.gaps import align_members
from xforced.methods.numerics.regression import mean_present
from xforced.results import SEASON_ATTR, Split

type Labelled = xr.DataArray | xr.Dataset

# Averaging and tables leave a series with no units. It is in kelvins if its name has a word for temperature,
# or only words that name no quantity.
_TEMPERATURE_WORDS = r"temp|tas|sst|gm?sa?t|gmt|warming|hadcrut|^t(avg|mean|2m)?$|^j.d$"
_PLAIN_WORDS = (
    r"(anom|anomaly|anomalies|globe|global|world|land|ocean|mean|median|annual|value"
    r"|no|smooth|smoothed|smoothing|lowess|[\W\d_])+"
)
_RUN_LABELS = ("source_id", "model", "experiment_id", "experiment", "scenario")
_MOST_UNLABELLED_WARMING = 12.0  # in K: more than any scenario gives by 2100


def align_to(other: Field, record: Reading, slack: int = 0) -> xr.Variable:
    """Another field's annual values in the record's years, along its time dimension.

    The other's grid gets private dimensions. Up to `slack` years that it lacks at an end repeat its last.
    """
    time = other.require_time()
    years, first = np.unique(time.years, return_index=True)
    _require_years(years, record.years, slack)
    rows = first[years.searchsorted(record.years.clip(years[0], years[-1]))]
    is_run = (np.diff(rows) == 1).all()  # a slice spares a copy
    values = other.data.variable.isel({time.dim: slice(rows[0], rows[-1] + 1) if is_run else rows})
    names = {time.dim: record.time.dim} | dict(zip(other.grid.dims, _private(other.grid), strict=True))
    return xr.Variable([names.get(str(dim), dim) for dim in values.dims], values.data)


def _require_years(have: np.ndarray, need: np.ndarray, slack: int) -> None:
    if need[0] < have[0] - slack or need[-1] > have[-1] + slack:
        raise InputError(
            f"It covers {have[0]}-{have[-1]} but the record {need[0]}-{need[-1]}. Give a longer one, or "
            f"select {max(need[0], have[0])}-{min(need[-1], have[-1])} from the record."
        )


def driver_operands(
    driver: Labelled,
    record: Reading,
    attrs: Mapping[Any, Any],
    decompose: Callable[..., xr.Dataset],
) -> dict[str, Operand]:
    """The global `warming`, and for a temperature the driver's `local` response and its `local_stderr`.

    Those two need whole years, since a season may warm quite otherwise. `attrs` are the record's own.
    """
    if not isinstance(driver, xr.DataArray | xr.Dataset):
        raise InputError(f"driver must be a DataArray or a Dataset, not a {type(driver).__name__}.")
    is_result = isinstance(driver, xr.Dataset) and set(Split._fields) <= set(driver.data_vars)
    # A record that ends in August has a summer in a year that no driver has whole yet.
    slack = int(record.step.is_season)
    try:
        name = "forced_response" if is_result else temperature_name(driver)
        given = read_record(driver, name)
        kelvins = _kelvins(given.quantity)
        if re.match("internal variability|standard error", str(given.data.attrs.get("long_name"))):
            raise InputError("It holds no warming. Give the whole result that it is part of.")
        _require_years(select(given.require_time()).years, record.years, slack)
        _require_same_run(attrs, driver.attrs, [*record.field.record_dims, *given.record_dims])
        result = _same_members(driver, given, record.field)
        members = [dim for dim in record.pooled if dim in result.dims]
        if not is_result:
            units = None if kelvins else "K"
            result = decompose(result, variable=name, member_dim=next(iter(members), None), units=units)
    except InputError as error:
        raise InputError(f"The driver cannot be used. {error}") from None

    assert isinstance(result, xr.Dataset)  # a DataArray has been decomposed
    labels = given if result is driver else read_record(result, "forced_response")

    def part(name: str) -> Operand:
        stored = as_plain_numbers(result, [name]).variables[name]
        stored = stored.squeeze([dim for dim in stored.dims if dim not in labels.data.dims])
        field = replace(
            labels, data=labels.data.copy(deep=False, data=stored.transpose(*labels.data.dims).data)
        )
        # The error is not an anomaly, and a year's months err together.
        is_ready = name == "forced_stderr" or (field.require_time().step == "year" and not field.grid.dims)
        values = align_to(field if is_ready else anomalies(field), record, slack)
        return Operand(values.mean(members) if members else values, [record.time.dim])

    grid, target, steps = given.grid, record.field.grid, {record.time.dim: len(record.years)}
    forced, internal = part("forced_response"), part("internal_variability")
    (warming,) = apply_flat(
        partial(_warming, grid, kelvins), [forced, internal], [steps | {"_part": 2}], _private(grid)
    )
    operands = {"warming": Operand(warming, [record.time.dim, "_part"], gridded=False)}
    is_yearly = SEASON_ATTR not in record.annual.data.attrs
    is_alike = record.quantity.name == SURFACE_TEMPERATURE and is_yearly
    if is_alike and grid.rectilinear and np.isfinite(target.lat).any():
        move = partial(_moved, grid, target, (kelvins or 1) * conversion_factor("K", record.quantity.units))
        sizes = steps | dict(zip(target.dims, target.shape, strict=True))
        local = apply_flat(move, [forced, part("forced_stderr")], [sizes] * 2, _private(grid))
        for key, values in zip(("local", "local_stderr"), local, strict=True):
            operands[key] = Operand(values, [record.time.dim])
    return operands


def reference_operand(reference: Labelled, record: Reading, variable: Hashable | None) -> Operand:
    """The annual ensemble mean that `scaled_ensemble` scales, so that its units do not matter."""
    if not isinstance(reference, xr.DataArray | xr.Dataset):
        raise InputError(f"reference must be a DataArray or a Dataset, not a {type(reference).__name__}.")
    names = (variable or record.field.data.name, "forced_response")
    name = next((one for one in names if one in getattr(reference, "data_vars", ())), None)
    try:
        field = anomalies(read_record(reference, name), step=YEAR if record.step == MONTH else record.step)
        values = align_to(field, record)
    except InputError as error:
        raise InputError(f"The reference cannot be used. {error}") from None
    quantities = {field.quantity.name, record.quantity.name}
    if len(quantities) > 1 and quantities <= {SURFACE_TEMPERATURE, "precipitation", "sea_level_pressure"}:
        raise InputError(f"The record and its reference differ in kind: {sorted(quantities)}. Give the same.")
    if len(several := [dim for dim in field.record_dims if values.sizes[dim] > 1]) > 1:
        raise InputError(f"The reference must be one ensemble, but it has dimensions {several}. Select one.")
    source, target, time = field.grid, record.field.grid, record.time.dim
    if bool(source.dims) != bool(target.dims):
        raise InputError("A plain series and a field cannot be scaled to each other. Give two of a kind.")

    values = values.squeeze([dim for dim in field.record_dims if dim not in several])
    if several:
        core = [find_member_dim(field), time]
        if values.chunks:
            values = values.chunk(dict.fromkeys(_private(source), "auto") | dict.fromkeys(core, -1))
        values = xr.apply_ufunc(
            _ensemble_mean,
            values,
            input_core_dims=[core],
            output_core_dims=[[time]],
            dask="parallelized",
            output_dtypes=[np.float32],
        )
    mean = values.transpose(time, *_private(source)).data
    if not _same_grid(source, target):
        mean = regrid(xr.DataArray(mean, source.coords, (time, *source.dims)), target).data
    return Operand(xr.Variable((time, *target.dims), mean.astype(np.float32)), [time])


def temperature_name(obj: Labelled, among: Sequence[Hashable] | None = None) -> Hashable | None:
    """The first surface temperature in a Dataset, where "tas" beats the rest."""
    if isinstance(obj, xr.DataArray):
        return None
    names = field_names(obj) if among is None else among
    found = (name for name in names if identify_quantity(obj[name]).name == SURFACE_TEMPERATURE)
    return min(found, key=lambda name: name != "tas", default=None)


def _kelvins(quantity: Quantity) -> float | None:
    """The size of the driver's unit, or None if it has none and is taken to be in kelvins."""
    if quantity.name == SURFACE_TEMPERATURE:
        return conversion_factor(quantity.units, "K")
    name = quantity.name.lower()
    is_plain = name == UNKNOWN or re.fullmatch(_PLAIN_WORDS, name)
    if quantity.units or not (is_plain or re.search(_TEMPERATURE_WORDS, name)):
        fix = "" if quantity.units else " If it is one, say so with .assign_attrs(units='K')."
        raise InputError(f"It must be a surface temperature, but it is {quantity.name!r}.{fix}")
    return None


def _warming(grid: Grid, kelvins: float | None, forced: np.ndarray, internal: np.ndarray) -> np.ndarray:
    warming = global_warming(grid, kelvins or 1, forced, internal)
    if kelvins is None and (rise := np.ptp(np.nan_to_num(warming[:, 0]))) > _MOST_UNLABELLED_WARMING:
        raise InputError(
            f"The driver has no units, and changes by {rise:.0f}, which is too much for a temperature in K. "
            "Give a surface temperature, with a units attribute."
        )
    return warming


def _require_same_run(record: Mapping[Any, Any], driver: Mapping[Any, Any], dims: list[Hashable]) -> None:
    """Refuse a driver whose attributes name another model, member or experiment than the record's."""
    ours, theirs = identity.experiment_of(record), identity.experiment_of(driver)
    has_members = identity.member_of(record) and identity.member_of(driver)
    if not ((ours and theirs) or has_members):  # observations may be of any source
        return
    # A joined run keeps the attributes of one piece, and a regional model follows a global one.
    lines = [{name, identity.parent_of(name, attrs)} for name, attrs in ((ours, record), (theirs, driver))]
    model = identity.first_of(driver, *MODEL)
    models = [identity.first_of(record, *keys) for keys in (MODEL, ("driving_source_id", "driving_model_id"))]
    members = [{identity.member_of(attrs), identity.parent_member_of(attrs)} for attrs in (record, driver)]
    driving = identity.first_of(record, "driving_variant_label", "driving_model_ensemble_member")
    differs = {
        "model": any(models) and not any(each.endswith(model) for each in models if each),
        "experiment": ours not in lines[1] and theirs not in lines[0] and not _is_part(ours, theirs),
        "member": not dims
        and "" not in members[0] | members[1]
        and not (members[0] | {driving}) & members[1],
    }
    if facets := [facet for facet, is_other in differs.items() if is_other]:
        runs = [
            " ".join([identity.first_of(a, *MODEL), identity.experiment_of(a), identity.member_of(a)])
            for a in (driver, record)
        ]
        raise InputError(
            f"It is of another {' and '.join(facets)}: {runs[0]}, and the record {runs[1]}. Give the same "
            "run's temperature or, to use this one all the same, its DataArray without those attributes."
        )


def _is_part(one: str, other: str) -> bool:
    """Whether an experiment's name is within the other's, as "historical" is in "historical+ssp585"."""
    words = [set(re.findall(r"[a-z\d]+", name.lower())) for name in (one, other)]
    return words[0] <= words[1] or words[1] <= words[0]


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
            and (is_member_dim(label) or name in _RUN_LABELS)
            and name in data.coords
            and label.values not in data[name].values
        ):
            raise InputError(f"It is of {name} {label.item()!r}, and the record is not. Give the same run's.")
    return driver


def _ensemble_mean(members: np.ndarray) -> np.ndarray:
    """The mean of anomalies (..., member, year), with no step where a member starts or ends."""
    return np.moveaxis(mean_present(align_members(np.moveaxis(members, (-2, -1), (0, 1)))), 0, -1)


def _same_grid(one: Grid, other: Grid) -> bool:
    try:
        if one.dims:
            one.require_same(other)
    except InputError:
        return False
    return True


def _private(grid: Grid) -> list[str]:
    """Another field's grid may differ from the record's, though its dimensions have the same names."""
    return [f"_other_{dim}" for dim in grid.dims]


def _moved(source: Grid, target: Grid, factor: float, *parts: np.ndarray) -> tuple[np.ndarray, ...]:
    return tuple(factor * apply_weights(weights(source, target, "bilinear"), part) for part in parts)
