"""Recognises a capture from its folder, and reads it."""

from __future__ import annotations

import re
from dataclasses import dataclass, field, replace
from pathlib import Path

from openvoxel.capture import colmap, frame_files, llff, nerfstudio, replica, tum
from openvoxel.capture.files import VIDEO_SUFFIXES, files_in, photos_in
from openvoxel.capture.images import holds_depth
from openvoxel.capture.landmarks import agreeing_matches
from openvoxel.capture.masks import find_mask, note_masks, with_masks
from openvoxel.capture.misreadings import is_clearly_more
from openvoxel.capture.reading import NO_DEPTH, Reading, has_content
from openvoxel.capture.unread import unread_depth, unread_poses
from openvoxel.capture.views import View, holding_out
from openvoxel.errors import CaptureError
from openvoxel.settings import Settings
from openvoxel.stages import Progress

# Each gives None for a folder that is not of its kind.
READERS = (
    nerfstudio.read,
    colmap.read,
    frame_files.read_folders,
    replica.read,
    tum.read,
    frame_files.read_flat,
    llff.read,
)
# Masks, depth, reduced copies, and the frames that a scene in the same folder keeps.
NO_PHOTOS_HERE = re.compile(
    r"(?<![a-z])(masks?|depths?|depthmaps?|confidence)(?![a-z])|^images_\d|^poses-", re.IGNORECASE
)


@dataclass(frozen=True)
class Unposed:
    """Photos, or one video, whose cameras have yet to be found."""

    files: list[Path]
    masks: dict[Path, Path] = field(default_factory=dict)  # by photo

    @property
    def video(self) -> Path | None:
        return self.files[0] if is_video(self.files[0]) else None


def is_video(path: Path) -> bool:
    return path.suffix.lower() in VIDEO_SUFFIXES and not path.is_dir()


def read_capture(capture: Path, settings: Settings, progress: Progress) -> list[View] | Unposed:
    if not capture.exists():
        raise CaptureError(f"{capture} does not exist. Give the folder that holds the photos, or a video.")
    reading, views = _as_the_poses_saw_it(capture, settings)
    if views:
        views = holding_out(views, settings.capture.holdout, settings.capture.test_views)
    views = [view for view in views if _has_its_depth(view, reading)]
    if not reading.colour and not (views := _depth_alone(views)):
        raise CaptureError(
            f"{capture} holds no posed depth. Give a point cloud, a mesh, a transforms.json with "
            "`depth_file_path`, or a scan from ScanNet, Replica, TUM or 7-Scenes."
        )
    if reading.left_out and all(view.held_out for view in views):
        raise reading.nothing_left(capture)
    if not views and settings.capture.test_views:
        raise CaptureError(f"{capture} has no poses, which capture.test_views needs. Use --holdout.")
    content = views or _unposed(capture)
    if isinstance(content, Unposed):
        reading.notes.extend(unread_poses(capture))
        content = _with_its_masks(content, capture, reading) if settings.capture.use_masks else content
    if settings.capture.use_depth and not any(view.depth_path or _is_panorama(view) for view in views):
        reading.notes.extend(unread_depth(capture.parent if views and capture.is_file() else capture))
    for note in [*reading.notes, *[f"Left out frames: {reading.losses}."] * bool(reading.left_out)]:
        progress.note(note)
    return content


def _with_its_masks(unposed: Unposed, capture: Path, reading: Reading) -> Unposed:
    photos = [] if unposed.video else unposed.files
    masks = {photo: mask for photo in photos if (mask := find_mask(photo, capture, reading))}
    note_masks([*masks.values()], len(photos), reading)
    return replace(unposed, masks=masks)


def _as_the_poses_saw_it(capture: Path, settings: Settings) -> tuple[Reading, list[View]]:
    """Some pose tools turn a photo as its EXIF tag asks, and others take its pixels as they are stored."""
    colour, exif = not settings.build.depth_only, settings.capture.exif
    fitting, faults = [], []
    for upright in (False, True) if exif == "auto" else (exif == "apply",):
        reading = Reading(colour, upright)
        try:
            fitting.append((reading, _posed_views(capture, reading, settings)))
        except CaptureError as fault:
            faults.append(fault)
        if not reading.tagged:
            break
    if not fitting:
        raise faults[0]
    if len(fitting) == 1:
        return fitting[0]
    at_hand = [[view for view in views if has_content(view.photo_path)] for _, views in fitting]
    stored, turned = agreeing_matches(at_hand, reading.tagged)
    if not (is_clearly_more(stored, turned) or is_clearly_more(turned, stored)):
        raise CaptureError(
            f"{min(reading.tagged)} has an EXIF tag that turns it, and the photos do not show whether the "
            "poses heeded such tags. Pass --set capture.exif=apply if they did, or else capture.exif=ignore."
        )
    return fitting[turned > stored]


def _posed_views(capture: Path, reading: Reading, settings: Settings) -> list[View]:
    views = next(filter(None, (read(capture, reading) for read in READERS)), [])
    if settings.capture.use_depth and any(view.depth_path and _is_panorama(view) for view in views):
        reading.notes.append("Not using the panoramas' depth. To use it, cut them into perspective views.")
    turned = reading.tagged if reading.upright else ()
    views = [
        replace(_with_depth_settings(view, settings), upright=view.photo_path in turned) for view in views
    ]
    if not settings.capture.use_masks:
        return [replace(view, mask_path=None) for view in views]
    return with_masks(views, capture, reading)


def _has_its_depth(view: View, reading: Reading) -> bool:
    if view.held_out or (view.depth_path is None and reading.colour):
        return True
    if view.depth_path and has_content(view.depth_path) and holds_depth(view.depth_path):
        return True
    reading.leave_out(view.name, NO_DEPTH)
    return False


def _depth_alone(views: list[View]) -> list[View]:
    """Views that hold no photo's path, so that no later code can open one."""
    return [
        replace(view, camera=view.depth_camera or view.camera, photo_path=view.depth_path, depth_camera=None)
        for view in views
        if view.depth_path
    ]


def _is_panorama(view: View) -> bool:
    return view.camera.lens is not None and view.camera.lens.is_panorama


def _with_depth_settings(view: View, settings: Settings) -> View:
    if not settings.capture.use_depth or _is_panorama(view):
        return replace(view, depth_path=None, depth_camera=None)
    return replace(view, depth_unit=settings.build.depth_unit or view.depth_unit)


def _photos_below(folder: Path, pattern: str) -> list[Path]:
    return [path for path in photos_in(folder, pattern) if not NO_PHOTOS_HERE.search(path.parent.name)]


def _unposed(capture: Path) -> Unposed:
    if is_video(capture):
        return Unposed([capture])
    photos = _photos_below(capture / "images", "**/*") or photos_in(capture)
    videos = files_in(capture, VIDEO_SUFFIXES)
    if len(videos) == 1 and len(photos) < 3:  # such as its thumbnail, or an overlay
        return Unposed(videos)
    if photos:
        return Unposed(photos)
    if videos:
        raise CaptureError(f"{capture} holds {len(videos)} videos. Name one of them.")
    if photos := _photos_below(capture, "*/*"):
        return Unposed(photos)
    raise CaptureError(
        f"{capture} is not a capture. Give a video, a folder of photos, a COLMAP project, a folder with "
        "transforms.json, or a scan from ScanNet, Replica, TUM or 7-Scenes."
    )
