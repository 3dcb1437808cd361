"""The spellings of common units, and exact conversions between them."""

import re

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
    r"kgm-2s-1|kg/m2/s(ec)?|kg/\(m2s\)|mm/s|mms-1": ("kg m-2 s-1", "rate", 1.0),
    r"mm/h(r|our)?|mmh(r|our)?-1": ("mm h-1", "rate", 1 / 3600),
    r"mm/d(ay)?|mmd(ay)?-1|kgm-2d(ay)?-1|kg/m2/day": ("mm day-1", "rate", 1 / 86400),
    r"mm/mon(th)?|mmmon(th)?-1|kgm-2mon(th)?-1": ("mm month-1", "rate", 12 / _YEAR_SECONDS),
    r"mm/(y(ea)?r?|a)|mm(y(ea)?r?|a)-1|kgm-2y(ea)?r-1": ("mm year-1", "rate", 1 / _YEAR_SECONDS),
    r"cm/y(ea)?r?|cmy(ea)?r?-1": ("cm year-1", "rate", 10 / _YEAR_SECONDS),
    r"m/y(ea)?r?|my(ea)?r-1": ("m year-1", "rate", 1000 / _YEAR_SECONDS),
    r"in(ch(es)?)?(/y(ea)?r?|y(ea)?r-1)": ("inch year-1", "rate", 25.4 / _YEAR_SECONDS),
    r"in(ch(es)?)?(/d(ay)?|d(ay)?-1)": ("inch day-1", "rate", 25.4 / 86400),
    r"m/d(ay)?|md(ay)?-1": ("m day-1", "rate", 1000 / 86400),
    r"m/s|ms-1": ("m s-1", "rate", 1000.0),
    r"m|met(er|re)s?": ("m", "length", 1.0),
    r"cm|centimet(er|re)s?": ("cm", "length", 0.01),
    r"mm|millimet(er|re)s?": ("mm", "length", 0.001),
    r"in|inch(es)?": ("inch", "length", 0.0254),
    r"km|kilomet(er|re)s?": ("km", "length", 1000.0),
}


def parse_units(units: object) -> tuple[str, str, float]:
    """The usual spelling, the kind of quantity and the scale. Unknown units are a kind of their own."""
    text = str(units).strip()
    squeezed = re.sub(r"[\s_.*^°º]|anomal(y|ies)|delta|δ", "", text.lower().replace("℃", "c"))
    return next(
        (entry for pattern, entry in _UNITS.items() if re.fullmatch(pattern, squeezed)),
        (text, re.sub(r"[\s.*^]", "", text), 1.0),
    )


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
