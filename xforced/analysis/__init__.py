"""Questions to ask of a decomposition. Answers are area-weighted, have intervals, and are lazy under dask."""

from xforced.analysis.attribution import attribute
from xforced.analysis.comparison import compare
from xforced.analysis.derived import difference
from xforced.analysis.emergence import signal_to_noise, time_of_emergence, variance_share
from xforced.analysis.indices import index
from xforced.analysis.means import contrast, regional_mean
from xforced.analysis.outlooks import outlook, warming_level
from xforced.analysis.trends import change, trend

__all__ = [
    "attribute",
    "change",
    "compare",
    "contrast",
    "difference",
    "index",
    "outlook",
    "regional_mean",
    "signal_to_noise",
    "time_of_emergence",
    "trend",
    "variance_share",
    "warming_level",
]
