import numpy as np
import pytest
import xarray as xr

import xforced  # noqa: F401  registers the accessor


def monthly(field, method="global_mean", **options):
    return field.forced.decompose(method, freq="month", **options)


def rms(values):
    return float(np.sqrt((values**2).mean()))


@pytest.mark.parametrize("method", ["global_mean", "lim"])
@pytest.mark.parametrize("calendar", ["noleap", "360_day", "standard"])
@pytest.mark.parametrize("period", [None, (1961, 1990)])
def test_annual_means_match_the_annual_result(make, method, calendar, period):
    field = make(monthly=True, degrees=30, calendar=calendar)[0]
    forced = monthly(field, method, reference_period=period).forced_response
    days = forced.time.dt.days_in_month
    means = (forced * days).coarsen(time=12).sum() / days.coarsen(time=12).sum()
    annual = field.forced.decompose(method, reference_period=period).forced_response
    np.testing.assert_allclose(means, annual, atol=1e-3 if calendar == "standard" and period else 2e-5)


def test_winter_warming_is_kept_where_it_is_and_not_invented_elsewhere(make):
    field, truth = make(monthly=True)
    result = monthly(field)
    error = result.forced_response - truth.forced.anomaly(freq="month")
    change = result.forced_response[-12:] - result.forced_response[:12].values
    winter_excess = (change[0] - change[6]).mean("lon")
    assert winter_excess[-1] == pytest.approx(2 * 1.5 * 0.93, rel=0.1)
    assert abs(change[0] - change[6]).sel(lat=slice(-90, 0)).mean() < 0.06
    assert 0.7 < rms(result.forced_stderr) / rms(error) < 1.5

    by_month = [field[month::12].forced.decompose("global_mean").forced_response for month in range(12)]
    rival = xr.concat(by_month, "time").sortby("time") - truth.forced.anomaly(freq="month")
    assert rms(error) < 0.6 * rms(rival)


@pytest.mark.parametrize("period", [None, (1961, 1990)])
def test_no_step_at_new_year(make, period):
    field = make(monthly=True)[0].sel(lat=slice(-90, 0))
    steps = monthly(field, reference_period=period).forced_response.mean(["lat", "lon"]).diff("time")
    by_month = steps.groupby("time.month").mean()
    assert by_month.sel(month=1) == pytest.approx(by_month.mean(), rel=0.5)


def test_cells_seen_for_part_of_each_year_still_warm(make):
    field, truth = make(monthly=True)
    gaps = (field.lat < -60) & (field.time.dt.month > 5)
    gaps |= np.random.default_rng(0).random(gaps.shape) < 0.05
    result = monthly(field.where(~gaps))
    error = result.forced_response - truth.where(~gaps).forced.anomaly(freq="month")
    xr.testing.assert_equal(result.forced_stderr.isnull(), error.isnull())
    south = {"lat": slice(-90, -60)}
    assert rms(error.sel(south)) < 0.08
    assert 0.6 < rms(result.forced_stderr.sel(south)) / rms(error.sel(south)) < 1.6
