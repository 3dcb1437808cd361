"""Test whether runs are consistent with a trusted ensemble, and find where they differ."""

from xforced.consistency.inputs.gathering import summarise
from xforced.consistency.procedure import consistency_test
from xforced.consistency.report import describe

__all__ = ["consistency_test", "describe", "summarise"]
