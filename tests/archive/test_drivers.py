import numpy as np
import pytest
import xarray as xr

from xforced.cli import main
from xforced.counterfactual import counterfactual

YEARS = {"historical": (1971, 2014), "ssp245": (2015, 2030)}


def command(*args):
    return main(["decompose", *map(str, args), "--workers", "1"])


@pytest.fixture
def archive(tmp_path, run):
    """Two members' tas and pr in CMIP6's folders, each variable in a version of its own."""
    for seed, member in enumerate(["r1i1p1f1", "r2i1p1f1"]):
        for experiment, (first, last) in YEARS.items():
            attrs = {"source_id": "M", "experiment_id": experiment, "variant_label": member}
            tas = run(first, last, seed, **attrs)
            tas["tas"] = (tas.tas * (1 + seed)).assign_attrs(units="K")
            rain = run(first, last, seed + 9, **attrs).rename(tas="pr")
            rain.pr.attrs["units"] = "mm/day"
            for name, ds in {"tas": tas, "pr": rain}.items():
                folder = tmp_path / "M" / experiment / member / "Amon" / name / "gn" / f"v2019{len(name)}"
                folder.mkdir(parents=True)
                ds.to_netcdf(folder / f"{name}_Amon_M_{experiment}_{member}_gn_{first}01-{last}12.nc")
    return tmp_path / "M"


def joined(archive, name, member):
    return xr.concat(map(xr.load_dataset, sorted(archive.glob(f"*/{member}/Amon/{name}/*/*/*.nc"))), "time")


@pytest.mark.parametrize("how", ["beside", "among the inputs", "given"])
def test_each_run_is_driven_by_its_own_temperature(archive, tmp_path, how):
    rain, temperature = (archive / f"*/*/Amon/{name}" for name in ("pr", "tas"))
    inputs = {
        "beside": [rain],
        "among the inputs": [archive, "--variable", "pr"],
        "given": [rain, "--driver", temperature],
    }
    assert command(*inputs[how], "-o", tmp_path / "out") == 0
    for member, path in zip(["r1i1p1f1", "r2i1p1f1"], sorted((tmp_path / "out").iterdir()), strict=True):
        expected = joined(archive, "pr", member).forced.decompose(driver=joined(archive, "tas", member))
        found = xr.load_dataset(path)
        np.testing.assert_allclose(found.forced_response, expected.forced_response, atol=1e-4)
        assert found.driver_files.count(member) == 2


def test_another_members_temperature_is_refused(archive, tmp_path, capsys):
    assert (
        command(archive / "*/r1*/Amon/pr", "--driver", archive / "*/r2*/Amon/tas", "-o", tmp_path / "out")
        == 1
    )
    assert "No driver has its model, member and experiment" in capsys.readouterr().err


def test_a_saved_result_drives_a_file_of_series(tmp_path, run):
    run().forced.decompose().to_netcdf(tmp_path / "warming.nc")
    station = run(seed=1).rename(tas="flow").isel(lat=0, lon=0, drop=True)
    station.flow.attrs["units"] = "m3 s-1"
    station.to_netcdf(tmp_path / "station.nc")
    assert (
        command(
            tmp_path / "station.nc",
            "--driver",
            tmp_path / "warming.nc",
            "-o",
            tmp_path / "out.nc",
            "--plot",
            tmp_path / "a.png",
        )
        == 0
    )
    expected = station.forced.decompose(driver=run())
    np.testing.assert_allclose(
        xr.load_dataset(tmp_path / "out.nc").forced_response, expected.forced_response, atol=1e-4
    )


def test_a_variable_that_no_file_has_is_named(archive, tmp_path, capsys):
    assert command(archive, "--variable", "psl", "-o", tmp_path / "out") == 2
    assert "no input has a variable 'psl'" in capsys.readouterr().err


@pytest.mark.parametrize("brand", ["tavg-h2m-hxy-u", "tmaxavg-h2m-hxy-u", "tavg-h2m-hxy-is"])
def test_only_the_mean_of_cmip7s_temperatures_drives(tmp_path, run, brand):
    paths = {}
    for name, suffix in ("pr", "tavg-u-hxy-u"), ("tas", brand):
        ds = run(source_id="M", experiment_id="historical", variant_label="r1i1p1f1", branding_suffix=suffix)
        paths[name] = tmp_path / "in" / name / suffix / f"{name}_{suffix}_mon_M_195101-200012.nc"
        paths[name].parent.mkdir(parents=True)
        ds.tas.attrs["units"] = {"pr": "mm/day", "tas": "K"}[name]
        ds.rename(tas=name).to_netcdf(paths[name])
    for number, inputs in enumerate([[paths["pr"]], [tmp_path / "in", "--variable", "pr"]]):
        assert command(*inputs, "-o", tmp_path / f"{number}.nc") == 0
        found = xr.load_dataset(tmp_path / f"{number}.nc").attrs.get("driver_files")
        assert found == (paths["tas"].name if brand == "tavg-h2m-hxy-u" else None)


def test_a_regional_run_is_driven_by_the_global_one_that_drove_it(tmp_path, run, write):
    for model in "AB":
        write(f"{model}.nc", source_id=model, experiment_id="historical", variant_label="r1i1p1f1")
    driving = {"driving_experiment_id": "historical", "driving_variant_label": "r1i1p1f1"}
    rain = run(seed=1, source_id="R", driving_source_id="B", **driving).rename(tas="pr")
    rain.pr.attrs["units"] = "mm/day"
    rain.to_netcdf(tmp_path / "in" / "rain.nc")
    assert command(tmp_path / "in", "--variable", "pr", "-o", tmp_path / "out.nc") == 0
    assert xr.load_dataset(tmp_path / "out.nc").driver_files == "B.nc"


def test_counterfactuals_are_driven_alike_and_never_taken_as_inputs_or_drivers(archive, capsys):
    words = [str(archive), "--baseline", "1971", "1990", "-o", str(archive), "--workers", "1"]
    assert main(["counterfactual", *words, "--variable", "tas"]) == 0
    assert main(["counterfactual", *words, "--variable", "tas", "--variable", "pr"]) == 0
    assert "2 written, 2 done before" in capsys.readouterr().out
    (path,) = archive.glob("pr_*r2i1p1f1*_counterfactual.nc")
    rain, temperature = (joined(archive, name, "r2i1p1f1") for name in ("pr", "tas"))
    expected = counterfactual(rain, (1971, 1990), driver=temperature)
    np.testing.assert_allclose(xr.load_dataset(path).pr, expected.pr, atol=1e-3)
