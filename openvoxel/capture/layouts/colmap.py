"""Reads a COLMAP project, binary or text."""

from __future__ import annotations

from pathlib import Path, PurePosixPath

from openvoxel.capture.colmap_files import read_model
from openvoxel.capture.colmap_model import SparseModel
from openvoxel.capture.context import NO_POSE, ReadContext
from openvoxel.capture.files import (
    PHOTO_FOLDERS,
    PHOTO_SUFFIXES,
    check_count,
    files_in,
    has_content,
    photos_in,
)
from openvoxel.capture.frames import Frame, on_photo, with_short_names
from openvoxel.capture.sources import PhotoFile
from openvoxel.errors import CaptureError

MODEL_FOLDERS = ("sparse", "sparse/*", "colmap/sparse", "colmap/sparse/*")
# Where the mapper and the undistorter leave a model when they are pointed elsewhere, in order of preference.
OTHER_FOLDERS = (".", "[0-9]*", "colmap", "dense/sparse", "dense/sparse/*", "dense/*/sparse", "dense")


def find(capture: Path, context: ReadContext) -> Path | None:
    """The folder of one of the project's models, or None if ``capture`` is no COLMAP project."""
    return next(iter(_model_folders(capture)), None) if context.colour else None


def read(capture: Path, context: ReadContext) -> list[Frame] | None:
    """The frames of a COLMAP project, with the sparse points that each photo shows.

    ``capture`` is the project, of whose models the largest is read, or the folder of one model.
    The result is None if it is neither.
    """
    if not context.colour or not (folders := _model_folders(capture)):
        return None
    folder, model = max(((folder, _load(folder)) for folder in folders), key=lambda pair: len(pair[1].images))
    if len(folders) > 1:
        context.notes.append(
            f"Using {folder}, the largest of {len(folders)} models. To use another, give its folder as "
            "the capture."
        )
    from natsort import natsorted

    images = natsorted(model.images, key=lambda image: image.name)
    if not images:
        raise CaptureError(f"{folder} has no registered photo.", "Remove it to have the poses found again.")
    check_count(folder, len(images))
    names = [image.name for image in images]
    photos = _photo_folder(capture, names, folder, context)
    frames: dict[PurePosixPath, Frame] = {}
    for image in images:
        relative = context.find(photos, image.name, PHOTO_SUFFIXES)
        if not context.keeps(relative.name, image.cam_from_world.matrix(), photos / relative):
            continue
        try:
            camera = on_photo(image.camera(), context.size(photos / relative))
        except ValueError as error:
            raise CaptureError(f"{folder}, image {image.name}: {error}.") from error
        landmarks = model.landmarks(image) if model.has_observations else None
        frames[relative] = Frame(relative.name, camera, PhotoFile(photos / relative), landmarks=landmarks)
    if not frames:
        raise context.nothing_left(folder)
    known = {photos / context.find(photos, name, PHOTO_SUFFIXES) for name in names}
    for path in photos_in(photos, "**/*" if photos.name in PHOTO_FOLDERS else "*"):
        if path not in known:
            context.leave_out(path.name, NO_POSE)
    return with_short_names(frames)


def _model_folders(capture: Path) -> list[Path]:
    def holding(stem: str, place: str) -> set[Path]:
        return {file.parent for file in files_in(capture, (".bin", ".txt"), f"{place}/{stem}.???")}

    usual = [holding(stem, place) for stem in ("cameras", "images", "points3D") for place in MODEL_FOLDERS]
    # Elsewhere, one file of such a name may be anything.
    others = (holding("cameras", place) & holding("images", place) for place in OTHER_FOLDERS)
    return sorted(set().union(*usual) or next(filter(None, others), set()))


def _load(folder: Path) -> SparseModel:
    try:
        return read_model(folder)
    except (OSError, ValueError) as error:
        reason = f"{Path(error.filename).name} is missing" if isinstance(error, FileNotFoundError) else error
        raise CaptureError(
            f"{folder} cannot be read as a COLMAP model ({reason}).",
            "Export it again with its cameras, images and points3D, or remove it to have the poses found.",
        ) from error


def _photo_folder(capture: Path, names: list[str], model_folder: Path, context: ReadContext) -> Path:
    """The folder with most of the photos. On a tie it is the nearest, as ``dense/`` has undistorted ones."""
    bases = [model_folder, *model_folder.parents[:3]]
    if capture != model_folder and capture.name not in ("sparse", "colmap"):
        bases = [base for base in bases if base.is_relative_to(capture)]
    counts = {
        folder: sum(has_content(folder / context.find(folder, name, PHOTO_SUFFIXES)) for name in names)
        for folder in (base / name for base in bases for name in PHOTO_FOLDERS)
        if folder.is_dir()
    }
    if not any(counts.values()):
        raise CaptureError(
            f"{model_folder} names photos such as {names[0]}, and none is here.",
            f"Put the photos in {capture / 'images'}.",
        )
    return max(counts, key=counts.__getitem__)
