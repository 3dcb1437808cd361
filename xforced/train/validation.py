"""Choose the data that training never fits, score the network and the baselines on them, and report."""

import copy
import math
import sys
import warnings
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from xforced import methods
from xforced.errors import InputError
from xforced.fields import Grid
from xforced.networks.basis_unet.layers import cell_area
from xforced.networks.model import Model
from xforced.train.batch import Batch
from xforced.train.cache import Layout, Prepared
from xforced.train.loop import Sampler
from xforced.train.pairs import Example, assemble

HELD_OUT_MODEL_SHARE = 0.15
MIN_MODELS_TO_HOLD_OUT = 3
HELD_OUT_BLOCK_YEARS, HELD_OUT_EVERY = 4, 4
RECORDS_PER_VALIDATION = 12
SCORED_MEMBERS = 10
MAX_YEARS = 500
POOLED = "all"
BASELINES = ("global_mean", "lfca", "lim", "lowpass", "polynomial")

type Estimator = Callable[[Batch, Example], Tensor]


@dataclass(frozen=True)
class DataSplit:
    """What trains and what validates. With `by_year`, the same ensembles do both, in different years."""

    training: list[Prepared]
    validation: list[Prepared]
    by_year: bool = False

    def validates(self, years: np.ndarray) -> np.ndarray:
        """Which of a training ensemble's years must not be fitted."""
        return _is_held_out(years)[:, 0, 0] & self.by_year

    def guard(self, sampler: Sampler) -> Sampler:
        """The sampler, with no target in the years that validate."""

        def guarded(draw: int, device: torch.device) -> Batch:
            batch = sampler(draw, device)
            return batch._replace(target=batch.target.masked_fill(_is_held_out(batch.years), torch.nan))

        return guarded if self.by_year else sampler


def split(ensembles: list[Prepared], given: list[Prepared], hold_out: Sequence[str], seed: int) -> DataSplit:
    """Validate on the given ensembles and named models; else on some whole models; else on some years."""
    if not given and not hold_out:
        _merge_models_that_share_runs(ensembles)
        models = sorted({ensemble.model for ensemble in ensembles})
        if len(models) < MIN_MODELS_TO_HOLD_OUT:
            return DataSplit(ensembles, ensembles, by_year=True)
        count = math.ceil(HELD_OUT_MODEL_SHARE * len(models))
        hold_out = np.random.default_rng(seed).choice(models, count, replace=False).tolist()
    training = [ensemble for ensemble in ensembles if ensemble.model not in hold_out]
    validation = given + [ensemble for ensemble in ensembles if ensemble.model in hold_out]
    for held in validation:
        if copies := [ensemble.name for ensemble in training if held.shares_years_with(ensemble)]:
            raise InputError(
                f"The validation ensemble {held.name} has the same runs as {copies[0]}, which is trained on, "
                "so its score would be too good. Take them out of one of the two."
            )
    return DataSplit(training, validation)


def _merge_models_that_share_runs(ensembles: list[Prepared]) -> None:
    for index, ensemble in enumerate(ensembles):
        for earlier in ensembles[:index]:
            if earlier.model != ensemble.model and ensemble.shares_years_with(earlier):
                for same in [other for other in ensembles if other.model == ensemble.model]:
                    same.model = earlier.model


def _is_held_out(years: Any) -> Any:
    return (years // HELD_OUT_BLOCK_YEARS % HELD_OUT_EVERY == 1)[..., None, None]


class Validation:
    """Sets estimates from single members against the mean of the other members, on the network's grid."""

    def __init__(self, data: DataSplit, layout: Layout, scale: float, device: torch.device, margin: int = 0):
        """`margin` is the number of years at each end that the network does not return."""
        self.data, self.layout, self.scale, self.device, self.margin = data, layout, scale, device, margin
        per_model = Counter(ensemble.model for ensemble in data.validation)
        self.weights = np.array([1 / per_model[e.model] for e in data.validation]) / len(per_model)

    def __call__(self, network: Any) -> float:
        """The root-mean-square difference in the data's units, with models weighted equally."""
        members = math.ceil(RECORDS_PER_VALIDATION / len(self.weights))
        return math.sqrt(self.weights @ self._by_ensemble(network_estimator(network), members)[:, 0])

    def regression_share(self, network: Any) -> float:
        """The regression baseline's share of its best blend with the network, rounded up to a tenth."""
        alone, half, regression = (
            self.weights
            @ self._by_ensemble(self._blend(network_estimator(network), share), SCORED_MEMBERS)[:, 0]
            for share in (0, 0.5, 1)
        )
        # The error is a parabola in the share, so no share between the best and 1 is worse than the baseline.
        curvature = max(2 * (alone + regression) - 4 * half, 1e-9 * regression)
        return min(max(math.ceil(10 * (0.5 + (alone - regression) / (2 * curvature))), 0), 10) / 10

    def scores(
        self, learned: Estimator, regression_share: float = 0.0, start: Model | None = None
    ) -> list[dict[str, Any]]:
        """A row for each method on each ensemble, and on all of them pooled. `start` was fine-tuned."""
        estimators = {"model": self._blend(learned, regression_share)}
        if start is not None:
            estimators["start"] = self._blend(
                network_estimator(copy.deepcopy(start.network).to(self.device)), start.regression_share
            )
        estimators |= {name: self._baseline(name) for name in BASELINES}
        estimators["no_change"] = lambda batch, _: torch.zeros_like(batch.record)
        rows = []
        for method, estimator in estimators.items():
            squares = self._by_ensemble(estimator, SCORED_MEMBERS)
            names = [ensemble.name for ensemble in self.data.validation]
            for name, (difference, noise, internal) in zip(
                [*names, POOLED], [*squares, self.weights @ squares], strict=True
            ):
                # With few members, chance can put the error below zero. It is then too small to measure.
                error = difference - noise
                rows.append(
                    {
                        "ensemble": name,
                        "estimator": method,
                        "rms_difference": math.sqrt(difference),
                        "rmse": math.sqrt(max(error, 0)),
                        "n_eq": internal / error if error > 0 else None,
                    }
                )
        return rows

    def _blend(self, learned: Estimator, share: float) -> Estimator:
        plain = self._baseline("global_mean")
        if share in (0, 1):
            return plain if share else learned
        return lambda *record: learned(*record).lerp(plain(*record), share)

    def _by_ensemble(self, estimator: Estimator, members: int) -> np.ndarray:
        return np.array([self._squares(estimator, ensemble, members) for ensemble in self.data.validation])

    def _baseline(self, method: str) -> Estimator:
        def estimate(batch: Batch, _: Example) -> Tensor:
            grid, years = Grid.regular(self.layout.degrees), batch.years[0].cpu().numpy()
            record = (batch.record - batch.record.nanmean(1, keepdim=True)).flatten(2).cpu().numpy()
            forced = methods.build(method, methods.Setting(years, grid, self.layout.quantity))(
                record * self.scale
            ).forced
            return torch.from_numpy(forced / self.scale).view_as(batch.record).to(self.device)

        return estimate

    @torch.no_grad()
    def _squares(self, estimator: Estimator, ensemble: Prepared, members: int) -> np.ndarray:
        """Mean squares of the estimate less the target, the target's noise, and internal variability."""
        sums = torch.zeros(4, dtype=torch.float64, device=self.device)
        variance = torch.from_numpy(ensemble.variance).to(self.device) / self.scale**2
        area = cell_area(len(variance)).to(self.device)
        for member, (first, stop) in list(ensemble.spans.items())[:members]:
            example = Example(ensemble, member, slice(first, min(stop, first + MAX_YEARS)))
            batch = assemble([example], self.scale, self.device)
            length = batch.record.shape[1] - 2 * self.margin
            forced, record, target, years = (
                part.narrow(1, (part.shape[1] - length) // 2, length)
                for part in (estimator(batch, example), batch.record, batch.target, batch.years)
            )
            missed, spread = (
                (gap - gap.nanmean(1, keepdim=True)).square() for gap in (forced - target, record - target)
            )
            noise = spread * (batch.target_variance / (batch.target_variance + variance)).nan_to_num()
            weight = area * spread.isfinite() * (_is_held_out(years) if self.data.by_year else 1)
            parts = torch.stack([missed, noise, spread - noise, torch.ones_like(spread)])
            sums += torch.where(weight > 0, parts * weight, 0).sum((1, 2, 3, 4))
        return (sums[:3] / sums[3]).cpu().numpy() * self.scale**2


def network_estimator(network: Any) -> Estimator:
    return lambda batch, _: network(batch.record, batch.years).forced


def announce(data: DataSplit, checkpoint: Path) -> None:
    members = sum(len(ensemble.origins) for ensemble in data.training)
    lines = [f"Training on {members} members of {len({e.model for e in data.training})} model(s)."]
    if checkpoint.exists():
        lines.append(f"Resuming from {checkpoint}.")
    elif any(checkpoint.parent.glob("checkpoint-*")):
        lines.append(f"Starting afresh: the checkpoints in {checkpoint.parent} have other data or settings.")
    print(*lines, file=sys.stderr)


def describe_validation(data: DataSplit) -> str:
    if data.by_year:
        return "held-out years of the training ensembles (expect less on other models)"
    if {e.model for e in data.training} & {e.model for e in data.validation}:
        return "held-out runs of models that were trained on (expect less on other models)"
    return "held-out models"


def pooled(scores: list[dict[str, Any]], estimator: str) -> dict[str, Any]:
    return next(row for row in scores if (row["ensemble"], row["estimator"]) == (POOLED, estimator))


def conclude(model: Model, verbose: bool) -> None:
    """Print the scores, and warn if the model is not worth using."""
    scores, validated_on = model.provenance["scores"], model.provenance["validated_on"]
    if verbose:
        order = {dim: list(dict.fromkeys(row[dim] for row in scores)) for dim in ("ensemble", "estimator")}
        table = model.scores.n_eq.sel(order).to_pandas().rename_axis(index=None, columns=None)
        print(f"Equivalent members on the {model.network.degrees}-degree grid, from {validated_on}:")
        print(table.to_string(float_format="{:.1f}".format, na_rep="unresolved"))
        if model.regression_share:
            print(f"The model takes {model.regression_share:.0%} of its estimate from global_mean.")
        if table.isna().any(axis=None):
            print("unresolved: the error is too small to measure with so few members.")
    is_worse = pooled(scores, "model")["rms_difference"] > pooled(scores, "global_mean")["rms_difference"]
    if is_worse or model.regression_share > 0.5:
        remedy = f", so the model takes {model.regression_share:.0%} of its estimate from that method"
        warnings.warn(
            "The network does not beat method='global_mean' on the validation data"
            f"{remedy if model.regression_share else ''}. Train for longer or on more ensembles.",
            stacklevel=3,
        )
