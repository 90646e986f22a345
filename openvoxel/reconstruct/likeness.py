"""Tells whether a model from elsewhere shows what a capture's photos show."""

from __future__ import annotations

from collections.abc import Sequence

import cv2
import numpy as np

from openvoxel.capture.views import View, evenly_spaced
from openvoxel.raster.rasterizer import Rasterizer

VIEWS = 8
SIZE = 96
# In pixels of that size. Broad shading is taken out, since any two rooms are bright at the top.
SHADING_WIDTH = 6.0
MIN_LIKENESS = 0.4


def likeness(rasterizer: Rasterizer, views: Sequence[View]) -> float:
    """The median correlation between the detail of a rendering and of its photo: near 0 for another scene."""
    scores = []
    for index in evenly_spaced(len(views), VIEWS):
        view = views[index].limited_to(SIZE)
        rendered = rasterizer.render(view.camera.resized(2 * view.camera.width, 2 * view.camera.height))
        picture = cv2.resize(rendered.color.cpu().numpy(), None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)
        photo = view.photo(alpha=True).astype(np.float32) / 255
        # The model may have been fitted on another background than our white.
        first, second = (_detail(image * photo[..., 3:]) for image in (picture, photo[..., :3]))
        scores.append((first * second).sum() / np.sqrt((first**2).sum() * (second**2).sum() + 1e-12))
    return float(np.median(scores))


def _detail(image: np.ndarray) -> np.ndarray:
    return image - cv2.GaussianBlur(image, (0, 0), SHADING_WIDTH)
