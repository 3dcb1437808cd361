from collections import Counter

import numpy as np
import pytest
import torch

from xforced import InputError
from xforced.fields import Quantity
from xforced.train import Ensemble
from xforced.train.cache import Layout
from xforced.train.pairs import Example, OrderedPairs, Pairs, assemble
from xforced.train.validation import Validation, split

CPU = torch.device("cpu")
LAYOUT = Layout(Quantity("surface_temperature", "K"), 20)


def test_the_target_is_the_mean_of_the_other_members(make, prepare):
    data = make(4)
    anomalies = data.values - data.values.mean(axis=1, keepdims=True)
    batch = assemble([Example(prepare([data])[0], 1, slice(5, 38))], 2.0, CPU)
    np.testing.assert_allclose(2 * batch.record[0], anomalies[1, 5:38], atol=5e-4)
    np.testing.assert_allclose(2 * batch.target[0], anomalies[[0, 2, 3], 5:38].mean(axis=0), atol=5e-4)
    assert 4 * batch.target_variance.mean().item() == pytest.approx(0.25 / 3, rel=0.05)
    assert batch.years[0].tolist() == list(range(1986, 2019))


@pytest.mark.parametrize(("members", "scenarios"), [(2, 2), (3, 3), (6, 2), (4, 1)])
def test_a_targets_noise_is_independent_of_its_records(make, prepare, members, scenarios):
    past, future = make(members, (1985, 2014), warming=0), make(scenarios, (2015, 2044), seed=1, warming=0)
    pairs = Pairs(prepare([Ensemble(past, future)]), 1.0, 4, seed=0)
    for draw in range(6):
        batch = pairs(draw, CPU)
        for record, target in zip(batch.record, batch.target, strict=True):
            assert (record**2).nanmean() == pytest.approx(0.25, rel=0.15)
            assert not abs((record * target).nanmean()) > 0.05
        if scenarios == 1:
            assert batch.target[batch.years > 2014].isnan().all()


@pytest.mark.parametrize("angle", [-np.pi / 4, -0.4, 0])
def test_a_mixed_record_and_its_target_have_the_same_forced_response(make, prepare, angle):
    (ensemble,) = prepare([make(warming=10)])
    batch = assemble([Example(ensemble, 0, slice(0, 40), 2, angle)], 1.0, CPU)
    expected = (np.cos(angle) + np.sin(angle)) * 0.1 * (np.arange(40) - 19.5)
    for maps in (batch.record, batch.target):
        np.testing.assert_allclose(maps.mean((0, 2, 3)), expected, atol=0.15)
    noise = (batch.target[0].numpy() - expected[:, None, None]).var()
    assert batch.target_variance.mean().item() == pytest.approx(noise, rel=0.1, abs=1e-6)


def test_models_weigh_equally_whatever_their_size_and_span(make, prepare):
    sources = [
        Ensemble(make(12, (1900, 2020)), model="large"),
        Ensemble(make(2, seed=1), model="twice"),
        Ensemble(make(2, (1950, 2020), seed=2), model="twice"),
    ]
    pairs, rng = Pairs(prepare(sources), 1.0, 2, seed=0), np.random.default_rng(0)
    examples = [example for _ in range(1500) for example in pairs.examples(rng)]
    assert Counter(example.ensemble.model for example in examples)["large"] == pytest.approx(1500, rel=0.08)
    lengths = {example.window.stop - example.window.start for example in examples}
    assert (min(lengths), max(lengths)) == (30, 121)


def test_a_draw_number_fixes_its_batch(make, prepare):
    ensembles = prepare([make()])
    first, again = Pairs(ensembles, 1.0, 8, seed=0), Pairs(ensembles, 1.0, 8, seed=0)
    again(4, CPU)
    torch.testing.assert_close(first(3, CPU), again(3, CPU), rtol=0, atol=0, equal_nan=True)
    assert first(3, CPU).target.nansum() != first(4, CPU).target.nansum()


def test_a_paper_epoch_has_every_ordered_pair_once_but_never_shared_years(make, prepare):
    pairs = OrderedPairs(prepare([Ensemble(make(3, (1975, 2014)), make(2, (2015, 2020), seed=1))]), 1.0, 0)
    assert len(pairs.pairs) == 3 * 4
    batches = [pairs(draw, CPU) for draw in range(24)]
    seen = [(batch.record[0, 0, 0, 0].item(), batch.target[0, 0, 0, 0].item()) for batch in batches]
    assert len(set(seen[:12])) == 12
    assert set(seen[:12]) == set(seen[12:])
    assert seen[:12] != seen[12:]
    assert sorted(batch.target[0, :, 0, 0].isnan().sum() for batch in batches[:12]) == [0] * 10 + [6] * 2


def test_whole_models_are_held_out(make, prepare):
    ensembles = prepare([Ensemble(make(2, seed=seed), model="ABC"[seed % 3]) for seed in range(6)])
    data = split(ensembles, [], [], seed=0)
    assert len(data.validation) == 2
    assert not {e.model for e in data.training} & {e.model for e in data.validation}
    assert [e.model for e in split(ensembles, [], ["B"], seed=0).validation] == ["B", "B"]


def test_runs_that_are_trained_on_never_validate(make, prepare):
    past = make(years=(1975, 2014))
    ensembles = prepare([Ensemble(past, make(years=(2015, 2050), seed=seed)) for seed in (1, 2, 3)])
    with pytest.raises(InputError, match="same runs"):
        split(ensembles[:2], ensembles[2:], [], seed=0)
    assert split(ensembles, [], [], seed=0).by_year


def test_a_single_model_validates_on_years_that_are_never_a_target(make, prepare):
    data = split(prepare([make(years=(1900, 2020))]), [], [], seed=0)
    batch = data.guard(lambda draw, device: assemble([Example(data.training[0], 0, slice(0, 121))], 1, CPU))(
        0, CPU
    )
    hidden = batch.target.isnan().all(dim=(0, 2, 3))
    assert hidden.float().mean() == pytest.approx(0.25, abs=0.03)

    def wrong_in(years):
        error = torch.zeros(121)
        error[years.nonzero()[:2, 0]] = torch.tensor([9.0, -9.0])
        return lambda record, _: type("Output", (), {"forced": record + error[:, None, None]})

    validate = Validation(data, LAYOUT, 1.0, CPU)
    assert validate(wrong_in(~hidden)) == pytest.approx(np.sqrt(0.25 * 1.5), rel=0.05)
    assert validate(wrong_in(hidden)) > 2


def test_a_member_is_worth_one_member(make, prepare):
    data = split(prepare([make()]), prepare([make(5, seed=1)]), [], seed=0)
    rows = Validation(data, LAYOUT, 2.0, CPU).scores(lambda batch, _: batch.record)
    scores = {row["estimator"]: row for row in rows if row["ensemble"] == "all"}
    assert scores["model"]["n_eq"] == pytest.approx(1)
    assert scores["model"]["rmse"] == pytest.approx(0.5, rel=0.05)
    assert scores["no_change"]["rmse"] == pytest.approx(0.03 * np.arange(40).std(), rel=0.05)
    assert scores["global_mean"]["n_eq"] > 20
