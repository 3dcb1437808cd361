"""Estimators of the forced response: plain arrays in and out, behind one protocol."""

from typing import Any

from xforced.errors import InputError
from xforced.methods import priors
from xforced.methods.classical.global_mean import GlobalMean
from xforced.methods.classical.lfca import LFCA
from xforced.methods.classical.lim import LIM
from xforced.methods.classical.per_cell import Linear, Lowpass, Polynomial
from xforced.methods.classical.scaled_ensemble import ScaledEnsemble
from xforced.methods.classical.sn_patterns import SignalToNoisePatterns
from xforced.methods.pooling import OnMean
from xforced.methods.protocol import Estimate, Estimator, Method, Setting
from xforced.networks import registry

__all__ = [
    "METHODS",
    "Estimate",
    "Estimator",
    "Setting",
    "build",
    "check_options",
    "options_of",
    "pinned_model",
]

METHODS = {
    "unet": Method(priors.with_best_prior, takes=frozenset({"model", "device", "driver"})),
    "driven": Method(priors.with_pattern, takes=frozenset({"model", "driver"})),
    "linear": Method(Linear.bind),
    "polynomial": Method(Polynomial.bind, takes=frozenset({"degree"})),
    "lowpass": Method(Lowpass.bind, takes=frozenset({"cutoff"})),
    "global_mean": Method(GlobalMean.bind),
    "lfca": Method(LFCA.bind, takes=frozenset({"cutoff", "truncation", "modes"})),
    "lim": Method(LIM.bind),
    "sn_patterns": Method(SignalToNoisePatterns.bind, pools=True),
    "scaled_ensemble": Method(ScaledEnsemble.bind, needs=frozenset({"reference"})),
}

_PURPOSES = {
    "model": "It names pretrained weights.",
    "device": "It says where the network runs.",
    "driver": "It is the temperature whose forced change the field follows.",
    "reference": "It is the ensemble, or its mean, to scale. To move the baseline, use reference_period=.",
}


def options_of(name: str) -> frozenset[str]:
    """The options of `decompose` that are a method's own."""
    if name not in METHODS:
        raise InputError(f"Unknown method {name!r}. Choose one of: {', '.join(METHODS)}.")
    return METHODS[name].needs | METHODS[name].takes


def check_options(name: str, **options: object) -> frozenset[str]:
    """Refuse an unknown method, and options that it needs and lacks or would ignore. Return those given."""
    given = frozenset(key for key, value in options.items() if value is not None)
    for option in sorted(given - options_of(name)):
        if not (users := " or ".join(repr(other) for other in METHODS if option in options_of(other))):
            raise InputError(f"decompose has no option {option!r}.")
        raise InputError(
            f"{option}= applies to method={users}, not {name!r}. {_PURPOSES.get(option, '')}".strip()
        )
    for option in sorted(METHODS[name].needs - given):
        raise InputError(f"method={name!r} needs {option}=. {_PURPOSES[option]}")
    return given


def pinned_model(model: Any) -> Any:
    """A small, picklable reference to one exact model, fetched now so that workers need not race for it."""
    if model is None:
        return None

    return registry.resolve(model)


def build(name: str, setting: Setting) -> Estimator:
    """Bind a method. With "member_dim" among the options given, the records of a call are one ensemble."""
    method = METHODS[name]
    estimator = method.build(setting)
    return OnMean(estimator) if "member_dim" in setting.given and not method.pools else estimator
