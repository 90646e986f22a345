"""Reads nerfstudio's ``transforms.json``."""

from __future__ import annotations

import json
from collections import Counter
from pathlib import Path, PurePosixPath

import numpy as np
from pydantic import BaseModel, ValidationError

from openvoxel.capture.images import image_size
from openvoxel.capture.views import View, short_names
from openvoxel.errors import CaptureError, first_fault
from openvoxel.geometry.camera import Camera

FILE_NAME = "transforms.json"
OPENGL_FROM_OPENCV = np.diag([1.0, -1.0, -1.0, 1.0])
PINHOLE_MODELS = {"OPENCV", "PINHOLE", "SIMPLE_PINHOLE", "SIMPLE_RADIAL", "RADIAL"}


class _Lens(BaseModel):
    """Keys that may stand at the top of the file, or in a frame to override it."""

    camera_model: str = "OPENCV"
    fl_x: float | None = None
    fl_y: float | None = None
    cx: float | None = None
    cy: float | None = None
    w: int | None = None
    h: int | None = None
    k1: float = 0
    k2: float = 0
    k3: float = 0
    k4: float = 0
    p1: float = 0
    p2: float = 0
    distortion_params: list[float] = []


class _Frame(_Lens):
    file_path: str
    depth_file_path: str | None = None
    transform_matrix: list[list[float]] | None = None


class _Transforms(_Lens):
    frames: list[_Frame]
    train_filenames: list[str] | None = None
    val_filenames: list[str] = []
    test_filenames: list[str] = []


def read_capture(capture: Path, depth_unit: float) -> list[View]:
    """The views of a capture folder, or of its JSON file, in the file's order."""
    file = _locate(capture)
    try:
        transforms = _Transforms.model_validate(json.loads(file.read_bytes()))
    except ValidationError as error:
        raise CaptureError(
            f"{file}: {first_fault(error)}. Correct it, or export the capture again."
        ) from error
    except (OSError, ValueError, RecursionError) as error:
        raise CaptureError(f"{file} cannot be read as JSON ({error}). Export the capture again.") from error

    photos = [_relative(frame.file_path) for frame in transforms.frames]
    used = _photos_to_use(file, transforms, photos)
    views = []
    for frame, photo, name in zip(transforms.frames, photos, short_names(photos), strict=True):
        path = file.parent / photo
        size = image_size(path) if photo in used or path.exists() else None
        try:
            camera = _camera(transforms, frame, size)
        except ValueError as error:
            raise CaptureError(f"{file}, frame {frame.file_path}: {error}.") from error
        depth = file.parent / _relative(frame.depth_file_path) if frame.depth_file_path else None
        views.append(View(name, camera, path, depth, depth_unit, held_out=photo not in used))
    return views


def _locate(capture: Path) -> Path:
    if not capture.exists():
        raise CaptureError(f"{capture} does not exist. Give the folder that holds {FILE_NAME}.")
    file = capture / FILE_NAME if capture.is_dir() else capture
    if not file.exists() or file.suffix.lower() != ".json":
        raise CaptureError(
            f"{capture} has no {FILE_NAME} with camera poses. Export the capture in nerfstudio's "
            "format, with depth."
        )
    return file


def _relative(path: str) -> PurePosixPath:
    return PurePosixPath(path.replace("\\", "/"))


def _photos_to_use(file: Path, transforms: _Transforms, photos: list[PurePosixPath]) -> set[PurePosixPath]:
    if repeated := [photo for photo, count in Counter(photos).items() if count > 1]:
        raise CaptureError(f"{file} has two frames for {repeated[0]}. Remove one.")
    held_out = {_relative(name) for name in transforms.val_filenames + transforms.test_filenames}
    train = {_relative(name) for name in transforms.train_filenames or []}
    if unknown := sorted((train | held_out) - set(photos)):
        raise CaptureError(
            f"{file} lists {unknown[0]} but has no frame for it. Add one, or take it off the list."
        )
    used = set(photos) - held_out if transforms.train_filenames is None else train
    if not used:
        raise CaptureError(f"{file} has no frame to build from. Check `frames` and `train_filenames`.")
    return used


def _camera(transforms: _Transforms, frame: _Frame, photo_size: tuple[int, int] | None) -> Camera:
    own = frame.model_dump(include=set(_Lens.model_fields), exclude_unset=True, exclude_none=True)
    lens = transforms.model_copy(update=own)
    if frame.transform_matrix is None:
        raise ValueError("it has no pose. Add its `transform_matrix`, or remove the frame")
    width, height = (lens.w, lens.h) if lens.w and lens.h else photo_size or (None, None)
    if lens.fl_x is None or width is None or height is None:
        raise ValueError("it has no intrinsics. Add `fl_x`, `fl_y`, `cx`, `cy`, `w` and `h`")
    distortion = [lens.k1, lens.k2, lens.k3, lens.k4, lens.p1, lens.p2, *lens.distortion_params]
    if lens.camera_model not in PINHOLE_MODELS or any(distortion):
        raise ValueError("its lens is not a plain pinhole. Undistort the photos and depth maps first")
    if [len(row) for row in frame.transform_matrix] not in ([4] * 3, [4] * 4):
        raise ValueError("its `transform_matrix` must have 3 or 4 rows of 4 numbers")
    pose = np.array([*frame.transform_matrix, [0, 0, 0, 1]][:4]) * OPENGL_FROM_OPENCV.diagonal()
    cx, cy = width / 2 if lens.cx is None else lens.cx, height / 2 if lens.cy is None else lens.cy
    camera = Camera(width, height, lens.fl_x, lens.fl_y or lens.fl_x, cx, cy, pose)
    if photo_size is None:
        return camera
    if not camera.has_shape_of(*photo_size):
        raise ValueError(
            f"its photo is {photo_size[0]}x{photo_size[1]} but its camera is {width}x{height}. "
            "Use the photo that the pose was made from, neither cropped nor turned"
        )
    return camera.resized(*photo_size)
