"""From regional means and sea surface modes to whole fields, and back."""

from pathlib import Path

import numpy as np
import xarray as xr
from scipy.special import expit

from recipes.sources import GRID, on_grid
from xforced.fields.regions import land_fraction
from xforced.fields.space.sphere import unit_vectors

SST_MODES = 40
FREEZING = 271.3


def nearness(kilometres: float) -> np.ndarray:
    points = unit_vectors(GRID.lat, GRID.lon)
    return np.exp((points @ points.T - 1) * (6371 / kilometres) ** 2).clip(1e-9).astype(np.float32)


def kriging(samples: np.ndarray, observe: np.ndarray, kilometres: float, nugget: float) -> np.ndarray:
    """The matrix from observed coordinates to the likeliest field, given example fields (sample, cell)."""
    cross = (samples.T @ samples * nearness(kilometres)) @ observe
    covariance = observe.T @ cross
    return np.linalg.solve(covariance + nugget * np.diag(np.diag(covariance)), cross.T)


def region_means(folder: Path) -> np.ndarray:
    fractions = on_grid(xr.load_dataarray(folder / "region_fractions.nc")) * GRID.area
    return (fractions / fractions.sum(1, keepdims=True)).T.astype(np.float32)


def sea_surface_modes(seas: list[np.ndarray]) -> np.ndarray:
    """The patterns (mode, cell) that the sea surface ensembles span, orthonormal by area."""
    stacked = np.vstack([members[0, ::4] for members in seas])
    modes = np.linalg.svd(stacked * np.sqrt(GRID.area), full_matrices=False)[2][:SST_MODES]
    return modes * stacked.any(0) / np.sqrt(GRID.area)


def sea_damping(climatology: np.ndarray, ice_margin: float = 2, coast: float = 0.35) -> np.ndarray:
    """How much the sea surface varies, relative to the air above it: less under ice and beside land."""
    return expit((climatology - FREEZING + ice_margin) / 3) * (1 - coast * land_fraction(GRID))
