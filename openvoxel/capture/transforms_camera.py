"""The camera that a ``transforms.json`` describes, in nerfstudio's keys or instant-ngp's."""

from __future__ import annotations

import math
from typing import Annotated

import numpy as np
from pydantic import BaseModel, Field, StringConstraints

from openvoxel.geometry.camera import Camera
from openvoxel.geometry.lens import BROWN, EQUAL_AREA, F_THETA, PANORAMA, Lens

PERSPECTIVE_MODELS = {
    "OPENCV",
    "FULL_OPENCV",
    "PERSPECTIVE",
    "PINHOLE",
    "SIMPLE_PINHOLE",
    "SIMPLE_RADIAL",
    "RADIAL",
}
FISHEYE_MODELS = {"OPENCV_FISHEYE", "FISHEYE", "SIMPLE_RADIAL_FISHEYE", "RADIAL_FISHEYE"}


class CameraKeys(BaseModel):
    """Keys that may stand at the top of the file, or in a frame to override it."""

    camera_model: Annotated[str, StringConstraints(strip_whitespace=True, to_upper=True)] = "OPENCV"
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
    # The rest are instant-ngp's.
    x_fov: float | None = Field(None, gt=1e-6)
    y_fov: float | None = Field(None, gt=1e-6)
    is_fisheye: bool = False
    latlong: bool = False
    equirectangular: bool = False  # despite its name, a row's height is the sine of its latitude
    orthographic: bool = False
    # The angle from the axis, as a polynomial in the pixels from the principal point.
    ftheta_p0: float = 0
    ftheta_p1: float | None = Field(None, gt=1e-9)
    ftheta_p2: float = 0
    ftheta_p3: float = 0
    ftheta_p4: float = 0


def camera_from(
    top: CameraKeys, frame: CameraKeys, pose: np.ndarray, photo_size: tuple[int, int] | None
) -> Camera:
    """At the size that the keys state, or else at the photo's. Raises ValueError."""
    own = frame.model_dump(include=set(CameraKeys.model_fields), exclude_unset=True, exclude_none=True)
    keys = top.model_copy(update=own)
    width, height = (keys.w, keys.h) if keys.w and keys.h else photo_size or (0, 0)
    if width < 1 or height < 1:
        raise ValueError("it has no size, and no photo to take one from. Add `w` and `h`")
    if keys.camera_model == PANORAMA or keys.latlong:
        return Camera.panorama(width, height, pose)
    if keys.equirectangular:
        focal = width / (2 * math.pi), height / 2
        return Camera(width, height, *focal, width / 2, height / 2, pose, Lens(EQUAL_AREA))
    cx, cy = width / 2 if keys.cx is None else keys.cx, height / 2 if keys.cy is None else keys.cy
    if keys.ftheta_p1:
        f = 1 / keys.ftheta_p1
        terms = keys.ftheta_p0, keys.ftheta_p2 * f**2, keys.ftheta_p3 * f**3, keys.ftheta_p4 * f**4
        return Camera(width, height, f, f, cx, cy, pose, Lens(F_THETA, terms))
    (own_x, own_y), (top_x, top_y) = (_focal_lengths(source, width, height) for source in (frame, top))
    fx, fy = own_x or top_x or own_y or top_y, own_y or top_y or own_x or top_x
    if not fx or not fy:
        raise ValueError("it has no intrinsics. Add `fl_x` or `camera_angle_x`")
    return Camera(width, height, fx, fy, cx, cy, pose, _lens(keys))


def _focal_lengths(keys: CameraKeys, width: int, height: int) -> tuple[float | None, float | None]:
    def focal(pixels: float | None, radians: float | None, degrees: float | None, side: int) -> float | None:
        if pixels or not (angle := radians or math.radians(degrees or 0)):
            return pixels
        if angle >= math.pi:
            raise ValueError("its field of view is over 180 degrees. Give `camera_angle_x` in radians")
        return side / 2 / math.tan(angle / 2)

    return focal(keys.fl_x, keys.camera_angle_x, keys.x_fov, width), focal(
        keys.fl_y, keys.camera_angle_y, keys.y_fov, height
    )


def _lens(keys: CameraKeys) -> Lens | None:
    model = "orthographic" if keys.orthographic else keys.camera_model
    if model not in PERSPECTIVE_MODELS | FISHEYE_MODELS:
        raise ValueError(f"its lens ({model}) is not known in this format. Export a COLMAP project")
    if len(keys.distortion_params) not in (0, 6):
        raise ValueError("its `distortion_params` must be k1, k2, k3, k4, p1 and p2")
    k1, k2, k3, k4, p1, p2 = keys.distortion_params or (keys.k1, keys.k2, keys.k3, keys.k4, keys.p1, keys.p2)
    if keys.is_fisheye or model in FISHEYE_MODELS:
        return Lens("OPENCV_FISHEYE", (k1, k2, k3, k4))
    # In OpenCV's full model k4, k5 and k6 divide. To nerfstudio, k4 is the next term after k3.
    if k4 and model != "FULL_OPENCV" and not (keys.k5 or keys.k6):
        return Lens(BROWN, (k1, k2, k3, k4, p1, p2))
    coefficients = (k1, k2, p1, p2, k3, k4, keys.k5, keys.k6)
    return Lens("FULL_OPENCV", coefficients) if any(coefficients) else None
