import numpy as np
import pytest

from xforced import InputError
from xforced.forcing import volcanic_response
from xforced.methods.numerics import components

ALONE = ["polynomial", "lowpass", "global_mean", "lfca", "lim"]
ALL = [*ALONE, "scaled_ensemble", "sn_patterns"]


def rms(values):
    return np.sqrt(np.nanmean(np.square(values, dtype="f8")))


def centred(values, like):
    values = np.where(np.isnan(like), np.nan, values)
    return values - np.nanmean(values, axis=-2, keepdims=True)


def estimate(world, method, records):
    biased = 0.6 * world.forced * (1 + 0.1 * np.sin(np.deg2rad(world.grid.lon))).astype("f4")
    reference = {"reference": biased} if method == "scaled_ensemble" else {}
    return world.estimate(method, records, **reference)


@pytest.mark.parametrize("method", ALL)
def test_recovers_the_known_response_with_an_honest_error(world, method):
    noise = world.noise(4)
    records = world.forced + noise
    forced, stderr = estimate(world, method, records)
    np.testing.assert_array_equal(records, world.forced + noise)
    assert forced.dtype == stderr.dtype == np.float32
    assert rms(forced - world.forced) < 0.35 * rms(noise)
    assert 0.65 < rms(stderr) / rms(forced - world.forced) < 2.5


@pytest.mark.parametrize("method", ALL)
def test_late_starting_cells_keep_their_warming(world, method):
    records = world.forced + world.noise(3)
    polar = np.abs(world.grid.lat) > 45
    records[:, :60, polar] = records[:, 80] = np.nan
    records = centred(records, records)
    forced, stderr = estimate(world, method, records)
    assert np.isfinite((forced + stderr)[~np.isnan(records)]).all()

    def rise(field):
        return field[..., -10:, :][..., polar].mean() - field[..., 60:70, :][..., polar].mean()

    assert rise(forced) == pytest.approx(rise(world.forced), rel=0.1)


@pytest.mark.parametrize("method", ALL)
@pytest.mark.parametrize("scale", [1e-9, 1e5])
def test_units_do_not_matter(world, method, scale):
    records = world.forced + world.noise(2)
    records[:, :30, :40] = np.nan
    records = centred(records, records)
    plain, scaled = estimate(world, method, records), estimate(world, method, scale * records)
    np.testing.assert_allclose(np.array(scaled) / scale, plain, atol=2e-3)


@pytest.mark.parametrize("method", ALL)
def test_a_constant_record_has_no_forced_response(world, method):
    forced, stderr = estimate(world, method, np.zeros((2, *world.forced.shape)))
    assert np.abs(forced).max() < 1e-6 and np.isfinite(stderr).all()


def test_polynomial_is_numpys(world):
    record = world.forced + world.noise(1)
    time = np.linspace(-1, 1, 120)
    expected = np.vander(time, 4) @ np.polyfit(time, record[0], 3)
    np.testing.assert_allclose(world.estimate("polynomial", record).forced[0], expected, atol=1e-5)


@pytest.mark.parametrize(("quantity", "size"), [("surface_temperature", 1.2), ("precipitation", -3)])
def test_global_mean_keeps_volcanic_dips(world, quantity, size):
    dips = np.outer(size * volcanic_response(world.years), world.pattern)
    dips -= dips.mean(axis=0)
    forced = world.estimate("global_mean", world.forced + dips + world.noise(1), quantity).forced
    assert rms(forced - world.forced - dips) < 0.35 * rms(dips)


@pytest.mark.parametrize("method", ["lfca", "lim"])
def test_slow_pattern_is_found_under_a_stronger_fast_one(world, method):
    lon = np.deg2rad(world.grid.lon)
    slow = np.outer(world.series, np.sin(lon))  # no global mean to go by
    fast = np.outer(0.5 * np.sin(np.arange(120) * 1.7), np.cos(lon) + 0.3 * np.sin(lon))
    forced = world.estimate(method, slow + fast + world.noise(1) / 4).forced
    assert rms(forced - slow) < 0.15 * rms(slow)


def test_scaled_ensemble_keeps_the_references_pattern(world):
    record = 1.5 * np.outer(world.forced @ world.grid.area, np.ones(world.grid.size))
    forced = world.estimate("scaled_ensemble", record[None], reference=world.forced + 288).forced
    np.testing.assert_allclose(forced[0], 1.5 * world.forced, atol=1e-3)


def test_sn_patterns_keeps_a_fast_shared_signal_and_beats_the_ensemble_mean(world):
    fast = np.outer(0.3 * np.sin(np.arange(120) * 1.7), np.sin(np.deg2rad(world.grid.lat)))
    truth = world.forced + fast - fast.mean(axis=0)
    records = truth + 2 * world.noise(5)
    forced = world.estimate("sn_patterns", records).forced
    assert rms(forced - truth) < 0.4 * rms(records.mean(axis=0) - truth)


def test_sn_patterns_aligns_members_with_different_years(world):
    records = world.forced + world.noise(3)
    records[0, :60] = np.nan
    forced = world.estimate("sn_patterns", centred(records, records)).forced[1]
    assert rms(forced - forced.mean(axis=0) - world.forced) < 0.05


def test_large_matrices_give_the_same_components(world, monkeypatch):
    record = (world.forced + world.noise(1))[0]
    exact = components.components(record, world.grid.area, 0.8).series
    monkeypatch.setattr(components, "_MAX_EXACT_SIZE", 10)
    randomised = components.components(record, world.grid.area, 0.8).series
    np.testing.assert_allclose(np.abs(randomised), np.abs(exact), atol=0.01)


def test_refusals_name_the_cause(world):
    record = world.forced + world.noise(1)
    with pytest.raises(InputError, match="at least two members"):
        world.estimate("sn_patterns", record)
    with pytest.raises(InputError, match="reference is missing"):
        world.estimate("scaled_ensemble", record, reference=np.where(world.forced > 1, np.nan, world.forced))
    record[:, ::2] = np.nan
    with pytest.raises(InputError, match="consecutive years"):
        world.estimate("lim", record)
