"""What a scene is made from: a capture, whose poses may have to be found, and perhaps an SVRaster model."""

from __future__ import annotations

import hashlib
import os
import shutil
import tempfile
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np

from openvoxel.capture.images import file_digest
from openvoxel.capture.layouts import Unposed, read_capture
from openvoxel.capture.nerfstudio import MILLIMETRE
from openvoxel.capture.placing import place
from openvoxel.capture.reading import has_content
from openvoxel.capture.rgbd import REPLICA_UNIT, TUM_UNIT
from openvoxel.capture.sharpness import extract_sharp_frames, sharp_photos
from openvoxel.capture.surfaces import Surface, is_surface, read_surface
from openvoxel.capture.views import View
from openvoxel.errors import CaptureError
from openvoxel.reconstruct.depth_source import has_sensor_depth
from openvoxel.scene import stored_views
from openvoxel.scene.folder import SceneWriter, fingerprint
from openvoxel.scene.locations import is_revealing
from openvoxel.scene.manifest import ImportedModel
from openvoxel.settings import CaptureSettings, Settings
from openvoxel.stages import Progress
from openvoxel.voxels.svraster import model_files

# Raise it when a change to the code should make `run` find poses again.
POSES_REVISION = 2
# Any other comes from a transforms.json whose world was rescaled.
SENSOR_UNITS = {MILLIMETRE, REPLICA_UNIT, TUM_UNIT}


@dataclass(frozen=True)
class Capture:
    path: Path
    content: list[View] | Unposed | Surface
    digest: str  # the same wherever the capture lies

    @classmethod
    def read(cls, path: Path, settings: Settings, progress: Progress) -> Capture:
        path = path.resolve()
        if is_surface(path):
            if not settings.build.depth_only:
                raise CaptureError(f"{path} holds no photos. Use `openvoxel build --depth-only` on it.")
            surface = read_surface(path)
            return cls(path, surface, surface.digest().hex())
        content = read_capture(path, settings, progress)
        digest = hashlib.sha256()
        if isinstance(content, Unposed):
            path = content.video or path
            for file in content.files:
                digest.update(
                    file.relative_to(path).as_posix().encode(errors="surrogateescape") + file_digest(file)
                )
            digest.update(b"".join(map(file_digest, content.masks.values())))
        else:
            digest.update(stored_views.to_json(content, stored_views.capture_folder(path)))
            for view in content:
                if not view.held_out:
                    digest.update(_besides_its_camera(view))
        return cls(path, content, digest.hexdigest())

    def metres_per_unit(self, settings: Settings) -> float | None:
        """Known from glTF's definition, or from a sensor's depth in its layout's own unit."""
        if isinstance(self.content, Surface):
            return 1.0 if self.path.suffix.lower() == ".glb" else None
        if isinstance(self.content, Unposed) or settings.build.depth_unit:
            return None
        units = {view.depth_unit for view in self.content if view.depth_path}
        return 1.0 if units and units <= SENSOR_UNITS and self._has_sensor_depth else None

    @cached_property
    def _has_sensor_depth(self) -> bool:
        return isinstance(self.content, list) and has_sensor_depth(
            [v for v in self.content if not v.held_out]
        )

    @cached_property
    def counts(self) -> dict[str, int]:
        """How much it holds of each kind of input."""
        content = self.content
        if isinstance(content, Surface):
            return {"points": len(content.points)}
        if isinstance(content, Unposed):
            if content.video:
                return {"bytes of video": content.video.stat().st_size}
            return {"photos": len(content.files), "masks": len(content.masks)}
        return {
            "photos": sum(has_content(view.photo_path) for view in content),
            "poses": len(content),
            "depth maps": sum(view.depth_path is not None for view in content),
            "masks": sum(view.mask_path is not None for view in content),
        }

    @cached_property
    def distant_photos(self) -> Path | None:
        """The photos' own folder, if their paths from the capture would give a private one away."""
        views = self.content if isinstance(self.content, list) else []
        files = [file for view in views for file in (view.photo_path, view.mask_path) if file]
        folders, root = (
            {Path(os.path.normpath(file.parent)) for file in files},
            stored_views.capture_folder(self.path),
        )
        if any(not folder.is_relative_to(root) and is_revealing(folder, root) for folder in folders):
            return Path(os.path.commonpath(folders))
        return None

    def poses_folder(self, settings: CaptureSettings) -> str | None:
        """Where in the scene the poses that we find are kept."""
        if not isinstance(self.content, Unposed):
            return None
        return f"poses-{fingerprint(POSES_REVISION, self.digest, settings.holdout, settings.max_photos)}"

    def views(self, folder: SceneWriter, settings: CaptureSettings, progress: Progress) -> list[View]:
        if isinstance(self.content, Surface):
            return []
        if not isinstance(self.content, Unposed):
            return self.content
        name = self.poses_folder(settings)
        assert name is not None
        kept, root = folder.real_folder(name), stored_views.photo_root(self.path, folder.path, name)
        store = folder.store(name)
        if (saved := store.load("poses")) is None or not _has_its_frames(saved, root, folder):
            views = _find_poses(self.content, kept, settings, progress)
            saved = {
                str(index): view.landmarks for index, view in enumerate(views) if view.landmarks is not None
            }
            saved["views"] = np.frombuffer(stored_views.to_json(views, root), np.uint8)
            store.save("poses", saved)
        with folder.parsing():
            views = stored_views.from_json(saved["views"].tobytes(), root)
        return [replace(view, landmarks=saved.get(str(index))) for index, view in enumerate(views)]


def _has_its_frames(saved: dict[str, np.ndarray], root: Path, folder: SceneWriter) -> bool:
    with folder.parsing():
        return all(
            has_content(view.photo_path) for view in stored_views.from_json(saved["views"].tobytes(), root)
        )


def _find_poses(content: Unposed, kept: Path, settings: CaptureSettings, progress: Progress) -> list[View]:
    """A video's frames go into ``kept``. So do COLMAP's working files, which /tmp may not hold."""
    progress.note("The capture has no poses, so they are found from its pictures alone.")
    shutil.rmtree(kept, ignore_errors=True)
    kept.mkdir()
    if content.video:
        photos = extract_sharp_frames(content.video, kept, settings.max_photos, progress)
    else:
        photos = sharp_photos(content.files, settings.max_photos, progress, content.masks)
    with tempfile.TemporaryDirectory(dir=kept) as workspace:
        return place(photos, settings.holdout, Path(workspace), progress, content.masks)


def _besides_its_camera(view: View) -> bytes:
    parts = [file_digest(view.photo_path), b"" if view.landmarks is None else view.landmarks.tobytes()]
    if view.depth_path:
        parts += [file_digest(view.depth_path), repr(view.depth_unit).encode()]
    if view.mask_path:
        parts += [file_digest(view.mask_path)]
    if view.depth_camera:
        parts += [stored_views.StoredCamera.of(view.depth_camera).model_dump_json().encode()]
    return b"".join(parts)


def imported_model(path: Path) -> ImportedModel:
    digest = hashlib.sha256(b"".join(map(file_digest, model_files(path))))
    return ImportedModel(path=path.resolve(), digest=digest.hexdigest())
