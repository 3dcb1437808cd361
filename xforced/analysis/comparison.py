"""Several methods side by side."""

from collections.abc import Sequence
from typing import Any

import xarray as xr

from xforced import methods as estimators
from xforced.analysis.trends import trend
from xforced.decomposition import decompose
from xforced.errors import InputError
from xforced.fields.regions import Regions
from xforced.fields.time.periods import Period

METHODS = ("unet", "global_mean", "lfca", "lowpass", "linear")


def compare(
    obj: xr.DataArray | xr.Dataset,
    methods: Sequence[str] | None = None,
    period: Period | None = None,
    region: Regions | None = None,
    level: float = 0.9,
    **options: Any,
) -> xr.Dataset:
    """Decompose a field by several methods, and give each one's `trend` along an `estimator` dimension.

    Args:
        obj: As for `decompose`.
        methods: Their names. None means "unet", "global_mean", "lfca", "lowpass" and "linear".
        period: The first and last year of the trend. None means the whole record.
        region: As for `regional_mean`. None gives maps.
        level: The probability that the interval holds the truth.
        **options: For `decompose`. One that only some methods have, such as `driver`, goes to those.

    Examples:
        >>> import xforced
        >>> tas = xforced.tutorial.ensemble(members=1).tas.squeeze()
        >>> tas.forced.compare(["unet", "lfca"], (1980, 2020), "arctic").estimator.values.tolist()
        ['unet', 'lfca']
    """
    names = [methods] if isinstance(methods, str) else list(METHODS if methods is None else methods)
    own = {name: estimators.options_of(name) for name in names}
    particular = {option for name in estimators.METHODS for option in estimators.options_of(name)}
    if unused := (particular & options.keys()).difference(*own.values()) or not names:
        raise InputError(f"None of the methods {names} takes {unused}. Add one that does.")
    trends = []
    for name in names:
        chosen = {key: value for key, value in options.items() if key in own[name] or key not in particular}
        answer = trend(decompose(obj, name, **chosen), period, region, level)
        trends.append(answer.drop_vars(["models_trend", "conflict"], errors="ignore"))
    labels = xr.DataArray(names, dims="estimator", name="estimator")
    return xr.concat(trends, labels, coords="minimal", compat="override", combine_attrs="drop_conflicts")
