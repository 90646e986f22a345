"""Prepares a capture's depth for a build, by what made it: a sensor, a network or structure from motion."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from openvoxel.capture.landmarks import find_landmarks
from openvoxel.capture.views import View, evenly_spaced
from openvoxel.errors import CaptureError
from openvoxel.geometry.depth_map import DepthMap
from openvoxel.reconstruct.consistency import Consistency, thinned
from openvoxel.reconstruct.depth_alignment import AlignmentOptions, DepthCurve, align, applied
from openvoxel.reconstruct.depth_check import DepthCheck
from openvoxel.settings import BuildSettings
from openvoxel.stages import Progress

MAX_LANDMARKS = 20_000  # from one sparse map
MAX_ALIGNED = 600  # frames, unless more are to be fused


@dataclass(frozen=True, eq=False)
class _AlignedView(View):
    curve: DepthCurve = field(kw_only=True)

    def depth(self) -> DepthMap:
        return self.curve.applied(super().depth())


def has_sensor_depth(views: Sequence[View]) -> bool:
    """Whether the depth was measured, so that its unit tells the world's."""
    with_depth = _with_depth(views)
    return bool(with_depth) and DepthCheck(with_depth).is_from_sensor


def with_usable_depth(views: Sequence[View], settings: BuildSettings, progress: Progress) -> list[View]:
    """A sensor's depth stays as it is, a network's is aligned, and sparse depth becomes landmarks."""
    if not (with_depth := _with_depth(views)):
        return list(views)
    check = DepthCheck(with_depth)
    changed: dict[View, View] = {}
    if settings.check_agreement and not check.is_from_sensor:
        misread = check.misreading
        if misread and (check.is_sparse or misread.conflict < check.options.small_conflict):
            raise _contradiction(with_depth, check, settings)
        if not check.is_sparse:
            if len(views) > (limit := max(MAX_ALIGNED, settings.max_views or 0)):
                progress.note(
                    f"Using {limit} evenly spaced frames of {len(views)}; build.max_views takes more."
                )
                views = [views[index] for index in evenly_spaced(len(views), limit)]
            changed = _aligned(_with_depth(views) or with_depth, check, settings, progress)
    if check.is_sparse and settings.method != "fusion" and not settings.depth_only:
        progress.note(
            "The depth maps hold only scattered points, so the photos are fitted, starting from those."
        )
        changed = {
            view: replace(view, depth_path=None, landmarks=thinned(view.depth().points(), MAX_LANDMARKS))
            for view in with_depth
        }
    return [changed.get(view, view) for view in views]


def _with_depth(views: Sequence[View]) -> list[View]:
    return [view for view in views if view.depth_path is not None]


def _aligned(
    views: Sequence[View], check: DepthCheck, settings: BuildSettings, progress: Progress
) -> dict[View, View]:
    """A view whose map cannot be aligned loses it."""
    limits = check.options
    small = {view: view.limited_to(limits.size).depth() for view in progress.track("Reading depth", views)}
    tried = [view for view in views if small[view].values.any()]
    depths = [small[view] for view in tried]
    landmarks = [np.zeros((0, 3))] * len(tried) if settings.depth_only else find_landmarks(tried, progress)
    factor = check.misreading.factor if check.misreading else 1.0
    curves = align(depths, landmarks, factor, AlignmentOptions(), progress)
    aligned = applied(curves, depths)
    found = Consistency.of(aligned, limits.tolerance)
    agrees = found.contradicted < limits.max_conflict * (found.confirmed + found.contradicted)
    if agrees.mean() <= 0.5 or not check.is_mended(aligned):
        raise _contradiction(views, check, settings)
    progress.note(
        "The depth maps differ in scale, as a network's do, so each was aligned to the other views."
    )
    if lost := len(views) - agrees.sum():
        progress.note(f"{lost} of the {len(views)} would not align, and are left out.")
    if found.conflict > limits.small_conflict:
        progress.note(
            f"They still disagree in {found.conflict:.0%} of the comparisons, so surfaces will be rough. "
            "--set build.method=fit refines them by the photos."
        )
    return {view: replace(view, depth_path=None) for view in views} | {
        view: _AlignedView(**vars(view), curve=curve)
        for view, curve, kept in zip(tried, curves, agrees, strict=True)
        if kept
    }


def _contradiction(views: Sequence[View], check: DepthCheck, settings: BuildSettings) -> CaptureError:
    start = f"the depth maps in {views[0].depth_path and views[0].depth_path.parent} contradict each other"
    if check.misreading and (check.is_sparse or check.misreading.conflict < check.options.max_conflict):
        return CaptureError(f"{start} as read. They agree if you {check.misreading.remedy}.")
    if settings.depth_only:
        return CaptureError(
            f"{start}. If each has its own scale and shift, as a network's depth has, build without "
            "--depth-only, since the photos are needed to align them. Otherwise check the poses."
        )
    return CaptureError(
        f"{start}, also when each is given its own scale and shift, as a network's depth needs. Check that "
        "each belongs to its pose, or pass --set capture.use_depth=false to build from the photos."
    )
