import io

import matplotlib.pyplot as plt
import numpy as np
import pytest
import xarray as xr
from matplotlib.collections import QuadMesh

from xforced import InputError, plot, tutorial
from xforced.fields import Grid
from xforced.fields.regions import land_fraction
from xforced.plot import maps

plt.switch_backend("agg")


@pytest.fixture(autouse=True)
def close_figures():
    yield
    plt.close("all")


@pytest.fixture(scope="module")
def ensemble():
    return tutorial.ensemble(members=3).coarsen(lat=2, lon=2).mean()


@pytest.fixture(scope="module")
def result(ensemble):
    return ensemble.tas.forced.decompose(method="global_mean", reference_period=(1961, 1990))


def meshes(figure):
    return [mesh for ax in figure.axes if ax.get_title() for mesh in ax.findobj(QuadMesh)]


FIGURES = {
    "summary": lambda ensemble, result: result.forced.plot(),
    "snapshot": lambda ensemble, result: plot.snapshot(result, 1998, ensemble.true_forced_response),
    "error_maps": lambda ensemble, result: plot.error_maps(result, ensemble.true_forced_response),
    "change_maps": lambda ensemble, result: plot.change_maps(result.chunk(member=1)),
    "series": lambda ensemble, result: plot.regional_series(result, "land", ensemble.true_forced_response),
    "ensemble_size": lambda ensemble, result: plot.ensemble_size(
        ensemble.tas.forced.equivalent_ensemble_size(method="global_mean", regions=["globe", "nino3"])
    ),
}


@pytest.mark.parametrize("cartopy", [True, False])
@pytest.mark.parametrize("draw", FIGURES.values(), ids=FIGURES)
def test_figures_have_units_and_diverging_colours_centred_on_zero(
    ensemble, result, draw, cartopy, monkeypatch
):
    if cartopy:
        pytest.importorskip("cartopy")
    else:
        monkeypatch.setattr(maps, "find_spec", lambda name: None)
    figure = draw(ensemble, result)
    figure.savefig(io.BytesIO(), dpi=20)
    assert all(
        "(" in ax.get_xlabel() + ax.get_ylabel() for ax in figure.axes if not hasattr(ax, "projection")
    )
    for mesh in meshes(figure):
        assert mesh.norm.vmin == (-mesh.norm.vmax if mesh.cmap.name == "RdBu_r" else 0)


def test_a_perfect_estimate_has_no_error_whatever_the_truth_s_zero_line_units_and_names(result):
    one = result.isel(member=0)
    truth = (one.forced_response * 1.8 + 60).rename(lat="latitude").assign_attrs(units="degF")
    error, bias = meshes(plot.error_maps(one, truth.transpose("lon", ...)))
    assert error.get_array().max() < 1e-4
    assert np.abs(bias.get_array()).max() < 1e-4


def test_a_truth_for_other_years_is_refused(ensemble, result):
    with pytest.raises(InputError, match="must cover"):
        plot.snapshot(result, 1998, ensemble.true_forced_response.isel(time=slice(40)))


def test_the_summary_says_which_record_it_shows_and_keeps_a_title_as_text(result):
    figure = plot.summary(result, title=r"$\nonsense$")
    figure.savefig(io.BytesIO(), dpi=20)
    assert figure.get_suptitle() == r"$\nonsense$, member 1"


@pytest.mark.parametrize("lon", [np.arange(0, 360, 30), np.arange(-165, 180, 30), np.arange(150, 220, 10)])
def test_each_value_is_drawn_at_its_own_longitude(lon):
    lat = np.array([60.0, 0, -60])
    data = xr.DataArray(lon % 360 + lat[:, None] / 100, {"lat": lat, "lon": lon})
    mesh = plot.draw_map(plt.figure().add_subplot(), data)
    corners, image = mesh.get_coordinates(), mesh.get_array()
    for value, north, east in zip(data.values.ravel(), lat.repeat(lon.size), np.tile(lon, 3), strict=True):
        row, column = (
            np.searchsorted(corners[:, 0, 1], north),
            np.searchsorted(corners[0, :, 0], (east + 1 - corners[0, 0, 0]) % 360 + corners[0, 0, 0]),
        )
        assert image[row - 1, column - 1] == value
    widths = np.diff(corners[0, :, 0])[~np.ma.getmaskarray(image)[0]]
    assert widths.sum() == lon.size * (lon[1] - lon[0])


def test_an_unstructured_grid_fills_the_map():
    lat, lon = np.degrees(np.arcsin(np.linspace(-0.999, 0.999, 2000))), np.arange(2000) * 137.508 % 360
    data = xr.DataArray(lat, {"lat": ("cell", lat), "lon": ("cell", lon)}, "cell")
    mesh = plot.draw_map(plt.figure().add_subplot(), data)
    assert np.abs(mesh.get_array().filled(np.nan) - mesh.get_coordinates()[1:, 1:, 1]).max() < 5


def test_a_regional_map_is_zoomed_in_and_tells_infinity_from_a_gap():
    data = xr.DataArray([[1, np.inf], [np.nan, 2]], {"lat": [40.0, 50], "lon": [0.0, 10]})
    ax = plt.figure().add_subplot()
    mesh = plot.draw_map(ax, data, limits=(0, 3))
    assert (ax.get_xlim(), ax.get_ylim()) == ((-5, 15), (35, 55))
    assert mesh.get_array()[0, 1] > 3
    assert mesh.get_array().mask.sum() == 1


@pytest.mark.parametrize("cartopy", [True, False])
def test_a_region_across_the_date_line_is_drawn_in_one_piece(result, monkeypatch, cartopy):
    if not cartopy:
        monkeypatch.setattr(maps, "find_spec", lambda name: None)
    pacific = result.isel(member=0).sel(lat=slice(-30, 30), lon=abs(result.lon) > 120)
    for mesh in meshes(plot.change_maps(pacific)):
        assert not np.ma.is_masked(mesh.get_array())
        left, right = mesh.axes.get_xlim()
        bottom, top = mesh.axes.get_ylim()
        assert right - left < 2.2 * (top - bottom)


def test_the_summary_takes_its_trends_from_the_years_with_data(ensemble):
    record = ensemble.tas[0].where(ensemble.time.dt.year <= 2005)
    figure = record.forced.decompose(method="global_mean").forced.plot()
    assert "Forced trend, 1966-2005" in [ax.get_title() for ax in figure.axes]


def test_rain_is_drawn_in_mm_a_day_and_wetter_is_green():
    flux = (tutorial.ensemble(members=1).tas.squeeze() / 86400).rename("pr")
    result = flux.drop_attrs(deep=False).assign_attrs(units="kg m-2 s-1").forced.decompose()
    figure = result.forced.plot()
    assert figure.axes[0].get_ylabel() == "Anomaly (mm day-1)"
    assert 0.5 < np.ptp(figure.axes[0].lines[-1].get_ydata()) < 3
    assert figure.axes[1].collections[0].get_cmap().name == "BrBG"


def test_the_summary_hatches_a_conflict_with_the_models():
    tas = tutorial.ensemble(members=1).tas.squeeze()
    pacific = (abs(tas.lat) < 15) & (abs(tas.lon % 360 - 240) < 40)
    cooling = (
        xr.DataArray(np.linspace(0, -0.03 * tas.sizes["time"], tas.sizes["time"]), dims="time") * pacific
    )
    result = tas.copy(data=tas + cooling).forced.decompose()
    trends = result.forced.trend(region={"pacific": pacific, "globe": "globe"})
    assert trends.conflict[0] < -2 and trends.models_trend[0] > 0
    assert result.forced.trend().conflict.where(pacific).mean() < -2
    assert any(getattr(each, "hatches", None) for each in result.forced.plot().axes[1].collections)


def test_never_is_not_painted_like_the_last_year():
    years = xr.DataArray([[1990, 2020], [2100, np.inf]], {"lat": [-45, 45], "lon": [-90, 90]})
    ax = plot.map_axes(plt.figure())
    drawn = plot.draw_map(ax, years, limits=(1970, 2020), cmap="viridis")
    shades = {tuple(colour) for colour in drawn.to_rgba(drawn.get_array().compressed())}
    assert len(shades) == 3 and (1, 1, 1, 1) in shades and ax.get_legend().texts[0].get_text() == "Never"


def pixel(ax, lat, lon):
    """The colour that a saved figure has at a place on a map."""
    figure = ax.get_figure(root=True)
    figure.canvas.draw()
    transform = maps._on_the_globe(ax).get("transform", ax.transData)
    x, y = (
        ax.plot(lon, lat, transform=transform, scalex=False, scaley=False)[0]
        .get_transform()
        .transform((lon, lat))
    )
    return np.asarray(figure.canvas.buffer_rgba())[-int(y), int(x), :3]


@pytest.mark.parametrize("cartopy", [True, False])
@pytest.mark.parametrize(("view", "lat"), [("north", 70), ("south", -55), (200, 0), (-30, 20)])
def test_each_view_draws_a_value_in_its_place(view, lat, cartopy, monkeypatch):
    if not cartopy:
        monkeypatch.setattr(maps, "find_spec", lambda name: None)
    data = xr.DataArray(np.zeros((18, 36)), Grid.regular(10).coords, ("lat", "lon"))
    ax = plot.map_axes(plt.figure(), view=view)
    plot.draw_map(ax, data + xr.where((abs(data.lat - lat) < 12) & (abs(data.lon + 150) < 12), 1, -1))
    east = 210 if view == 200 else -150
    (red, _, blue), (other_red, _, other_blue) = pixel(ax, lat, east), pixel(ax, lat, east - 28)
    assert red > blue and other_red < other_blue


def test_the_view_suits_the_data():
    grid = Grid.regular(5)
    fields = {
        0: np.ones(grid.size),
        "north": grid.lat > 55,
        "south": np.where(grid.lat < -40, 1, np.nan),
        200: land_fraction(grid) < 0.5,
        180: (abs(grid.lon) > 130) & (grid.lat > 40),
    }
    assert [maps.choose_view(grid, values * 1.0) for values in fields.values()] == list(fields)
    with pytest.raises(InputError, match="view must be"):
        plot.map_axes(plt.figure(), view="arctic")


def test_the_pdo_is_drawn_in_one_piece(result, monkeypatch):
    monkeypatch.setattr(maps, "find_spec", lambda name: None)
    (mesh,) = meshes(result.isel(member=0).forced.index("pdo", pattern=True).forced.plot())
    assert mesh.axes.get_xlim() == (20, 380)


@pytest.mark.parametrize("zonal", [False, True])
def test_a_field_with_levels_gets_sections_with_the_ground_at_the_bottom(ensemble, zonal):
    warming = xr.DataArray([1.0, 2, -1], {"plev": ("plev", [85000.0, 30000, 5000], {"units": "Pa"})})
    air = 250 + ensemble.tas[0].forced.anomaly() * warming
    air = (air.mean("lon") if zonal else air).rename("ta").drop_attrs(deep=False).assign_attrs(units="K")
    result = air.forced.decompose("linear")
    for figure in (result.forced.plot(), result.forced.trend().forced.plot(), plot.change_maps(result)):
        section = meshes(figure)[0]
        assert section.axes.get_ylim() == (850, 50) and section.axes.get_ylabel() == "plev (hPa)"
        top, middle, bottom = section.get_array().mean(axis=1)
        assert (top / bottom, middle / bottom) == pytest.approx((-1, 2), rel=0.01)


def test_answers_of_different_records_are_all_drawn(ensemble):
    results = [ensemble.tas[0].forced.decompose("linear"), ensemble.tas[1, 10:].forced.decompose("linear")]

    def joined(analyse):
        answers = [analyse(each.drop_vars("member").forced) for each in results]
        return xr.concat(answers, xr.DataArray(["long", "short"], dims="product"), join="outer").forced.plot()

    series = joined(lambda forced: forced.regional_mean()).axes
    assert [ax.get_title() for ax in series] == ["long, Globe", "short, Globe"]
    assert [ax.get_xlim()[0] for ax in series] == [1950, 1960]
    (numbers,) = joined(lambda forced: forced.trend((1981, 2020), ["land", "southern_ocean"])).axes
    assert [label.get_text() for label in numbers.get_yticklabels()][1:3] == [
        "long, Southern Ocean",
        "short, Land",
    ]
    assert len(meshes(joined(lambda forced: forced.change((2001, 2020), (1961, 1980))))) == 2


def test_a_gap_breaks_the_line(ensemble):
    series = ensemble.tas[0, :, 5, 5].reset_coords(drop=True)
    series = series.where((series.time.dt.year < 1980) | (series.time.dt.year > 1984))
    years, values = series.forced.decompose("linear").forced.plot().axes[0].lines[0].get_data()
    assert years[np.flatnonzero(np.isnan(values))[0] - 1] == 1979


def test_stations_are_points(ensemble):
    places = {
        "lat": xr.DataArray([50, 40, 0], dims="station"),
        "lon": xr.DataArray([10, -90, 30], dims="station"),
    }
    figure = ensemble.tas[0].sel(places, method="nearest").forced.decompose("linear").forced.plot()
    assert "Mean of 3 stations" in figure.axes[0].get_title()
    assert len(figure.axes[1].collections[0].get_offsets()) == 3


def test_a_counterfactual_s_figure_shows_what_was_taken_out():
    time = xr.date_range("1981", "2020-12", freq="MS", use_cftime=True)
    grid = Grid.regular(30)
    rain = xr.DataArray(np.full((480, *grid.shape), 3 / 86400), {"time": time, **grid.coords}, name="pr")
    rain.attrs["units"] = "kg m-2 s-1"
    without = rain.copy(data=rain * xr.where(rain.time.dt.month == 1, 0.5, 1))
    series, months, *_ = plot.counterfactual(rain, without.chunk()).axes
    assert series.lines[0].get_ydata() == pytest.approx(3)
    assert [bar.get_height() for bar in months.patches] == pytest.approx([1.5] + [0] * 11)


def test_an_outlook_shows_the_range_of_single_years_and_a_warming_level_its_year(result):
    one = result.isel(member=0)
    outlook = one.forced.outlook(5, (1951, 1980), region="globe")
    series = outlook.forced.plot().axes[0]
    band = series.collections[0].get_paths()[0].vertices
    assert series.get_xlim() == (2020, 2025)
    assert band[:, 1].max() == pytest.approx(outlook.total_change_upper.max().item())
    level = one.forced.warming_level(0.5, (1951, 1980))
    figure = level.forced.plot()
    assert len(meshes(figure)) == 1
    assert [ax.lines[0].get_xdata() for ax in figure.axes if ax.get_xlabel() == "year"] == [level.year.item()]


def test_other_histories_are_drawn_as_a_range_about_the_record(result):
    one = result.isel(member=0)
    (ax,) = plot.synthetic_ensemble(one, one.forced.synthetic_ensemble(20), "nino34").axes
    _, history, record = (line.get_ydata() for line in ax.lines)
    assert record == pytest.approx(one.forced.regional_mean("nino34").total.values)
    assert np.std(history) == pytest.approx(np.std(record), rel=0.4) and len(ax.collections) == 1


def test_a_single_place_is_not_titled_as_the_globe(ensemble):
    place = ensemble.tas.isel(member=0, lat=5, lon=5).forced.decompose("linear")
    assert [ax.get_title() for ax in place.forced.plot().axes] == [""]
