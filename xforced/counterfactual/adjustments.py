"""Ways to take a change out of a record's mean that keep its values physical, and which suits a quantity."""

import re
from dataclasses import dataclass

import numpy as np
import xarray as xr

from xforced.errors import InputError
from xforced.fields import identify_quantity
from xforced.fields.values.units import parse_units

type Limits = tuple[float | None, float | None]

# A month under this share of its place's annual mean is scaled as if it had that much. A ratio of two nearly
# dry months would be noise. Arbitrary.
DRY_SHARE = 0.2
# Sea water of ordinary salinity freezes at -1.8 °C. A value over 1 K colder is an anomaly, or is of ice.
_FREEZING = {"K": (271.35, 270.35), "degC": (-1.8, -2.8), "degF": (28.76, 26.96)}
# Means further outside the limits than this share of the largest show that the limits are wrong. Arbitrary.
_TOLERANCE = 0.3

# Patterns for a whole variable name, and for part of a standard name or long name.
_ANOMALY = (r".*anom(aly|alies)?|ssta", r"anomal|departure")
_SEA = (
    r"tos|sst|analysed_sst|sosstsst|thetao|bigthetao|tob",
    r"sea (surface|water) (\w+ )?temperature",
)
_FRACTION = (
    r"hurs?(min|max)?|rh(2m?)?|r2?|clt|tcc|siconc|sic|ci|aice|icefrac|snc|swvl\d",
    r"relative humidity|(area|cloud|ice|snow) (fraction|cover|concentration)|albedo|volumetric soil",
)
_SIGNED = (
    r"[uvw]as?|[uvw]o|[uv](10|100)?m?|tau[uv]|wap|zg\d*|z\d*|zos|zostoga|ssh|sla|gmsl|ps|sp|psl|slp|msl"
    r"|evspsbl|e|hf[ls]s|nbp|nep|npp|rtmt|ph",
    r"(east|north)ward|[xy] (wind|velocity)|zonal|meridional|component|\bnet\b|tendency|heat flux|evapo"
    r"|pressure|geopotential|sea level|sea surface height|balance|index|streamfunction|heat content",
)
_POSITIVE = (
    r"pr(sn|c|w|ra|ecc|ecl)|rain(fall)?|snow(fall)?|ppt|r[sl][du]s|ssrd|strd|sfcwind(max)?|wind|ws|si10|huss?|q"
    r"|mrros?|ro|dis|mrsos?|sn[wd]|swe|sithick|sivol|siextent[ns]|siarea[ns]|sos?|lai|gpp|dtr|rx\dday|vpd",
    r"precipitation|rain|snow|runoff|discharge|streamflow|river flow|speed|specific humidity|mixing ratio"
    r"|(down|up)welling \w+wave|radiation downward|soil moisture|moisture content|water content|thickness"
    r"|ice (area|extent|volume)|salinity|leaf area|temperature range|degree days|number of days"
    r"|vapou?r pressure|wave (significant )?height",
)


@dataclass(frozen=True)
class Shift:
    """Adds to the values, but takes none below `floor`. One that is under `exempt` has no floor."""

    floor: float = -np.inf
    exempt: float = -np.inf

    def __str__(self) -> str:
        return "shifted" if np.isinf(self.floor) else f"shifted, to no less than {self.floor:g}"

    def size(self, means: np.ndarray, level: np.ndarray, change: np.ndarray) -> np.ndarray:
        """What `apply` needs to take `change` out of a forced mean `level`. All are (year, month, ...)."""
        return -change

    def apply(self, values: np.ndarray, size: np.ndarray) -> np.ndarray:
        shifted = values + size
        if np.isfinite(self.floor):
            np.maximum(shifted, np.minimum(values, self.floor), out=shifted, where=values > self.exempt)
        return shifted


@dataclass(frozen=True)
class Scale:
    """Multiplies the values' distance from `low`, so that a dry day stays dry."""

    low: float = 0

    def __str__(self) -> str:
        return "scaled"

    def size(self, means: np.ndarray, level: np.ndarray, change: np.ndarray) -> np.ndarray:
        """The logarithm of the factor."""
        _require_within(means, self.low, np.inf)
        level = level - self.low
        dry = (DRY_SHARE * level.mean(axis=(0, 1))).clip(np.finfo(np.float32).tiny)
        return np.log(np.maximum(level - change, dry) / np.maximum(level, dry))

    def apply(self, values: np.ndarray, size: np.ndarray) -> np.ndarray:
        return (values - self.low) * np.exp(size) + self.low


@dataclass(frozen=True)
class Squeeze:
    """Moves each value a share of the way to a limit. Unlike scaling, that can bring back lost sea ice."""

    low: float
    high: float

    def __str__(self) -> str:
        return f"moved within {self.low:g} to {self.high:g}"

    def size(self, means: np.ndarray, level: np.ndarray, change: np.ndarray) -> np.ndarray:
        """The share of the way to `high`, or if negative to `low`."""
        _require_within(means, self.low, self.high)
        room = np.where(change < 0, self.high - level, level - self.low)
        share = -change / np.maximum(room, abs(change)).clip(np.finfo(np.float32).tiny)
        # A month that is the same every year, such as one that never has ice, has not changed.
        return share * (np.fmax.reduce(means) > np.fmin.reduce(means))

    def apply(self, values: np.ndarray, size: np.ndarray) -> np.ndarray:
        limit = np.where(size > 0, np.float32(self.high), np.float32(self.low))
        moved = values + abs(size).clip(max=1) * (limit - values)
        return moved.clip(np.minimum(values, self.low), np.maximum(values, self.high))  # against rounding


type Adjustment = Shift | Scale | Squeeze


def choose_adjustment(data: xr.DataArray, limits: Limits | None) -> Adjustment:
    """By the limits that the user gave, or else by the field's labels."""
    if limits is not None:
        return _between(limits)
    name = str(data.name).lower()
    words = " ".join(str(data.attrs.get(key, "")) for key in ("standard_name", "long_name"))
    words = words.lower().replace("_", " ").replace("-", " ")

    def is_a(patterns: tuple[str, str]) -> bool:
        return bool(re.fullmatch(patterns[0], name) or re.search(patterns[1], words))

    quantity = identify_quantity(data)
    units, kind, _ = parse_units(quantity.units)
    if is_a(_ANOMALY):
        return Shift()
    if kind == "temperature" and name != "dtr" and "range" not in words:
        return Shift(*_FREEZING[units]) if is_a(_SEA) else Shift()
    if is_a(_FRACTION) and units.lower() in ("%", "percent"):
        return Squeeze(0, 100)
    if is_a(_FRACTION) and re.fullmatch(r"|1|fraction|\(?0 ?- ?1\)?|m\**3 ?(m\**-3|/m3)", units.lower()):
        return Squeeze(0, 1)
    if quantity.name == "precipitation" or (is_a(_POSITIVE) and not re.search(r"\bnet\b|minus", words)):
        return Scale()
    if is_a(_SIGNED):
        return Shift()
    raise InputError(
        f"Nothing shows what values {data.name or 'this field'!r} can take. Give limits=(0, None) if it "
        "cannot be negative, limits=(0, 1) for a fraction, or limits=(None, None) if it can have either sign."
    )


def _between(limits: Limits) -> Adjustment:
    try:
        low, high = (
            end if given is None else float(given)
            for given, end in zip(limits, (-np.inf, np.inf), strict=True)
        )
    except TypeError, ValueError:
        low = high = np.nan
    if not low < high or (np.isinf(low) and np.isfinite(high)):
        raise InputError(f"limits must be (lowest, highest), (lowest, None) or (None, None), not {limits!r}.")
    if np.isfinite(high):
        return Squeeze(low, high)
    return Scale(low) if np.isfinite(low) else Shift()


def _require_within(means: np.ndarray, low: float, high: float) -> None:
    least, most = np.nanmin(means), np.nanmax(means)
    if max(low - least, most - high) > _TOLERANCE * max(abs(least), abs(most)) + 1e-9:
        raise InputError(
            f"The record should lie between {low:g} and {high:g}, but has means from {least:g} to {most:g}. "
            "Check its units. For anomalies, give limits=(None, None)."
        )
