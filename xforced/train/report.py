"""What training tells its user."""

import sys
import warnings
from pathlib import Path
from typing import Any

from xforced.networks.model import Model
from xforced.train.validation import POOLED, DataSplit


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
