import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.interpolate import make_smoothing_spline

from xforced.methods.numerics.gaps import area_mean
from xforced.methods.numerics.regression import regress
from xforced.methods.numerics.smoothing import spline, stiffness


@settings(derandomize=True, max_examples=30, deadline=None)
@given(st.integers(0, 999), st.sampled_from([0, 0.02, 0.5]), st.sampled_from([0.0, 3.0]))
def test_matches_least_squares_cell_by_cell(seed, gap_share, ridge):
    rng = np.random.default_rng(seed)
    series, values = rng.normal(2, 1, (40, 3)), rng.normal(5, 1, (40, 12))
    values[rng.random(values.shape) < gap_share] = np.nan
    values[:, 4] = np.nan
    fit = regress(values, series, ridge)

    design = np.column_stack([np.ones(40), series])
    for cell in {*range(12)} - {4}:
        present = ~np.isnan(values[:, cell])
        gram = design[present].T @ design[present] + np.diag([0, ridge, ridge, ridge])
        expected = np.linalg.solve(gram, design[present].T @ values[present, cell])
        np.testing.assert_allclose(fit.coefficients[:, cell], expected[1:], atol=1e-6)
        np.testing.assert_allclose(fit.fitted[:, cell], design @ expected, atol=1e-6)
    assert all(np.isnan(part[..., 4]).all() for part in fit)


def test_standard_error_allows_for_autocorrelation():
    noise = np.random.default_rng(0).normal(size=(100, 4000))
    for year in range(1, 100):
        noise[year] += 0.6 * noise[year - 1]
    noise[:40, 2000:] = np.nan
    fit = regress(noise, np.arange(100.0)[:, None])
    for cells in slice(2000), slice(2000, None):
        error = fit.fitted[-1, cells] - np.nanmean(noise[:, cells], axis=0)
        assert 0.9 < np.sqrt(np.mean(fit.stderr[-1, cells] ** 2)) / error.std() < 1.15


def test_a_cell_that_fits_exactly_still_has_an_error():
    values = np.random.default_rng(0).normal(size=(50, 20))
    values[2:, 0] = np.nan
    assert (regress(values, np.arange(50.0)[:, None]).stderr[:2, 0] > 0.5).all()


def test_a_wild_coefficient_does_not_blow_up_the_error():
    values = np.random.default_rng(0).normal(size=(50, 20))
    values[2:, 0] = np.nan
    series = np.linspace(0, 1, 50)[:, None] ** 2
    assert regress(values, series, series_variance=np.full((50, 1), 0.01)).stderr[:2, 0].max() < 3


def test_spline_matches_scipy():
    years = np.arange(120.0)
    values = (years / 100) ** 3 + np.random.default_rng(0).normal(0, 0.1, 120)
    smooth = regress(values[:, None], *spline(120, 3000.0)).fitted[:, 0]
    np.testing.assert_allclose(smooth, make_smoothing_spline(years, values, lam=3000)(years), atol=0.002)


def test_spline_halves_a_wave_of_its_cutoff_period():
    wave = np.sin(2 * np.pi * np.arange(400) / 20)
    smooth = regress(wave[:, None], *spline(400, stiffness(20))).fitted[:, 0]
    np.testing.assert_allclose(smooth[100:300], wave[100:300] / 2, atol=0.01)


def test_area_mean_is_not_biased_by_cells_that_start_late(world):
    record = world.forced.copy()
    record[:60, np.abs(world.grid.lat) > 45] = np.nan
    record[70] = np.nan
    mean = area_mean(record - np.nanmean(record, axis=0), world.grid.area)
    error = np.delete(mean - world.forced @ world.grid.area, 70)
    assert np.isnan(mean[70]) and np.ptp(error) < 0.01
