"""Train a model on your own ensembles."""

lazy from xforced.train.ensembles import Ensemble
lazy from xforced.train.fitting import fit

__all__ = ["Ensemble", "fit"]
