import numpy as np
import pytest
import xarray as xr

from xforced import skill
from xforced.cli import main

OPTIONS = ["--method", "polynomial", "--region", "globe", "arctic"]


@pytest.fixture
def path(ensemble, tmp_path):
    ensemble.to_netcdf(tmp_path / "ensemble.nc")
    return str(tmp_path / "ensemble.nc")


@pytest.fixture(scope="module")
def expected(ensemble):
    return skill.equivalent_ensemble_size(ensemble, method="polynomial", regions=["globe", "arctic"])


def test_it_prints_and_saves_the_scores_of_methods_and_estimates(path, forced, expected, tmp_path, capsys):
    estimate, output = str(tmp_path / "mine.nc"), tmp_path / "scores.nc"
    forced.to_netcdf(estimate)
    assert main(["evaluate", path, *OPTIONS, "--estimate", estimate, "-o", str(output)]) == 0
    row = next(line for line in capsys.readouterr().out.splitlines() if line.startswith("globe"))
    assert row.split()[1:4] == [
        "polynomial",
        f"{expected.n_eq_trend[0].item():.1f}",
        f"{expected.n_eq[0].item():.0f}",
    ]
    saved = xr.load_dataset(output)
    np.testing.assert_allclose(saved.n_eq.sel(estimator="polynomial"), expected.n_eq, rtol=1e-3)
    assert (saved.n_eq_lower.sel(estimator=estimate) > expected.n_eq).all()


def test_members_in_pieces_score_as_one_file_does(ensemble, expected, tmp_path):
    for member in ensemble:
        for first, last in ((1961, 2000), (2001, 2020)):
            piece = member.sel(time=slice(first, last)).drop_vars("member")
            piece.to_netcdf(tmp_path / f"tas_{member.member.item()}_{first}-{last}.nc")
    assert main(["evaluate", str(tmp_path / "tas_*.nc"), *OPTIONS, "-o", str(tmp_path / "scores.nc")]) == 0
    np.testing.assert_allclose(xr.load_dataset(tmp_path / "scores.nc").n_eq[0], expected.n_eq, rtol=1e-3)


def test_runs_of_different_experiments_are_not_an_ensemble(ensemble, tmp_path, capsys):
    for member, experiment in zip(ensemble, ["ssp126", "ssp585"], strict=False):
        member.to_netcdf(tmp_path / f"tas_{experiment}.nc")
    assert main(["evaluate", str(tmp_path), *OPTIONS]) == 2
    assert "share a model and an experiment" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("extra", "message"),
    [(["-o", "{path}"], "exists"), (["--model", "x"], "applies to unet"), (["--region", "mars"], "Unknown")],
)
def test_bad_options_are_refused(path, extra, message, capsys):
    assert main(["evaluate", path, *OPTIONS, *(word.format(path=path) for word in extra)]) == 2
    assert message in capsys.readouterr().err


def test_files_keep_the_labels_that_tie_an_estimate_to_its_member(ensemble, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, part in {"x": ensemble[0], "y": ensemble[1], "z": ensemble[2:]}.items():
        part.to_netcdf(f"run_{name}.nc")
    estimate = ensemble[1].forced.decompose(method="polynomial").forced_response
    estimate.to_netcdf("mine.nc")
    assert main(["evaluate", "run_*.nc", "--estimate", "mine.nc", "-o", "new/scores.nc"]) == 0
    saved = xr.load_dataset("new/scores.nc")
    np.testing.assert_allclose(saved.n_eq[0], skill.score(ensemble, estimate).n_eq, rtol=1e-3)


def test_members_of_other_physics_are_refused(ensemble, tmp_path, capsys):
    labels = [f"r{number}i1p{3 if number else 1}f1" for number in range(len(ensemble))]
    ensemble.assign_coords(member=labels).to_netcdf(tmp_path / "mixed.nc")
    assert main(["evaluate", str(tmp_path / "mixed.nc"), *OPTIONS]) == 2
    assert "'i1p1f1', 'i1p3f1'" in capsys.readouterr().err
