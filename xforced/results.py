"""What a saved decomposition holds, for the code that writes one and the code that reads one."""

import json
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from xforced.errors import InputError

FORMAT_ATTR = "xforced_format"
FORMAT_VERSION = 1
SHAPE_ATTR = "error_shape"
SEASON_ATTR = "season"
ANALYSIS_ATTR = "analysis"
SEALED_ATTR = "stderr_sealed"
"""1 if `xforced.uncertainty.seal` can tell whether arithmetic has changed the standard errors."""
POOLED_ATTR = "pooled_dim"
"""Names the dimension of members that share one forced response."""


class Split(NamedTuple):
    """The variables of a result, each shaped like the anomalies."""

    forced_response: np.ndarray
    internal_variability: np.ndarray
    forced_stderr: np.ndarray


class Shape(NamedTuple):
    """How errors are correlated. `recipes/calibrate_uncertainty.py` fits these, for the default network."""

    own_share: float = 0.8  # of the variance, along the forced response's own leading series
    decay: float = 0.58  # the rest lies along cosines, whose variance falls as this power of frequency
    memory: float = 1.46  # years over which internal variability is smoothed to give the maps
    unison: float = 11.0  # the odds of one sign everywhere, over those of the internal variability

    @classmethod
    def checked(cls, values: Mapping[str, float]) -> Shape:
        shape = cls(**values)
        if not (0 <= shape.own_share < 1 and 0 <= shape.decay < 10 and min(shape[2:]) > 0):
            raise ValueError(f"{shape} is out of range")
        return shape

    @classmethod
    def of(cls, attrs: Mapping[Any, Any]) -> Shape:
        """The one that a result or an estimator records, or else the default."""
        try:
            return cls.checked(json.loads(attrs.get(SHAPE_ATTR, "{}")))
        except (TypeError, ValueError) as error:
            raise InputError(f"The attribute {SHAPE_ATTR} is damaged: {error}. Decompose again.") from None


CALIBRATED = Shape()
