"""Describe an estimate and give it an interval."""

from dataclasses import dataclass
from functools import partial

import numpy as np
import xarray as xr

from xforced.errors import InputError
from xforced.fields.values.units import is_temperature
from xforced.uncertainty import mixture
from xforced.uncertainty.model import Error

type Errors = Error[xr.DataArray]
type Variables = dict[str, xr.DataArray]


def described(values: xr.DataArray, long_name: str, units: str) -> xr.DataArray:
    """The values with only these attributes. Unknown units stay unstated."""
    plain = values.copy(deep=False)
    plain.attrs = {"long_name": long_name} | ({"units": units} if units else {})
    if is_temperature(units.partition("/")[0]):
        plain.attrs["units_metadata"] = "temperature: difference"
    return plain


def mean_across(values: xr.DataArray, dim: str | None) -> xr.DataArray:
    return values.mean(dim, keep_attrs=True) if dim in values.dims else values


def scaled(error: Errors, factor: xr.DataArray | float) -> Errors:
    return Error(abs(error.stderr * factor), error.shift * factor, abs(error.noise * factor))


def widened(error: Errors, stderr: xr.DataArray) -> Errors:
    """With a further, independent error."""
    return Error(xr.ufuncs.hypot(error.stderr, stderr), error.shift, xr.ufuncs.hypot(error.noise, stderr))


@dataclass(frozen=True)
class Interval:
    """The central interval of the error model's mixture.

    Attributes:
        level: The probability that it holds the truth.
        over: A dimension of records, any of which is as likely to be right, that get one interval.
    """

    level: float
    over: str | None = None

    def __post_init__(self) -> None:
        if not 0 < self.level < 1:
            raise InputError(f"level is a probability between 0 and 1, such as 0.9, not {self.level}.")

    def centre(self, value: xr.DataArray) -> xr.DataArray:
        return mean_across(value, self.over)

    def stderr(self, value: xr.DataArray, error: Errors) -> xr.DataArray:
        """That of the centre, if the method's assumptions hold."""
        if self.over is None:
            return error.stderr
        return self.centre(error.stderr**2 + (value - self.centre(value)) ** 2) ** 0.5

    def ends(self, value: xr.DataArray, error: Errors) -> tuple[xr.DataArray, xr.DataArray]:
        # Plain variables need no aligning, which would take longer than all the arithmetic.
        arrays = [each.variable for each in (value, *error)]
        solve = mixture.quantile if self.over is None else mixture.pooled_quantile
        lower, upper = (
            xr.apply_ufunc(
                partial(solve, (1 + side * self.level) / 2),
                *arrays,
                input_core_dims=[[self.over] if self.over else []] * len(arrays),
                dask="parallelized",
                output_dtypes=[np.float32],
                dask_gufunc_kwargs={"allow_rechunk": True},
            )
            for side in (-1, 1)
        )
        return xr.DataArray(lower), xr.DataArray(upper)

    def p_value(self, value: xr.DataArray, error: Errors) -> xr.DataArray:
        """One less the level at which the interval reaches zero."""
        below = xr.apply_ufunc(
            _chance_negative, value.variable, *(e.variable for e in error), dask="parallelized"
        )
        return 1 - abs(2 * self.centre(xr.DataArray(below)) - 1)

    def between(self, name: str, value: xr.DataArray, lower: xr.DataArray, upper: xr.DataArray) -> Variables:
        """A described value as `name`, and its ends as `name_lower` and `name_upper`."""
        units, interval = value.attrs.get("units", ""), f"{100 * self.level:g}% interval of {name}"
        return {
            name: value,
            f"{name}_lower": described(lower, f"lower end of the {interval}", units),
            f"{name}_upper": described(upper, f"upper end of the {interval}", units),
        }

    def around(self, name: str, value: xr.DataArray, error: Errors) -> Variables:
        return self.between(name, value, *self.ends(value, error))


def _chance_negative(value: np.ndarray, *error: np.ndarray) -> np.ndarray:
    return mixture.probability_below(-value, Error(*error))
