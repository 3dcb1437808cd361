"""The shipped network, through the accessor."""

import numpy as np
import pytest
import xarray as xr

from xforced import InputError
from xforced.cli import main
from xforced.networks import registry

TOLERANCE = 0.005


def with_longitudes(field, lon):
    return field.assign_coords(lon=field.lon.copy(data=lon))


def to_celsius(field):
    return (field - 273.15).assign_attrs(field.attrs, units="degC")


def unchanged(result, original):
    return result


# How to disguise a field, and how to undo that on a result.
DISGUISES = {
    "flipped": (lambda f: f.isel(lat=slice(None, None, -1)), lambda r, f: r.sortby("lat")),
    "rolled": (lambda f: f.roll(lon=7, roll_coords=True), lambda r, f: r.sortby("lon")),
    "from the date line": (
        lambda f: with_longitudes(f, (f.lon + 180) % 360 - 180).sortby("lon"),
        lambda r, f: with_longitudes(r, r.lon % 360).sortby("lon"),
    ),
    "transposed": (lambda f: f.transpose("lon", "time", "lat"), lambda r, f: r.transpose(*f.dims, ...)),
    "renamed": (
        lambda f: f.rename(lat="j", lon="i", time="date").rename("t2m"),
        lambda r, f: r.rename(j="lat", i="lon", date="time"),
    ),
    "360-day": (lambda f: f.convert_calendar("360_day", align_on="date"), unchanged),
    "datetime64": (lambda f: f.convert_calendar("standard", use_cftime=False), unchanged),
    "integer years": (lambda f: f.assign_coords(time=f.time.dt.year.values), unchanged),
    "Celsius": (to_celsius, unchanged),
    "anomalies": (lambda f: f.forced.anomaly((1961, 1990)), unchanged),
    "float64": (lambda f: f.astype("f8"), unchanged),
    "rechunked": (lambda f: f.chunk(time=7, lat=5, lon=11), unchanged),
    "among others": (lambda f: xr.concat([2 * f, f], "member").chunk(), lambda r, f: r.isel(member=1)),
}


@pytest.mark.parametrize("disguise", DISGUISES)
def test_the_answer_does_not_depend_on_conventions(make, disguise):
    field = make(degrees=7.5)[0]
    field[:20, :3] = field[:, 10:14, 3:9] = np.nan
    apply, undo = DISGUISES[disguise]
    disguised = apply(field)
    result = disguised.forced.decompose()
    assert result.forced_response.dims == disguised.dims
    xr.testing.assert_equal(result.forced_response.coords.to_dataset(), disguised.coords.to_dataset())
    expected = field.forced.decompose().to_dataarray()
    np.testing.assert_allclose(undo(result, field).to_dataarray(), expected, atol=TOLERANCE)


def test_no_seam_at_any_longitude(make):
    forced = make(degrees=2.5, members=8)[0].forced.decompose().forced_response
    steps = np.sqrt(((forced - forced.roll(lon=1)) ** 2).mean(["member", "time", "lat"]))
    # Interpolating from 5° makes noise a little rougher in every second column, so compare like with like.
    assert all(alike.max() < 1.5 * alike.median() for alike in (steps[::2], steps[1::2]))


@pytest.mark.parametrize("freq", ["year", "month"])
def test_recovers_a_known_response_lazily(make, no_compute, freq):
    field, truth = make(monthly=True, degrees=10)
    options = {"freq": freq, "reference_period": (1961, 1990)}
    with no_compute():
        result = field.chunk(time=100).forced.decompose(**options)
    result, anomaly = result.compute(), field.forced.anomaly(**options)
    xr.testing.assert_allclose(result.forced_response + result.internal_variability, anomaly, atol=2e-5)
    truth = truth.forced.anomaly(**options)
    assert (result.forced_response - truth).std() < 0.6 * (anomaly - truth).std()
    assert (result.forced_stderr > 0).all()
    assert (
        result.model_name == registry.DEFAULT and result.model_sha256 == registry.shipped()[registry.DEFAULT]
    )


def test_the_model_is_loaded_once_for_an_archive(make, tmp_path):
    for seed in range(3):
        make(seed=seed)[0].to_netcdf(tmp_path / f"run{seed}.nc")
    registry._load.cache_clear()
    assert main(["decompose", str(tmp_path / "*.nc"), "-o", str(tmp_path / "out"), "--workers", "1"]) == 0
    assert registry._load.cache_info().misses == 1 and len([*tmp_path.glob("out/*")]) == 3


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (
            lambda f: f.rename("pr").drop_attrs(deep=False).assign_attrs(units="mm/day"),
            "precipitation.*train",
        ),
        (lambda f: f.rename("psl").drop_attrs(deep=False).assign_attrs(units="Pa"), "pressure.*classical"),
        (lambda f: f.sel(lat=slice(30, 70), lon=slice(0, 60)), "regional.*Leave model= out"),
        (lambda f: f.where((f.lat > 30) & (f.lon < 60)), "around the globe"),
        (lambda f: f[:25], "too short"),
        (lambda f: f.drop_vars("lat").rename(lat="row"), "latitude"),
    ],
)
def test_a_named_network_refuses_what_it_was_not_trained_for(tas, change, message):
    with pytest.raises(InputError, match=message):
        change(tas).forced.decompose(model=registry.DEFAULT)


@pytest.mark.parametrize("name", ["gistemp", "hadcrut4", "berkeley", "ersst"])
def test_observations_decompose_as_they_are(data_dir, name):
    observed = xr.load_dataset(next(data_dir.glob(f"observations/{name}*.nc")))
    result, anomaly = observed.forced.decompose(), observed.forced.anomaly()
    xr.testing.assert_allclose(result.forced_response + result.internal_variability, anomaly, atol=2e-5)
    xr.testing.assert_equal(result.forced_stderr.isnull(), anomaly.isnull())
    warming = result.forced.regional_mean().forced_response.values.ravel()
    assert 0.5 < warming[-1] - warming[0] < 1.3
