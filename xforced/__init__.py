"""Separate the forced climate response from internal variability.

Importing the package registers the `.forced` accessor on DataArray and Dataset.
"""

lazy from importlib.metadata import version

from xforced import accessor
from xforced.errors import InputError
lazy from xforced import (
    analysis,
    archive,
    consistency,
    counterfactual,
    decomposition,
    fields,
    methods,
    plot,
    skill,
    train,
    tutorial,
    uncertainty,
)
lazy from xforced.fields.regions import Box

__all__ = [
    "Box",
    "InputError",
    "accessor",
    "analysis",
    "archive",
    "consistency",
    "counterfactual",
    "decomposition",
    "fields",
    "methods",
    "plot",
    "skill",
    "train",
    "tutorial",
    "uncertainty",
]


def __getattr__(name: str) -> str:
    if name == "__version__":
        return version("xforced")
    raise AttributeError(f"module 'xforced' has no attribute {name!r}")
