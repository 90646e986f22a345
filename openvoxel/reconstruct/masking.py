"""The pixels of a photo that a build may use."""

from __future__ import annotations

import cv2
import numpy as np
from scipy.ndimage import minimum_filter

from openvoxel.capture.frames import Frame
from openvoxel.geometry.camera import Camera

# A photo's border is the pixels that are darker than this, within this share of its longer side from an edge.
BLACK, BORDER = 24, 0.02


def usable_pixels(frame: Frame) -> np.ndarray:
    """[H, W] bool. The rim of a mask goes too, since resizing a photo smears what is hidden into it."""
    mask = frame.mask()
    return (
        np.ones((frame.camera.height, frame.camera.width), bool) if mask is None else minimum_filter(mask, 3)
    )


def black_border(photo: np.ndarray) -> np.ndarray:
    """[H, W] bool: the black rim that undistortion leaves on a photo, with the pixels that it bleeds into."""
    black, rim = cv2.inRange(photo, (0, 0, 0), (BLACK,) * 3), round(BORDER * max(photo.shape)) + 1
    black[rim:-rim, rim:-rim] = 0
    return cv2.dilate(black, np.ones((5, 5), np.uint8)) > 0


def resized_mask(usable: np.ndarray, camera: Camera) -> np.ndarray:
    """[H, W] bool on the camera's pixel grid: the pixels of which nothing is hidden."""
    hidden = (usable == 0).astype(np.float32)
    return cv2.resize(hidden, (camera.width, camera.height), interpolation=cv2.INTER_AREA) == 0
