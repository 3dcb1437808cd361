"""The 2D U-Net that reads maps."""

import torch
from torch import Tensor, nn
from torch.nn.functional import silu

from xforced.networks.basis_unet.layers import (
    COLUMNS,
    ROWS,
    SphereConv,
    fold,
    mixed_precision,
    unfold,
    zeroed,
)


class MapBlock(nn.Module):
    """A 3x3 then a 1x1 convolution, steered by the record's context and its mean over the globe."""

    def __init__(self, width: int, context: int) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(width)
        self.space = SphereConv(width)
        self.steer = nn.Linear(width + context, 2 * width)
        self.mix = nn.Linear(width, width)

    def forward(self, features: Tensor, context: Tensor) -> Tensor:
        normed = self.norm(features)
        gain, shift = self.steer(torch.cat([normed.mean((1, 2)), context], 1))[:, None, None].chunk(2, -1)
        return features + self.mix(silu(self.space(normed) * (1 + gain) + shift))


class MapLevel(nn.Module):
    """One level of a 2D U-Net, holding the coarser levels."""

    def __init__(self, widths: list[int], context: int) -> None:
        super().__init__()
        width, *coarser = widths
        self.encode, self.decode = MapBlock(width, context), MapBlock(width, context)
        self.inner = MapLevel(coarser, context) if coarser else None
        if coarser:
            self.down = nn.Linear(4 * width, coarser[0])
            self.up = nn.Linear(coarser[0], 4 * width)

    def forward(self, features: Tensor, context: Tensor) -> Tensor:
        features = self.encode(features, context)
        if self.inner is not None:
            features = features + unfold(self.up(self.inner(self.down(fold(features, 2)), context)), 2)
        return self.decode(features, context)


class MapNet(nn.Module):
    """A 2D U-Net from flat maps (record, channel, cell) to flat maps."""

    def __init__(self, inputs: int, outputs: int, widths: list[int], context: int) -> None:
        super().__init__()
        self.read = nn.Linear(inputs, widths[0])
        self.levels = MapLevel(widths, context)
        self.write = nn.Sequential(nn.LayerNorm(widths[0]), zeroed(nn.Linear(widths[0], outputs)))

    def forward(self, maps: list[Tensor], context: Tensor) -> Tensor:
        stacked = torch.cat(maps, 1).mT.unflatten(1, (ROWS, COLUMNS))
        with mixed_precision(self, stacked):
            features = self.levels(self.read(stacked), context)
        return self.write(features.float()).flatten(1, 2).mT.contiguous()
