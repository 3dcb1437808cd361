"""What one training step sees, the gaps that are cut in it, and its loss."""

import math
from typing import NamedTuple, Protocol

import torch
from torch import Tensor

from xforced.networks.basis_unet.layers import TINY, cell_area

STDERR_WEIGHT = 0.2


class Batch(NamedTuple):
    """Records and their targets, each (sample, year, lat, lon) with NaN in gaps.

    Attributes:
        record: Anomalies of one member.
        target: The forced response, or an estimate whose noise is independent of the record's.
        target_variance: The variance of that noise, (sample, 1, lat, lon); zero for an exact target.
        years: The year of each step, (sample, year).
        weight: Each sample's weight in the loss.
    """

    record: Tensor
    target: Tensor
    target_variance: Tensor
    years: Tensor
    weight: Tensor

    def to(self, device: torch.device | str) -> Batch:
        return Batch(*(tensor.to(device, non_blocking=True) for tensor in self))


def smooth_fields(count: int, rows: int, wavenumber: float, generator: torch.Generator) -> Tensor:
    """Random fields (count, rows, 2 * rows) of unit variance, smooth on the sphere at that wavenumber."""
    device, waves = generator.device, 48
    lat = ((torch.arange(rows, device=device) + 0.5) * math.pi / rows - math.pi / 2)[:, None]
    lon = torch.arange(2 * rows, device=device) * math.pi / rows
    points = torch.stack([lat.cos() * lon.cos(), lat.cos() * lon.sin(), 1.5 * lat.sin().expand(-1, 2 * rows)])
    directions = wavenumber * torch.randn(waves, 3, generator=generator, device=device)
    phase = directions @ points.flatten(1)
    amplitudes = torch.randn(count, 2 * waves, generator=generator, device=device) / math.sqrt(waves)
    return (amplitudes @ torch.cat([phase.cos(), phase.sin()])).unflatten(1, (rows, -1))


def hide(record: Tensor, generator: torch.Generator) -> Tensor:
    """Give about a third of the records (sample, year, lat, lon) gaps, as NaN. None is left empty."""
    count, length, rows, columns = record.shape
    device = generator.device

    def uniform(low: float = 0, high: float = 1, shape: tuple[int, int, int] = (1, 1, 1)) -> Tensor:
        return low + (high - low) * torch.rand(count, *shape, generator=generator, device=device)

    def field(wavenumber: float) -> Tensor:
        return smooth_fields(count, rows, wavenumber, generator)[:, None]

    time = torch.linspace(0, 1, length, device=device)[:, None, None]
    lat = ((torch.arange(rows, device=device) + 0.5) * 180 / rows - 90)[:, None]
    poleward = torch.where(uniform() < 0.7, lat.abs(), -lat)

    # A station network spreads toward remote places, and thins out in some years.
    remoteness = field(3) + 0.5 * field(9) + uniform(0, 3) * (poleward / 60) ** 3
    reach = uniform(-1.2, 2) + uniform(0, 4) * time + uniform(0, 0.4) * uniform(-1, 1, (length, 1, 1))
    flicker = uniform(0, 1) * uniform(-1, 1, (length, rows, columns))
    growing = (uniform() < 0.15) & (remoteness + flicker > reach)

    when = torch.where(uniform() < 0.85, time, 1 - time)
    late_poles = (uniform() < 0.08) & (poleward > uniform(40, 70)) & (when < uniform(0.2, 0.75))
    no_poles = (uniform() < 0.04) & (poleward > uniform(55, 80))
    holes = (uniform() < 0.04) & (field(5) > uniform(0, 1.5))
    scattered = (uniform() < 0.03) & (uniform(0, 1, (length, rows, columns)) < 0.95 * uniform() ** 2)
    stations = (uniform() < 0.02) & (uniform(0, 1, (1, rows, columns)) < uniform(0.2, 0.9))
    odd_years = (uniform() < 0.05) & (uniform(0, 1, (length, 1, 1)) < uniform(0, 0.25))
    long_break = (uniform() < 0.04) & ((time - uniform(0.15, 0.85)).abs() < uniform(0, 0.13))

    hidden = (growing | late_poles | no_poles | holes | scattered | stations | odd_years | long_break).to(
        record.device
    )
    present = record.isfinite()
    enough_left = (present & ~hidden).sum((1, 2, 3), keepdim=True) > 0.08 * present.sum(
        (1, 2, 3), keepdim=True
    )
    return record.masked_fill(hidden & enough_left, torch.nan)


class Output(Protocol):
    @property
    def forced(self) -> Tensor: ...

    @property
    def stderr(self) -> Tensor: ...


def loss(output: Output, batch: Batch) -> Tensor:
    """Area-weighted loss over the cells and years that both the record and the target have."""
    length, rows = batch.record.shape[1:3]
    internal = batch.record - batch.target
    present = internal.isfinite()
    count = present.sum(1, keepdim=True).clamp_min(1)
    weight = present * cell_area(rows).to(present.device, non_blocking=True)
    weight = weight / weight.sum((1, 2, 3), keepdim=True).clamp_min(TINY)

    def squared_anomaly(values: Tensor) -> Tensor:
        values = torch.where(present, values, 0)
        return (values - values.sum(1, keepdim=True) / count).square()

    def mean(values: Tensor) -> Tensor:
        return (values * weight).sum((1, 2, 3))

    error = squared_anomaly(output.forced - batch.target)
    target_variance = batch.target_variance.nan_to_num()
    mean_error, noise = mean(error), mean(target_variance)
    # Dividing by the error to expect makes easy and hard records count alike. A noisy target hides that
    # error, so the error of a regression on one series stands in for it.
    one_series = mean(squared_anomaly(internal)) / length + TINY**2
    expected = torch.where(noise > 0, one_series, mean_error.detach() + 0.4 * one_series)
    accuracy = (mean_error - noise) / expected

    variance = output.stderr.square() + target_variance + 1e-3 * one_series[:, None, None, None]
    likelihood = mean(error.detach() / variance + (variance / one_series[:, None, None, None]).log())
    return ((accuracy + STDERR_WEIGHT * likelihood) * batch.weight).sum() / batch.weight.sum()
