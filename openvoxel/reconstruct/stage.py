"""The build stage: chooses between fusing depth and fitting photos."""

from __future__ import annotations

import logging
from collections.abc import Sequence
from dataclasses import dataclass

import torch

from openvoxel.capture.frames import Frame, photo_place
from openvoxel.checkpoints import Checkpoints
from openvoxel.errors import CaptureError
from openvoxel.geometry.camera import Camera
from openvoxel.messages import Message
from openvoxel.progress import Progress
from openvoxel.raster.rasterizer import Rasterizer
from openvoxel.reconstruct.coverage import check_fitted, check_fused
from openvoxel.reconstruct.depth_source import with_usable_depth
from openvoxel.reconstruct.fitting.stage import fit
from openvoxel.reconstruct.fusion import fuse
from openvoxel.reconstruct.keyframes import Survey
from openvoxel.reconstruct.pose_refinement import PoseRefiner
from openvoxel.settings import Settings
from openvoxel.voxels.model import VoxelModel

log = logging.getLogger(__name__)


@dataclass(frozen=True, eq=False)
class Reconstruction:
    model: VoxelModel
    cameras: dict[str, Camera]  # by the frame's name, of those whose poses were refined


def build(
    frames: Sequence[Frame],
    settings: Settings,
    device: torch.device,
    progress: Progress,
    checkpoints: Checkpoints,
) -> Reconstruction:
    """Makes the voxels of a capture: by fusion where half of its frames have depth, and else by a fit.

    Before a sensor's depth is fused, the poses are refined, unless ``build.refine_poses`` is off.

    Args:
        frames: All frames. Those that are held out change no voxel: their depth only aligns their own poses.
        settings: The sections ``build`` and ``fit`` are read.
        checkpoints: Lets a fit go on where it was stopped.

    Returns:
        The model, and the colour cameras that moved. Both are in the capture's own world.

    Raises:
        CaptureError: If the frames contradict each other, or the voxels explain few of their pixels.
    """
    own, given = settings.build, [frame for frame in frames if not frame.held_out]
    training = with_usable_depth(given, own, progress)
    photos = [frame for frame in training if frame.has_colour]
    with_depth = sum(frame.has_depth for frame in training)
    log.info("Building from %d photos and %d depth maps.", len(photos), with_depth)
    if photos and (own.method == "fit" or (own.method == "auto" and with_depth < len(training) / 2)):
        model = fit(photos, settings.fit, device, progress, checkpoints)
        if own.check_agreement:
            check_fitted(Rasterizer(model), photos)
        progress.note(f"Fitted {len(model):,} voxels.")
        return Reconstruction(model, {})
    if not with_depth:
        raise CaptureError(
            f"the photos in {photo_place(training)} have no depth to fuse.",
            Message("Pass {setting:build.method=auto}."),
        )
    survey = Survey.of([frame.limited_to(own.working_size) for frame in training], own.max_views)
    # A network's depth is warped, and has been fitted to the poses: it cannot correct them.
    refiner = PoseRefiner(survey, own, progress) if own.refine_poses and training == given else None
    refined = refiner.refine(frames) if refiner else training
    training = [frame.limited_to(own.working_size) for frame in refined if not frame.held_out]
    model = fuse(training, own, device, progress, survey)
    rasterizer = Rasterizer(model)
    if own.check_agreement:
        check_fused(rasterizer, training)
    progress.note(f"Built {len(model):,} voxels of size {model.world_sizes()[0]:.3g}.")
    if not refiner:
        return Reconstruction(model, {})
    refined = refiner.with_held_out_aligned(rasterizer, refined)
    return Reconstruction(
        model, {new.name: new.camera for old, new in zip(frames, refined, strict=True) if new is not old}
    )
