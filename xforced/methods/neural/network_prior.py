"""The network's estimate at 5°, as the estimator's first guess on a record's own grid."""

import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

import numpy as np
import torch
from threadpoolctl import ThreadpoolController

from xforced.blas import one_blas_thread
from xforced.errors import InputError
from xforced.methods.driven.fit import Product
from xforced.methods.neural.detail import Scales
from xforced.methods.neural.domain import OTHERWISE, spans_globe
from xforced.methods.numerics.gaps import area_mean
from xforced.networks import registry
from xforced.networks.registry import Reference

# Bounds the memory of one pass. A CPU gains nothing from more than a few records.
YEARS_PER_PASS = {"cpu": 400, "gpu": 8000}
# The network's layers are too small to keep more busy.
MAX_TORCH_THREADS = 4

_running: set[int] = set()


class Guess(NamedTuple):
    """In the record's units. Maps are NaN in cells too isolated to reach the network's grid."""

    forced: Product
    variance: Product
    mean: np.ndarray
    """The record's area mean, and `forced_mean` that of the guess, over the cells that have data."""
    forced_mean: np.ndarray


@dataclass(frozen=True, eq=False)
class NetworkPrior:
    """Holds only a reference to its model, which each process loads once."""

    years: np.ndarray
    scales: Scales
    factor: float
    model: Reference
    device: str
    is_required: bool
    """Whether the user named the model, so that a record which it cannot take is refused."""

    def __call__(self, records: np.ndarray) -> Iterator[Guess | None]:
        """A guess for each record, or None for one that has data in one region alone."""
        step = max(YEARS_PER_PASS["cpu" if self.device == "cpu" else "gpu"] // len(self.years), 1)
        for start in range(0, len(records), step):
            coarse = np.stack([self.scales.coarsen(record) for record in records[start : start + step]])
            for values, products in zip(coarse, self._products(coarse), strict=True):
                yield self._guess(values, *products)

    def _guess(self, coarse: np.ndarray, forced: Product, variance: Product) -> Guess | None:
        scales, seen = self.scales, ~np.isnan(coarse).all(axis=0)
        if not spans_globe(scales.coarse, seen):
            if self.is_required:
                raise InputError(
                    "The network needs data from around the globe, but this record has one region's. "
                    + OTHERWISE
                )
            return None
        area = scales.coarse.area * seen
        return Guess(
            Product(forced.series, scales.refine(np.where(seen, forced.maps, np.nan), sharpen=True)),
            Product(variance.series, scales.refine(np.where(seen, variance.maps, np.nan), sharpen=False)),
            area_mean(coarse, scales.coarse.area),
            forced.series @ (forced.maps @ area) / area.sum(),
        )

    def _products(self, coarse: np.ndarray) -> list[tuple[Product, Product]]:
        """Each record's forced response and its error variance."""
        network = registry.load(self.model, self.device).network
        with shared_cores(), torch.inference_mode():
            record = torch.from_numpy(coarse * np.float32(self.factor)).to(self.device)
            years = torch.tensor(self.years, device=self.device).expand(len(record), -1).long()
            regressed, remainder, variance = network(record.unflatten(2, self.scales.coarse.shape), years)
            series, maps = (
                torch.cat(pair, 1).cpu().numpy() for pair in zip(regressed, remainder, strict=True)
            )
            by_year, by_cell = (part.cpu().numpy() for part in variance)
        return [
            (
                Product(series[row].T, maps[row] / self.factor),
                Product(by_year[row].T, by_cell[row] / self.factor**2),
            )
            for row in range(len(coarse))
        ]


@cache
def _pools() -> ThreadpoolController:
    return ThreadpoolController()


@contextmanager
def shared_cores() -> Iterator[None]:
    """Run BLAS on one thread, and torch on this thread's share. The user's settings come back afterwards."""
    with ExitStack() as undo:
        undo.enter_context(one_blas_thread())
        _running.add(threading.get_ident())
        undo.callback(_running.discard, threading.get_ident())
        share = max(1, min(torch.get_num_threads() // len(_running), MAX_TORCH_THREADS))
        undo.enter_context(_pools().select(user_api="openmp").limit(limits=share))
        yield
