import numpy as np
import pytest
import xarray as xr

import xforced  # noqa: F401
from xforced.fields import Grid
from xforced.methods.neural.detail import Scales

YEARS = np.arange(2015, 2075)
RISE = np.linspace(-1.5, 1.5, len(YEARS))[:, None]
FINE = Grid.regular(2.5)


def decomposed(values):
    coords = {"year": YEARS, **FINE.coords}
    record = xr.DataArray(values.reshape(-1, *FINE.shape), coords, name="tas", attrs={"units": "K"})
    return record.forced.decompose().map(lambda part: part.stack(cell=FINE.dims))


def noise(seed):
    return 0.3 * np.random.default_rng(seed).standard_normal((len(YEARS), FINE.size))


def test_forced_detail_finer_than_the_network_is_kept():
    chequers = 0.3 * (-1.0) ** np.indices(FINE.shape).sum(0).ravel()
    forced = decomposed(RISE * (1 + chequers) + noise(0)).forced_response.values
    slope = RISE[:, 0] @ forced / (RISE**2).sum()
    assert slope @ chequers / (chequers @ chequers) == pytest.approx(1, abs=0.07)


def test_fine_noise_is_not_kept():
    error = decomposed(RISE + noise(1)).forced_response.values - RISE
    assert error.var(0).mean() < 0.6 * 0.3**2 / len(YEARS)


def test_a_constant_cell_has_no_forced_response():
    values, frozen = RISE + noise(2), FINE.lat > 81
    values[:, frozen] = -1.8
    result = decomposed(values)
    assert np.abs(result.forced_response.values[:, frozen]).max() < 1e-6


def test_a_cell_that_starts_late_puts_no_step_in_its_coarse_cell():
    values = np.tile(RISE, FINE.size).astype(np.float32)
    values[:30, ::2] = np.nan
    coarse = Scales.between(FINE, Grid.regular(5)).coarsen(values - np.nanmean(values, 0))
    assert np.abs(coarse - coarse.mean(0) - RISE).max() < 0.02
