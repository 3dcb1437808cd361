"""From a labelled field and its options to an estimator's arrays, and back to a labelled result."""

from collections.abc import Hashable
from functools import partial
from typing import Any

import numpy as np
import xarray as xr
lazy import torch

from xforced import methods
from xforced.decomposition.conventions import with_time_bounds
from xforced.decomposition.driver import driver_operands, temperature_name
from xforced.decomposition.records import MIN_YEARS, Splitter
from xforced.decomposition.reference import reference_mean
from xforced.decomposition.result import labelled
from xforced.errors import InputError
from xforced.fields import (
    Field,
    TimeAxis,
    anomalies,
    conversion_factor,
    find_member_dim,
    identify_quantity,
    read_record,
    reference_years,
)
from xforced.fields.axes import choose_variable
from xforced.fields.flat import Operand, apply_flat
from xforced.fields.time.periods import Period
from xforced.fields.time.steps import MONTH, YEAR, SeasonLike, TimeStep
from xforced.fields.values.quantity import SURFACE_TEMPERATURE
from xforced.results import POOLED_ATTR, SEASON_ATTR, Split
lazy from xforced.networks.registry import ModelLike

type Labelled = xr.DataArray | xr.Dataset

MAX_YEARS = 5000
MAX_VALUES = 1_200_000_000
"""The most values in one record of the result: a monthly 0.25° field of 96 years."""

# Records are batched up to this many values. Small batches stay in cache and spread evenly over workers.
_BATCH_VALUES = 2**22
_GPU_BATCH_VALUES = 2**26


def decompose(
    obj: xr.DataArray | xr.Dataset,
    method: str = "unet",
    model: ModelLike = None,
    reference_period: Period | None = None,
    freq: str = "year",
    variable: Hashable | list[Hashable] | None = None,
    device: str | torch.device | None = None,
    reference: xr.DataArray | xr.Dataset | None = None,
    member_dim: str | None = None,
    driver: Labelled | None = None,
    season: SeasonLike | None = None,
    **tuning: float,
) -> Any:
    """Split a field into its forced response and its internal variability.

    Dimensions other than time and the grid broadcast, and each record is decomposed on its own. Gaps stay
    gaps, and dask input stays lazy.

    Args:
        obj: An annual, monthly or daily field or plain series with at least 30 years of data, or a Dataset
            that holds it.
        method: "unet", the default, is the network for global surface temperature and "driven" for all else.
            The classical ones are "linear", "polynomial", "lowpass", "global_mean", "lfca", "lim",
            "scaled_ensemble" and "sn_patterns".
        model: A model's name, path or URL, or a `Model`. None is the shipped one that suits the variable.
        reference_period: The years that anomalies are measured from. Estimation uses the whole record anyway.
        freq: "year" or "month".
        variable: The field's name, if the Dataset holds several. A list gives a DataTree with a node for
            each, in which the temperature drives the others.
        device: For "unet": a torch device such as "cuda".
        reference: For "scaled_ensemble": the ensemble, or its mean, to scale. Any grid will do.
        member_dim: The dimension of an ensemble's members, to estimate one forced response from them all.
            Each keeps its own internal variability.
        driver: The same run's surface temperature, as a field, a global-mean series or a result. Its grid and
            time step may differ, and it must have the record's years and members. Without one, a variable
            other than global temperature is taken to follow the forcing of its dates.
        season: As for `anomaly`, such as "DJF". The default method learns from the whole year too.
        **tuning: `degree` for "polynomial"; `cutoff` in years for "lowpass" and "lfca"; and for "lfca" also
            `truncation`, the number of EOFs or their share of variance, and `modes`, the components kept.

    Returns:
        `forced_response` and `internal_variability`, which sum to `anomaly` called with the same arguments,
        and `forced_stderr`, on the input's grid and dimensions.

    Raises:
        InputError: If the record is too short or too large, an axis cannot be identified, or the method
            does not suit the field.

    Examples:
        >>> import xforced
        >>> tas = xforced.tutorial.ensemble(members=1).tas.squeeze()
        >>> list(tas.forced.decompose(reference_period=(1961, 1990)))
        ['forced_response', 'internal_variability', 'forced_stderr']
    """
    options = {"model": model, "device": device, "reference": reference, "driver": driver}
    given, step = methods.check_options(method, **options, **tuning), TimeStep.of(freq, season)
    if isinstance(variable, list):
        shared = {
            "reference_period": reference_period,
            "freq": freq,
            "member_dim": member_dim,
            "season": season,
            **tuning,
        }
        return _decompose_several(obj, variable, method, shared | options)
    field = read_record(obj, variable)
    is_pooled = member_dim is not None or methods.METHODS[method].pools
    pooled: list[Hashable] = [find_member_dim(field, member_dim)] if is_pooled else []
    _require_size(field, step, pooled)
    stepped = anomalies(field, step=step)
    annual = anomalies(field) if step == MONTH else stepped
    time, grid = _time(annual), field.grid
    _require_length(time.years if step.is_season else np.intersect1d(_time(field).years, time.years))
    in_reference = None if reference_period is None else reference_years(time.years, reference_period)

    quantity = identify_quantity(field.data)
    given |= {"member_dim"} if pooled else set()
    whole_years = (
        _whole_years(field, time) if step.is_season and "driver" in methods.options_of(method) else None
    )
    given |= set() if whole_years is None else {"annual"}
    setting = methods.Setting(time.years, grid, quantity, given, methods.pinned_model(model), device, tuning)
    estimator = methods.build(method, setting)
    on_gpu = device is not None and not str(device).startswith("cpu")
    batch = max(1, (_GPU_BATCH_VALUES if on_gpu else _BATCH_VALUES) // (time.years.size * grid.size))
    kelvins = conversion_factor(quantity.units, "K") if quantity.name == SURFACE_TEMPERATURE else None
    alone = annual.data.size == time.years.size * grid.size
    build = partial(_bound_to_years, method, setting)
    splitter = Splitter(build, estimator, time.years, grid, kelvins, alone, in_reference, bool(pooled))

    # Months get a private name, since the years lie along a dimension of the same one.
    steps = "_month" if step == MONTH else time.dim
    operands = {"records": Operand(annual.data.variable, [*pooled, time.dim])}
    if whole_years is not None:
        operands["annual"] = Operand(whole_years, [*pooled, time.dim])
    if step == MONTH:
        operands["months"] = Operand(_renamed(stepped.data.variable, time.dim, steps), [*pooled, steps])
    if reference is not None:
        operands["reference"] = Operand(
            reference_mean(reference, annual, variable, YEAR if step == MONTH else step), [time.dim]
        )
    if driver is not None:
        is_yearly = whole_years is not None or SEASON_ATTR not in annual.data.attrs
        operands |= driver_operands(driver, annual, pooled, decompose, is_yearly)
    sizes = {dim: field.data.sizes[dim] for dim in pooled} | {steps: len(_time(stepped).years)}
    sizes |= {dim: field.data.sizes[dim] for dim in grid.dims}
    days = _time(stepped).days.reshape(-1, 12) if step == MONTH else None
    parts = apply_flat(
        partial(_split, splitter, tuple(operands), days),
        list(operands.values()),
        [sizes] * len(Split._fields),
        grid.dims,
        batch=None if pooled else batch,
    )

    provenance = {"method": method, **estimator.attrs, **({POOLED_ATTR: str(pooled[0])} if pooled else {})}
    provenance |= {key: str(value) for key, value in tuning.items()}
    provenance |= {"driven_by": "a given temperature"} if driver is not None else {}
    parts = tuple(_renamed(part, steps, time.dim) for part in parts)
    zero_years = None if in_reference is None else time.years[in_reference]
    result = labelled(parts, stepped, obj, provenance, zero_years)
    return result if _time(field).edges is None else with_time_bounds(result, _time(stepped), step)


def _decompose_several(
    obj: Labelled, names: list[Hashable], method: str, options: dict[str, Any]
) -> xr.DataTree:
    """The temperature first, so that its result can drive the rest."""
    if not isinstance(obj, xr.Dataset) or not names:
        raise InputError("A list of variables needs a Dataset, and at least one name.")
    if options["model"] is not None or options["reference"] is not None:
        raise InputError("model= and reference= suit one variable. Decompose each variable on its own.")
    names, results = [choose_variable(obj, name) for name in names], {}
    leader = temperature_name(obj, names)
    if leader is not None and options["driver"] is None and "driver" in methods.METHODS[method].takes:
        options["driver"] = results[leader] = decompose(obj, method, variable=leader, **options)
    for name in (name for name in names if name not in results):
        results[name] = decompose(obj, method, variable=name, **options)
    return xr.DataTree.from_dict({str(name): results[name] for name in names})


def _whole_years(field: Field, seasons: TimeAxis) -> xr.Variable | None:
    """The annual anomalies of the seasons' years, if the record has more of them than the season."""
    time = _time(field)
    if time.step not in ("month", "day") or len(np.unique(time.slots % 12)) < 12:
        return None
    annual = anomalies(field)
    have, need = _time(annual).years, seasons.years
    padded = annual.data.variable.pad({time.dim: 1})
    return padded.isel({time.dim: slice(need[0] - have[0] + 1, need[-1] - have[0] + 2)})


def _bound_to_years(method: str, setting: methods.Setting, years: np.ndarray) -> methods.Estimator:
    return methods.build(method, setting._replace(years=years))


def _split(splitter: Splitter, names: tuple[str, ...], days: np.ndarray | None, *arrays: np.ndarray) -> Split:
    """Split a batch of records, or the members of one ensemble, which share their companions."""
    given = dict(zip(names, arrays, strict=True))
    records, months = np.ascontiguousarray(given.pop("records")), given.pop("months", None)
    companions = {
        name: np.broadcast_to(each, (len(records), *each.shape[-2:])) for name, each in given.items()
    }
    if months is None or days is None:
        split = splitter.annual(records, companions)
    else:
        split = splitter.monthly(records, months.reshape(len(records), *days.shape, -1), days, companions)
    return Split(*(part.reshape(len(records), -1, records.shape[-1]) for part in split))


def _renamed(variable: xr.Variable, old: Hashable, new: Hashable) -> xr.Variable:
    return xr.Variable([new if dim == old else dim for dim in variable.dims], variable.data)


def _time(field: Field) -> TimeAxis:
    assert field.time is not None  # `anomalies` has refused a field with no time axis
    return field.time


def _require_size(field: Field, step: TimeStep, pooled: list[Hashable]) -> None:
    """Refuse from the labels alone, before anything is read."""
    if field.data.size == 0:
        raise InputError(f"The field is empty, with sizes {dict(field.data.sizes)}. Check the selection.")
    if field.time is None:
        return
    years = int(np.ptp(field.time.years)) + 1
    if years > MAX_YEARS:
        raise InputError(f"The record spans {years:,} years, and the limit is {MAX_YEARS:,}. Split it up.")
    values = years * step.per_year * field.grid.size
    values *= int(np.prod([field.data.sizes[dim] for dim in pooled]))
    if values > MAX_VALUES:
        raise InputError(
            f"One {'ensemble' if pooled else 'record'} of the result would hold {values:,} values, and the "
            f"limit is {MAX_VALUES:,}. Move it to a coarser grid with .forced.regrid(), or use fewer years."
        )


def _require_length(years: np.ndarray) -> None:
    if years.size < MIN_YEARS:
        raise InputError(
            f"The record is too short, with {years.size} whole years ({years[0]}-{years[-1]}). Telling "
            f"forced change from variability takes at least {MIN_YEARS} years. Add the rest of its run."
        )
