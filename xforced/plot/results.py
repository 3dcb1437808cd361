"""Figures of a decomposition, and of its error where the truth is known."""

from collections.abc import Hashable, Mapping

import matplotlib.pyplot as plt
import numpy as np
import xarray as xr
from matplotlib.figure import Figure, SubFigure

from xforced.analysis import change, regional_mean, trend
from xforced.analysis.parts import Parts
from xforced.analysis.regional import RegionalParts
from xforced.errors import InputError
from xforced.fields import anomalies, is_member_dim, read_record
from xforced.fields.regions import Regions, named_weights
from xforced.fields.time.periods import Period, span
from xforced.fields.time.steps import TimeStep
from xforced.plot.answers import hatch_conflict
from xforced.plot.maps import View
from xforced.plot.panels import SIZE_COLOURS, colours, displayed, draw_fields, level_dim
from xforced.plot.series import cases, draw_series, series_figure, units_of
from xforced.results import SEASON_ATTR
from xforced.skill.matching import on_axes_of

_TREND_YEARS = 40


def summary(
    result: xr.Dataset, period: Period | None = None, title: str | None = None, view: View | None = None
) -> Figure:
    """The mean series with its forced part, the forced and internal trends, and the internal spread.

    Hatching marks where the trend of a temperature record conflicts with the models' warming pattern.
    A field with levels gets sections, and plain series get a panel each.

    Args:
        result: A decomposition. Of several records the first is drawn, and the title says so.
        period: The first and last year of the trends. None means the last 40 years of data.
        title: The figure's title. By default it names the method.
        view: "north", "south" or a central longitude. By default it suits the data.
    """
    if Parts(result).grid.size == 1:
        means = regional_mean(result)
        if "region" not in result.coords:  # one place is not the globe
            means = means.drop_vars("region", errors="ignore")
        return _means_figure(means, title or _title(result))
    parts, which = _first_record(result)
    with_data = parts.time.years[parts.forced.notnull().any(set(parts.forced.dims) - {parts.time.dim}).values]
    first, last = with_data[[0, -1]] if with_data.size else parts.years
    period = parts.period(period, (max(first, last - _TREND_YEARS + 1), last))
    trends, means = displayed(trend(parts.result, period)), _with_record(regional_mean(parts.result))

    figure = plt.figure(figsize=(11, 6.3), layout="constrained")
    figure.suptitle((title or _title(result)) + which, parse_math=False)
    top, bottom = figure.subfigures(2, squeeze=False, height_ratios=[1.1, 1])[:, 0]
    ((level, means),) = cases(means.drop_vars("region"), parts.record_dims, most=1).items()
    covered = float(means.coverage.max()) * parts.grid.coverage
    where = f"Mean over the data, which covers {covered:.0%} of the globe"
    if covered > 0.95:
        where = "Global mean"
    elif parts.grid.kind == "stations":
        where = f"Mean of {parts.grid.size} stations"
    heading = ", ".join(filter(None, [where, level, f"relative to {parts.reference_period}"]))
    draw_series(top, {heading: means}, ["record", "forced_response"], _label("Anomaly", means.record))

    left, right = bottom.subfigures(1, 2, squeeze=False, width_ratios=[2, 1])[0]
    maps = {
        f"{part.title()} trend, {span(period)}": trends[f"{part}_trend"] for part in ("forced", "internal")
    }
    axes = draw_fields(left, maps, _label("Trend", trends.forced_trend), colours(trends), view)
    hatch_conflict(axes[0], trends)
    _draw_internal_spread(right, parts, view)
    return figure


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
    chosen = named_weights(Parts(result).grid)[0] if regions is None else regions
    means = regional_mean(result, chosen).compute()
    if truth is not None:
        parts = RegionalParts(result, chosen)
        means["truth"] = parts.mean(_truth_like(parts, truth)).assign_attrs(units=parts.units).variable
    if regions is None:
        means = means.sel(
            region=means.forced_response.notnull().any(set(means.forced_response.dims) - {"region"})
        )
    return _means_figure(means, None)


def snapshot(
    result: xr.Dataset, year: int, truth: xr.DataArray | None = None, view: View | None = None
) -> Figure:
    """One year's anomaly and its forced response, beside the truth if given or else the internal variability.

    Args:
        result: A decomposition. Of several records the first is drawn, and of months their mean.
        year: The year to draw.
        truth: The true forced response, such as the mean of a large ensemble, with any baseline.
        view: As for `summary`.
    """
    parts, which = _first_record(result)
    if year not in parts.time.years:
        raise InputError(f"{year!r} is not among the record's years, {span(parts.years)}.")
    fields = {
        f"Record, {year}{which}": parts.forced + parts.internal,
        "Estimated forced response": parts.forced,
    }
    if truth is None:
        fields["Internal variability"] = parts.internal
    else:
        fields["True forced response"] = _truth_like(parts, truth)
    fields = {title: parts.mean_over(field, (year, year)) for title, field in fields.items()}
    _draw(_rows(parts, 12, 1)[0], parts, fields, f"Anomaly from {parts.reference_period}", view)
    return plt.gcf()


def error_maps(
    result: xr.Dataset, truth: xr.DataArray, period: Period | None = None, view: View | None = None
) -> Figure:
    """The forced response's root-mean-square error over all years, and its bias over a period.

    Args:
        result: A decomposition. Several records, such as members, are pooled.
        truth: The true forced response, with any baseline. An ensemble mean adds its own noise to the error.
        period: The first and last year of the bias. None means the last 20 years.
        view: As for `summary`.
    """
    parts = Parts(result)
    period, (left, right) = parts.period(period, parts.last_years()), _rows(parts, 10, 2)
    error = (parts.forced - _truth_like(parts, truth)).compute()
    rmse = (error**2).mean([parts.time.dim, *_pooled(parts)]) ** 0.5
    _draw(left, parts, {f"Error, {span(parts.years)}": rmse}, "RMSE", view, SIZE_COLOURS)
    bias = parts.mean_over(error, period).mean(_pooled(parts))
    _draw(right, parts, {f"Bias, {span(period)}": bias}, "Estimate less truth", view)
    return plt.gcf()


def change_maps(
    result: xr.Dataset, period: Period | None = None, baseline: Period | None = None, view: View | None = None
) -> Figure:
    """The forced change between two periods, and the standard deviation of internal variability.

    Args:
        result: A decomposition. Several records, such as members, are pooled.
        period: The first and last year of the later period. None means the last 20 years.
        baseline: The same for the earlier period. None means the first 20 years.
        view: As for `summary`.
    """
    parts = Parts(result.compute())
    period, baseline = parts.period(period, parts.last_years()), parts.period(baseline, parts.first_years())
    left, right = _rows(parts, 10, 2)
    forced = change(parts.result, period, baseline).forced_change.mean(_pooled(parts))
    _draw(left, parts, {f"Forced change, {span(period)} less {span(baseline)}": forced}, "Change", view)
    _draw_internal_spread(right, parts, view)
    return plt.gcf()


def _title(result: xr.Dataset) -> str:
    return f"Forced response and internal variability (method {result.attrs.get('method', 'unknown')})"


def _label(meaning: str, variable: xr.DataArray) -> str:
    return f"{meaning} ({units_of(variable) or 'input units'})"


def _with_record(means: xr.Dataset) -> xr.Dataset:
    return displayed(means).rename(total="record")


def _means_figure(means: xr.Dataset, title: str | None) -> Figure:
    """A panel for each region, level or series of a table. Members are drawn as their range."""
    time_dim = read_record(means, "forced_response").require_time().dim
    listed = [dim for dim in means.forced_response.dims if dim != time_dim and not is_member_dim(means[dim])]
    panels = {}
    for name, case in cases(_with_record(means), listed).items():
        covered = float(case.coverage.mean()) if "coverage" in case else 1
        panels[name if covered >= 0.9 else f"{name} ({covered:.0%} covered)"] = case
    figure = series_figure(len(panels))
    names = [name for name in ("record", "forced_response", "truth") if name in case]
    draw_series(figure, panels, names, _label("Anomaly", case.record))
    if len(panels) < (count := int(np.prod([means.sizes[dim] for dim in listed]))):
        title = f"{title or 'Regional means'}, first {len(panels)} of {count} series"
    if title:
        figure.suptitle(title, parse_math=False)
    return figure


def _pooled(parts: Parts) -> list[Hashable]:
    """The dimensions of separate records, but for levels."""
    return [dim for dim in parts.record_dims if dim != level_dim(parts.forced)]


def _first_record(result: xr.Dataset) -> tuple[Parts, str]:
    """One record in memory, with its levels, and words that say which if there were several."""
    dims = _pooled(Parts(result))
    which = "".join(f", {dim} {result[dim].values[0]}" for dim in dims if result.sizes[dim] > 1)
    return Parts(result.isel(dict.fromkeys(dims, 0)).compute()), which


def _rows(parts: Parts, width: float, count: int) -> list[SubFigure]:
    """A new figure, in parts side by side."""
    if not parts.grid.dims:
        raise InputError("Plain series have no map. Draw them with .forced.plot().")
    return list(plt.figure(figsize=(width, 3.5), layout="constrained").subfigures(1, count, squeeze=False)[0])


def _draw(
    row: SubFigure,
    parts: Parts,
    fields: Mapping[str, xr.DataArray],
    meaning: str,
    view: View | None,
    cmap: str | None = None,
) -> None:
    """Draw fields that are in the decomposition's units."""
    labelled = {title: field.assign_attrs(units=parts.units) for title, field in fields.items()}
    shown = displayed(xr.Dataset(labelled, attrs={"field": parts.forced.attrs.get("long_name", "")}))
    label = _label(meaning, shown[next(iter(fields))])
    draw_fields(row, {title: shown[title] for title in fields}, label, cmap or colours(shown), view)


def _draw_internal_spread(row: SubFigure, parts: Parts, view: View | None) -> None:
    departures = parts.internal - parts.mean_over(parts.internal, parts.years)
    spread = (departures**2).mean([parts.time.dim, *_pooled(parts)]) ** 0.5
    _draw(row, parts, {"Internal variability": spread}, "Standard deviation", view, SIZE_COLOURS)


def _truth_like(parts: Parts, truth: xr.DataArray) -> xr.DataArray:
    """A true forced response with the decomposition's labels, steps, units, gaps and baseline."""
    given, record = read_record(truth), read_record(parts.result, "forced_response")
    is_annual = given.require_time().step == "year"
    if is_annual and parts.time.step != "year":
        raise InputError("The truth is annual and the decomposition is not. Decompose with freq='year'.")
    if extra := [str(dim) for dim in given.record_dims if dim != level_dim(parts.forced)]:
        raise InputError(f"The truth is one field, but this one also has {extra}. Average over them first.")
    given = anomalies(
        given, step=TimeStep.of(parts.time.step, None if is_annual else parts.result.attrs.get(SEASON_ATTR))
    )
    values = on_axes_of(record, given)
    if values.sizes[parts.time.dim] != len(parts.time.years):
        raise InputError(f"The truth must cover the decomposition's years, {span(parts.years)}.")
    values = values.where(record.data.notnull())
    return values - values.where(parts.along_time(parts.in_reference)).mean(parts.time.dim)
