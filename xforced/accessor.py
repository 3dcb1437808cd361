"""The `.forced` accessors. Each method hands its object to a free function, imported on first use."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import xarray as xr

from xforced.errors import InputError

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from xforced.fields.regions import Region, Regions
    from xforced.fields.time.steps import SeasonLike

Labelled = xr.DataArray | xr.Dataset
Period = tuple[int, int]


@xr.register_dataarray_accessor("forced")
class FieldAccessor:
    """What `.forced` offers on a field: a DataArray, or a Dataset that holds one with its bounds."""

    def __init__(self, obj: Labelled) -> None:
        self._obj = obj

    def anomaly(
        self,
        reference_period: Any = None,
        freq: str = "year",
        variable: Hashable | None = None,
        season: SeasonLike | None = None,
    ) -> xr.DataArray:
        """Annual, seasonal or monthly anomalies. See `xforced.fields.anomaly`."""
        from xforced.fields import anomaly

        return anomaly(self._obj, reference_period, freq, variable, season)

    def regrid(
        self, target: Any = None, method: str = "bilinear", variable: Hashable | None = None
    ) -> xr.DataArray:
        """Move the field to another grid, by default GISTEMP's. See `xforced.fields.regrid`."""
        from xforced.fields import regrid

        return regrid(self._obj, target, method, variable)

    def decompose(
        self,
        method: str = "unet",
        model: Any = None,
        reference_period: Any = None,
        freq: str = "year",
        variable: Hashable | list[Hashable] | None = None,
        device: Any = None,
        reference: Labelled | None = None,
        member_dim: str | None = None,
        driver: Labelled | None = None,
        season: SeasonLike | None = None,
        **tuning: float,
    ) -> Any:
        """Split the field into `forced_response` and `internal_variability`, with `forced_stderr`.

        See `xforced.decomposition.decompose`.
        """
        from xforced.decomposition import decompose

        return decompose(
            self._obj,
            method,
            model,
            reference_period,
            freq,
            variable,
            device,
            reference,
            member_dim,
            driver,
            season,
            **tuning,
        )

    def compare(
        self,
        methods: Sequence[str] | None = None,
        period: Period | None = None,
        region: Regions | None = None,
        level: float = 0.9,
        **options: Any,
    ) -> xr.Dataset:
        """The forced trend by several methods, side by side. See `xforced.analysis.compare`."""
        from xforced.analysis import compare

        return compare(self._obj, methods, period, region, level, **options)

    def equivalent_ensemble_size(
        self,
        member_dim: Hashable | None = None,
        method: str = "unet",
        regions: Regions | None = None,
        model: Any = None,
        variable: Hashable | None = None,
        reference: Labelled | None = None,
        device: Any = None,
        driver: Labelled | None = None,
    ) -> xr.Dataset:
        """How many members of this ensemble a method's estimate from one member is worth.

        See `xforced.skill.equivalent_ensemble_size`.
        """
        from xforced.skill import equivalent_ensemble_size

        return equivalent_ensemble_size(
            self._obj, member_dim, method, regions, model, variable, reference, device, driver
        )

    def score(
        self,
        estimates: Labelled | Mapping[str, Labelled],
        member_dim: Hashable | None = None,
        regions: Regions | None = None,
        variable: Hashable | None = None,
        trend_period: Period | None = None,
    ) -> xr.Dataset:
        """Score estimates from any source against this ensemble. See `xforced.skill.score`."""
        from xforced.skill import score

        return score(self._obj, estimates, member_dim, regions, variable, trend_period)

    def consistency_test(
        self,
        trusted_runs: Labelled | Sequence[Labelled],
        method: Any = "multiscale",
        alpha: float = 0.05,
        permutations: int | None = None,
        seed: int = 0,
        variable: str | Sequence[str] | None = None,
        member_dim: Hashable | None = None,
        regions: Regions | None = None,
        ignore_gaps: bool = False,
        **more: Any,
    ) -> xr.Dataset:
        """Test whether these runs could be further members of a trusted ensemble.

        See `xforced.consistency.consistency_test`.
        """
        from xforced.consistency import consistency_test

        options = (method, alpha, permutations, seed, variable, member_dim, regions, ignore_gaps)
        return consistency_test(self._obj, trusted_runs, *options, **more)


@xr.register_dataset_accessor("forced")
class DatasetAccessor(FieldAccessor):
    """What `.forced` offers on a Dataset: the field's methods, and the analysis of a decomposition."""

    _obj: xr.Dataset

    def draws(self, n: int = 100, seed: int = 0) -> xr.DataArray:
        """Forced responses as plausible as the estimate. See `xforced.uncertainty.draws`."""
        from xforced.uncertainty import draws

        return draws(self._obj, n, seed)

    def regional_mean(
        self, region: Regions = "globe", level: float = 0.9, season: SeasonLike | None = None
    ) -> xr.Dataset:
        """Area means of both parts, with an interval. See `xforced.analysis.regional_mean`."""
        from xforced.analysis import regional_mean

        return regional_mean(self._obj, region, level, season)

    def index(
        self, name: str, level: float = 0.9, season: SeasonLike | None = None, pattern: bool = False
    ) -> xr.Dataset:
        """An index such as "amv" or "pdo", free of forced change. See `xforced.analysis.index`."""
        from xforced.analysis import index

        return index(self._obj, name, level, season, pattern)

    def trend(
        self,
        period: Period | None = None,
        region: Regions | None = None,
        level: float = 0.9,
        season: SeasonLike | None = None,
        attribute: bool = False,
    ) -> xr.Dataset:
        """A trend split into its forced and internal parts. See `xforced.analysis.trend`."""
        from xforced.analysis import trend

        return trend(self._obj, period, region, level, season, attribute)

    def change(
        self,
        period: Period | int | None = None,
        baseline: Period | int | None = None,
        region: Regions | None = None,
        level: float = 0.9,
        season: SeasonLike | None = None,
        attribute: bool = False,
    ) -> xr.Dataset:
        """The total, forced and internal change from a baseline. See `xforced.analysis.change`."""
        from xforced.analysis import change

        return change(self._obj, period, baseline, region, level, season, attribute)

    def attribute(
        self, region: Regions | None = None, level: float = 0.9, season: SeasonLike | None = None
    ) -> xr.Dataset:
        """The anthropogenic and natural parts of the forced response. See `xforced.analysis.attribute`."""
        from xforced.analysis import attribute

        return attribute(self._obj, region, level, season)

    def contrast(
        self,
        first: Region,
        second: Region,
        period: Period | None = None,
        ratio: bool = False,
        level: float = 0.9,
        season: SeasonLike | None = None,
    ) -> xr.Dataset:
        """The difference of two regions, or the ratio of their trends. See `xforced.analysis.contrast`."""
        from xforced.analysis import contrast

        return contrast(self._obj, first, second, period, ratio, level, season)

    def difference(self, other: xr.Dataset) -> xr.Dataset:
        """This result less an independent one, with true errors. See `xforced.analysis.difference`."""
        from xforced.analysis import difference

        return difference(self._obj, other)

    def variance_share(
        self, region: Regions | None = None, level: float = 0.9, season: SeasonLike | None = None
    ) -> xr.Dataset:
        """The forced share of the variance. See `xforced.analysis.variance_share`."""
        from xforced.analysis import variance_share

        return variance_share(self._obj, region, level, season)

    def signal_to_noise(
        self,
        baseline: Period | None = None,
        region: Regions | None = None,
        level: float = 0.9,
        season: SeasonLike | None = None,
    ) -> xr.Dataset:
        """Forced change in units of internal spread. See `xforced.analysis.signal_to_noise`."""
        from xforced.analysis import signal_to_noise

        return signal_to_noise(self._obj, baseline, region, level, season)

    def time_of_emergence(
        self,
        threshold: float = 2.0,
        baseline: Period | None = None,
        region: Regions | None = None,
        level: float = 0.9,
        season: SeasonLike | None = None,
    ) -> xr.Dataset:
        """The year from which forced change stays above the noise.

        See `xforced.analysis.time_of_emergence`.
        """
        from xforced.analysis import time_of_emergence

        return time_of_emergence(self._obj, threshold, baseline, region, level, season)

    def plot(self, period: Period | None = None, title: str | None = None) -> Figure:
        """Draw a decomposition, an analysis or a consistency test. See `xforced.plot.summary`."""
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
        self._tree = tree

    def decompose(self, method: str = "unet", **options: Any) -> xr.DataTree:
        """Decompose each run, with the options of `decompose`. See `xforced.archive.decompose_runs`."""
        from xforced.archive import decompose_runs

        return decompose_runs(self._tree, method=method, **options)

    def regional_mean(self, *args: Any, **options: Any) -> xr.DataTree:
        """`DatasetAccessor.regional_mean` of each result."""
        return self._each("regional_mean", args, options)

    def index(self, *args: Any, **options: Any) -> xr.DataTree:
        """`DatasetAccessor.index` of each result."""
        return self._each("index", args, options)

    def trend(self, *args: Any, **options: Any) -> xr.DataTree:
        """`DatasetAccessor.trend` of each result."""
        return self._each("trend", args, options)

    def change(self, *args: Any, **options: Any) -> xr.DataTree:
        """`DatasetAccessor.change` of each result."""
        return self._each("change", args, options)

    def attribute(self, *args: Any, **options: Any) -> xr.DataTree:
        """`DatasetAccessor.attribute` of each result."""
        return self._each("attribute", args, options)

    def contrast(self, *args: Any, **options: Any) -> xr.DataTree:
        """`DatasetAccessor.contrast` of each result."""
        return self._each("contrast", args, options)

    def variance_share(self, *args: Any, **options: Any) -> xr.DataTree:
        """`DatasetAccessor.variance_share` of each result."""
        return self._each("variance_share", args, options)

    def signal_to_noise(self, *args: Any, **options: Any) -> xr.DataTree:
        """`DatasetAccessor.signal_to_noise` of each result."""
        return self._each("signal_to_noise", args, options)

    def time_of_emergence(self, *args: Any, **options: Any) -> xr.DataTree:
        """`DatasetAccessor.time_of_emergence` of each result."""
        return self._each("time_of_emergence", args, options)

    def plot(self, period: Period | None = None) -> dict[str, Figure]:
        """A summary figure of each result, by its path."""
        return {path: result.forced.plot(period) for path, result in self._results().items()}

    def _each(self, analysis: str, args: tuple[Any, ...], options: dict[str, Any]) -> xr.DataTree:
        answers = {
            path: getattr(result.forced, analysis)(*args, **options)
            for path, result in self._results().items()
        }
        return xr.DataTree.from_dict(answers, name=self._tree.name)

    def _results(self) -> dict[str, xr.Dataset]:
        nodes = self._tree.subtree_with_keys
        results = {path: node.to_dataset() for path, node in nodes if "forced_response" in node.data_vars}
        if not results:
            raise InputError("The tree holds no decomposition. Call .forced.decompose() first.")
        return results
