import numpy as np
import pandas as pd
import pytest
import xarray as xr

from xforced import InputError
from xforced.cli import main
from xforced.fields import open_run
from xforced.fields.files.table_records import as_record
from xforced.fields.files.tables import read_table

MONTHS = pd.date_range("1971-01", "2010-12", freq="MS")
VALUES = (np.arange(480) / 480 + np.random.default_rng(0).normal(0, 0.5, 480)).round(2)
NAMES = MONTHS[:12].strftime("%b").tolist()
LAYOUTS = [
    *(
        pd.DataFrame({"Date": MONTHS.strftime(form), "tas": VALUES})
        for form in ("%Y-%m-%d", "%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y", "%Y%m", "%Y%m%d", "%Y-%m", "%b %Y")
    ),
    pd.DataFrame({"": MONTHS.strftime("%Y-%m-%dT00:00:00+01:00"), "TAS (degC)": VALUES}),
    pd.DataFrame({"tas": VALUES, "Month": MONTHS.month, "Year": MONTHS.year, "Remarks": "fine"}),
    pd.DataFrame({"station": 433, "year": MONTHS.year, "month": MONTHS.month_name(), "tas": VALUES}),
    pd.DataFrame(
        {"Year": range(1971, 2011), **dict(zip(NAMES, VALUES.reshape(40, 12).T, strict=True)), "J-D": 9}
    ),
]


def saved(tmp_path, text, name="table.csv"):
    (tmp_path / name).write_text(text, newline="")
    return tmp_path / name


@pytest.mark.parametrize("seed", range(4 * len(LAYOUTS)))
def test_a_record_reads_the_same_however_it_is_saved(tmp_path, seed):
    rng, table = np.random.default_rng(seed), LAYOUTS[seed % len(LAYOUTS)]
    separator = str(rng.choice([",", ";", "\t"]))
    decimal = "." if separator == "," else str(rng.choice([".", ","]))
    header, *rows = table.to_csv(index=False, sep=separator, decimal=decimal, quoting=seed % 2).splitlines()
    empty = separator * (table.shape[1] - 1)
    rows.insert(rng.integers(len(rows)), str(rng.choice(["", empty, "# a note", header])))
    above = [[], ["Land-Ocean: Global Means"], [f"Report{empty}", empty], ["# Exported: 2020-01-05, at noon"]]
    below = [[], [empty, empty], ["Total" + f"{separator}12" * (table.shape[1] - 1)]]
    lines = [*above[rng.integers(4)], header, *rows, *below[rng.integers(3)]]
    text = str(rng.choice(["", "\N{ZERO WIDTH NO-BREAK SPACE}"])) + str(rng.choice(["\n", "\r\n"])).join(
        lines
    )
    record = open_run(saved(tmp_path, text), "tas").tas
    np.testing.assert_array_equal(record, VALUES)
    assert record.indexes["time"].to_period("M").equals(MONTHS.to_period("M"))


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("year,tas\n1990,about 1\n1991,2\n1992,3", "'about 1' on line 2"),
        ("year,tas\n1990,1,5\n1991,2,5", "column with no name"),
        ("year;tas\n1990;1,234\n1991;2,345", "decimals or thousands"),
        ("year;tas\n1990;1,5\n1991;2.5\n1992;3,5", "'2.5' on line 3"),
        ("year,tas,tas\n1990,1,2", "Two columns"),
        ("1990,1\n1991,2", "Add a row of names"),
        ("year a b\n1990 1\n1991 1 2\n1992 1 2", "Line 2 has fewer cells"),
        ("year,tas\n1990,1\n1990,2", "Line 3 has the date of an earlier"),
        ("year,tas\n1990,1\n,2\n1992,1", "Line 3 has no valid date"),
        ("year,month,tas\n1990,12,1\n1990,13,2", "Line 3 has no valid date"),
        ("date,tas\n29235,1\n29266,2", "spreadsheet's count of days"),
        ("date,tas\n1/31/90,1\n2/28/90,2", "full year"),
        ("date,tas\n01/02/1990,1\n03/04/1990,2", "could come first"),
        ("a,b\n1,2\n3,4", "Call that column date or year"),
        ("", "empty"),
    ],
)
def test_what_cannot_be_read_one_way_is_refused_with_its_cause(tmp_path, text, cause):
    with pytest.raises(InputError, match=cause):
        open_run(saved(tmp_path, text))


def test_gaps_units_and_spaces(tmp_path):
    text = "A title of many words\nYear  tas  pr\n-  degC  mm\n"
    text += "1990  ***  1.5D+03\n1991  \N{MINUS SIGN}2  NA\nSource: a gauge\n"
    ds = open_run(saved(tmp_path, text, "a.txt"))
    np.testing.assert_array_equal(ds.to_dataarray(), [[np.nan, -2], [1500, np.nan]])
    assert (ds.tas.units, ds.pr.units) == ("degC", "mm")


@pytest.mark.parametrize("row", ["b,,", "b,NaN,NaN", "b,***,***", ",,"])
@pytest.mark.parametrize("place", range(3))
def test_a_row_that_has_lost_its_values_is_kept(tmp_path, row, place):
    rows = ["a,1,2", "c,3,4"]
    rows.insert(place, row)
    table = read_table(saved(tmp_path, "\n".join(["run,T,Q", *rows])))
    assert table["T"].isna().tolist() == [index == place for index in range(3)]


def test_stations_go_from_table_to_table_and_their_names_stay_text(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    dates = {"year": MONTHS.year, "month": MONTHS.month}
    stations = {"=1+1": VALUES, "Oslo": -VALUES}
    rows = [pd.DataFrame({"station": name, **dates, "flow (m3/s)": own}) for name, own in stations.items()]
    pd.concat(rows).to_csv("rivers.csv", index=False)
    assert main(["decompose", "rivers.csv"]) == main(["decompose", "rivers.csv"]) == 0
    assert "1 done before" in capsys.readouterr().out
    found = pd.read_csv("rivers_forced.csv").set_index(["station", "year"])
    oslo = xr.DataArray(
        -VALUES, {"time": MONTHS + pd.Timedelta(days=14)}, name="flow", attrs={"units": "m3/s"}
    )
    np.testing.assert_allclose(
        found.loc["Oslo", "forced_response"], oslo.forced.decompose().forced_response, atol=1e-4
    )
    assert found.loc["'=1+1"].index.tolist() == list(range(1971, 2011))
    assert main(["decompose", "rivers.csv", "--season", "JJA"]) == 1
    assert main(["decompose", "rivers.csv", "-o", "rivers.csv", "--overwrite"]) == 1


@pytest.mark.parametrize("decomposed", [False, True])
def test_a_table_is_a_driver(tmp_path, run, decomposed):
    warming = run().tas.mean(["lat", "lon"], keep_attrs=True)
    pd.DataFrame({"year": warming.time.dt.year, "tas (K)": warming}).to_csv(
        driver := tmp_path / "a.csv", index=False
    )
    if decomposed:
        assert main(["decompose", str(driver), "-o", str(driver := tmp_path / "b.csv")]) == 0
    flow = run(seed=1).tas.isel(lat=0, lon=0, drop=True).rename("flow").assign_attrs(units="m3 s-1")
    flow.to_netcdf(tmp_path / "flow.nc")
    assert (
        main(["decompose", f"{tmp_path}/flow.nc", "--driver", str(driver), "-o", f"{tmp_path}/out.nc"]) == 0
    )
    expected = flow.forced.decompose(driver=warming).forced_response
    np.testing.assert_allclose(xr.load_dataset(tmp_path / "out.nc").forced_response, expected, atol=1e-3)


@pytest.mark.parametrize(
    "dates", [MONTHS, MONTHS.to_period("M"), MONTHS.date, MONTHS.tz_localize("Asia/Tokyo")]
)
def test_a_frame_may_hold_any_of_pandas_dates(dates):
    record = as_record(pd.DataFrame({"when": dates, 0: VALUES}))["0"]
    np.testing.assert_array_equal(record, VALUES)
    assert record.indexes["time"].to_period("M").equals(MONTHS.to_period("M"))


def test_a_daily_table_gives_a_daily_counterfactual(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    days = pd.date_range("1971", "2010-12-31")
    level = np.linspace(0, 1, len(days)) + np.random.default_rng(0).normal(0, 0.5, len(days))
    pd.DataFrame({"date": days, "level": level}).to_csv("lake.csv", index=False)
    warming = np.linspace(0, 1, 40) + np.random.default_rng(1).normal(0, 0.1, 40)
    pd.DataFrame({"year": range(1971, 2011), "tas (K)": warming}).to_csv("globe.csv", index=False)
    words = "counterfactual lake.csv --baseline 1971 1980 --limits none none --driver globe.csv"
    assert main(words.split()) == 0
    found = pd.read_csv("lake_counterfactual.csv", parse_dates=["date"])
    assert list(found) == ["date", "level"] and (found["date"] == days).all()
    assert abs(found["level"][-3650:].mean() - level[:3650].mean()) < 0.25


@pytest.mark.parametrize(
    ("text", "variable", "units"),
    [
        ("Time,Anomaly (deg C),Lower (2.5%)\n1990-01,1,0\n1990-02,2,0", "Anomaly (deg C)", "deg C"),
        ("STATIONS_ID;MESS_DATUM; TMK;eor\n 433;19900101; 1.0;eor\n 433;19900102; 2.0;eor", "TMK", None),
        ("A place\nyyyy mm tmax af\n degC days days\n1990 1 1.0 3\n1990 2 2.0 ---", "tmax", None),
        ("year,mm\n1990,1\n1991,2\n1992,", "MM", None),
        (
            '"NAME","DATE","KIND","TAVG"\n"OSLO, NO","1990","mean","1"\n"OSLO, NO","1991","mean","2"',
            "tavg",
            None,
        ),
        ("# year flow\n1.990e+03 1.0e+00\n1.991e+03 2.0e+00", "flow", None),
    ],
)
def test_the_layouts_of_data_services(tmp_path, text, variable, units):
    record = open_run(saved(tmp_path, text), variable)[variable]
    assert record.values[:2].tolist() == [1, 2] and record.attrs.get("units") == units
