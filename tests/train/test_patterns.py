import numpy as np
import pytest

from xforced import InputError
from xforced.networks import registry
from xforced.train import fit


@pytest.fixture(scope="module")
def models(make):
    """Four models' pressure and temperature. All shift pressure alike, by little beside its noise."""
    fields, drivers = [], []
    for seed in range(4):
        drivers.append(
            make(4, (1961, 2020), seed=seed, warming=2 + seed / 2, source_id=f"M{seed}", experiment_id="x")
        )
        noise = make(
            4,
            (1961, 2020),
            seed=10 + seed,
            warming=0,
            name="psl",
            units="hPa",
            source_id=f"M{seed}",
            experiment_id="x",
        )
        pattern = 0.15 * np.sin(np.radians(4 * noise.lon))
        fields.append(noise.copy(data=noise + pattern * (2 + seed / 2) * (noise.time - 1990) / 100))
    return fields, drivers, pattern


def test_a_pattern_is_learned_saved_and_used(models, tmp_path):
    fields, drivers, pattern = models
    model = fit(fields, drivers=drivers, hold_out=["M3"], config={"degrees": 20, "modes": 8}, verbose=False)
    loaded = registry.load(model.save(tmp_path / "psl.safetensors"))
    assert (loaded.architecture, loaded.inputs, loaded.units) == ("pattern", ("record", "driver"), "hPa")
    np.testing.assert_allclose(loaded.network.maps[0].mean(0), pattern, atol=0.05)
    scores = loaded.scores.rms_difference.sel(ensemble="all")
    assert scores.sel(estimator="model") < scores.sel(estimator=["global_mean", "no_change"]).min()

    truth = pattern * 3.5 * (fields[3].time - fields[3].time.mean()) / 100
    learned, plain = (
        (fields[3].forced.decompose(model=each, driver=drivers[3]).forced_response - truth).std()
        for each in (loaded, None)
    )
    assert learned < 0.8 * plain


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda drivers: {"drivers": drivers[:3]}, "M3 x needs one driver"),
        (lambda drivers: {"drivers": [each[:, 10:] for each in drivers]}, "lacks some of its years"),
        (lambda drivers: {"drivers": drivers, "architecture": "unet"}, "drivers go with"),
        (lambda drivers: {"architecture": "pattern"}, "drivers go with"),
    ],
)
def test_drivers_that_do_not_fit_are_refused(models, change, message):
    with pytest.raises(InputError, match=message):
        fit(models[0], verbose=False, **change(models[1]))
