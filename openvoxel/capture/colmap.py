"""Reads a COLMAP project, binary or text."""

from __future__ import annotations

from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np
from natsort import natsorted

from openvoxel.capture.colmap_binary import check_whole
from openvoxel.capture.files import PHOTO_SUFFIXES, files_in, note_left_out
from openvoxel.capture.images import image_size
from openvoxel.capture.views import View, on_photo, short_names
from openvoxel.errors import CaptureError
from openvoxel.geometry.camera import Camera
from openvoxel.geometry.colmap_library import pycolmap
from openvoxel.geometry.lens import PANORAMA, Lens
from openvoxel.stages import Progress

MODEL_FOLDERS = ("sparse", "sparse/*", "colmap/sparse", "colmap/sparse/*")
PHOTO_FOLDERS = ("images", "images_2", "images_4", "images_8", ".")


def read(capture: Path, progress: Progress) -> list[View] | None:
    files = [file for name in MODEL_FOLDERS for file in files_in(capture, (".bin", ".txt"), f"{name}/*")]
    folders = sorted({file.parent for file in files if file.stem in ("cameras", "images", "points3D")})
    if not folders:
        return None
    folder, model = max(
        ((folder, _load(folder)) for folder in folders), key=lambda pair: pair[1].num_reg_images()
    )
    if len(folders) > 1:
        progress.note(f"Using {folder}, the largest of {len(folders)} models.")
    images = natsorted(
        (image for image in model.images.values() if image.has_pose), key=lambda image: image.name
    )
    if not images:
        raise CaptureError(f"{folder} places no photo. Remove it to have the poses found again.")
    names = [PurePosixPath(image.name.replace("\\", "/")) for image in images]
    photos = _photo_folder(capture, names[0], folder)
    has_points = model.compute_num_observations() > 0
    views = []
    for image, relative, name in zip(images, names, short_names(names), strict=True):
        try:
            camera = on_photo(camera_of(image), image_size(photos / relative))
        except ValueError as error:
            raise CaptureError(f"{folder}, image {image.name}: {error}.") from error
        landmarks = landmarks_of(image, model) if has_points else None
        views.append(View(name, camera, photos / relative, landmarks=landmarks))
    placed = {view.photo_path for view in views}
    present = files_in(photos, PHOTO_SUFFIXES, "*" if photos == capture else "**/*")
    note_left_out(
        progress, [path.name for path in present if path not in placed], "photos that COLMAP did not place"
    )
    return views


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
    return np.array([model.point3D(id_).xyz for id_ in ids if model.exists_point3D(id_)]).reshape(-1, 3)


def _load(folder: Path) -> Any:
    try:
        check_whole(folder)
        model = pycolmap().Reconstruction(folder)
        if not (folder / "images.bin").exists():
            _restore_spaces(model, folder / "images.txt")
        return model
    except (OSError, ValueError, IndexError, RuntimeError, MemoryError) as error:
        reason = str(error).strip().partition("\n")[0]
        raise CaptureError(
            f"{folder} cannot be read as a COLMAP model ({reason}). Export it again with its cameras, images "
            "and points3D, or remove it to have the poses found."
        ) from error


def _restore_spaces(model: Any, file: Path) -> None:
    """COLMAP writes a name with spaces into its text files, and reads back only the first word."""
    with file.open(encoding="utf-8") as lines:
        for fields in (line.strip().split(maxsplit=9) for line in lines):
            if len(fields) == 10 and fields[0].isdecimal() and model.exists_image(int(fields[0])):
                image = model.image(int(fields[0]))
                if fields[9].startswith(f"{image.name} ") and Path(fields[9]).suffix[1:2].isalpha():
                    image.name = fields[9]


def _photo_folder(capture: Path, first: PurePosixPath, model_folder: Path) -> Path:
    for name in PHOTO_FOLDERS:
        if (capture / name / first).is_file():
            return capture / name
    raise CaptureError(
        f"{model_folder} names the photo {first}, which is missing. Put the photos in {capture / 'images'}."
    )
