"""The time step of a result: years, one season a year, or months."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from xforced.errors import InputError

type SeasonLike = str | int | Sequence[int]

_INITIALS = "JFMAMJJASOND"
_NAMES = ("Jan", "Feb", "Mar", "Apr", "May", "Jun", "Jul", "Aug", "Sep", "Oct", "Nov", "Dec")


class TimeStep(NamedTuple):
    """A run of `length` months that starts `first` months into the year, in `per_year` equal parts."""

    first: int = 0
    length: int = 12
    per_year: int = 1

    @classmethod
    def of(cls, freq: str = "year", season: SeasonLike | None = None) -> TimeStep:
        """From the arguments of `anomaly` and `decompose`."""
        if freq not in ("year", "month"):
            raise InputError(f"freq must be 'year' or 'month', not {freq!r}.")
        if season is None:
            return MONTH if freq == "month" else YEAR
        if freq == "month":
            raise InputError("season= gives one value a year. Leave out freq='month'.")
        months = _months(season)
        if not (
            0 < len(months) <= 12
            and 1 <= min(months) <= max(months) <= 12
            and (np.diff(months) % 12 == 1).all()
        ):
            raise InputError(
                f"season is a run of months, such as 'DJF', 'JJAS', 'Mar' or [11, 12, 1], not {season!r}."
            )
        return cls(months[0] - 1, len(months))

    @property
    def is_season(self) -> bool:
        return self not in (YEAR, MONTH)

    @property
    def name(self) -> str:
        """Such as "year", "month" or "DJF"."""
        if not self.is_season:
            return "year" if self == YEAR else "month"
        return _NAMES[self.first] if self.length == 1 else (2 * _INITIALS)[self.first :][: self.length]

    @property
    def shift(self) -> int:
        """Months that move the last one to December, so that its year labels them all."""
        return -(self.first + self.length) % 12

    def holds(self, months: np.ndarray) -> np.ndarray:
        """Which of these months, counted from any January, belong to it."""
        return (months - self.first) % 12 < self.length


YEAR, MONTH = TimeStep(), TimeStep(per_year=12)


def _months(season: SeasonLike) -> list[int]:
    """Month numbers, or none if it cannot be read. "J" and "M" could each be more than one."""
    if not isinstance(season, str):
        numbers = np.atleast_1d(season)
        return numbers.tolist() if numbers.ndim == 1 and numbers.dtype.kind in "iu" else []
    if season.title() in _NAMES:
        return [_NAMES.index(season.title()) + 1]
    starts = [start for start in range(12) if (2 * _INITIALS).startswith(season.upper(), start)]
    return [(starts[0] + month) % 12 + 1 for month in range(len(season))] if len(starts) == 1 else []
