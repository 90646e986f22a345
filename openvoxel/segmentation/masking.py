"""Keeps from the models and from the votes on voxels what a user's masks hide, and what has since changed."""

from __future__ import annotations

from dataclasses import dataclass, replace

import cv2
import numpy as np
import torch

from openvoxel.capture.frames import Frame
from openvoxel.geometry.depth_map import DepthMap
from openvoxel.raster.rasterizer import Hits, Rasterizer
from openvoxel.reconstruct import changes
from openvoxel.reconstruct.changes import margin_window, nearest_around
from openvoxel.reconstruct.masking import usable_pixels

BLANK = np.uint8(128)


@dataclass(frozen=True)
class OutdatedOptions:
    """When a frame's depth shows something else than the voxels do. Gaps are shares of the depth."""

    min_gap: float = 0.06
    min_side: int = 3  # pixels of the reduced depth map, across a thing that has come or left
    max_usual_gap: float = 0.015  # in the median. Depth that fits worse, as a network's does, tells nothing


OPTIONS = OutdatedOptions()


def masked_photo(frame: Frame) -> np.ndarray:
    """The frame's photo as [H, W, 3] uint8, grey where the user's mask hides it."""
    return (
        np.where(usable_pixels(frame)[..., None], frame.photo(), BLANK)
        if frame.mask_source
        else frame.photo()
    )


def masked_hits(rasterizer: Rasterizer, frame: Frame) -> Hits:
    """Traces the frame's rays. A pixel meets no surface if the user's mask hides it, or if it is outdated."""
    hits = rasterizer.trace(frame.camera)
    usable = usable_pixels(frame) & ~_outdated(rasterizer, frame, hits)
    transmittance = hits.transmittance.where(torch.from_numpy(usable).to(rasterizer.device), 1)
    return replace(hits, transmittance=transmittance)


def _outdated(rasterizer: Rasterizer, frame: Frame, hits: Hits) -> np.ndarray:
    """[H, W] bool: where the frame shows a thing that has left since, or the voxels one that came later."""
    nothing = np.zeros((frame.camera.height, frame.camera.width), bool)
    if frame.held_out or frame.depth_source is None or not frame.depth_source.exists():
        return nothing
    small = frame.limited_to(changes.OPTIONS.view_size)
    measured = small.depth()
    rendered = DepthMap(measured.camera, rasterizer.trace(measured.camera).depth.cpu().numpy())
    both = (measured.values > 0) & (rendered.values > 0)
    if (
        not both.any()
        or np.median(abs(rendered.values[both] / measured.values[both] - 1)) > OPTIONS.max_usual_gap
    ):
        return nothing
    differs: np.ndarray = np.zeros(both.shape, np.uint8)
    for front, back in ((measured, rendered), (rendered, measured)):
        differs |= both & (nearest_around(back) > (1 + OPTIONS.min_gap) * front.values)
    differs = cv2.erode(differs, np.ones((OPTIONS.min_side,) * 2, np.uint8), borderValue=(0,))
    if not differs.any():
        return nothing
    differs = cv2.dilate(differs, margin_window(measured.camera, further=OPTIONS.min_side // 2))
    # The depth camera may have another lens and field of view than the colour camera.
    size, nearest = (small.camera.width, small.camera.height), cv2.INTER_NEAREST_EXACT
    points = small.camera.unproject(cv2.resize(hits.depth.cpu().numpy(), size, interpolation=nearest))
    return (
        cv2.resize(measured.camera.values_at(differs, points), nothing.shape[::-1], interpolation=nearest) > 0
    )
