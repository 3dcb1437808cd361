import numpy as np
import pandas as pd
import pytest
import xarray as xr

from xforced import InputError
from xforced.fields import anomaly
from xforced.fields.time.steps import TimeStep


def monthly(start="1980-01", end="1990-12", freq="MS"):
    time = pd.date_range(start, end, freq=freq)
    values = np.random.default_rng(0).normal(size=(len(time), 2)) + 10 * np.cos(time.month.values)[:, None]
    return xr.DataArray(values, {"time": time}, ("time", "place"), "x")


def by_hand(data, months, years):
    means = []
    for year in years:
        periods = pd.period_range(end=f"{year}-{months[-1]}", periods=len(months), freq="M")
        means.append(
            np.average([data.sel(time=str(each)).mean("time") for each in periods], 0, periods.days_in_month)
        )
    return means - np.mean(means, axis=0)


@pytest.mark.parametrize(
    ("season", "months", "first"),
    [
        ("DJF", [12, 1, 2], 1981),
        ("jjas", [6, 7, 8, 9], 1980),
        ("Mar", [3], 1980),
        ([11, 12, 1], [11, 12, 1], 1981),
    ]
    + [("ONDJFMAMJJAS", [10, 11, 12, *range(1, 10)], 1981)],
)
@pytest.mark.parametrize("form", ["monthly", "daily", "dask"])
def test_months_count_by_length_under_the_last_ones_year(season, months, first, form):
    data = monthly(end="1990-12-31", freq="D") if form == "daily" else monthly()
    found = anomaly(data.chunk(time=17) if form == "dask" else data, season=season)
    assert found.time.dt.year.values.tolist() == list(range(first, 1991))
    np.testing.assert_allclose(found, by_hand(data, months, range(first, 1991)), atol=1e-5)
    xr.testing.assert_allclose(anomaly(found, season=season), found, atol=1e-6)


def test_a_season_needs_its_own_months_and_no_others():
    data = monthly("1979-12", "1990-02")
    expected = anomaly(data, season="DJF")
    assert expected.time.dt.year.values.tolist() == list(range(1980, 1991))
    xr.testing.assert_equal(anomaly(data[data.time.dt.season == "DJF"], season="DJF"), expected)
    gappy = anomaly(data.drop_sel(time="1984-12-01"), season="DJF")
    assert gappy.isnull().any("place").values.tolist() == [year == 1985 for year in range(1980, 1991)]


def like_cdo(data):
    """Seasonal means stamped at their middle, whose bounds show that the first and last are short."""
    means = data.resample(time="QS-DEC").mean()
    starts = means.indexes["time"].to_series().clip(lower=data.indexes["time"][0])
    ends = (
        (means.indexes["time"] + pd.DateOffset(months=3)).to_series().clip(upper=pd.Timestamp("1991-01-01"))
    )
    means = means.assign_coords(time=starts.values + (ends.values - starts.values) / 2)
    return means.to_dataset().assign(time_bnds=(("time", "bnds"), np.column_stack([starts, ends])))


SEASONAL = {
    "starts": lambda data: data.resample(time="QS-DEC").mean(),
    "ends": lambda data: data.resample(time="QE-FEB").mean(),
    "winters": lambda data: data.resample(time="QS-DEC").mean()[::4],
    "cdo": like_cdo,
    "cdo without bounds": lambda data: like_cdo(data).x,
    "cdo winters": lambda data: like_cdo(data).isel(time=slice(None, None, 4)),
}


@pytest.mark.parametrize("form", SEASONAL)
def test_seasonal_means_lose_their_partial_ends(form):
    found, whole = anomaly(SEASONAL[form](monthly()), season="DJF"), SEASONAL["winters"](monthly())[1:-1]
    assert found.time.dt.year.values.tolist() == list(range(1981, 1991))
    np.testing.assert_allclose(found, whole - whole.mean("time"), atol=1e-5)


def test_bounds_show_a_short_winter_without_being_asked():
    found = anomaly(SEASONAL["cdo winters"](monthly()))
    assert found.time.dt.year.values.tolist() == list(range(1981, 1991))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: anomaly(x, season="DFJ"), "run of months"),
        (lambda x: anomaly(x, season="J"), "run of months"),
        (lambda x: anomaly(x, season=[1, 3]), "run of months"),
        (lambda x: anomaly(x, freq="month", season="DJF"), "one value a year"),
        (lambda x: anomaly(x[:12], season="DJF"), "no whole DJF"),
        (lambda x: anomaly(x.resample(time="QS").mean(), season="DJF"), "show any to be DJF"),
        (lambda x: anomaly(SEASONAL["starts"](x), season="JJAS"), "show any to be JJAS"),
        (lambda x: anomaly(anomaly(x), season="JJA"), "show any to be JJA"),
        (lambda x: anomaly(SEASONAL["starts"](x)), "choose one with season="),
        (lambda x: anomaly(SEASONAL["winters"](x)), "Give season='DJF'"),
    ],
)
def test_what_is_no_whole_season_is_refused(call, message):
    with pytest.raises(InputError, match=message):
        call(monthly())


def test_every_run_of_months_is_read_back_from_its_name():
    for step in (TimeStep(first, length) for first in range(12) for length in range(1, 12)):
        assert TimeStep.of(season=step.name) == step
