"""One clean record, dressed in the conventions and faults of real files, gives one answer."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose

from xforced import InputError
from xforced.cli import main
from xforced.decomposition.screening import _moves
from xforced.fields import Grid, read_record, weights

pytestmark = pytest.mark.filterwarnings("ignore:Taken for gaps")

EDGES = pd.date_range("1980-01", periods=433, freq="MS")
MIDDLES = EDGES[:-1] + pd.Timedelta(days=14)
YEARS = np.arange(1980, 2016)
PLACES = {
    "series": {},
    "table": {"site": ["a", "b", "c"]},
    "stations": {"station": ["a", "b", "c"], "lat": ("station", [47, 40, 9]), "lon": ("station", [8, 4, 70])},
    "zonal": {"lat": np.arange(-80.0, 90, 20)},
    "map": {"lat": np.arange(-80.0, 90, 20), "lon": np.arange(10.0, 360, 20)},
}
QUANTITIES = {"tas": "degC", "precip": "mm", "discharge": "m3 s-1", "x": None}


def clean(kind="series", name="tas", seed=0):
    coords = {"time": MIDDLES, **PLACES[kind]}
    sizes = {dim: len(values) for dim, values in coords.items() if not isinstance(values, tuple)}
    random, shape = np.random.default_rng(seed), tuple(sizes.values())
    cycle = np.cos(np.arange(432) * np.pi / 6).reshape(-1, *[1] * (len(shape) - 1))
    values = 10 + 8 * cycle + random.normal(0, 1, shape) if name == "tas" else random.gamma(4, 20, shape)
    attrs = {"units": QUANTITIES[name]} if QUANTITIES[name] else {}
    return xr.DataArray(values, coords, list(sizes), name, attrs)


def with_bounds(ds):
    bounds = ("time", "nv"), np.column_stack([EDGES[:-1], EDGES[1:]])
    return ds.assign_coords(time=("time", EDGES[1:], {"bounds": "time_bnds"})).assign(time_bnds=bounds)


def by_year_and_month(ds):
    labels = {"year": ("time", MIDDLES.year), "month": ("time", MIDDLES.month)}
    return ds.assign_coords(labels).set_index(time=["year", "month"]).unstack("time")


def dated(values, **attrs):
    return lambda ds: ds.assign_coords(time=("time", values, attrs))


def with_attrs(**attrs):
    return lambda data: data.assign_attrs(attrs)


# Each way of writing time, and the words of its refusal if it allows two readings.
TIMES = [
    (dated(EDGES[:-1]), None),
    (dated(MIDDLES.to_period("M")), None),
    (dated(MIDDLES.date), None),
    (dated(MIDDLES.strftime("%Y-%m-%d").to_numpy(object)), None),
    (dated(1980 + (np.arange(432) + 0.5) / 12), None),
    (dated(MIDDLES.year * 100 + MIDDLES.month), None),
    (dated(np.arange(432) + 0.5, units="months since 1980-01-01"), None),
    (dated(MIDDLES.strftime("%Y%m").to_numpy(object)), None),
    (dated(MIDDLES.strftime("%Y-%m-%d").to_numpy().astype("S")), None),
    (dated(MIDDLES.strftime("%Y%m%d%H").astype(int)), None),
    (with_bounds, None),
    (by_year_and_month, None),
    (dated(EDGES[1:]), "stamps='end'"),
    (dated(EDGES[1:] + pd.Timedelta(hours=9)), "stamps='end'"),
    (dated(1980 + np.arange(1, 433) / 12), "stamps='end'"),
    (dated(np.arange(13, 445)), "cannot be read as dates"),
]
DRESSES = [
    lambda data: data.transpose(*reversed(data.dims)),
    lambda data: data.astype("f4"),
    lambda data: data.chunk(time=100),
    lambda data: data.assign_coords(alt=((), 490.0, {"units": "m", "positive": "up"})),
    lambda data: data.assign_coords(elevation=((), 490.0, {"units": "m", "axis": "Z"})),
    lambda data: data.rename(lat="latitude") if "lat" in data.coords else data,
    with_attrs(standard_name="convective precipitation rate"),
    with_attrs(long_name="Observed", comment="gauge"),
]
MARKS = [np.nan, -99.9, -999, -9999, 9999, -32768, 1e20, -888.8, -7777, -1234.5]


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("name", QUANTITIES)
@pytest.mark.parametrize("kind", PLACES)
def test_any_conventions_give_the_clean_answer_or_name_the_cause(kind, name, seed):
    random = np.random.default_rng([seed, len(kind), len(name)])
    data = clean(kind, name, seed)
    gaps = xr.DataArray(np.isin(np.arange(432), [14, 16, 100, 105]), dims="time")
    expected = data.where(~gaps).forced.decompose("linear")
    data = data.where(~gaps, MARKS[random.integers(len(MARKS))])
    for index in np.flatnonzero(random.random(len(DRESSES)) < 0.4):
        data = DRESSES[index](data)
    redate, refusal = TIMES[random.integers(len(TIMES))]
    ds, stamps = redate(data.to_dataset()), None
    if refusal:
        with pytest.raises(InputError, match=refusal):
            ds.forced.decompose("linear")
        if "stamps" not in refusal:
            return
        stamps = "end"
    found = ds.forced.decompose("linear", stamps=stamps)
    found = found.rename(latitude="lat") if "latitude" in found.coords else found
    for part in ("forced_response", "internal_variability"):
        assert_allclose(found[part].transpose(*expected[part].dims), expected[part], atol=2e-3)
    assert read_record(found, "forced_response").time.years.tolist() == YEARS.tolist()
    assert found.input_quantity.startswith(expected.input_quantity.split(",")[0]) or name in (
        "x",
        "discharge",
    )


@pytest.mark.parametrize(
    "layout", ["date column", "year and month columns", "twelve columns", "nullable", "month names"]
)
def test_pandas_objects(layout):
    series = clean().to_series()
    rows = pd.DataFrame({"year": MIDDLES.year, "month": MIDDLES.month, "tas": series.values})
    twelve = pd.DataFrame(
        series.values.reshape(36, 12), pd.Index(YEARS, name="Year"), MIDDLES[:12].strftime("%b")
    )
    table = {
        "date column": series.rename_axis("Date").reset_index(),
        "year and month columns": rows,
        "twelve columns": twelve,
        "month names": twelve.rename_axis(columns="month").stack(),
        "nullable": series.astype("Float64"),
    }[layout]
    assert_allclose(table.to_xarray().forced.anomaly(), clean().forced.anomaly(), atol=1e-4)


def test_ragged_stations_get_one_time_axis():
    dense = clean("stations")
    dense[:24, 1] = np.nan
    rows = dense.T.to_series().dropna()
    variables = {
        "tas": ("obs", rows.values, dense.attrs),
        "row_size": ("station", [432, 408, 432], {"sample_dimension": "obs"}),
    }
    times = ("obs", rows.index.get_level_values("time"))
    ragged = xr.Dataset(variables, PLACES["stations"] | {"time": times})
    assert_allclose(ragged.forced.anomaly(), dense.forced.anomaly(), atol=1e-5)


@pytest.mark.parametrize(("season", "months"), [(None, slice(12)), ("JJA", slice(5, 8))])
@pytest.mark.parametrize("step", ["MS", "D"])
def test_totals_are_summed(season, months, step):
    days = pd.date_range("1980", "2015-12-31")
    daily = xr.DataArray(np.random.default_rng(0).gamma(0.5, 5, len(days)), {"time": days}, name="precip")
    totals = daily.resample(time="MS").sum().values.reshape(36, 12)[:, months].sum(axis=1)
    found = daily.resample(time=step).sum().forced.anomaly(season=season, units="mm")
    assert_allclose(found, totals - totals.mean(), atol=1e-2)
    assert (found.units, found.cell_methods) == ("mm", "time: sum")


@pytest.mark.parametrize("options", [{}, {"season": "JJA"}, {"freq": "month"}])
def test_a_total_and_its_rate_have_one_forced_response(options):
    rain = clean("stations", "precip")
    total, rate = (rain.forced.decompose(units=units, **options) for units in ("mm", "mm/month"))
    months = {"": 12, "JJA": 3, "month": 1}["".join(options.values())]
    assert_allclose(total.forced_response, months * rate.forced_response, atol=0.02)


def test_monthly_maxima_are_not_summed():
    maxima = clean(name="precip").assign_attrs(cell_methods="time: maximum")
    assert_allclose(
        maxima.forced.decompose().forced_response, maxima.rename("x").forced.decompose().forced_response
    )


@pytest.mark.parametrize(
    ("name", "mark"),
    [
        *(("precip", mark) for mark in (-1, -0.1, -8.8, 888.8, 8888)),
        ("discharge", -1),
        ("discharge", -9.999),
        ("tas", 99.9),
        ("tas", -77.7),
    ],
)
def test_marks_near_the_data_are_gaps_too(name, mark):
    marked, masked = clean(name=name), clean(name=name)
    marked[[14, 100]], masked[[14, 100]] = mark, np.nan
    assert_allclose(marked.forced.anomaly(), masked.forced.anomaly())


@pytest.mark.parametrize(
    ("data", "marks"),
    [
        (clean(), [-50, -50, -50]),
        (clean(), [99]),
        (clean(), [-72.8]),
        (clean().assign_attrs(nodata=-20), [-20]),
        (clean(name="precip"), [-41.3, -20.5]),
        (clean(name="precip") / 3, [255, 255, 255]),
        (clean(name="discharge"), [-28.27, -28.27]),
        (clean(), [283.4, 285.1]),
        (clean() / 8 + 26, [0, 0, 0]),
        (clean(name="precip"), [-999, -888, -999]),
        (clean(name="precip"), [-5.5]),
        ((clean(name="precip") / 25.4).assign_attrs(units="inch"), [99.99]),
        (clean(name="x") + 7000, [0]),
        ((clean(name="x") / 10 + 1000).assign_attrs(units="hPa"), [101325, 100870]),
    ],
)
def test_lone_mixed_and_homemade_marks_and_steps_in_other_units_are_gaps(data, marks):
    marked, masked, steps = data.copy(), data.copy(), [14, 100, 200][: len(marks)]
    marked[steps], masked[steps] = marks, np.nan
    assert_allclose(marked.forced.anomaly(), masked.forced.anomaly())


def test_a_month_with_no_rain_on_the_globe_is_a_gap():
    rain, known = clean("map", "precip"), xr.DataArray(np.arange(432) != 14, dims="time")
    assert_allclose(rain.where(known, 0).forced.anomaly(), rain.where(known).forced.anomaly())


@pytest.mark.parametrize("name", ["precip", "tas", "discharge"])
@pytest.mark.parametrize("lazy", [False, True])
def test_zeros_across_new_year_are_refused_with_their_date(name, lazy):
    data = clean(name=name)
    data[30:42] = 0
    with pytest.raises(InputError, match="exactly zero for months from 1982-07"):
        (data.chunk(time=50) if lazy else data).forced.decompose("linear").compute()


@pytest.mark.filterwarnings("ignore:.*(steps abruptly|far out)")
def test_dry_seasons_and_deserts_are_not_faults():
    random = np.random.default_rng(0)
    chances = np.column_stack([MIDDLES.month > 8, *np.linspace(0.08, 0.9, 200)[:, None].repeat(432, 1)])
    rain = random.gamma(1, 20, chances.shape) * (random.random(chances.shape) < chances)
    table = xr.DataArray(rain, {"time": MIDDLES}, ("time", "site"), "precip", {"units": "mm"})
    assert table.forced.decompose("linear").forced_response.notnull().all()


def test_slow_wandering_is_seldom_taken_for_a_station_move():
    noise = np.random.default_rng(0).normal(0, 0.3, (70, 200))

    def warned(values):
        years = np.arange(1951, 2021)
        return len(_moves(values, years, 0))

    assert warned(noise.cumsum(axis=0)) <= 4
    assert warned(noise + 1.5 * (np.arange(70) > 34)[:, None]) >= 160


@pytest.mark.parametrize(
    ("name", "units"), [("total_precipitation", "mm"), ("RR", "l/m2"), ("PRCP", "tenths of mm")]
)
def test_rain_is_summed_under_other_names_and_units(name, units):
    rain = clean(name="precip")
    assert_allclose(rain.rename(name).forced.anomaly(units=units), rain.forced.anomaly())


def test_dekads_are_summed_and_wet_days_alone_are_refused():
    days = pd.date_range("1980", "2015-12-31")
    rain = np.random.default_rng(0).gamma(0.5, 5, len(days))
    daily = xr.DataArray(rain, {"time": days}, name="precip", attrs={"units": "mm"})
    dekads = daily[days.day.isin([1, 11, 21])]
    totals = dekads.groupby("time.year").sum()
    assert_allclose(dekads.forced.anomaly(), totals - totals.mean(), atol=2)
    with pytest.raises(InputError, match="unevenly spaced"):
        daily[daily > 1].forced.anomaly()


def test_month_starts_moved_to_utc_need_their_edge():
    data = clean().assign_coords(time=EDGES[:-1] - pd.Timedelta(hours=9))
    with pytest.raises(InputError, match="stamps='start'"):
        data.forced.anomaly()
    assert_allclose(data.forced.anomaly(stamps="start"), clean().forced.anomaly())


def test_dates_in_parts_make_one_time_axis():
    data = clean()
    parts = data.assign_coords(year=data.time.dt.year, month=data.time.dt.month)
    for each in (parts.set_index(time=["year", "month"]), parts.drop_vars("time").rename(time="row")):
        assert_allclose(each.forced.anomaly(), data.forced.anomaly())
    daily = data.resample(time="D").ffill()
    parts = daily.assign_coords(year=daily.time.dt.year, doy=("time", daily.indexes["time"].day_of_year))
    table = parts.set_index(time=["year", "doy"]).unstack()
    assert_allclose(table.forced.anomaly()[1:-1].diff("time"), daily.forced.anomaly().diff("time"), atol=1e-4)


def test_positions_that_a_table_repeats_place_its_stations():
    stations = clean("stations")
    table = stations.to_dataframe().rename(columns={"lon": "station_lon"}).to_xarray()
    assert_allclose(read_record(table).grid.lon, stations.lon)
    assert_allclose(table.forced.anomaly(), stations.forced.anomaly())


def test_a_stacked_map_is_not_stations_and_numbered_stations_are_not_a_map():
    assert read_record(clean("map").stack(point=["lat", "lon"])).grid.kind == "unstructured"
    table = clean("table").assign_coords(site=[1, 2, 3]).expand_dims(model=[1, 2])
    assert read_record(table).record_dims == ["model", "site"]


def test_amounts_whose_period_is_in_doubt_are_refused():
    rain = clean(name="precip")
    with pytest.raises(InputError, match="units=, such as 'm/day'"):
        (rain / 30000).assign_attrs(units="m").forced.decompose()
    with pytest.raises(InputError, match="units=, such as 'mm/day'"):
        (rain / 30).assign_attrs(long_name="Mean daily precipitation").forced.decompose()
    for mean in (rain / 30, rain.groupby("time.year").mean()):
        with pytest.raises(InputError, match="mean of daily totals, or of monthly"):
            mean.assign_attrs(units="mm").forced.decompose()
    with pytest.raises(InputError, match="mean of daily totals"):
        (rain / 30).groupby("time.year").mean().assign_attrs(units="mm").forced.decompose()


@pytest.mark.parametrize("kind", ["series", "map"])
@pytest.mark.parametrize("lazy", [False, True])
def test_running_totals_are_refused(kind, lazy):
    rain = clean(kind, "precip")
    running = rain.copy(data=rain.values.reshape(36, 12, -1).cumsum(axis=1).reshape(rain.shape))
    with pytest.raises(InputError, match="running totals"):
        (running.chunk(time=50) if lazy else running).forced.anomaly().compute()


FAULTS = {
    "jumps in scale in 2000": lambda data: data.where(data.time.dt.year < 2000, 10 * data),
    "jumps in scale in 1990": lambda data: data.where(data.time.dt.year < 1990, data / 86400),
    "jumps in scale in 2014": lambda data: data.where(data.time.dt.year < 2014, 25.4 * data),
    "jumps in scale in 1995": lambda data: data.where(data.time.dt.year != 1995, 10 * data),
    "exactly zero in 1985, 1986": lambda data: data.where(~data.time.dt.year.isin([1985, 1986]), 0),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_fault_is_refused_alone_and_left_out_of_a_table(fault):
    for data in (clean(name="precip"), clean("map", "precip")[:, :3, :3]):
        with pytest.raises(InputError, match=fault):
            FAULTS[fault](data).forced.decompose("linear")
    for kind in ("table", "stations"):
        data = clean(kind, "precip")
        expected = data.forced.decompose("linear").forced_response
        data[:, 1] = FAULTS[fault](data[:, 1])
        with pytest.warns(UserWarning, match=f"=b .*{fault}"):
            found = data.forced.decompose("linear")
        assert found.forced_response[:, 1].isnull().all() and fault in found.input_masked
        assert_allclose(found.forced_response[:, ::2], expected[:, ::2], atol=1e-3)


def test_a_short_station_is_left_out_and_a_moved_one_is_warned_of():
    table = clean("table")
    table[:200, 0] = np.nan
    table[240:, 2] += 3
    with pytest.warns(UserWarning) as caught:
        result = table.forced.decompose("linear", freq="month")
    told = " ".join(str(each.message) for each in caught)
    assert "site=a has data in only 19 years" in told and "site=c steps abruptly in 2000" in told
    assert result.forced_response.notnull().any("time").values.tolist() == [False, True, True]


def test_a_part_year_that_the_user_summed_is_warned_of():
    with pytest.warns(UserWarning, match="2015.* part of a year"):
        clean(name="precip")[:-10].groupby("time.year").sum().forced.decompose("linear")


@pytest.mark.filterwarnings("ignore:.*steps abruptly")
def test_floods_droughts_and_ice_edges_survive():
    rain = clean(name="precip")
    rain[[50, 300]], rain[120:156] = [2500, 2140], rain[120:156] / 10
    noise = np.random.default_rng(0).normal(0, 0.1, 432)
    ice = rain.copy(data=np.where(np.arange(432) < 300, 97 + noise, 0)).rename("sic").assign_attrs(units="%")
    sea = (
        rain.copy(data=np.where(np.arange(432) < 300, -1.8, 2 + noise)).rename("sst").assign_attrs(units="C")
    )
    for data in (rain, ice, sea):
        assert data.forced.decompose("linear", freq="month").forced_response.notnull().all()


@pytest.mark.parametrize(
    "path", ["daily/canada_*", "daily/germany_*", "daily/*1950-2100*", "observations/gpcp*"]
)
def test_nothing_real_is_masked(data_dir, path):
    with xr.open_dataset(next(data_dir.glob(path))) as ds:
        for name in {"pr", "tas", "tasmax", "hurs"} & set(ds):
            facts = ds.forced.describe(name)
            assert facts["masked"] == "nothing" and "refused" not in facts


def test_declared_flags_are_gaps_after_the_packing_is_lost():
    ice = (clean("map", "x") / 200).clip(max=1).assign_attrs(units="1")
    is_land = ice.lat < -50
    flags = {"flag_values": [251, 254], "flag_meanings": "pole_hole land"}
    assert_allclose(
        *(
            each.forced.anomaly()
            for each in (ice.where(~is_land, 2.54).assign_attrs(flags), ice.where(~is_land))
        )
    )


@pytest.mark.parametrize("count", [29, 300])
@pytest.mark.parametrize("in_line", [False, True])
def test_stations_count_alike_however_many(count, in_line):
    lat, lon = np.random.default_rng(0).uniform(40, 60, (2, count))
    lat, lon = (np.linspace(40, 60, count), 0 * lon) if in_line else (lat, lon)
    coords = {"year": YEARS, "lat": ("n", lat), "lon": ("n", lon)}
    data = xr.DataArray(np.ones((36, count)), coords, ("year", "n"))
    assert_allclose(read_record(data).grid.area, 1 / count)
    with pytest.raises(InputError, match="'stations', not a map"):
        data.forced.regrid(5)


@pytest.mark.parametrize("dress", [lambda data: data, lambda data: data.expand_dims(lon=[0.0])])
def test_zonal_means_are_averaged_by_area(dress):
    zonal = clean("zonal")
    mean = dress(zonal).forced.decompose().forced.regional_mean("globe")
    expected = zonal.forced.anomaly().weighted(np.cos(np.radians(zonal.lat))).mean("lat")
    assert_allclose((mean.forced_response + mean.internal_variability).squeeze(), expected, atol=1e-4)
    source, bands = Grid.regular(10), read_record(dress(zonal)).grid
    assert_allclose(
        weights(source, bands) @ (source.lat + np.sin(np.radians(source.lon))), zonal.lat, atol=1e-4
    )


def test_a_map_with_no_positions_is_refused():
    cells = xr.DataArray(np.ones((36, 48)), {"year": YEARS}, ("year", "cell"))
    with pytest.raises(InputError, match="No latitude"):
        cells.forced.decompose()
    with pytest.raises(InputError, match="HEALPix"):
        cells.assign_coords(crs=((), 0, {"grid_mapping_name": "healpix"})).forced.decompose()


def test_a_mean_placed_at_the_origin_has_no_position():
    for data in (clean().assign_coords(lat=0.0, lon=0.0), clean().expand_dims(lat=[0.0], lon=[0.0])):
        xr.testing.assert_equal(data.forced.decompose(), clean().forced.decompose())


def test_a_record_that_ends_in_august_drives_its_own_last_summer():
    tas = clean()[:-4]
    assert tas.forced.decompose(season="JJA", driver=tas).forced_response.notnull().sum() == 36


def test_water_years_need_their_season():
    years = clean(name="precip").resample(time="YS-OCT").sum()
    with pytest.raises(InputError, match="season='ONDJFMAMJJAS'"):
        years.forced.anomaly()
    assert_allclose(years.forced.anomaly(season="ONDJFMAMJJAS"), years[1:-1] - years[1:-1].mean(), atol=1e-2)


RUN = {"source_id": "A", "experiment_id": "historical", "variant_label": "r1i1p1f1"}


@pytest.mark.parametrize(
    ("attrs", "cause"),
    [
        ({"experiment_id": "ssp585"}, None),
        ({"source_id": "RCM", "driving_source_id": "A"}, None),
        ({"source_id": "B"}, "model"),
        ({"experiment_id": "hist-nat"}, "experiment"),
        ({"experiment_id": "historical+ssp585"}, None),
        ({"experiment_id": "historicalNat"}, "experiment"),
        ({"experiment_id": "", "source_id": "B"}, "model"),
        ({"variant_label": "r2i1p1f1"}, "member"),
    ],
)
def test_a_driver_must_not_be_another_runs(attrs, cause):
    rain, driver = (
        clean(name="precip").to_dataset().assign_attrs(RUN | attrs),
        clean().to_dataset().assign_attrs(RUN),
    )
    if cause is None:
        assert rain.forced.decompose(driver=driver).forced_response.notnull().all()
    else:
        with pytest.raises(InputError, match=f"another {cause}:"):
            rain.forced.decompose(driver=driver)


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("co2", "must be a surface temperature"),
        ("global_mean_co2", "must be a surface temperature"),
        ("value", "no units"),
    ],
)
def test_a_driver_must_be_a_temperature(name, cause):
    co2 = xr.DataArray(340 + 1.7 * np.arange(36), {"year": YEARS}, name=name)
    with pytest.raises(InputError, match=cause):
        clean(name="precip").forced.decompose(driver=co2)


def test_a_driver_is_not_another_scenarios_or_a_results_noise():
    rain, tas = clean(name="precip").assign_coords(scenario="ssp585"), clean()
    with pytest.raises(InputError, match="of scenario 'ssp126'"):
        rain.forced.decompose(driver=tas.assign_coords(scenario="ssp126"))
    with pytest.raises(InputError, match="holds no warming"):
        rain.forced.decompose(driver=tas.forced.decompose().internal_variability)


def test_stations_in_tenths_of_a_degree_or_with_no_whole_year_are_named():
    table = clean("table")
    table[:, 0], table[MIDDLES.month > 6, 1] = 10 * table[:, 0], np.nan
    with pytest.warns(UserWarning, match="site=a has months .* tenths"):
        result = table.forced.decompose("linear", freq="month")
    assert result.forced_response.notnull().any("time").values.tolist() == [False, False, True]
    assert "site=b has no year with enough data" in result.input_masked


def test_zeros_for_the_months_yet_to_come_are_refused():
    rain = clean(name="precip")
    rain[-3:] = 0
    with pytest.raises(InputError, match="from 2015-10"):
        rain.forced.decompose("linear")


def test_a_stations_own_temperature_drives_nothing():
    ds = xr.merge([clean("table"), clean("table", "discharge")])
    assert "driven_by" not in ds.forced.decompose(variable=["tas", "discharge"])["discharge"].attrs


def test_the_description_the_result_and_the_command_agree(tmp_path, capsys, no_compute):
    rain = clean("stations", "precip")[3:]
    rain[[40, 90], 1] = -99.9
    facts = rain.forced.describe()
    assert facts | {"prior": ""} == {
        "quantity": "precipitation, in mm (precip)",
        "grid": "3 stations, which count alike in a mean",
        "time": "429 monthly steps, proleptic_gregorian calendar, read as annual totals for 1981-2015",
        "dropped": "1980 (incomplete)",
        "masked": "Taken for gaps: -99.9.",
        "prior": "",
    }
    attrs = rain.forced.decompose().attrs
    assert all(attrs[f"input_{key}"] == fact for key, fact in facts.items() if key != "prior")
    rain.to_netcdf(tmp_path / "a.nc")
    assert main(["describe", str(tmp_path / "a.nc")]) == 0 and capsys.readouterr().out == f"{facts}\n"
    with no_compute():
        assert "not been read" in rain.chunk().forced.describe()["masked"]
    assert "too short" in rain[:100].forced.describe()["refused"]
