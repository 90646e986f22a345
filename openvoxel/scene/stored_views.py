"""Views as JSON."""

from __future__ import annotations

import os
from collections.abc import Sequence
from pathlib import Path

from pydantic import BaseModel, TypeAdapter

from openvoxel.capture.layouts import is_video
from openvoxel.capture.views import View
from openvoxel.geometry.camera import Camera
from openvoxel.geometry.lens import Lens


class StoredCamera(BaseModel):
    width: int
    height: int
    fx: float
    fy: float
    cx: float
    cy: float
    world_from_cam: list[list[float]]
    lens: Lens | None = None

    @classmethod
    def of(cls, camera: Camera) -> StoredCamera:
        values = {name: getattr(camera, name) for name in StoredCamera.model_fields}
        return cls(**values | {"world_from_cam": camera.world_from_cam.tolist()})

    def camera(self) -> Camera:
        return Camera(**{name: getattr(self, name) for name in StoredCamera.model_fields})


class _StoredView(StoredCamera):
    name: str
    photo: str  # relative to `photo_root`
    held_out: bool
    upright: bool = False
    mask: str | None = None


_VIEWS = TypeAdapter(list[_StoredView])


def to_json(views: Sequence[View], root: Path) -> bytes:
    stored = [
        _StoredView(
            name=view.name,
            photo=_relative(view.photo_path, root),
            held_out=view.held_out,
            upright=view.upright,
            mask=view.mask_path and _relative(view.mask_path, root),
            **dict(StoredCamera.of(view.camera)),
        )
        for view in views
    ]
    return _VIEWS.dump_json(stored, exclude_defaults=True)


def _relative(path: Path, root: Path) -> str:
    return Path(os.path.relpath(path, root)).as_posix()


def from_json(content: bytes, root: Path) -> list[View]:
    return [
        View(
            stored.name,
            stored.camera(),
            root / stored.photo,
            held_out=stored.held_out,
            upright=stored.upright,
            mask_path=root / stored.mask if stored.mask else None,
        )
        for stored in _VIEWS.validate_json(content)
    ]


def capture_folder(capture: Path) -> Path:
    """A capture is named by its folder or by its JSON file."""
    return capture.parent if capture.suffix.lower() == ".json" and not capture.is_dir() else capture


def photo_root(capture: Path, scene: Path, poses_folder: str | None) -> Path:
    """A video's frames are kept in the scene."""
    return scene / poses_folder if poses_folder and is_video(capture) else capture_folder(capture)
