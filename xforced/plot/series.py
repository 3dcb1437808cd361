"""Line figures: regional series, and error against ensemble size."""

import matplotlib.pyplot as plt
import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from xforced.analysis import regional_mean
from xforced.analysis.parts import Parts
from xforced.analysis.regional import RegionalParts
from xforced.errors import InputError
from xforced.fields import is_member_dim
from xforced.fields.regions import Regions
from xforced.plot.inputs import displayed, truth_like, units_label

FORCED_COLOUR, RECORD_COLOUR, TRUTH_COLOUR = "#c1272d", "0.45", "#0b5394"
MAX_PANELS = 20

_TITLES = {
    "globe": "Globe",
    "north_atlantic": "North Atlantic",
    "north_pacific": "North Pacific",
    "nino3": "Niño 3",
    "nino34": "Niño 3.4",
    "arctic": "North of 60°N",
    "antarctic": "South of 60°S",
    "land_60s_60n": "Land, 60°S-60°N",
    "ocean_60s_60n": "Ocean, 60°S-60°N",
}


def regional_series(
    result: xr.Dataset, regions: Regions | None = None, truth: xr.DataArray | None = None
) -> Figure:
    """Regional means of the record and of its forced response, one panel a region.

    One record is drawn with the 90% interval of its forced response. Several, such as the members of an
    ensemble, are drawn as their mean and their 5-95% range.

    Args:
        result: A decomposition.
        regions: Names, boxes or masks. None means those of the eight default regions that the data covers.
        truth: The true forced response, such as the mean of a large ensemble, with any baseline.
    """
    result = displayed(result).compute()
    parts = RegionalParts(result, regions, squeeze=False)
    if regions is None:
        covered = parts.forced.notnull().any(set(parts.forced.dims) - {"region"}).values
        regions = np.array(parts.names)[covered].tolist()
        parts = RegionalParts(result, regions)
    figure, axes = _panels(np.array(parts.names))
    draw_series(axes, parts, regions=regions)
    for ax, coverage in zip(axes, parts.coverage.transpose("region", ...).values, strict=True):
        if coverage.mean() < 0.9:
            ax.title.set_text(f"{ax.get_title()} ({coverage.mean():.0%} covered)")
    if truth is not None:
        means = parts.mean(truth_like(parts, truth)).mean(parts.record_dims)
        for ax, mean in zip(axes, means.transpose("region", ...).values, strict=True):
            ax.plot(_years(parts), mean, color=TRUTH_COLOUR, linewidth=1.2, label="Truth")
    figure.legend(*axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=4, frameon=False)
    return figure


def plain_series(result: xr.Dataset, title: str) -> Figure:
    """A panel for each series of a table, or one for a lone series. Members are drawn as their range."""
    result = displayed(result)
    tables = [dim for dim in Parts(result).record_dims if result.sizes[dim] > 1]
    tables = [dim for dim in tables if not is_member_dim(result[dim])]
    if tables[1:]:
        raise InputError(f"The series vary along {tables}. Select along all but one of those.")
    along = tables[0] if tables else None
    if along and result.sizes[along] > MAX_PANELS:
        title += f", first {MAX_PANELS} of {result.sizes[along]} series"
        result = result.isel({along: slice(MAX_PANELS)})
    figure, axes = _panels(result[along].values if along else np.array([""]))
    draw_series(axes, Parts(result.compute()), along)
    figure.suptitle(title, parse_math=False)
    figure.legend(*axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=4, frameon=False)
    return figure


def draw_series(
    axes: list[Axes], parts: Parts, along: str | None = "region", regions: Regions = "globe"
) -> None:
    """Draw the record and forced response at each place `along` a dimension on its own axes."""
    means = xr.Dataset({"record": parts.forced + parts.internal, "forced": parts.forced})
    others = [dim for dim in means.dims if dim not in (parts.time.dim, along)]
    records = [dim for dim in others if means.sizes[dim] > 1]
    if not records or records == parts.axes.pooled:
        ends = regional_mean(parts.result, regions)
        for end in ("lower", "upper"):
            means[end] = ends[f"forced_response_{end}"].variable
    means = means.compute().squeeze([dim for dim in others if dim not in records])
    years = _years(parts)
    for number, ax in enumerate(axes):
        mean = means.isel({along: number}) if along else means
        if records:
            _draw_range(ax, years, mean["record"], records, RECORD_COLOUR, "Records")
        else:
            ax.plot(years, mean["record"], color=RECORD_COLOUR, linewidth=0.8, label="Record")
        if "lower" in mean:
            band = np.stack([mean["lower"].mean(records), mean["upper"].mean(records)])
            ax.fill_between(years, *band, color=FORCED_COLOUR, alpha=0.25, linewidth=0, label="90% interval")
        else:
            _draw_range(ax, years, mean["forced"], records, FORCED_COLOUR, "Forced")
        ax.plot(
            years, mean["forced"].mean(records), color=FORCED_COLOUR, linewidth=1.8, label="Forced response"
        )
        ax.set(xlabel="Year", xlim=(years[0], years[-1]))
        ax.set_ylabel(f"Anomaly ({units_label(parts)})", parse_math=False)
        ax.grid(alpha=0.25)


def _draw_range(
    ax: Axes, years: np.ndarray, series: xr.DataArray, dims: list, colour: str, label: str
) -> None:
    band = series.quantile([0.05, 0.95], dims, skipna=False).values
    ax.fill_between(years, *band, color=colour, alpha=0.3, linewidth=0, label=f"{label}, 5-95%")


def ensemble_size(scores: xr.Dataset) -> Figure:
    """The error of sub-ensemble means against their size, with the estimate's error as a line across it.

    They cross at `n_eq_paper`. Both errors are measured from the mean of all members, so the curve falls to
    zero at the full size, and a small ensemble cannot show an estimate's whole worth.

    Args:
        scores: From `.forced.equivalent_ensemble_size()`, or `xforced.skill.score` of one or more estimators.
    """
    if "subensemble_rmse" not in scores:
        raise InputError("This needs the Dataset that .forced.equivalent_ensemble_size() returns.")
    scores = scores[["subensemble_rmse", "rmse_paper", "n_eq_paper"]].compute()
    if "estimator" not in scores.coords:
        scores = scores.assign_coords(estimator=scores.attrs.get("method", "estimate"))
    scores = scores.expand_dims([dim for dim in ("region", "estimator") if dim not in scores.dims])
    if extra := [str(dim) for dim in scores.dims if dim not in ("region", "estimator", "size")]:
        raise InputError(f"The scores also vary along {extra}. Select one with .isel().")
    figure, axes = _panels(scores["region"].values)
    for number, ax in enumerate(axes):
        region = scores.isel(region=number).transpose("estimator", ...)
        ax.plot(region["size"], region.subensemble_rmse[0], ".-", color="0.2", label="Sub-ensemble mean")
        for shade, (name, error, size) in enumerate(
            zip(region["estimator"].values, region.rmse_paper.values, region.n_eq_paper.values, strict=True)
        ):
            ax.axhline(error, color=f"C{shade}", label=f"{name}: {size:.1f} members")
            ax.plot(size, error, "o", color=f"C{shade}")
        ax.set(xlabel="Members averaged", ylim=(0, None))
        ax.set_ylabel(f"RMSE ({scores.rmse_paper.attrs.get('units', 'input units')})", parse_math=False)
        ax.locator_params(axis="x", integer=True)
        ax.legend(frameon=False, fontsize="small")
    return figure


def _years(parts: Parts) -> np.ndarray:
    return parts.time.years if parts.time.step == "year" else parts.time.positions / 12


def _panels(regions: np.ndarray) -> tuple[Figure, list[Axes]]:
    columns = regions.size if regions.size <= 3 else 2 if regions.size == 4 else 4
    rows = -(-regions.size // columns)
    figure = plt.figure(figsize=(max(3.4 * columns, 6.5), 2.7 * rows + 0.6), layout="constrained")
    axes = [figure.add_subplot(rows, columns, number + 1) for number in range(regions.size)]
    for ax, name in zip(axes, regions, strict=True):
        ax.set_title(_TITLES.get(name, name), fontsize="medium", parse_math=False)
    return figure, axes
