"""Geometry of curvilinear and unstructured grids, on the unit sphere."""

import numpy as np
lazy from scipy.spatial import ConvexHull, KDTree

_OUTSIZE, _NEIGHBOURS = 3.0, 9  # arbitrary
_FEWEST_IN_A_MESH = 100  # arbitrary


def unit_vectors(lat: np.ndarray, lon: np.ndarray) -> np.ndarray:
    """Points given in degrees, as (..., 3)."""
    phi, lam = np.radians(lat), np.radians(lon)
    return np.stack([np.cos(phi) * np.cos(lam), np.cos(phi) * np.sin(lam), np.sin(phi)], axis=-1)


def distinct_cells(points: np.ndarray) -> np.ndarray:
    """Flat indices of the cells that have a position, with each halo cell left out for its original."""
    shape = points.shape[:-1]
    # Models often leave the halo unfilled, so of two copies keep the one further from the array's edge.
    depth = sum(np.minimum(i, n - 1 - i).clip(max=3) for i, n in zip(np.indices(shape), shape, strict=True))
    flat = points.reshape(-1, 3)
    order = np.argsort(-np.ravel(depth), kind="stable")
    order = order[np.isfinite(flat[order]).all(axis=1)]
    keys = np.round((flat[order] + 1) * 5e5).astype(np.int64) @ (1 << np.array([0, 20, 40]))
    return np.sort(order[np.unique(keys, return_index=True)[1]])


def is_lattice(points: np.ndarray) -> bool:
    """Whether points (n, 3) are spaced as a model's cells are, and not scattered or strung along a line.

    A cell's two nearest neighbours are about equally far, where random points have a ratio of 0.71. Along
    a line the sixth is three times as far as the second.
    """
    points = points[np.isfinite(points).all(axis=1)]
    if len(points) < _FEWEST_IN_A_MESH:
        return False
    tree = KDTree(points, balanced_tree=False)
    first, second, sixth = tree.query(points[:: 1 + len(points) // 1000], k=[2, 3, 7])[0].T + 1e-12
    return bool(np.median(first / second) > 0.85 and np.median(sixth / second) < 2.5)


def signed_areas(corners: np.ndarray) -> np.ndarray:
    """Areas of polygons (..., corner, 3), positive if their corners run anticlockwise."""
    a, b, c = corners[..., :1, :], corners[..., 1:-1, :], corners[..., 2:, :]
    volume = np.vecdot(a, np.cross(b - a, c - a))
    return 2 * np.arctan2(volume, 1 + np.vecdot(a, b) + np.vecdot(b, c) + np.vecdot(c, a)).sum(axis=-1)


def triangles(points: np.ndarray) -> np.ndarray:
    """The Delaunay triangles of distinct points (n, 3), anticlockwise, less those that span holes."""
    hull = ConvexHull(points)
    faces = hull.simplices[hull.equations[:, 3] < -0.5]  # the rest close a regional grid from behind
    longest = np.linalg.norm(points[faces] - points[np.roll(faces, 1, axis=1)], axis=-1).max(axis=1)
    spacing = KDTree(points).query(points, k=[min(7, len(points))])[0][:, 0]
    faces = faces[longest < 2 * np.maximum(spacing[faces].max(axis=1), np.median(longest))]
    return np.where(signed_areas(points[faces])[:, None] < 0, faces[:, ::-1], faces)


def cell_areas(points: np.ndarray, corners: np.ndarray | None) -> np.ndarray:
    """Flat areas in steradians, zero for halo cells. Without corners they come from the centres' spacing."""
    flat, keep = points.reshape(-1, 3), distinct_cells(points)
    area = np.zeros(len(flat))
    if corners is not None:
        area[keep] = np.abs(signed_areas(corners[keep]))
        if (faulty := keep[(corners[keep] == flat[keep, None]).all(axis=(1, 2))]).size:
            area[faulty] = cell_areas(points, None)[faulty]
    elif points.ndim == 3 and min(points.shape[:2]) > 1:
        along_y, along_x = (_shorter_step(points, axis) for axis in (0, 1))
        area[keep] = np.linalg.norm(np.cross(along_y, along_x), axis=-1).ravel()[keep]
    else:
        faces = keep[triangles(flat[keep])]
        np.add.at(area, faces, signed_areas(flat[faces])[:, None] / 3)
    return np.nan_to_num(area)


def sound_corners(points: np.ndarray, corners: np.ndarray) -> np.ndarray:
    """Corners (cell, corner, 3), shrunk to the centre in cells where some lie far beyond its neighbours."""
    flat = points.reshape(-1, 3)
    radius = np.linalg.norm(corners - flat[:, None], axis=2).max(axis=1)
    placed = np.flatnonzero(np.isfinite(flat).all(axis=1))
    odd = placed[~(radius[placed] <= _OUTSIZE * np.nanmedian(radius))]
    if not odd.size:
        return corners
    # A mesh of varying resolution has large cells too, but their neighbours are as far away.
    reach = KDTree(flat[placed]).query(flat[odd], k=[min(_NEIGHBOURS, len(placed))])[0][:, 0]
    faulty, corners = odd[~(radius[odd] <= _OUTSIZE * reach)], corners.copy()
    corners[faulty] = flat[faulty, None]
    return corners


def _shorter_step(points: np.ndarray, axis: int) -> np.ndarray:
    """The centred difference, or the shorter one-sided one beside a jump in the coordinates."""
    back, ahead = np.diff(points, axis=axis, prepend=np.nan), np.diff(points, axis=axis, append=np.nan)
    behind, before = (np.nan_to_num(np.linalg.norm(v, axis=-1, keepdims=True), nan=9) for v in (back, ahead))
    behind, before = np.where(behind > 0, behind, 9), np.where(before > 0, before, 9)
    return np.where(behind > 3 * before, ahead, np.where(before > 3 * behind, back, (back + ahead) / 2))
