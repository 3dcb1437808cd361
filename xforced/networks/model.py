"""A trained network with all that is needed to use it, and the safetensors file that holds it."""

import hashlib
import json
import math
import os
import pkgutil
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
lazy import pandas as pd
lazy import xarray as xr

from xforced.errors import InputError
from xforced.networks import tensorfile
from xforced.networks.tensorfile import MAX_FILE_BYTES, MODEL_FORMAT
lazy from xforced.fields import Quantity, conversion_factor

ARCHITECTURES = {
    "unet": "xforced.networks.basis_unet.network:BasisUNet",
    "paper": "xforced.networks.paper:PaperUNet",
    "pattern": "xforced.networks.pattern:Pattern",
}
MAX_CONFIG_NUMBER = 4096
MAX_CONFIG_CHARACTERS = 1000


@dataclass(frozen=True, eq=False)
class Model:
    """A network, and the variable that it was trained on.

    Attributes:
        network: Reads anomalies divided by `scale`, on a regular grid of `network.degrees`.
        name: Recorded on every result.
        quantity: What it decomposes, such as "surface_temperature" or "precipitation".
        units: The units of `scale`.
        scale: The size of the anomalies that it was trained on.
        provenance: How it was made. Anything that JSON can hold.
        regression_share: How much of the estimate comes from method="global_mean".
    """

    network: Any = field(repr=False)
    name: str
    quantity: str
    units: str
    scale: float = 1.0
    provenance: dict[str, Any] = field(default_factory=dict, repr=False)
    regression_share: float = 0.0

    @property
    def architecture(self) -> str:
        """One of "unet", "paper" and "pattern"."""
        kind = type(self.network)
        return {path: name for name, path in ARCHITECTURES.items()}[f"{kind.__module__}:{kind.__name__}"]

    @property
    def inputs(self) -> tuple[str, ...]:
        """What it reads: the record, and perhaps a driver."""
        return getattr(self.network, "inputs", ("record",))

    @property
    def attrs(self) -> dict[str, str]:
        """What to record on its results."""
        return {"model_name": self.name, "model_sha256": self.sha256}

    @cached_property
    def sha256(self) -> str:
        """The hash of its file."""
        return hashlib.sha256(self.to_bytes()).hexdigest()

    @property
    def history(self) -> xr.Dataset:
        """The training loss and the validation error by step: `model.history.validation.plot()`."""
        return pd.DataFrame(self._recorded("history")).set_index("step").astype(float).to_xarray()

    @property
    def scores(self) -> xr.Dataset:
        """Its skill beside the baselines' on the validation ensembles, as measured when training ended."""
        table = pd.DataFrame(self._recorded("scores"))
        return table.set_index(["ensemble", "estimator"]).astype(float).to_xarray()

    def _recorded(self, key: str) -> list[dict[str, Any]]:
        if not self.provenance.get(key):
            raise AttributeError(f"The model {self.name!r} has no {key} in its provenance.")
        return self.provenance[key]

    def input_factor(self, quantity: Quantity) -> float:
        """What to multiply anomalies by before the network reads them. Refuses other variables and units."""
        quantity.require(self.quantity)
        return conversion_factor(quantity.units, self.units) / self.scale

    def to_bytes(self) -> bytes:
        """The content of its file. Equal models give equal bytes."""
        header = {
            "name": self.name,
            "architecture": self.architecture,
            "config": self.network.config,
            "grid": {"type": "regular", "degrees": self.network.degrees},
            "quantity": self.quantity,
            "units": self.units,
            "scale": float(self.scale),
            "provenance": self.provenance,
            "regression_share": self.regression_share,
            "inputs": self.inputs,
        }
        return MODEL_FORMAT.encode(header, self.network.state_dict())

    def save(self, path: str | os.PathLike[str]) -> Path:
        """Write one safetensors file, whole or not at all, and return its path."""
        return tensorfile.write(Path(path).expanduser(), self.to_bytes())

    @classmethod
    def from_bytes(cls, content: bytes, source: str, trusted: bool = False) -> Model:
        """Read a model file's content. `source` names it in errors, and `trusted` skips slow checks."""
        header, weights = MODEL_FORMAT.decode(content, source)
        try:
            name, quantity, units, scale = (header[key] for key in ("name", "quantity", "units", "scale"))
            share = header.get("regression_share", 0.0)
            are_texts = all(isinstance(text, str) for text in (name, quantity, units))
            if not (are_texts and 0 < scale < math.inf and 0 <= share <= 1):
                raise ValueError("its name, quantity, units, scale or regression share is malformed")
            if not trusted:
                _require_fit(header["architecture"], header["config"], weights)
            network = build_network(header["architecture"], header["config"]).eval().requires_grad_(False)
            network.load_state_dict(weights)
            model = cls(network, name, quantity, units, scale, dict(header["provenance"]), share)
            if tuple(header.get("inputs", model.inputs)) != model.inputs:
                raise ValueError("its inputs do not fit its architecture")
        except KeyError as error:
            raise InputError(f"{source} is not a usable model: its metadata lacks {error}.") from error
        except (ValueError, TypeError, ArithmeticError, IndexError, RuntimeError) as error:
            raise InputError(f"{source} is not a usable model: {error}. Fetch or train it again.") from error
        vars(model)["sha256"] = hashlib.sha256(content).hexdigest()
        return model


def build_network(architecture: str, config: dict[str, Any], seed: int = 0) -> Any:
    """An untrained network. The caller's random state is left as found."""
    if architecture not in ARCHITECTURES:
        raise InputError(f"architecture must be one of {list(ARCHITECTURES)}, not {architecture!r}")
    network_class = pkgutil.resolve_name(ARCHITECTURES[architecture])
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        return network_class(**config).float()  # whatever the caller has made the default


def _require_fit(architecture: str, config: dict[str, Any], weights: dict[str, Tensor]) -> None:
    if len(json.dumps(config)) > MAX_CONFIG_CHARACTERS or not _is_modest(config):
        raise ValueError("its configuration is out of range")
    # A few bytes of configuration could ask for terabytes, so check sizes on a network with no storage.
    with torch.device("meta"):
        outline = build_network(architecture, config)
    if _shapes(outline.state_dict()) != _shapes(weights):
        raise ValueError("its weights do not fit its architecture")
    if sum(buffer.nbytes for buffer in outline.buffers()) > MAX_FILE_BYTES:
        raise ValueError("its grid is too large")
    if not all(tensor.isfinite().all() for tensor in weights.values()):
        raise ValueError("some of its weights are not finite")


def _is_modest(value: Any) -> bool:
    if isinstance(value, dict | list):
        return all(map(_is_modest, value.values() if isinstance(value, dict) else value))
    return not isinstance(value, int | float) or abs(value) <= MAX_CONFIG_NUMBER


def _shapes(tensors: dict[str, Tensor]) -> dict[str, torch.Size]:
    return {name: tensor.shape for name, tensor in tensors.items()}
