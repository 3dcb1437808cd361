import numpy as np
import pytest
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st

from xforced.errors import InputError
from xforced.fields import Grid, read_field
from xforced.fields.regions import PAPER_REGIONS, Box, land_fraction, named_weights, region_weights

GRID = Grid.regular(5)
CELLS = xr.DataArray(np.zeros(GRID.shape), dims=GRID.dims, coords=GRID.coords)
NINO3 = (abs(CELLS.lat) < 5) & (CELLS.lon > -150) & (CELLS.lon < -90)


def test_boxes_have_their_area_on_the_sphere():
    assert region_weights(GRID, "globe").sum() == pytest.approx(1)
    assert region_weights(GRID, "arctic").sum() == pytest.approx((1 - np.sin(np.pi / 3)) / 2)
    pacific = (np.sin(np.radians(60)) - np.sin(np.radians(20))) / 2 * 140 / 360
    assert region_weights(GRID, "north_pacific").sum() == pytest.approx(pacific)


@settings(max_examples=30, deadline=None, derandomize=True)
@given(west=st.integers(-36, 35), width=st.integers(1, 71))
def test_a_box_and_the_rest_of_its_band_tile_the_globe_in_either_convention(west, width):
    west, east = 5 * west, 5 * (west + width)
    inside = region_weights(GRID, Box(west=west, east=east))
    np.testing.assert_allclose(inside + region_weights(GRID, Box(west=east % 360, east=west)), GRID.area)
    assert inside.sum() == pytest.approx(width / 72)


@pytest.mark.parametrize("degrees", [0.5, 2, 5])
def test_land_is_29_percent_of_the_globe_and_in_the_right_place(degrees):
    grid = Grid.regular(degrees)
    land, ocean = region_weights(grid, "land"), region_weights(grid, "ocean")
    assert land.sum() == pytest.approx(0.29, abs=0.015)
    np.testing.assert_allclose(land + ocean, grid.area)
    assert not (land * region_weights(grid, "nino34")).any()
    assert not (ocean * region_weights(grid, Box(15, 25, -5, 25))).any()  # the Sahara


def test_land_on_an_unstructured_grid():
    lat, lon = np.array([23.0, 0.0, -85.0]), np.array([10.0, 220.0, 100.0])
    np.testing.assert_allclose(land_fraction(Grid(("cell",), lat, lon, {})), [1, 0, 1], atol=1e-6)


@pytest.mark.parametrize(
    "change",
    [
        lambda mask: mask,
        lambda mask: mask.T,
        lambda mask: mask.where(mask),
        lambda mask: mask.isel(lat=slice(None, None, -1)),
        lambda mask: mask.assign_coords(lon=mask.lon % 360).sortby("lon"),
        lambda mask: mask.rename(lat="latitude", lon="longitude"),
        lambda mask: (100 * mask).assign_attrs(units="%"),
        lambda mask: mask.drop_vars(["lat", "lon"]),
        lambda mask: mask.chunk(),
        lambda mask: mask.astype(float).coarsen(lon=2).mean(),
    ],
)
def test_a_mask_gives_the_same_weights_however_it_is_laid_out(change):
    np.testing.assert_allclose(region_weights(GRID, change(NINO3)), region_weights(GRID, "nino3"), atol=1e-9)


def test_a_mask_along_one_axis_is_broadcast():
    np.testing.assert_allclose(region_weights(GRID, CELLS.lat > 60), region_weights(GRID, "arctic"))


def test_both_of_regionmasks_layouts_give_named_regions():
    arctic = (CELLS + CELLS.lat) > 60
    numbered = xr.where(NINO3, 0, xr.where(arctic, 4, np.nan))
    numbered.attrs = {"flag_values": np.array([0, 4]), "flag_meanings": "NIN ARC"}
    layered = xr.concat([NINO3, arctic], "region").assign_coords(abbrevs=("region", ["NIN", "ARC"]))
    for mask in (numbered, layered):
        names, weights = named_weights(GRID, mask)
        assert names == ["NIN", "ARC"]
        np.testing.assert_allclose(weights, named_weights(GRID, ["nino3", "arctic"])[1])
    np.testing.assert_allclose(region_weights(GRID, numbered == 0), region_weights(GRID, "nino3"))
    with pytest.raises(InputError, match="holds 2 regions"):
        region_weights(GRID, numbered)


def test_the_default_is_the_papers_regions_that_the_grid_reaches():
    assert named_weights(GRID)[0] == list(PAPER_REGIONS)
    names, _ = named_weights(Grid.from_axes(np.arange(-57.5, 60, 5), GRID.x))
    assert set(PAPER_REGIONS) - set(names) == {"arctic", "antarctic"}


@pytest.mark.parametrize(
    ("region", "message"),
    [
        ("atlantis", "Unknown region.*nino34"),
        (Box(60, 0, 0, 10), "south <= north"),
        (Box(1, 1, 1, 1), "No cell"),
        ((0, 10, 0, 10), "A region is a name"),
        (3 * NINO3, "select one"),
        (NINO3.expand_dims(time=2), "one map"),
        (["land", "land"], "distinct names"),
    ],
)
def test_unusable_regions_are_refused(region, message):
    with pytest.raises(InputError, match=message):
        region_weights(GRID, region)


def test_flags_that_outlive_a_selection_do_not_split_the_mask():
    north = (CELLS + CELLS.lat > 30).rename("north")
    flags = {"flag_values": [0, 1, 2], "flag_meanings": "GIC NWN NEN"}
    for mask in (north * 1, north * 0.5):
        names, weights = named_weights(GRID, mask.assign_attrs(flags))
        assert names == ["north"]
        np.testing.assert_array_equal(weights[0] > 0, north.values.ravel())


def test_the_southern_ocean_is_the_sea_south_of_50_south():
    grid = Grid.regular(2)
    area = region_weights(grid, "southern_ocean")
    assert grid.lat[area > 0].max() == -51 and not area[grid.lat < -86].any()
    assert area.sum() * 510e6 == pytest.approx(46e6, rel=0.03)  # the cap's 60 million km², less Antarctica


def test_a_zonal_mean_has_only_bands():
    grid = read_field(xr.DataArray(np.zeros(18), {"lat": Grid.regular(10).y}), gridded=False).grid
    assert named_weights(grid)[0] == ["globe", "arctic", "antarctic"]
    for region in ("land", "nino3", Box(0, 30, -10, 10)):
        with pytest.raises(InputError, match="bands of latitude"):
            region_weights(grid, region)
