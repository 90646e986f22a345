"""How well masks agree, in percent. An empty union scores 0."""

from __future__ import annotations

import math

import cv2
import numpy as np

from openvoxel.grouping.association import iou, overlaps

BAND_WIDTH = 0.02  # of the picture's diagonal


def mask_iou(first: np.ndarray, second: np.ndarray) -> float:
    return 100 * int((first & second).sum()) / max(1, int((first | second).sum()))


def boundary_iou(first: np.ndarray, second: np.ndarray) -> float:
    """The IoU of the bands just inside the masks' edges, the picture's own edge included."""
    width = max(1, round(BAND_WIDTH * math.hypot(*first.shape)))

    def band(mask: np.ndarray) -> np.ndarray:
        from_edge = cv2.distanceTransform(np.pad(mask, 1).view(np.uint8), cv2.DIST_C, 3)[1:-1, 1:-1]
        return mask & (from_edge <= width)

    return mask_iou(band(first), band(second))


def best_overlap(truth: np.ndarray, ids: np.ndarray) -> float:
    """The IoU of the one id that fits best."""
    return 100 * float(iou(overlaps(truth, ids))[1:, 1:].max(initial=0))
