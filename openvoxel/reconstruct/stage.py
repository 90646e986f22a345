"""The build stage: chooses between fusing depth and fitting photos."""

from __future__ import annotations

from collections.abc import Sequence

import torch

from openvoxel.capture.views import View, evenly_spaced
from openvoxel.errors import CaptureError
from openvoxel.reconstruct.agreement import check_agreement
from openvoxel.reconstruct.fitting.stage import fit
from openvoxel.reconstruct.fusion import fuse
from openvoxel.settings import Settings
from openvoxel.stages import Checkpoints, Progress
from openvoxel.voxels.model import VoxelModel


def build(
    views: Sequence[View],
    settings: Settings,
    device: torch.device,
    progress: Progress,
    checkpoints: Checkpoints,
) -> VoxelModel:
    with_depth = [view for view in views if view.depth_path is not None]
    if with_depth and settings.build.check_agreement:
        check_agreement(with_depth)
    method = "fusion" if settings.build.depth_only else settings.build.method
    if method == "fit" or (method == "auto" and len(with_depth) < len(views) / 2):
        return fit(views, settings.fit, device, progress, checkpoints)
    if not with_depth:
        raise CaptureError(
            f"the photos in {views[0].photo_path.parent} have no depth to fuse. Pass --set build.method=auto."
        )
    spread = _at_most(settings.build.max_views, with_depth)
    spread |= _at_most(settings.build.max_views, [view for view in views if view.depth_path is None])
    if len(spread) < len(views):
        progress.note(f"Fusing {len(spread)} of the {len(views)} frames; build.max_views says how many.")
    return fuse(
        [view.limited_to(settings.build.working_size) for view in views if view in spread],
        settings.build,
        device,
        progress,
    )


def _at_most(limit: int, views: Sequence[View]) -> set[View]:
    return {views[index] for index in evenly_spaced(len(views), limit)}
