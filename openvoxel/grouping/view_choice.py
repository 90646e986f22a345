"""Chooses the views to segment."""

from __future__ import annotations

from collections.abc import Sequence

import cv2
import numpy as np
from scipy.sparse import coo_array

from openvoxel.capture.views import View
from openvoxel.raster.rasterizer import Rasterizer
from openvoxel.stages import Progress
from openvoxel.voxels.octree import MAX_LEVEL

SURVEY_SIZE = 128
DETAIL_SIZE = 512
PATCH_LEVELS = 3  # a patch is the voxels that share an ancestor this many levels up
# What a further look at a patch is worth, against the look before it.
REPEAT_VALUE = 0.6
# Choosing stops when the best view left adds less than this share of what the first did.
MIN_GAIN = 0.02


def covering(views: Sequence[View], rasterizer: Rasterizer, limit: int, progress: Progress) -> list[int]:
    """Indices of sharp views that together see every surface from close by, the most useful first."""
    pixels, detail = _survey(views, rasterizer, progress)  # [V, patches]
    if not pixels.nnz:
        return []
    view, patch = pixels.coords
    looks = np.bincount(patch, minlength=pixels.shape[1]).clip(min=1)
    # Edge strength says as much about the content as about blur, so compare views on the same patches.
    usual_detail = np.bincount(patch, detail.data / pixels.data, minlength=len(looks)) / looks
    sharpness = np.bincount(view, detail.data, len(views)) / (pixels @ usual_detail).clip(min=1e-9)
    value = coo_array(
        (np.sqrt(pixels.data * sharpness[view].clip(0.1, 2)), (view, patch)), pixels.shape
    ).tocsr()

    worth, chosen = np.ones(len(looks)), list[int]()
    enough = MIN_GAIN * (value @ worth).max()
    while len(chosen) < min(limit, len(views)):
        gains = value @ worth
        gains[chosen] = -1
        best = int(gains.argmax())
        if gains[best] < enough:
            break
        chosen.append(best)
        worth[patch[view == best]] *= REPEAT_VALUE
    return chosen


def edge_strength(photo: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    """[H, W] squared gradients at ``size`` (width, height), whatever the exposure. Blur lowers them."""
    grey = cv2.cvtColor(photo, cv2.COLOR_RGB2GRAY)
    squares = cv2.Sobel(grey, cv2.CV_32F, 1, 0) ** 2 + cv2.Sobel(grey, cv2.CV_32F, 0, 1) ** 2
    return cv2.resize(squares, size, interpolation=cv2.INTER_AREA) / (grey.mean() + 1) ** 2


def _survey(views: Sequence[View], rasterizer: Rasterizer, progress: Progress) -> tuple[coo_array, coo_array]:
    """For each view and patch, the pixels that it fills and the sum of their edge strength."""
    model = rasterizer.model
    shift = 3 * (MAX_LEVEL - (model.levels.long() - PATCH_LEVELS).clamp(min=0))
    patches, patch_of = (model.paths >> shift << shift).unique(return_inverse=True)
    rows, columns, pixels, detail = [], [], [], []
    for row, view in enumerate(progress.track("Choosing views", views)):
        hits = rasterizer.trace(view.camera.limited_to(SURVEY_SIZE))
        edges = edge_strength(view.limited_to(DETAIL_SIZE).photo(), (hits.camera.width, hits.camera.height))
        seen, which = np.unique(patch_of[hits.voxel[hits.solid]].cpu().numpy(), return_inverse=True)
        rows.append(np.full(len(seen), row))
        columns.append(seen)
        pixels.append(np.bincount(which))
        detail.append(np.bincount(which, edges[hits.solid.cpu().numpy()]))
    where, shape = (np.concatenate(rows), np.concatenate(columns)), (len(views), len(patches))
    return coo_array((np.concatenate(pixels), where), shape), coo_array(
        (np.concatenate(detail), where), shape
    )
