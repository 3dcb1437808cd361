"""The 3D U-Net of Bône et al. (2024), which outputs the forced field directly."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from xforced.errors import InputError

WIDTHS = (16, 32, 64, 128, 256)
YEARS_LOST_AT_EACH_END = 4
PERIOD = (1901, 2020)
REFERENCE_PERIOD = (1950, 2014)


class PaperOutput(NamedTuple):
    """The forced response, shaped (record, year, lat, lon)."""

    forced: Tensor


class PaperUNet(nn.Module):
    """The paper's layers: 5,659,009 parameters that map 120x90x180 to 112x90x180.

    The layers accept any length and grid. The arguments record what a trained model may be given.

    Args:
        degrees: Spacing of the regular grid that it is trained on.
        pad_time: Pad the last block in time as well, so that every year comes back.
        period: The first and last year that it reads, or None for any.
        reference_period: The baseline of its anomalies within `period`, or None for the whole record.
    """

    stderr: Tensor

    def __init__(
        self,
        degrees: float = 2,
        pad_time: bool = False,
        period: Sequence[int] | None = None,
        reference_period: Sequence[int] | None = None,
    ) -> None:
        super().__init__()
        if not period:
            reference_period = None
        elif reference_period and not period[0] <= reference_period[0] <= reference_period[1] <= period[1]:
            raise InputError(f"reference_period {reference_period} must lie within period {period}.")
        self.degrees, self.period, self.reference_period = degrees, period, reference_period
        self.years_lost_at_each_end = 0 if pad_time else YEARS_LOST_AT_EACH_END
        self.config: dict[str, Any] = {
            "degrees": degrees,
            "pad_time": pad_time,
            "period": list(period) if period else None,
            "reference_period": list(reference_period) if reference_period else None,
        }
        rising = list(pairwise(WIDTHS[::-1]))
        self.encoders = nn.ModuleList(_block(a, b) for a, b in pairwise((1, *WIDTHS)))
        self.upsamplers = nn.ModuleList(nn.ConvTranspose3d(a, b, 2, stride=2) for a, b in rising)
        self.decoders = nn.ModuleList(_block(a, b) for a, b in rising[:-1])
        self.decoders.append(_block(*rising[-1], years=5, time_padding=2 if pad_time else 0))
        self.head = nn.Sequential(nn.Conv3d(WIDTHS[0], WIDTHS[0], 1), nn.Tanh(), nn.Conv3d(WIDTHS[0], 1, 1))
        # The paper's network gives no error of its own, so training stores the error that it measured.
        self.register_buffer("stderr", torch.zeros(round(180 / degrees), round(360 / degrees)))

    def forward(self, record: Tensor, years: Tensor | None = None) -> PaperOutput:
        """Map anomalies shaped (record, year, lat, lon) to their forced response. Gaps read as zero."""
        features = self.encoders[0](record.nan_to_num().unsqueeze(1))
        skips = []
        for encoder in self.encoders[1:]:
            skips.append(features)
            features = encoder(functional.max_pool3d(features, 2, ceil_mode=True))
        for upsampler, decoder in zip(self.upsamplers, self.decoders, strict=True):
            skip = skips.pop()
            length, rows, columns = skip.shape[2:]
            features = decoder(torch.cat([skip, upsampler(features)[..., :length, :rows, :columns]], dim=1))
        return PaperOutput(self.head(features).squeeze(1).float())


def _block(inputs: int, outputs: int, years: int = 3, time_padding: int = 1) -> nn.Sequential:
    kernel, padding = (years, 3, 3), (time_padding, 1, 1)
    return nn.Sequential(
        nn.Conv3d(inputs, outputs, kernel, padding=padding),
        nn.Tanh(),
        nn.Conv3d(outputs, outputs, kernel, padding=padding),
        nn.Tanh(),
    )
