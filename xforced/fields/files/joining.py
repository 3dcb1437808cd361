"""Join the pieces of one run, after checking that they belong together."""

from collections.abc import Callable, Collection, Hashable, Mapping
from typing import Any

import numpy as np
import xarray as xr

from xforced.errors import InputError
from xforced.fields.axes import field_names, find_bounds, find_time, holds_dates
from xforced.fields.field import read_field
from xforced.fields.files import identity
from xforced.fields.metadata import DRIVING_MODEL, MODEL
from xforced.fields.space.grid import Grid
from xforced.fields.storage import evenly_chunked, load_labels
from xforced.fields.time.dates import GREGORIAN, calendar_of, dates_at
from xforced.fields.time.timeaxis import decoded, read_time, spacing_of
from xforced.fields.values.units import parse_units


def join_pieces(pieces: Mapping[str, xr.Dataset]) -> xr.Dataset:
    """Join open Datasets in order of time. The keys name them in errors, which are as in `open_run`."""
    pieces = {label: with_dates(piece) for label, piece in pieces.items()}
    pieces = _in_one_calendar(pieces)
    first_label, first = next(iter(pieces.items()))
    time, aligned = find_time(first), []
    expected: dict[str, Any] = {}
    branches = _branches(pieces.values())
    for label, piece in pieces.items():
        if (own := find_time(piece)) not in piece.coords:
            raise InputError(f"{label} has no time axis, so it cannot be joined to others. Leave it out.")
        piece = piece if own == time else piece.rename({own: time})
        try:
            for key, value in _describe(piece, time, branches).items():
                if isinstance(value, Grid):
                    expected.setdefault(key, value).require_same(value)
                elif expected.setdefault(key, value) != value:
                    raise InputError(
                        f"They differ in {key}: {expected[key]} and {value}. Open them separately."
                    )
        except InputError as error:
            raise InputError(f"{first_label} and {label} cannot be joined. {error}") from None
        aligned.append(piece)

    if kind := next((type(p[time].values[0]) for p in aligned if p[time].dtype == object), None):
        aligned = [_with_date_type(piece, time, kind) for piece in aligned]
    aligned.sort(key=lambda piece: piece[time].values.min())
    dim = first[time].dims[0]
    timed = set.intersection(*({n for n, v in piece.variables.items() if dim in v.dims} for piece in aligned))
    parts = [piece.drop_vars(set(piece.variables) - timed) for piece in aligned]
    # One piece's bounds may be lazy and another's not, and dask cannot size chunks of dates by itself.
    for part in parts:
        for variable in part.variables.values():
            if variable.chunks and variable.dtype == object:
                variable.data = load_labels(variable)
    joined = xr.concat(parts, dim, data_vars="all", coords="minimal", compat="override", join="override")
    joined = joined.map(lambda v: v.copy(data=evenly_chunked(v.data)) if v.chunks else v, keep_attrs=True)
    fixed = aligned[0].drop_dims([dim])
    run = joined.assign_coords(fixed.coords).assign(fixed.data_vars)
    read_time(run, time)  # names any repeated steps
    return run


def _in_one_calendar(pieces: dict[str, xr.Dataset]) -> dict[str, xr.Dataset]:
    """A month is the same month in any calendar, so monthly pieces that differ take the latest one's."""
    times = {label: find_time(piece) for label, piece in pieces.items()}
    if not all(
        time in pieces[label].coords and holds_dates(pieces[label].variables[time])
        for label, time in times.items()
    ):
        return pieces
    calendars = {calendar_of(pieces[label][time].values) for label, time in times.items()}
    if len(calendars) == 1 or calendars <= set(GREGORIAN):
        return pieces
    axes = {label: read_time(pieces[label], time) for label, time in times.items()}
    if any(axis.step != "month" for axis in axes.values()):
        return pieces
    calendar, moved = max(axes.values(), key=lambda axis: axis.positions.max()).calendar, {}
    for label, axis in axes.items():
        piece, time = pieces[label], times[label]
        middles = xr.Variable(axis.dim, dates_at(axis.slots + 0.5, calendar))
        undated = piece.drop_vars([find_bounds(piece, time)], errors="ignore")
        moved[label] = undated.assign_coords({time: middles})
    return moved


def _branches(pieces: Collection[xr.Dataset]) -> dict[tuple[str, str], str]:
    """For each experiment and member that a piece says it branched from, that piece's own member."""
    members = {(identity.experiment_of(piece.attrs), identity.member_of(piece.attrs)) for piece in pieces}
    branches = {}
    for attrs in (piece.attrs for piece in pieces):
        parent = identity.parent_of(identity.experiment_of(attrs), attrs), identity.parent_member_of(attrs)
        if parent in members:
            branches[parent] = identity.member_of(attrs)
    return branches


def _describe(piece: xr.Dataset, time: Hashable, branches: Mapping[tuple[str, str], str]) -> dict[str, Any]:
    """What the pieces of one run have in common."""
    names = sorted(field_names(piece), key=str)
    grid = read_field(piece, next(iter(names), None), dated=False, gridded=False).grid
    extra = {dim for name in names for dim in piece[name].dims} - {*piece[time].dims, *grid.dims}
    stamps = piece.variables[time]
    calendar = calendar_of(stamps.values) if holds_dates(stamps) else stamps.attrs.get("units")
    step = spacing_of(piece[time])
    attrs, member = piece.attrs, identity.member_of(piece.attrs)
    named = {
        **{key: identity.first_of(attrs, key) for key in MODEL + DRIVING_MODEL},
        "member (variant_label)": branches.get((identity.experiment_of(attrs), member), member),
        "branded_variable": identity.brand_of(attrs),
        "domain": identity.domain_of(attrs),
    }
    return {
        **{key: value for key, value in named.items() if value},
        "variables": names,
        "cell_methods": [identity.extreme_of(piece.variables[name]) or "no extreme" for name in names],
        "units": [parse_units(piece[name].attrs.get("units", ""))[0] for name in names],
        **({"grid": grid} if grid.dims else {}),
        "dimensions": {dim: piece[dim].values.tolist() for dim in extra} | dict.fromkeys(grid.dims, "..."),
        "calendar": "standard" if calendar in GREGORIAN else calendar,
        **({} if step == "other" else {"time step": step}),
    }


def _with_date_type(piece: xr.Dataset, time: Hashable, kind: type) -> xr.Dataset:
    """Numpy, standard and proleptic dates agree after 1582, but one index cannot hold two of them."""
    if type(piece[time].values[0]) is kind:
        return piece
    recast = np.vectorize(lambda date: kind(*date.timetuple()[:6]), otypes=[object])
    return map_dates(
        piece, time, lambda v: recast(v if v.dtype == object else v.astype("M8[s]").astype(object))
    )


def map_dates(ds: xr.Dataset, time: Hashable, convert: Callable[[np.ndarray], np.ndarray]) -> xr.Dataset:
    """Convert a time coordinate and its bounds."""
    old = {name: ds.variables[name] for name in (time, find_bounds(ds, time)) if name is not None}
    return ds.assign({name: (v.dims, convert(load_labels(v)), v.attrs) for name, v in old.items()})


def with_dates(ds: xr.Dataset) -> xr.Dataset:
    """Decode a Dataset's time coordinate and bounds, if they are numbers in CF units."""
    time = find_time(ds)
    if time not in ds.coords:
        return ds
    stamps, edges = decoded(ds, time)
    bounds = find_bounds(ds, time)
    if edges is None and bounds is not None and holds_dates(stamps):  # they could not be read
        ds = ds.drop_vars([bounds])
        stamps.attrs = {key: value for key, value in stamps.attrs.items() if key != "bounds"}
    return ds.assign({time: stamps} | ({} if edges is None else {bounds: edges}))
