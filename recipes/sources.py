"""The files of data/train on the network's grid, split by model family into training and validation."""

from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
import xarray as xr

from xforced.fields import Grid, apply_weights, read_field, weights
from xforced.networks.basis_unet.layers import DEGREES

GRID = Grid.regular(DEGREES)
TEST_FAMILIES = ("CESM/CCSM", "CanESM", "IPSL", "MIROC")
# The first four share the Met Office's atmosphere.
HELD_OUT = ("ACCESS", "HadGEM", "UKESM", "KACE", "MRI", "GISS", "PCM")


class RealEnsemble(NamedTuple):
    name: str
    years: np.ndarray
    members: np.ndarray
    """Anomalies shaped (member, year, cell)."""


def on_grid(data: xr.DataArray, target: Grid = GRID) -> np.ndarray:
    """Values shaped (..., cell)."""
    grid = read_field(data).grid
    values = data.transpose(..., *grid.dims).to_numpy().astype(np.float32)
    return apply_weights(weights(grid, target, "conservative"), values.reshape(*values.shape[:-2], -1))


def read_runs(path: Path) -> tuple[np.ndarray, np.ndarray]:
    """A file's years, and its values shaped (..., year, cell)."""
    data = xr.load_dataarray(path)
    return data.time.dt.year.to_numpy(), on_grid(data)


@dataclass(frozen=True)
class Sources:
    """The training folder, less the model families in `held_out`."""

    folder: Path
    held_out: tuple[str, ...] = HELD_OUT

    def by_model(self, name: str, variable: str | None = None) -> xr.DataArray:
        """A file whose first dimension runs over models."""
        data = (
            xr.load_dataset(self.folder / name)[variable]
            if variable
            else xr.load_dataarray(self.folder / name)
        )
        return data[[not model.startswith(self.held_out) for model in data.model.values]]

    def ensemble_files(self, held_out: bool = False) -> list[Path]:
        """The sea surface and land ensembles on one side of the split."""
        paths = sorted(self.folder.glob("*_ensembles/*.nc"))
        return [path for path in paths if path.stem.startswith(self.held_out) == held_out]

    def complete_files(self) -> list[Path]:
        """PCM's, the only ensembles with complete fields. Their forced response is never trained on."""
        return sorted(self.folder.glob("pcm/*.nc"))

    def ensembles(self, held_out: bool = False) -> list[RealEnsemble]:
        return [_read_ensemble(path) for path in self.ensemble_files(held_out)]

    def complete_ensembles(self) -> list[RealEnsemble]:
        return [_read_ensemble(path) for path in self.complete_files()]


def _read_ensemble(path: Path) -> RealEnsemble:
    years, members = read_runs(path)
    name = f"{path.stem}_sst" if path.parent.name == "sst_ensembles" else path.stem
    return RealEnsemble(name, years, members - members.mean(1, keepdims=True))
