"""Choose the estimator's prior from what is known of the records before any is read."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from xforced.errors import InputError
from xforced.fields import Grid
from xforced.fields.values.quantity import SURFACE_TEMPERATURE
from xforced.methods.classical.global_mean import GlobalMean
from xforced.methods.driven.estimator import Driven
from xforced.methods.driven.prior import load_prior, shipped_pattern
from xforced.methods.neural.detail import Scales
from xforced.methods.neural.domain import MAX_CELL_DEGREES, OTHERWISE, suits_network
from xforced.methods.protocol import Estimate, Estimator, Setting
from xforced.networks import registry
lazy from xforced.methods.neural import paper_estimator
lazy from xforced.methods.neural.network_prior import NetworkPrior


def with_best_prior(setting: Setting) -> Estimator:
    """The network's where it applies, and otherwise a pattern."""
    if setting.model is not None:
        has_network = registry.header(setting.model)["architecture"] != "pattern"
    else:
        is_temperature = setting.quantity.name == SURFACE_TEMPERATURE
        has_network = is_temperature and suits_network(setting.grid) and "driver" not in setting.given
    return _with_network(setting) if has_network else with_pattern(setting)


def with_pattern(setting: Setting) -> Driven:
    """The user's pattern, or else the shipped one for the quantity if there is one."""
    pattern, attrs = setting.model or shipped_pattern(setting.grid, setting.quantity), {"method": "driven"}
    if pattern is not None:
        header = registry.header(pattern)
        if header["architecture"] != "pattern":
            raise InputError(
                f"The model {header['name']!r} is a network. Use it with method='unet', and no driver."
            )
        attrs |= {"model_name": header["name"], "model_sha256": pattern.sha256}
        expected = f"the pattern {header['name']}"
    else:
        expected = "a typical warming" if setting.quantity.name == SURFACE_TEMPERATURE else "no pattern"
    timing = "the driver's warming" if "driver" in setting.given else "the forcing of its dates"
    load_prior(pattern, setting.grid, setting.quantity)  # refuses now, not inside a dask task
    attrs["prior"] = f"{expected}, following {timing}"
    # The models' series describe the globe. A series with no place may be its mean.
    may_be_global = suits_network(setting.grid) or not np.isfinite(setting.grid.lat).any()
    is_kriged = (
        may_be_global and setting.quantity.name == SURFACE_TEMPERATURE and "driver" not in setting.given
    )
    return Driven(setting.years, setting.grid, setting.quantity, pattern, attrs, is_kriged=is_kriged)


def _with_network(setting: Setting) -> Estimator:
    """Bind a network to a grid and years, or refuse what it was not trained for."""
    years, grid, quantity = setting.years, setting.grid, setting.quantity
    reference = registry.resolve(setting.model)
    loaded = registry.load(reference)
    factor = loaded.input_factor(quantity)
    if "driver" in setting.given:
        raise InputError(f"The model {loaded.name!r} takes no driver. Leave one of them out.")
    if not suits_network(grid):
        raise InputError(
            f"The network needs the globe in cells of {MAX_CELL_DEGREES}° or less, but this grid is "
            f"regional or coarser: its {grid.size:,} cells cover {grid.coverage:.0%} of it. {OTHERWISE}"
        )
    scales = Scales.between(grid, Grid.regular(loaded.network.degrees))
    device, prior = str(registry.require_device(setting.device)), f"the network {loaded.name}"
    if loaded.architecture == "paper":
        window, down = paper_estimator.reading(loaded, years, grid, scales)
        attrs = loaded.attrs | {"prior": prior}
        return paper_estimator.Paper(years, window, down, scales.up, factor, reference, device, attrs)
    if setting.model is None:
        prior += ", or the models' pattern for a record whose data lie in one region"
    network = NetworkPrior(years, scales, factor, reference, device, is_required=setting.model is not None)
    # The models' series describe the shipped networks' experiments, and perhaps not a user's.
    is_kriged = reference.sha256 in registry.shipped().values()
    attrs = loaded.attrs | {"prior": prior}
    estimator = Driven(years, grid, quantity, shipped_pattern(grid, quantity), attrs, network, is_kriged)
    share = loaded.regression_share
    return Blend(estimator, GlobalMean(years, grid.area, quantity), share) if share else estimator


@dataclass(frozen=True, eq=False)
class Blend:
    """Steadies a network that was trained on little data. Both read one record, so they err together."""

    network: Estimator
    regression: Estimator
    share: float

    @property
    def attrs(self) -> Mapping[str, str]:
        return {**self.network.attrs, "model_regression_share": str(self.share)}

    def __call__(self, records: np.ndarray, **_: np.ndarray) -> Estimate:
        parts = zip(self.network(records), self.regression(records), strict=True)
        return Estimate(*((1 - self.share) * learned + self.share * plain for learned, plain in parts))
