import numpy as np
import pytest
import xarray as xr

from xforced import InputError
from xforced.train import Ensemble, cache
from xforced.train.ensembles import gather

PAST, FUTURE = (1975, 2014), (2015, 2030)


def whole(ensemble, which):
    return ensemble.read(which, slice(0, len(ensemble.years)))


def centred(values):
    return values - values.mean(axis=0)


def test_members_become_anomalies_with_their_variance(make, prepare):
    data = make(4)
    (ensemble,) = prepare([data])
    np.testing.assert_allclose(whole(ensemble, 2), centred(data.values[2]), atol=5e-4)
    np.testing.assert_allclose(whole(ensemble, "total") / 4, centred(data.values.mean(0)), atol=5e-4)
    assert ensemble.variance.mean() == pytest.approx(0.25, rel=0.05)


def test_scenarios_join_by_member_id_not_by_position(make, prepare):
    past, future = make(years=PAST), make(years=FUTURE, seed=1)
    (ensemble,) = prepare([Ensemble(past, future[::-1])])
    expected = centred(np.concatenate([past[0], future[0]]))
    np.testing.assert_allclose(whole(ensemble, 0), expected, atol=5e-4)
    assert (ensemble.origins == np.arange(3)[:, None]).all()


def test_members_with_no_scenario_borrow_one_by_seed(make, prepare):
    sources = [Ensemble(make(5, PAST), make(3, FUTURE, seed=1))]
    lenders = [tuple(prepare(sources, seed)[0].origins[3:, -1]) for seed in (0, 0, 1, 2, 3)]
    assert lenders[0] == lenders[1]
    assert len(set(lenders)) > 1
    assert all(len(set(pair)) == 2 and set(pair) < {0, 1, 2} for pair in lenders)
    (ensemble,) = prepare(sources)
    assert whole(ensemble, "count")[:, 0, 0].tolist() == [5] * 40 + [3] * 16


def test_a_folder_of_cmip_files_sorts_itself(make, prepare, tmp_path):
    seeds = iter(range(100))
    for model, calendar, degrees in [("A", "noleap", 20), ("B", "360_day", 15)]:
        for experiment, years, members in [
            ("historical", PAST, 3),
            ("ssp245", FUTURE, 2),
            ("hist-nat", PAST, 2),
        ]:
            months = xr.date_range(
                str(years[0]), f"{years[1]}-12-30", freq="MS", calendar=calendar, use_cftime=True
            )
            for run in make(members, years, degrees, next(seeds)):
                labels = {"source_id": model, "experiment_id": experiment, "variant_label": run.member.item()}
                monthly = run.drop_vars("member").sel(time=months.year).assign_coords(time=months)
                monthly.to_dataset().assign_attrs(labels).to_netcdf(
                    tmp_path / f"{'_'.join(labels.values())}.nc"
                )
    found = {ensemble.name: ensemble for ensemble in prepare([tmp_path / "*.nc"])}
    assert {name: ensemble.origins.shape for name, ensemble in found.items()} == {
        "A ssp245": (3, 56),
        "A hist-nat": (2, 40),
        "B ssp245": (3, 56),
        "B hist-nat": (2, 40),
    }
    assert (found["B ssp245"].origins[2] == 2).tolist() == [True] * 40 + [False] * 16


def test_every_form_of_one_ensemble_gives_the_same_cache(make, prepare, tmp_path):
    data = make()
    data.to_netcdf(tmp_path / "all.nc")
    data.assign_coords(member=[1, 2, 3]).to_zarr(tmp_path / "all.zarr", consolidated=False)
    for number, run in enumerate(data):
        run.drop_vars("member").to_netcdf(tmp_path / f"run_{number:04}.nc")
    other = (
        (data - 273.15)
        .assign_attrs(units="degC")
        .rename(member="realization")
        .isel(lat=slice(None, None, -1))
    )
    forms = [
        tmp_path / "all.nc",
        str(tmp_path / "all.zarr"),
        tmp_path / "run_*.nc",
        list(data),
        data.to_dataset().chunk(time=7),
        (data * 1.8).assign_attrs(units="degF").expand_dims("dcpp_init_year"),
        other.transpose(),
    ]
    expected = whole(prepare([data])[0], "total")
    for form in forms:
        np.testing.assert_allclose(whole(prepare([form])[0], "total"), expected, atol=1e-3)


def test_members_of_different_spans_get_one_zero_line(make, prepare):
    data = make(years=(1900, 2020), warming=10)
    runs = [data[0, :50], data[1], data[2, 60:]]
    for source in (runs, xr.concat(runs, "member", join="outer")):
        (ensemble,) = prepare([source])
        assert ensemble.spans == {0: (0, 50), 1: (0, 121), 2: (60, 121)}
        assert abs(np.nanmean(whole(ensemble, 0) - whole(ensemble, 1))) < 1e-3
        assert ensemble.variance.mean() == pytest.approx(0.25, rel=0.05)


def test_preparation_is_done_once_until_the_data_change(make, prepare, tmp_path, monkeypatch):
    path = tmp_path / "ensemble.nc"
    make().to_netcdf(path)
    first = [ensemble.folder for ensemble in prepare([path, make(seed=1)])]
    with monkeypatch.context() as patch:
        patch.setattr(cache, "anomalies", None)
        assert [ensemble.folder for ensemble in prepare([path, make(seed=1)])] == first
    make(seed=2).to_netcdf(path)
    assert not {ensemble.folder for ensemble in prepare([path, make(seed=3)])} & set(first)


def test_a_lazily_opened_file_is_not_loaded(make, prepare, tmp_path):
    make().to_netcdf(tmp_path / "ensemble.nc")
    with xr.open_dataset(tmp_path / "ensemble.nc") as opened:
        (ensemble,) = gather([opened], "ensemble")
        (run,) = ensemble.members["r1i1p1f1"]
        run.token()
        prepare([opened])
        assert not opened.tas.variable._in_memory
        assert not run.data.tas.variable._in_memory


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda data: [], "No ensemble"),
        (lambda data: [data[:1]], "Only one member was found in: ensemble 1"),
        (lambda data: [data[0]], "Only one member"),
        (lambda data: [data.copy(data=data.values[[0, 1, 0]])], "r1i1p1f1 and r3i1p1f1 are duplicates"),
        (lambda data: [data.copy(data=data.values[[0, 1, 1]] + [[[[0]]], [[[0]]], [[[7]]]])], "duplicates"),
        (lambda data: [data[[0, 1, 1]]], "r2i1p1f1"),
        (lambda data: [data[:, :20]], "30 or more years"),
        (lambda data: [data.copy(data=np.ones(data.shape))], "members that differ"),
        (lambda data: [data.where(data.member != "r2i1p1f1")], "r2i1p1f1: It is regional or empty"),
        (lambda data: [data.sel(lat=slice(20, 70), lon=slice(-20, 60))], "regional"),
        (lambda data: [data.expand_dims(scenario=["a", "b"])], r"\['scenario'\] besides members"),
        (lambda data: [data.rename("psl").assign_attrs(units="Pa")], "holds sea_level_pressure"),
        (lambda data: [Ensemble(data[:, :35], data[:, 30:])], "2011"),
        (lambda data: [Ensemble(data[:, :35], data[:, 35:].drop_vars("member"))], "same member labels"),
        (lambda data: [data.values], "is a ndarray"),
        (lambda data: ["absent/*.nc"], "No file matches"),
    ],
)
def test_unusable_ensembles_are_named(make, prepare, tmp_path, spoil, message):
    with pytest.raises(InputError, match=message):
        prepare(spoil(make()))
    assert not list(tmp_path.glob("prepared/*"))


def test_members_of_other_physics_are_not_pooled(make):
    labels = ["r1i1p1f1", "r2i1p1f1", "r1i1p3f1", "r2i1p3f1", "r3i1p3f1", "r1i1p1f2"]
    with pytest.warns(UserWarning, match="i1p1f2 is left out"):
        ensembles = gather([make(6).assign_coords(member=labels)], "ensemble")
    assert [len(ensemble.members) for ensemble in ensembles] == [2, 3]
