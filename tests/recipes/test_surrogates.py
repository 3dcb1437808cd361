import numpy as np
import pytest
import torch

from recipes import default_model
from recipes.sources import GRID, HELD_OUT, Sources
from recipes.surrogates.dice import Dice
from recipes.surrogates.sampler import Surrogates

CPU = torch.device("cpu")


@pytest.fixture(scope="module")
def sources(data_dir):
    return Sources(data_dir / "train")


@pytest.fixture(scope="module")
def surrogates(sources):
    return Surrogates(sources, CPU, years_per_batch=400, seed=0)


def test_held_out_families_reach_no_piece(sources):
    names = [
        *sources.by_model("regional_series.nc").model.values,
        *sources.by_model("warming_patterns.nc").model.values,
    ]
    names += [ensemble.name for ensemble in sources.ensembles()]
    assert len(names) > 100 and not any(name.startswith(HELD_OUT) for name in names)
    assert len(sources.ensembles(held_out=True)) == 14


def test_a_draw_repeats_and_others_differ(surrogates):
    first, again, other = (surrogates(draw, CPU) for draw in (1, 1, 2))
    torch.testing.assert_close(first, again, equal_nan=True, rtol=0, atol=0)
    assert first.record.nansum() != other.record.nansum()
    assert first.target[first.record.isfinite()].isfinite().all()


def test_surrogate_noise_is_as_large_and_as_red_as_the_real_ensembles(sources, surrogates):
    def size_and_memory(noise):
        noise = np.nan_to_num(noise - noise.mean(1, keepdims=True))
        variance, lagged = (noise**2).mean((0, 1)), (noise[:, 1:] * noise[:, :-1]).mean((0, 1))
        return variance @ GRID.area, (lagged @ GRID.area) / (variance @ GRID.area)

    seas = [one.members for one in sources.ensembles(held_out=True) if one.name.endswith("_sst")]
    real = np.stack([(members[0] - members[1])[-65:] / np.sqrt(2) for members in seas])
    dice = Dice(24, torch.Generator().manual_seed(0))
    drawn = surrogates.internal(dice, 65, surrogates.forced.deviation(dice))
    drawn = surrogates.views.sea_surface_modes(drawn, dice, np.random.default_rng(0)).numpy()
    assert size_and_memory(drawn) == pytest.approx(size_and_memory(real), rel=0.35)


def test_a_held_out_run_never_resumes_one_that_saw_everything(data_dir, tmp_path, monkeypatch):
    small = '{"series": 4, "priors": 4, "volume_widths": [4], "year_width": 4, "map_widths": [4, 4]}'
    command = [
        "recipe",
        "--steps",
        "1",
        "--years-per-batch",
        "1",
        "--config",
        small,
        "--output",
        str(tmp_path),
    ]
    command += ["--directory", str(tmp_path / "progress")]
    monkeypatch.setattr("sys.argv", command)
    default_model.main()
    monkeypatch.setattr("sys.argv", [*command, "--hold-out"])
    default_model.main()
    assert len(list((tmp_path / "progress").glob("checkpoint*"))) == 2
