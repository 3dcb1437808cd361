"""The 3D U-Net that reads the record through space and time, and sums it up year by year."""

import torch
from torch import Tensor, nn
from torch.nn.functional import silu

from xforced.networks.basis_unet.layers import (
    COLUMNS,
    ROWS,
    SphereConv,
    TimeConv,
    cell_area,
    fold,
    mixed_precision,
    pad_years,
    steady,
    unfold,
)

PATCH = 3  # cells on a side of the finest level's boxes
FINGERPRINT_GAIN = 3  # lets Adam move the pooling weights as fast as the rest


class VolumeBlock(nn.Module):
    """A 1x3x3 then a 5x1x1 convolution, which also see their year's mean over the globe."""

    def __init__(self, width: int, dilation: int = 1) -> None:
        super().__init__()
        self.space = SphereConv(width)
        self.globe = nn.Linear(width, width)
        self.time = TimeConv(width, 5, dilation)

    def forward(self, features: Tensor) -> Tensor:
        mixed = self.space(silu(features)).add_(self.globe(features.mean((2, 3), keepdim=True)))
        return self.time(silu(mixed, inplace=True)).add_(features)


class VolumeLevel(nn.Module):
    """One level of the U, holding the coarser levels. Each halves time, latitude and longitude."""

    def __init__(self, widths: list[int]) -> None:
        super().__init__()
        width, *coarser = widths
        self.encode = VolumeBlock(width)
        self.decode = VolumeBlock(width, dilation=2)
        self.inner = VolumeLevel(coarser) if coarser else None
        if coarser:
            self.down = nn.Linear(4 * width, coarser[0])
            self.up = nn.Linear(coarser[0], 4 * width)

    def forward(self, features: Tensor) -> Tensor:
        features = self.encode(features)
        if self.inner is not None:
            length = features.shape[1]
            pairs = pad_years(features, 0, length % 2).unflatten(1, (-1, 2)).mean(2)
            coarse = unfold(self.up(self.inner(self.down(fold(pairs, 2)))), 2)
            features = coarse.repeat_interleave(2, 1)[:, :length].add_(features)
        return self.decode(features)


class VolumeNet(nn.Module):
    """Turns (record, year, cell) into (record, year, widths[0]), pooled with learned weights."""

    def __init__(self, widths: list[int], map_features: int, year_features: int) -> None:
        super().__init__()
        rows, width = ROWS // PATCH, widths[0]
        self.read_values = nn.Linear(PATCH**2, width)
        self.read_mask = nn.Linear(PATCH**2, width, bias=False)
        self.read_maps = nn.Linear(map_features * PATCH**2, width, bias=False)
        self.read_years = nn.Linear(year_features, width, bias=False)
        self.position = nn.Parameter(0.1 * torch.randn(rows, 2 * rows, width))
        self.levels = VolumeLevel(widths)
        self.fingerprints = nn.Parameter(0.3 * torch.randn(rows, 2 * rows, width))
        self.area = nn.Buffer(cell_area(rows)[..., None], persistent=False)

    def forward(self, values: Tensor, mask: Tensor, by_cell: Tensor, by_year: Tensor) -> Tensor:
        def patches(cells: Tensor) -> Tensor:
            return fold(cells.unflatten(-2, (ROWS, COLUMNS)), PATCH)

        with mixed_precision(self, values):
            features = self.read_values(patches(values[..., None]))
            features += self.read_mask(patches(steady(mask)[..., None]))
            features += (self.read_maps(patches(by_cell)) + self.position)[:, None]
            features = self.levels(features.add_(self.read_years(by_year)[:, :, None, None]))
        return (features * (self.area * (1 + FINGERPRINT_GAIN * self.fingerprints))).sum((2, 3))
