"""What a saved decomposition holds, for the code that writes one and the code that reads one."""

from typing import NamedTuple

import numpy as np

FORMAT_ATTR = "xforced_format"
FORMAT_VERSION = 2
"""Format 1 lacks the coordinate `original_sizes`."""
SEASON_ATTR = "season"
ANALYSIS_ATTR = "analysis"
POOLED_ATTR = "pooled_dim"
"""Names the dimension of members that share one forced response."""


class Split(NamedTuple):
    """The variables of a result, each shaped like the anomalies."""

    forced_response: np.ndarray
    internal_variability: np.ndarray
    forced_stderr: np.ndarray
