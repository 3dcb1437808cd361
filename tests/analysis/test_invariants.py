"""What holds for every analysis."""

from functools import partial

import dask
import matplotlib.pyplot as plt
import numpy as np
import pytest
import xarray as xr

from xforced import analysis

ANALYSES = {
    "regional_mean": partial(analysis.regional_mean, region=["globe", "land"]),
    "trend_map": analysis.trend,
    "regional_trend": partial(analysis.trend, period=(1998, 2012), region="arctic"),
    "relative_nino34": partial(analysis.index, name="relative_nino34"),
    "pdo": partial(analysis.index, name="pdo"),
    "change": partial(analysis.change, period=2010, attribute=True),
    "regional_change": partial(analysis.change, region=["globe", "arctic"], attribute=True),
    "attribute": partial(analysis.attribute, region="land"),
    "attribution_maps": analysis.attribute,
    "contrast": partial(analysis.contrast, first="land", second="ocean"),
    "ratio": partial(analysis.contrast, first="arctic", second="globe", ratio=True),
    "pattern": partial(analysis.index, name="ipo", pattern=True),
    "variance_share": analysis.variance_share,
    "signal_to_noise": analysis.signal_to_noise,
    "outlook": partial(analysis.outlook, years=2, baseline=(1951, 1980), region="land"),
    "warming_level": partial(analysis.warming_level, warming=0.4, baseline=(1951, 1980)),
    "time_of_emergence": partial(analysis.time_of_emergence, region="ocean"),
}
pytestmark = pytest.mark.parametrize("analyse", ANALYSES.values(), ids=ANALYSES)


@pytest.fixture(scope="module")
def result(ensemble):
    coarse = ensemble.tas.isel(member=[0, 1]).coarsen(lat=2, lon=2).mean()
    gaps = np.random.default_rng(0).random(coarse.shape) < 0.03
    return coarse.where(~gaps).forced.decompose(method="global_mean")


def refuse_to_compute(*args, **kwargs):
    raise AssertionError("dask computed")


def test_lazy_input_stays_lazy_and_gives_the_same_answer(result, analyse):
    with dask.config.set(scheduler=refuse_to_compute):
        lazy = analyse(result.chunk(member=1, time=30, lon=12))
    eager = analyse(result)
    assert all(variable.chunks for variable in lazy.data_vars.values())
    assert not eager.chunks
    xr.testing.assert_allclose(lazy.compute(), eager, atol=1e-4)


def test_the_layout_of_the_axes_and_the_other_records_do_not_matter(result, analyse):
    one = result.isel(member=1, lat=slice(None, None, -1)).roll(lon=7, roll_coords=True)
    answer = analyse(one.transpose("lon", "time", "lat", ...))
    expected = analyse(result).isel(member=1)
    estimates = [
        name for name in expected if not name.endswith(("_lower", "_upper", "_stderr", "significant"))
    ]
    estimates = [name for name in estimates if not name.startswith("prior_free")]
    xr.testing.assert_allclose(
        answer[estimates].reindex_like(expected), expected[estimates], atol=1e-4, check_dim_order=False
    )


def test_answers_are_described_lie_in_their_intervals_and_can_be_saved(result, analyse, tmp_path):
    answer = analyse(result)
    assert all({"long_name", "units"} <= set(variable.attrs) for variable in answer.data_vars.values())
    bounded = [name for name in answer if f"{name}_lower" in answer]
    assert bounded
    for name in bounded:
        inside = (answer[f"{name}_lower"] <= answer[name]) & (answer[name] <= answer[f"{name}_upper"])
        assert (inside == answer[name].notnull()).all()
    answer.to_netcdf(tmp_path / "answer.nc")
    xr.testing.assert_equal(xr.load_dataset(tmp_path / "answer.nc"), answer)


def test_every_answer_has_a_figure(result, analyse):
    figure = analyse(result).forced.plot()
    assert figure.get_suptitle() and any(ax.has_data() for ax in figure.axes)
    plt.close(figure)


def test_over_gives_one_answer_for_all_the_records(result, analyse):
    joint = analyse(result, over="member")
    assert "member" not in joint.dims
    assert list(joint) == list(analyse(result))
    with dask.config.set(scheduler=refuse_to_compute):
        lazy = analyse(result.chunk(member=1), over="member")
    xr.testing.assert_allclose(lazy.compute(), joint, atol=1e-4)
