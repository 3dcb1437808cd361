"""The spectra of the training models' internal variability."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy.ndimage import gaussian_filter1d

from recipes.sources import GRID, Sources, read_runs
from recipes.surrogates.regional import HISTORY, Regional
from recipes.surrogates.spatial import SST_MODES, kriging, region_means, sea_surface_modes
from xforced.methods.numerics.regression import regress

# A fit to one run takes slower variability with it.
SLOWEST_TRUSTED_PERIOD = 45


class Spectra(NamedTuple):
    """Fourier coefficients (source, wave, coordinate) of internal variability, padded with frequency zero."""

    frequency: np.ndarray
    coefficients: np.ndarray


class Internal(NamedTuple):
    gridded: Spectra
    large_scale: Spectra
    """Regional means of many models, then the leading sea surface modes of others."""
    regional_models: int
    observe: np.ndarray
    """From a field to regional means, and to sea surface modes: (2, cell, coordinate)."""
    spread: np.ndarray
    """Kriging back to a field: (2, coordinate, cell)."""
    sst_modes: np.ndarray
    climatology: np.ndarray


def spectra(sources: list[list[np.ndarray]], slowest: list[float], width: int) -> Spectra:
    """Pool the Fourier coefficients of each source's stretches of (year, coordinate)."""
    pooled = []
    for stretches, period in zip(sources, slowest, strict=True):
        frequency = np.concatenate([np.fft.rfftfreq(len(stretch)) for stretch in stretches])
        waves = np.concatenate([np.fft.rfft(stretch, axis=0, norm="ortho") for stretch in stretches])
        pooled.append((frequency[frequency > 1 / period], waves[frequency > 1 / period]))
    most = max(len(frequency) for frequency, _ in pooled)
    result = Spectra(np.zeros((len(pooled), most)), np.zeros((len(pooled), most, width), np.complex64))
    for row, (frequency, waves) in enumerate(pooled):
        result.frequency[row, : len(frequency)] = frequency
        result.coefficients[row, : len(frequency), : waves.shape[1]] = waves
    return result


def detrended(values: np.ndarray, degree: int) -> np.ndarray:
    powers = np.vander(np.linspace(-1, 1, len(values)), degree + 1)
    return values - powers @ np.linalg.lstsq(powers, values)[0]


def gridded_residuals(folder: Path) -> tuple[list[list[np.ndarray]], np.ndarray]:
    """Each model's runs less their forced change, and the first years' mean temperature."""
    models: dict[str, list[np.ndarray]] = {}
    for path in sorted(folder.glob("runs/*.nc")):
        models.setdefault(path.stem.split("_")[0], []).append(read_runs(path)[1].astype(np.float64))
    residuals = []
    for runs in models.values():
        warming = np.concatenate([gaussian_filter1d(run @ GRID.area, 6, mode="nearest") for run in runs])
        values = np.concatenate(runs)
        values = values - regress(values, np.vander(warming - warming.mean(), 3)[:, :2]).fitted
        residuals.append([detrended(run, 1) for run in np.split(values, len(runs))])
    return residuals, np.mean([runs[0][:20].mean(0) for runs in models.values()], 0)


def regional_residuals(residual: np.ndarray) -> list[np.ndarray]:
    """One model's distinct stretches: its history since it has no more gaps, and each scenario."""
    runs = residual[np.isfinite(residual[:, 200, 0])][..., :-1]
    history = runs[0, :HISTORY]
    history = history[np.flatnonzero(np.isnan(history[:155, 0])).max(initial=-1) + 1 :]
    stretches = [stretch[np.isfinite(stretch).all(1)] for stretch in (history, *runs[:, HISTORY:])]
    return [detrended(stretch, 1 + len(stretch) // 60) for stretch in stretches]


def member_contrasts(members: np.ndarray) -> list[np.ndarray]:
    """Orthonormal contrasts between members hold internal variability alone, at every time scale."""
    return [(members[i] - members[:i].mean(0)) * np.sqrt(i / (i + 1)) for i in range(1, len(members))]


def internal_pieces(data: Sources, regional: Regional, seas: list[np.ndarray]) -> Internal:
    folder = data.folder
    gridded, climatology = gridded_residuals(folder)
    slowest_gridded = [float(SLOWEST_TRUSTED_PERIOD)] * len(gridded)
    if "PCM" not in data.held_out:
        # Its ensembles replace its single run, which sorts last.
        gridded[-1:] = [member_contrasts(one.members) for one in data.complete_ensembles()]
        slowest_gridded[-1:] = [np.inf, np.inf]
    examples = np.vstack([run / len(runs) ** 0.25 for runs in gridded for run in runs]).astype(np.float32)

    contrasts = [member_contrasts(sea) for sea in seas]
    modes = sea_surface_modes(seas)
    to_regions, to_modes = region_means(folder), (modes * GRID.area).T.astype(np.float32)

    width = to_regions.shape[1]
    sources = [regional_residuals(model) for model in regional.residual]
    slowest = [SLOWEST_TRUSTED_PERIOD] * len(sources) + [np.inf] * len(contrasts)
    sources += [[contrast @ to_modes for contrast in model] for model in contrasts]
    padding = (0, width - SST_MODES)
    spreads = [kriging(examples, observe, 5000, 0.03) for observe in (to_regions, to_modes)]
    return Internal(
        spectra(gridded, slowest_gridded, GRID.size),
        spectra(sources, slowest, width),
        len(regional.residual),
        np.stack([to_regions, np.pad(to_modes, ((0, 0), padding))]),
        np.stack([spreads[0], np.pad(spreads[1], (padding, (0, 0)))]),
        modes,
        climatology,
    )
