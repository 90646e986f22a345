"""The capture's photos for the page: whole, or cut to one object."""

from __future__ import annotations

import cv2
import numpy as np

from openvoxel.errors import CaptureError, QueryError
from openvoxel.export.drawing import overlay
from openvoxel.geometry.camera import Camera
from openvoxel.viewer.display import Display

PHOTO_SIZE = 2048
CROP_SOURCE_SIZE = 1024
CROP_SIZE = 240
SURROUNDINGS = 1.5  # a crop's side, in that of its object
LEAST_CROP = 0.2  # of the photo's shorter side


def photo(display: Display, view: str, longest_side: int) -> tuple[Camera, np.ndarray, bool]:
    """A view's reduced camera, its [H, W, 3] pixels, and whether a rendering stands in for a missing photo."""
    camera = display.scene.camera(view).limited_to(longest_side)
    try:
        pixels = display.scene.photo(view)
    except (CaptureError, QueryError):
        return camera, display.rendering(camera)[0], True
    return camera, cv2.resize(pixels, (camera.width, camera.height), interpolation=cv2.INTER_AREA), False


def crop(display: Display, view: str, id_: int) -> np.ndarray:
    """An upright square of a photo around an object, which is outlined."""
    display.scene.state.check_ids([id_])
    camera, pixels, _ = photo(display, view, CROP_SOURCE_SIZE)
    mask = (display.ids(display.trace_photo(camera), [id_]) == id_).astype(np.uint8)
    x, y, width, height = cv2.boundingRect(mask) if mask.any() else (0, 0, camera.width, camera.height)
    shorter = min(mask.shape)
    side = max(1, round(np.clip(SURROUNDINGS * max(width, height), LEAST_CROP * shorter, shorter)))
    left, top = np.clip(
        [x + (width - side) // 2, y + (height - side) // 2], 0, np.subtract(mask.shape[::-1], side)
    )
    pixels, mask = (
        cv2.resize(
            array[top : top + side, left : left + side], (CROP_SIZE,) * 2, interpolation=cv2.INTER_AREA
        )
        for array in (pixels, mask)
    )
    return np.rot90(overlay(pixels, mask > 0), camera.quarter_turns(display.framing.up))
