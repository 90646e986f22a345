"""Finds the surface that later frames newly show: for the first time, or far better than before."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from openvoxel.geometry.camera import Camera
from openvoxel.raster.rasterizer import Rasterizer
from openvoxel.updating.options import UpdateOptions
from openvoxel.voxels.octree import ancestors

SURVEY_SIZE = 128
PATCH_LEVELS = 3


@dataclass(frozen=True, eq=False)
class Novelty:
    shown: np.ndarray  # [N] bool: by the later cameras
    newly_shown: np.ndarray  # [N] bool
    appeared: np.ndarray  # [N] bool: new surface in space that earlier cameras saw to be empty


def novelty(
    before: Rasterizer,
    after: Rasterizer,
    is_new: np.ndarray,
    earlier: Sequence[Camera],
    later: Sequence[Camera],
    options: UpdateOptions,
) -> Novelty:
    """Compares how well the earlier and the later cameras show each patch of the surface.

    Args:
        before: renders the voxels as they were.
        after: renders them with the later frames fused in. The result is about these.
        is_new: [N] whether the later frames added a voxel.
    """
    model = after.model
    patches, patch_of = ancestors(model.paths, model.levels, PATCH_LEVELS).unique(return_inverse=True)
    patch_of = patch_of.cpu().numpy()
    most_pixels, in_front = np.zeros((2, len(patches))), np.zeros(len(patches), bool)
    for row, cameras in enumerate((earlier, later)):
        for camera in cameras:
            hits = after.trace(camera.limited_to(SURVEY_SIZE))
            voxels = hits.voxels()
            shown, pixels = np.unique(patch_of[voxels[voxels >= 0]], return_counts=True)
            most_pixels[row, shown] = np.maximum(most_pixels[row, shown], pixels)
            if row == 0 and (new := (voxels >= 0) & is_new[voxels]).any():
                behind = before.trace(hits.camera).depth > hits.depth * (1 + options.in_front)
                in_front[patch_of[voxels[new & behind.cpu().numpy()]]] = True
    # A patch of a few pixels is counted too roughly to compare.
    better = most_pixels[1] > options.better_view * (most_pixels[0] + 1)
    return Novelty(most_pixels[1][patch_of] > 0, is_new | better[patch_of], is_new & in_front[patch_of])
