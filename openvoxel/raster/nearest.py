"""Each voxel's nearest voxels, on the device that holds them."""

from __future__ import annotations

import numpy as np
import torch
from scipy.spatial import KDTree
from torch import Tensor

from openvoxel.geometry.points import nearest
from openvoxel.raster.compiled import Launch
from openvoxel.raster.cuda import CudaLaunch
from openvoxel.raster.jobs import NEIGHBOURS, NeighbourJob
from openvoxel.voxels.model import VoxelModel
from openvoxel.voxels.octree import MAX_LEVEL, child_table, lowest_corners

VOXELS_AT_ONCE = 1 << 18


def nearest_voxels(model: VoxelModel) -> Tensor:
    """[N, k] int32 rows, nearest first, itself among them. Devices may break ties differently."""
    if model.paths.device.type != "cpu":
        return nearest_by_kernel(model, CudaLaunch(model.paths.device))
    centers = model.centers().numpy()
    tree = KDTree(centers, balanced_tree=False)
    parts = np.array_split(centers, -(-len(centers) // VOXELS_AT_ONCE))
    return torch.from_numpy(np.concatenate([nearest(tree, part, NEIGHBOURS)[1] for part in parts]))


def nearest_by_kernel(model: VoxelModel, launch: Launch) -> Tensor:
    children = child_table(model.paths, model.levels)
    centres = (2 * lowest_corners(model.paths) + (1 << MAX_LEVEL - model.levels.long())[:, None]).int()
    rows = centres.new_empty(len(model), NEIGHBOURS)
    launch("neighbours", NeighbourJob(children.data_ptr(), centres.data_ptr(), rows.data_ptr(), len(model)))
    return rows[:, : len(model)]
