"""Puts a later capture into the scene's world, by its own poses or by registration."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy.spatial import KDTree

from openvoxel.capture.frames import Frame
from openvoxel.geometry.camera import Camera
from openvoxel.raster.rasterizer import Rasterizer
from openvoxel.reconstruct.keyframes import Survey
from openvoxel.reconstruct.scan_registration import lies_in_world


def shares_world(rasterizer: Rasterizer, cameras: Sequence[Camera], frames: Sequence[Frame]) -> bool:
    """Whether the frames' poses are in the world of the voxels, which ``cameras`` saw.

    Frames that show none of the voxels count as such if they go on from where a camera has been, unless
    their recorder starts a new world with each scan.
    """
    if (agrees := lies_in_world(rasterizer, frames)) is not None:
        return agrees
    if not cameras or any(frame.own_world for frame in frames):
        return False
    path = KDTree([camera.position for camera in cameras])
    gap = path.query([frame.camera.position for frame in frames])[0].min()
    return bool(gap < Survey.of(frames, None).distance)


def transformed(frames: Sequence[Frame], scene_from_capture: np.ndarray) -> list[Frame]:
    """The frames in another world. The transform turns and shifts, and may scale."""
    scale = float(np.cbrt(np.linalg.det(scene_from_capture[:3, :3])))

    def placed(camera: Camera) -> Camera:
        pose = scene_from_capture @ camera.world_from_cam
        pose[:3, :3] /= scale
        return replace(camera, world_from_cam=pose)

    return [
        replace(
            frame,
            camera=placed(frame.camera),
            depth_camera=frame.depth_camera and placed(frame.depth_camera),
            depth_unit=frame.depth_unit * scale,
            landmarks=None,
            up=None,
        )
        for frame in frames
    ]
