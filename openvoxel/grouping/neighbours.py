"""Which voxels, and so which groups, lie beside each other."""

from __future__ import annotations

import numpy as np
from scipy.spatial import KDTree

from openvoxel.geometry.points import connected, nearest
from openvoxel.voxels.model import VoxelModel

NEIGHBOURS = 16
VOXELS_AT_ONCE = 1 << 18
# A piece of a group is a stray if it is small both in itself and beside the group's largest.
STRAY_VOXELS = 200
STRAY_SHARE = 0.1
JOINING_NEIGHBOURS = 12
REFILL_STEPS = 4


def nearest_voxels(model: VoxelModel) -> np.ndarray:
    """[N, k] int32 rows of each voxel's nearest voxels, itself among them."""
    centers = model.centers().cpu().numpy()
    tree = KDTree(centers, balanced_tree=False)
    parts = np.array_split(centers, -(-len(centers) // VOXELS_AT_ONCE))
    return np.concatenate([nearest(tree, part, NEIGHBOURS)[1] for part in parts])


def touching(ids: np.ndarray, neighbours: np.ndarray) -> np.ndarray:
    """A symmetric table, by id, of the groups with voxels that are neighbours."""
    table = np.zeros((ids.max() + 1,) * 2, bool)
    for column in neighbours.T:
        table[ids, ids[column]] = True
    return table | table.T


def connected_pieces(ids: np.ndarray, neighbours: np.ndarray) -> np.ndarray:
    """[N] a number for each stretch of neighbours with one id."""
    near = neighbours[:, :JOINING_NEIGHBOURS]
    return connected(near, ids[near] == ids[:, None])


def without_strays(ids: np.ndarray, neighbours: np.ndarray) -> np.ndarray:
    """Gives small loose pieces to the groups around them.

    They are mostly the rims of things in front, which masks of the background brush in passing.
    """
    pieces = connected_pieces(ids, neighbours)
    sizes = np.bincount(pieces)[pieces]
    largest = np.zeros(ids.max() + 1, sizes.dtype)
    np.maximum.at(largest, ids, sizes)
    strays = np.flatnonzero(sizes < np.minimum(STRAY_SHARE * largest[ids], STRAY_VOXELS))
    ids = ids.copy()
    ids[strays] = 0
    for _ in range(REFILL_STEPS):
        around = ids[neighbours[strays]]
        ids[strays] = around[np.arange(len(strays)), (around > 0).argmax(axis=1)]
        strays = strays[ids[strays] == 0]
    return ids
