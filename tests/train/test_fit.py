import dataclasses

import numpy as np
import pytest
import xarray as xr

import xforced
from xforced import InputError
from xforced.networks import registry
from xforced.networks.model import Model, build_network
from xforced.train import fit

pytestmark = pytest.mark.filterwarnings("ignore:The network does not beat")


@pytest.fixture(scope="module")
def rain(make):
    return make(2, (1991, 2020), name="pr", units="mm/day") * 3


@pytest.fixture(scope="module")
def rain_model(rain, quick, tmp_path_factory):
    rain.attrs["units"] = "mm/day"
    folder = tmp_path_factory.mktemp("rain")
    model = xforced.train.fit([rain], directory=folder, **quick | {"steps": 3})
    return model.save(folder / "rain.safetensors")


def test_a_model_keeps_its_variable_scale_history_and_scores(rain_model):
    model = registry.load(rain_model)
    assert (model.quantity, model.units) == ("precipitation", "mm day-1")
    assert model.scale == pytest.approx(3, rel=0.15)
    assert model.history.step.values.tolist() == [0, 1, 2, 3]
    pooled = model.scores.sel(ensemble="all")
    assert model.regression_share >= 0.5
    assert pooled.rms_difference.sel(estimator="model") <= pooled.rms_difference.sel(estimator="global_mean")
    assert pooled.n_eq.sel(estimator="global_mean") > pooled.n_eq.sel(estimator="no_change")


def test_a_model_converts_exact_units_and_refuses_the_rest(make, rain, rain_model):
    expected = rain[0].forced.decompose(model=rain_model).forced_response
    flux = (rain[0] / 86400).assign_attrs(units="kg m-2 s-1")
    np.testing.assert_allclose(
        86400 * flux.forced.decompose(model=rain_model).forced_response, expected, atol=0.01
    )
    totals = (rain[0] * 365.25).assign_attrs(units="mm").forced.decompose(model=rain_model)
    np.testing.assert_allclose(totals.forced_response / 365.25, expected, atol=0.01)
    with pytest.raises(InputError, match="cannot be converted exactly"):
        rain[0].assign_attrs(units="percent of normal").forced.decompose(model=rain_model)
    with pytest.raises(InputError, match="trained on precipitation"):
        make()[0].forced.decompose(model=rain_model)


def test_a_seed_repeats_to_the_byte_and_leaves_nothing_behind(rain, rain_model, quick, tmp_path):
    assert fit([rain], **quick | {"steps": 3}).to_bytes() == rain_model.read_bytes()
    assert not list((tmp_path / "cache").glob("*/*"))


def test_fine_tuning_starts_from_the_parent_and_leaves_it_alone(rain, rain_model):
    parent = registry.load(rain_model)
    flux = (rain / 86400).assign_attrs(units="kg m-2 s-1")
    child = fit([flux], start_from=rain_model, steps=1, batch_size=1, verbose=False)
    assert (child.units, child.scale) == (parent.units, parent.scale)
    assert child.history.validation[0] == pytest.approx(parent.history.validation.min().item(), rel=1e-3)
    start, before = (each.scores.n_eq.sel(ensemble="all") for each in (child, parent))
    assert start.sel(estimator="start") == pytest.approx(before.sel(estimator="model").item(), rel=0.01)
    assert child.provenance["started_from"]["sha256"] == parent.sha256
    assert parent.to_bytes() == rain_model.read_bytes()


def test_a_network_that_loses_to_the_regression_leans_on_it(make, quick):
    network = build_network("unet", quick["config"])
    for parameter in network.parameters():
        parameter.data += 0.05
    spoiled, data = Model(network, "spoiled", "surface_temperature", "K"), make(2, (1991, 2020))
    with pytest.warns(UserWarning, match="% of its estimate from that method"):
        model = fit([data], start_from=spoiled, steps=1, batch_size=1, verbose=False)
    errors = model.scores.rms_difference.sel(ensemble="all")
    assert errors.sel(estimator="model") <= errors.sel(estimator="global_mean")

    alone = dataclasses.replace(model, regression_share=0)
    blended, learned, plain = (
        data[0].forced.decompose(**options).forced_response
        for options in ({"model": model}, {"model": alone}, {"method": "global_mean"})
    )
    np.testing.assert_allclose(blended, learned + model.regression_share * (plain - learned), atol=1e-4)


def test_mixed_ensembles_train_for_a_time_and_report(make, quick, capsys):
    dated = make(2, (101, 135), 15, seed=1, warming=0)
    dated["time"] = xr.date_range("0101", periods=35, freq="YS", calendar="360_day")
    options = quick | {"steps": None, "verbose": True}
    model = fit([make(), dated], [make(2, (1991, 2020), seed=2)], 0.01, **options)
    assert model.provenance["trained_on"] == {"ensemble 1": 3, "ensemble 2": 2}
    printed = capsys.readouterr().out
    assert all(word in printed for word in ("held-out models", "validation ensemble 1", "global_mean"))


def test_the_papers_method_reads_1901_to_2020_and_returns_1905_to_2016(make):
    data = make(2, (1895, 2022))
    model = fit([data], architecture="paper", config={"degrees": 30}, steps=1, batch_size=2, verbose=False)
    assert model.provenance["settings"]["draws_per_step"] == "2"
    result = data[0].forced.decompose(model=model)
    for name in result:
        assert result[name].dropna("time").time.values.tolist() == list(range(1905, 2017))
    assert (result.forced_stderr.dropna("time") > 0).all()
    np.testing.assert_allclose(
        (result.forced_response + result.internal_variability).sel(time=1950),
        data[0].forced.anomaly().sel(time=1950),
        atol=1e-4,
    )
    with pytest.raises(InputError, match="reads 1901-2020, but this record covers 1950-2022"):
        data[0].sel(time=slice(1950, None)).forced.decompose(model=model)
    with pytest.raises(InputError, match="reads 1901-2020, and this run lacks"):
        fit([make()], architecture="paper", config={"degrees": 30}, verbose=False)


def test_the_papers_layers_can_train_on_any_years_and_return_them_all(make):
    data, config = make(2, (2031, 2065)), {"degrees": 30, "pad_time": True, "period": []}
    model = fit([data], architecture="paper", config=config, steps=1, batch_size=1, verbose=False)
    assert data[0, 3:].forced.decompose(model=model).forced_response.notnull().all()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"max_minutes": 0}, "max_minutes must be a number above 0"),
        ({"steps": 2.5}, "steps must be a whole number"),
        ({"seed": -1}, "seed must be"),
        ({"learning_rate": "fast"}, "learning_rate must be"),
        ({"architecture": "resnet"}, "architecture must be one of"),
        ({"config": {"depth": 3}}, "depth"),
        ({"hold_out": ["MIROC6"]}, "some but not all of the models"),
        ({"device": "cuda:99"}, "cannot be used"),
        ({"learning_rate": 1e30, "steps": 40}, "finite"),
    ],
)
def test_bad_options_are_named(make, quick, options, message):
    with pytest.raises(InputError, match=message):
        fit([make(2, (1991, 2020))], **quick | options)


def test_the_network_itself_learns_a_pattern(make, quick):
    """A fine, fixed pattern that one noisy record hardly shows. Only training can find it."""

    def ensemble(seed):
        members = make(6, (1991, 2020), seed=seed, warming=2.0)
        stripes = np.sign(np.sin(np.radians(3 * members.lon)))
        return members.copy(data=members + stripes * 0.02 * (members.time - 2005))

    options = quick | {"steps": 40, "batch_size": 2, "learning_rate": 0.01}
    model = fit([ensemble(0)], [ensemble(1)], **options)
    # The history is of the network alone, whatever share of the regression the model then takes.
    error = model.history.validation.values**2 - 0.5**2 / 5
    assert error[-1] < 0.8 * error[0]


def test_a_run_that_began_unguarded_resumes(make, quick, tmp_path, capsys):
    data, options = [make(2, (1991, 2020))], quick | {"directory": tmp_path}
    begun = fit(data, **options | {"config": quick["config"] | {"guarded": False}})
    assert "guarded" not in begun.network.config
    assert fit(data, **options | {"verbose": True}).to_bytes() == begun.to_bytes()
    assert "Resuming from" in capsys.readouterr().err
    assert fit(data, **quick).network.config["guarded"]
