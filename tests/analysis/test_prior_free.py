"""Intervals hold even where a method's prior is wrong."""

import numpy as np
import pytest
import xarray as xr


def stubborn(departure, seed, count=400):
    """Series whose method says 0.1 a decade with a tiny error, whatever they show."""
    time = xr.DataArray(np.arange(65) - 32.0, {"year": np.arange(1955, 2020)})
    noise = xr.DataArray(np.random.default_rng(seed).normal(0, 0.5, (count, 65)), dims=("member", "year"))
    forced, internal = 0.01 * time + 0 * noise, departure / 10 * time + noise - noise.mean("year")
    parts = {"forced_response": forced, "internal_variability": internal, "forced_stderr": 0 * forced + 1e-3}
    return xr.Dataset({name: part.astype("f4").assign_attrs(units="K") for name, part in parts.items()})


@pytest.mark.parametrize("departure", [-0.3, -0.05, 0.02, 0.15])
def test_an_interval_holds_whatever_the_prior_missed(departure):
    trend = stubborn(departure, seed=0).forced.trend()
    truth = 0.1 + departure
    assert ((trend.forced_trend_lower < truth) & (truth < trend.forced_trend_upper)).mean() == pytest.approx(
        0.83, abs=0.05
    )
    assert trend.prior_free_trend.mean() == pytest.approx(truth, abs=0.01)
    np.testing.assert_allclose(
        trend.internal_trend_lower + trend.forced_trend_upper, trend.total_trend, atol=1e-5
    )


def test_it_is_narrower_than_the_records_own_where_the_prior_is_right():
    trend = stubborn(0, seed=1).forced.trend()
    own = 2 * 1.645 * trend.total_trend.std()
    assert (trend.forced_trend_upper - trend.forced_trend_lower).mean() < 0.92 * own
