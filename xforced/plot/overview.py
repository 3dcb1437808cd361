"""A whole decomposition in one figure."""

import matplotlib.pyplot as plt
import xarray as xr
from matplotlib.figure import Figure

from xforced.analysis import trend
from xforced.analysis.conflict import CONFLICT_SIZE
from xforced.analysis.parts import Parts
from xforced.analysis.regional import RegionalParts
from xforced.fields.time.periods import Period, span
from xforced.plot.inputs import colours, first_record, units_label
from xforced.plot.maps import hatch, map_axes
from xforced.plot.panels import draw_alike, draw_internal_spread
from xforced.plot.series import draw_series, plain_series

_TREND_YEARS = 40


def summary(result: xr.Dataset, period: Period | None = None, title: str | None = None) -> Figure:
    """The mean series with its forced part, the forced and internal trends, and the internal spread.

    Hatching marks where the trend of a temperature record conflicts with the models' warming pattern.
    Plain series get a panel each, and no maps.

    Args:
        result: A decomposition. Of several records the first is drawn, and the title says so.
        period: The first and last year of the trends. None means the last 40 years of data.
        title: The figure's title. By default it names the method.
    """
    title = (
        title or f"Forced response and internal variability (method {result.attrs.get('method', 'unknown')})"
    )
    if Parts(result).grid.size == 1:
        return plain_series(result, title)
    parts, which = first_record(result)
    with_data = parts.time.years[parts.forced.notnull().any(parts.grid.dims).values]
    first, last = with_data[[0, -1]] if with_data.size else parts.years
    period = parts.period(period, (max(first, last - _TREND_YEARS + 1), last))
    trends = trend(parts.result, period)

    figure = plt.figure(figsize=(11, 6), layout="constrained")
    figure.suptitle(title + which, parse_math=False)
    rows = figure.add_gridspec(2, 1, height_ratios=[1.1, 1])
    top, bottom = figure.add_subfigure(rows[0]), figure.add_subfigure(rows[1])

    series, means = top.add_subplot(), RegionalParts(parts.result, ["globe"])
    draw_series([series], means)
    covered = float(means.coverage.max()) * parts.grid.coverage
    where = (
        "Global mean" if covered > 0.95 else f"Mean over the data, which covers {covered:.0%} of the globe"
    )
    series.set_title(f"{where}, relative to {parts.reference_period}", fontsize="medium")
    series.legend(frameon=False, ncols=3)

    axes = [map_axes(bottom, 1, 3, number, grid=parts.grid) for number in (1, 2, 3)]
    maps = {
        f"{part.title()} trend, {span(period)}": trends[f"{part}_trend"] for part in ("forced", "internal")
    }
    draw_alike(axes[:2], maps, f"Trend ({units_label(parts)} per decade)", colours(parts.forced))
    if "conflict" in trends:
        hatch(axes[0], abs(trends["conflict"]) > CONFLICT_SIZE, "Record and models' pattern conflict")
    draw_internal_spread(axes[2], parts)
    return figure
