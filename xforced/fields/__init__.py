"""All knowledge of CF conventions: axes, time, anomalies, grids, regridding and quantities."""

from xforced.fields.anomalies import anomalies, anomaly, reference_years
from xforced.fields.axes import is_member_dim
from xforced.fields.field import Field, find_member_dim, read_field, read_record
from xforced.fields.files.joining import join_pieces
from xforced.fields.files.runs import open_run
from xforced.fields.metadata import with_history
from xforced.fields.regridding import regrid
from xforced.fields.space.grid import Grid
from xforced.fields.space.weight_matrices import apply_weights, weights
from xforced.fields.time.timeaxis import TimeAxis
from xforced.fields.values.quantity import Quantity, identify_quantity
from xforced.fields.values.units import conversion_factor

__all__ = [
    "Field",
    "Grid",
    "Quantity",
    "TimeAxis",
    "anomalies",
    "anomaly",
    "apply_weights",
    "conversion_factor",
    "find_member_dim",
    "identify_quantity",
    "is_member_dim",
    "join_pieces",
    "open_run",
    "read_field",
    "read_record",
    "reference_years",
    "regrid",
    "weights",
    "with_history",
]
