"""What the training models' forced responses have in common, and how they differ."""

from typing import NamedTuple

import numpy as np

from recipes.sources import GRID, Sources, on_grid
from recipes.surrogates.regional import (
    HISTORY,
    SHARED_PENALTY,
    STRONG_SCENARIOS,
    YEARS,
    Regional,
    smooth,
    volcanic_series,
)
from recipes.surrogates.spatial import kriging, region_means, sea_surface_modes
from xforced.methods.numerics.regression import regress

SHARED_MODES = 10
SEA_SURFACE_WEIGHT = 0.55


class Forced(NamedTuple):
    """Maps are in K per K of global warming, and flat."""

    pattern: np.ndarray
    """The multi-model mean under strong greenhouse forcing."""
    deviations: np.ndarray
    """Each model's departure from it."""
    differences: np.ndarray
    """Differences between one model's patterns in two experiments, each of unit size."""
    volcanic: np.ndarray
    """The map for each of `volcanic_series`."""
    warming: np.ndarray
    """The multi-model mean's human-caused global warming, (scenario, year)."""
    shared_series: np.ndarray
    """With `shared_maps`, the multi-model change that `pattern` misses, (scenario, year, mode)."""
    shared_maps: np.ndarray


def with_shifted(maps: np.ndarray) -> np.ndarray:
    """Add copies moved by a cell or two, so that the network cannot learn a few dozen maps by heart."""
    maps = maps.reshape(-1, *GRID.shape)
    rows = np.arange(GRID.shape[0])
    moved = [np.roll(maps, step, 2) for step in (-2, -1, 1, 2)]
    moved += [maps[:, (rows + step).clip(0, rows[-1])] for step in (-1, 1)]
    return np.vstack([maps] * 8 + moved).reshape(-1, GRID.size)


def sea_surface_correction(field: np.ndarray, seas: list[np.ndarray], examples: np.ndarray) -> np.ndarray:
    """What the sea surface ensembles add to a multi-model mean (year, cell) of a dozen ocean regions."""
    observe = (sea_surface_modes(seas) * GRID.area).T
    found, expected = np.mean([members.mean(0) for members in seas], 0) @ observe, field[:HISTORY] @ observe
    found, expected = (smooth(modes - modes.mean(0), SHARED_PENALTY) for modes in (found, expected))
    misfit = found - expected * (found * expected).sum() / (expected**2).sum()
    # Of the part that follows global warming, some is the difference between the sea and the air above it.
    misfit -= 0.4 * regress(misfit, expected[:, :1]).fitted
    correction = SEA_SURFACE_WEIGHT * misfit @ kriging(examples, observe, 2000, 0.05)
    return np.pad(correction, ((0, len(YEARS) - HISTORY), (0, 0)), mode="edge")


def forced_pieces(
    sources: Sources, regional: Regional, seas: list[np.ndarray], damping: np.ndarray
) -> Forced:
    data = sources.by_model("warming_patterns.nc")
    maps, models, experiments = on_grid(data).clip(-3, 7), data.model.values, data.experiment.values
    is_strong = np.isin(experiments, STRONG_SCENARIOS)
    strong = {model: maps[is_strong & (models == model)].mean(0) for model in np.unique(models[is_strong])}
    pattern = np.mean(list(strong.values()), 0)
    deviations = np.array(list(strong.values())) - pattern

    changes = maps - np.array([strong.get(model, pattern) for model in models])
    typical = {name: changes[experiments == name].mean(0) for name in ("historical", "ssp126", "ssp245")}
    differences = np.concatenate([changes[experiments == name] - mean for name, mean in typical.items()])
    differences = differences / np.sqrt(differences**2 @ GRID.area)[:, None]

    observe = region_means(sources.folder)
    examples = np.vstack([deviations, 0.2 * differences, 4 * np.array(list(typical.values()))])
    spread = kriging(examples.astype(np.float32), observe, 3000, 0.03)
    # Models known by their regional means alone borrow the finer detail of the others.
    detail = deviations - deviations @ observe @ spread
    regional_deviations = (regional.slopes - regional.slopes.mean(0))[:, :-1] @ spread
    regional_deviations += detail[np.arange(len(regional_deviations)) % len(detail)]

    sizes = regional.volcanic[:, -1:]
    volcanic = sizes * pattern + (regional.volcanic[:, :-1] - sizes * (pattern @ observe)) @ spread
    volcanic = np.vstack([volcanic[:1] / sizes[0], volcanic[1:] - sizes[1:] * pattern])

    root_area = np.sqrt(GRID.area)
    shared = regional.shared[..., :-1] @ spread
    mean = regional.warming[0, :, None] * pattern + volcanic_series() @ volcanic + shared[0]
    shared += sea_surface_correction(mean * damping, seas, examples)
    shared -= (shared @ GRID.area)[..., None]
    modes = np.linalg.svd((shared[:, ::5] * root_area).reshape(-1, GRID.size), full_matrices=False)[2]
    modes = modes[:SHARED_MODES]
    return Forced(
        pattern,
        with_shifted(np.vstack([deviations, regional_deviations])),
        with_shifted(differences),
        volcanic,
        regional.warming,
        (shared * root_area) @ modes.T,
        modes / root_area,
    )
