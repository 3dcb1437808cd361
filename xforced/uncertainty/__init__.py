"""The error model of a decomposition, and draws from it."""

from xforced.uncertainty.model import rebase_stderr
from xforced.uncertainty.sampling import change_stderr, draws, regional_errors, synthetic_ensemble

__all__ = ["change_stderr", "draws", "rebase_stderr", "regional_errors", "synthetic_ensemble"]
