import numpy as np
import pytest
import xarray as xr

from xforced.fields import Grid


def test_the_default_estimate_changes_only_on_purpose():
    """If it must, rerun `python -m benchmarks.accuracy`, and say so in the changelog."""
    year, row, _ = np.ogrid[:40, :36, :72]
    values = (
        0.03 * year + np.random.default_rng(0).normal(0, 0.3, (40, 36, 72)) + 0.2 * np.sin(year + row / 5)
    )
    coords = {"year": np.arange(1981, 2021), **Grid.regular(5).coords}
    result = xr.DataArray(values, coords, name="tas", attrs={"units": "K"}).forced.decompose()
    points = [0, 17, 39], [2, 18, 33], [5, 40, 70]
    assert result.forced_response.values[points] == pytest.approx([-0.4446, -0.0628, 0.5405], abs=2e-3)
    assert result.forced_stderr.values[points] == pytest.approx([0.1303, 0.0196, 0.1245], abs=2e-3)
