"""The variables of a Dataset of scores."""

import xarray as xr

# Each name's description, and the power of the field's units that it has.
VARIABLES = {
    "n_eq_trend": ("equivalent ensemble size of the trend map: trend_variance over trend_error_squared", 0),
    "n_eq": ("equivalent ensemble size: internal variance over squared error", 0),
    "n_eq_lower": ("lower end of the 90% interval of n_eq", 0),
    "n_eq_upper": ("upper end of the 90% interval of n_eq", 0),
    "resolved": ("1 where the members can tell error_squared from zero, so that n_eq means something", 0),
    "n_eq_paper": ("size of the sub-ensembles that lie as far from the full mean as the estimate", 0),
    "rmse": ("root-mean-square error of the forced response", 1),
    "rmse_paper": ("root-mean-square difference from the mean of all members", 1),
    "subensemble_rmse": ("root-mean-square difference of sub-ensemble means from the mean of all members", 1),
    "error_squared": ("mean squared error, unbiased and so at times negative", 2),
    "error_squared_stderr": ("standard error of error_squared", 2),
    "error_squared_by_year": ("mean squared error in each year", 2),
    "bias_squared": ("part of the squared error that all members' estimates share", 2),
    "variance": ("variance of the estimates among members", 2),
    "internal_variance": ("variance of the members about their mean", 2),
    "recent_bias": ("mean error of the regional mean over the last 20 years", 1),
    "trend_error_squared": ("mean squared error of the trend map per decade, unbiased", 2),
    "trend_variance": ("variance of the members' own trend maps per decade", 2),
    "trend_error": ("root-mean-square error of the trend map, over that of the true trend", 0),
    "trend_amplitude": ("amplitude of the trend map over that of the true trend", 0),
    "trend_correlation": ("uncentred pattern correlation of the trend map with the true trend", 0),
    "stderr_squared": ("mean square of forced_stderr", 2),
    "stderr_ratio": ("root-mean-square forced_stderr over rmse", 0),
    "coverage": ("share of the region's area and the ensemble's years that was scored", 0),
}
EXTRA_DIMS = {"subensemble_rmse": ("size",), "error_squared_by_year": ("year",)}


def describe(scores: xr.Dataset, units: str | None) -> xr.Dataset:
    """Give each variable its CF attributes."""
    for name, variable in scores.data_vars.items():
        long_name, power = VARIABLES[str(name)]
        variable.attrs = {"long_name": long_name}
        if power == 0 or units:
            variable.attrs["units"] = ("1", units, f"({units})^2")[power]
    return scores
