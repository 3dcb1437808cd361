"""The input that each family of classifiers reads: a table, maps, series or maps in time.

Each function turns one layer into standardised features, shaped (run, channel, ...), without the labels.
"""

import numpy as np

from xforced.consistency.statistics import multiscale
from xforced.consistency.statistics.layers import Layer
from xforced.consistency.statistics.patches import Patches
from xforced.consistency.statistics.permutation import standardise

IMAGE = (12, 24)
BROAD_PATCHES = 80
SERIES_STEPS = 12
FRAMES = 4


def table(layer: Layer) -> np.ndarray:
    """(run, feature): the time mean of every patch, and the trend and variance of the widest."""
    series = multiscale.patch_series(layer)
    steps, filters = series.shape[1], series.shape[3]
    parts = [series.mean(axis=1)[..., -1]]
    if filters > 1:
        broad = series[:, :, : layer.patches.widest(BROAD_PATCHES // 4)]
        trend = np.tensordot(broad[..., -1], np.linspace(-1, 1, steps), (1, 0))
        variance = _tile_variance(layer, series) @ layer.patches.means[:, : broad.shape[2]]
        parts += [broad[..., 0].mean(axis=1), trend, variance]
    return np.hstack([_unit_variance(part) for part in parts])


def maps(layer: Layer) -> np.ndarray:
    """(run, 2, row, column): images of the time mean and of the variance."""
    series = multiscale.patch_series(layer)
    tiles = [_tiles(layer, series).mean(axis=1), _tile_variance(layer, series)]
    return np.stack([_image(_unit_variance(values), layer.patches) for values in tiles], axis=1)


def sequences(layer: Layer) -> np.ndarray:
    """(run, patch, step): series of the widest patches."""
    series = multiscale.patch_series(layer)
    if layer.patches.centres is not None:
        series = series[:, :, : layer.patches.widest(BROAD_PATCHES)]
    return _unit_variance(_in_blocks(series[..., -1], SERIES_STEPS)).transpose(0, 2, 1)


def movies(layer: Layer) -> np.ndarray:
    """(run, 1, frame, row, column): an image of each of a few periods."""
    frames = _in_blocks(_tiles(layer, multiscale.patch_series(layer)), FRAMES)
    return _image(_unit_variance(frames), layer.patches)[:, None]


def _tiles(layer: Layer, series: np.ndarray) -> np.ndarray:
    return series[:, :, -layer.patches.area.size :, -1]


def _tile_variance(layer: Layer, series: np.ndarray) -> np.ndarray:
    return multiscale.log_variance(_tiles(layer, series).var(axis=1))


def _in_blocks(series: np.ndarray, blocks: int) -> np.ndarray:
    """Average (run, step, feature) into `blocks` periods. Shorter series are stretched to that length."""
    if series.shape[1] < blocks:
        return series[:, np.arange(blocks) * series.shape[1] // blocks]
    return multiscale.block_means(series.shape[1], blocks) @ series


def _unit_variance(values: np.ndarray) -> np.ndarray:
    return standardise(values.reshape(len(values), -1)).reshape(values.shape) * len(values) ** 0.5


def _image(values: np.ndarray, patches: Patches) -> np.ndarray:
    """Paint (..., tile) values on an equal-area image of the domain. Empty pixels are zero."""
    assert patches.centres is not None
    x, y, z = patches.centres.T
    east = x + 1j * y
    longitude = np.angle(east * np.exp(-1j * np.angle(east.sum())))  # the domain's middle is at zero
    row, column = (
        np.digitize(position, np.linspace(position.min(), position.max(), size + 1)[1:-1])
        for position, size in zip((z, longitude), IMAGE, strict=True)
    )
    brush = np.eye(IMAGE[0] * IMAGE[1], dtype=np.float32)[row * IMAGE[1] + column]
    brush /= np.sqrt(np.maximum(brush.sum(axis=0), 1))
    return (values @ brush).reshape(*values.shape[:-1], *IMAGE)
