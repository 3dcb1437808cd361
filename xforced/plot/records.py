"""Figures of a record beside others that were made from it."""

import matplotlib.pyplot as plt
import numpy as np
import xarray as xr
from matplotlib.figure import Figure

from xforced.analysis import regional_mean
from xforced.analysis.regional import RegionalParts, parts_of
from xforced.errors import InputError
from xforced.fields import Field, anomalies, identify_quantity, read_record
from xforced.fields.regions import Regions
from xforced.fields.time.periods import span
from xforced.fields.time.selection import select
from xforced.plot.maps import View
from xforced.plot.panels import colours, displayed, draw_fields
from xforced.plot.series import FORCED_COLOUR, cases, draw_series, series_figure, units_of

_RECENT_YEARS = 20


def counterfactual(
    record: xr.DataArray, without: xr.DataArray, title: str | None = None, view: View | None = None
) -> Figure:
    """A record's annual means beside its counterfactual's, and what was taken out of its last 20 years.

    That is drawn for each calendar month, and as a map.

    Args:
        record: The field. Of several records the first is drawn, and the title says so.
        without: What `counterfactual` made of it.
        title: The figure's title.
        view: As for `summary`.
    """
    if (
        not (isinstance(record, xr.DataArray) and isinstance(without, xr.DataArray))
        or record.sizes != without.sizes
    ):
        raise InputError("Pass the record and its counterfactual as two DataArrays of the same shape.")
    first = dict.fromkeys(read_record(record).record_dims, 0)
    which = "".join(f", {dim} {record[dim].values[0]}" for dim in first if record.sizes[dim] > 1)
    field, without = read_record(record.isel(first)), without.isel(first)
    time, record = field.require_time(), field.data.where(without.notnull())
    years = select(time).years[-_RECENT_YEARS:]
    is_recent, recent = np.isin(time.years, years), span((years[0], years[-1]))

    pair = xr.Dataset({"record": record, "counterfactual": without})
    parts = _area_mean(pair, field).assign(
        removed=(record - without).isel({time.dim: is_recent}).mean(time.dim)
    )
    parts = parts.map(xr.DataArray.assign_attrs, units=record.attrs.get("units", ""))
    parts = displayed(parts.assign_attrs(field=identify_quantity(record).name))
    annual = xr.Dataset(
        {name: anomalies(read_record(parts[name])).data + parts[name].mean() for name in pair}
    )
    units = units_of(parts["removed"])

    widths = [3] + ([2] if time.months is not None else []) + ([2.5] if field.grid.size > 1 else [])
    figure = plt.figure(figsize=(11, 3.8), layout="constrained")
    figure.suptitle((title or "With and without the human change") + which, parse_math=False)
    panels = list(figure.subfigures(1, len(widths), squeeze=False, width_ratios=widths)[0])
    draw_series(panels[0], {"Annual mean": annual}, ["record", "counterfactual"], units)
    if time.months is not None:
        removed = parts["record"] - parts["counterfactual"]
        ax = panels[1].add_subplot(title=f"Taken out of {recent}", xlabel="Month")
        means = [float(removed[is_recent & (time.months == month)].mean()) for month in range(1, 13)]
        ax.bar(range(12), means, color=FORCED_COLOUR, tick_label=list("JFMAMJJASOND"))
        ax.set_ylabel(units, parse_math=False)
        ax.title.set_fontsize("medium")
    if field.grid.size > 1:
        draw_fields(panels[-1], {f"Taken out of {recent}": parts["removed"]}, units, colours(parts), view)
    return figure


def synthetic_ensemble(result: xr.Dataset, histories: xr.DataArray, region: Regions = "globe") -> Figure:
    """The record's regional means beside the 5-95% range of its other histories, and the first of them.

    Args:
        result: A decomposition of one record.
        histories: What `synthetic_ensemble` made of it.
        region: As for `regional_mean`.
    """
    parts = parts_of(result, region)
    if "draw" not in getattr(histories, "dims", ()):
        raise InputError("Pass the result, and then what .forced.synthetic_ensemble() made of it.")
    means = regional_mean(result, region).rename(total="record")
    drawn = parts.mean(histories) if isinstance(parts, RegionalParts) else histories
    means["histories"] = drawn.assign_attrs(units=parts.units).variable
    means["one_history"] = means["histories"].isel(draw=0)
    means = displayed(means)
    panels = cases(means, [dim for dim in means["record"].dims if dim != parts.time.dim])
    figure = series_figure(len(panels))
    draw_series(figure, panels, ["histories", "one_history", "record"], f"Anomaly ({units_of(means.record)})")
    return figure


def _area_mean(fields: xr.Dataset, like: Field) -> xr.Dataset:
    area = xr.DataArray(like.grid.area.reshape(like.grid.shape).astype(np.float32), dims=like.grid.dims)
    return fields.weighted(area).mean(like.grid.dims) if like.grid.dims else fields
