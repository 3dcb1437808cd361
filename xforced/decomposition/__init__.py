"""Split a labelled field into its forced response and its internal variability."""

from xforced.decomposition.pipeline import decompose
from xforced.decomposition.reading import MAX_VALUES, MAX_YEARS, describe
from xforced.decomposition.screening import MIN_YEARS
from xforced.results import FORMAT_ATTR, FORMAT_VERSION

__all__ = ["FORMAT_ATTR", "FORMAT_VERSION", "MAX_VALUES", "MAX_YEARS", "MIN_YEARS", "decompose", "describe"]
