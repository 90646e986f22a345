"""Reads a COLMAP project, binary or text."""

from __future__ import annotations

import tempfile
from dataclasses import replace
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np
from natsort import natsorted

from openvoxel.capture.colmap_binary import check_whole
from openvoxel.capture.files import PHOTO_SUFFIXES, check_count, files_in, photos_in
from openvoxel.capture.reading import NO_POSE, Reading, has_content
from openvoxel.capture.views import View, on_photo, short_names
from openvoxel.errors import CaptureError
from openvoxel.geometry.camera import Camera
from openvoxel.geometry.colmap_library import pycolmap
from openvoxel.geometry.lens import PANORAMA, Lens

MODEL_FOLDERS = ("sparse", "sparse/*", "colmap/sparse", "colmap/sparse/*")
MODEL_FILES = ("cameras", "images", "points3D", "rigs", "frames")
PHOTO_FOLDERS = ("images", "images_2", "images_4", "images_8", ".")


def read(capture: Path, reading: Reading) -> list[View] | None:
    files = [file for name in MODEL_FOLDERS for file in files_in(capture, (".bin", ".txt"), f"{name}/*")]
    folders = sorted({file.parent for file in files if file.stem in MODEL_FILES[:3]})
    if not folders:
        return None
    folder, model = max(
        ((folder, _load(folder)) for folder in folders), key=lambda pair: pair[1].num_reg_images()
    )
    if len(folders) > 1:
        reading.notes.append(f"Using {folder}, the largest of {len(folders)} models.")
    images = natsorted(
        (image for image in model.images.values() if image.has_pose), key=lambda image: image.name
    )
    if not images:
        raise CaptureError(f"{folder} places no photo. Remove it to have the poses found again.")
    check_count(folder, len(images))
    names = [image.name for image in images]
    photos = _photo_folder(capture, names, folder, reading)
    has_points = model.compute_num_observations() > 0
    views: dict[PurePosixPath, View] = {}
    for image in images:
        relative = reading.find(photos, image.name, PHOTO_SUFFIXES)
        if not reading.keeps(relative.name, image.cam_from_world().matrix(), photos / relative):
            continue
        try:
            camera = on_photo(camera_of(image), reading.size(photos / relative))
        except ValueError as error:
            raise CaptureError(f"{folder}, image {image.name}: {error}.") from error
        landmarks = landmarks_of(image, model) if has_points else None
        views[relative] = View(relative.name, camera, photos / relative, landmarks=landmarks)
    if not views:
        raise reading.nothing_left(folder)
    known = {photos / reading.find(photos, name, PHOTO_SUFFIXES) for name in names}
    for path in photos_in(photos, "*" if photos == capture else "**/*"):
        if path not in known:
            reading.leave_out(path.name, NO_POSE)
    return [
        replace(view, name=name) for view, name in zip(views.values(), short_names([*views]), strict=True)
    ]


def camera_of(image: Any) -> Camera:
    """``image`` is a placed one of pycolmap's."""
    pose = np.vstack([image.cam_from_world().inverse().matrix(), [0, 0, 0, 1]])
    camera = image.camera
    width, height = camera.width, camera.height
    if camera.model_name == PANORAMA:
        return Camera.panorama(width, height, pose)
    plain = camera.is_perspective_pinhole() and camera.is_undistorted()
    lens = None if plain else Lens(camera.model_name, tuple(camera.params[camera.extra_params_idxs()]))
    focal = camera.focal_length_x, camera.focal_length_y
    return Camera(width, height, *focal, camera.principal_point_x, camera.principal_point_y, pose, lens)


def landmarks_of(image: Any, model: Any) -> np.ndarray:
    ids = [point.point3D_id for point in image.get_observation_points2D()]
    points = np.array([model.point3D(id_).xyz for id_ in ids if model.exists_point3D(id_)]).reshape(-1, 3)
    return points[np.isfinite(points).all(axis=1)]


def _load(folder: Path) -> Any:
    try:
        check_whole(folder)
        model = pycolmap().Reconstruction(folder) if (folder / "images.bin").exists() else _load_text(folder)
        if not all(image.name for image in model.images.values()):
            raise ValueError("an image has no name")
        return model
    except (OSError, ValueError, IndexError, RuntimeError, MemoryError) as error:
        reason = str(error).strip().partition("\n")[0]
        raise CaptureError(
            f"{folder} cannot be read as a COLMAP model ({reason}). Export it again with its cameras, images "
            "and points3D, or remove it to have the poses found."
        ) from error


def _load_text(folder: Path) -> Any:
    # COLMAP stumbles over the mark with which Windows editors begin a file.
    with tempfile.TemporaryDirectory() as plain:
        for file in files_in(folder, [".txt"]):
            if file.stem in MODEL_FILES:
                Path(plain, file.name).write_text(file.read_text("utf-8-sig"), "utf-8")
        model = pycolmap().Reconstruction()
        model.read_text(plain)
        _restore_spaces(model, Path(plain, "images.txt"))
    return model


def _restore_spaces(model: Any, file: Path) -> None:
    """COLMAP writes a name with spaces into its text files, and reads back only the first word."""
    with file.open(encoding="utf-8") as lines:
        for fields in (line.strip().split(maxsplit=9) for line in lines):
            if len(fields) == 10 and fields[0].isdecimal() and model.exists_image(int(fields[0])):
                image = model.image(int(fields[0]))
                if fields[9].startswith(f"{image.name} ") and Path(fields[9]).suffix[1:2].isalpha():
                    image.name = fields[9]


def _photo_folder(capture: Path, names: list[str], model_folder: Path, reading: Reading) -> Path:
    """The first of those that have the most."""
    counts = {
        folder: sum(has_content(folder / reading.find(folder, name, PHOTO_SUFFIXES)) for name in names)
        for folder in (capture / name for name in PHOTO_FOLDERS)
        if folder.is_dir()
    }
    if not any(counts.values()):
        raise CaptureError(
            f"{model_folder} names photos such as {names[0]}, and none is here. Put the photos in "
            f"{capture / 'images'}."
        )
    return max(counts, key=counts.__getitem__)
