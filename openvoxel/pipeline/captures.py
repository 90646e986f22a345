"""What a scene is made from. Each kind of capture says how it comes by its frames, and then its voxels."""

from __future__ import annotations

import hashlib
import os
import shutil
import tempfile
from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np
import torch

from openvoxel.capture.frames import Frame
from openvoxel.capture.images import file_digest
from openvoxel.capture.reader import Unposed
from openvoxel.capture.rgbd import MILLIMETRE, REPLICA_UNIT, TUM_UNIT
from openvoxel.capture.sfm.mapper import find_poses
from openvoxel.capture.sfm.process import require_pycolmap
from openvoxel.capture.sharpness import extract_sharp_frames, sharp_photos
from openvoxel.capture.surfaces import Surface, metres_of_format
from openvoxel.checkpoints import Checkpoints
from openvoxel.errors import CaptureError
from openvoxel.geometry.stored_camera import StoredCamera
from openvoxel.messages import Message
from openvoxel.progress import Progress
from openvoxel.reconstruct.depth_source import has_sensor_depth
from openvoxel.reconstruct.stage import Reconstruction, build
from openvoxel.reconstruct.voxelising import voxelised
from openvoxel.settings import Settings
from openvoxel.store import frame_records, results
from openvoxel.store.folder import SceneWriter, fingerprint
from openvoxel.store.locations import is_revealing
from openvoxel.store.manifest import ImportedModel, Manifest, Update

# Raise it when a change to the code should make `run` find poses again.
POSES_REVISION = 2
# Any other unit comes from a transforms.json whose world was rescaled.
SENSOR_UNITS = {MILLIMETRE, REPLICA_UNIT, TUM_UNIT}


@dataclass(frozen=True, eq=False)
class Capture(ABC):
    path: Path
    settings: Settings
    device: torch.device
    progress: Progress

    @property
    @abstractmethod
    def digest(self) -> str:
        """Changes with the capture's contents, and is the same wherever it lies."""

    @property
    @abstractmethod
    def counts(self) -> dict[str, int]:
        """How much the capture holds of each kind of input."""

    @abstractmethod
    def frames(self, folder: SceneWriter) -> list[Frame]:
        """The posed frames. Those that take long to make are kept in the scene."""

    def build(self, frames: list[Frame], checkpoints: Checkpoints) -> Reconstruction:
        return build(frames, self.settings, self.device, self.progress, checkpoints)

    @property
    def metres_per_unit(self) -> float | None:
        return None

    @property
    def kept_folder(self) -> str | None:
        """The name of the scene's folder of found poses or of its own frames."""
        return None

    @property
    def distant_photos(self) -> Path | None:
        """The photos' own folder, if their paths from the capture would give a private one away."""
        return None

    @property
    def source(self) -> ImportedModel | None:
        """The splat, mesh or cloud that the voxels stand for."""
        return None

    @property
    def updates(self) -> list[Update]:
        """The later captures that have been added to this one."""
        return []

    @property
    def frame_digests(self) -> list[str]:
        """For each posed frame, a digest by which an update knows that the scene has it already."""
        return []


@dataclass(frozen=True, eq=False)
class PosedCapture(Capture):
    posed: list[Frame]

    @cached_property
    def digest(self) -> str:
        digest = hashlib.sha256(frame_records.to_json(self.posed, frame_records.capture_folder(self.path)))
        digest.update(b"".join(self._contents))
        return digest.hexdigest()

    @cached_property
    def frame_digests(self) -> list[str]:
        return [
            hashlib.sha256(content + frame.camera.world_from_cam.tobytes()).hexdigest()[:16]
            for frame, content in zip(self.posed, self._contents, strict=True)
        ]

    @cached_property
    def _contents(self) -> list[bytes]:
        return [b"" if frame.held_out else _digest_besides_camera(frame) for frame in self.posed]

    @cached_property
    def counts(self) -> dict[str, int]:
        return {
            "photos": sum(frame.photo_is_at_hand for frame in self.posed),
            "poses": len(self.posed),
            "depth maps": sum(frame.has_depth for frame in self.posed),
            "masks": sum(frame.mask_source is not None for frame in self.posed),
        }

    def frames(self, folder: SceneWriter) -> list[Frame]:
        return self.posed

    @cached_property
    def metres_per_unit(self) -> float | None:
        """1 if the layout says so, or a sensor's depth is in its layout's own unit."""
        if self.settings.build.depth_unit:
            return None
        if any(frame.is_metric for frame in self.posed):
            return 1.0
        units = {frame.depth_unit for frame in self.posed if frame.has_depth}
        training = [frame for frame in self.posed if not frame.held_out]
        return 1.0 if units and units <= SENSOR_UNITS and has_sensor_depth(training) else None

    @cached_property
    def distant_photos(self) -> Path | None:
        files = [own.path for frame in self.posed for own in (frame.photo_source, frame.mask_source) if own]
        root = frame_records.capture_folder(self.path)
        folders = {Path(os.path.normpath(file.parent)) for file in files if file != root}
        if any(not folder.is_relative_to(root) and is_revealing(folder, root) for folder in folders):
            return Path(os.path.commonpath(folders))
        return None


@dataclass(frozen=True, eq=False)
class KeptCapture(PosedCapture):
    """Frames that came as arrays, and lie in the scene that is made from them."""

    @property
    def kept_folder(self) -> str:
        return self.path.name


@dataclass(frozen=True, eq=False)
class UnposedCapture(Capture):
    """Photos or a video, whose poses are found by structure from motion."""

    unposed: Unposed

    @cached_property
    def digest(self) -> str:
        digest = hashlib.sha256()
        for file in self.unposed.files:
            digest.update(file.relative_to(self.path).as_posix().encode(errors="surrogateescape"))
            digest.update(file_digest(file))
        digest.update(b"".join(map(file_digest, self.unposed.masks.values())))
        return digest.hexdigest()

    @cached_property
    def counts(self) -> dict[str, int]:
        if video := self.unposed.video:
            return {"bytes of video": video.stat().st_size}
        return {"photos": len(self.unposed.files), "masks": len(self.unposed.masks)}

    @property
    def kept_folder(self) -> str:
        own = self.settings.capture
        return f"poses-{fingerprint(POSES_REVISION, self.digest, own.holdout, own.max_photos)}"

    def frames(self, folder: SceneWriter) -> list[Frame]:
        root = frame_records.photo_root(self.path, folder.path, self.kept_folder)
        store = folder.store(self.kept_folder)
        if saved := store.load("poses"):
            with folder.parsing():
                frames = frame_records.from_json(saved["views"].tobytes(), root)
            if all(frame.photo_is_at_hand for frame in frames):
                return [replace(frame, landmarks=saved.get(str(row))) for row, frame in enumerate(frames)]
        frames = self._found(folder.real_folder(self.kept_folder))
        landmarks = {str(row): own.landmarks for row, own in enumerate(frames) if own.landmarks is not None}
        store.save(
            "poses", landmarks | {"views": np.frombuffer(frame_records.to_json(frames, root), np.uint8)}
        )
        return frames

    def _found(self, folder: Path) -> list[Frame]:
        """A video's frames go into ``folder``. So do COLMAP's working files, which /tmp may not hold."""
        unposed, own, progress = self.unposed, self.settings.capture, self.progress
        require_pycolmap(self.path)
        progress.note("The capture has no poses, so they are found from its pictures alone.")
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir()
        if unposed.video:
            photos = extract_sharp_frames(unposed.video, folder, own.max_photos, progress)
        else:
            photos = sharp_photos(unposed.files, own.max_photos, progress, unposed.masks)
        with tempfile.TemporaryDirectory(dir=folder) as workspace:
            return find_poses(photos, own.holdout, Path(workspace), progress, unposed.masks)


@dataclass(frozen=True, eq=False)
class BareSurface(Capture):
    """A mesh or a cloud whose colour is not read. It has no frames."""

    surface: Surface

    @cached_property
    def digest(self) -> str:
        return self.surface.digest().hex()

    @property
    def counts(self) -> dict[str, int]:
        return {"points": len(self.surface.points)}

    def frames(self, folder: SceneWriter) -> list[Frame]:
        return []

    def build(self, frames: list[Frame], checkpoints: Checkpoints) -> Reconstruction:
        model = voxelised(self.surface, self.settings.build)
        self.progress.note(f"Built {len(model):,} voxels of size {model.world_sizes()[0]:.3g}.")
        return Reconstruction(model, {})

    @property
    def metres_per_unit(self) -> float | None:
        return metres_of_format(self.path)


@dataclass(frozen=True, eq=False)
class UpdatedCapture(Capture):
    """The captures of a scene that has been updated. Its voxels cannot be built again, and its groups can."""

    recorded: Manifest

    @property
    def digest(self) -> str:
        return self.recorded.capture_digest or ""

    @property
    def counts(self) -> dict[str, int]:
        return self.recorded.capture_counts

    @property
    def metres_per_unit(self) -> float | None:
        return self.recorded.metres_per_unit

    @property
    def kept_folder(self) -> str | None:
        return self.recorded.poses

    @property
    def distant_photos(self) -> Path | None:
        return self.recorded.photos

    @property
    def updates(self) -> list[Update]:
        return self.recorded.updates

    def frames(self, folder: SceneWriter) -> list[Frame]:
        frames = results.load_frames(folder)
        for frame in frames:
            if frame.photo_source and not (frame.held_out or frame.photo_is_at_hand):
                raise CaptureError(
                    f"the photo {frame.photo_source.path} is missing.",
                    "Restore it: new groups or captions need the photos of every update.",
                )
        return frames

    def build(self, frames: list[Frame], checkpoints: Checkpoints) -> Reconstruction:
        raise CaptureError(
            "the voxels of this scene are damaged, and its updates cannot be built again.",
            Message("Restore the scene, or pass {option:force=True} and then update it anew."),
        )


def _digest_besides_camera(frame: Frame) -> bytes:
    parts = [
        frame.photo_source.digest() if frame.photo_source else b"",
        b"" if frame.landmarks is None else frame.landmarks.tobytes(),
    ]
    if frame.depth_source:
        parts += [frame.depth_source.digest(), repr(frame.depth_unit).encode()]
    if frame.mask_source:
        parts += [frame.mask_source.digest()]
    if frame.depth_camera:
        parts += [StoredCamera.of(frame.depth_camera).model_dump_json().encode()]
    return b"".join(parts)
