"""Prepares a capture's depth for a build, by what made it: a sensor, a network or structure from motion."""

from __future__ import annotations

import logging
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from openvoxel.capture.frames import Frame, depth_place
from openvoxel.capture.overlap import overlapping_frames
from openvoxel.capture.sfm.triangulation import find_landmarks
from openvoxel.errors import CaptureError
from openvoxel.geometry.depth_map import DepthMap
from openvoxel.messages import Message
from openvoxel.progress import Progress
from openvoxel.reconstruct.consistency import Consistency, thinned
from openvoxel.reconstruct.depth_alignment import AlignmentOptions, DepthCurve, align, applied
from openvoxel.reconstruct.depth_check import DepthCheck
from openvoxel.reconstruct.registration_check import RegistrationCheck
from openvoxel.settings import BuildSettings

log = logging.getLogger(__name__)
MAX_LANDMARKS = 20_000  # from one sparse map
USUAL_FRAMES = 600  # of a longer capture, a frame is left out only if its neighbours show the same


@dataclass(frozen=True, eq=False)
class _AlignedFrame(Frame):
    curve: DepthCurve = field(kw_only=True)

    def depth(self) -> DepthMap:
        return self.curve.applied(super().depth())


def has_sensor_depth(frames: Sequence[Frame]) -> bool:
    """Whether the depth was measured, so that its unit tells the world's."""
    with_depth = _with_depth(frames)
    return bool(with_depth) and DepthCheck(with_depth).is_from_sensor


def with_usable_depth(frames: Sequence[Frame], settings: BuildSettings, progress: Progress) -> list[Frame]:
    """Gives the frames depth that can be built from, or takes it away.

    Returns:
        The frames in their order. A sensor's stay the very same, a network's depth is aligned, and sparse
        depth becomes landmarks.

    Raises:
        CaptureError: If the maps do not fit their photos, or contradict each other.
    """
    if not (with_depth := _with_depth(frames)):
        return list(frames)
    check = DepthCheck(with_depth)
    changed: dict[Frame, Frame] = {}
    registration = RegistrationCheck(with_depth if settings.check_agreement and not check.is_sparse else [])
    registration.refuse_flipped()
    log.info("As read, the depth maps conflict in %.1f%% of the comparisons.", 100 * check.as_read.conflict)
    if settings.check_agreement and not check.is_from_sensor:
        better = check.better_convention
        if better and (check.is_sparse or better.conflict < check.options.small_conflict):
            raise _contradiction(with_depth, check)
        if not check.is_sparse:
            frames = _overlapping(frames, max(USUAL_FRAMES, settings.max_views or 0), progress)
            changed = _aligned(_with_depth(frames) or with_depth, check, registration, progress)
    if check.is_sparse and settings.method != "fusion" and any(frame.has_colour for frame in frames):
        progress.note(
            "The depth maps hold only scattered points, so the photos are fitted, starting from those."
        )
        changed = {
            frame: replace(frame, depth_source=None, landmarks=thinned(frame.depth().points(), MAX_LANDMARKS))
            for frame in with_depth
        }
    return [changed.get(frame, frame) for frame in frames]


def _with_depth(frames: Sequence[Frame]) -> list[Frame]:
    return [frame for frame in frames if frame.has_depth]


def _overlapping(frames: Sequence[Frame], usual: int, progress: Progress) -> Sequence[Frame]:
    if not all(frame.has_colour for frame in frames):
        return frames
    kept = overlapping_frames(frames, usual, progress)
    if len(kept) < len(frames):
        progress.note(f"Using {len(kept)} well spread frames of {len(frames)}; build.max_views takes more.")
    return kept


def _aligned(
    frames: Sequence[Frame], check: DepthCheck, registration: RegistrationCheck, progress: Progress
) -> dict[Frame, Frame]:
    """Each frame with its depth aligned to the other views, or without depth if it will not align."""
    limits = check.options
    small = {
        frame: frame.limited_to(limits.size).depth() for frame in progress.track("Reading depth", frames)
    }
    tried = [frame for frame in frames if small[frame].values.any()]
    depths = [small[frame] for frame in tried]
    photos = [frame for frame in tried if frame.has_colour]
    in_photos = dict(zip(photos, find_landmarks(photos, progress), strict=True)) if photos else {}
    landmarks = [in_photos.get(frame, np.zeros((0, 3))) for frame in tried]
    factor = check.better_convention.factor if check.better_convention else 1.0
    curves = align(depths, landmarks, factor, AlignmentOptions(), progress)
    aligned = applied(curves, depths)
    found = Consistency.of(aligned, limits.tolerance)
    agrees = found.contradicted < limits.max_conflict * (found.confirmed + found.contradicted)
    if agrees.mean() <= 0.5 or not check.is_mended(aligned):
        raise _contradiction(frames, check)
    registration.refuse_unrelated()
    progress.note(
        "The depth maps differ in scale, as a network's do, so each was aligned to the other views."
    )
    if lost := len(frames) - agrees.sum():
        progress.note(f"{lost} of the {len(frames)} would not align, and are left out.")
    if found.conflict > limits.small_conflict:
        progress.note(
            Message(
                "They still disagree in {conflict:.0%} of the comparisons, so surfaces will be rough. "
                "{setting:build.method=fit} refines them by the photos.",
                conflict=found.conflict,
            )
        )
    return {frame: replace(frame, depth_source=None) for frame in frames} | {
        frame: _AlignedFrame(**vars(frame), curve=curve)
        for frame, curve, kept in zip(tried, curves, agrees, strict=True)
        if kept
    }


def _contradiction(frames: Sequence[Frame], check: DepthCheck) -> CaptureError:
    start = f"the depth maps in {depth_place(frames)} contradict each other"
    if check.better_convention and (
        check.is_sparse or check.better_convention.conflict < check.options.max_conflict
    ):
        return CaptureError(
            f"{start} as read.", Message("They agree if you {remedy}.", remedy=check.better_convention.remedy)
        )
    if not any(frame.has_colour for frame in frames):
        return CaptureError(
            f"{start}.",
            Message(
                "If each has its own scale and shift, as a network's depth has, build without "
                "{setting:build.depth_only=true}, since the photos are needed to align them. Otherwise "
                "check the poses."
            ),
        )
    return CaptureError(
        f"{start}, also when each is given its own scale and shift, as a network's depth needs.",
        Message(
            "Check that each belongs to its pose, or pass {setting:capture.use_depth=false} to build from "
            "the photos."
        ),
    )
