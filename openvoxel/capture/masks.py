"""Finds the masks with which users hide parts of their photos, such as a rig or a passer-by."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from openvoxel.capture.files import DYNAMIC_MASK
from openvoxel.capture.reading import Reading, has_content
from openvoxel.capture.views import View, mask_at

NO_MASK, ALL_MASKED = "without the mask that they name", "wholly masked"
# Enough to tell whether a mask leaves anything, and which landmarks it hides.
CHECKED_SIZE = 640


def find_mask(photo: Path, capture: Path, reading: Reading) -> Path | None:
    """instant-ngp's beside the photo, or COLMAP's in a ``masks`` folder that mirrors the photos' folder."""
    if has_content(beside := photo.with_name(f"{DYNAMIC_MASK}{photo.stem}.png")):
        return beside
    for folder, name in _mirrored(photo, capture):
        for spelling in (f"{name}.png", name.with_suffix(".png"), name):
            mask = folder / reading.find(folder, str(spelling))
            if has_content(mask) and mask != photo:
                return mask
    return None


def _mirrored(photo: Path, capture: Path) -> Iterator[tuple[Path, Path]]:
    """Each ``masks`` folder on the way up from the photo, and the name that the photo would have there."""
    photo, capture = (Path(os.path.normpath(path.absolute())) for path in (photo, capture))
    for base in photo.parents:
        if (base / "masks").is_dir():
            yield base / "masks", (name := photo.relative_to(base))
            if len(name.parts) > 1:
                yield base / "masks", Path(*name.parts[1:])
        if capture.is_relative_to(base):
            return


def with_masks(views: Sequence[View], capture: Path, reading: Reading) -> list[View]:
    """The views with their masks, less the frames and landmarks that those hide."""
    kept = []
    for view in views:
        if view.mask_path and not has_content(view.mask_path):
            if not view.held_out:
                reading.leave_out(view.name, NO_MASK)
                continue
            view = replace(view, mask_path=None)
        view = replace(view, mask_path=view.mask_path or find_mask(view.photo_path, capture, reading))
        small = view.limited_to(CHECKED_SIZE)
        if not view.held_out and (mask := small.mask()) is not None:
            if not mask.any():
                reading.leave_out(view.name, ALL_MASKED)
                continue
            if view.landmarks is not None:
                view = replace(view, landmarks=view.landmarks[mask_at(mask, small.camera, view.landmarks)])
        kept.append(view)
    note_masks([view.mask_path for view in kept if view.mask_path], len(kept), reading)
    return kept


def note_masks(masks: Sequence[Path], photos: int, reading: Reading) -> None:
    if masks:
        hiding = "white" if masks[0].name.startswith(DYNAMIC_MASK) else "black"
        reading.notes.append(
            f"{len(masks)} of {photos} photos have a mask, such as {masks[0].parent.name}/{masks[0].name}. "
            f"What is {hiding} in it is left out."
        )
