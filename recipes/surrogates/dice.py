"""Random numbers and simple curves for one batch, made on the device that uses them."""

import math

import numpy as np
import torch
from torch import Tensor

from xforced.networks.basis_unet.layers import ROWS
from xforced.train.batch import smooth_fields


def tensor(values: np.ndarray, device: torch.device) -> Tensor:
    return torch.as_tensor(values, dtype=torch.complex64 if np.iscomplexobj(values) else torch.float32).to(
        device
    )


def ramp(values: Tensor, middle: float | Tensor, width: float | Tensor) -> Tensor:
    return torch.sigmoid((values - middle) / width)


def remembered(series: Tensor, years: Tensor | float) -> Tensor:
    """Each row through an exponential memory, starting from rest."""
    steps = torch.arange(series.shape[1], device=series.device)
    kernel = (-steps / years).exp() - (-(steps + 1) / years).exp()
    size = 2 * series.shape[1]
    return torch.fft.irfft(torch.fft.rfft(series, size) * torch.fft.rfft(kernel, size))[:, : series.shape[1]]


def change(series: Tensor) -> Tensor:
    return series.diff(dim=1, prepend=series[:, :1])


class Dice:
    """Each method returns one row a sample. Scalars come as a column, to broadcast along years or cells."""

    def __init__(self, count: int, generator: torch.Generator) -> None:
        self.count, self.generator, self.device = count, generator, generator.device

    def uniform(self, low: float = 0, high: float = 1, size: int = 1) -> Tensor:
        return torch.empty(self.count, size, device=self.device).uniform_(low, high, generator=self.generator)

    def normal(self, *shape: int, dtype: torch.dtype = torch.float32) -> Tensor:
        return torch.randn(
            self.count, *shape or (1,), generator=self.generator, device=self.device, dtype=dtype
        )

    def factor(self, spread: float) -> Tensor:
        return (spread * self.normal()).exp()

    def log_uniform(self, low: float, high: float) -> Tensor:
        return self.uniform(math.log(low), math.log(high)).exp()

    def chance(self, probability: float) -> Tensor:
        return self.uniform() < probability

    def index(self, options: int, *shape: int) -> Tensor:
        return torch.randint(options, (self.count, *shape), generator=self.generator, device=self.device)

    def fields(self, number: int, wavenumber: float) -> Tensor:
        """Smooth maps of unit variance, (sample, number, cell)."""
        return smooth_fields(self.count * number, ROWS, wavenumber, self.generator).view(
            self.count, number, -1
        )

    def curves(self, time: Tensor, number: int, years: float) -> Tensor:
        """Smooth series of unit variance that change over about that many years, (sample, year, number)."""
        waves = 24
        frequency = self.normal(1, waves) / years
        phase = time[..., None] * frequency
        return torch.cat([phase.cos(), phase.sin()], 2) @ self.normal(2 * waves, number) / math.sqrt(waves)

    def blends(self, maps: Tensor, number: int) -> Tensor:
        """Mixtures of real maps whose weights change smoothly in space but keep the variance."""
        weights = self.fields(3 * number, 1.2).unflatten(1, (number, 3))
        weights = weights / weights.square().sum(2, keepdim=True).sqrt()
        return (weights * maps[self.index(len(maps), number, 3)]).sum(2)
