"""The capture's photos for the page: whole, or cut to one object."""

from __future__ import annotations

from dataclasses import replace

import cv2
import numpy as np

from openvoxel.errors import CaptureError, QueryError, SceneError
from openvoxel.export.drawing import overlay
from openvoxel.geometry.camera import Camera
from openvoxel.viewer.display import Display

PHOTO_SIZE = 2048
LOCATING_SIZE = 256  # pixels of the trace that finds an object in a photo
CROP_SIZE = 240
SURROUNDINGS = 1.5  # a crop's side, in that of its object
LEAST_CROP = 0.15  # of the photo's shorter side


def photo(display: Display, view: str) -> tuple[Camera, np.ndarray, bool]:
    """A view's reduced camera, its [H, W, 3] pixels, and whether a rendering stands in for the photo."""
    camera = display.scene.camera(view).limited_to(PHOTO_SIZE)
    return camera, *_pixels(display, view, np.s_[:, :], camera)


def crop(display: Display, view: str, id_: int) -> np.ndarray:
    """An upright square of a photo around an object, which is outlined."""
    display.scene.state.check_ids([id_])
    whole = display.scene.camera(view)

    def mask_in(camera: Camera) -> np.ndarray:
        return display.ids(display.trace_photo(camera), [id_]) == id_

    coarse, size = mask_in(whole.limited_to(LOCATING_SIZE)), np.array([whole.width, whole.height])
    box = cv2.boundingRect((coarse if coarse.any() else ~coarse).astype(np.uint8))
    corner, sides = np.reshape(box, (2, 2)) * size / coarse.shape[::-1]
    side = max(1, round(np.clip(SURROUNDINGS * sides.max(), LEAST_CROP * size.min(), size.min())))
    left, top = np.clip(corner + (sides - side) / 2, 0, size - side).astype(int).tolist()
    square = replace(whole, width=side, height=side, cx=whole.cx - left, cy=whole.cy - top)
    camera = square.resized(CROP_SIZE, CROP_SIZE)
    pixels = _pixels(display, view, np.s_[top : top + side, left : left + side], camera)[0]
    return np.rot90(overlay(pixels, mask_in(camera)), whole.quarter_turns(display.framing.up))


def _pixels(
    display: Display, view: str, window: tuple[slice, slice], camera: Camera
) -> tuple[np.ndarray, bool]:
    """A window of a photo on the grid of its camera, and whether it had to be rendered."""
    try:
        pixels = display.scene.photo(view)[window]
    except (CaptureError, QueryError, SceneError):
        return display.rendering(camera), True
    interpolation = cv2.INTER_AREA if len(pixels) > camera.height else cv2.INTER_CUBIC
    return cv2.resize(pixels, (camera.width, camera.height), interpolation=interpolation), False
