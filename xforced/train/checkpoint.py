"""Everything that a training run needs to carry on exactly where it stopped."""

import copy
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import torch
from torch import nn

from xforced.errors import InputError
from xforced.networks import tensorfile

FORMAT = tensorfile.Format("checkpoint", version=1)


@dataclass
class Progress:
    """How far a run has come. `history` has one row for each validation."""

    step: int = 0
    samples: int = 0
    seconds: float = 0.0
    step_seconds: float = 0.0
    loader_seconds: float = 0.0
    loss_sum: float = 0.0
    rounds: int = 0
    best_step: int = 0
    history: list[dict[str, Any]] = field(default_factory=list)


class State:
    """The network being trained, its running average, the best average so far, and the optimiser.

    `identity` describes the run, so that another run's checkpoint is refused.
    """

    def __init__(self, network: nn.Module, optimizer: torch.optim.Optimizer, identity: dict[str, str]):
        self.network, self.optimizer, self.identity = network, optimizer, identity
        self.average = copy.deepcopy(network).eval().requires_grad_(False)
        self.best = copy.deepcopy(self.average)
        self.progress = Progress()
        self._networks = nn.ModuleDict({"network": network, "average": self.average, "best": self.best})

    def save(self, path: Path) -> None:
        tensors = dict(self._networks.state_dict())
        for index, moments in self.optimizer.state_dict()["state"].items():
            tensors |= {f"optimizer.{index}.{name}": tensor for name, tensor in moments.items()}
        header = {"identity": self.identity, "progress": asdict(self.progress)}
        tensorfile.write(path, FORMAT.encode(header, tensors))

    def restore(self, path: Path) -> None:
        header, tensors = FORMAT.decode(path.read_bytes(), str(path))
        changed = [key for key, value in self.identity.items() if header["identity"].get(key) != value]
        if changed:
            raise InputError(
                f"{path} belongs to a run that differs in: {', '.join(changed)}. Change that back to resume "
                "it, or start afresh by deleting the file or choosing another directory."
            )
        moments: dict[int, dict[str, torch.Tensor]] = {}
        for key in [key for key in tensors if key.startswith("optimizer.")]:
            _, index, name = key.split(".")
            moments.setdefault(int(index), {})[name] = tensors.pop(key).clone()
        self._networks.load_state_dict(tensors)
        self.optimizer.load_state_dict(self.optimizer.state_dict() | {"state": moments})
        self.progress = Progress(**header["progress"])
