"""Score a network on real ensembles, whose members it was not shown."""

from collections import defaultdict

import numpy as np
import torch
from torch import nn

from recipes.sources import GRID, RealEnsemble
from xforced.skill import relative_error

RECENT_ERA = 1950


@torch.no_grad()
def validation_errors(network: nn.Module, ensembles: list[RealEnsemble]) -> dict[str, float]:
    """The mean of error² / σ² in each kind of ensemble. Its inverse is in equivalent members."""
    device = next(network.parameters()).device
    errors = defaultdict(list)
    for ensemble in ensembles:
        for start in sorted({ensemble.years[0], RECENT_ERA}):
            years, members = (
                ensemble.years[ensemble.years >= start],
                ensemble.members[:, ensemble.years >= start],
            )
            record = torch.tensor(members - members.mean(1, keepdims=True), device=device).unflatten(
                2, GRID.shape
            )
            forced = network(record, torch.tensor(years, device=device).expand(len(record), -1)).forced
            kind = f"{ensemble.name.split('_', 1)[1]} from {start}"
            errors[kind].append(relative_error(members, forced.flatten(2).cpu().numpy(), GRID.area))
    return {kind: float(np.mean(values)) for kind, values in errors.items()}
