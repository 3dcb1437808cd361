"""The classifiers that are fitted anew for every labelling, over dask, and the features that each reads.

Features are standardised without the labels, and shaped (run, channel, ...).
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
lazy import dask
lazy from sklearn.base import clone
lazy from sklearn.ensemble import ExtraTreesClassifier
lazy from sklearn.model_selection import cross_val_predict

from xforced.consistency import multiscale
from xforced.consistency.layers import Layer, Patches
from xforced.consistency.layout import Layout
from xforced.consistency.permutation import standardise
from xforced.errors import InputError
lazy from xforced.consistency import networks

METHODS = ("trees", "cnn", "rnn", "spatiotemporal")
REFITS_PER_TASK = 10
# The sizes of the features are arbitrary.
IMAGE = (12, 24)
BROAD_PATCHES = 80
SERIES_STEPS = 12
FRAMES = 4

type Statistic = Callable[[np.ndarray, np.ndarray], float]


def require_known(method: Any) -> None:
    """Raise `InputError` unless this is one of `METHODS` or a scikit-learn classifier."""
    is_estimator = hasattr(method, "fit") and hasattr(method, "get_params") and not isinstance(method, type)
    if not (is_estimator or method in METHODS):
        raise InputError(
            f"Unknown method {method!r}. Use 'multiscale', 'pca', one of {list(METHODS)}, "
            "or an instance of a scikit-learn classifier."
        )


def features(method: Any, name: str, layout: Layout, layers: Sequence[Layer]) -> np.ndarray:
    """What a method reads of one variable."""
    for methods, is_there, axis in (
        (("cnn", "spatiotemporal"), layout.grid is not None, "a latitude and a longitude"),
        (("rnn", "spatiotemporal"), layout.shape[1] > 1, "time steps"),
    ):
        if method in methods and not is_there:
            raise InputError(
                f"This method needs {axis}, which {name!r} lacks. "
                "Use the default method, or choose other variables with variable=."
            )
    read = {"cnn": _maps, "rnn": _sequences, "spatiotemporal": _movies}.get(str(method), _table)
    levels = [
        (own, layer.patches) for layer in layers for own in multiscale.patch_series(layer).swapaxes(0, 1)
    ]
    return np.concatenate([read(*level) for level in levels], axis=1)


def _table(series: np.ndarray, patches: Patches) -> np.ndarray:
    """(run, feature): the time mean of every patch, and the trend and variance of the widest."""
    steps, filters = series.shape[1], series.shape[3]
    parts = [series.mean(axis=1)[..., -1]]
    if filters > 1:
        broad = series[:, :, : patches.widest(BROAD_PATCHES // 4)]
        trend = np.tensordot(broad[..., -1], np.linspace(-1, 1, steps), (1, 0))
        variance = _tile_variance(series, patches) @ patches.means[:, : broad.shape[2]]
        parts += [broad[..., 0].mean(axis=1), trend, variance]
    return np.hstack([_unit_variance(part) for part in parts])


def _maps(series: np.ndarray, patches: Patches) -> np.ndarray:
    """(run, 2, row, column): images of the time mean and of the variance."""
    tiles = [_tiles(series, patches).mean(axis=1), _tile_variance(series, patches)]
    return np.stack([_image(_unit_variance(values), patches) for values in tiles], axis=1)


def _sequences(series: np.ndarray, patches: Patches) -> np.ndarray:
    """(run, patch, step): series of the widest patches."""
    if patches.centres is not None:
        series = series[:, :, : patches.widest(BROAD_PATCHES)]
    return _unit_variance(_in_blocks(series[..., -1], SERIES_STEPS)).transpose(0, 2, 1)


def _movies(series: np.ndarray, patches: Patches) -> np.ndarray:
    """(run, 1, frame, row, column): an image of each of a few periods."""
    frames = _in_blocks(_tiles(series, patches), FRAMES)
    return _image(_unit_variance(frames), patches)[:, None]


def _tiles(series: np.ndarray, patches: Patches) -> np.ndarray:
    return series[:, :, -patches.area.size :, -1]


def _tile_variance(series: np.ndarray, patches: Patches) -> np.ndarray:
    return multiscale.log_variance(_tiles(series, patches).var(axis=1))


def _in_blocks(series: np.ndarray, blocks: int) -> np.ndarray:
    """Average (run, step, feature) into `blocks` periods. Shorter series are stretched to that length."""
    if series.shape[1] < blocks:
        return series[:, np.arange(blocks) * series.shape[1] // blocks]
    return multiscale.block_means(series.shape[1], blocks) @ series


def _unit_variance(values: np.ndarray) -> np.ndarray:
    return standardise(values[:, None]).reshape(values.shape) * len(values) ** 0.5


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


def refit(method: Any, inputs: np.ndarray, labellings: np.ndarray, seed: int) -> np.ndarray:
    """The statistic of each labelling."""
    inputs, labellings = _in_canonical_order(inputs, labellings)
    statistic, shared = dask.delayed(_statistic(method, inputs, seed)), dask.delayed(inputs)
    batches = np.array_split(labellings, -(-len(labellings) // REFITS_PER_TASK))
    return np.concatenate(dask.compute(*(dask.delayed(_each)(statistic, shared, rows) for rows in batches)))


def importances(tables: list[np.ndarray], is_test: np.ndarray, seed: int) -> np.ndarray:
    """Each table's share of the trees' gain in purity on the real labels."""
    forest = _forest(seed).set_params(n_estimators=200).fit(np.hstack(tables), is_test)
    owner = np.repeat(np.arange(len(tables)), [table.shape[1] for table in tables])
    return np.bincount(owner, forest.feature_importances_)


def _in_canonical_order(inputs: np.ndarray, labellings: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Sort runs by their values. Folds and bootstraps depend on the order, so it must not reveal labels."""
    flat = inputs.reshape(len(inputs), -1)
    order = np.argsort(flat @ np.sqrt(np.arange(1, flat.shape[1] + 1)))
    return inputs[order], labellings[:, order]


def _each(statistic: Statistic, inputs: np.ndarray, labellings: np.ndarray) -> np.ndarray:
    return np.array([statistic(inputs, is_test) for is_test in labellings])


def _statistic(method: Any, inputs: np.ndarray, seed: int) -> Statistic:
    if not isinstance(method, str):
        statistic = partial(_held_out_score, _seeded(method, seed))
    elif method == "trees":
        statistic = partial(_forest_statistic, seed)
    else:
        statistic = partial(networks.fitted_statistic, networks.build(method, inputs, seed))
    return partial(_either_way, statistic)


def _either_way(statistic: Statistic, inputs: np.ndarray, is_test: np.ndarray) -> float:
    """Give a split into equal halves one value, whichever half is called the test."""
    return statistic(inputs, is_test ^ is_test[0] if 2 * is_test.sum() == is_test.size else is_test)


def _forest(seed: int) -> Any:
    # Trees of one random cut cannot learn the labels by heart, so the fit in sample tells.
    return ExtraTreesClassifier(n_estimators=20, max_depth=1, max_features=0.3, random_state=seed)


def _forest_statistic(seed: int, inputs: np.ndarray, is_test: np.ndarray) -> float:
    probability = _forest(seed).fit(inputs, is_test).predict_proba(inputs)[:, 1]
    return float(np.mean((probability - is_test.mean()) ** 2))


def _seeded(classifier: Any, seed: int) -> Any:
    params = classifier.get_params()
    unset = [name for name, value in params.items() if name.endswith("random_state") and value is None]
    return clone(classifier).set_params(**dict.fromkeys(unset, seed))


def _held_out_score(classifier: Any, inputs: np.ndarray, is_test: np.ndarray) -> float:
    """How much higher the test runs score than the trusted ones, each scored by a fit without it.

    An arbitrary classifier may fit every labelling perfectly, so its fit in sample says nothing.
    A side with one run leaves none to hold out, and is scored in sample all the same.
    """
    labels = is_test.astype(int)
    response = next(
        name for name in ("decision_function", "predict_proba", "predict") if hasattr(classifier, name)
    )
    folds = min(3, *np.bincount(labels))
    if folds > 1:
        scores = cross_val_predict(classifier, inputs, labels, cv=folds, method=response)
    else:
        scores = getattr(clone(classifier).fit(inputs, labels), response)(inputs)
    scores = scores.reshape(labels.size, -1)[:, -1]
    return float(scores[is_test].mean() - scores[~is_test].mean())
