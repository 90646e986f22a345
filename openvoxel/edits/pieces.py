"""A set of voxels as places in the world, so that it can be found among other voxels."""

from __future__ import annotations

import zlib

import numpy as np
from scipy.spatial import KDTree

from openvoxel.edits.corrected_groups import CorrectedGroups
from openvoxel.edits.corrections import Piece
from openvoxel.geometry.box import as_point
from openvoxel.geometry.points import nearest_within
from openvoxel.geometry.transform import moved
from openvoxel.settings import MAX_VOXELS

REACH = 2.5  # in the piece's voxels: no voxel that lies farther from it belongs to it
WHOLE_FROM = 0.85  # the share of an object's area from which a piece takes the rest too
SLIVER_BELOW = (
    0.15  # a sliver is less than this share of its object, and of what the piece takes from another
)


def piece_of(rows: np.ndarray, centers: np.ndarray, sizes: np.ndarray, view: str) -> Piece:
    """The voxels in ``rows``. Those around them are kept too, which makes its border exact."""
    voxel_size = float(np.quantile(sizes[rows], 0.9))
    around = np.setdiff1d(_near(centers[rows], centers, 1.1 * REACH * voxel_size), rows)
    rows_kept = np.concatenate([rows, around])
    origin, step = centers[rows[0]], float(sizes[rows_kept].min() / 2)
    steps = np.diff(np.rint((centers[rows_kept] - origin) / step), axis=0, prepend=0)
    places = zlib.compress(steps.T.astype("<i4").tobytes())
    return Piece(
        view=view, voxels=len(rows), voxel_size=voxel_size, origin=as_point(origin), step=step, places=places
    )


def rows_of(piece: Piece, centers: np.ndarray, motion: np.ndarray | None = None) -> np.ndarray:
    """The voxels that lie nearer to the piece than to its surroundings, once it has made a 4x4 ``motion``.

    Among the voxels that the piece was made from, these are exactly its own.
    """
    places = _places(piece)
    if motion is not None:
        places = moved(places, motion)
    rows = _near(places[: piece.voxels], centers, REACH * piece.voxel_size)
    return rows[KDTree(places, balanced_tree=False).query(centers[rows])[1] < piece.voxels]


def share_at(piece: Piece, points: np.ndarray) -> float:
    """The share of the piece that lies at these points."""
    own = _places(piece)[: piece.voxels]
    return len(_near(points, own, REACH * piece.voxel_size)) / len(own) if len(points) else 0.0


def along_groups(rows: np.ndarray, groups: CorrectedGroups, sizes: np.ndarray) -> np.ndarray:
    """The rows with their border moved to that of the groups, where the two nearly agree.

    They take the rest of each object or part that they nearly cover, which would stay behind as crumbs. And
    they give back the slivers of neighbours, such as the table at the rim of a mug's mask.
    """
    areas = sizes**2
    for ids in (groups.finest_ids, groups.voxel_ids):
        totals = np.bincount(ids, areas)
        taken = np.bincount(ids[rows], areas[rows], len(totals))
        is_whole = taken > WHOLE_FROM * totals
        is_whole[0] = False
        rows = np.union1d(rows, np.flatnonzero(is_whole[ids]))
    is_sliver = (taken < SLIVER_BELOW * np.minimum(totals, taken.max())) & (np.arange(len(totals)) > 0)
    return rows[~is_sliver[groups.voxel_ids[rows]]]


def _places(piece: Piece) -> np.ndarray:
    try:
        content = zlib.decompressobj().decompress(piece.places, 12 * MAX_VOXELS)
    except zlib.error as error:
        raise ValueError("a piece is damaged") from error
    steps = np.frombuffer(content, "<i4").reshape(3, -1).T
    if len(steps) < piece.voxels:
        raise ValueError("a piece lacks voxels")
    return piece.origin + piece.step * steps.cumsum(axis=0)


def _near(points: np.ndarray, centers: np.ndarray, reach: float) -> np.ndarray:
    """The rows of the centres that lie within reach of a point."""
    rows = rows_within(centers, points, reach)
    return rows[nearest_within(centers[rows], points, reach) >= 0]


def rows_within(centers: np.ndarray, points: np.ndarray, margin: float) -> np.ndarray:
    """The rows of the centres in the box around ``points``, with a margin."""
    lows, highs = points.min(axis=0) - margin, points.max(axis=0) + margin
    rows = np.flatnonzero((centers[:, 0] > lows[0]) & (centers[:, 0] < highs[0]))
    for axis in (1, 2):
        places = centers[rows, axis]
        rows = rows[(places > lows[axis]) & (places < highs[axis])]
    return rows
