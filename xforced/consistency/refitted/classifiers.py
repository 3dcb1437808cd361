"""The methods that are fitted anew for every labelling, spread over dask."""

from collections.abc import Callable, Iterable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
lazy import dask
lazy from sklearn.base import clone
lazy from sklearn.ensemble import ExtraTreesClassifier
lazy from sklearn.model_selection import cross_val_predict

from xforced.consistency.refitted import features
from xforced.consistency.refitted.pca import Rule
from xforced.consistency.statistics.layers import Layer
from xforced.errors import InputError
lazy from xforced.consistency.refitted import networks

REFITS_PER_TASK = 10

type Statistic = Callable[[np.ndarray, np.ndarray], float]


class Refitted(NamedTuple):
    """What a method reads of a variable's layers and the regions, and the axes that it needs."""

    read: Callable[[Iterable[Layer], np.ndarray | None], np.ndarray]
    needs_grid: bool = False
    needs_time: bool = False

    def require_axes(self, name: str, has_grid: bool, has_time: bool) -> None:
        """Raise `InputError` if the variable lacks an axis that this method reads."""
        if self.needs_grid > has_grid or self.needs_time > has_time:
            lacking = "a latitude and a longitude" if self.needs_grid > has_grid else "time steps"
            raise InputError(
                f"This method needs {lacking}, which {name!r} lacks. "
                "Use the default method, or choose other variables with variable=."
            )


def _of_each_level(
    read: Callable[[Layer], np.ndarray], layers: Iterable[Layer], regions: np.ndarray | None
) -> np.ndarray:
    return np.concatenate([read(layer) for layer in layers], axis=1)


METHODS = {
    "trees": Refitted(partial(_of_each_level, features.table)),
    "cnn": Refitted(partial(_of_each_level, features.maps), needs_grid=True),
    "rnn": Refitted(partial(_of_each_level, features.sequences), needs_time=True),
    "spatiotemporal": Refitted(partial(_of_each_level, features.movies), needs_grid=True, needs_time=True),
}


def find_method(method: Any) -> Refitted:
    """The method of that name, or the one that feeds a scikit-learn classifier."""
    if isinstance(method, Rule):
        return Refitted(method.read)
    if isinstance(method, str) and method in METHODS:
        return METHODS[method]
    if hasattr(method, "fit") and hasattr(method, "get_params") and not isinstance(method, type):
        return METHODS["trees"]
    raise InputError(
        f"Unknown method {method!r}. Use 'multiscale', 'pca', one of {list(METHODS)}, "
        "or an instance of a scikit-learn classifier."
    )


def refit(method: Any, inputs: np.ndarray, labellings: np.ndarray, seed: int) -> np.ndarray:
    """The statistic of each labelling, for a name in `METHODS`, a `Rule` or a scikit-learn classifier."""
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
    if isinstance(method, Rule):
        return method.failing_sigma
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
