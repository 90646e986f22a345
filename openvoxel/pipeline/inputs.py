"""Tells what kind of capture a request names, and opens it with the model that goes with it."""

from __future__ import annotations

import shutil
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from os import PathLike
from pathlib import Path

import numpy as np
import torch

from openvoxel.capture.images import file_digest
from openvoxel.capture.layouts import kept
from openvoxel.capture.reader import Unposed, read_capture
from openvoxel.capture.surfaces import Surface, is_surface, read_surface
from openvoxel.errors import CaptureError, SceneError
from openvoxel.messages import Message
from openvoxel.pipeline.captures import (
    BareSurface,
    Capture,
    KeptCapture,
    PosedCapture,
    UnposedCapture,
    UpdatedCapture,
)
from openvoxel.pipeline.model_captures import ModelCapture, SplatCapture
from openvoxel.pipeline.replacing import check_updates_stay
from openvoxel.pipeline.request import Request
from openvoxel.progress import Progress
from openvoxel.settings import Settings
from openvoxel.splats import Gaussians, is_splat, read_splat
from openvoxel.store.folder import SceneFolder, fingerprint
from openvoxel.store.manifest import ImportedModel, Manifest
from openvoxel.store.source import read_source, splat_record
from openvoxel.voxels.svraster import model_files

MIN_POINTS = 100  # of a cloud or a splat


def open_capture(
    request: Request, recorded: Manifest | None, settings: Settings, device: torch.device, progress: Progress
) -> Capture:
    """The capture of the request or, if it names none, the one that the scene was made from."""
    if recorded and recorded.updates and not request.force:
        named = open_capture(request, None, settings, device, progress) if request.capture else None
        check_updates_stay(request, recorded, settings, named)
        return UpdatedCapture(named.path if named else recorded.capture, settings, device, progress, recorded)
    path = (request.capture or _recorded_capture(request.scene, recorded)).resolve()
    if is_splat(path) or is_surface(path):
        return _model_alone(path, request, settings, device, progress)
    splat = _splat_of_photos(request, recorded)
    content = read_capture(path, settings, progress, splat.path if splat else None)
    if splat:
        if isinstance(content, Unposed):
            raise CaptureError(
                f"{path} has no poses, and a splat holds none.",
                f"Give the capture that {splat.path} was trained on, with its sparse/ folder, its "
                "transforms.json or the trainer's cameras.json.",
            )
        return SplatCapture(path, settings, device, progress, content, splat)
    if isinstance(content, Unposed):
        return UnposedCapture(content.video or path, settings, device, progress, content)
    is_kept = path.parent == request.scene.resolve() and SceneFolder.keeps_frames_in(path.name)
    return (KeptCapture if is_kept else PosedCapture)(path, settings, device, progress, content)


def _model_alone(
    path: Path, request: Request, settings: Settings, device: torch.device, progress: Progress
) -> Capture:
    if settings.build.depth_only:
        no_faces = np.zeros((0, 3), np.int64)
        surface = (
            Surface(read_splat(path).means.astype(float), no_faces) if is_splat(path) else read_surface(path)
        )
        return BareSurface(path, settings, device, progress, surface)
    if request.splat or settings.capture.holdout or settings.capture.test_views:
        raise CaptureError(
            f"{path} is a model, and has no photos to hold out or to go with a splat.",
            "Give it alone, or give the folder of the photos as the capture.",
        )
    model, record = read_source(path)
    points = model.means[model.drawable()] if isinstance(model, Gaussians) else model.points
    points = points[np.isfinite(points).all(axis=1)]
    is_mesh = isinstance(model, Surface) and len(model.faces)
    if len(np.unique(points[:: 1 + len(points) // 10_000], axis=0)) < (3 if is_mesh else MIN_POINTS):
        raise CaptureError(f"{path} has too few points to form a surface.", "Export the whole model.")
    return ModelCapture(path, settings, device, progress, record, len(points), [model])


def _splat_of_photos(request: Request, recorded: Manifest | None) -> ImportedModel | None:
    """A scene keeps to the splat that it was given, even once the file is gone."""
    if request.splat and not is_splat(request.splat):
        raise CaptureError(
            f"{request.splat} is missing, or no splat.", "Give a PLY, SPZ, SOG or .splat file."
        )
    earlier = recorded.source if recorded and not (request.force or request.svraster) else None
    if earlier and recorded and earlier.path == recorded.capture:
        earlier = None
    path = request.splat or (earlier.path if earlier and earlier.path.exists() else None)
    return splat_record(path.resolve()) if path else earlier


def svraster_model(request: Request, recorded: Manifest | None, capture: Capture) -> ImportedModel | None:
    """A scene keeps to its imported model, even once the model's folder is gone."""
    model = recorded.svraster if recorded and not (request.force or request.splat) else None
    if path := request.svraster or (model.path if model and model.path.exists() else None):
        model = ImportedModel.of(path, model_files(path))
    if model and request.splat:
        raise CaptureError("a scene takes its voxels from one model.", "Give a splat or an SVRaster model.")
    if model and not isinstance(capture, PosedCapture):
        raise CaptureError(
            f"{capture.path} has no poses, and an SVRaster model holds none.",
            f"Give the capture that {model.path} was fitted to, with its sparse/ folder or transforms.json.",
        )
    return model


@contextmanager
def as_capture(frames: str | PathLike[str] | Iterable[object], scene: Path) -> Iterator[Path]:
    """A path as it is. Frames that come as arrays are written into the scene, and named by their contents.

    Their folder is removed afterwards unless the scene has come to use it.
    """
    if isinstance(frames, str | PathLike):
        yield Path(frames)
        return
    try:
        scene.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".frames-", dir=scene) as partial:
            (written := Path(partial, "frames")).mkdir()
            kept.write(written, frames, is_metric=True)
            capture = (
                scene / f"frames-{fingerprint([file_digest(f).hex() for f in sorted(written.iterdir())])}"
            )
            if not (capture / kept.FILE_NAME).exists():
                shutil.rmtree(capture, ignore_errors=True)
                written.rename(capture)
    except OSError as error:
        if not str(error.filename or scene).startswith(str(scene)):
            raise  # from the user's own generator
        raise SceneError(
            f"{scene} cannot be written ({error}).", "Make room or use another folder."
        ) from error
    try:
        yield capture
    finally:
        if capture.name not in _capture_names(scene):
            shutil.rmtree(capture, ignore_errors=True)


def _capture_names(scene: Path) -> set[str]:
    with suppress(SceneError):
        folder = SceneFolder(scene)
        manifests = filter(None, (folder.manifest, folder.read_draft()))
        return {own.capture.name for manifest in manifests for own in manifest.captures}
    return set()


def _recorded_capture(scene: Path, recorded: Manifest | None) -> Path:
    assert recorded is not None
    # A copy of a scene has its own copy of the frames that came as arrays.
    capture = scene / recorded.poses if recorded.poses == recorded.capture.name else recorded.capture
    if not capture.exists():
        raise CaptureError(
            f"the scene's capture is no longer at {capture}.",
            Message("Give its new place to {command:run}; finished stages are kept."),
        )
    return capture
