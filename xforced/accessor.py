"""The `.forced` accessors.

Each method is a free function with the accessor's object as its first argument. So its signature, help and
example are written once, and it is imported only when first used.
"""

from __future__ import annotations

import functools
import pkgutil
from collections.abc import Callable
from types import MethodType
from typing import TYPE_CHECKING, Any

import xarray as xr

from xforced.errors import InputError

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from xforced.fields.time.periods import Period


class _Method:
    """The function at `path`, bound to an accessor's object."""

    def __init__(self, path: str) -> None:
        self.path = path

    def __get__(self, accessor: Any, owner: type) -> Callable[..., Any]:
        function = self.function()
        return function if accessor is None else MethodType(function, accessor._obj)

    def function(self) -> Callable[..., Any]:
        return pkgutil.resolve_name(f"xforced.{self.path}")


class _OnEachResult(_Method):
    """The same, applied to every result in a tree."""

    def function(self) -> Callable[..., Any]:
        analysis = super().function()

        @functools.wraps(analysis)
        def on_each(tree: xr.DataTree, *args: Any, **options: Any) -> xr.DataTree:
            answers = {path: analysis(result, *args, **options) for path, result in _results(tree).items()}
            return xr.DataTree.from_dict(answers, name=tree.name)

        return on_each


@xr.register_dataarray_accessor("forced")
class FieldAccessor:
    """What `.forced` offers on a field: a DataArray, or a Dataset that holds one with its bounds."""

    def __init__(self, obj: xr.DataArray | xr.Dataset) -> None:
        self._obj = obj

    anomaly = _Method("fields:anomaly")
    regrid = _Method("fields:regrid")
    decompose = _Method("decomposition:decompose")
    compare = _Method("analysis:compare")
    equivalent_ensemble_size = _Method("skill:equivalent_ensemble_size")
    score = _Method("skill:score")
    consistency_test = _Method("consistency:consistency_test")


@xr.register_dataset_accessor("forced")
class DatasetAccessor(FieldAccessor):
    """What `.forced` offers on a Dataset: the field's methods, and the analysis of a decomposition."""

    _obj: xr.Dataset

    draws = _Method("uncertainty:draws")
    regional_mean = _Method("analysis:regional_mean")
    index = _Method("analysis:index")
    trend = _Method("analysis:trend")
    change = _Method("analysis:change")
    attribute = _Method("analysis:attribute")
    contrast = _Method("analysis:contrast")
    difference = _Method("analysis:difference")
    variance_share = _Method("analysis:variance_share")
    signal_to_noise = _Method("analysis:signal_to_noise")
    time_of_emergence = _Method("analysis:time_of_emergence")

    def plot(self, period: Period | None = None, title: str | None = None) -> Figure:
        """Draw a decomposition, the answer of an analysis, or a consistency test.

        Args:
            period: For a decomposition, the first and last year of the trend maps.
            title: The figure's title. A consistency test has its verdict there.

        Examples:
            >>> import xforced
            >>> result = xforced.tutorial.ensemble(members=1).tas.squeeze().forced.decompose()
            >>> type(result.forced.trend(region=["land", "ocean"]).forced.plot()).__name__
            'Figure'
        """
        if "p_value" in self._obj:
            from xforced.consistency.plot import plot_result

            return plot_result(self._obj)
        from xforced.plot import analysis, summary

        if any(str(name).endswith("_lower") for name in self._obj):
            return analysis(self._obj, title)
        return summary(self._obj, period, title)


@xr.register_datatree_accessor("forced")
class TreeAccessor:
    """What `.forced` offers on a tree of runs, or of results. Each analysis maps over the tree's results."""

    def __init__(self, tree: xr.DataTree) -> None:
        self._obj = tree

    decompose = _Method("archive:decompose_runs")
    regional_mean = _OnEachResult("analysis:regional_mean")
    index = _OnEachResult("analysis:index")
    trend = _OnEachResult("analysis:trend")
    change = _OnEachResult("analysis:change")
    attribute = _OnEachResult("analysis:attribute")
    contrast = _OnEachResult("analysis:contrast")
    variance_share = _OnEachResult("analysis:variance_share")
    signal_to_noise = _OnEachResult("analysis:signal_to_noise")
    time_of_emergence = _OnEachResult("analysis:time_of_emergence")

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
