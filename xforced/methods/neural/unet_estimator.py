"""The network as an estimator: it works at 5°, and the record's finer detail is added to its maps."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import torch

from xforced.errors import InputError
from xforced.fields import Grid
from xforced.methods import driven
from xforced.methods.neural import paper_estimator
from xforced.methods.neural.blend import with_regression
from xforced.methods.neural.detail import Product, Scales
from xforced.methods.neural.domain import MAX_CELL_DEGREES, spans_globe, suits_network
from xforced.methods.neural.threads import shared_cores
from xforced.methods.protocol import Estimate, Estimator, Setting
from xforced.networks import registry
lazy from xforced.networks.registry import Reference

# Bounds the memory of one pass. A CPU gains nothing from more than a few records.
YEARS_PER_PASS = {"cpu": 400, "gpu": 8000}
OTHERWISE = "Leave model= out, and the default method will take it."


def build(setting: Setting) -> Estimator:
    """Bind a network to a grid and years, or refuse what it was not trained for."""
    years, grid, quantity, given, model, device, _ = setting
    reference = registry.resolve(model)
    loaded = registry.load(reference)
    factor = loaded.input_factor(quantity)
    if unread := {"driver"} & given - set(loaded.inputs):
        raise InputError(f"The model {loaded.name!r} takes no {unread.pop()}. Leave one of them out.")
    if not suits_network(grid):
        raise InputError(
            f"The network needs the globe in cells of {MAX_CELL_DEGREES}° or less, but this grid is "
            f"regional or coarser: its {grid.size:,} cells cover {grid.coverage:.0%} of it. {OTHERWISE}"
        )
    scales = Scales.between(grid, Grid.regular(loaded.network.degrees))
    device = str(registry.require_device(device))
    if loaded.architecture == "paper":
        window, down = paper_estimator.reading(loaded, years, grid, scales)
        return paper_estimator.Paper(years, window, down, scales.up, factor, reference, device, loaded.attrs)
    unet = UNet(years, scales, factor, reference, device, loaded.attrs, None if model else setting)
    return with_regression(unet, loaded.regression_share, years, grid, quantity)


@dataclass(frozen=True, eq=False)
class UNet:
    """Holds only a reference to its model, which each process loads once."""

    years: np.ndarray
    scales: Scales
    factor: float
    model: Reference
    device: str
    attrs: Mapping[str, str]
    otherwise: Setting | None
    """Lets method="driven" take a record that has data in one region alone."""

    @shared_cores()
    def __call__(self, records: np.ndarray, **_: np.ndarray) -> Estimate:
        estimate = Estimate(np.empty_like(records), np.empty_like(records))
        step = max(YEARS_PER_PASS["cpu" if self.device == "cpu" else "gpu"] // len(self.years), 1)
        for start in range(0, len(records), step):
            rows = slice(start, start + step)
            self._estimate(records[rows], Estimate(*(part[rows] for part in estimate)))
        return estimate

    def _estimate(self, records: np.ndarray, out: Estimate) -> None:
        coarse = np.stack([self.scales.coarsen(record) for record in records])
        for row, factors in enumerate(self._factors(coarse)):
            if spans_globe(self.scales.coarse, ~np.isnan(coarse[row]).all(axis=0)):
                self.scales.refine(records[row], coarse[row], factors, Estimate(*(part[row] for part in out)))
            else:
                out.forced[row], out.stderr[row] = self._regional(records[row])

    def _regional(self, record: np.ndarray) -> Estimate:
        if self.otherwise is None:
            raise InputError(
                f"The network needs data from around the globe, but this record has one region's. {OTHERWISE}"
            )
        return driven.build(self.otherwise).estimate(record)

    def _factors(self, coarse: np.ndarray) -> list[Sequence[Product]]:
        """Each record's part of the network's `Factors`, in the record's units."""
        grid = self.scales.coarse
        network = registry.load(self.model, self.device).network
        with torch.inference_mode():
            record = (
                torch.from_numpy(coarse * np.float32(self.factor)).to(self.device).unflatten(2, grid.shape)
            )
            output = network(
                record, torch.tensor(self.years, device=self.device).expand(len(record), -1).long()
            )
            units = (self.factor, self.factor, self.factor**2)
            arrays = [
                zip(product.series.cpu().numpy(), (product.maps / unit).cpu().numpy(), strict=True)
                for product, unit in zip(output, units, strict=True)
            ]
        return list(zip(*arrays, strict=True))
