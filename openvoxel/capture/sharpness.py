"""Measures sharpness, and chooses the sharp ones among many photos or among a video's frames."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path

import cv2
import numpy as np
from scipy.ndimage import binary_erosion, median_filter

from openvoxel.capture.files import note_left_out
from openvoxel.capture.images import encode_image, image_size, read_photo, read_photo_mask
from openvoxel.capture.overlap import THUMBNAIL_SIZE, overlapping_runs
from openvoxel.capture.video import read_frames
from openvoxel.geometry.camera import size_within
from openvoxel.progress import Progress

SIZE = 640
# A photo is blurred if it is this much less sharp than those taken around it.
BLURRED_SHARE = 0.15
PHOTOS_AROUND = 7
FRAMES_A_SECOND = 3
MIN_FRAMES = 30
USUAL_PHOTOS = 150


def sharp_photos(
    photos: Sequence[Path], limit: int | None, progress: Progress, masks: Mapping[Path, Path] = {}
) -> list[Path]:
    """At most ``limit``, or else as many as follow each other with enough overlap."""
    scores = np.array(
        [_photo_sharpness(photo, masks.get(photo)) for photo in progress.track("Reading photos", photos)]
    )
    blurred = scores < BLURRED_SHARE * median_filter(scores, PHOTOS_AROUND, mode="mirror")
    note_left_out(progress, [photos[int(index)].name for index in np.flatnonzero(blurred)], "blurred photos")
    usable = np.flatnonzero(~blurred)
    chosen = _thinned([photos[index] for index in usable.tolist()], scores[usable], limit, progress)
    if len(chosen) < len(usable):
        progress.note(
            f"Using {len(chosen)} sharp, well spread photos of {len(usable)}; see capture.max_photos."
        )
    return chosen


def extract_sharp_frames(video: Path, folder: Path, limit: int | None, progress: Progress) -> list[Path]:
    """Writes them into ``folder``, each named by its number in the video."""
    progress.note(f"Reading {video.name}.")
    rows = []
    for frame in read_frames(video):
        rows.append((frame.number, frame.damaged, _sharpness(frame.pixels(SIZE))))
    numbers, damaged, scores = map(np.array, zip(*rows, strict=True))
    if (lost := numbers[-1] + 1 - len(numbers)) or damaged.any():
        progress.note(
            f"{video.name} is damaged: {lost} frames are lost, and {damaged.sum()} may be flawed. "
            "A flawed one is used only where no other is near."
        )
    seconds = len(scores) / max(1.0, frame.rate)
    count = min(limit or len(scores), max(MIN_FRAMES, round(FRAMES_A_SECOND * seconds)))
    # A decoder's flaws have sharp edges, so flawed frames rank below all others.
    scores = scores - damaged * (scores.max() + 1)
    best = _sharpest(scores, np.array_split(np.arange(len(scores)), min(count, len(scores))))
    chosen = set(numbers[best].tolist())
    folder.mkdir(parents=True, exist_ok=True)
    paths = []
    for frame in read_frames(video):
        if frame.number in chosen:
            paths.append(folder / f"frame_{frame.number:06}.jpg")
            paths[-1].write_bytes(encode_image(frame.pixels(), "JPEG", quality=95))
    kept = _thinned(paths, scores[best], limit, progress)
    for path in {*paths} - {*kept}:
        path.unlink()
    progress.note(f"Chose {len(kept)} sharp frames of {len(scores)}.")
    return kept


def edge_strength(photo: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    """[H, W] squared gradients at ``size`` (width, height), whatever the exposure. Blur lowers them."""
    grey = cv2.cvtColor(photo, cv2.COLOR_RGB2GRAY)
    squares = cv2.Sobel(grey, cv2.CV_32F, 1, 0) ** 2 + cv2.Sobel(grey, cv2.CV_32F, 0, 1) ** 2
    return cv2.resize(squares, size, interpolation=cv2.INTER_AREA) / (grey.mean() + 1) ** 2


def _photo_sharpness(photo: Path, mask: Path | None) -> float:
    size = size_within(image_size(photo, upright=True), SIZE)
    usable = read_photo_mask(mask, photo, size, upright=True) if mask else None
    return _sharpness(read_photo(photo, size, upright=True), usable)


def _sharpness(photo: np.ndarray, usable: np.ndarray | None = None) -> float:
    """The variance of the Laplacian: one number for a photo, which slight blur lowers more than its edges."""
    grey = cv2.cvtColor(photo, cv2.COLOR_RGB2GRAY)
    inside = np.ones(grey.shape, bool) if usable is None else binary_erosion(usable, border_value=1)
    if not inside.any():
        return 0.0
    return float(cv2.Laplacian(grey, cv2.CV_32F)[inside].var() / (grey[inside].mean() + 1) ** 2)


def _thinned(photos: Sequence[Path], scores: np.ndarray, limit: int | None, progress: Progress) -> list[Path]:
    def thumbnail(row: int) -> np.ndarray:
        size = size_within(image_size(photos[row], upright=True), THUMBNAIL_SIZE)
        return read_photo(photos[row], size, upright=True)

    if limit:
        runs = np.array_split(np.arange(len(photos)), min(limit, len(photos)))
    else:
        runs = overlapping_runs(len(photos), thumbnail, USUAL_PHOTOS, progress)
    return [photos[row] for row in _sharpest(scores, runs)]


def _sharpest(scores: np.ndarray, runs: Sequence[np.ndarray]) -> list[int]:
    """The best of each run, so that the choice covers the whole walk."""
    return [int(run[scores[run].argmax()]) for run in runs]
