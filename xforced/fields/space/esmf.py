"""Weights for curvilinear and unstructured grids, from ESMF.

Every such grid goes to ESMF as a mesh of triangles, so halos, folds and poles need no cases of their own.
That takes xESMF's backend: its public `Regridder` offers only nearest neighbours from an unstructured grid.
"""

import threading
from typing import Any

import numpy as np
from scipy import sparse

from xforced.errors import InputError
from xforced.fields.space import sphere
from xforced.fields.space.grid import Grid

_LOCK = threading.Lock()  # ESMF is not thread-safe


def find_backend(source: Grid, target: Grid) -> Any:
    """xESMF's bindings, which these grids need."""
    try:
        from xesmf import backend
    except ImportError:
        raise InputError(
            f"{target if source.rectilinear else source} is curvilinear or unstructured, which needs xESMF. "
            "Install it with: conda install -c conda-forge esmpy && pip install xesmf"
        ) from None
    return backend


def linear(backend: Any, source: Grid, target: Grid) -> sparse.csr_array:
    points = sphere.unit_vectors(source.y, source.x)
    cells = sphere.distinct_cells(points)
    points = points.reshape(-1, 3)[cells]
    used, faces = np.unique(sphere.triangles(points), return_inverse=True)
    placed = np.flatnonzero(np.isfinite(target.lat))
    esmf = backend.ESMF
    with _LOCK:
        old = esmf.Field(_mesh(backend, points[used], faces), meshloc=esmf.MeshLoc.NODE)
        new = esmf.Field(backend.LocStream.from_xarray(target.lon[placed], target.lat[placed]))
        values, rows, columns = _solve(esmf, old, new, esmf.RegridMethod.BILINEAR)
    # Rounding leaves tiny weights on the far corners, which would count as coverage.
    values = np.where(values > 1e-7, values, 0)
    return sparse.csr_array((values, (placed[rows], cells[used[columns]])), shape=(target.size, source.size))


def conservative(backend: Any, source: Grid, target: Grid) -> sparse.csr_array:
    old_corners, old_cells, _ = _cut(source, source.area > 0)
    new_corners, new_cells, new_shares = _cut(target, np.isfinite(target.lat))
    esmf = backend.ESMF
    with _LOCK:
        old, new = (
            esmf.Field(_mesh(backend, c.reshape(-1, 3), np.arange(c.size // 3)), meshloc=esmf.MeshLoc.ELEMENT)
            for c in (old_corners, new_corners)
        )
        values, rows, columns = _solve(esmf, old, new, esmf.RegridMethod.CONSERVE)
    entries = (values * new_shares[rows], (new_cells[rows], old_cells[columns]))
    return sparse.csr_array(entries, shape=(target.size, source.size))


def _cut(grid: Grid, wanted: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The wanted cells as anticlockwise triangles (n, 3, 3), the cell of each, and its share of that cell."""
    corners = _box_corners(grid) if grid.corners is None else grid.corners
    count = corners.shape[1] - 2
    fans = corners[:, [[0, i + 1, i + 2] for i in range(count)]].reshape(-1, 3, 3)
    cells, signed = np.repeat(np.arange(grid.size), count), sphere.signed_areas(fans)
    keep = wanted[cells] & (np.abs(signed) > 1e-13)
    fans = np.where(signed[:, None, None] < 0, fans[:, ::-1], fans)
    cells, area = cells[keep], np.abs(signed[keep])
    return fans[keep], cells, area / np.bincount(cells, area)[cells]


def _box_corners(grid: Grid) -> np.ndarray:
    rows, columns = grid.axes
    i, j = rows.locate(grid.y), columns.locate(grid.x)
    lat = np.stack([rows.lower, rows.lower, rows.upper, rows.upper], axis=1)[i]
    lon = np.stack([columns.lower, columns.upper, columns.upper, columns.lower], axis=1)[j]
    return sphere.unit_vectors(*np.broadcast_arrays(lat[:, None], lon)).reshape(-1, 4, 3)


def _mesh(backend: Any, nodes: np.ndarray, faces: np.ndarray) -> Any:
    x, y, z = nodes.T
    degrees = np.degrees([np.arctan2(y, x), np.arctan2(z, np.hypot(x, y))]).T
    count = faces.size // 3
    mesh = backend.Mesh(2, 2, coord_sys=backend.ESMF.CoordSys.SPH_DEG)
    mesh.add_nodes(len(nodes), np.arange(len(nodes)) + 1, degrees.ravel(), np.zeros(len(nodes)))
    mesh.add_elements(count, np.arange(count) + 1, np.full(count, 3), faces.ravel())
    return mesh


def _solve(esmf: Any, old: Any, new: Any, method: Any) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The weights from one ESMF field to another, with their rows and columns. Frees both fields."""
    solver = esmf.Regrid(
        old,
        new,
        regrid_method=method,
        unmapped_action=esmf.UnmappedAction.IGNORE,
        ignore_degenerate=True,
        factors=True,
    )
    found = solver.get_weights_dict(deep_copy=True)
    for handle in (solver, old, new, old.grid, new.grid):
        handle.destroy()
    return found["weights"], found["row_dst"] - 1, found["col_src"] - 1
