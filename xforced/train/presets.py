"""How each architecture learns from prepared ensembles. `fit` does all that they share."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from types import MappingProxyType
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from xforced.fields import Grid
from xforced.fields.values.quantity import SURFACE_TEMPERATURE
from xforced.networks.basis_unet.layers import cell_area
from xforced.networks.model import Model
from xforced.networks.paper import PERIOD, REFERENCE_PERIOD, PaperOutput, PaperUNet
from xforced.train import patterns
from xforced.train.batch import Batch, loss
from xforced.train.cache import Layout, Prepared
from xforced.train.checkpoint import rank_and_world
from xforced.train.loop import Sampler, Settings, train
from xforced.train.pairs import OrderedPairs, Pairs
from xforced.train.validation import DataSplit, Validation, network_estimator, pooled

PAPER_EPOCHS, PAPER_BATCH_SIZE = 32, 8
# A small validation ensemble can make the error look like none at all.
MAX_CREDITED_MEMBERS = 50
# Plain Adam at a constant rate.
PAPER_SETTINGS: dict[str, Any] = {
    "warmup": 0,
    "final_rate": 1,
    "weight_decay": 0,
    "max_gradient_norm": None,
    "ema": 0,
    "validations": PAPER_EPOCHS,
}
STEPS, PATIENCE = 2000, 8
FEW_MODELS = 3
# Every variable is scaled to vary about as much as annual surface temperature does in K.
INTERNAL_SPREAD = 0.5


def area_weighted_rmse(output: PaperOutput, batch: Batch) -> Tensor:
    """The mean of each record's RMSE, over the years that the network returns and the target has."""
    length, rows = output.forced.shape[1:3]
    lost = (batch.target.shape[1] - length) // 2
    target = batch.target[:, lost : lost + length]
    weight = target.isfinite() * cell_area(rows).to(target.device)
    squares = (weight * (output.forced - target.nan_to_num()).square()).sum((1, 2, 3))
    rmse = (squares / weight.sum((1, 2, 3)).clamp_min(1e-12) + 1e-12).sqrt()
    return (rmse * batch.weight).sum() / batch.weight.sum()


def store_error(network: PaperUNet, validation: Sequence[Prepared], scale: float, n_eq: float | None) -> None:
    """Give the network its standard error: the internal spread over the root of its measured worth."""
    variance = torch.from_numpy(np.stack([ensemble.variance for ensemble in validation])).nanmean(0)
    variance = variance.nan_to_num(variance.nanmean().item())
    network.stderr.copy_((variance / min(n_eq or math.inf, MAX_CREDITED_MEMBERS)).sqrt() / scale)


@dataclass(frozen=True)
class TrainingJob:
    """What a preset is given. `settings` holds those of the loop that the user chose."""

    data: DataSplit
    layout: Layout
    parent: Model | None
    batch_size: int
    settings: dict[str, Any]
    device: torch.device
    checkpoint: Path
    verbose: bool
    sampler: Callable[[Sampler], Sampler] | None = None


class Learned(NamedTuple):
    """What a model holds besides its network."""

    scale: float
    provenance: dict[str, Any]
    regression_share: float = 0.0


class Preset:
    """The default network: noise-to-noise pairs, and a blend with the regression if that helps."""

    config: Mapping[str, Any] = MappingProxyType({"guarded": True})
    objective = staticmethod(loss)
    can_follow_clock = True

    def batch_size(self, device: torch.device) -> int:
        return 2 if device.type == "cpu" else 16

    def periods(self, network: Any) -> tuple[Any, ...]:
        """The years that it reads, and those of its baseline, if it is bound to any."""
        return ()

    def learn(self, network: Any, job: TrainingJob) -> Learned:
        """Train the network in place."""
        scale = self._scale(job)
        sampler, settings = self._schedule(job, scale)
        margin = getattr(network, "years_lost_at_each_end", 0)
        validate = Validation(job.data, job.layout, scale, job.device, margin)
        progress = train(
            network,
            job.data.guard(job.sampler(sampler) if job.sampler else sampler),
            validate,
            settings,
            objective=self.objective,
            device=job.device,
            checkpoint=job.checkpoint,
            progress_bar=job.verbose,
        )
        share = self._regression_share(network, job, validate)
        sizes = {"batch_size": str(job.batch_size), "processes": str(rank_and_world()[1])}
        provenance = {
            "settings": settings.identity() | sizes,
            "best_step": progress.best_step,
            "history": [
                {key: row[key] for key in ("step", "loss", "validation")} for row in progress.history
            ],
            "scores": validate.scores(network_estimator(network), share, job.parent),
        }
        return Learned(scale, provenance, share)

    def _scale(self, job: TrainingJob) -> float:
        if job.parent and job.parent.quantity == job.layout.quantity.name:
            return job.parent.scale
        area = Grid.regular(job.layout.degrees).area
        variances = (np.ma.masked_invalid(ensemble.variance.ravel()) for ensemble in job.data.training)
        return math.sqrt(np.mean([np.ma.average(each, weights=area) for each in variances])) / INTERNAL_SPREAD

    def _schedule(self, job: TrainingJob, scale: float) -> tuple[Sampler, Settings]:
        given, training = job.settings, job.data.training
        defaults: dict[str, Any] = {"patience": PATIENCE, "steps": STEPS}
        if "max_minutes" in given and "steps" not in given:
            # Twenty validations would eat up a short run.
            defaults |= {"steps": None, "validations": min(20, 4 + round(3 * given["max_minutes"]))}
        # The fewer the models, the less their geography should be trusted. A parent's is worth keeping.
        turned_share = 0 if job.parent else 1 / (1 + len({ensemble.model for ensemble in training}))
        return Pairs(training, scale, job.batch_size, given["seed"], turned_share), Settings(
            **defaults | given
        )

    def _regression_share(self, network: Any, job: TrainingJob, validate: Validation) -> float:
        """A network that has seen only a model or two errs on others in ways that validation cannot show."""
        least = 0.5 if len({ensemble.model for ensemble in job.data.training}) < FEW_MODELS else 0.0
        return max(job.parent.regression_share if job.parent else least, validate.regression_share(network))


class PaperPreset(Preset):
    """The network and training of Bône et al. (2024)."""

    config = MappingProxyType({"period": PERIOD, "reference_period": REFERENCE_PERIOD})
    objective = staticmethod(area_weighted_rmse)  # type: ignore[assignment]
    can_follow_clock = False

    def batch_size(self, device: torch.device) -> int:
        return PAPER_BATCH_SIZE

    def periods(self, network: Any) -> tuple[Any, ...]:
        return network.config["period"], network.config["reference_period"]

    def learn(self, network: Any, job: TrainingJob) -> Learned:
        learned = super().learn(network, job)
        n_eq = pooled(learned.provenance["scores"], "model")["n_eq"]
        store_error(network, job.data.validation, learned.scale, n_eq)
        return learned

    def _scale(self, job: TrainingJob) -> float:
        is_inherited = job.parent and job.parent.quantity == job.layout.quantity.name
        is_temperature = job.layout.quantity.name == SURFACE_TEMPERATURE
        return 1.0 if is_temperature and not is_inherited else super()._scale(job)

    def _schedule(self, job: TrainingJob, scale: float) -> tuple[Sampler, Settings]:
        pairs = OrderedPairs(job.data.training, scale, job.settings["seed"])
        defaults: dict[str, Any] = {
            "steps": math.ceil(PAPER_EPOCHS * len(pairs.pairs) / (job.batch_size * rank_and_world()[1])),
            "draws_per_step": job.batch_size,
        }
        return pairs, Settings(**PAPER_SETTINGS | defaults | job.settings)

    def _regression_share(self, network: Any, job: TrainingJob, validate: Validation) -> float:
        return 0.0


class PatternPreset(Preset):
    """The pattern of method="driven", which has a closed form."""

    config: Mapping[str, Any] = MappingProxyType({})

    def learn(self, network: Any, job: TrainingJob) -> Learned:
        patterns.learn_from_ensembles(network, job.data)
        estimator = patterns.pattern_estimator(Model(network, "pattern", *job.layout.quantity), job.layout)
        scores = Validation(job.data, job.layout, 1.0, job.device).scores(estimator)
        return Learned(1.0, {"scores": scores})


PRESETS = {"unet": Preset(), "paper": PaperPreset(), "pattern": PatternPreset()}
