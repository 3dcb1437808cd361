import numpy as np
import pytest

from xforced import InputError, analysis

EARLY = (1951, 1960)


def warming(t, lat, lon):
    return 0.02 * t * (1 + (lat > 60))


def weather(t, lat, lon):
    return t.copy(data=np.random.default_rng(0).normal(0, 0.1, t.size))


def test_a_steady_warming_goes_on(made):
    found = analysis.outlook(made(warming, weather), 10, EARLY, "arctic", offset=0.5)
    assert found.year.values.tolist() == list(range(2010, 2021))
    np.testing.assert_allclose(found.forced_change, 0.5 + 0.04 * (found.year - 1955.5), atol=0.02)
    assert found.forced_rate == pytest.approx(0.4, abs=0.01)
    assert (found.total_change_lower < found.forced_change_lower).all()
    assert (np.diff(found.forced_change_upper - found.forced_change_lower) > 0).all()
    assert np.sign(found.last_departure) == np.sign(found.last_change - found.forced_change[0])


@pytest.mark.parametrize("call", [analysis.outlook, lambda result: analysis.warming_level(result, 1.5)])
def test_a_record_that_starts_after_the_baseline_is_told_of_the_offset(made, call):
    with pytest.raises(InputError, match="offset="):
        call(made(warming))


def test_a_level_is_reached_when_the_global_mean_reaches_it(made):
    result = made(lambda t, lat, lon: 0.02 * t, weather)
    found = analysis.warming_level(result, 0.5, EARLY)
    assert found.year_lower < found.year == 1981 < found.year_upper
    np.testing.assert_allclose(found.forced_change, 0.51, atol=1e-4)
    assert analysis.warming_level(result, 1.5, EARLY, offset=1).year == 1981
    never = analysis.warming_level(result, 3, EARLY, "land")
    assert np.isinf(never.year) and never.forced_change.isnull()


def test_another_variable_takes_its_year_from_a_driver(made):
    tas = made(lambda t, lat, lon: 0.02 * t, weather)
    rain = made(lambda t, lat, lon: -0.1 * t).map(lambda part: part.assign_attrs(units="mm day-1"))
    found = analysis.warming_level(rain, 0.5, EARLY, "land", driver=tas)
    assert found.forced_change == pytest.approx(-2.55, abs=1e-3)
    for result in (rain, tas.sel(lat=slice(20, 70))):
        with pytest.raises(InputError, match="driver="):
            analysis.warming_level(result, 0.5, EARLY)
