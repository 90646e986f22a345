"""Reads LLFF's ``poses_bounds.npy``."""

from __future__ import annotations

from pathlib import Path

import numpy as np

from openvoxel.capture.files import PHOTO_FOLDERS, photos_in
from openvoxel.capture.reading import Reading
from openvoxel.capture.views import View, on_photo
from openvoxel.errors import CaptureError
from openvoxel.geometry.camera import Camera

FILE_NAME = "poses_bounds.npy"


def read(capture: Path, reading: Reading) -> list[View] | None:
    """The file names no photo: its rows follow the photos' names, sorted as plain text."""
    file = capture / FILE_NAME
    if not reading.colour or not file.is_file():
        return None
    try:
        rows = np.lib.format.open_memmap(file, "r")
        if rows.ndim != 2 or rows.shape[1] != 17 or rows.dtype.kind != "f":
            raise ValueError("it must have 17 numbers for each photo")
        folders = (photos_in(capture / name) for name in PHOTO_FOLDERS)
        if not (photos := next((found for found in folders if len(found) == len(rows)), None)):
            reading.notes.append(f"{file} has {len(rows)} poses, and no folder here has as many photos.")
            return None
        views = [_view(photo, row, reading) for photo, row in zip(sorted(photos), rows, strict=True)]
    except (OSError, ValueError, OverflowError) as error:
        raise CaptureError(f"{file} cannot be used ({error}). Remove it to have the poses found.") from error
    return reading.usable(file, [view for view in views if view])


def _view(photo: Path, row: np.ndarray, reading: Reading) -> View | None:
    down, right, back, position, intrinsics = row[:15].reshape(3, 5).T
    height, width, focal = intrinsics.tolist()
    pose = np.vstack([np.stack([right, down, -back, position], axis=1), [0, 0, 0, 1]])
    if not reading.keeps(photo.name, pose, photo):
        return None
    camera = Camera(round(width), round(height), focal, focal, width / 2, height / 2, pose)
    return View(photo.name, on_photo(camera, reading.size(photo)), photo)
