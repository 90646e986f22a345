"""The splat, mesh or cloud that a scene stands for. The scene names it, and exports are cut from it."""

from __future__ import annotations

from pathlib import Path

from openvoxel.capture.surfaces import Surface, read_surface
from openvoxel.errors import CaptureError
from openvoxel.messages import Message
from openvoxel.splats import Gaussians, is_splat, read_splat, splat_files
from openvoxel.store.manifest import ImportedModel

Source = Gaussians | Surface


def read_source(path: Path) -> tuple[Source, ImportedModel]:
    """The model in a file, with its colours, and the record by which a scene knows it again."""
    if is_splat(path):
        return read_splat(path), splat_record(path)
    surface = read_surface(path, colour=True)
    is_plain = bool(len(surface.faces) and surface.appearance and not surface.appearance.textures)
    return surface, ImportedModel(path=path, digest=surface.digest().hex(), vertex_colours=is_plain)


def splat_record(path: Path) -> ImportedModel:
    return ImportedModel.of(path, splat_files(path))


def recorded_source(record: ImportedModel) -> Source:
    """The very model that a scene was made from."""
    if not record.path.exists():
        raise CaptureError(
            f"the scene's source is no longer at {record.path}.",
            Message("Give its new place to {command:run}; finished stages are kept."),
        )
    source, now = read_source(record.path)
    if now.digest != record.digest:
        raise CaptureError(
            f"{record.path} has changed since the scene was made from it.",
            Message("Restore it, or use {command:run} again."),
        )
    return source
