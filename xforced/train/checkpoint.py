"""What a training run needs to resume exactly, and the directory that its processes share."""

import copy
import os
import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import asdict, dataclass, field
from datetime import timedelta
from pathlib import Path
from typing import Any

import filelock
import torch
from torch import distributed, nn
from torch.optim.swa_utils import AveragedModel, get_ema_multi_avg_fn

from xforced.errors import InputError
from xforced.networks import tensorfile
from xforced.networks.registry import cache_folder, require_device

FORMAT = tensorfile.Format("checkpoint", version=1)
# Processes wait for each other while a large archive is prepared.
LONGEST_WAIT = timedelta(days=1)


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

    def __init__(
        self, network: nn.Module, optimizer: torch.optim.Optimizer, ema: float, identity: dict[str, str]
    ):
        def update(averages: Any, weights: Any, _: Any) -> None:
            # The decay starts low, or a short run's average would stay at the initial weights.
            step = self.progress.step
            get_ema_multi_avg_fn(min(ema, step / (step + 9)))(averages, weights, step)

        self.network, self.optimizer, self.identity = network, optimizer, identity
        self.average = AveragedModel(network, multi_avg_fn=update).eval().requires_grad_(False)
        self.best = copy.deepcopy(self.average.module)
        self.progress = Progress()
        self._networks = nn.ModuleDict(
            {"network": network, "average": self.average.module, "best": self.best}
        )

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
        self.average.n_averaged.fill_(self.progress.step)


def rank_and_world() -> tuple[int, int]:
    """This process's number, and how many train together."""
    if distributed.is_available() and distributed.is_initialized():
        return distributed.get_rank(), distributed.get_world_size()
    return 0, 1


@contextmanager
def processes(device: str | torch.device | None) -> Iterator[torch.device]:
    """Join the group that torchrun started, if any, and give this process's device."""
    device = device or ("cuda" if torch.cuda.is_available() else "cpu")
    is_launched = int(os.environ.get("WORLD_SIZE", 1)) > 1
    chosen = require_device(
        f"cuda:{os.environ['LOCAL_RANK']}" if is_launched and device == "cuda" else device
    )
    with ExitStack() as stack:
        if chosen.type == "cuda":
            stack.enter_context(torch.cuda.device(chosen))
        if is_launched and not distributed.is_initialized():
            distributed.init_process_group("nccl" if chosen.type == "cuda" else "gloo", timeout=LONGEST_WAIT)
            stack.callback(distributed.destroy_process_group)
        yield chosen


def wait_for_others() -> None:
    if rank_and_world()[1] > 1:
        distributed.barrier()


def checkpoint_path(directory: str | os.PathLike[str] | None, run_id: str) -> Path:
    folder = Path(directory).expanduser() if directory else cache_folder() / "training" / run_id
    return folder / f"checkpoint-{run_id[:12]}.safetensors"


@contextmanager
def workspace(directory: str | os.PathLike[str] | None, run_id: str) -> Iterator[Path]:
    """The user's directory, or else one in the cache that outlives only a run that could be resumed."""
    folder = checkpoint_path(directory, run_id).parent
    folder.mkdir(parents=True, exist_ok=True)
    is_first = rank_and_world()[0] == 0
    with ExitStack() as stack:
        if is_first:
            try:
                stack.enter_context(filelock.FileLock(folder / "lock", timeout=0))
            except filelock.Timeout:
                raise InputError(
                    f"Another run is using {folder}. Let it end, or choose another directory."
                ) from None
        wait_for_others()
        is_over = False
        try:
            yield folder
            wait_for_others()
            is_over = True
        except InputError:
            is_over = not any(folder.glob("checkpoint-*"))
            raise
        finally:
            if is_over and is_first and not directory:
                shutil.rmtree(folder, ignore_errors=True)
