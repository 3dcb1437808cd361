"""The record overrules the prior, whatever the weights: these run on an untrained network too."""

import pytest
import torch

from xforced.networks import registry
from xforced.networks.basis_unet.anomalies import Anomalies
from xforced.networks.basis_unet.conflicts import Conflicts
from xforced.networks.basis_unet.layers import cell_area
from xforced.networks.basis_unet.own_changes import find_changes
from xforced.train.batch import hide, smooth_fields

YEARS = torch.arange(1955, 2020)
LAT, LON = torch.arange(-87.5, 90, 5)[:, None], torch.arange(-177.5, 180, 5)
BASIN = (LAT - 45).abs().lt(15) & (LON + 40).abs().lt(25)
AREA = cell_area(36)


def noise(count, seed, length=65):
    """Smooth in space, and a little red in time."""
    fields = smooth_fields(count * (length + 1), 36, 5, torch.Generator().manual_seed(seed))
    fields = fields.unflatten(0, (count, -1))
    return 0.3 * (fields[:, 1:] + 0.4 * fields[:, :-1])


def centred(series):
    return (series - series.mean())[:, None, None]


def forced(network, records, years=YEARS):
    return network(records, years.expand(len(records), -1)).forced


def share(estimate, truth):
    return ((estimate * truth * AREA).sum((1, 2, 3)) / (truth**2 * AREA).sum()).tolist()


@pytest.fixture(scope="module")
def network():
    return registry.load().network


@pytest.mark.parametrize("seed", range(3))
def test_variability_alone_holds_no_change(seed):
    records = hide(noise(4, seed), torch.Generator().manual_seed(seed))
    assert find_changes(Anomalies.of(records.flatten(2)), Conflicts(8)) is None


@pytest.mark.parametrize("size", [3, -8])
@pytest.mark.parametrize("course", [(YEARS > 1990).float(), torch.linspace(0, 1.5, 65)], ids=["step", "ramp"])
def test_a_change_over_one_basin_comes_back(network, size, course):
    change = size * centred(course) * BASIN
    estimate = forced(network, noise(2, 0) + change)
    assert share(estimate, change) == pytest.approx([1, 1], abs=0.1)
    assert estimate[..., LAT[:, 0] < 0, :].std() < 0.05


def test_a_step_stays_a_step(network):
    estimate = forced(network, noise(1, 1) + 5 * centred((YEARS > 1990).float()) * BASIN)
    series = estimate[0][:, BASIN].mean(1)
    assert series.diff().argmax() == 35 and series.diff().max() > 4


def test_a_record_with_a_change_leaves_its_batch_alone(network):
    records = noise(2, 2) + centred(torch.linspace(0, 1, 65))
    records[0] += 6 * centred((YEARS > 1990).float()) * BASIN
    torch.testing.assert_close(forced(network, records)[1:], forced(network, records[1:]), atol=1e-4, rtol=0)


def test_a_region_that_cools_in_a_warming_world_is_believed(network):
    warming = centred(torch.linspace(0, 1, 65) ** 2)
    record, departure = noise(4, 3) + warming, -1.2 * warming * (LAT.abs().lt(15) & (LON + 120).abs().lt(45))
    recovered = share(forced(network, record + departure) - forced(network, record), departure)
    assert min(recovered) > 0.7


def test_a_field_less_its_global_mean_keeps_its_pattern(network):
    pattern = network.map_head.leading_prior[0].view(36, 72)
    truth = centred(torch.linspace(0, 1.2, 65) ** 2) * (pattern - (pattern * AREA).sum())
    records = noise(2, 4) + truth
    estimate = forced(network, records - (records * AREA).sum((2, 3), keepdim=True))
    assert share(estimate, truth) == pytest.approx([1, 1], abs=0.15)
    assert (estimate * AREA).sum((2, 3)).abs().max() < 1e-4


@pytest.mark.parametrize(("depth", "low", "high"), [(0.15, 0, 0.02), (1.5, 0.5, 1.6)])
def test_only_a_deep_dip_in_a_scenario_is_an_eruption(network, depth, low, high):
    years = YEARS + 75
    dip = -depth * (years >= 2060) * (-(years - 2060) / 3).exp()
    records = noise(1, 5) + centred(torch.linspace(0, 2, 65) + dip)
    series = (forced(network, records, years) * AREA).sum((2, 3))[0]
    assert low <= -series.diff().min().clamp_max(0) <= high
