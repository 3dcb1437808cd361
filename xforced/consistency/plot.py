"""One figure for a consistency test: the verdict, and where a variable differs."""

from collections.abc import Callable, Hashable
from functools import partial

import matplotlib.pyplot as plt
import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from xforced.consistency.report import ranked_variables
from xforced.errors import InputError
from xforced.fields import Grid, read_field
from xforced.fields.axes import holds_dates
from xforced.fields.time.dates import date_positions
from xforced.plot.maps import draw_map, map_axes, stipple

FLAGGED, PLAIN = "tab:red", "0.6"
MAX_BARS = 15
MAX_DOTS = 2500


def plot_result(result: xr.Dataset, variable: str | None = None) -> Figure:
    """Draw the result of a consistency test. Dots and red mark what is significant after correction.

    Args:
        result: What `consistency_test` returned, or a saved copy.
        variable: The variable to show. By default, the one that differs most. Of several levels, the one
            with the strongest evidence is shown.
    """
    names = ranked_variables(result)
    name = names[0] if variable is None else variable
    if name not in names:
        raise InputError(f"There is no variable {name!r} in this result. Choose one of {names}.")
    if f"{name}_difference" not in result:
        raise InputError(f"Only the variables that differ most have maps here. Test {name!r} with variable=.")
    has_maps = f"{name}_region_difference" in result
    result, level = _strongest_level(result, name) if has_maps else (result, "")

    panels: list[Callable[[Axes], None]] = [partial(_draw_permutations, result)]
    if len(names) > 1:
        panels.append(partial(_draw_variables, result, names))
    if has_maps:
        panels.append(partial(_draw_regions, result, name))
    else:
        panels.append(partial(_draw_series, result, f"{name}_difference", "Difference in the mean"))
    if f"{name}_step_difference" in result:
        panels.append(partial(_draw_series, result, f"{name}_step_difference", "Steps that differ anywhere"))

    figure = plt.figure(figsize=(12, 7.5 if has_maps else 3.6), layout="constrained")
    rows = figure.add_gridspec(1 + has_maps, 1, height_ratios=[1.3, 1][-1 - has_maps :])
    if has_maps:
        halves = rows[0].subgridspec(1, 2)
        grid = read_field(result[f"{name}_difference"]).grid
        _draw_maps(result, name, grid, *(map_axes(figure, halves[side], grid=grid) for side in (0, 1)))
    places = rows[-1].subgridspec(1, len(panels))
    for index, panel in enumerate(panels):
        panel(figure.add_subplot(places[index]))
    title = f"{result['verdict'].item().capitalize()} (p = {result['p_value'].item():.3g}): {name}{level}"
    key = f"Test minus trusted. Dots and red: significant at {result.attrs['alpha']:g} after correction"
    figure.suptitle(f"{title}\n{key}", parse_math=False)
    return figure


def _flagged(result: xr.Dataset, key: str) -> xr.DataArray:
    return result[f"{key}_p_value"] <= result.attrs["alpha"]


def _strongest_level(result: xr.Dataset, name: str) -> tuple[xr.Dataset, str]:
    cells = read_field(result[f"{name}_difference"], dated=False).grid.dims
    of_mean, of_variance = (result[f"{name}_{kind}_p_value"] for kind in ("difference", "variance_ratio"))
    evidence = (1 / of_mean + 1 / of_variance).sum(cells)
    position: dict[Hashable, int] = dict(
        zip(evidence.dims, map(int, np.unravel_index(evidence.values.argmax(), evidence.shape)), strict=True)
    )
    return result.isel(position), "".join(f", {dim} = {result[dim].values[i]}" for dim, i in position.items())


def _draw_maps(result: xr.Dataset, name: str, grid: Grid, left: Axes, right: Axes) -> None:
    log_ratio = _log_ratio(result[f"{name}_variance_ratio"])
    draw_map(left, result[f"{name}_difference"], "Difference in the mean")
    draw_map(right, log_ratio, "Ratio of the variances", "log₂ of ratio", cmap="PuOr_r")
    for ax, kind in ((left, "difference"), (right, "variance_ratio")):
        flagged = _flagged(result, f"{name}_{kind}").transpose(*grid.dims).values
        stride = int(np.ceil((max(flagged.sum(), 1) / MAX_DOTS) ** (1 / flagged.ndim)))
        shown = flagged & (np.indices(grid.shape) % stride == 0).all(axis=0)
        stipple(ax, grid.lat[shown.ravel()], grid.lon[shown.ravel()])


def _draw_permutations(result: xr.Dataset, ax: Axes) -> None:
    ax.hist(result["permuted_statistic"].values, bins=40, color=PLAIN, label="relabelled")
    colour = FLAGGED if result["verdict"].item() == "inconsistent" else "black"
    ax.axvline(result["statistic"].item(), color=colour, label="real labels")
    ax.set(title="The test", xlabel=f"Statistic ({result.attrs['method']})", ylabel="Permutations")
    ax.legend(frameon=False, fontsize="small")


def _draw_variables(result: xr.Dataset, names: list[str], ax: Axes) -> None:
    p_value = result["variable_p_value"].sel(variable=names[:MAX_BARS]).values
    _draw_bars(ax, names[:MAX_BARS], -np.log10(p_value), p_value <= result.attrs["alpha"])
    ax.set(title="Variables", xlabel="−log₁₀ of the corrected p-value")


def _draw_regions(result: xr.Dataset, name: str, ax: Axes) -> None:
    """The regional means, or the regional variances if more of those differ."""
    key, ratio = f"{name}_region_difference", f"{name}_region_variance_ratio"
    effect, label = result[key], _with_units("Difference in the mean", result[key])
    if _flagged(result, ratio).sum() > _flagged(result, key).sum():
        key, effect, label = ratio, _log_ratio(result[ratio]), "log₂ of the ratio of the variances"
    effect = effect.dropna("region")
    effect = effect.sortby(-abs(effect))[:MAX_BARS]
    flagged = _flagged(result, key).sel(region=effect["region"]).values
    _draw_bars(ax, effect["region"].values.tolist(), effect.values, flagged)
    ax.set_title("Regions")
    ax.set_xlabel(label, parse_math=False)


def _log_ratio(ratio: xr.DataArray) -> xr.DataArray:
    return ratio.copy(data=np.log2(ratio.where(ratio > 0).values))


def _draw_bars(ax: Axes, names: list[str], values: np.ndarray, flagged: np.ndarray) -> None:
    ax.barh(range(len(names)), values, color=np.where(flagged, FLAGGED, PLAIN).tolist())
    ax.set_yticks(range(len(names)), names, fontsize="small", parse_math=False)
    ax.invert_yaxis()


def _draw_series(result: xr.Dataset, key: str, title: str, ax: Axes) -> None:
    effect, flagged = result[key], _flagged(result, key).values.ravel()
    x, label = _abscissa(effect)
    values = effect.values.ravel()
    ax.axhline(0, color="black", linewidth=0.5)
    ax.plot(x, values, ".-", color=PLAIN)
    ax.plot(x[flagged], values[flagged], ".", color=FLAGGED)
    ax.locator_params(axis="x", nbins=4, integer=True)
    ax.set_title(title)
    ax.set_xlabel(label, parse_math=False)
    ax.set_ylabel(
        _with_units("Difference in the domain mean" if "step" in key else "Difference", effect),
        parse_math=False,
    )


def _abscissa(effect: xr.DataArray) -> tuple[np.ndarray, str]:
    if effect.ndim == 1:
        coord = effect[effect.dims[0]]
        if holds_dates(coord.variable):
            return date_positions(coord.values) / 12, "Year"
        if coord.dtype.kind in "fiu":
            return coord.values, _with_units(str(coord.name), coord)
    return np.arange(effect.size), f"Position along {', '.join(map(str, effect.dims))}" * bool(effect.dims)


def _with_units(label: str, data: xr.DataArray) -> str:
    return f"{label} ({data.attrs['units']})" if data.attrs.get("units") else label
