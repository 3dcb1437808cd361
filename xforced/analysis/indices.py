"""Climate indices with the forced response removed."""

from functools import lru_cache, partial
from typing import NamedTuple

import numpy as np
import xarray as xr

from xforced.analysis.intervals import described, scaled
from xforced.analysis.parts import Parts
from xforced.analysis.regional import RegionalParts
from xforced.errors import InputError
from xforced.fields import Grid, identify_quantity
from xforced.fields.flat import Operand, apply_flat
from xforced.fields.regions import BOXES, Box, named_weights
from xforced.fields.time.steps import SeasonLike
from xforced.fields.values.quantity import SURFACE_TEMPERATURE
from xforced.fields.values.units import parse_units
from xforced.methods.numerics.components import leading_vectors
from xforced.methods.numerics.regression import mean_present, zero_gaps
from xforced.uncertainty.model import Error
from xforced.uncertainty.records import Record

MIN_COVERAGE = 0.5
_MIN_REACH = 0.7  # leaves room for coarse cells, which fit a box only roughly
_PRESSURE = "sea_level_pressure"


class Index(NamedTuple):
    """A sum of box means, or the leading principal component over one box."""

    long_name: str
    boxes: dict[Box, float]
    low_centre: Box | None = None
    """For a principal component, where the field is low when it is positive."""
    quantity: str = SURFACE_TEMPERATURE


INDICES = {
    "amv": Index("Atlantic multidecadal variability", {Box(0, 60, -80, 0): 1}),
    "pdo": Index("Pacific decadal oscillation", {BOXES["north_pacific"]: 1}, Box(25, 50, 150, -150)),
    "ipo": Index(
        "Interdecadal Pacific oscillation",
        {Box(-10, 10, 170, -90): 1, Box(25, 45, 140, -145): -0.5, Box(-50, -15, 150, -160): -0.5},
    ),
    "iod": Index("Indian Ocean dipole", {Box(-10, 10, 50, 70): 1, Box(-10, 0, 90, 110): -1}),
    "nino34": Index("Niño 3.4", {BOXES["nino34"]: 1}),
    "relative_nino34": Index("relative Niño 3.4", {BOXES["nino34"]: 1, BOXES["tropics"]: -1}),
    "nao": Index("North Atlantic oscillation", {Box(20, 80, -90, 40): 1}, Box(60, 80, -50, 10), _PRESSURE),
    "sam": Index("Southern annular mode", {Box(north=-20): 1}, Box(north=-65), _PRESSURE),
}


def index(
    result: xr.Dataset,
    name: str,
    level: float = 0.9,
    season: SeasonLike | None = None,
    pattern: bool = False,
    over: str | None = None,
) -> xr.Dataset:
    """A climate index of the internal variability, unsmoothed. docs/analysis.md defines each.

    Steps with data in under half of the index's area are NaN.

    Args:
        result: A whole decomposition, annual or monthly.
        name: "amv", "pdo", "ipo", "iod", "nino34" or "relative_nino34" of surface temperature, or "nao" or
            "sam" of pressure or geopotential height.
        level: The probability that the interval holds the truth.
        season: For a monthly result, the months to average each year.
        pattern: Add `NAME_pattern`, the internal variability that goes with one standard deviation of the
            index, with the interval that so short a sample allows.
        over: A dimension of records of one climate, such as observational members, to get one interval.

    Returns:
        The index under its name, and with `_stderr`, `_lower` and `_upper`.

    Examples:
        >>> import xforced
        >>> result = xforced.tutorial.ensemble(members=1).tas.squeeze().forced.decompose()
        >>> list(result.forced.index("amv"))
        ['amv', 'amv_lower', 'amv_upper', 'amv_stderr']
    """
    if name not in INDICES:
        raise InputError(f"Unknown index {name!r}. Choose one of: {', '.join(INDICES)}.")
    mode, cells = INDICES[name], Parts(result, season, over)
    interval = cells.interval(level)
    _require_quantity(cells, name)
    grid, over_sea = cells.grid, mode.quantity == SURFACE_TEMPERATURE
    if not grid.dims or not all(_reaches(grid, box, over_sea) for box in mode.boxes):
        raise InputError(
            f"The grid leaves out much of the area of {name!r}. Pass a decomposition that holds it."
        )
    masks = {str(box): _mask(grid, box, over_sea) for box in mode.boxes}
    parts = RegionalParts(cells.result, masks, sums={name: list(mode.boxes.values())})
    if mode.low_centre is None:
        values, units = parts.internal.where(parts.coverage >= MIN_COVERAGE), parts.units
        error = parts.series_error()
    else:
        area, low = (_area(grid, box, over_sea) for box in (*mode.boxes, mode.low_centre))
        steps = {parts.time.dim: len(parts.time.years)}
        values, amplitude = parts.per_record(partial(_leading_component, area, low), steps, {})
        error, units = parts.series_error(like=(values, amplitude)), "1"
    stderr = interval.stderr(values, error).where(interval.centre(values).notnull())
    values = described(values, f"{mode.long_name}, forced response removed", units)
    variables = {
        **interval.around(name, values, scaled(error, -1)),
        f"{name}_stderr": described(stderr, f"standard error of {name}", units),
    }
    if pattern:
        operands = [
            Operand(values.variable, [parts.time.dim], gridded=False),
            parts.on_grid("internal_variability"),
        ]
        slope, stderr = map(xr.DataArray, apply_flat(_regression, operands, [cells.places] * 2, grid.dims))
        slope = described(slope, f"regression on the standardised {mode.long_name}", parts.units)
        variables |= interval.around(f"{name}_pattern", slope, Error(stderr, xr.zeros_like(stderr), stderr))
    return cells.answer(variables, f"{mode.long_name} index")


def _require_quantity(parts: Parts, name: str) -> None:
    quantity, wanted = identify_quantity(parts.result["forced_response"]), INDICES[name].quantity
    is_known_other = quantity.name in ("precipitation", _PRESSURE, SURFACE_TEMPERATURE)
    if quantity.name != wanted and (is_known_other or parse_units(quantity.units)[1] == "rate"):
        raise InputError(
            f"{name!r} is an index of {wanted.replace('_', ' ')}, but this is {quantity.name!r}."
        )


@lru_cache(maxsize=32)
def _area(grid: Grid, box: Box, over_sea: bool) -> np.ndarray:
    """Zero throughout if the grid does not reach the box."""
    try:
        return named_weights(grid, [box, "ocean" if over_sea else "globe"])[1].min(axis=0)
    except InputError:
        return np.zeros(grid.size)


def _mask(grid: Grid, box: Box, over_sea: bool) -> xr.DataArray:
    share = _area(grid, box, over_sea) / np.where(grid.area > 0, grid.area, 1)
    return xr.DataArray(share.reshape(grid.shape), dims=grid.dims)


def _reaches(grid: Grid, box: Box, over_sea: bool) -> bool:
    """Whether the grid holds enough of the box."""
    return (
        grid.coverage > 0.95
        or _area(grid, box, over_sea).sum() * grid.coverage
        >= _MIN_REACH * _area(Grid.regular(2), box, over_sea).sum()
    )


def _leading_component(
    area: np.ndarray, low_centre: np.ndarray, record: Record
) -> tuple[np.ndarray, np.ndarray]:
    """The leading pattern's standardised least-squares amplitude over the cells present, and its error's."""
    cells = np.flatnonzero(area)
    internal, low_centre, area = record.internal[:, cells], low_centre[cells], area[cells].astype(np.float32)
    present = ~np.isnan(internal)
    centred = zero_gaps(internal - mean_present(internal))
    series = leading_vectors(centred * np.sqrt(area), 1)[1][:, 0]
    # Regressing over each cell's own years keeps the pattern from fading where the record is short.
    pattern = series @ centred / np.maximum(series**2 @ present, 0.1)
    pattern *= -np.sign(pattern @ low_centre)

    weights = (area * pattern).astype(np.float32)
    norm = np.where(present @ area >= MIN_COVERAGE * area.sum(), present @ (weights * pattern), np.nan)
    values = zero_gaps(internal) @ weights / norm
    spread = np.sqrt(mean_present((values - mean_present(values)) ** 2))
    return values / spread, np.linalg.norm(record.loadings(cells) @ weights) / (mean_present(norm) * spread)


def _regression(values: np.ndarray, internal: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each cell's slope on the standardised index, and its standard error given the memory of both."""
    known = ~np.isnan(values)
    if known.sum() < 3:
        return np.nan * internal[0], np.nan * internal[0]
    series, field = (values[known] - values[known].mean()) / values[known].std(), internal[known]
    present = ~np.isnan(field)
    count, field = present.sum(axis=0, dtype=np.float32), zero_gaps(field - mean_present(field))
    with np.errstate(invalid="ignore", divide="ignore"):
        length = np.where(count > 2, series**2 @ present - (series @ present) ** 2 / count, np.nan)
        slope = series @ field / length
        residual = field - series[:, None] * slope * present
        squares = np.einsum("tc,tc->c", residual, residual)
        memory = (
            np.einsum("tc,tc->c", residual[1:], residual[:-1])
            / (squares + 1e-30)
            * (series[1:] @ series[:-1] / len(series))
        ).clip(0, 0.95)
        return slope, np.sqrt(squares / (count - 2) / length * (1 + memory) / (1 - memory))
