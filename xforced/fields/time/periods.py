"""Periods of whole years, as users give them."""

import numbers
import re
from collections.abc import Sequence
from datetime import date
from typing import cast

from xforced.errors import InputError

# A first and a last year, or dates in them. An end that is None is the record's.
type Period = Sequence[int | str | date | None] | slice


def period_ends(period: Period, record: tuple[int, int], name: str = "A period") -> tuple[int, int]:
    """The first and last year of a pair or slice of years or dates. An end that is None is the record's."""
    ends = (period.start, period.stop) if isinstance(period, slice) else period
    try:
        first, last = (
            own if end is None else int(float(re.split(r"(?<=\d)-", str(end))[0]))
            for end, own in zip(ends, record, strict=True)
        )
    except TypeError, ValueError:
        raise InputError(
            f"{name} must be a first and a last year, such as (1998, 2012), not {period!r}."
        ) from None
    return first, last


def read_period(period: Period | int, record: tuple[int, int], shortest: int = 2) -> tuple[int, int]:
    """The ends of a period of one or two years at least, which must lie within `record`."""
    is_year = shortest == 1 and isinstance(period, numbers.Integral)
    first, last = period_ends(cast(Period, (period, period) if is_year else period), record)
    if not record[0] <= first <= last + 1 - shortest or last > record[1]:
        length = "be two or more years" if shortest > 1 else "lie"
        raise InputError(f"The period {span((first, last))} must {length} within {span(record)}.")
    return first, last


def read_span(text: str) -> tuple[int, int]:
    """The inverse of `span`. Years may be negative."""
    first, last = re.split(r"(?<=\d)-", text)
    return int(first), int(last)


def span(period: tuple[int, int]) -> str:
    """A period as text."""
    return f"{period[0]}-{period[1]}"
