"""Test whether runs are consistent with a trusted ensemble, and find where they differ."""

lazy from xforced.consistency.comparison import summarise
lazy from xforced.consistency.procedure import consistency_test
lazy from xforced.consistency.report import describe

__all__ = ["consistency_test", "describe", "summarise"]
