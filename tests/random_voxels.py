"""Random octrees of mixed levels, for comparing back ends."""

from __future__ import annotations

import numpy as np
import torch

from openvoxel.geometry.camera import Camera
from openvoxel.voxels.model import VoxelModel, VoxelSpace
from openvoxel.voxels.octree import CORNER_OFFSETS, grid_points, paths_from_cells


def random_model(seed: int, space: VoxelSpace, *, depth: int = 5, splits: int = 6) -> VoxelModel:
    """At each of ``depth`` levels, ``splits`` cells are divided and half of the others become voxels."""
    random = torch.Generator().manual_seed(seed)
    cells, leaves = CORNER_OFFSETS, []
    for _ in range(depth):
        cells = cells[torch.randperm(len(cells), generator=random)]
        divided, rest = cells[:splits], cells[splits:]
        leaves.append(rest[: (len(rest) + 1) // 2])
        cells = (2 * divided[:, None] + CORNER_OFFSETS).flatten(0, 1)
    levels = torch.cat(
        [torch.full((len(at),), level, dtype=torch.int8) for level, at in enumerate(leaves, 1)]
    )
    order = torch.randperm(len(levels), generator=random)
    paths, levels = paths_from_cells(torch.cat(leaves), levels)[order], levels[order]
    points, rows = grid_points(paths, levels)
    return VoxelModel(
        paths,
        levels,
        rows,
        density=torch.randn(len(points), generator=random) * 5 - 3,
        sh0=torch.randn(len(paths), 3, generator=random),
        shs=torch.randn(len(paths), 15, 3, generator=random) * 0.3,
        space=space,
    )


def random_camera(seed: int, space: VoxelSpace, size: tuple[int, int], *, distance: float) -> Camera:
    """Looks towards the middle of the root cube from ``distance`` times its side; below 0.5 is inside."""
    random = np.random.default_rng(seed)
    away, aside, up = random.normal(size=(3, 3))
    eye = space.center + away / np.linalg.norm(away) * distance * space.extent
    camera = Camera.looking_at(eye, space.center + aside * 0.05 * space.extent, up, size, 0.8 * max(size))
    return space.world_from_scene.camera(camera)
