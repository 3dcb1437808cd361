"""The default method: the network where it applies, and otherwise method="driven"."""

from xforced.fields.values.quantity import SURFACE_TEMPERATURE
from xforced.methods import driven
from xforced.methods.neural.domain import suits_network
from xforced.methods.protocol import Estimator, Setting
lazy from xforced.methods.neural import unet_estimator
lazy from xforced.networks import registry


def build(setting: Setting) -> Estimator:
    if setting.model is not None:
        is_driven = "driver" in registry.load(setting.model).inputs
    else:
        is_temperature = setting.quantity.name == SURFACE_TEMPERATURE
        is_driven = "driver" in setting.given or not (is_temperature and suits_network(setting.grid))
    if is_driven:
        return driven.build(setting)

    return unet_estimator.build(setting)
