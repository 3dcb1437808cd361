"""Figures of decompositions and of their analyses. Each returns a matplotlib Figure."""

from xforced.plot.answers import analysis, ensemble_size
from xforced.plot.maps import draw_map, map_axes
from xforced.plot.records import counterfactual, synthetic_ensemble
from xforced.plot.results import change_maps, error_maps, regional_series, snapshot, summary

__all__ = [
    "analysis",
    "change_maps",
    "counterfactual",
    "draw_map",
    "ensemble_size",
    "error_maps",
    "map_axes",
    "regional_series",
    "snapshot",
    "summary",
    "synthetic_ensemble",
]
