"""The anthropogenic and natural parts of the forced response."""

from functools import partial
from typing import NamedTuple, Self

import numpy as np
import xarray as xr

from xforced import forcing
from xforced.analysis.intervals import Errors, described, widened
from xforced.analysis.parts import Parts
from xforced.analysis.regional import parts_of
from xforced.errors import InputError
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
    result: xr.Dataset,
    region: Regions | None = None,
    level: float = 0.9,
    season: SeasonLike | None = None,
    over: str | None = None,
) -> xr.Dataset:
    """Split the forced response into what volcanoes and the Sun caused, and the rest.

    The forced response of each place is regressed on the known responses to both kinds of forcing, so the
    record needs its true dates. Those before 1750 are refused. No eruption is assumed after 2025.

    Args:
        result: A whole decomposition.
        region: As for `regional_mean`. None gives maps.
        level: The probability that the interval holds the truth.
        season: For a monthly result, the months to average each year.
        over: A dimension of records of one climate, such as observational members, to get one interval.

    Returns:
        `anthropogenic` and `natural`, each with `_lower` and `_upper`, and `forced_response`, their sum.

    Examples:
        >>> import xforced
        >>> result = xforced.tutorial.ensemble(members=1).tas.squeeze().forced.decompose()
        >>> natural = result.forced.attribute("globe").natural
        >>> natural.sel(time="1992").item() < 0  # after Pinatubo
        True
    """
    parts = parts_of(result, region, season, over)
    interval, natural, split = parts.interval(level), natural_part(parts), NaturalFilter.of(parts)
    variables = {"forced_response": described(parts.forced, "forced response", parts.units)}
    for name, value, operator in (
        ("anthropogenic", parts.forced - natural, split.human),
        ("natural", natural, split.natural),
    ):
        value = described(value, f"response to {name} forcing", parts.units)
        variables |= interval.around(
            name, value, with_structural_error(parts.series_error(operator), natural)
        )
    return parts.answer(variables, "attribution of the forced response")


def human_part(result: xr.Dataset) -> xr.DataArray:
    """The `anthropogenic` variable of `attribute`, without the cost of its interval."""
    parts = Parts(result)
    human = described(parts.forced - natural_part(parts), "response to anthropogenic forcing", parts.units)
    return parts.answer({"anthropogenic": human}, "attribution of the forced response")["anthropogenic"]


def with_structural_error(error: Errors, natural: xr.DataArray) -> Errors:
    return widened(error, STRUCTURAL_SHARE * natural)


def natural_part(parts: Parts) -> xr.DataArray:
    """On the forced part's baseline."""
    series, ridge = _design(parts.axes.years)
    at_steps = [np.interp(parts.time.positions, 12 * parts.axes.years + 6, column) for column in series.T]
    fit = partial(_natural, np.column_stack(at_steps), ridge * parts.axes.steps_per_year, parts.in_reference)
    return parts.per_place(fit, parts.forced, series=1)[0]


class NaturalFilter(NamedTuple):
    """Factors (year, k) and (k, year) of the matrix that takes the natural part from a complete series."""

    shapes: np.ndarray
    weights: np.ndarray

    @classmethod
    def of(cls, parts: Parts) -> Self:
        series, ridge = _design(parts.axes.years)
        series, count = series - series.mean(axis=0), len(NATURAL_RIDGE)
        weights = np.linalg.solve(series.T @ series + np.diag(ridge + 1e-9), series.T)
        return cls(series[:, :count].astype(np.float32), weights[:count].astype(np.float32))

    def transposed(self) -> NaturalFilter:
        return NaturalFilter(self.weights.T, self.shapes.T)

    def natural(self, series: np.ndarray) -> np.ndarray:
        return self.shapes @ (self.weights @ series)

    def human(self, series: np.ndarray) -> np.ndarray:
        return series - self.natural(series)


def _design(years: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Series (year, k), the natural ones first, and the penalty on each."""
    if years[0] < forcing.FIRST_YEAR:
        raise InputError(
            f"The record starts in {years[0]}, and eruptions and the Sun are known only from "
            f"{forcing.FIRST_YEAR}, so its human part cannot be told from them. Decompose its years from "
            "then on. If these are model years, give it its true dates."
        )
    agents = dict(zip(forcing.AGENTS, forcing.responses(years).T, strict=True))
    sooner = agents["volcanic"] - forcing.responses(years - 1)[:, forcing.AGENTS.index("volcanic")]
    natural = [agents["volcanic"] + agents["solar"], sooner, agents["volcanic_asymmetry"], agents["solar"]]
    slow, roughness = spline(len(years), stiffness(max(HUMAN_PERIOD, len(years) / 20)))
    series = np.column_stack([*natural, agents["greenhouse"], agents["aerosol"], slow])
    return series, np.concatenate([NATURAL_RIDGE, [HUMAN_RIDGE] * 2, roughness])


def _natural(
    series: np.ndarray, ridge: np.ndarray, in_reference: np.ndarray, forced: np.ndarray
) -> np.ndarray:
    count = len(NATURAL_RIDGE)
    coefficients = regress(forced, series, ridge, by_year=False).coefficients
    natural = series[:, :count].astype(np.float32) @ coefficients[:count]
    natural[np.isnan(forced)] = np.nan
    natural -= mean_present(natural[in_reference])
    return natural
