import pickle
import subprocess
import sys

import dask.array
import numpy as np
import pytest
import xarray as xr
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from xforced import InputError
from xforced.methods import METHODS
from xforced.methods.classical.global_mean import GlobalMean

PARTS = ["forced_response", "internal_variability", "forced_stderr"]
CLASSICAL = [method for method in METHODS if method != "unet"]


def split(obj, method="global_mean", **options):
    return obj.forced.decompose(method, **options)


def with_gaps(field):
    field = field.copy()
    steps = field.sizes["time"]
    field[{"time": slice(steps // 2), "lat": slice(2)}] = np.nan
    field[{"lat": 5, "lon": slice(4)}] = np.nan
    field[{"time": slice(steps // 3, steps // 3 + steps // 30)}] = np.nan
    return field


@pytest.mark.parametrize("method", CLASSICAL)
@pytest.mark.parametrize(
    ("freq", "period"), [("year", None), ("year", (1961, 1975)), ("month", (1961, 1990))]
)
def test_parts_sum_to_the_anomaly_lazily_or_not(make, no_compute, method, freq, period):
    field, forced = make(members=2, monthly=True, degrees=30)
    field = with_gaps(field).transpose("lon", "time", "member", "lat")
    options = {"freq": freq, "reference_period": period}
    reference = forced if method == "scaled_ensemble" else None
    result = split(field, method, reference=reference, **options)
    anomaly = field.forced.anomaly(**options)

    assert list(result.data_vars) == PARTS
    xr.testing.assert_allclose(result.forced_response + result.internal_variability, anomaly, atol=2e-5)
    for part in result.values():
        assert part.dims == field.dims and part.dtype == np.float32
        xr.testing.assert_equal(part.isnull(), anomaly.isnull())
    with no_compute():
        reference = None if reference is None else reference.chunk(time=100)
        lazy = split(field.chunk(time=250, lon=5, member=1), method, reference=reference, **options)
    xr.testing.assert_allclose(pickle.loads(pickle.dumps(lazy)).compute(), result, atol=1e-3)


def test_reference_period_only_moves_the_zero_line(tas):
    tas = with_gaps(tas)
    whole, moved = split(tas), split(tas, reference_period=(1961, 1975))
    period = {"time": slice("1961", "1975")}
    for name in PARTS[:2]:
        xr.testing.assert_allclose(moved[name], whole[name] - whole[name].sel(period).mean("time"), atol=1e-5)
    assert moved.attrs["reference_period"] == "1961-1975" and "reference_period" not in whole.attrs
    assert (moved.forced_stderr[-1] / whole.forced_stderr[-1]).mean() > 1.1


@settings(derandomize=True, max_examples=8, deadline=None, suppress_health_check=list(HealthCheck))
@given(st.permutations(["model", "member", "time", "lat", "lon"]), st.integers(1, 4))
def test_each_record_is_decomposed_on_its_own(make, order, chunk):
    models = [make(members=3, degrees=30, seed=seed)[0] * (1 + seed) for seed in range(2)]
    field = xr.concat(models, "model").transpose(*order)
    result = split(field.chunk(chunk if chunk > 3 else {"member": chunk}))
    xr.testing.assert_allclose(
        result.isel(model=1, member=2), split(field.isel(model=1, member=2)), atol=1e-4
    )


@pytest.mark.parametrize("freq", ["year", "month"])
def test_padding_and_empty_records_change_nothing(make, freq):
    field = make(members=3, monthly=True, degrees=30)[0]
    field[0], field[1, :240] = np.nan, np.nan
    result = split(field, freq=freq)
    assert result.isel(member=0).isnull().to_dataarray().all()
    alone = split(field[1, 240:], freq=freq)
    padded = result.isel(member=1).sel(time=alone.time)
    xr.testing.assert_allclose(*(each.drop_vars("original_sizes") for each in (padded, alone)), atol=1e-4)


def test_one_estimator_call_serves_all_parts_of_a_batch(make, monkeypatch):
    calls, original = [], GlobalMean.__call__
    monkeypatch.setattr(GlobalMean, "__call__", lambda self, x: calls.append(len(x)) or original(self, x))
    split(make(members=6)[0].chunk(member=1, time=7)).compute()
    assert calls == [6]


def test_large_records_are_taken_in_batches(make, monkeypatch):
    field = make(members=5)[0]
    expected = split(field)
    monkeypatch.setattr("xforced.decomposition.pipeline._BATCH_VALUES", 2 * field[0].size)
    assert split(field.chunk()).chunks["member"] == (2, 2, 1)
    xr.testing.assert_allclose(split(field), expected)


def test_ensembles_are_pooled_apart(make):
    field = xr.concat([make(members=3)[0], -make(members=3, seed=1)[0]], "scenario").rename(member="draw")
    result = split(field, "sn_patterns", member_dim="draw")
    xr.testing.assert_allclose(result.isel(scenario=1), split(field[1], "sn_patterns", member_dim="draw"))


def test_reference_may_be_a_longer_ensemble_on_another_grid(make):
    field, forced = make(degrees=30)
    reference = make(members=4, degrees=10, seed=1)[0]
    reference = xr.concat([reference, make(range(2011, 2020), 4, degrees=10)[0]], "time")
    result = split(field, "scaled_ensemble", reference=(0.5 * reference).rename(time="t").to_dataset())
    assert abs(result.forced_response - forced.forced.anomaly()).mean() < 0.09  # the noise of four members


def test_regional_precipitation_works_with_classical_methods(make):
    field, forced = (1e-6 * one.sel(lat=slice(20, 70), lon=slice(0, 90)) for one in make(degrees=5))
    result = split(field.rename("pr").drop_attrs(deep=False).assign_attrs(units="kg m-2 s-1"))
    assert abs(result.forced_response - forced.forced.anomaly()).mean() < 0.04e-6
    assert result.forced_stderr.attrs["units"] == "kg m-2 s-1"


@pytest.mark.filterwarnings("ignore:Consolidated metadata")
@pytest.mark.parametrize("store", ["result.nc", "result.zarr"])
def test_result_is_described_and_survives_saving(tas, tmp_path, store):
    source = tas.to_dataset().assign_attrs(source_id="Toy", tracking_id="1", history="made")
    source["lat_bnds"] = xr.concat([source.lat - 7.5, source.lat + 7.5], "bnds").T
    source["lat"].attrs["bounds"] = "lat_bnds"
    packing = {"dtype": "int16", "scale_factor": 0.01, "add_offset": 288.0, "_FillValue": -32768}
    source.to_netcdf(tmp_path / "in.nc", encoding={"tas": packing})
    with xr.open_dataset(tmp_path / "in.nc", chunks={"time": 7}) as opened:
        result = split(opened)
        (result.to_zarr if store.endswith("zarr") else result.to_netcdf)(tmp_path / store)
        assert "bounds" not in split(opened.tas).lat.attrs and opened.lat.attrs["bounds"] == "lat_bnds"
        with xr.open_dataset(tmp_path / store) as saved:
            xr.testing.assert_identical(saved, result)

    assert result.attrs["method"] == "global_mean" and result.attrs["xforced_format"] == 2
    assert result.attrs["source_id"] == "Toy" and "tracking_id" not in result.attrs
    assert result.attrs["history"].startswith("made\n") and "decompose(method=global_mean)" in result.history
    assert result.forced_stderr.standard_name == "air_temperature_anomaly standard_error"
    np.testing.assert_array_equal(result.coords["lat_bnds"], source.lat_bnds)


def test_input_is_left_unchanged(tas):
    before = tas.copy()
    split(tas, reference_period=(1961, 1990))
    xr.testing.assert_identical(tas, before)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda tas: split(tas[:29]), "too short, with 29 whole years"),
        (lambda tas: split(tas[[*range(20), 59]].chunk()), "too short, with 21 whole years"),
        (lambda tas: split(tas.where(tas.time.dt.year > 1990)), "data in only 20 years"),
        (lambda tas: split(tas[0]), "No time axis"),
        (lambda tas: split(tas.expand_dims(member=2)[:0]), "empty"),
        (lambda tas: split(tas, "spline"), "Choose one of: unet"),
        (lambda tas: split(tas, freq="month"), "annual"),
        (lambda tas: split(tas, freq="day"), "freq must be"),
        (lambda tas: split(tas, reference_period=(1850, 1900)), "reference period"),
        (lambda tas: split(tas, model="mine.safetensors"), "applies to method='unet'"),
        (lambda tas: split(tas, member_dim="member"), "not among the dimensions"),
        (lambda tas: split(tas, reference=(1961, 1990)), "use reference_period="),
        (lambda tas: split(tas, "scaled_ensemble"), "needs reference="),
        (lambda tas: split(tas, "scaled_ensemble", reference=tas[5:]), "covers 1956-2010"),
        (lambda tas: split(tas, "sn_patterns"), "member"),
    ],
)
def test_refusals_name_the_cause(tas, call, message):
    with pytest.raises(InputError, match=message):
        call(tas)


@pytest.mark.parametrize(("years", "rows"), [(5001, 4), (2000, 1800)])
def test_oversized_records_are_refused_unread(no_compute, years, rows):
    coords = {"year": np.arange(1, years + 1), "lat": np.linspace(-80, 80, rows), "lon": np.arange(360.0)}
    field = xr.DataArray(dask.array.zeros((years, rows, 360)), coords)
    with no_compute(), pytest.raises(InputError, match="the limit is"):
        split(field)


def test_import_is_light():
    code = "import sys, xarray; before = {*sys.modules}; import xforced; print(*{*sys.modules} - before)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    assert not {"torch", "matplotlib", "sklearn", "scipy", "dask"} & {*loaded.split()}
    assert "xforced.accessor" in loaded


@pytest.mark.parametrize("chunks", [None, {"member": 1, "time": 7}])
def test_a_reference_member_that_starts_late_leaves_no_step(make, no_compute, chunks):
    field, forced = make()
    members = xr.concat([forced, forced.where(forced.time.dt.year > 1980) + 2], "member")
    with no_compute():
        result = field.forced.decompose(
            "scaled_ensemble", reference=members.chunk(chunks) if chunks else members
        )
    xr.testing.assert_allclose(result, field.forced.decompose("scaled_ensemble", reference=forced), atol=1e-3)


def test_a_decomposition_serves_as_a_reference(tas):
    result = tas.forced.decompose("global_mean")
    scaled = tas.forced.decompose("scaled_ensemble", reference=result)
    xr.testing.assert_allclose(scaled.forced_response, result.forced_response, atol=0.03)
