"""Finds a capture's files, and says which were left out."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from pathlib import Path

from natsort import natsorted

from openvoxel.stages import Progress

PHOTO_SUFFIXES = (".png", ".jpg", ".jpeg", ".tif", ".tiff", ".webp", ".bmp")
VIDEO_SUFFIXES = (".mp4", ".mov", ".m4v", ".avi", ".mkv", ".webm")
NAMES_SHOWN = 20


def in_order(paths: Iterable[Path]) -> list[Path]:
    """With 2 before 10."""
    return natsorted(paths, key=Path.as_posix)


def files_in(folder: Path, suffixes: Sequence[str], pattern: str = "*") -> list[Path]:
    """In order, without hidden files such as the ``._`` twins that macOS leaves."""
    return in_order(
        path
        for path in folder.glob(pattern)
        if path.suffix.lower() in suffixes
        and path.is_file()
        and not any(part.startswith(".") for part in path.relative_to(folder).parts)
    )


def note_left_out(progress: Progress, names: Sequence[str], reason: str) -> None:
    if names:
        more = f" and {len(names) - NAMES_SHOWN} more" * (len(names) > NAMES_SHOWN)
        progress.note(f"Left out {len(names)} {reason}: {', '.join(names[:NAMES_SHOWN])}{more}.")
