"""The processes that train together, and the directory that they share."""

import os
import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from datetime import timedelta
from pathlib import Path

import filelock
import torch
from torch import distributed

from xforced.errors import InputError
from xforced.networks.registry import cache_folder, require_device
from xforced.train.loop import rank_and_world

# Processes wait for each other while a large archive is prepared.
LONGEST_WAIT = timedelta(days=1)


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
