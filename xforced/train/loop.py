"""The training loop: any network and sampler, on one device or under torch.distributed."""

import math
import os
import time
from collections.abc import Callable
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, distributed, nn
from tqdm.auto import tqdm

from xforced.errors import InputError
from xforced.networks.registry import require_device
from xforced.train.checkpoint import Progress, State, rank_and_world
lazy from xforced.train.batch import Batch, loss

type Sampler = Callable[[int, torch.device], Batch]
type Objective = Callable[[Any, Batch], Tensor]

GPU_STEPS_BETWEEN_SYNCS = 20
# These only say when to validate, stop or save, so a resumed run may change them.
CHANGEABLE_SETTINGS = ("max_minutes", "validations", "patience", "checkpoint_seconds")


@dataclass(frozen=True)
class Settings:
    """How long and how fast to train.

    Attributes:
        steps: Optimiser steps. The schedule follows them, or the clock if only `max_minutes` is given.
        max_minutes: A limit on the run's time, validation included, summed over its resumptions.
        learning_rate: AdamW's peak rate.
        warmup: The share of the run over which the rate rises.
        final_rate: The share of the peak rate that the cosine decay ends at. 1 keeps the rate constant.
        weight_decay: AdamW's, on kernels and matrices only.
        max_gradient_norm: Gradients are clipped to this. None leaves them alone.
        ema: Decay of the running average of the weights, which is what is validated and kept. 0 is none.
        draws_per_step: Batches whose gradients are averaged for one step.
        validations: How many times to validate, evenly spread over the run.
        patience: Stop after this many validations with no improvement. None never stops early.
        checkpoint_seconds: The most training time that a kill can lose.
        mixed_precision: Use bfloat16 on a GPU that has it.
        seed: Seeds any random layers.
    """

    steps: int | None = None
    max_minutes: float | None = None
    learning_rate: float = 1e-3
    warmup: float = 0.03
    final_rate: float = 0.02
    weight_decay: float = 0.01
    max_gradient_norm: float | None = 1.0
    ema: float = 0.998
    draws_per_step: int = 1
    validations: int = 20
    patience: int | None = None
    checkpoint_seconds: float = 60.0
    mixed_precision: bool = True
    seed: int = 0

    def __post_init__(self) -> None:
        if self.steps is None and self.max_minutes is None:
            raise InputError("Give steps or max_minutes, so that training has an end.")

    def identity(self) -> dict[str, str]:
        """The settings that a resumed run must keep."""
        return {key: repr(value) for key, value in asdict(self).items() if key not in CHANGEABLE_SETTINGS}

    def fraction_done(self, progress: Progress) -> float:
        return progress.step / self.steps if self.steps else self.time_used(progress)

    def time_used(self, progress: Progress) -> float:
        return progress.seconds / (60 * self.max_minutes) if self.max_minutes else 0.0

    def rate(self, progress: Progress) -> float:
        done = min(self.fraction_done(progress), 1.0)
        rise = min(1.0, 0.01 + done / self.warmup) if self.warmup else 1.0
        decay = self.final_rate + (1 - self.final_rate) * (1 + math.cos(math.pi * done)) / 2
        return self.learning_rate * rise * decay

    def is_finished(self, progress: Progress) -> bool:
        stale = sum(row["step"] > progress.best_step for row in progress.history)
        out_of_patience = self.patience is not None and stale >= self.patience
        return out_of_patience or max(self.fraction_done(progress), self.time_used(progress)) >= 1


def train(
    network: nn.Module,
    sampler: Sampler,
    validate: Callable[[Any], float] | None,
    settings: Settings,
    *,
    objective: Objective | None = None,
    device: str | torch.device | None = None,
    checkpoint: str | os.PathLike[str] | None = None,
    data_id: str = "",
    progress_bar: bool = True,
) -> Progress:
    """Train `network` in place, and leave it on `device` with the best weights seen, its first included.

    Args:
        network: Called as `network(batch.record, batch.years)`.
        sampler: Gives a batch on a device for a draw number, and the same batch for the same number.
        validate: Scores a network in inference mode; lower is better. With None the last weights are kept.
        settings: The schedule and the optimiser's settings.
        objective: `objective(output, batch)`, by default `xforced.train.batch.loss`.
        device: The CPU by default.
        checkpoint: A file to save to as training goes, and to resume from if it exists.
        data_id: Names the data, so that a checkpoint made on other data is refused.
        progress_bar: Whether to show one.

    Returns:
        The run's history and timings.
    """
    if objective is None:
        objective = loss
    target = require_device(device)
    rank, world = rank_and_world()
    identity = settings.identity()
    identity |= {"data": data_id, "network": repr(getattr(network, "config", None)), "processes": str(world)}
    network.to(target).requires_grad_(True)
    state = State(network, _optimizer(network, settings, target), settings.ema, identity)
    path = Path(checkpoint) if checkpoint else None
    if path and path.exists():
        state.restore(path)
    progress = state.progress
    started, saved_at = time.monotonic() - progress.seconds, progress.seconds
    stepper = _Stepper(state, sampler, objective, settings, target)
    bar = tqdm(
        total=100,
        initial=min(100, 100 * settings.fraction_done(progress)),
        bar_format="Training {l_bar}{bar}| {elapsed}<{remaining}{postfix}",
        disable=not progress_bar or rank > 0,
        mininterval=1,
    )
    with bar, torch.random.fork_rng(devices=[target] if target.type == "cuda" else []):
        if not progress.history:
            _validate(state, validate, target)
        while not settings.is_finished(progress):
            stepper.advance()
            # Every process must see one clock, or they would disagree on the rate and on when to stop.
            progress.seconds = _from_first_process(time.monotonic() - started, target)
            rounds = math.floor(settings.fraction_done(progress) * settings.validations + 1e-9)
            if rounds > progress.rounds or settings.is_finished(progress):
                progress.rounds = rounds
                _validate(state, validate, target)
                bar.set_postfix({key: progress.history[-1][key] for key in ("step", "loss", "validation")})
            is_due = progress.seconds - saved_at >= settings.checkpoint_seconds
            if path and rank == 0 and (is_due or settings.is_finished(progress)):
                state.save(path)
                saved_at = progress.seconds
            bar.update(min(100, 100 * settings.fraction_done(progress)) - bar.n)
    network.load_state_dict(state.best.state_dict())
    network.eval().zero_grad()
    return progress


class _Stepper:
    """Takes optimiser steps, several at a time on a GPU so that it rarely waits for the device."""

    def __init__(
        self, state: State, sampler: Sampler, objective: Objective, settings: Settings, device: torch.device
    ) -> None:
        self.state, self.sampler, self.objective = state, sampler, objective
        self.settings, self.device = settings, device
        self.rank, self.world = rank_and_world()
        self.module = state.network.train()
        if self.world > 1:
            self.module = nn.parallel.DistributedDataParallel(self.module, find_unused_parameters=True)
        on_gpu = device.type == "cuda"
        self.use_bfloat16 = settings.mixed_precision and on_gpu and torch.cuda.is_bf16_supported(False)
        self.stride = GPU_STEPS_BETWEEN_SYNCS if on_gpu else 1

    def advance(self) -> None:
        progress, started = self.state.progress, time.monotonic()
        count = min(self.stride, (self.settings.steps or math.inf) - progress.step)
        total = torch.stack([self._step() for _ in range(int(count))]).sum()
        if self.world > 1:
            distributed.all_reduce(total)
        if not total.isfinite():
            raise InputError(
                f"The loss or its gradient stopped being finite by step {progress.step}. Lower "
                "learning_rate, and check the data for fill values or other extremes."
            )
        progress.loss_sum += total.item() / self.world
        progress.step_seconds += time.monotonic() - started

    def _step(self) -> Tensor:
        settings, progress, optimizer = self.settings, self.state.progress, self.state.optimizer
        optimizer.zero_grad()
        first = (progress.step * self.world + self.rank) * settings.draws_per_step
        loss = torch.stack([self._backward(first + k) for k in range(settings.draws_per_step)]).sum()
        norm = nn.utils.clip_grad_norm_(self.module.parameters(), settings.max_gradient_norm or math.inf)
        for group in optimizer.param_groups:
            group["lr"] = settings.rate(progress)
        optimizer.step()
        self.state.average.update_parameters(self.state.network)
        progress.step += 1
        return torch.where(norm.isfinite(), loss, torch.nan)

    def _backward(self, draw: int) -> Tensor:
        progress = self.state.progress
        torch.manual_seed(hash((self.settings.seed, draw)))
        started = time.monotonic()
        batch = self.sampler(draw, self.device)
        progress.loader_seconds += time.monotonic() - started
        progress.samples += len(batch.record) * self.world
        with torch.autocast(self.device.type, torch.bfloat16, enabled=self.use_bfloat16):
            output = self.module(batch.record, batch.years)
        loss = self.objective(output, batch) / self.settings.draws_per_step
        loss.backward()
        return loss.detach().float()


def _optimizer(network: nn.Module, settings: Settings, device: torch.device) -> torch.optim.Optimizer:
    groups = [
        {"params": [p for p in network.parameters() if p.ndim > 1], "weight_decay": settings.weight_decay},
        {"params": [p for p in network.parameters() if p.ndim <= 1], "weight_decay": 0.0},
    ]
    return torch.optim.AdamW(groups, settings.learning_rate, fused=device.type == "cuda")


def _validate(state: State, validate: Callable[[Any], float] | None, device: torch.device) -> None:
    progress = state.progress
    average = state.average.module
    error = None
    if validate:
        with torch.no_grad():
            error = _from_first_process(validate(average) if rank_and_world()[0] == 0 else 0.0, device)
        if not math.isfinite(error):
            raise InputError(f"The validation error is {error} at step {progress.step}. Check those data.")
    if error is None or all(error < row["validation"] for row in progress.history):
        state.best.load_state_dict(average.state_dict())
        progress.best_step = progress.step
    loss = progress.loss_sum / (progress.step - progress.history[-1]["step"]) if progress.history else None
    progress.history.append(
        {"step": progress.step, "minutes": progress.seconds / 60, "loss": loss, "validation": error}
    )
    progress.loss_sum = 0.0


def _from_first_process(value: float, device: torch.device) -> float:
    if rank_and_world()[1] == 1:
        return float(value)
    shared = torch.tensor(float(value), dtype=torch.float64, device=device)
    distributed.broadcast(shared, 0)
    return shared.item()
