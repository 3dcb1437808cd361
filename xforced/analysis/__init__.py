"""Questions to ask of a decomposition. Answers are area-weighted, have intervals, and are lazy under dask."""

from xforced.analysis.attribution import attribute
from xforced.analysis.changes import change
from xforced.analysis.comparison import compare
from xforced.analysis.contrasts import contrast, difference
from xforced.analysis.emergence import signal_to_noise, time_of_emergence, variance_share
from xforced.analysis.indices import index
from xforced.analysis.means import regional_mean
from xforced.analysis.trends import trend

__all__ = [
    "attribute",
    "change",
    "compare",
    "contrast",
    "difference",
    "index",
    "regional_mean",
    "signal_to_noise",
    "time_of_emergence",
    "trend",
    "variance_share",
]
