"""Frames as ``views.json`` holds them: the cameras, and where the photos and masks lie."""

from __future__ import annotations

import os
from collections.abc import Sequence
from pathlib import Path

from pydantic import Field, TypeAdapter

from openvoxel.capture.files import is_video
from openvoxel.capture.frames import Frame
from openvoxel.capture.reopening import reopen_photo
from openvoxel.capture.sources import BorderMask, MaskFile, MaskSource, PhotoFile, Source
from openvoxel.geometry.box import Point
from openvoxel.geometry.stored_camera import StoredCamera


class _FrameRecord(StoredCamera):
    name: str
    photo: str | None = None  # relative to `photo_root`
    photo_key: str = ""  # which picture of that file, if it is an archive, a video or a bag
    held_out: bool
    upright: bool = False
    mask: str | None = None
    border: float = Field(0, ge=0, lt=0.5)  # in place of a mask file: the rim that is hidden
    up: Point | None = None
    world_frame: str | None = None
    update: int = Field(0, ge=0)  # the one that added the frame, from 1

    @classmethod
    def of_frame(cls, frame: Frame, root: Path, update: int = 0) -> _FrameRecord:
        return cls(
            name=frame.name,
            photo=_relative(frame.photo_source, root),
            held_out=frame.held_out,
            upright=isinstance(frame.photo_source, PhotoFile) and frame.photo_source.upright,
            photo_key=frame.photo_source.key if frame.photo_source else "",
            mask=None if isinstance(frame.mask_source, BorderMask) else _relative(frame.mask_source, root),
            border=frame.mask_source.share if isinstance(frame.mask_source, BorderMask) else 0,
            up=frame.up,
            world_frame=frame.world_frame,
            update=update,
            **dict(StoredCamera.of(frame.camera)),
        )

    def frame(self, root: Path) -> Frame:
        path = root / (self.photo or "")
        photo = None if self.photo is None else reopen_photo(path, self.photo_key, upright=self.upright)
        mask: MaskSource | None = BorderMask(path, self.border) if self.border else None
        if self.mask:
            mask = MaskFile(root / self.mask, photo if isinstance(photo, PhotoFile) else None)
        return Frame(
            self.name,
            self.camera(),
            photo,
            held_out=self.held_out,
            mask_source=mask,
            up=self.up,
            world_frame=self.world_frame,
        )


_RECORDS = TypeAdapter(list[_FrameRecord])


def to_json(frames: Sequence[Frame], root: Path) -> bytes:
    return _RECORDS.dump_json([_FrameRecord.of_frame(frame, root) for frame in frames], exclude_defaults=True)


def extended(content: bytes, frames: Sequence[Frame], root: Path, update: int) -> bytes:
    """The records of ``content``, and then those of an update's frames."""
    records = _RECORDS.validate_json(content) + [_FrameRecord.of_frame(own, root, update) for own in frames]
    return _RECORDS.dump_json(records, exclude_defaults=True)


def from_json(content: bytes, *roots: Path) -> list[Frame]:
    """``roots`` are where the photos of the first capture and of each update lie."""
    root_of = dict(enumerate(roots))
    return [record.frame(root_of[record.update]) for record in _RECORDS.validate_json(content)]


def _relative(source: Source | None, root: Path) -> str | None:
    return Path(os.path.relpath(source.path, root)).as_posix() if source else None


def capture_folder(capture: Path) -> Path:
    """What the photos' paths start from: the folder of a JSON file, else the capture itself.

    The path of a photo in an archive or a bag is then ".", so that file may be moved and renamed.
    """
    return capture.parent if capture.suffix.lower() == ".json" and not capture.is_dir() else capture


def photo_root(capture: Path, scene: Path, poses_folder: str | None) -> Path:
    """The scene itself keeps a video's frames, and those that came as arrays or were rendered."""
    if poses_folder and (poses_folder.startswith("frames-") or is_video(capture)):
        return scene / poses_folder
    return capture_folder(capture)
