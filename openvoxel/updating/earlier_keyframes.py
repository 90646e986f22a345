"""Lays the masks of earlier keyframes on the extended voxels, so that they vote with the later ones."""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np

from openvoxel.capture.frames import Frame
from openvoxel.grouping.projection import Keyframe
from openvoxel.raster.rasterizer import Rasterizer
from openvoxel.segmentation.masks import Masks
from openvoxel.updating.options import UpdateOptions

SURVEY_SIZE = 64


def covisible_keyframes(
    segmented: Iterable[tuple[Frame, Masks]],
    before: Rasterizer,
    after: Rasterizer,
    shown: np.ndarray,
    is_new: np.ndarray,
    options: UpdateOptions,
) -> list[Keyframe]:
    """The keyframes that see some of the [N] voxels that later frames have ``shown``.

    A pixel that meets a new voxel, or has another depth now, shows none: its masks are of what was there.
    """
    keyframes = []
    for frame, masks in segmented:
        voxels = after.trace(frame.camera.limited_to(SURVEY_SIZE)).voxels()
        if shown[voxels[voxels >= 0]].any():
            camera = frame.camera.resized(*masks.atoms.shape[::-1])
            hits, earlier = after.trace(camera), before.trace(camera).depth
            voxels = hits.voxels()
            same = ((hits.depth - earlier).abs() < options.in_front * earlier).cpu().numpy() & ~is_new[voxels]
            voxels = np.where(same, voxels, -1)
            keyframes.append(Keyframe(frame, voxels, masks.within(same), votes_only=True))
    return keyframes
