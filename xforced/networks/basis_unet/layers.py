"""Small pieces shared by the parts of the default network. Features are laid out channels last."""

import math
from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn import functional

DEGREES = 5
ROWS, COLUMNS = 180 // DEGREES, 360 // DEGREES
TINY = 1e-6


def cell_area(rows: int) -> Tensor:
    """Each cell's share of the globe on a regular grid, shaped (rows, 2 * rows)."""
    band = torch.linspace(-math.pi / 2, math.pi / 2, rows + 1).sin().diff()
    return (band / (4 * rows))[:, None].repeat(1, 2 * rows)


def cosines(count: int, length: int, device: torch.device) -> Tensor:
    """The slowest orthonormal cosines with zero mean, shaped (count, length)."""
    phase = (torch.arange(length, device=device).float() + 0.5) * (math.pi / length)
    return (torch.arange(1, count + 1, device=device)[:, None] * phase).cos() * math.sqrt(2 / length)


def solve_positive(matrix: Tensor, right: Tensor, times: Callable[[Tensor], Tensor] | None = None) -> Tensor:
    """Solve a batch of positive definite systems. `times` is `matrix @`, if it has a cheaper gradient."""
    factor = torch.linalg.cholesky_ex(matrix.detach()).L

    def substitute(values: Tensor) -> Tensor:
        half = torch.linalg.solve_triangular(factor, values, upper=False)
        return torch.linalg.solve_triangular(factor.mT, half, upper=True)

    solution = substitute(right.detach())
    if not torch.is_grad_enabled():
        return solution
    # One refinement step carries the exact gradient, at a fraction of the cost of differentiating the factor.
    return solution + substitute(right - (times or matrix.matmul)(solution))


def zeroed(layer: nn.Linear) -> nn.Linear:
    """Start an output layer at zero, so that an untrained network keeps its classical first guess."""
    nn.init.zeros_(layer.weight)
    nn.init.zeros_(layer.bias)
    return layer


def mixed_precision(module: nn.Module, like: Tensor) -> torch.autocast:
    """Convolutions train in bfloat16 on a GPU. The statistics around them need float32."""
    return torch.autocast(like.device.type, torch.bfloat16, enabled=module.training and like.is_cuda)


class SphereConv(nn.Conv2d):
    """A 3x3 convolution over (..., lat, lon, channel) that wraps in longitude."""

    def __init__(self, width: int) -> None:
        super().__init__(width, width, 3, padding=(1, 0))

    def forward(self, input: Tensor) -> Tensor:
        wrapped = torch.cat([input[..., -1:, :], input, input[..., :1, :]], -2)
        maps = super().forward(wrapped.flatten(0, -4).permute(0, 3, 1, 2))
        return maps.permute(0, 2, 3, 1).reshape(input.shape)


class TimeConv(nn.Conv2d):
    """A dilated convolution along the years of (record, year, ..., channel)."""

    def __init__(self, width: int, size: int, dilation: int) -> None:
        super().__init__(width, width, (size, 1), padding=(dilation * (size // 2), 0), dilation=(dilation, 1))

    def forward(self, input: Tensor) -> Tensor:
        columns = input.reshape(*input.shape[:2], -1, input.shape[-1])
        return super().forward(columns.permute(0, 3, 1, 2)).permute(0, 2, 3, 1).reshape(input.shape)


def fold(features: Tensor, size: int) -> Tensor:
    """Move each size x size patch of (..., lat, lon, channel) into the channels."""
    patches = features.unflatten(-2, (-1, size)).unflatten(-4, (-1, size))
    return patches.transpose(-4, -3).flatten(-3)


def unfold(features: Tensor, size: int) -> Tensor:
    """The inverse of `fold`."""
    patches = features.unflatten(-1, (size, size, -1)).transpose(-4, -3)
    return patches.flatten(-5, -4).flatten(-3, -2)


def steady(mask: Tensor) -> Tensor:
    """A mask (record, year, cell), as one year if its gaps never change."""
    return mask[:, :1] if torch.equal(mask.amin(1), mask.amax(1)) else mask


def asinh(values: Tensor) -> Tensor:
    """A soft logarithm of either sign. PyTorch's own takes ten times as long on a CPU."""
    if values.requires_grad:
        return values.asinh()
    size = values.abs()
    return (size + size.hypot(values.new_ones(()))).log_().copysign_(values)


def pad_years(values: Tensor, before: int, after: int) -> Tensor:
    """Add years of zeros to (record, year, ...)."""
    return functional.pad(values, (0, 0) * (values.ndim - 2) + (before, after))
