"""Learn the pattern that method="driven" leans on, from several models' change per degree of warming."""

from collections.abc import Sequence

import numpy as np
import torch

from xforced.errors import InputError
from xforced.fields import Grid, Quantity
from xforced.fields.values.quantity import SURFACE_TEMPERATURE
from xforced.methods.driven.estimator import Driven
from xforced.methods.driven.series import LEAST_WARMING
from xforced.methods.numerics.gaps import area_mean
from xforced.methods.numerics.regression import mean_present, regress
from xforced.networks import registry
from xforced.networks.model import Model
from xforced.networks.pattern import Pattern
from xforced.train.batch import Batch
from xforced.train.cache import Layout, Prepared
from xforced.train.pairs import Example
from xforced.train.validation import DataSplit, Estimator

# With few models their spread is unknown, and a new one is taken to differ by about the pattern's own size.
ASSUMED_MODELS = 1.0


def learn_pattern(
    network: Pattern,
    slopes: np.ndarray,
    models: Sequence[str],
    spread: np.ndarray,
    noise: np.ndarray | None = None,
) -> None:
    """Fill a `Pattern` in place. Each model counts once, however many maps it has.

    Args:
        network: What to fill.
        slopes: Maps (map, cell) of change per K on its grid, with NaN in gaps.
        models: The climate model behind each map.
        spread: Each cell's usual standard deviation from year to year.
        noise: Samples (k, cell) whose squares sum to the error variance of the maps' mean, if it matters.
    """
    _, model, maps = np.unique(models, return_inverse=True, return_counts=True)
    share = (1 / maps[model])[:, None] * np.isfinite(slopes)
    share /= share.sum(axis=0).clip(1e-9)
    mean = (share * np.nan_to_num(slopes)).sum(axis=0)
    known = len(maps) / (len(maps) + ASSUMED_MODELS)
    # Where no model has data, any change is as likely as the largest elsewhere.
    unknown = np.where(share.any(axis=0), (1 - known) * abs(mean), abs(mean).max())
    departures = np.nan_to_num(slopes - mean) * np.sqrt(share / known)
    waves = _waves(Grid.regular(network.degrees))
    departures = np.vstack([departures, unknown * waves, *([] if noise is None else [np.nan_to_num(noise)])])

    weighted = departures * np.sqrt(Grid.regular(network.degrees).area)
    mixes = np.linalg.eigh(weighted @ weighted.T)[1][:, ::-1][:, : len(network.maps) - 1]
    modes = mixes.T @ departures
    # What the leading modes leave out is made up cell by cell.
    modes *= np.sqrt((departures**2).sum(axis=0) / (modes**2).sum(axis=0).clip(1e-30))
    network.maps.flatten(1)[: 1 + len(modes)] = torch.from_numpy(np.vstack([mean, modes]))
    network.spread.flatten()[:] = torch.from_numpy(np.nan_to_num(spread))


def _waves(grid: Grid) -> np.ndarray:
    """Maps (k, cell) of continental and smaller scales, whose squares sum to one."""
    lat, lon = np.radians(grid.lat), np.radians(grid.lon)
    phases = np.array([number * (2 * lat + side * lon) for number in (2, 5, 12) for side in (-1, 1)])
    return np.vstack([np.cos(phases), np.sin(phases)]) / np.sqrt(len(phases))


def learn_from_ensembles(network: Pattern, data: DataSplit) -> None:
    """Regress each member on its driver's warming, in the years that do not validate."""
    slopes, errors = [], []
    for ensemble in data.training:
        assert ensemble.warming is not None
        fits = []
        for member, (first, stop) in ensemble.spans.items():
            values, warming = (
                ensemble.read(member, slice(first, stop)),
                ensemble.warming[member, first:stop, 0],
            )
            used = np.isfinite(warming) & ~data.validates(ensemble.years[first:stop])
            # The ridge keeps a run with no warming from giving a wild pattern.
            fit = regress(
                values.reshape(len(values), -1)[used], warming[used, None], LEAST_WARMING**2 * used.sum() / 10
            )
            fits.append(fit.coefficients[0])
        slopes.append(mean_present(np.array(fits)))
        errors += [(fit - slopes[-1]) / (len(fits) * len(data.training)) for fit in fits]
    spread = np.sqrt(mean_present(np.array([ensemble.variance.ravel() for ensemble in data.training])))
    learn_pattern(network, np.array(slopes), [each.model for each in data.training], spread, np.array(errors))


def attach_warming(ensemble: Prepared, driver: Prepared, degrees: float) -> None:
    """Give each member the forced and internal global mean of its driver, as `decompose` would find them."""
    area, quantity = Grid.regular(degrees).area, Quantity(SURFACE_TEMPERATURE, "K")
    ensemble.warming = np.full((*ensemble.origins.shape, 2), np.nan, np.float32)
    for member, (first, stop) in driver.spans.items():
        years, values = driver.years[first:stop], driver.read(member, slice(first, stop))
        mean = area_mean(values.reshape(len(years), -1), area).astype(np.float32)[:, None]
        mean -= mean_present(mean)
        forced = Driven(years, Grid.at(np.nan, np.nan), quantity, None).estimate(mean).forced
        shared = np.isin(years, ensemble.years)
        ensemble.warming[member, years[shared] - ensemble.years[0]] = np.hstack([forced, mean - forced])[
            shared
        ]
    for member, (first, stop) in ensemble.spans.items():
        if np.isnan(ensemble.warming[member, [first, stop - 1], 0]).any():
            raise InputError(f"The driver of {ensemble.name} lacks some of its years. Give the whole runs.")


def pattern_estimator(model: Model, layout: Layout) -> Estimator:
    """A pattern in the form that validation scores."""
    grid, reference = Grid.regular(layout.degrees), registry.resolve(model)

    def estimate(batch: Batch, example: Example) -> torch.Tensor:
        assert example.ensemble.warming is not None
        record = batch.record[0].flatten(1).cpu().numpy()
        method = Driven(example.ensemble.years[example.window], grid, layout.quantity, reference)
        found = method.estimate(
            record - mean_present(record), example.ensemble.warming[example.member, example.window]
        )
        return torch.from_numpy(found.forced).view_as(batch.record).to(batch.record.device)

    return estimate
