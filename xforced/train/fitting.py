"""From a user's ensembles to a scored model."""

import copy
import math
import os
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from importlib.metadata import version
from numbers import Integral, Real
from pathlib import Path
from typing import Any, cast

from dask.base import tokenize
from tqdm.auto import tqdm

from xforced.errors import InputError
from xforced.fields import Quantity
from xforced.fields.values.quantity import SURFACE_TEMPERATURE
from xforced.networks import registry
from xforced.networks.model import Model, build_network
from xforced.train import cache
from xforced.train.checkpoint import checkpoint_path, processes, rank_and_world, wait_for_others, workspace
from xforced.train.ensembles import Ensembles, Joined, gather
from xforced.train.loop import Sampler
from xforced.train.patterns import attach_warming
from xforced.train.presets import PRESETS, TrainingJob
from xforced.train.validation import POOLED, announce, conclude, describe_validation, split

# Only a driver's global mean is used.
DRIVER_LAYOUT = cache.Layout(Quantity(SURFACE_TEMPERATURE, "K"), 5)
LEARNING_RATE, FINE_TUNING_RATE = 1e-3, 3e-4


def fit(
    ensembles: Ensembles,
    validation: Ensembles | None = None,
    max_minutes: float | None = None,
    *,
    drivers: Ensembles | None = None,
    driver_variable: Hashable | None = None,
    steps: int | None = None,
    hold_out: Sequence[str] = (),
    start_from: registry.ModelLike = None,
    architecture: str | None = None,
    config: Mapping[str, Any] | None = None,
    variable: Hashable | None = None,
    member_dim: str | None = None,
    name: str | None = None,
    directory: str | os.PathLike[str] | None = None,
    batch_size: int | None = None,
    learning_rate: float | None = None,
    patience: int | None = None,
    checkpoint_seconds: float = 60,
    seed: int = 0,
    device: str | None = None,
    verbose: bool = True,
    sampler: Callable[[Sampler], Sampler] | None = None,
) -> Model:
    """Train a model on ensembles of any one variable, and score it beside the baselines.

    After an interruption, the same call resumes from the last checkpoint.

    Args:
        ensembles: A list of DataArrays, Datasets, files, zarr stores, globs or `Ensemble`s, on any global
            grids, calendars and periods. Runs are grouped by the model and experiment in their attributes,
            and scenarios continue the historical runs.
        validation: Ensembles to validate on, in the same forms. By default 15% of the models are held out,
            or a quarter of the years if there are under three models.
        max_minutes: A limit on the time spent in training and validating.
        drivers: The same runs' surface temperature, in the same form and order as `ensembles`. The model is
            then a pattern for method="driven", fitted in seconds. Validate it with `hold_out`.
        driver_variable: The temperature's name, where files hold several fields.
        steps: Optimiser steps. With these a seed repeats exactly on a CPU. If neither limit is given: 2000.
        hold_out: Names of models among `ensembles` to validate on.
        start_from: A model to fine-tune, in any form that `decompose` takes.
        architecture: "unet", the default; "paper" for the network and training of Bône et al. (2024); or
            "pattern", the default with `drivers`.
        config: Arguments for a new network's class.
        variable: The field's name, where files hold several.
        member_dim: The dimension of the members, if it cannot be told by its name.
        name: The model's name, recorded on its results.
        directory: Keeps the prepared data and the checkpoint. By default they go in the user's cache, and
            are deleted when the run ends.
        batch_size: Samples a step in each process: 2 on a CPU, 16 on a GPU, 8 for "paper".
        learning_rate: The peak rate: 0.001, or 0.0003 when fine-tuning.
        patience: Stop after this many validations with no improvement: 8, or never for "paper".
        checkpoint_seconds: The most training time that a kill can lose.
        seed: Seeds the weights, the samples, the held-out models and the borrowing of scenario runs.
        device: A torch device. By default a GPU, if there is one.
        verbose: Show progress, and print the scores.
        sampler: To train on records of your own making. It is given the sampler of the ensembles' members,
            and returns the one to use: a function from a draw's number and a device to a `Batch`. A run
            resumes only if its `repr` is the same.

    Returns:
        The model with the lowest validation error. See its `history`, `scores` and `save`.

    Raises:
        InputError: For an ensemble with one member or duplicated members, mixed variables, validation runs
            that are also trained on, or a loss that is not finite.
    """
    _require_numbers(Integral, steps=steps, batch_size=batch_size, patience=patience)
    _require_numbers(Integral, may_be_zero=True, seed=seed)
    _require_numbers(Real, max_minutes=max_minutes, learning_rate=learning_rate)
    _require_numbers(Real, may_be_zero=True, checkpoint_seconds=checkpoint_seconds)
    seed = int(seed)
    parent = None if start_from is None else registry.load(start_from)
    origin = parent and {"name": parent.name, "sha256": parent.sha256}
    learning_rate = learning_rate or (FINE_TUNING_RATE if parent else LEARNING_RATE)
    architecture = _choose_architecture(architecture, parent, drivers is not None)
    preset, network = PRESETS[architecture], _initial_network(parent, architecture, config, seed)
    if drivers is not None and validation is not None:
        raise InputError(
            "With drivers, put the validation ensembles among the others, and name them in hold_out."
        )

    own = gather(ensembles, "ensemble", variable, member_dim, seed)
    given = (
        [] if validation is None else gather(validation, "validation ensemble", variable, member_dim, seed)
    )
    hold_out = _held_out_models(hold_out, own)
    layout = cache.Layout(_choose_quantity(own[0], parent), network.degrees, *preset.periods(network))
    driving = [] if drivers is None else gather(drivers, "ensemble", driver_variable, member_dim, seed)
    driving = driving and _matched_drivers(own, driving)
    keys = [cache.key(ensemble, layout) for ensemble in own + given]

    with processes(device) as target:
        rank, world = rank_and_world()
        verbose = verbose and rank == 0
        batch_size = batch_size or preset.batch_size(target)
        chosen = {"steps": steps, "learning_rate": learning_rate, "seed": seed}
        limits = {"max_minutes": max_minutes, "patience": patience, "checkpoint_seconds": checkpoint_seconds}
        follows_clock = max_minutes is not None and steps is None and preset.can_follow_clock
        models = [ensemble.model for ensemble in own]

        def identify(config: Mapping[str, Any]) -> str:
            run = (keys, models, hold_out, origin, config, chosen, follows_clock, batch_size, world)
            return tokenize(*run, *([repr(sampler)] if sampler else []))

        # A run that began before networks were guarded by default goes on as it began.
        unguarded = {key: value for key, value in network.config.items() if key != "guarded"}
        if (
            not parent
            and "guarded" not in (config or {})
            and checkpoint_path(directory, identify(unguarded)).exists()
        ):
            network = build_network(architecture, unguarded, seed)
        run_id = identify(network.config)

        with workspace(directory, run_id) as folder:
            prepared = _prepare(own + given, keys, layout, folder / "ensembles", verbose)
            driver_keys = [cache.key(driver, DRIVER_LAYOUT) for driver in driving]
            warmings = _prepare(
                driving, driver_keys, DRIVER_LAYOUT, folder / "ensembles", verbose and bool(driving)
            )
            for ensemble, driver in zip(prepared, warmings, strict=False):
                attach_warming(ensemble, driver, DRIVER_LAYOUT.degrees)
            data = split(prepared[: len(own)], prepared[len(own) :], hold_out, seed)
            checkpoint = checkpoint_path(directory, run_id)
            if verbose:
                announce(data, checkpoint)
            settings = {key: value for key, value in (chosen | limits).items() if value is not None}
            learned = preset.learn(
                network,
                TrainingJob(data, layout, parent, batch_size, settings, target, checkpoint, verbose, sampler),
            )

    # No times or folders, so that a repeated run gives the very same file.
    provenance = {
        "software": {package: version(package) for package in ("xforced", "torch")},
        "trained_on": {ensemble.name: len(ensemble.origins) for ensemble in data.training},
        "validated_on": describe_validation(data),
        "started_from": origin,
        **learned.provenance,
    }
    model = Model(
        network.cpu().requires_grad_(False),
        str(name or f"{architecture}-{layout.quantity.name}"),
        *layout.quantity,
        learned.scale,
        provenance,
        learned.regression_share,
    )
    conclude(model, verbose)
    return model


def _prepare(
    ensembles: list[Joined], keys: list[str], layout: cache.Layout, folder: Path, verbose: bool
) -> list[cache.Prepared]:
    """Share out the work of filling the cache, then load every ensemble, each with a name of its own."""
    rank, world = rank_and_world()
    share = list(dict(zip(keys, ensembles, strict=True)).items())[rank::world]
    for key, ensemble in tqdm(share, "Preparing", unit="ensemble", disable=not verbose):
        cache.prepare(ensemble, layout, folder / key)
    wait_for_others()
    prepared = [cache.load(ensemble, folder / key) for key, ensemble in zip(keys, ensembles, strict=True)]
    seen = Counter([POOLED])
    for one in prepared:
        seen[one.name] += 1
        one.name += f" ({seen[one.name]})" if seen[one.name] > 1 else ""
    return prepared


def _require_numbers(kind: type, may_be_zero: bool = False, **values: Any) -> None:
    for key, value in values.items():
        is_number = (
            isinstance(value, kind) and not isinstance(value, bool) and math.isfinite(cast(float, value))
        )
        if value is not None and not (is_number and (value > 0 or (may_be_zero and value == 0))):
            noun = "a whole number" if kind is Integral else "a number"
            raise InputError(
                f"{key} must be {noun} {'of 0 or more' if may_be_zero else 'above 0'}, not {value!r}."
            )


def _choose_architecture(architecture: str | None, parent: Model | None, has_drivers: bool) -> str:
    if parent and architecture not in (None, parent.architecture):
        raise InputError("Fine-tuning keeps the network of start_from. Drop architecture and config.")
    chosen = parent.architecture if parent else architecture or ("pattern" if has_drivers else "unet")
    if str(chosen) not in PRESETS:
        raise InputError(f"architecture must be one of {list(PRESETS)}, not {chosen!r}.")
    if has_drivers != (chosen == "pattern") or (parent and has_drivers):
        raise InputError("drivers go with architecture='pattern', which needs them and is never fine-tuned.")
    return chosen


def _initial_network(
    parent: Model | None, architecture: str, config: Mapping[str, Any] | None, seed: int
) -> Any:
    if parent:
        if config:
            raise InputError("Fine-tuning keeps the network of start_from. Drop architecture and config.")
        return copy.deepcopy(parent.network)
    try:
        return build_network(architecture, {**PRESETS[architecture].config, **(config or {})}, seed)
    except (TypeError, IndexError, ArithmeticError, RuntimeError) as error:
        raise InputError(f"config does not suit the network: {error}.") from None


def _held_out_models(hold_out: Sequence[str], ensembles: list[Joined]) -> list[str]:
    names = list(hold_out) if isinstance(hold_out, Iterable) and not isinstance(hold_out, str) else [hold_out]
    models = {ensemble.model for ensemble in ensembles}
    if not set(map(str, names)) < models:
        raise InputError(f"hold_out must name some but not all of the models {sorted(models)}, not {names}.")
    return names


def _choose_quantity(first: Joined, parent: Model | None) -> Quantity:
    """The first ensemble gives the variable, and its units unless the parent has its own."""
    quantity = next(iter(first.members.values()))[0].quantity
    if parent and parent.quantity == quantity.name:
        return Quantity(parent.quantity, parent.units)
    return Quantity(quantity.name, "K") if quantity.name == SURFACE_TEMPERATURE else quantity


def _matched_drivers(ensembles: list[Joined], drivers: list[Joined]) -> list[Joined]:
    """Each ensemble's driver, which has the same name and as many members."""
    by_name = {driver.name: driver for driver in drivers}
    for ensemble in ensembles:
        driver = by_name.get(ensemble.name)
        if driver is None or len(by_name) < len(drivers) or len(driver.members) != len(ensemble.members):
            raise InputError(
                f"{ensemble.name} needs one driver with its {len(ensemble.members)} members, but the drivers "
                f"are {[(each.name, len(each.members)) for each in drivers]}. Give them in the same form."
            )
    return [by_name[ensemble.name] for ensemble in ensembles]
