"""Which of a record's steps make up each whole year or season."""

from typing import NamedTuple

import numpy as np

from xforced.errors import InputError
from xforced.fields.time.averaging import MIN_COVERAGE
from xforced.fields.time.steps import MONTH, YEAR, TimeStep
from xforced.fields.time.timeaxis import TimeAxis

# In months: how far a stamp may lie from the start, middle or end of its season, and bounds from its edges.
_SLACK = 0.2
_AT_EDGE = 0.04  # a day, so that the last of a month counts
# Tools stamp a calendar year on 1 January, 1 June or 1 July, or the day before.
_CALENDAR_YEAR_STAMPS = (0, 5, 6)


class Selection(NamedTuple):
    """Every year from the first whole one to the last, and the steps that go into them, in order of time."""

    years: np.ndarray
    steps: np.ndarray
    slots: np.ndarray
    """Each of those steps' month since year 0, moved on by the time step's `shift`."""


def select(time: TimeAxis, step: TimeStep = YEAR) -> Selection:
    """Choose the steps, or refuse a record that has no whole year or season."""
    if time.ambiguity:
        raise InputError(time.ambiguity)
    if time.step == "year" and step == MONTH:
        raise InputError(
            "The record is annual, so it has no monthly anomalies. Use freq='year' or monthly data."
        )
    if time.step in ("month", "day"):
        years, slots = _spanned_years(time, step), time.slots + step.shift
        usable = step.holds(time.slots) & (slots // 12 >= years[0]) & (slots // 12 <= years[-1])
    else:
        usable, slots = _given_seasons(time, step) if step.is_season else (_given_years(time), time.slots)
        years = np.arange(slots[usable].min() // 12, slots[usable].max() // 12 + 1)
    steps = np.flatnonzero(usable)
    steps = steps[np.argsort(time.positions[steps])]
    return Selection(years, steps, slots[steps])


def _span(time: TimeAxis) -> str:
    start, end = time.slots.min(), time.slots.max()
    return f"{start // 12}-{start % 12 + 1:02} to {end // 12}-{end % 12 + 1:02}"


def _spanned_years(time: TimeAxis, step: TimeStep) -> np.ndarray:
    start, end = time.slots.min(), time.slots.max()
    if time.step == "day":
        # Two steps of slack allow for stamps at either edge of the steps, and for one step that is absent.
        slack = 2.01 * time.days[0] / 30
        start, end = np.floor(time.positions.min() - slack) + 1, np.floor(time.positions.max() + slack) - 1
    start, end = int(start) + step.shift - (12 - step.length), int(end) + step.shift
    years = np.arange(-(-start // 12), (end + 1) // 12)
    slots = np.unique(time.slots)
    months = np.unique((slots[step.holds(slots)] + step.shift) // 12, return_counts=True)[1]
    if years.size == 0 or months.max(initial=0) < step.length * MIN_COVERAGE:
        wanted, fix = (
            (step.name, "Pass all its months")
            if step.is_season
            else ("calendar year", "Pass all twelve months")
        )
        hint = "" if step.is_season else " To study a season, give season=."
        raise InputError(
            f"The record, from {_span(time)}, has no whole {wanted}. {fix} of at least one.{hint}"
        )
    return years


def _given_years(time: TimeAxis) -> np.ndarray:
    if time.step == "other":
        raise InputError(
            f"The record's {time.slots.size} step(s), from {_span(time)}, are not consecutive years, "
            "months or days, so it has no whole year. Pass a longer annual, monthly or daily record, "
            "or, if these are seasonal means, choose one with season=."
        )
    if time.edges is None and time.stamps is not None:
        month = int(np.round(time.stamps[0])) % 12
        if month not in _CALENDAR_YEAR_STAMPS and (abs(time.stamps % 12 - month) < _AT_EDGE).all():
            year, own = TimeStep(month, 12).name, TimeStep(int(time.stamps[0]) % 12, 1).name
            raise InputError(
                f"Each step is stamped at the turn of a month, in {own}, so it may not be a calendar year, "
                f"and those at the ends may be incomplete. Give season={'DJF' if month == 11 else year!r} or "
                f"season={own!r}, whichever the steps are, or assign plain years."
            )
    return ~time.cut_short


def _given_seasons(time: TimeAxis, step: TimeStep) -> tuple[np.ndarray, np.ndarray]:
    """Of steps that are means already: which are this season, whole, and a month within each."""
    if time.edges is not None:
        starts = time.edges.min(axis=1)
        usable = _near(starts, step.first) & (abs(np.ptp(time.edges, axis=1) - step.length) < _SLACK)
    elif time.stamps is not None and (
        time.step == "year" or _near(np.diff(np.sort(time.stamps)), step.length).mean() > 0.5
    ):
        offset = max(
            (0, step.length / 2, step.length - 0.05), key=lambda at: _near(time.stamps, step.first + at).sum()
        )
        starts = time.stamps - offset
        usable = _near(starts, step.first)
        # Stamps at an edge look the same whether or not the data filled the season.
        usable[[starts.argmin(), starts.argmax()]] &= offset == step.length / 2 or step.length == 1
    else:
        starts, usable = time.positions, np.zeros(len(time.positions), bool)
    if not usable.any():
        raise InputError(
            f"The record's steps, from {_span(time)}, are longer than months, and neither their dates nor "
            f"their bounds show any to be {step.name}. Pass monthly data, or leave season= out."
        )
    return usable, np.round(starts).astype(int) + step.shift


def _near(positions: np.ndarray | None, month: float) -> np.ndarray:
    assert positions is not None
    return abs((positions - month + 6) % 12 - 6) < _SLACK
