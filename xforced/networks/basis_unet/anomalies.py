"""A batch of records with gaps, in the form that every part of the network reads."""

from typing import NamedTuple, Self

import torch
from torch import Tensor

from xforced.networks.basis_unet.layers import TINY

OFFSET_ROUNDS = 6


class Anomalies(NamedTuple):
    """Shaped (record, year, cell). Each cell is centred on the years that it has, and is zero in its gaps."""

    values: Tensor
    mask: Tensor
    years: Tensor
    """Each cell's number of years, and one for an empty cell."""

    @classmethod
    def of(cls, record: Tensor) -> Self:
        # Infinities and NaN alike give NaN when multiplied by zero, and this is faster than isfinite.
        mask = (record * 0 + 1).nan_to_num_(0)
        empty = cls(mask, mask, mask.sum(1, keepdim=True).clamp_min(1))
        return empty._replace(values=empty.centre(record.nan_to_num(0, 0, 0)))

    def centre(self, field: Tensor) -> Tensor:
        """A field, or a series shaped (record, year, 1), on the cells' own baselines and with their gaps."""
        field = field * self.mask
        return field.addcmul_(field.sum(1, keepdim=True) / self.years, self.mask, value=-1)

    def plus(self, field: Tensor) -> Self:
        return self._replace(values=self.values + self.centre(field))

    def mean(self, weight: Tensor) -> Tensor:
        """The mean (record, year) over cells with a weight (record, 1, cell).

        A cell's anomalies are about the mean of its own years, so offsets and mean are fitted in turn.
        """
        total, coverage = weight @ self.values.mT, (weight @ self.mask.mT).clamp_min(TINY)
        index = total / coverage
        for _ in range(OFFSET_ROUNDS):
            index = (total + (index @ self.mask / self.years * weight) @ self.mask.mT) / coverage
        return index[:, 0]

    def fast_variance(self) -> tuple[Tensor, Tensor]:
        """Each cell's variance from one year to the next, and the number of such pairs of years."""
        pairs = self.mask[:, 1:] * self.mask[:, :-1]
        count = pairs.sum(1, keepdim=True)
        squares = torch.diff(self.values, dim=1).mul_(pairs).square_().sum(1, keepdim=True)
        return squares / (2 * count.clamp_min(1)), count
