"""Refuses voxels that explain few of the pixels that they were built from."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np

from openvoxel.capture.views import View, evenly_spaced
from openvoxel.errors import CaptureError
from openvoxel.raster.rasterizer import Rasterizer
from openvoxel.reconstruct.likeness import likeness
from openvoxel.reconstruct.masking import usable_pixels


@dataclass(frozen=True)
class CoverageOptions:
    views: int = 12
    size: int = 160  # pixels along a photo's longer side
    depth_tolerance: float = 0.1  # as a share of the depth
    min_depth: float = 0.3  # the share of the measured pixels at whose depth a voxel must lie
    # A pixel has detail if those around it span this many grey levels. A plain backdrop needs no voxels.
    min_contrast: int = 8
    min_detail: float = 0.01  # photos with a smaller share of such pixels tell nothing
    min_covered: float = 0.1  # the share of those pixels that must show a voxel
    min_likeness: float = 0.5  # the correlation of a fit's renderings with its photos


OPTIONS = CoverageOptions()


def check_fused(rasterizer: Rasterizer, views: Sequence[View], *, has_photos: bool) -> None:
    with_depth = [view for view in views if view.depth_path]
    folder = with_depth[0].depth_path and with_depth[0].depth_path.parent
    explained = measured = 0
    for view in _sample(with_depth):
        depth = view.depth()
        error = np.abs(rasterizer.trace(depth.camera).depth.cpu().numpy() - depth.values)
        explained += int((error < OPTIONS.depth_tolerance * depth.values).sum())
        measured += int(np.count_nonzero(depth.values))
    share, what = explained / max(1, measured), "their pixels"
    if share >= OPTIONS.min_depth or not measured:
        covered = _covered(rasterizer, views) if has_photos else None
        if covered is None or covered >= OPTIONS.min_covered:
            return
        share, what = covered, "what the photos show"
    raise CaptureError(
        f"the voxels from the depth maps in {folder} explain only {share:.0%} of {what}. Give dense depth, "
        "or build from the photos with --set build.method=fit. If that little is meant, pass --set "
        "build.check_agreement=false."
    )


def check_fitted(rasterizer: Rasterizer, views: Sequence[View]) -> None:
    if (covered := _covered(rasterizer, views)) is None:
        return
    if covered < OPTIONS.min_covered:
        fault = f"explain only {covered:.0%} of their pixels"
    elif (score := likeness(rasterizer, views)) < OPTIONS.min_likeness:
        fault = f"look unlike them (correlation {score:.2f})"
    else:
        return
    raise CaptureError(
        f"the voxels fitted to the photos in {views[0].photo_path.parent} {fault}. Check that each photo has "
        "its own pose and that the scene stands still, or raise fit.steps."
    )


def _covered(rasterizer: Rasterizer, views: Sequence[View]) -> float | None:
    """The share of the photos' detail that shows a voxel. None if they have hardly any."""
    covered = detailed = usable = 0
    for view in _sample(views):
        grey, used = cv2.cvtColor(view.photo(), cv2.COLOR_RGB2GRAY), usable_pixels(view)
        contrast = cv2.morphologyEx(grey, cv2.MORPH_GRADIENT, np.ones((3, 3), np.uint8))
        detail = used & (contrast >= OPTIONS.min_contrast)
        covered += int(rasterizer.trace(view.camera).solid.cpu().numpy()[detail].sum())
        detailed, usable = detailed + int(detail.sum()), usable + int(used.sum())
    return covered / detailed if detailed > OPTIONS.min_detail * usable else None


def _sample(views: Sequence[View]) -> list[View]:
    return [views[index].limited_to(OPTIONS.size) for index in evenly_spaced(len(views), OPTIONS.views)]
