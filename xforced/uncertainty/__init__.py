"""Errors of a decomposition beyond single cells: draws of the forced field, regional means and trends."""

from xforced.results import Shape
from xforced.uncertainty.errors import rebase_stderr
from xforced.uncertainty.sampling import change_stderr, draws, regional_errors

__all__ = ["Shape", "change_stderr", "draws", "rebase_stderr", "regional_errors"]
