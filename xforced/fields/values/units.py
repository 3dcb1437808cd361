"""The spellings of common units, and exact conversions between them."""

import re
from functools import lru_cache

from xforced.errors import InputError

_YEAR_SECONDS = 365.25 * 86400
# A pattern for the squeezed spelling: its usual form, what it measures, and the size of a difference of 1.
_UNITS = {
    r"(deg(ree)?s?)?(k|kelvins?)": ("K", "temperature", 1.0),
    r"(deg(ree)?s?|o)?(c|cel[sc]ius|centigrade)": ("degC", "temperature", 1.0),
    r"(deg(ree)?s?)?(f|fahrenheit)": ("degF", "temperature", 5 / 9),
    r"pa|pascals?|nm-2|n/m2": ("Pa", "pressure", 1.0),
    r"hpa|hectopascals?|mb|mbar|millibars?": ("hPa", "pressure", 100.0),
    r"kpa": ("kPa", "pressure", 1000.0),
    r"m|met(er|re)s?": ("m", "length", 1.0),
    r"cm|centimet(er|re)s?": ("cm", "length", 0.01),
    r"mm|millimet(er|re)s?": ("mm", "length", 0.001),
    r"in|inch(es)?": ("inch", "length", 0.0254),
    r"km|kilomet(er|re)s?": ("km", "length", 1000.0),
    r"(01|1/10|tenths?(of)?a?)(mm|millimet(er|re)s?)": ("0.1 mm", "length", 0.0001),
    r"(kg|l)(m-2|/m2|/m²)": ("kg m-2", "length", 0.001),  # of water
}
# What may follow a length to make a rate: its usual form, and its seconds.
_PERIODS = {
    r"s|sec(ond)?": ("s", 1.0),
    r"h|hr|hour": ("h", 3600.0),
    r"d|day": ("day", 86400.0),
    r"mon?|month": ("month", _YEAR_SECONDS / 12),
    r"a|y|yr|year|annum": ("year", _YEAR_SECONDS),
}


def parse_units(units: object) -> tuple[str, str, float]:
    """The usual spelling, the kind of quantity and the scale. Unknown units are a kind of their own.

    Lengths are scaled to metres, and rates to millimetres a second.
    """
    return _parse(str(units).strip())


@lru_cache(maxsize=1024)
def _parse(text: str) -> tuple[str, str, float]:
    squeezed = re.sub(
        r"[\s_.*^°º]|anomal(y|ies)|delta|δ|(of )?water( equivalent)?",
        "",
        text.lower().replace("℃", "c").replace("℉", "f"),
    )
    squeezed = squeezed.replace("kg/(m2s)", "kg/m2/s")
    for pattern, (name, kind, size) in _UNITS.items():
        if re.fullmatch(pattern, squeezed):
            return name, kind, size
        for period, (period_name, seconds) in _PERIODS.items() if kind == "length" else ():
            rate = re.fullmatch(rf"(?:{pattern})(/|per)?\(?(?P<count>\d*)(?:{period})\)?(-1)?", squeezed)
            if rate and re.search(r"(/|per)[^/]*[a-z)]$|-1$", squeezed):
                count = int(rate["count"] or 1)
                return per(name, period_name, count), "rate", 1000 * size / (count * seconds)
    return text, re.sub(r"[\s.*^]", "", text), 1.0


def per(amount: str, period: str, count: int = 1) -> str:
    """The units of an amount in each `count` periods, as UDUNITS writes them."""
    return f"{amount or 1} {period}-1" if count == 1 else f"{amount or 1} ({count} {period})-1"


def is_per_month(units: object) -> bool:
    """Whether these are an amount a month, which is each month's total however long the month is."""
    return parse_units(units)[0].endswith((" month-1", "/month"))


def is_temperature(units: object) -> bool:
    """Whether these are kelvins or degrees Celsius or Fahrenheit."""
    return parse_units(units)[1] == "temperature"


def conversion_factor(from_units: str, to_units: str) -> float:
    """The factor that converts anomalies, for which K and °C are the same.

    Raises:
        InputError: If there is no exact conversion.
    """
    (_, old_kind, old), (_, new_kind, new) = parse_units(from_units), parse_units(to_units)
    if old_kind != new_kind:
        raise InputError(
            f"Values in {from_units or 'unstated units'!r} cannot be converted exactly to "
            f"{to_units or 'unstated units'!r}. Convert them yourself and set the units attribute."
        )
    return old / new
