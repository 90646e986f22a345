"""The grouping stage: from voxels and frames to objects, their parts, and where the photos show them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Protocol

import numpy as np

from openvoxel.capture.frames import Frame
from openvoxel.errors import CaptureError
from openvoxel.grouping.best_views import best_observations, truncated_ids
from openvoxel.grouping.projection import Keyframe, Prior
from openvoxel.progress import Progress
from openvoxel.raster.rasterizer import Rasterizer
from openvoxel.scenemap.groups import Groups
from openvoxel.scenemap.observations import Observations
from openvoxel.segmentation.masks import Masks
from openvoxel.settings import MAX_CAPTION_VIEWS


class Grouper(Protocol):
    def group(self, rasterizer: Rasterizer, frames: Sequence[Frame]) -> tuple[Groups, list[Keyframe]]:
        """The groups, each of which shows in a keyframe, and the frames that were segmented."""
        ...

    def group_keyframes(
        self, rasterizer: Rasterizer, chosen: Sequence[Frame], prior: Prior | None = None
    ) -> tuple[Groups, list[Keyframe]]:
        """As :meth:`group`, but it segments exactly the ``chosen`` frames, and may use a ``prior``."""
        ...


def group(
    grouper: Grouper, rasterizer: Rasterizer, frames: Sequence[Frame], progress: Progress
) -> tuple[Groups, Observations, dict[str, Masks]]:
    """Runs the grouping stage.

    Args:
        grouper: the method, which is view consensus or the OpenVoxel paper's.
        rasterizer: renders the scene's voxels.
        frames: the frames that may be segmented. None is held out.

    Returns:
        The objects and parts on the voxels, for each id its best observations in the photos, and the
        keyframes' masks, which an update uses again.

    Raises:
        CaptureError: if no object is found.
    """
    groups, keyframes = grouper.group(rasterizer, frames)
    if not groups.count:
        raise CaptureError(
            "the segmenter found nothing on the voxels.", "Check that the photos show the scene."
        )
    found = f"{groups.count} objects and {len(groups.parents)} parts"
    progress.note(f"Found {found} in {len(keyframes)} of {len(frames)} views.")
    observations = best_observations(keyframes, groups.finest_ids, groups.families, MAX_CAPTION_VIEWS)
    groups = replace(groups, partial=truncated_ids(rasterizer.model, keyframes, groups))
    return groups, observations, masks_on_voxels(keyframes)


def masks_on_voxels(keyframes: Sequence[Keyframe]) -> dict[str, Masks]:
    """By frame, the masks without the pixels that show no voxel, or something that has changed since."""
    return {own.frame.name: own.masks.within(own.voxels >= 0) for own in keyframes}


def numbers_by_size(ids: np.ndarray, keyframes: Sequence[Keyframe], min_area: float) -> np.ndarray:
    """A new number for each id, from 1 for the largest. It is 0 if the id fills ``min_area`` of no view."""
    sizes, shown = np.bincount(ids), np.zeros(ids.max() + 1, bool)
    for keyframe in keyframes:
        pixels = np.bincount(keyframe.project(ids, 0).ravel(), minlength=len(sizes))
        shown |= pixels > int(min_area * keyframe.voxels.size)
    shown[0] = False
    numbers, present = np.zeros(len(sizes), np.int32), np.flatnonzero(shown)
    numbers[present[np.argsort(-sizes[present], kind="stable")]] = np.arange(1, len(present) + 1)
    return numbers
