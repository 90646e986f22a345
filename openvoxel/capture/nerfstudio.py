"""Reads ``transforms.json`` as nerfstudio, instant-ngp and Blender write it."""

from __future__ import annotations

import json
import math
from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path, PurePosixPath

import numpy as np
from pydantic import BaseModel, Field, ValidationError

from openvoxel.capture.files import PHOTO_SUFFIXES, check_count
from openvoxel.capture.reading import Reading, has_content
from openvoxel.capture.views import View, on_photo, short_names
from openvoxel.errors import CaptureError, first_fault
from openvoxel.geometry.camera import Camera
from openvoxel.geometry.lens import PANORAMA, Lens

FILE_NAME = "transforms.json"
TRAIN_FILE, *HELD_OUT_FILES = (f"transforms_{split}.json" for split in ("train", "val", "test"))
OPENGL_FROM_OPENCV = np.diag([1.0, -1.0, -1.0, 1.0])
PERSPECTIVE_MODELS = {"OPENCV", "FULL_OPENCV", "PINHOLE", "SIMPLE_PINHOLE", "SIMPLE_RADIAL", "RADIAL"}
FISHEYE_MODELS = {"OPENCV_FISHEYE", "SIMPLE_RADIAL_FISHEYE", "RADIAL_FISHEYE"}
MILLIMETRE = 0.001
MAX_BYTES = 128 << 20


class _Intrinsics(BaseModel):
    """Keys that may stand at the top of the file, or in a frame to override it."""

    camera_model: str = "OPENCV"
    is_fisheye: bool = False
    fl_x: float | None = None
    fl_y: float | None = None
    camera_angle_x: float | None = Field(None, gt=1e-6)
    camera_angle_y: float | None = Field(None, gt=1e-6)
    cx: float | None = None
    cy: float | None = None
    w: int | None = None
    h: int | None = None
    k1: float = 0
    k2: float = 0
    k3: float = 0
    k4: float = 0
    k5: float = 0
    k6: float = 0
    p1: float = 0
    p2: float = 0
    distortion_params: list[float] = []  # k1, k2, k3, k4, p1, p2
    mask_path: str | None = None


class _Frame(_Intrinsics):
    file_path: str | None = None
    depth_file_path: str | None = None
    depth_path: str | None = None  # instant-ngp's
    transform_matrix: list[list[float | None]] | None = None  # JavaScript writes null for infinity

    @property
    def depth(self) -> str | None:
        return self.depth_file_path or self.depth_path


class _Transforms(_Intrinsics):
    frames: list[_Frame]
    integer_depth_scale: float = Field(MILLIMETRE, gt=0, allow_inf_nan=False)
    train_filenames: list[str] | None = None
    val_filenames: list[str] = []
    test_filenames: list[str] = []


def read(capture: Path, reading: Reading) -> list[View] | None:
    """The views of a capture folder, or of one JSON file, in the files' order."""
    if capture.is_file():
        files = [capture] * (capture.suffix.lower() == ".json")
    elif (capture / TRAIN_FILE).exists() and not (capture / FILE_NAME).exists():
        files = [capture / name for name in (TRAIN_FILE, *HELD_OUT_FILES) if (capture / name).exists()]
    else:
        files = [capture / FILE_NAME] * (capture / FILE_NAME).exists()
    if not files:
        return None
    views: dict[PurePosixPath, View] = {}
    for file in files:
        transforms = _load(file)
        # Blender's files leave the suffix out.
        find = partial(reading.find, file.parent, suffixes=PHOTO_SUFFIXES) if reading.colour else _relative
        photos = [find(_frame_name(file, frame, reading.colour)) for frame in transforms.frames]
        used = _photos_to_use(file, transforms, photos, find) if file == files[0] else set()
        for photo, frame in zip(photos, transforms.frames, strict=True):
            if photo not in views and (view := _view(file, transforms, frame, photo, photo in used, reading)):
                views[photo] = view
    if all(view.held_out for view in views.values()):
        raise reading.nothing_left(files[0])
    return [
        replace(view, name=name) for view, name in zip(views.values(), short_names([*views]), strict=True)
    ]


def _load(file: Path) -> _Transforms:
    try:
        if file.stat().st_size > MAX_BYTES:
            raise CaptureError(f"{file} is larger than {MAX_BYTES >> 20} MB. Keep fewer frames in it.")
        document = json.loads(file.read_bytes())
        if isinstance(document, dict) and isinstance(document.get("frames"), list):
            check_count(file, len(document["frames"]))
        return _Transforms.model_validate(document)
    except ValidationError as error:
        raise CaptureError(
            f"{file}: {first_fault(error)}. Correct it, or export the capture again."
        ) from error
    except (OSError, ValueError, RecursionError) as error:
        raise CaptureError(f"{file} cannot be read as JSON ({error}). Export the capture again.") from error


def _view(
    file: Path, transforms: _Transforms, frame: _Frame, photo: PurePosixPath, used: bool, reading: Reading
) -> View | None:
    path = file.parent / photo
    depth_path = file.parent / reading.find(file.parent, frame.depth) if frame.depth else None
    size = reading.size(path) if reading.colour and has_content(path) else None
    # A view that is held out needs its photo only for its size.
    needs_photo = reading.colour and (used or not ((frame.w or transforms.w) and (frame.h or transforms.h)))
    try:
        if not reading.keeps(photo.name, pose := _pose(frame), path if needs_photo else None):
            return None
        assert pose is not None
        camera = _camera(transforms, frame, pose, size)
    except (ValueError, OverflowError) as error:
        raise CaptureError(f"{file}, frame {frame.file_path or frame.depth}: {error}.") from error
    mask = frame.mask_path or transforms.mask_path
    mask_path = file.parent / reading.find(file.parent, mask) if mask else None
    unit = transforms.integer_depth_scale
    return View(photo.name, camera, path, depth_path, unit, held_out=not used, mask_path=mask_path)


def _pose(frame: _Frame) -> np.ndarray | None:
    if not frame.transform_matrix:
        return None
    if [len(row) for row in frame.transform_matrix] not in ([4] * 3, [4] * 4):
        raise ValueError("its `transform_matrix` must have 3 or 4 rows of 4 numbers")
    return np.array([*frame.transform_matrix, [0, 0, 0, 1]][:4], float) * OPENGL_FROM_OPENCV.diagonal()


def _frame_name(file: Path, frame: _Frame, colour: bool) -> str:
    if not (name := frame.file_path or (None if colour else frame.depth)):
        raise CaptureError(f"{file} has a frame without `file_path`. Add it, or use `build --depth-only`.")
    return name


def _relative(path: str) -> PurePosixPath:
    return PurePosixPath(path.replace("\\", "/"))


def _photos_to_use(
    file: Path, transforms: _Transforms, photos: list[PurePosixPath], find: Callable[[str], PurePosixPath]
) -> set[PurePosixPath]:
    if repeated := [photo for photo, count in Counter(photos).items() if count > 1]:
        raise CaptureError(f"{file} has two frames for {repeated[0]}. Remove one.")
    held_out = set(map(find, transforms.val_filenames + transforms.test_filenames))
    train = set(map(find, transforms.train_filenames or []))
    if unknown := sorted((train | held_out) - set(photos)):
        raise CaptureError(
            f"{file} lists {unknown[0]} but has no frame for it. Add one, or take it off the list."
        )
    used = set(photos) - held_out if transforms.train_filenames is None else train
    if not used:
        raise CaptureError(f"{file} has no frame to build from. Check `frames` and `train_filenames`.")
    return used


def _camera(
    transforms: _Transforms, frame: _Frame, pose: np.ndarray, photo_size: tuple[int, int] | None
) -> Camera:
    own = frame.model_dump(include=set(_Intrinsics.model_fields), exclude_unset=True, exclude_none=True)
    keys = transforms.model_copy(update=own)
    width, height = (keys.w, keys.h) if keys.w and keys.h else photo_size or (0, 0)
    if width < 1 or height < 1:
        raise ValueError("it has no size, and no photo to take one from. Add `w` and `h`")
    if keys.camera_model == PANORAMA:
        camera = Camera.panorama(width, height, pose)
    else:
        (own_x, own_y), (top_x, top_y) = (
            _focal_lengths(source, width, height) for source in (frame, transforms)
        )
        fx, fy = own_x or top_x or own_y or top_y, own_y or top_y or own_x or top_x
        if not fx or not fy:
            raise ValueError("it has no intrinsics. Add `fl_x` or `camera_angle_x`")
        cx, cy = width / 2 if keys.cx is None else keys.cx, height / 2 if keys.cy is None else keys.cy
        camera = Camera(width, height, fx, fy, cx, cy, pose, _lens(keys))
    return camera if photo_size is None else on_photo(camera, photo_size)


def _focal_lengths(keys: _Intrinsics, width: int, height: int) -> tuple[float | None, float | None]:
    def from_angle(angle: float | None, side: int) -> float | None:
        return angle and side / 2 / math.tan(angle / 2)

    return keys.fl_x or from_angle(keys.camera_angle_x, width), keys.fl_y or from_angle(
        keys.camera_angle_y, height
    )


def _lens(keys: _Intrinsics) -> Lens | None:
    if keys.camera_model not in PERSPECTIVE_MODELS | FISHEYE_MODELS or len(keys.distortion_params) not in (
        0,
        6,
    ):
        raise ValueError(
            f"its lens ({keys.camera_model}) is not known in this format. Export a COLMAP project"
        )
    k1, k2, k3, k4, p1, p2 = keys.distortion_params or (keys.k1, keys.k2, keys.k3, keys.k4, keys.p1, keys.p2)
    if keys.is_fisheye or keys.camera_model in FISHEYE_MODELS:
        return Lens("OPENCV_FISHEYE", (k1, k2, k3, k4))
    if k4 and keys.camera_model != "FULL_OPENCV":
        raise ValueError(
            "tools disagree on what `k4` means here. Set `camera_model` to FULL_OPENCV or OPENCV_FISHEYE"
        )
    coefficients = (k1, k2, p1, p2, k3, k4, keys.k5, keys.k6)
    return Lens("FULL_OPENCV", coefficients) if any(coefficients) else None
