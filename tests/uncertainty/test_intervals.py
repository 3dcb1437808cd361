"""Intervals hold even where a method's prior is wrong."""

import numpy as np
import pytest
import xarray as xr

from xforced import InputError
from xforced.forcing import volcanic_response
from xforced.uncertainty import mixture
from xforced.uncertainty.model import Error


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
        0.85, abs=0.05
    )
    assert trend.prior_free_trend.mean() == pytest.approx(truth, abs=0.01)
    np.testing.assert_allclose(
        trend.internal_trend_lower + trend.forced_trend_upper, trend.total_trend, atol=1e-5
    )


def test_it_is_narrower_than_the_records_own_where_the_prior_is_right():
    trend = stubborn(0, seed=1).forced.trend()
    own = 2 * 1.645 * trend.total_trend.std()
    assert (trend.forced_trend_upper - trend.forced_trend_lower).mean() < 0.92 * own


def test_an_interval_holds_through_a_hump_that_the_method_missed():
    result = stubborn(0, seed=2)
    hump = 0.03 * (35 - abs(result.year - 1985)).clip(0)
    result["internal_variability"] = (result.internal_variability + hump - hump.mean()).astype("f4")
    trend = result.forced.trend((1980, 2019))
    truth = 0.1 + 10 * np.polyfit(range(40), hump[-40:], 1)[0]
    assert ((trend.forced_trend_lower < truth) & (truth < trend.forced_trend_upper)).mean() > 0.65


@pytest.mark.parametrize("seed", range(4))
def test_the_table_of_quantiles_agrees_with_the_distribution(seed):
    random = np.random.default_rng(seed)
    chance, (stderr, noise) = random.uniform(0.02, 0.98), random.uniform(0.1, 2, (2, 500))
    error = Error(stderr, random.normal(0, 2, 500), noise)
    found = mixture.quantile(chance, np.zeros(500), *error)
    np.testing.assert_allclose(mixture.probability_below(found, error), chance, atol=0.004)


def test_unforced_series_with_a_long_memory_seldom_get_a_trend():
    noise = np.random.default_rng(0).normal(size=(270, 150))
    for year in range(1, len(noise)):
        noise[year] += 0.9 * noise[year - 1]
    levels = xr.DataArray(
        noise[-70:], {"year": np.arange(1951, 2021)}, ("year", "member"), "level", {"units": "m"}
    )
    trend = levels.forced.decompose().forced.trend()
    assert ((trend.forced_trend_lower > 0) | (trend.forced_trend_upper < 0)).mean() < 0.2


def test_one_interval_across_records_holds_them_all(decomposed):
    products = xr.concat([decomposed.isel(member=0, drop=True) * factor for factor in (1, 1.5)], "product")
    each, joint = (products.forced.trend(region="globe", over=over) for over in (None, "product"))
    assert "product" not in joint.dims
    assert joint.forced_trend == pytest.approx(each.forced_trend.mean().item())
    assert each.forced_trend_lower[0] < joint.forced_trend_lower < each.forced_trend[0]
    assert each.forced_trend[1] < joint.forced_trend_upper < each.forced_trend_upper[1]
    with pytest.raises(InputError, match="one of .'product'."):
        products.forced.trend(over="lat")


def test_the_natural_part_is_never_known_better_than_its_forcing(made):
    result = made(lambda t, lat, lon: t.copy(data=volcanic_response(1951 + t.values)), stderr=1e-4)
    found = result.forced.attribute("globe").sel(year=1992)
    assert (found.natural_upper - found.natural_lower) / abs(found.natural) > 0.7


def test_attribution_refuses_years_whose_eruptions_are_unknown(made):
    result = made(lambda t, lat, lon: 0.01 * t)
    with pytest.raises(InputError, match="known only from 1750"):
        result.assign_coords(year=result.year - 700).forced.attribute()
