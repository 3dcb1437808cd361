"""Describe an estimate and give it an interval."""

from dataclasses import dataclass, replace
from statistics import NormalDist

import numpy as np
import xarray as xr
from scipy.special import stdtrit

from xforced.errors import InputError


def described(values: xr.DataArray, long_name: str, units: str) -> xr.DataArray:
    """The values with only these attributes. Unknown units stay unstated."""
    attrs = {"long_name": long_name} | ({"units": units} if units else {})
    plain = values.copy(deep=False)
    plain.attrs = attrs
    return plain


@dataclass(frozen=True, eq=False)
class Doubt:
    """Two views of how far the truth may lie from an estimate.

    Attributes:
        stderr: The estimate's standard error, which trusts the method's prior.
        shift: Where the record alone would put it, less the estimate.
        noise: The standard error of that second opinion.
        freedom: The degrees of freedom behind `noise`.
    """

    stderr: xr.DataArray
    shift: xr.DataArray
    noise: xr.DataArray
    freedom: int

    def times(self, factor: xr.DataArray | float) -> Doubt:
        return Doubt(abs(self.stderr * factor), self.shift * factor, abs(self.noise * factor), self.freedom)

    def plus(self, variance: xr.DataArray) -> Doubt:
        """With a further, independent error."""
        stderr, noise = ((each**2 + variance) ** 0.5 for each in (self.stderr, self.noise))
        return replace(self, stderr=stderr, noise=noise)


@dataclass(frozen=True)
class Interval:
    """Spans both the Gaussian interval of an estimate and the one-sided bounds of the record alone.

    The first is narrow where the prior is right, and the second keeps the level where it is not (Pratt 1963).
    """

    level: float

    def __post_init__(self) -> None:
        if not 0 < self.level < 1:
            raise InputError(f"level is a probability between 0 and 1, such as 0.9, not {self.level}.")

    def ends(self, value: xr.DataArray, doubt: Doubt) -> tuple[xr.DataArray, xr.DataArray]:
        # Plain variables need no aligning, which would take longer than all the arithmetic.
        stderr, shift, noise = (each.variable for each in (doubt.stderr, doubt.shift, doubt.noise))
        margin = NormalDist().inv_cdf((1 + self.level) / 2) * stderr
        reach = float(stdtrit(doubt.freedom, self.level)) * noise
        below, above = np.fmax(margin, reach - shift), np.fmax(margin, reach + shift)
        return xr.DataArray(value.variable - below), xr.DataArray(value.variable + above)

    def between(
        self, name: str, value: xr.DataArray, lower: xr.DataArray, upper: xr.DataArray
    ) -> dict[str, xr.DataArray]:
        """A described value as `name`, and its ends as `name_lower` and `name_upper`."""
        units, interval = value.attrs.get("units", ""), f"{100 * self.level:g}% interval of {name}"
        return {
            name: value,
            f"{name}_lower": described(lower, f"lower end of the {interval}", units),
            f"{name}_upper": described(upper, f"upper end of the {interval}", units),
        }

    def around(self, name: str, value: xr.DataArray, doubt: Doubt) -> dict[str, xr.DataArray]:
        return self.between(name, value, *self.ends(value, doubt))
