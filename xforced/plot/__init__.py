"""Figures of decompositions and of their skill. Each returns a matplotlib Figure to change, show or save."""

from xforced.plot.answers import analysis
from xforced.plot.maps import draw_map, map_axes
from xforced.plot.overview import summary
from xforced.plot.panels import change_maps, error_maps, snapshot
from xforced.plot.series import ensemble_size, regional_series

__all__ = [
    "analysis",
    "change_maps",
    "draw_map",
    "ensemble_size",
    "error_maps",
    "map_axes",
    "regional_series",
    "snapshot",
    "summary",
]
