"""Which changes to a result are noticed, and what a result takes from its input."""

from pathlib import Path

import numpy as np
import pytest
import xarray as xr

from xforced import InputError


def interval(result):
    return result.forced.trend(region="globe")[["forced_trend_lower", "forced_trend_upper"]]


EDITS = {
    "halved": lambda values: values / 2,
    "negated": lambda values: -values,
    "reversed": lambda values: values.copy(data=values.isel(time=slice(None, None, -1)).values),
    "one year": lambda values: values + 1.0 * (values.time == values.time[30]),
    "one cell": lambda values: values * (1 + ((values.lat == values.lat[4]) & (values.lon == values.lon[4]))),
}


@pytest.mark.parametrize("edit", EDITS)
@pytest.mark.parametrize("name", ["forced_response", "internal_variability", "forced_stderr"])
def test_an_edit_of_any_variable_is_refused(decomposed, name, edit):
    with pytest.raises(InputError, match="original_sizes"):
        interval(decomposed.assign({name: EDITS[edit](decomposed[name])}))


@pytest.mark.parametrize(
    "encoding",
    [{"dtype": "int16", "scale_factor": 0.0005, "_FillValue": -32768}, {"least_significant_digit": 3}],
)
def test_harmless_packing_is_accepted(decomposed, tmp_path, encoding):
    decomposed.to_netcdf(tmp_path / "packed.nc", encoding={name: dict(encoding) for name in decomposed})
    xr.testing.assert_allclose(
        interval(xr.load_dataset(tmp_path / "packed.nc")), interval(decomposed), atol=1e-3
    )


def test_masking_and_joining_are_accepted_but_filling_is_not(decomposed):
    first, second = (decomposed.isel(member=number) for number in (0, 1))
    xr.testing.assert_allclose(interval(xr.concat([first, second], "member")), interval(decomposed))
    masked = decomposed.where(decomposed.lat > 0)
    assert np.isfinite(interval(masked).to_dataarray()).all()
    record = (masked.forced_response + masked.internal_variability).rename("tas")
    with pytest.raises(InputError, match="filling"):
        interval(record.forced.decompose("linear").fillna(0))


def test_a_result_of_format_1_still_opens():
    saved = xr.load_dataset(Path(__file__).with_name("result_format_1.nc"))
    trend = saved.forced.trend(region="globe")
    assert saved.xforced_format == 1
    assert trend.forced_trend_lower < trend.forced_trend < trend.forced_trend_upper
    assert np.isfinite(saved.forced.draws(4)).all()
    with pytest.raises(InputError, match="arithmetic"):
        interval(saved + 0.3)


def test_a_field_built_from_a_pooled_result_forgets_it(decomposed):
    record = decomposed.forced_response + decomposed.internal_variability
    pooled = record.forced.decompose("linear", member_dim="member")
    rebuilt = (pooled.forced_response + pooled.internal_variability).assign_attrs(
        pooled.forced_response.attrs
    )
    again = rebuilt.forced.decompose("linear")
    assert "pooled_dim" not in again.attrs | again.forced_response.attrs
    drawn = again.forced.draws(2)
    assert abs(drawn.isel(member=0) - drawn.isel(member=1)).max() > 0.01


def test_a_difference_pairs_records_by_label(decomposed):
    swapped = decomposed.isel(member=[1, 0])
    assert abs(decomposed.forced.difference(swapped).internal_variability).max() < 1e-6
    with pytest.raises(InputError, match="different labels"):
        decomposed.forced.difference(decomposed.assign_coords(member=["x", "y"]))
