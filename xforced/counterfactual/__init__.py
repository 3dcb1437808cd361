"""A record as it would have been without the human change since a baseline."""

from xforced.counterfactual.pipeline import counterfactual

__all__ = ["counterfactual"]
