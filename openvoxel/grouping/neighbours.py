"""Which voxels, and so which groups, lie beside each other."""

from __future__ import annotations

import numpy as np
import torch
from scipy.spatial import KDTree

from openvoxel.voxels.model import VoxelModel

NEIGHBOURS = 16
VOXELS_AT_ONCE = 1 << 18


def nearest_voxels(model: VoxelModel) -> np.ndarray:
    """[N, k] int32 rows of each voxel's nearest voxels, itself among them."""
    centers = model.centers().cpu().numpy()
    tree = KDTree(centers, balanced_tree=False)
    ranks = np.arange(min(NEIGHBOURS, len(centers))) + 1
    parts = np.array_split(centers, -(-len(centers) // VOXELS_AT_ONCE))
    return np.concatenate(
        [tree.query(part, ranks, workers=torch.get_num_threads())[1].astype(np.int32) for part in parts]
    )


def touching(ids: np.ndarray, neighbours: np.ndarray) -> np.ndarray:
    """A symmetric table, by id, of the groups with voxels that are neighbours."""
    table = np.zeros((ids.max() + 1,) * 2, bool)
    for column in neighbours.T:
        table[ids, ids[column]] = True
    return table | table.T
