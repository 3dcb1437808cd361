"""What method="driven" can learn: a pattern of change per degree of warming, and how models differ in it."""

from typing import Any

import torch
from torch import nn

from xforced.errors import InputError


class Pattern(nn.Module):
    """Holds maps and computes nothing. They are fitted in closed form by `xforced.train.patterns`.

    Args:
        degrees: The spacing of its global grid.
        modes: How many modes describe the differences between models.

    Attributes:
        maps: The mean change per K, then modes whose squares sum to the variance to expect about it.
        spread: The usual standard deviation from year to year.
    """

    inputs = ("record", "driver")

    def __init__(self, degrees: float = 2.5, modes: int = 32) -> None:
        super().__init__()
        if not (degrees >= 0.5 and 180 % degrees == 0 and modes >= 1):
            raise InputError("A pattern's degrees must divide 180 and be 0.5 or more, with 1 or more modes.")
        self.config: dict[str, Any] = {"degrees": degrees, "modes": modes}
        self.degrees, rows = degrees, round(180 / degrees)
        self.maps = nn.Buffer(torch.zeros(1 + modes, rows, 2 * rows))
        self.spread = nn.Buffer(torch.zeros(1, rows, 2 * rows))
