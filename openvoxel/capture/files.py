"""Finds a capture's files, and says which were left out."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from itertools import islice
from pathlib import Path

from openvoxel.errors import CaptureError
from openvoxel.progress import Progress

PHOTO_SUFFIXES = (".png", ".jpg", ".jpeg", ".tif", ".tiff", ".webp", ".bmp", ".heic", ".heif")
PHOTO_FOLDERS = ("images", "images_2", "images_4", "images_8", ".")
VIDEO_SUFFIXES = (".mp4", ".mov", ".m4v", ".avi", ".mkv", ".webm")
ARCHIVE_SUFFIXES = (".zip", ".r3d")
# instant-ngp's masks lie among the photos, and are white where they hide.
DYNAMIC_MASK = "dynamic_mask_"
DEPTH_NAME = re.compile(r"(.*[._\d-])?depth([._\d-].*)?\.(png|pgm|tiff?|exr|npy)$", re.IGNORECASE)
MASK_NAME = re.compile(rf"{DYNAMIC_MASK}|(.*[._\d-])?(mask|conf|confidence)[._\d-]*\.png$", re.IGNORECASE)
NAMES_SHOWN = 10
MAX_FRAMES = 50_000


def has_content(file: Path) -> bool:
    try:
        return file.is_file() and file.stat().st_size > 0
    except (OSError, ValueError):  # a name that this system cannot have
        return False


def is_video(path: Path) -> bool:
    return path.suffix.lower() in VIDEO_SUFFIXES and not path.is_dir()


def is_archive(path: Path) -> bool:
    return path.suffix.lower() in ARCHIVE_SUFFIXES and not path.is_dir()


def in_order(paths: Iterable[Path]) -> list[Path]:
    """With 2 before 10."""
    from natsort import natsorted

    return natsorted(paths, key=Path.as_posix)


def files_in(folder: Path, suffixes: Sequence[str], pattern: str = "*") -> list[Path]:
    """In order, without hidden files such as the ``._`` twins that macOS leaves."""
    found = (
        path
        for path in folder.glob(pattern)
        if path.suffix.lower() in suffixes
        and path.is_file()
        and not any(part.startswith(".") for part in path.relative_to(folder).parts)
    )
    paths = list(islice(found, MAX_FRAMES + 1))
    check_count(folder, len(paths))
    return in_order(paths) if paths else []


def photos_in(folder: Path, pattern: str = "*") -> list[Path]:
    """Without the masks and depth maps that lie among them. A name that all of them have tells nothing."""
    pictures = files_in(folder, PHOTO_SUFFIXES, pattern)
    return [
        path for path in pictures if not (DEPTH_NAME.match(path.name) or MASK_NAME.match(path.name))
    ] or pictures


def check_count(source: Path, frames: int) -> None:
    if frames > MAX_FRAMES:
        raise CaptureError(
            f"{source} has more than {MAX_FRAMES:,} frames.", "Keep every tenth, or split it into rooms."
        )


def listed(names: Sequence[str], shown: int = NAMES_SHOWN) -> str:
    return ", ".join(names[:shown]) + f" and {len(names) - shown} more" * (len(names) > shown)


def note_left_out(progress: Progress, names: Sequence[str], reason: str) -> None:
    if names:
        progress.note(f"Left out {len(names)} {reason}: {listed(names)}.")
