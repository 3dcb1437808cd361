"""Forced series from a driving temperature or from the dates, and maps from the record itself."""

from xforced.methods.driven.estimator import build

__all__ = ["build"]
