"""Check the options of `fit`, and fill in the defaults that depend on each other."""

from __future__ import annotations

import copy
import math
import numbers
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from xforced.errors import InputError
from xforced.fields import Grid, Quantity
from xforced.fields.quantity import SURFACE_TEMPERATURE
from xforced.networks.model import Model, build_network
from xforced.networks.paper import PaperUNet
from xforced.train import paper
from xforced.train.cache import Layout, Prepared
from xforced.train.ensembles import Joined
from xforced.train.loop import Sampler, Settings, rank_and_world
from xforced.train.pairs import Pairs

STEPS, PATIENCE = 2000, 8
CPU_BATCH_SIZE, GPU_BATCH_SIZE = 2, 16
LEARNING_RATE, FINE_TUNING_RATE = 1e-3, 3e-4
FEW_MODELS = 3
# Every variable is scaled to vary about as much as annual surface temperature does in K.
INTERNAL_SPREAD = 0.5


def require_numbers(whole: bool, zero_allowed: bool, **values: Any) -> None:
    for key, value in values.items():
        is_number = isinstance(value, numbers.Integral if whole else numbers.Real) and not isinstance(
            value, bool
        )
        if value is not None and not (
            is_number and math.isfinite(value) and (value > 0 or (zero_allowed and value == 0))
        ):
            wanted = (
                f"{'a whole number' if whole else 'a number'} {'of 0 or more' if zero_allowed else 'above 0'}"
            )
            raise InputError(f"{key} must be {wanted}, not {value!r}.")


def initial_network(
    parent: Model | None, architecture: str | None, config: Mapping[str, Any] | None, seed: int
) -> Any:
    if parent:
        if config or architecture not in (None, parent.architecture):
            raise InputError("Fine-tuning keeps the network of start_from. Drop architecture and config.")
        return copy.deepcopy(parent.network)
    arguments = {**(paper.CONFIG if architecture == "paper" else {"guarded": True}), **(config or {})}
    try:
        return build_network(architecture or "unet", arguments, seed)
    except (TypeError, IndexError, ArithmeticError, RuntimeError) as error:
        raise InputError(f"config does not suit the network: {error}.") from None


def held_out_models(hold_out: Sequence[str], ensembles: list[Joined]) -> list[str]:
    names, models = [hold_out] if isinstance(hold_out, str) else list(hold_out), {e.model for e in ensembles}
    if not set(map(str, names)) < models:
        raise InputError(f"hold_out must name some but not all of the models {sorted(models)}, not {names}.")
    return names


def choose_layout(network: Any, first: Joined, parent: Model | None) -> Layout:
    """The first ensemble gives the variable, and its units unless the parent has its own."""
    quantity = next(iter(first.members.values()))[0].quantity
    if parent and parent.quantity == quantity.name:
        quantity = Quantity(parent.quantity, parent.units)
    elif quantity.name == SURFACE_TEMPERATURE:
        quantity = Quantity(quantity.name, "K")
    if not isinstance(network, PaperUNet):
        return Layout(quantity, network.degrees)
    return Layout(quantity, network.degrees, network.config["period"], network.config["reference_period"])


def choose_scale(training: list[Prepared], layout: Layout, parent: Model | None, is_paper: bool) -> float:
    if parent and parent.quantity == layout.quantity.name:
        return parent.scale
    if is_paper and layout.quantity.name == SURFACE_TEMPERATURE:
        return 1.0
    area = Grid.regular(layout.degrees).area
    variances = [np.ma.average(np.ma.masked_invalid(e.variance.ravel()), weights=area) for e in training]
    return math.sqrt(np.mean(variances)) / INTERNAL_SPREAD


def least_regression_share(training: list[Prepared], parent: Model | None) -> float:
    """A network that has seen only a model or two errs on others in ways that its validation cannot show."""
    if parent:
        return parent.regression_share
    return 0.5 if len({ensemble.model for ensemble in training}) < FEW_MODELS else 0.0


def schedule(
    training: list[Prepared],
    scale: float,
    batch_size: int,
    is_paper: bool,
    is_tuning: bool,
    given: dict[str, Any],
) -> tuple[Sampler, Settings]:
    """The sampler and the loop's settings. `given` holds the user's, with None for a default."""
    given = {key: value for key, value in given.items() if value is not None}
    defaults: dict[str, Any]
    if is_paper:
        pairs = paper.OrderedPairs(training, scale, given["seed"])
        defaults = {"steps": pairs.steps(batch_size * rank_and_world()[1]), "draws_per_step": batch_size}
        return pairs, Settings(**paper.SETTINGS | defaults | given)
    defaults = {"patience": PATIENCE, "steps": STEPS}
    if "max_minutes" in given and "steps" not in given:
        # Twenty validations would eat up a short run.
        defaults |= {"steps": None, "validations": min(20, 4 + round(3 * given["max_minutes"]))}
    # The fewer the models, the less their geography should be trusted. A parent's is worth keeping.
    turned_share = 0 if is_tuning else 1 / (1 + len({ensemble.model for ensemble in training}))
    return Pairs(training, scale, batch_size, given["seed"], turned_share), Settings(**defaults | given)
