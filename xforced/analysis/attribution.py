"""The anthropogenic and natural parts of the forced response."""

from functools import partial

import numpy as np
import xarray as xr

from xforced import forcing
from xforced.analysis.intervals import Doubt, Interval, described
from xforced.analysis.parts import Parts
from xforced.analysis.regional import parts_of
from xforced.fields.regions import Regions
from xforced.fields.time.steps import SeasonLike
from xforced.methods.numerics.regression import mean_present, regress
from xforced.methods.numerics.smoothing import spline, stiffness

# Slower change than this, in years, is taken as human unless an eruption or the Sun accounts for it.
HUMAN_PERIOD = 60
# Penalties on the response to eruptions, and on its departures: sooner, by hemisphere, and to the Sun.
NATURAL_RIDGE = (1e-3, 0.005, 0.005, 0.02)
HUMAN_RIDGE = 0.01
# The natural part rests on one table of forcing, and is taken to err by this share besides.
STRUCTURAL_SHARE = 0.25


def attribute(
    result: xr.Dataset, region: Regions | None = None, level: float = 0.9, season: SeasonLike | None = None
) -> xr.Dataset:
    """Split the forced response into what volcanoes and the Sun caused, and the rest.

    The forced response of each place is regressed on the known responses to both kinds of forcing, so the
    record needs its true dates. Eruptions outside 1750-2025 are not known, and count as anthropogenic.

    Args:
        result: A whole decomposition.
        region: As for `regional_mean`. None gives maps.
        level: The probability that the interval holds the truth.
        season: For a monthly result, the months to average each year.

    Returns:
        `anthropogenic` and `natural`, each with `_lower` and `_upper`, and `forced_response`, their sum.

    Examples:
        >>> import xforced
        >>> result = xforced.tutorial.ensemble(members=1).tas.squeeze().forced.decompose()
        >>> natural = result.forced.attribute("globe").natural
        >>> natural.sel(time="1992").item() < 0  # after Pinatubo
        True
    """
    parts, interval = parts_of(result, region, season), Interval(level)
    natural, doubts = natural_part(parts), parts.filtered_doubts(*natural_filter(parts))
    variables = {"forced_response": described(parts.forced, "forced response", parts.units)}
    for name, value, doubt in (
        ("anthropogenic", parts.forced - natural, doubts[1]),
        ("natural", natural, doubts[0]),
    ):
        value = described(value, f"response to {name} forcing", parts.units)
        variables |= interval.around(name, value, with_structural_error(doubt, natural))
    return parts.answer(variables, "attribution of the forced response")


def with_structural_error(doubt: Doubt, natural: xr.DataArray) -> Doubt:
    return doubt.plus((STRUCTURAL_SHARE * natural) ** 2)


def natural_part(parts: Parts) -> xr.DataArray:
    """On the forced part's baseline."""
    return parts.per_place(partial(_natural, *_design(parts), parts.in_reference), parts.forced, series=1)[0]


def natural_filter(parts: Parts) -> tuple[np.ndarray, np.ndarray]:
    """Factors (step, k) and (k, step) of the matrix that takes the natural part from a complete series."""
    series, ridge = _design(parts)
    series, count = series - series.mean(axis=0), len(NATURAL_RIDGE)
    readings = np.linalg.solve(series.T @ series + np.diag(ridge + 1e-9), series.T)[:count]
    return (series - series[parts.in_reference].mean(axis=0))[:, :count].astype(np.float32), readings.astype(
        np.float32
    )


def _design(parts: Parts) -> tuple[np.ndarray, np.ndarray]:
    """Series (step, k), the natural ones first, and the penalty on each."""
    years = parts.axes.years
    agents = dict(zip(forcing.AGENTS, forcing.responses(years).T, strict=True))
    sooner = agents["volcanic"] - forcing.responses(years - 1)[:, forcing.AGENTS.index("volcanic")]
    natural = [agents["volcanic"] + agents["solar"], sooner, agents["volcanic_asymmetry"], agents["solar"]]
    slow, roughness = spline(len(years), stiffness(max(HUMAN_PERIOD, len(years) / 20)))
    series = np.column_stack([*natural, agents["greenhouse"], agents["aerosol"], slow])
    at_steps = [np.interp(parts.time.positions, 12 * years + 6, column) for column in series.T]
    ridge = np.concatenate([NATURAL_RIDGE, [HUMAN_RIDGE] * 2, roughness])
    return np.column_stack(at_steps), ridge * parts.axes.steps_per_year


def _natural(
    series: np.ndarray, ridge: np.ndarray, in_reference: np.ndarray, _: np.ndarray, forced: np.ndarray
) -> np.ndarray:
    count = len(NATURAL_RIDGE)
    natural = (
        series[:, :count].astype(np.float32) @ regress(forced, series, ridge).coefficients[:count]
        + 0 * forced
    )
    return natural - mean_present(natural[in_reference])
