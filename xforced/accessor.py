"""The `.forced` accessors.

Each method is a free function with the accessor's object as its first argument. So its signature, help and
example are written once, and it is imported only when first used.
"""

import functools
from collections.abc import Callable
from types import MethodType
from typing import Any, Concatenate

import xarray as xr
lazy from matplotlib.figure import Figure

from xforced.errors import InputError
from xforced.results import ANALYSIS_ATTR
lazy from xforced import analysis, archive, consistency, decomposition, fields, plot, skill, uncertainty
lazy from xforced.consistency.plot import plot_result
lazy from xforced.counterfactual import counterfactual
lazy from xforced.fields.time.periods import Period
lazy from xforced.plot.maps import View


class _Method[**Options, Answer]:
    """The function that `load` returns, bound to an accessor's object."""

    def __init__(self, load: Callable[[], Callable[Concatenate[Any, Options], Answer]]) -> None:
        self.load = load

    def __get__(self, accessor: Any, owner: type) -> Callable[Options, Answer]:
        function: Any = self.load()
        return function if accessor is None else MethodType(function, accessor._obj)


def _on_each_result[**Options](
    analyse: Callable[Concatenate[Any, Options], Any],
) -> Callable[Concatenate[Any, Options], xr.DataTree]:
    @functools.wraps(analyse)
    def on_each(tree: xr.DataTree, /, *args: Options.args, **options: Options.kwargs) -> xr.DataTree:
        answers = {path: analyse(result, *args, **options) for path, result in _results(tree).items()}
        return xr.DataTree.from_dict(answers, name=tree.name)

    return on_each


@xr.register_dataarray_accessor("forced")
class FieldAccessor:
    """What `.forced` offers on a field: a DataArray, or a Dataset that holds one with its bounds."""

    def __init__(self, obj: xr.DataArray | xr.Dataset) -> None:
        self._obj = obj

    describe = _Method(lambda: decomposition.describe)
    anomaly = _Method(lambda: fields.anomaly)
    regrid = _Method(lambda: fields.regrid)
    decompose = _Method(lambda: decomposition.decompose)
    counterfactual = _Method(lambda: counterfactual)
    compare = _Method(lambda: analysis.compare)
    equivalent_ensemble_size = _Method(lambda: skill.equivalent_ensemble_size)
    score = _Method(lambda: skill.score)
    consistency_test = _Method(lambda: consistency.consistency_test)


@xr.register_dataset_accessor("forced")
class DatasetAccessor(FieldAccessor):
    """What `.forced` offers on a Dataset: the field's methods, and the analysis of a decomposition."""

    _obj: xr.Dataset

    draws = _Method(lambda: uncertainty.draws)
    synthetic_ensemble = _Method(lambda: uncertainty.synthetic_ensemble)
    regional_mean = _Method(lambda: analysis.regional_mean)
    index = _Method(lambda: analysis.index)
    trend = _Method(lambda: analysis.trend)
    change = _Method(lambda: analysis.change)
    attribute = _Method(lambda: analysis.attribute)
    contrast = _Method(lambda: analysis.contrast)
    difference = _Method(lambda: analysis.difference)
    variance_share = _Method(lambda: analysis.variance_share)
    signal_to_noise = _Method(lambda: analysis.signal_to_noise)
    time_of_emergence = _Method(lambda: analysis.time_of_emergence)
    outlook = _Method(lambda: analysis.outlook)
    warming_level = _Method(lambda: analysis.warming_level)

    def plot(
        self, period: Period | None = None, title: str | None = None, view: View | None = None
    ) -> Figure:
        """Draw a decomposition, the answer of an analysis, or a consistency test.

        Args:
            period: For a decomposition, the first and last year of the trend maps.
            title: The figure's title. A consistency test has its verdict there.
            view: "north" or "south" for maps over a pole, or their central longitude. By default it suits the
                data.

        Examples:
            >>> import xforced
            >>> result = xforced.tutorial.ensemble(members=1).tas.squeeze().forced.decompose()
            >>> type(result.forced.trend(region=["land", "ocean"]).forced.plot()).__name__
            'Figure'
        """
        if "p_value" in self._obj:
            return plot_result(self._obj)

        if ANALYSIS_ATTR in self._obj.attrs or any(str(name).endswith("_lower") for name in self._obj):
            return plot.analysis(self._obj, title, view)
        return plot.summary(self._obj, period, title, view)


@xr.register_datatree_accessor("forced")
class TreeAccessor:
    """What `.forced` offers on a tree of runs, or of results. Each analysis maps over the tree's results."""

    def __init__(self, tree: xr.DataTree) -> None:
        self._obj = tree

    decompose = _Method(lambda: archive.decompose_runs)
    regional_mean = _Method(lambda: _on_each_result(analysis.regional_mean))
    index = _Method(lambda: _on_each_result(analysis.index))
    trend = _Method(lambda: _on_each_result(analysis.trend))
    change = _Method(lambda: _on_each_result(analysis.change))
    attribute = _Method(lambda: _on_each_result(analysis.attribute))
    contrast = _Method(lambda: _on_each_result(analysis.contrast))
    variance_share = _Method(lambda: _on_each_result(analysis.variance_share))
    signal_to_noise = _Method(lambda: _on_each_result(analysis.signal_to_noise))
    time_of_emergence = _Method(lambda: _on_each_result(analysis.time_of_emergence))
    outlook = _Method(lambda: _on_each_result(analysis.outlook))
    warming_level = _Method(lambda: _on_each_result(analysis.warming_level))

    def plot(self, period: Period | None = None) -> dict[str, Figure]:
        """A summary figure of each result, by its path.

        Args:
            period: The first and last year of the trend maps.

        Examples:
            >>> import xforced
            >>> list(xforced.tutorial.ensemble(members=1).forced.decompose(variable=["tas"]).forced.plot())
            ['tas']
        """
        return {path: result.forced.plot(period) for path, result in _results(self._obj).items()}


def _results(tree: xr.DataTree) -> dict[str, xr.Dataset]:
    nodes = tree.subtree_with_keys
    results = {path: node.to_dataset() for path, node in nodes if "forced_response" in node.data_vars}
    if not results:
        raise InputError("The tree holds no decomposition. Call .forced.decompose() first.")
    return results
