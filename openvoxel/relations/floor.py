"""The floor's frame."""

from __future__ import annotations

import numpy as np

from openvoxel.geometry.transform import upright_from_world
from openvoxel.voxels.model import VoxelModel


def floor_from_world(
    model: VoxelModel, on_floor: np.ndarray, up: np.ndarray, metres_per_unit: float | None
) -> np.ndarray | None:
    """[4, 4] with z up from the voxels where ``on_floor`` [N] is true, in metres if the scale is known."""
    if not on_floor.any():
        return None
    # A surface has a layer of voxels behind it, so it runs through the upper ones.
    heights = model.world_centers()[on_floor] @ up + model.world_sizes()[on_floor] / 2
    transform = np.eye(4)
    transform[:3, :3], transform[2, 3] = upright_from_world(up), -np.median(heights)
    transform[:3] *= metres_per_unit or 1
    return transform
