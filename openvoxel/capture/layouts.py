"""Recognises a capture from its folder, and reads it."""

from __future__ import annotations

from dataclasses import dataclass, replace
from pathlib import Path

from openvoxel.capture import colmap, nerfstudio, rgbd
from openvoxel.capture.files import PHOTO_SUFFIXES, VIDEO_SUFFIXES, files_in, note_left_out
from openvoxel.capture.views import View, holding_out
from openvoxel.errors import CaptureError
from openvoxel.settings import Settings
from openvoxel.stages import Progress

# Each gives None for a folder that is not of its kind.
SCAN_READERS = (rgbd.read_scannet, rgbd.read_replica, rgbd.read_tum, rgbd.read_seven_scenes)


@dataclass(frozen=True)
class Unposed:
    """Photos, or one video, whose cameras have yet to be found."""

    files: list[Path]

    @property
    def video(self) -> Path | None:
        return self.files[0] if is_video(self.files[0]) else None


def is_video(path: Path) -> bool:
    return path.suffix.lower() in VIDEO_SUFFIXES and not path.is_dir()


def read_capture(capture: Path, settings: Settings, progress: Progress) -> list[View] | Unposed:
    if not capture.exists():
        raise CaptureError(f"{capture} does not exist. Give the folder that holds the photos, or a video.")
    colour = not settings.build.depth_only
    views = nerfstudio.read(capture, progress, colour)
    if views is None and colour:
        views = colmap.read(capture, progress)
    for read in SCAN_READERS:
        views = views or read(capture, progress, colour)
    views = [_with_depth_settings(view, settings) for view in views or []]
    if not colour:
        views = _depth_alone(capture, views, progress)
    if views:
        return holding_out(views, settings.capture.holdout, settings.capture.test_views)
    if settings.capture.test_views:
        raise CaptureError(f"{capture} has no poses, which capture.test_views needs. Use --holdout.")
    return _unposed(capture)


def _depth_alone(capture: Path, views: list[View], progress: Progress) -> list[View]:
    """Views that hold no photo's path, so that no later code can open one."""
    kept = [
        replace(view, camera=view.depth_camera or view.camera, photo_path=view.depth_path, depth_camera=None)
        for view in views
        if view.depth_path
    ]
    if all(view.held_out for view in kept):
        raise CaptureError(
            f"{capture} holds no posed depth. Give a point cloud, a mesh, a transforms.json with "
            "`depth_file_path`, or a scan from ScanNet, Replica, TUM or 7-Scenes."
        )
    note_left_out(
        progress, [v.name for v in views if not v.depth_path and not v.held_out], "frames without depth"
    )
    return kept


def _with_depth_settings(view: View, settings: Settings) -> View:
    if not settings.capture.use_depth:
        return replace(view, depth_path=None, depth_camera=None)
    return replace(view, depth_unit=settings.build.depth_unit or view.depth_unit)


def _unposed(capture: Path) -> Unposed:
    if is_video(capture):
        return Unposed([capture])
    photos = files_in(capture / "images", PHOTO_SUFFIXES, "**/*") or files_in(capture, PHOTO_SUFFIXES)
    videos = files_in(capture, VIDEO_SUFFIXES)
    if len(videos) == 1 and len(photos) < 3:  # such as its thumbnail, or an overlay
        return Unposed(videos)
    if photos:
        return Unposed(photos)
    if videos:
        raise CaptureError(f"{capture} holds {len(videos)} videos. Name one of them.")
    if files_in(capture, (".heic", ".heif"), "**/*"):
        raise CaptureError(f"{capture} holds HEIC photos, which cannot be read. Convert them to JPEG.")
    raise CaptureError(
        f"{capture} is not a capture. Give a video, a folder of photos, a COLMAP project, a folder with "
        "transforms.json, or a scan from ScanNet, Replica, TUM or 7-Scenes."
    )
