"""Compares a run's capture with the scene's, and refuses to put a lesser or another one in its place."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from openvoxel.capture.frames import Frame
from openvoxel.errors import SceneError
from openvoxel.messages import Message
from openvoxel.pipeline.captures import Capture
from openvoxel.pipeline.request import Request
from openvoxel.settings import Settings
from openvoxel.store import results
from openvoxel.store.folder import SceneFolder
from openvoxel.store.manifest import Manifest

BUILD_SECTIONS = ("capture", "build", "fit")
MAX_LOSS = 0.25  # the share of any kind of input that a capture may lose unasked
# Of the cameras' spread. A build moves them a little, by refining their poses, and keeps their scale.
MAX_SHIFT, MAX_GROWTH = 0.1, 0.02


def is_made_from(manifest: Manifest, capture: Capture) -> bool:
    return manifest.capture == capture.path or manifest.capture_digest == capture.digest


def is_same_world(before: Sequence[Frame], now: Sequence[Frame]) -> bool:
    """Whether the cameras that both have, two at least, are still where they were."""
    places = {frame.name: frame.camera.position for frame in before}
    pairs = np.array([(places[frame.name], frame.camera.position) for frame in now if frame.name in places])
    if len(pairs) < 2:
        return False
    moved = np.linalg.norm(pairs[:, 0] - pairs[:, 1], axis=1)
    spread, now_spread = np.linalg.norm(pairs.std(axis=0), axis=1)
    return bool(np.median(moved) <= MAX_SHIFT * spread and abs(now_spread - spread) <= MAX_GROWTH * spread)


def check_capture(folder: SceneFolder, capture: Capture, settings: Settings) -> None:
    before, draft = folder.manifest, folder.read_draft()
    if not before.stages or capture.digest in (before.capture_digest, draft and draft.capture_digest):
        return
    if not is_made_from(before, capture):
        raise SceneError(
            f"{folder.path} was made from another capture, {before.capture}.",
            Message("Name a new folder with {option:scene}, or pass {option:force=True} to replace it."),
        )
    wanted = {"depth maps": settings.capture.use_depth, "masks": settings.capture.use_masks}
    for kind, count in (before.capture_counts or _counts_of_version_1(folder)).items():
        if wanted.get(kind, True) and (left := capture.counts.get(kind, 0)) < (1 - MAX_LOSS) * count:
            raise SceneError(
                f"{capture.path} has {left:,} usable {kind}, and {folder.path} was made from {count:,}.",
                Message(
                    "Restore them or let the copy finish, or pass {option:force=True} to replace the scene."
                ),
            )


def check_updates_stay(
    request: Request, recorded: Manifest, settings: Settings, named: Capture | None
) -> None:
    """Refuses whatever would build an updated scene again, from its first capture alone."""
    is_first = named is None or named.digest == recorded.capture_digest
    same_build = all(getattr(settings, own) == getattr(recorded.settings, own) for own in BUILD_SECTIONS)
    if not (is_first and same_build) or request.svraster or request.splat:
        raise SceneError(
            f"{request.scene} has been updated, and a new build would lose what the updates added.",
            Message("Add new frames with {command:update}, or pass {option:force=True} to begin again."),
        )


def _counts_of_version_1(folder: SceneFolder) -> dict[str, int]:
    """Format version 1 stored no counts. Only a sensor's depth gave a scene with views a scale."""
    frames = 0 if folder.manifest.poses else sum(not frame.held_out for frame in results.load_frames(folder))
    return {"poses": frames, "depth maps": frames if folder.manifest.metres_per_unit else 0}


def check_depth_only(request: Request, settings: Settings, recorded: Manifest | None) -> None:
    if not settings.build.depth_only:
        if recorded and recorded.stages and not recorded.has_colour and not request.force:
            raise SceneError(
                f"{request.scene} holds no colour.",
                Message("Name a new folder, or pass {option:force=True} to add it."),
            )
        return
    if request.stages[-1] != "build" or request.svraster or request.splat:
        raise SceneError(
            "a depth-only scene has no photos to group or caption, and takes no other model.",
            Message("Use {command:build} with {setting:build.depth_only=true}, then {command:label}."),
        )
    if recorded and recorded.has_colour and SceneFolder(request.scene).holds_work():
        raise SceneError(
            f"{request.scene} was made with colour.", "Name a new folder for the depth-only scene."
        )
