"""Faults that only a record's annual values show: jumps that no climate makes, and years that are no data."""

import warnings
from dataclasses import dataclass, field

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from xforced.errors import InputError
from xforced.fields import Grid
from xforced.fields.values.possible import is_fraction

MIN_YEARS = 30
CONSTANT = 1e-3
"""In kelvins: above the rounding of a constant's annual means, and below any real cell's variability."""

# In kelvins. Annual means change by about 0.7 K rms from one year to the next, and a Siberian winter by 4 K.
_ALWAYS_POSSIBLE, _NEVER_POSSIBLE = 8.0, 20.0
_WIDEST_SEASONS = 90.0  # Verkhoyansk's months span about 75 K
_PART_YEAR = 2.0
_LEAST_STEP = 0.5  # a model's global mean steps by up to this much
_LARGEST_IN_ONE_CELL = 30.0
# Steps, in a series' usual changes from year to year. Chosen on random series and the training runs.
_ODD_END, _RESCALED_STEP, _IMPOSSIBLE_STEP = 1.8, 2.5, 25.0
_MOVE, _MOVE_YEARS = 5.5, 5  # in standard deviations; about 1% of random walks reach it
_LASTING_FACTOR, _ONE_YEAR_FACTOR = 3.5, 100.0  # the least that units differ by is 10
# A year's rain over its median, and in standard deviations of its logarithm, which are wide in a desert.
_FLOOD_FACTOR, _DROUGHT_FACTOR, _ODD_RAIN = 6.0, 16.0, 7.0  # arbitrary
_RELIABLE_RAIN = 0.25  # that deviation, above which a year may be all but dry; arbitrary
_WET_MARGIN = 1.25  # standard deviations from zero to a wet gauge's driest year; arbitrary
_LEAST_ANNUAL_MM = 20.0  # more than a day's mean rain almost anywhere, and less than a year's
# A place with so little rain has dry years too, unlike a mean of shorter totals. Arbitrary.
_DESERT_MM, _STEADY_SHARE = 150.0, 0.4
_SAMPLED_CELLS, _SAMPLED_SERIES, _MOST_NAMED = 1024, 48, 25  # arbitrary

_NUMBERS_AS_GAPS = "Look for gaps filled with a number, and mask those with .where()."
_ZEROS_AS_GAPS = "Sums make zeros of gaps: use .sum(min_count=1), or mask them with .where()."
_OTHER_UNITS = "Look for pieces in different units, a lost scale_factor, or gaps filled with a number."


@dataclass(frozen=True, eq=False)
class Screen:
    """Finds the faults in anomalies shaped (record, year, cell).

    A faulty map is refused. So is a faulty series, unless others are sound: it is then left out and named.

    Attributes:
        years: Those of the anomalies.
        grid: Their grid.
        count: How many records the whole field has.
        is_annual: Whether the input came as a value a year, so that its ends may be part-years.
        kelvins: The size of the unit, for a surface temperature.
        is_precipitation: Whether it is that.
        may_be_share: Whether its units allow a fraction or percentage, such as of sea ice, which does jump.
        millimetres: The size of the unit, if amounts of precipitation are only assumed to be totals.
        places: The stations' names.
        notes: What has been left out or warned of so far.
    """

    years: np.ndarray
    grid: Grid
    count: int
    is_annual: bool = False
    kelvins: float | None = None
    is_precipitation: bool = False
    may_be_share: bool = False
    millimetres: float | None = None
    places: np.ndarray | None = None
    notes: list[str] = field(default_factory=list)

    def __call__(
        self,
        records: np.ndarray,
        names: np.ndarray,
        highest: np.ndarray | None = None,
        zeros_from: np.ndarray | None = None,
        extent: np.ndarray | None = None,
    ) -> np.ndarray:
        """Which series (record, cell) to leave out.

        Args:
            records: The anomalies.
            names: Each record's labels.
            highest: Each series' largest value before its mean was taken off. A temperature needs none.
            zeros_from: The month, since year 0, in which each series starts an unlikely run of zeros, or NaN.
            extent: How far apart a surface temperature's warmest and coldest months are.
        """
        if self.count == 1 and all(np.isnan(year).all() for year in records[0]):
            raise InputError(
                "The record has no data: every value is missing or impossible for its quantity, or no year "
                "has nine months. Check the selection, any mask, the units, valid_range and scale_factor."
            )
        levels = None if highest is None else highest - np.fmax.reduce(records, axis=1)
        if self.millimetres and highest is not None and levels is not None:
            self._require_annual_totals(np.fmin.reduce(records, axis=1) + levels, highest)
        if self.grid.kind in ("series", "stations"):
            series = np.moveaxis(records, 1, 0).reshape(len(self.years), -1).astype(float)
            faults = self._series_faults(
                series if levels is None else series + levels.ravel(), names, _zero_runs(zeros_from)
            )
            if extent is not None and self.kelvins:
                faults = _too_wide(extent.ravel() * self.kelvins) | faults
            has_data = (~np.isnan(series)).any(axis=0)
            is_hopeless = len(faults) >= has_data.sum() and len(records) == self.count
            if empty := dict.fromkeys(np.flatnonzero(~has_data).tolist(), "has no year with enough data."):
                self.notes.append(self._told(empty, names))
        else:
            faults, is_hopeless = {}, False
            for row, record in enumerate(records):
                found = self._map_faults(record, None if levels is None else levels[row])
                found = found if zeros_from is None else _zero_runs(zeros_from[row]) | found
                faults |= {row * self.grid.size + cell: fault for cell, fault in found.items()}
                is_hopeless |= 2 * len(found) > (~np.isnan(record)).any(axis=0).sum() if found else False
        left_out = np.zeros((len(records), self.grid.size), bool)
        if faults:
            if is_hopeless:
                raise InputError(self._told(dict([next(iter(faults.items()))]), names))
            self._warn(f"{len(faults)} series left out as NaN. {self._told(faults, names)}")
            left_out.flat[list(faults)] = True
        return left_out

    def _series_faults(self, series: np.ndarray, names: np.ndarray, known: dict[int, str]) -> dict[int, str]:
        """The fault of each column (year, series) that has one. Also warns of steps that may be real."""
        if self.kelvins is None:
            faults = self._scale_faults(series) | known | _zero_years(series, self.years, self.may_be_share)
        else:
            faults = _temperature_jumps(series * self.kelvins, self.years) | known
        counts = (~np.isnan(series)).sum(axis=0)
        for column in np.flatnonzero(
            (counts > 0) & (counts < MIN_YEARS) & (self.grid.kind == "series")
        ).tolist():
            faults[column] = (
                f"has data in only {counts[column]} years, and telling forced change from variability takes "
                f"at least {MIN_YEARS}. Use a longer record, or leave this one out."
            )
        least = _LEAST_STEP / self.kelvins if self.kelvins else 0
        steps = {
            column: f"steps abruptly in {year}, as a station does when it is moved. Unless that is real, "
            "use a homogenised record: the step will be taken in part for forced change."
            for column, year in _moves(series, self.years, least).items()
            if column not in faults
        }
        ends = {
            column: f"is far out in {year}, at its end. If that is only part of a year, leave it out or pass "
            "the monthly record."
            for column, year in (_odd_ends(series, self.years, least) if self.is_annual else {}).items()
            if column not in faults
        }
        for doubts in filter(None, (steps, ends)):
            self._warn(self._told(doubts, names))
        return faults

    def _map_faults(self, record: np.ndarray, levels: np.ndarray | None) -> dict[int, str]:
        if levels is None:
            _require_continuous(record, self.years, self.grid, self.kelvins or 1)
            return {}
        cells = np.flatnonzero(~np.isnan(levels))
        sample = cells[:: 1 + len(cells) // _SAMPLED_SERIES]
        jumps = self._scale_faults(record[:, sample].astype(float) + levels[sample])
        if 2 * len(jumps) > len(sample):  # a few cells may really jump, as where ice or forest is lost
            column, fault = next(iter(jumps.items()))
            raise InputError(f"Most of the map, as at {_position(self.grid, int(sample[column]))}, {fault}")
        if not self.is_precipitation:
            return {}
        dry = np.flatnonzero(np.abs(np.fmin.reduce(record, axis=0) + levels) < 1e-5 * levels)
        zeros = _zero_years(record[:, dry].astype(float) + levels[dry], self.years, False)
        return {int(dry[column]): fault for column, fault in zeros.items()}

    def _scale_faults(self, series: np.ndarray) -> dict[int, str]:
        found = _odd_rain_years(series, self.years) if self.is_precipitation else {}
        found |= _scale_jumps(series, self.years, self.may_be_share)
        return {column: f"jumps in scale in {year}. {_OTHER_UNITS}" for column, year in found.items()}

    def _require_annual_totals(self, lowest: np.ndarray, highest: np.ndarray) -> None:
        amounts = highest * (self.millimetres or 1)
        is_small = (amounts < _LEAST_ANNUAL_MM) & (lowest > -1e-3 * highest) & self.is_annual
        is_small |= (amounts < _DESERT_MM) & (lowest > _STEADY_SHARE * highest)
        if 2 * is_small.sum() > (~np.isnan(highest)).sum():
            raise InputError(
                f"As totals, this precipitation would be only {np.median(amounts[is_small]):.3g} mm a year, "
                "so it may be a mean of daily totals, or of monthly ones. Say which with units=, such as "
                "'mm/day', 'mm/month' or 'mm/year'."
            )

    def _told(self, faults: dict[int, str], names: np.ndarray) -> str:
        """The first fault in full, then the other series by name."""
        labels = []
        for index in list(faults)[:_MOST_NAMED]:
            row, cell = divmod(int(index), self.grid.size)
            place = "" if self.places is None else self.places[cell]
            if self.grid.dims or np.isfinite(self.grid.lat[0]):
                place = f"{place} at {_position(self.grid, cell)}"
            labels.append(" ".join(f"{names[row]} {place}".split()))
        others = f" Also: {'; '.join(labels[1:])}{'; ...' if len(faults) > len(labels) else '.'}"
        first = " ".join(f"The series {labels[0]} {next(iter(faults.values()))}".split())
        return first + (others if labels[1:] else "")

    def _warn(self, note: str) -> None:
        self.notes.append(note)
        warnings.warn(note, stacklevel=2)


def _position(grid: Grid, cell: int) -> str:
    return f"{grid.lat[cell]:.1f}°N" + ("" if grid.kind == "zonal" else f", {grid.lon[cell]:.1f}°E")


def _packed(series: np.ndarray, years: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Columns with their gaps moved to the end, and the year of each value."""
    order = np.argsort(np.isnan(series), axis=0, kind="stable")
    return np.take_along_axis(series, order, axis=0), years[order]


def _quantile(columns: np.ndarray, share: float = 0.5) -> np.ndarray:
    """What `np.nanquantile` gives along the first axis, without its loop over the columns."""
    rows = (((~np.isnan(columns)).sum(axis=0) - 1) * share).astype(int)
    return np.take_along_axis(np.sort(columns, axis=0), rows[None], axis=0)[0]


def _steps(
    series: np.ndarray, years: np.ndarray, width: int, times_usual: float, least: float = 0, at_ends: int = 0
) -> dict[int, int]:
    """The year in which each column steps, if it does.

    A step parts all the `width` years before it from all those after, by `times_usual` changes from year to
    year and by `least`. The year between is left out, as the step may fall within it. At the record's ends,
    `at_ends` years are enough.
    """
    values, years = _packed(series, years)
    slow: np.ndarray = values[5:] - values[:-5]
    # 1.48 makes a standard deviation of a median. A slow series wanders further than its yearly changes show.
    yearly, wandering = np.abs(np.diff(values, axis=0)), np.abs(slow - _quantile(slow))
    usual: np.ndarray = 1.48 * np.maximum(_quantile(yearly), _quantile(wandering))
    fewest = at_ends or width
    padding = ((width - fewest,) * 2, (0, 0))
    values, years = np.pad(values, padding, constant_values=np.nan), np.pad(years, padding, "edge")
    windows: np.ndarray = np.moveaxis(sliding_window_view(values, width, axis=0), -1, 0)
    lows: np.ndarray = np.fmin.reduce(windows)
    highs: np.ndarray = np.fmax.reduce(windows)
    lows[(~np.isnan(windows)).sum(axis=0) < fewest] = np.nan
    before, after = slice(None, -width - 1), slice(width + 1, None)
    rise: np.ndarray = lows[after] - highs[before]
    fall: np.ndarray = lows[before] - highs[after]
    parted: np.ndarray = np.maximum(rise, fall)
    ranges: np.ndarray = highs - lows
    scale: np.ndarray = np.maximum(ranges[before], ranges[after]) / 2
    # The longer a gap, the further the climate may have moved in it.
    gaps: np.ndarray = years[width + 1 : width + 1 + len(parted)] - years[width - 1 : width - 1 + len(parted)]
    scale = np.maximum(usual, scale) * np.sqrt(np.abs(gaps) / 2)
    is_step: np.ndarray = parted > np.maximum(times_usual * scale, least)
    parted = np.where(is_step & (usual > 0), parted, 0)
    found: dict[int, int] = {}
    for column in map(int, np.flatnonzero(parted.any(axis=0))):
        middle = int(parted[:, column].argmax()) + width
        around: np.ndarray = values[middle - 1 : middle + 2, column]
        largest = int(np.abs(np.diff(around)).argmax())
        found[column] = int(years[middle + largest, column])
    return found


def _moves(series: np.ndarray, years: np.ndarray, least: float) -> dict[int, int]:
    """The year in which each column's mean shifts abruptly, by far more than it does at any other time."""
    values, years = _packed(series, years)
    means = sliding_window_view(values, _MOVE_YEARS, axis=0).mean(axis=-1)
    shifts = means[_MOVE_YEARS:] - means[:-_MOVE_YEARS]
    shifts -= _quantile(shifts)
    rows, columns = np.arange(len(shifts))[:, None], np.arange(shifts.shape[1])
    peak = np.nan_to_num(abs(shifts)).argmax(axis=0)
    is_elsewhere = (abs(rows - peak) >= _MOVE_YEARS) & ~np.isnan(shifts)
    spread = np.sqrt(np.sum(shifts**2, axis=0, where=is_elsewhere) / is_elsewhere.sum(axis=0).clip(1))
    # A short record may by chance shift less than its yearly noise should make it.
    spread = np.maximum(spread, 1.48 * _quantile(abs(np.diff(values, axis=0))) / np.sqrt(_MOVE_YEARS))
    first, shift = peak + _MOVE_YEARS, abs(shifts[peak, columns])
    # The longer a gap, the further the climate may have moved in it.
    spread *= np.sqrt(abs(years[first, columns] - years[first - 1, columns]))
    is_abrupt = abs(values[first + 1, columns] - values[first - 2, columns]) > shift / 2
    is_move = (shift > np.maximum(_MOVE * spread, least)) & (spread > 0) & is_abrupt
    return {int(column): int(years[first[column], column]) for column in np.flatnonzero(is_move)}


def _odd_ends(series: np.ndarray, years: np.ndarray, least: float) -> dict[int, int]:
    """The first or last year of each column, if it lies far outside the ten beside it."""
    usual = 1.48 * _quantile(np.abs(np.diff(series, axis=0)))
    found: dict[int, int] = {}
    for direction in (1, -1):
        values, own = _packed(series[::direction], years[::direction])
        beyond = np.maximum(values[0] - values[1:11].max(axis=0), values[1:11].min(axis=0) - values[0])
        is_odd = (beyond > np.maximum(_ODD_END * usual, 2 * least)) & (usual > 0)
        found |= {int(column): int(own[0, column]) for column in np.flatnonzero(is_odd)}
    return found


def _scale_jumps(series: np.ndarray, years: np.ndarray, may_be_share: bool) -> dict[int, int]:
    """The year in which a column's level moves by a factor, or by far more than it varies."""
    lowest, highest = np.fmin.reduce(series), np.fmax.reduce(series)
    is_narrow = highest - lowest <= _IMPOSSIBLE_STEP * _quantile(abs(np.diff(series, axis=0)))
    # A share may jump to its limits, but not from fractions to percentages.
    is_mixed = (lowest > 0.1) & (lowest < 1) & (highest > 50) & ~((series > 1) & (series < 2)).any(axis=0)
    is_share = may_be_share & is_fraction(lowest, highest) & ~is_mixed
    is_clear = is_share | (is_narrow & (highest < _LASTING_FACTOR * lowest))
    if not (chosen := np.flatnonzero(~is_clear)).size:
        return {}
    series, lowest, highest = series[:, chosen], lowest[chosen], highest[chosen]
    # Rounding in the anomalies hides the logarithm of the smaller side of a very large factor.
    logs = np.log(np.where(lowest > -1e-5 * highest, series, np.nan).clip(1e-7 * np.abs(highest) + 1e-300))
    logs[np.abs(series) <= 1e-7 * highest] = np.nan
    below_zero = np.where((lowest < 0) & (_quantile(series, 0.2) > 0), series, np.nan)
    found = (
        _steps(below_zero, years, 1, _IMPOSSIBLE_STEP)
        | _steps(logs, years, 1, _IMPOSSIBLE_STEP / 2, np.log(_ONE_YEAR_FACTOR))
        | _steps(series, years, 3, _IMPOSSIBLE_STEP)
        | _steps(logs, years, 5, _RESCALED_STEP, np.log(_LASTING_FACTOR), at_ends=2)
    )
    return {int(chosen[column]): year for column, year in found.items()}


def _odd_rain_years(series: np.ndarray, years: np.ndarray) -> dict[int, int]:
    """The first year of each column that is wetter or drier than any flood or drought there could make it."""
    usual = _quantile(series)
    is_amount = (usual > 0) & (np.fmin.reduce(series) > -1e-5 * usual)
    logs = np.log(
        np.where(is_amount & (series > 1e-6 * usual), series, np.nan) / np.where(is_amount, usual, 1)
    )
    spread = 1.48 * _quantile(abs(logs))
    is_odd = logs > np.maximum(np.log(_FLOOD_FACTOR), _ODD_RAIN * spread)
    is_odd |= (logs < -np.log(_DROUGHT_FACTOR)) & (spread < _RELIABLE_RAIN)
    return {
        int(column): int(years[is_odd[:, column].argmax()]) for column in np.flatnonzero(is_odd.any(axis=0))
    }


def _zero_runs(starts: np.ndarray | None) -> dict[int, str]:
    return {
        column: f"is exactly zero for months from {start // 12:.0f}-{start % 12 + 1:02.0f}, "
        f"unlike those months of other years. {_ZEROS_AS_GAPS}"
        for column, start in enumerate([] if starts is None else starts.ravel().tolist())
        if not np.isnan(start)
    }


def _zero_years(series: np.ndarray, years: np.ndarray, may_be_share: bool) -> dict[int, str]:
    """Columns with years of exactly zero, though their other years come nowhere near it."""
    highest = np.fmax.reduce(series, initial=0)
    zero, faults = np.abs(series) < 1e-6 * highest, {}
    may_be_zero = is_fraction(np.zeros_like(highest), highest) & may_be_share
    for column in np.flatnonzero(zero.any(axis=0) & ~may_be_zero):
        wet = series[~zero[:, column] & ~np.isnan(series[:, column]), column]
        if len(np.unique(wet)) > MIN_YEARS / 2 and wet.min() > _WET_MARGIN * wet.std():
            dry = years[zero[:, column]]
            faults[int(column)] = (
                f"is exactly zero in {', '.join(map(str, dry[:_MOST_NAMED]))}, and never near it in other "
                f"years. {_ZEROS_AS_GAPS}"
            )
    return faults


def _too_wide(extents: np.ndarray) -> dict[int, str]:
    return {
        int(
            column
        ): f"has months {extents[column]:.0f} K apart, which no climate does. It may be in tenths of a "
        f"degree. {_OTHER_UNITS}"
        for column in np.flatnonzero(extents > _WIDEST_SEASONS)
    }


def _temperature_jumps(series: np.ndarray, years: np.ndarray) -> dict[int, str]:
    values, years = _packed(series, years)
    jumps = np.abs(np.diff(values, axis=0))
    limit = np.clip(5 * _quantile(jumps, 0.9), _ALWAYS_POSSIBLE, _NEVER_POSSIBLE)
    worst = np.nan_to_num(jumps).argmax(axis=0)
    return {
        int(column): f"changes by {jumps[worst[column], column]:.0f} K from {years[worst[column], column]} "
        f"to {years[worst[column] + 1, column]}, which no climate does. {_OTHER_UNITS}"
        for column in np.flatnonzero((jumps > limit).any(axis=0))
    }


def _require_continuous(record: np.ndarray, years: np.ndarray, grid: Grid, kelvins: float) -> None:
    """Refuse annual anomalies (year, cell) with a jump that no climate makes. `kelvins` is their unit."""
    _require_no_spike(record, years, grid, kelvins)
    cells = np.linspace(0, grid.size - 1, min(grid.size, _SAMPLED_CELLS)).astype(int)
    sample, area = (
        record.take(cells, axis=1).astype(float) * kelvins,
        grid.area[cells] / grid.area[cells].sum(),
    )
    has_data = ~np.isnan(sample).all(axis=1)
    jumps, years = np.diff(sample[has_data], axis=0), years[has_data]
    shared = ~np.isnan(jumps) @ area
    if not shared.any():
        return
    jumps[np.isnan(jumps)] = 0
    squares = jumps**2 @ area

    # A year of a few cells is noisy, so it counts for no more than its share of the usual coverage.
    rms = np.sqrt(squares / np.maximum(shared, np.median(shared[shared > 0])))
    if rms[worst := rms.argmax()] > np.clip(5 * np.quantile(rms, 0.9), _ALWAYS_POSSIBLE, _NEVER_POSSIBLE):
        raise InputError(
            f"The temperature changes by {rms[worst]:.0f} K rms from {years[worst]} to {years[worst + 1]}, "
            "which no climate does. Look for pieces in different units, anomalies joined to absolute values, "
            "a lost scale_factor, or gaps filled with a number. Mask those with .where()."
        )

    # A season taken for a year warms one hemisphere and cools the other.
    uneven = np.sqrt((squares - (jumps @ area) ** 2 / shared.clip(1e-12)).clip(0) * grid.coverage)
    for end in (0, -1):
        if uneven[end] > max(3 * np.quantile(uneven, 0.9), _PART_YEAR):
            raise InputError(
                f"{years[end]} differs from the year beside it by {rms[end]:.1f} K rms, so it seems to be "
                "the mean of only part of a year. Leave it out, or pass the monthly record."
            )


def _require_no_spike(record: np.ndarray, years: np.ndarray, grid: Grid, kelvins: float) -> None:
    """A fault in a few cells hides in a mean over them all, and in a sample."""
    extent = np.fmax.reduce(record, axis=0) - np.fmin.reduce(record, axis=0)
    wild = np.flatnonzero(extent * kelvins > _LARGEST_IN_ONE_CELL)
    jumps = np.nan_to_num(np.abs(np.diff(record[:, wild], axis=0))) * kelvins
    if jumps.max(initial=0) > _LARGEST_IN_ONE_CELL and len(wild) < max(grid.size / 2, 2):
        step, cell = np.unravel_index(jumps.argmax(), jumps.shape)
        raise InputError(
            f"The temperature at {_position(grid, int(wild[cell]))} changes by {jumps.max():.0f} K from "
            f"{years[step]} to {years[step + 1]}, which no climate does. {_NUMBERS_AS_GAPS}"
        )


def constant_cells(records: np.ndarray, kelvins: float) -> np.ndarray:
    """Which cells of anomalies (record, year, cell) never change, as under lasting sea ice."""
    constant = np.fmax.reduce(records, axis=1) * kelvins < CONSTANT
    # A few years may be equal by chance.
    constant[constant] = (~np.isnan(records.transpose(0, 2, 1)[constant])).sum(axis=1) >= MIN_YEARS
    return constant
