import numpy as np
import pytest
import xarray as xr

from xforced import InputError
from xforced.cli import main


@pytest.mark.parametrize("method", ["unet", "global_mean", "linear"])
def test_a_season_is_split_lazily_and_keeps_its_own_warming(make, no_compute, method):
    field, truth = make(monthly=True)
    with no_compute():
        result = field.chunk(time=100).forced.decompose(method, season="DJF")
    result = result.compute()
    xr.testing.assert_allclose(
        result.forced_response + result.internal_variability, field.forced.anomaly(season="DJF"), atol=2e-5
    )
    assert (result.season, result.record_period) == ("DJF", "1952-2010")
    winter = truth.forced.anomaly(season="DJF").sel(lat=slice(70, 90)).mean(["lat", "lon"])
    found = result.forced.trend(region=field.lat > 70).forced_trend
    assert found.item() == pytest.approx(10 * np.polyfit(range(59), winter, 1)[0], rel=0.03)


def test_a_winter_may_reach_beyond_the_whole_years_or_stand_alone(make):
    field = make(range(1950, 2012), monthly=True)[0][11:-10]
    whole = field.forced.decompose(season="DJF")
    alone = field[field.time.dt.season == "DJF"].forced.decompose(season="DJF")
    assert whole.record_period == alone.record_period == "1951-2011"
    assert (
        whole.forced_response.notnull().all() and (whole.forced_response - alone.forced_response).std() < 0.06
    )


def test_the_analyses_take_a_season_of_a_monthly_result(make):
    field = make(monthly=True)[0]
    monthly, winters = field.forced.decompose(freq="month"), field.forced.decompose(season="DJF")
    found, expected = (
        monthly.forced.trend(region="arctic", season="DJF"),
        winters.forced.trend(region="arctic"),
    )
    assert found.total_trend.item() == pytest.approx(expected.total_trend.item(), abs=1e-4)
    assert found.forced_trend.item() == pytest.approx(expected.forced_trend.item(), rel=0.03)
    assert found.forced_trend > 1.3 * monthly.forced.trend(region="arctic", season="JJA").forced_trend
    assert monthly.forced.signal_to_noise(season="DJF").sizes["time"] == 59
    with pytest.raises(InputError, match="Only a monthly result"):
        winters.forced.trend(season="JJA")


def test_members_and_other_variables_have_seasons(make):
    tas = make(monthly=True, members=2, degrees=20)[0]
    ds = xr.Dataset(
        {"tas": tas, "pr": tas.copy(data=tas.values[::-1]).drop_attrs().assign_attrs(units="mm/day")}
    )
    tree = ds.forced.decompose(variable=["tas", "pr"], season="JJA", member_dim="member")
    np.testing.assert_allclose(
        *(tree[name].forced_response.mean(["member", "lat", "lon"]) for name in tree), atol=0.06
    )


def test_the_command_takes_a_season(make, tmp_path):
    field = make(monthly=True)[0]
    field.to_netcdf(tmp_path / "in.nc")
    assert (
        main(["decompose", str(tmp_path / "in.nc"), "-o", str(tmp_path / "out.nc"), "--season", "JJAS"]) == 0
    )
    expected = field.forced.decompose(season="JJAS").forced_response
    np.testing.assert_allclose(xr.load_dataset(tmp_path / "out.nc").forced_response, expected, atol=1e-3)
