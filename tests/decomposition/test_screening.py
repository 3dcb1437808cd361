import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_allclose

from xforced import InputError


@pytest.mark.parametrize(("method", "freq"), [("unet", "year"), ("unet", "month"), ("global_mean", "year")])
@pytest.mark.parametrize("land", [0, 271.35])
def test_land_written_as_a_constant_does_not_change_the_sea(make, method, freq, land):
    data = make(monthly=True, calendar="standard")[0]
    sea = (data.lon > 100) | (abs(data.lat) > 60)
    masked = data.where(sea).forced.decompose(method, freq=freq)
    filled = data.where(sea, land).forced.decompose(method, freq=freq)
    xr.testing.assert_allclose(
        *(r.drop_vars("original_sizes") for r in (filled.where(sea), masked)), atol=5e-3
    )
    on_land = filled.forced_response.values[:, ~sea.transpose("lat", "lon").values]
    assert_allclose(on_land, 0 if land else np.nan, atol=1e-3)


def test_gaps_written_as_zero_kelvin_are_gaps(tas):
    known = (tas.time.dt.year > 1960) | (tas.lat < 60)
    xr.testing.assert_allclose(tas.where(known, 0).forced.decompose(), tas.where(known).forced.decompose())


def test_a_spike_in_one_cell_is_refused_with_its_place(tas):
    tas[20, 3, 4] += 60
    with pytest.raises(InputError, match="at -37.5°N, 67.5°E changes by 6"):
        tas.forced.decompose()


def test_a_cell_with_two_equal_years_is_not_taken_for_a_constant(tas):
    tas[1:-1, 0, 0], tas[-1, 0, 0] = np.nan, tas[0, 0, 0]
    assert tas.forced.decompose("global_mean").forced_stderr[0, 0, 0] > 0.01


@pytest.mark.parametrize(
    "spoil",
    [
        lambda tas: xr.concat([tas[:30], tas[30:] - 273.15], "time"),
        lambda tas: xr.concat([tas[:30] - 273.15, tas[30:] - tas.mean("time")], "time"),
        lambda tas: tas.where((tas.time.dt.year > 1960) | (tas.lat < 60), tas - 88),
        lambda tas: ((tas - 288) * 100).astype("int16"),
    ],
)
def test_impossible_jumps_are_refused(tas, spoil):
    for data in (spoil(tas), spoil(tas).chunk()):
        with pytest.raises(InputError, match="which no climate does"):
            data.forced.decompose().compute()


@pytest.mark.parametrize(("months", "year"), [(slice(None, -11), 2010), (slice(10, None), 1951)])
def test_a_part_year_averaged_by_the_user_is_refused(make, months, year):
    data = make(monthly=True)[0]
    data += 12 * np.sin(np.radians(data.lat)) * np.cos(2 * np.pi * data.time.dt.month / 12)
    assert data.groupby("time.year").mean().forced.decompose().sizes["year"] == 60
    with pytest.raises(InputError, match=f"^{year} .* part of a year"):
        data[months].groupby("time.year").mean().forced.decompose()


def test_abrupt_warming_and_noisy_winters_are_not_refused(tas):
    abrupt = tas + 3 * (tas.time.dt.year > 1951)
    assert np.isfinite(abrupt.forced.decompose().forced_response).all()
    winters = tas[:30, :1, :2].expand_dims(member=300)
    winters = winters + np.random.default_rng(0).normal(0, 3, winters.shape)
    assert np.isfinite(winters.forced.decompose("polynomial").forced_response).all()


def test_a_lone_record_with_no_data_is_refused(tas):
    for data in (tas.where(False), tas.where(False).chunk()):
        with pytest.raises(InputError, match="has no data"):
            data.forced.decompose().compute()


def test_a_reference_period_in_a_gap_is_refused(tas):
    with pytest.raises(InputError, match="no data in the reference period"):
        tas.where(tas.time.dt.year > 1970).forced.decompose(reference_period=(1951, 1960))
