import pytest

from xforced import InputError
from xforced.fields import open_run
from xforced.fields.files.catalogue import group_runs, read_catalogue
from xforced.fields.files.runs import find_files


def cmip(experiment, member="r1i1p1f1", model="Toy"):
    return {"source_id": model, "experiment_id": experiment, "variant_label": member}


def parent(experiment):
    return {"parent_experiment_id": experiment, "parent_variant_label": "r1i1p1f1"}


def cordex(experiment):
    driving = {f"driving_{key}": value for key, value in cmip(experiment).items()}
    return driving | {"source_id": "Regional", "domain_id": "EUR-12", "version_realization": "v1-r1"}


ALONE = ""  # a run of one file, named after it
LAYOUTS = {
    "one historical run feeds each scenario": {
        "tas_Toy_ssp585_r1_2015-2030.nc": (2015, 2030, cmip("ssp585"), "tas_Toy_historical-ssp585_r1"),
        "tas_Toy_ssp126_r1_2015-2030.nc": (2015, 2030, cmip("ssp126"), "tas_Toy_historical-ssp126_r1"),
        "v1/tas_Toy_historical_r1_1990-2014.nc": (1990, 2014, cmip("historical"), "-ssp"),
        "v2/tas_Toy_historical_r1_1980-1989.nc": (1980, 1989, cmip("historical"), "-ssp"),
        "tas_Toy_historical_r2_1980-2014.nc": (1980, 2014, cmip("historical", "r2"), ALONE),
        "tas_Toy_piControl_r1_2031-2040.nc": (2031, 2040, cmip("piControl"), ALONE),
    },
    "attributes outweigh names": {
        "past.nc": (1990, 2014, cmip("historical"), "future_historical-ssp245"),
        "future.zarr": (2015, 2030, cmip("ssp245"), "future_historical-ssp245"),
        "other.nc": (2015, 2030, cmip("ssp245", model="Other"), "other"),
    },
    "names serve where there are no attributes": {
        "tas_historical_r1_198001-200512.nc": (1980, 2005, {}, "tas_historical-rcp85_r1"),
        "tas_rcp85_r1_200601-203012.nc": (2006, 2030, {}, "tas_historical-rcp85_r1"),
        "tas_rcp85_r2_200601-203012.nc": (2006, 2030, {}, ALONE),
        "era/1980/t2m.1980_1989.nc": (1980, 1989, {}, "t2m"),
        "era/1990/t2m.1990_1999.nc": (1990, 1999, {}, "t2m"),
    },
    "a folder named for the whole record": {
        "era_1980-2009/t2m_1980-1989.nc": (1980, 1989, {}, "t2m"),
        "era_1980-2009/t2m_1990-1999.nc": (1990, 1999, {}, "t2m"),
        "era_1980-2009/t2m_2000-2009.nc": (2000, 2009, {}, "t2m"),
    },
    "declared parents, whatever they are called": {
        "control.nc": (1900, 1949, cmip("piControl"), "control"),
        "past.nc": (1950, 2020, cmip("hist-GHG") | parent("piControl"), "far_hist-GHG-longer"),
        "near.nc": (2021, 2040, cmip("ssp245-GHG") | parent("hist-GHG"), "far_hist-GHG-longer"),
        "far.nc": (2041, 2060, cmip("longer") | parent("ssp245-GHG"), "far_hist-GHG-longer"),
    },
    "a branch in the middle of a scenario": {
        "past.nc": (1990, 2014, cmip("historical"), "-ssp"),
        "a.nc": (2015, 2100, cmip("ssp585") | parent("historical"), "a_historical-ssp585"),
        "b.nc": (2040, 2100, cmip("ssp534-over") | parent("ssp585"), "b_historical-ssp534-over"),
    },
    "a parent with another label": {
        "own.nc": (1990, 2014, cmip("historical", "r2i1p1f1"), "own"),
        "parent.nc": (1990, 2014, cmip("historical"), "child_historical-ssp245"),
        "child.nc": (
            2015,
            2030,
            cmip("ssp245", "r2i1p1f1") | parent("historical"),
            "child_historical-ssp245",
        ),
    },
    "driven by emissions or by concentrations": {
        "a.nc": (1990, 2021, cmip("historical"), "b_historical-scen7-h"),
        "b.nc": (2022, 2030, cmip("scen7-h"), "b_historical-scen7-h"),
        "c.nc": (1990, 2021, cmip("esm-hist"), "d_esm-hist-esm-scen7-h"),
        "d.nc": (2022, 2030, cmip("esm-scen7-h"), "d_esm-hist-esm-scen7-h"),
    },
    "brands of one name": {
        "tas_1990.nc": (1990, 2000, cmip("historical") | {"branded_variable": "tas_tavg-h2m-hxy-u"}, ALONE),
        "tas_2001.nc": (2001, 2010, cmip("historical") | {"branding_suffix": "tmaxavg-h2m-hxy-u"}, ALONE),
    },
    "regional models": {
        "a.nc": (1990, 2014, cordex("historical"), "b_historical-ssp370"),
        "b.nc": (2015, 2030, cordex("ssp370"), "b_historical-ssp370"),
        "c.nc": (2015, 2030, cordex("ssp370") | {"driving_source_id": "Other"}, ALONE),
        "d.nc": (2015, 2030, cordex("ssp370") | {"domain_id": "AFR-25"}, ALONE),
    },
    "numbers that are not dates": {
        "lens_1001_1980-2010.nc": (1980, 2010, {}, ALONE),
        "lens_1021_1980-2010.nc": (1980, 2010, {}, ALONE),
        "run_0001.nc": (1, 40, {}, ALONE),
        "run_0002.nc": (1, 40, {}, ALONE),
    },
    "one name in several folders": {
        "a/x/tas.nc": (1980, 2010, {}, "a_x_tas"),
        "b/x/tas.nc": (1980, 2010, {}, "b_x_tas"),
    },
    "copies that inherited their attributes": {
        "first.nc": (1980, 2010, cmip("historical"), "first"),
        "second.nc": (1980, 2010, cmip("historical"), "second"),
    },
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_files_are_sorted_into_runs(tmp_path, write, layout):
    owners = {write(name, a, b, **attrs): run for name, (a, b, attrs, run) in LAYOUTS[layout].items()}
    owners = {path: run or path.stem for path, run in owners.items()}
    runs = group_runs(read_catalogue(find_files(tmp_path)))
    assert {run.name for run in runs} == set(owners.values()) - {"-ssp"}
    for run in runs:
        shared = "-ssp" if "-ssp" in run.name else None
        assert set(run.paths) == {path for path, owner in owners.items() if owner in (run.name, shared)}
        open_run(run.paths).close()


def test_names_are_unique_whatever_the_files_are_called(tmp_path, write):
    paths = [write(name) for name in ("a_tas.nc", "a/tas.nc", "b/tas.nc", "b/tas.zarr", "b/TAS.nc4")]
    runs = group_runs(read_catalogue(paths))
    assert len({run.name.lower() for run in runs}) == 5


def test_a_maximum_does_not_continue_a_mean(tmp_path, run):
    for first, method in (1951, "time: mean"), (1981, "time: maximum within days time: mean over days"):
        piece = run(first, first + 29)
        piece.tas.attrs["cell_methods"] = method
        piece.to_netcdf(tmp_path / f"tas_{first}.nc")
    assert len(group_runs(read_catalogue(find_files(tmp_path)))) == 2
    with pytest.raises(InputError, match="differ in cell_methods"):
        open_run(tmp_path)
