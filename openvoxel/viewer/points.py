"""The voxels as points, which the browser draws itself while the camera moves."""

from __future__ import annotations

import numpy as np

from openvoxel.export.selection import MIN_OPACITY
from openvoxel.voxels.model import VoxelModel
from openvoxel.voxels.octree import MAX_LEVEL

# One point, as points.js reads it.
POINT = np.dtype(
    [
        ("position", "<f4", 3),  # from the scene's middle, in its radius
        ("size", "<f2"),  # in its radius
        ("id", "<u2"),  # of its smallest part, or else its object
        ("colour", "u1", 4),
        ("inward", "i1", 4),  # the direction of its wall, times 127; zeros if it is of none
    ]
)


def thinned(model: VoxelModel, limit: int) -> tuple[np.ndarray, np.ndarray]:
    """The [P] rows of at most ``limit`` solid voxels, and their [P] sizes in the world.

    Past the limit, one voxel stands for all those in a larger cell, and has that cell's size.
    """
    opacities = model.opacities().cpu().numpy()
    rows = np.flatnonzero(opacities >= min(MIN_OPACITY, opacities.max()))
    paths, levels = model.paths.cpu().numpy(), model.levels.cpu().numpy()
    finest = int(levels[rows].max())
    while len(rows) > limit and finest > 1:
        finest -= 1
        rows = rows[np.unique(paths[rows] >> 3 * (MAX_LEVEL - finest), return_index=True)[1]]
    root_size = model.space.extent * model.space.world_from_scene.scale
    return rows, root_size * 0.5 ** levels[rows].clip(max=finest)
