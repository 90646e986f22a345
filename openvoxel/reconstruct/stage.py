"""The build stage: chooses between fusing depth and fitting photos."""

from __future__ import annotations

from collections.abc import Sequence

import torch

from openvoxel.capture.views import View
from openvoxel.errors import CaptureError
from openvoxel.raster.rasterizer import Rasterizer
from openvoxel.reconstruct.coverage import check_fitted, check_fused
from openvoxel.reconstruct.depth_source import with_usable_depth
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
    views = with_usable_depth(views, settings.build, progress)
    with_depth = sum(view.depth_path is not None for view in views)
    method = "fusion" if settings.build.depth_only else settings.build.method
    if method == "fit" or (method == "auto" and with_depth < len(views) / 2):
        model = fit(views, settings.fit, device, progress, checkpoints)
        if settings.build.check_agreement:
            check_fitted(Rasterizer(model), views)
        progress.note(f"Fitted {len(model):,} voxels to {min(len(views), settings.fit.max_views)} photos.")
        return model
    if not with_depth:
        raise CaptureError(
            f"the photos in {views[0].photo_path.parent} have no depth to fuse. Pass --set build.method=auto."
        )
    views = [view.limited_to(settings.build.working_size) for view in views]
    model = fuse(views, settings.build, device, progress)
    if settings.build.check_agreement:
        check_fused(Rasterizer(model), views, has_photos=not settings.build.depth_only)
    progress.note(f"Built {len(model):,} voxels of size {model.world_sizes()[0]:.3g}.")
    return model
