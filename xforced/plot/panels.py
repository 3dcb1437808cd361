"""Figures made of maps side by side."""

import matplotlib.pyplot as plt
import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from xforced.analysis.parts import Parts
from xforced.errors import InputError
from xforced.fields.time.periods import Period, span
from xforced.plot.inputs import colours, displayed, first_record, truth_like, units_label
from xforced.plot.maps import add_colorbar, centred_limits, draw_map, largest, map_axes


def snapshot(result: xr.Dataset, year: int, truth: xr.DataArray | None = None) -> Figure:
    """One year's anomaly and its forced response, beside the truth if given or else the internal variability.

    Args:
        result: A decomposition. Of several records the first is drawn, and of months their mean.
        year: The year to draw.
        truth: The true forced response, such as the mean of a large ensemble, with any baseline.
    """
    parts, which = first_record(result)
    if year not in parts.time.years:
        raise InputError(f"{year!r} is not among the record's years, {span(parts.years)}.")
    fields = {
        f"Record, {year}{which}": parts.forced + parts.internal,
        "Estimated forced response": parts.forced,
    }
    if truth is None:
        fields["Internal variability"] = parts.internal
    else:
        fields["True forced response"] = truth_like(parts, truth)
    steps = {parts.time.dim: np.flatnonzero(parts.time.years == year)}
    figure, axes = _row(3, parts)
    draw_alike(
        axes,
        {title: field.isel(steps).mean(parts.time.dim) for title, field in fields.items()},
        f"Anomaly from {parts.reference_period} ({units_label(parts)})",
        colours(parts.forced),
    )
    return figure


def error_maps(result: xr.Dataset, truth: xr.DataArray, period: Period | None = None) -> Figure:
    """The forced response's root-mean-square error over all years, and its bias over a period.

    Args:
        result: A decomposition. Several records, such as members, are pooled.
        truth: The true forced response, with any baseline. An ensemble mean adds its own noise to the error.
        period: The first and last year of the bias. None means the last 20 years.
    """
    parts = Parts(displayed(result))
    period, records, units = parts.period(period, parts.last_years()), parts.record_dims, units_label(parts)
    error = (parts.forced - truth_like(parts, truth)).compute()
    figure, axes = _row(2, parts)
    rmse = (error**2).mean([parts.time.dim, *records]) ** 0.5
    draw_size(axes[0], rmse, f"Error, {span(parts.years)}", f"RMSE ({units})")
    bias = parts.mean_over(error, period).mean(records)
    draw_map(
        axes[1], bias, f"Bias, {span(period)}", f"Estimate less truth ({units})", cmap=colours(parts.forced)
    )
    return figure


def change_maps(result: xr.Dataset, period: Period | None = None, baseline: Period | None = None) -> Figure:
    """The forced change between two periods, and the standard deviation of internal variability.

    Args:
        result: A decomposition. Several records, such as members, are pooled.
        period: The first and last year of the later period. None means the last 20 years.
        baseline: The same for the earlier period. None means the first 20 years.
    """
    parts = Parts(displayed(result).compute())
    period, baseline = parts.period(period, parts.last_years()), parts.period(baseline, parts.first_years())
    change = parts.mean_over(parts.forced, period) - parts.mean_over(parts.forced, baseline)
    figure, axes = _row(2, parts)
    title = f"Forced change, {span(period)} less {span(baseline)}"
    draw_map(
        axes[0],
        change.mean(parts.record_dims),
        title,
        f"Change ({units_label(parts)})",
        cmap=colours(parts.forced),
    )
    draw_internal_spread(axes[1], parts)
    return figure


def draw_alike(axes: list[Axes], fields: dict[str, xr.DataArray], label: str, cmap: str) -> None:
    """Draw titled maps on one colour scale, centred on zero."""
    limits = centred_limits(*fields.values())
    for ax, (title, field) in zip(axes, fields.items(), strict=True):
        drawn = draw_map(ax, field, title, limits=limits, cmap=cmap, colorbar=False)
    add_colorbar(axes, drawn, label)


def draw_size(ax: Axes, field: xr.DataArray, title: str, label: str) -> None:
    """Draw a field that cannot be negative."""
    draw_map(ax, field, title, label, (0, largest(field)), "YlOrBr")


def draw_internal_spread(ax: Axes, parts: Parts) -> None:
    departures = parts.internal - parts.mean_over(parts.internal, parts.years)
    spread = (departures**2).mean([parts.time.dim, *parts.record_dims]) ** 0.5
    draw_size(ax, spread, "Internal variability", f"Standard deviation ({units_label(parts)})")


def _row(count: int, parts: Parts) -> tuple[Figure, list[Axes]]:
    if not parts.grid.dims:
        raise InputError("Plain series have no map. Draw them with .forced.plot().")
    width = 4 if count > 2 else 5
    figure = plt.figure(figsize=(width * count, width / 2 + 1.1), layout="constrained")
    return figure, [map_axes(figure, 1, count, number + 1, grid=parts.grid) for number in range(count)]
