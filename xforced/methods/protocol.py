"""What every estimator takes and returns: plain arrays, with no labels."""

from collections.abc import Callable, Mapping
from typing import NamedTuple, Protocol

import numpy as np
lazy import torch

lazy from xforced.fields import Grid, Quantity
lazy from xforced.networks.registry import Reference

# An alias is evaluated only when asked for, so that defining `Setting` imports no torch.
type Device = str | torch.device | None
type PinnedModel = Reference | None


class Estimate(NamedTuple):
    """Float32 arrays shaped like the records. Values at the records' gaps are ignored."""

    forced: np.ndarray
    stderr: np.ndarray


class Setting(NamedTuple):
    """All that is known of the records before any is read."""

    years: np.ndarray
    """Consecutive."""
    grid: Grid
    quantity: Quantity
    given: frozenset[str] = frozenset()
    """The names of the options that the user gave."""
    model: PinnedModel = None
    device: Device = None
    tuning: Mapping[str, float] = {}
    """A classical method's own settings."""


class Estimator(Protocol):
    """A method bound to one setting. It must pickle, to reach dask workers."""

    @property
    def attrs(self) -> Mapping[str, str]:
        """Provenance to record on the result."""

    def __call__(self, records: np.ndarray, **companions: np.ndarray) -> Estimate:
        """Estimate the forced response in float32 anomalies shaped (record, year, cell), with NaN in gaps.

        Each cell has zero mean over the years it has. Nothing that is passed may be changed. Companions are
        shaped (record, year, ...), and come only with the option that makes them:

        - `reference`: a forced response (cell) from `reference=`.
        - `warming`: the global forced and internal temperature (2) in K, from `driver=`.
        - `local` and `local_stderr`: the driver's forced response (cell), if the records are temperatures.
        """


class Method(NamedTuple):
    """How to bind a method, and the options of `decompose` that it cannot do without or may be given."""

    build: Callable[[Setting], Estimator]
    needs: frozenset[str] = frozenset()
    takes: frozenset[str] = frozenset()
    pools: bool = False
    """Whether it takes all the members in one call. Any other method is given their mean."""
