import numpy as np
import pytest
import torch
from scipy.linalg import solve

from xforced import forcing
from xforced.networks import registry
from xforced.networks.basis_unet.cells import fit_cells
from xforced.networks.basis_unet.first_guess import COVARIATES, smooth
from xforced.networks.basis_unet.layers import cell_area, cosines, fold, solve_positive, unfold
from xforced.networks.model import build_network
from xforced.train.batch import Batch, hide, loss

YEARS = torch.arange(1975, 2015)


def normal(*shape, seed=0, **options):
    return torch.randn(*shape, generator=torch.Generator().manual_seed(seed), **options)


def warming(count, seed=0):
    """Records, and their forced part: a steady rise that is largest at the poles."""
    pattern = 0.7 + torch.linspace(-1, 1, 36)[:, None].square().expand(36, 72)
    forced = (torch.linspace(-0.6, 0.6, len(YEARS))[:, None, None] * pattern).expand(count, -1, -1, -1)
    return forced + 0.3 * normal(*forced.shape, seed=seed), forced


def run(network, records, years=YEARS):
    return network(records, years.expand(len(records), -1))


@pytest.fixture(scope="module")
def shipped():
    return registry.load().network


def test_the_untrained_network_is_a_regression_on_the_global_mean():
    records, forced = warming(1)
    error = run(build_network("unet", {}), records).forced - forced
    assert error.std().item() == pytest.approx(0.3 / len(YEARS) ** 0.5, rel=0.15)


def test_a_late_start_does_not_cut_the_rise(shipped):
    records, forced = warming(1)
    records[:, :20, 28:] = torch.nan
    estimate = run(shipped, records).forced
    rise, true_rise = ((field[0, -1] - field[0, 20])[28:].mean() for field in (estimate, forced))
    assert (rise / true_rise).item() == pytest.approx(1, abs=0.1)


def test_records_in_a_batch_do_not_affect_each_other(shipped):
    records = hide(warming(3)[0], torch.Generator().manual_seed(3))
    records[0] *= 20
    together, alone = run(shipped, records), run(shipped, records[2:])
    torch.testing.assert_close(together.forced[2:], alone.forced, atol=1e-4, rtol=0)
    torch.testing.assert_close(together.stderr[2:], alone.stderr, atol=1e-4, rtol=0)


def test_each_cell_may_have_any_zero_line(shipped):
    records = warming(1)[0]
    records[:, :10, :6] = torch.nan
    moved = run(shipped, records + normal(36, 72, seed=1))
    torch.testing.assert_close(moved.forced, run(shipped, records).forced, atol=1e-4, rtol=0)


@pytest.mark.parametrize("case", ["constant", "empty", "alternate years", "no noise", "huge", "one year"])
def test_degenerate_records_give_finite_output(shipped, case):
    records, forced = warming(1)
    step = torch.arange(len(YEARS))[:, None, None]
    records = {
        "constant": 0 * records,
        "empty": records * torch.nan,
        "alternate years": records.masked_fill(step % 2 == 0, torch.nan),
        "no noise": forced,
        "huge": 1e3 * records,
        "one year": records.masked_fill(step > 0, torch.nan),
    }[case]
    output = run(shipped, records)
    assert output.forced.isfinite().all() and output.stderr.isfinite().all()


def test_a_record_with_no_noise_comes_back(shipped):
    forced = warming(1)[1]
    assert (run(shipped, forced).forced - forced).std() < 0.02


def test_a_model_keeps_the_forcing_table_it_was_trained_with(shipped, monkeypatch):
    records = warming(1)[0]
    monkeypatch.setattr(forcing, "responses", lambda years: np.zeros((len(years), len(forcing.AGENTS))))
    rebuilt = build_network("unet", shipped.config).eval()
    rebuilt.load_state_dict(shipped.state_dict())
    torch.testing.assert_close(run(rebuilt, records).forced, run(shipped, records).forced)


def test_every_weight_gets_a_finite_gradient():
    network = build_network("unet", {"volume_widths": [4, 4], "map_widths": [8, 8], "year_width": 8})
    records, forced = warming(6)
    records = hide(records, torch.Generator().manual_seed(0))
    batch = Batch(records, forced, torch.zeros(6, 1, 36, 72), YEARS.expand(6, -1), torch.ones(6))
    loss(run(network, records), batch).backward()
    assert all(weight.grad.isfinite().all() for weight in network.parameters())


def test_the_loss_is_least_at_the_real_error():
    class Output:
        def __init__(self, forced, stderr):
            self.forced, self.stderr = forced, torch.full_like(forced, stderr)

    records, forced = warming(1)
    target = forced + 0.1 * normal(*forced.shape, seed=1)
    batch = Batch(records, target, torch.full((1, 1, 36, 72), 0.01), YEARS[None], torch.ones(1))
    estimate = forced + 0.1 * normal(*forced.shape, seed=2)
    losses = {stderr: loss(Output(estimate, stderr), batch) for stderr in (0.07, 0.1, 0.14)}
    assert min(losses, key=losses.get) == 0.1


@pytest.mark.parametrize("seed", range(3))
def test_masks_hide_some_values_and_change_none(seed):
    records = normal(40, 30, 18, 36)
    hidden = hide(records, torch.Generator().manual_seed(seed))
    present = hidden.isfinite()
    assert torch.equal(hidden[present], records[present])
    share = present.float().mean((1, 2, 3))
    assert 0.08 < share.min() < 0.95 and share.max() == 1


def test_the_smoother_solves_its_least_squares_problem():
    length = 35
    index, weight, stiffness = normal(length), normal(length, seed=1).abs(), 50 * normal(length, seed=2).exp()
    covariates, ridge = normal(length, COVARIATES, seed=3), torch.linspace(0.1, 2, COVARIATES)
    covariates -= covariates.mean(0)
    fit = smooth(index[None], weight[None], stiffness[None], covariates[None], ridge[None])

    design, bend = np.hstack([np.eye(length), covariates]), np.diff(np.eye(length), 2, axis=0)
    matrix = design.T * weight.numpy() @ design + np.diag(np.append(np.zeros(length), ridge))
    matrix[:length, :length] += bend.T * stiffness[1:-1].numpy() @ bend
    expected = design @ solve(matrix, design.T @ (weight * index).numpy())
    np.testing.assert_allclose(fit.total[0], expected - expected.mean(), atol=1e-4)


def test_complete_cells_get_the_plain_regression():
    basis, values = cosines(4, 30, "cpu")[None], normal(1, 30, 5)
    fit = fit_cells(values, torch.ones_like(values), basis)
    prior = normal(1, 4, 5, seed=1)
    torch.testing.assert_close(prior + fit.departure(prior), basis @ values)


def test_the_solver_has_the_exact_gradient():
    root, right = (normal(4, 4, seed=seed, dtype=torch.float64, requires_grad=True) for seed in (0, 1))
    assert torch.autograd.gradcheck(lambda a, b: solve_positive(a @ a.T + torch.eye(4), b), (root, right))


def test_folding_is_undone_and_areas_cover_the_globe():
    features = normal(2, 6, 12, 3)
    assert torch.equal(unfold(fold(features, 3), 3), features)
    assert cell_area(36).sum().item() == pytest.approx(1)


def test_responses_have_no_step_at_the_ends_of_the_table():
    steps = np.abs(np.diff(forcing.responses(np.arange(1700, 2300)), axis=0))
    assert steps[:51].max() < 0.01 and steps[forcing.LAST_YEAR - 1700 :].max() < 0.04
    assert not forcing.volcanic_response(np.arange(101, 181)).any()
    years = np.arange(1985, 2000)
    assert years[forcing.volcanic_response(years).argmin()] == 1992


def test_saved_models_of_format_1_keep_their_meaning():
    """A change to the layers that alters these values would silently alter every model that users saved."""
    year, row, column = torch.arange(40.0)[:, None, None], torch.arange(36.0)[:, None], torch.arange(72.0)
    record = 0.03 * year + 0.4 * (1.3 * year + 0.7 * row + 0.02 * year * column).sin()
    output, points = (
        run(registry.load("xforced-tas-1").network, record[None]),
        (0, [0, 17, 39], [2, 18, 33], [5, 40, 70]),
    )
    assert output.forced[points].tolist() == pytest.approx([-0.4951, -0.073, 0.6084], abs=1e-3)
    assert output.stderr[points].tolist() == pytest.approx([0.1309, 0.0189, 0.1288], abs=1e-3)
