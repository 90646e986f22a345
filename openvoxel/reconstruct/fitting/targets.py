"""What the voxels are fitted to: each photo at the working size, with a guess at its depth.

They wait in the checkpoint store and not in memory, which so does not grow with their number.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

import cv2
import numpy as np

from openvoxel.capture.frames import Frame, photo_place
from openvoxel.capture.pose_conventions import remedy_by_photos
from openvoxel.capture.sfm.triangulation import find_landmarks
from openvoxel.checkpoints import Checkpoints
from openvoxel.errors import CaptureError
from openvoxel.geometry.box import as_point
from openvoxel.geometry.camera import Camera
from openvoxel.geometry.depth_map import nearest_depth
from openvoxel.geometry.transform import ScaleAndShift
from openvoxel.progress import Progress
from openvoxel.reconstruct.fitting import stereo
from openvoxel.reconstruct.fitting.depth_completion import complete_depth
from openvoxel.reconstruct.masking import resized_mask, usable_pixels

HIDDEN_COLOR = (128, 128, 128, 255)


@dataclass(frozen=True)
class TargetOptions:
    stereo_size: int = 256  # pixels along the longer side, as are the sizes below
    min_landmarks: int = 10  # a view with fewer borrows those of the others
    landmark_size: int = 48  # of a sensor's depth map whose points serve as landmarks
    # Fewer pixels than a depth sensor has, so that its points leave no gaps in the colour camera.
    sensor_size: int = 192


OPTIONS = TargetOptions()


@dataclass(frozen=True)
class Target:
    camera: Camera  # in the scene frame
    photo: np.ndarray  # [H, W, 4] uint8 RGBA, white where transparent
    usable: np.ndarray  # [H, W] uint8: 0 where a mask hides the photo
    inverse_depth: np.ndarray  # [h, w] float32
    measured: np.ndarray  # [h, w] uint8: 1 where the depth was measured, 0 where it was interpolated


class Targets:
    """The scene frame is centred on the cameras, and its unit is their usual distance from a surface."""

    def __init__(
        self, frames: Sequence[Frame], size: int, progress: Progress, checkpoints: Checkpoints
    ) -> None:
        self._views, self._checkpoints = [frame.limited_to(size) for frame in frames], checkpoints
        landmarks = list(map(_unmasked, self._views, _landmarks(frames, progress, checkpoints)))
        self.world_from_scene = _scene_frame(frames, landmarks)
        self._scene_from_world = self.world_from_scene.inverse()
        self._landmarks = [self._scene_from_world.points(points) for points in landmarks]
        self.cameras = [self._scene_from_world.camera(frame.camera) for frame in self._views]
        self._stereo_photo = lru_cache(4 * stereo.OPTIONS.neighbours)(self._read_stereo_photo)
        self.has_alpha = False
        for index in progress.track("Estimating depth", range(len(frames))):
            self.has_alpha |= bool(self[index].photo[..., 3].min() < 255)

    def __len__(self) -> int:
        return len(self.cameras)

    def __getitem__(self, index: int) -> Target:
        depth = self._checkpoints.load(f"depth-{index}")
        if depth is None:
            measured = self._measure(index)
            known = np.isfinite(measured)
            inverse_depth = np.where(
                known, measured, complete_depth(measured, self._stereo_photo(index).grey)
            )
            depth = {"inverse_depth": inverse_depth, "measured": known.astype(np.uint8)}
            self._checkpoints.save(f"depth-{index}", depth)
        return Target(self.cameras[index], **self._pixels(index), **depth)

    def usable(self, index: int, camera: Camera) -> np.ndarray:
        """[H, W] bool on the pixel grid of a resized camera."""
        return resized_mask(self._pixels(index)["usable"], camera)

    def _pixels(self, index: int) -> dict[str, np.ndarray]:
        name = f"pixels-{index}-{self.cameras[index].width}"
        saved = self._checkpoints.load(name)
        if saved is None:
            photo, usable = self._views[index].photo(alpha=True), usable_pixels(self._views[index])
            photo[~usable] = HIDDEN_COLOR
            saved = {"photo": photo, "usable": usable.astype(np.uint8)}
            self._checkpoints.save(name, saved)
        return saved

    def _read_stereo_photo(self, index: int) -> stereo.Photo:
        camera = self.cameras[index].limited_to(OPTIONS.stereo_size)
        grey = cv2.cvtColor(self._pixels(index)["photo"], cv2.COLOR_RGBA2GRAY)
        grey = cv2.resize(grey, (camera.width, camera.height), interpolation=cv2.INTER_AREA)
        return stereo.Photo(camera, grey, self.usable(index, camera))

    def _measure(self, index: int) -> np.ndarray:
        frame, camera, landmarks = self._views[index], self.cameras[index], self._landmarks[index]
        if frame.has_depth:
            points = self._scene_from_world.points(frame.depth().points())
            return 1 / nearest_depth(camera.limited_to(OPTIONS.sensor_size), points)
        if len(landmarks) < OPTIONS.min_landmarks:
            landmarks = np.concatenate([points[::8] for points in self._landmarks])
            landmarks = landmarks[camera.contains(camera.project(landmarks)[0])]
            landmarks = landmarks[camera.values_at(self.usable(index, camera), landmarks)]
        others = [self._stereo_photo(other) for other in stereo.neighbours(camera, landmarks, self.cameras)]
        return stereo.match(self._stereo_photo(index), landmarks, others)


def _landmarks(frames: Sequence[Frame], progress: Progress, checkpoints: Checkpoints) -> list[np.ndarray]:
    given = [
        frame.landmarks if not frame.has_depth else frame.limited_to(OPTIONS.landmark_size).depth().points()
        for frame in frames
    ]
    if all(points is not None for points in given):
        return [points for points in given if points is not None]
    found = checkpoints.load("landmarks")
    if found is None:
        if remedy := remedy_by_photos(frames):
            raise CaptureError(
                f"the photos in {photo_place(frames)} contradict their poses as read.",
                f"They agree if you {remedy}.",
            )
        found = {str(index): points for index, points in enumerate(find_landmarks(frames, progress))}
        checkpoints.save("landmarks", found)
    return [found[str(index)] if points is None else points for index, points in enumerate(given)]


def _unmasked(frame: Frame, landmarks: np.ndarray) -> np.ndarray:
    return landmarks[frame.camera.values_at(usable_pixels(frame), landmarks)]


def _scene_frame(frames: Sequence[Frame], landmarks: list[np.ndarray]) -> ScaleAndShift:
    distances = [
        np.median(np.linalg.norm(points - frame.camera.position, axis=1))
        for frame, points in zip(frames, landmarks, strict=True)
        if len(points) >= OPTIONS.min_landmarks
    ]
    if len(distances) < len(frames) / 4:
        raise CaptureError(
            f"the photos in {photo_place(frames)} share almost no points that agree with their poses.",
            "Check the poses and that the camera moves between overlapping photos, or give the photos alone "
            "to have their poses found.",
        )
    middle = np.mean([frame.camera.position for frame in frames], axis=0)
    return ScaleAndShift(float(np.median(distances)), as_point(middle))
