"""Check the options of `fit`, and fill in the defaults that depend on each other."""

import copy
import math
import numbers
from collections.abc import Mapping, Sequence
from typing import Any

from xforced.errors import InputError
from xforced.fields import Quantity
from xforced.fields.values.quantity import SURFACE_TEMPERATURE
from xforced.networks.model import Model, build_network
from xforced.train.ensembles import Joined
from xforced.train.presets import PRESETS

LEARNING_RATE, FINE_TUNING_RATE = 1e-3, 3e-4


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


def choose_architecture(architecture: str | None, parent: Model | None, has_drivers: bool) -> str:
    if parent and architecture not in (None, parent.architecture):
        raise InputError("Fine-tuning keeps the network of start_from. Drop architecture and config.")
    chosen = parent.architecture if parent else architecture or ("pattern" if has_drivers else "unet")
    if chosen not in PRESETS:
        raise InputError(f"architecture must be one of {list(PRESETS)}, not {chosen!r}.")
    if has_drivers != (chosen == "pattern") or (parent and has_drivers):
        raise InputError("drivers go with architecture='pattern', which needs them and is never fine-tuned.")
    return chosen


def initial_network(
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


def held_out_models(hold_out: Sequence[str], ensembles: list[Joined]) -> list[str]:
    names, models = [hold_out] if isinstance(hold_out, str) else list(hold_out), {e.model for e in ensembles}
    if not set(map(str, names)) < models:
        raise InputError(f"hold_out must name some but not all of the models {sorted(models)}, not {names}.")
    return names


def choose_quantity(first: Joined, parent: Model | None) -> Quantity:
    """The first ensemble gives the variable, and its units unless the parent has its own."""
    quantity = next(iter(first.members.values()))[0].quantity
    if parent and parent.quantity == quantity.name:
        return Quantity(parent.quantity, parent.units)
    return Quantity(quantity.name, "K") if quantity.name == SURFACE_TEMPERATURE else quantity


def matched_drivers(ensembles: list[Joined], drivers: list[Joined]) -> list[Joined]:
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
