"""From a labelled field and its options to an estimator's arrays, and back to a labelled result."""

from collections.abc import Hashable
from functools import partial
from typing import Any

import numpy as np
import xarray as xr
lazy import torch

from xforced import methods
from xforced.decomposition.conventions import with_time_bounds
from xforced.decomposition.driver import driver_operands, reference_operand, temperature_name
from xforced.decomposition.reading import Reading
from xforced.decomposition.records import Splitter
from xforced.decomposition.result import labelled
from xforced.errors import InputError
from xforced.fields import find_member_dim, read_record, reference_years
from xforced.fields.axes import choose_variable
from xforced.fields.field import with_stated
from xforced.fields.flat import Operand, apply_flat
from xforced.fields.time.periods import Period
from xforced.fields.time.steps import MONTH, SeasonLike, TimeStep
from xforced.results import POOLED_ATTR, Split
lazy from xforced.networks.registry import ModelLike

type Labelled = xr.DataArray | xr.Dataset

# Records are batched up to this many values. Small batches stay in cache and spread evenly over workers.
_BATCH_VALUES = 2**22
_GPU_BATCH_VALUES = 2**26
_LEAST_DRIVER_COVERAGE = 0.25  # of the globe, which its land alone exceeds
_MONTHS = "_month"  # a private dimension, since the years lie along the one that has the months' own name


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
    units: str | None = None,
    stamps: str | None = None,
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
            each, in which a global temperature drives the others.
        device: For "unet": a torch device such as "cuda".
        reference: For "scaled_ensemble": the ensemble, or its mean, to scale. Any grid will do.
        member_dim: The dimension of an ensemble's members, to estimate one forced response from them all.
            Each keeps its own internal variability.
        driver: The same run's surface temperature, as a field, a global-mean series or a result. Its grid and
            time step may differ, and it must have the record's years and members. Without one, a variable
            other than global temperature is taken to follow the forcing of its dates.
        season: As for `anomaly`, such as "DJF".
        units: As for `anomaly`: the record's units, if its attribute is absent or leaves a doubt.
        stamps: As for `anomaly`: "start" or "end".
        **tuning: `degree` for "polynomial"; `cutoff` in years for "lowpass" and "lfca"; and for "lfca" also
            `truncation`, the number of EOFs or their share of variance, and `modes`, the components kept.

    Returns:
        `forced_response` and `internal_variability`, which sum to `anomaly` called with the same arguments,
        and `forced_stderr`, on the input's grid and dimensions. The attributes that start with "input_" say
        how the record was read, as `describe` does.

    Raises:
        InputError: If the record is too short or too large, an axis cannot be identified, or the method
            does not suit the field.

    Examples:
        >>> import xforced
        >>> tas = xforced.tutorial.ensemble(members=1).tas.squeeze()
        >>> list(tas.forced.decompose(reference_period=(1961, 1990)))
        ['forced_response', 'internal_variability', 'forced_stderr']
    """
    options: dict[str, Any] = {"model": model, "device": device, "reference": reference, "driver": driver}
    given, step = methods.check_options(method, **options, **tuning), TimeStep.of(freq, season)
    if isinstance(variable, list):
        options |= {"reference_period": reference_period, "freq": freq, "member_dim": member_dim}
        options |= {"season": season, "units": units, "stamps": stamps, **tuning}
        return _decompose_several(obj, variable, method, options)

    field = read_record(with_stated(obj, variable, units, stamps), variable)
    is_pooled = member_dim is not None or methods.METHODS[method].pools
    reading = Reading(field, step, [find_member_dim(field, member_dim)] if is_pooled else [])
    reading.require_usable()
    in_reference = None if reference_period is None else reference_years(reading.years, reference_period)

    operands = reading.operands()
    if step == MONTH:
        months = _renamed(reading.stepped.data.variable, reading.time.dim, _MONTHS)
        operands["months"] = Operand(months, [*reading.pooled, _MONTHS])
    if reference is not None:
        operands["reference"] = reference_operand(reference, reading, variable)
    if driver is not None:
        operands |= driver_operands(driver, reading, obj.attrs, decompose)

    given |= {"member_dim"} if is_pooled else set()
    pinned = methods.pinned_model(model)
    setting = methods.Setting(reading.years, field.grid, reading.quantity, given, pinned, device, tuning)
    estimator = methods.build(method, setting)
    parts = _split(reading, operands, method, setting, estimator, in_reference)

    provenance = {"method": method, **estimator.attrs, **{key: str(value) for key, value in tuning.items()}}
    provenance |= {POOLED_ATTR: str(reading.pooled[0])} if is_pooled else {}
    provenance |= {"driven_by": "a given temperature"} if driver is not None else {}
    provenance |= {f"input_{key}": fact for key, fact in reading.facts(not parts[0].chunks).items()}
    zero_years = None if in_reference is None else reading.years[in_reference]
    result = labelled(parts, reading.stepped, obj, provenance, zero_years)
    if reading.time.edges is None:
        return result
    return with_time_bounds(result, reading.stepped.require_time(), step)


def _decompose_several(
    obj: Labelled, names: list[Hashable], method: str, options: dict[str, Any]
) -> xr.DataTree:
    """A global temperature first, so that its result can drive the rest."""
    if not isinstance(obj, xr.Dataset) or not names:
        raise InputError("A list of variables needs a Dataset, and at least one name.")
    if any(options[key] is not None for key in ("model", "reference", "units")):
        raise InputError("model=, reference= and units= suit one variable. Decompose each on its own.")
    names, results = [choose_variable(obj, name) for name in names], {}
    leader = temperature_name(obj, names)
    may_drive = options["driver"] is None and "driver" in methods.METHODS[method].takes
    if may_drive and leader is not None and _is_global(obj, leader, names):
        options["driver"] = results[leader] = decompose(obj, method, variable=leader, **options)
    for name in (name for name in names if name not in results):
        results[name] = decompose(obj, method, variable=name, **options)
    return xr.DataTree.from_dict({str(name): results[name] for name in names})


def _is_global(ds: xr.Dataset, temperature: Hashable, names: list[Hashable]) -> bool:
    """Whether a temperature is a wide map, or a series with no position beside maps. A local one misleads."""
    grids = {name: read_record(ds, name).grid for name in names}
    own = grids.pop(temperature)
    is_mean = np.isnan(own.lat).all() and all(grid.dims for grid in grids.values())
    return bool(is_mean or own.coverage >= _LEAST_DRIVER_COVERAGE)


def _split(
    reading: Reading,
    operands: dict[str, Operand],
    method: str,
    setting: methods.Setting,
    estimator: methods.Estimator,
    in_reference: np.ndarray | None,
) -> list[xr.Variable]:
    """Apply the estimator to each record, in batches, and lazily if any operand is lazy."""
    time, grid, data = reading.stepped.require_time(), reading.field.grid, reading.stepped.data
    is_monthly = reading.step == MONTH
    days = time.days.reshape(-1, 12) if is_monthly else None
    build = partial(_bound_to_years, method, setting)
    splitter = Splitter(build, estimator, reading.screen, in_reference, bool(reading.pooled), days)

    steps = _MONTHS if is_monthly else time.dim
    sizes = {dim: data.sizes[dim] for dim in reading.pooled} | {steps: len(time.years)}
    sizes |= {dim: data.sizes[dim] for dim in grid.dims}
    on_gpu = setting.device is not None and not str(setting.device).startswith("cpu")
    batch = max(1, (_GPU_BATCH_VALUES if on_gpu else _BATCH_VALUES) // (reading.years.size * grid.size))
    parts = apply_flat(
        partial(splitter.split, tuple(operands)),
        list(operands.values()),
        [sizes] * len(Split._fields),
        grid.dims,
        batch=None if reading.pooled else batch,
    )
    return [_renamed(part, steps, time.dim) for part in parts]


def _bound_to_years(method: str, setting: methods.Setting, years: np.ndarray) -> methods.Estimator:
    return methods.build(method, setting._replace(years=years))


def _renamed(variable: xr.Variable, old: Hashable, new: Hashable) -> xr.Variable:
    return xr.Variable([new if dim == old else dim for dim in variable.dims], variable.data)
