"""Chooses the sharp ones among many photos, or among a video's frames."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import cv2
import numpy as np
from scipy.ndimage import binary_erosion, median_filter

from openvoxel.capture.files import note_left_out
from openvoxel.capture.images import encode_image, image_size, read_photo, read_photo_mask
from openvoxel.errors import CaptureError
from openvoxel.geometry.camera import size_within
from openvoxel.stages import Progress

SIZE = 640
# A photo is blurred if it is this much less sharp than those taken around it.
BLURRED_SHARE = 0.15
PHOTOS_AROUND = 7
FRAMES_A_SECOND = 3
MIN_FRAMES = 30


def sharp_photos(
    photos: Sequence[Path], limit: int, progress: Progress, masks: Mapping[Path, Path] = {}
) -> list[Path]:
    scores = np.array(
        [_photo_sharpness(photo, masks.get(photo)) for photo in progress.track("Reading photos", photos)]
    )
    blurred = scores < BLURRED_SHARE * median_filter(scores, PHOTOS_AROUND, mode="mirror")
    note_left_out(progress, [photos[int(index)].name for index in np.flatnonzero(blurred)], "blurred photos")
    usable = np.flatnonzero(~blurred)
    if len(usable) > limit:
        progress.note(f"Using {limit} sharp, evenly spread photos of {len(usable)}; see capture.max_photos.")
    return [photos[index] for index in usable[_sharpest(scores[usable], limit)]]


def extract_sharp_frames(video: Path, folder: Path, limit: int, progress: Progress) -> list[Path]:
    """Writes them into ``folder``, each named by its number in the video."""
    progress.note(f"Reading {video.name}.")
    scores = np.array([_sharpness(frame) for frame in _frames(video)])
    if not len(scores):
        raise CaptureError(
            f"{video} cannot be read as a video. Convert it to MP4, or give its frames as photos."
        )
    seconds = len(scores) / max(1.0, cv2.VideoCapture(str(video), cv2.CAP_FFMPEG).get(cv2.CAP_PROP_FPS))
    chosen = _sharpest(scores, min(limit, max(MIN_FRAMES, round(FRAMES_A_SECOND * seconds))))
    paths = {number: folder / f"frame_{number:06}.jpg" for number in chosen}
    folder.mkdir(parents=True, exist_ok=True)
    for number, frame in enumerate(_frames(video)):
        if number in paths:
            paths[number].write_bytes(encode_image(frame, "JPEG", quality=95))
    progress.note(f"Chose {len(paths)} sharp frames of {len(scores)}.")
    return list(paths.values())


def _frames(video: Path) -> Iterator[np.ndarray]:
    reader = cv2.VideoCapture(str(video), cv2.CAP_FFMPEG)
    reader.set(cv2.CAP_PROP_ORIENTATION_AUTO, 1)
    while (result := reader.read())[0]:
        yield cv2.cvtColor(result[1], cv2.COLOR_BGR2RGB)


def _photo_sharpness(photo: Path, mask: Path | None) -> float:
    size = size_within(image_size(photo, upright=True), SIZE)
    usable = mask and read_photo_mask(mask, photo, size, upright=True)
    return _sharpness(read_photo(photo, size, upright=True), usable)


def _sharpness(photo: np.ndarray, usable: np.ndarray | None = None) -> float:
    grey = cv2.cvtColor(photo, cv2.COLOR_RGB2GRAY)
    grey = cv2.resize(grey, size_within((grey.shape[1], grey.shape[0]), SIZE), interpolation=cv2.INTER_AREA)
    inside = np.ones(grey.shape, bool) if usable is None else binary_erosion(usable, border_value=1)
    if not inside.any():
        return 0.0
    return float(cv2.Laplacian(grey, cv2.CV_32F)[inside].var() / (grey[inside].mean() + 1) ** 2)


def _sharpest(scores: np.ndarray, count: int) -> list[int]:
    """The best of each of ``count`` equal runs, so that the choice covers the whole walk."""
    runs = np.array_split(np.arange(len(scores)), min(count, len(scores)))
    return [int(run[scores[run].argmax()]) for run in runs]
