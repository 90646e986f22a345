"""A capture as the stages see it: posed views whose pixels are read when asked for."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from difflib import get_close_matches
from pathlib import Path, PurePosixPath

import numpy as np

from openvoxel.capture.images import read_depth, read_photo
from openvoxel.errors import QueryError
from openvoxel.geometry.camera import Camera


@dataclass(frozen=True, eq=False)
class View:
    name: str  # the photo's file name, with as many folders as tell it from the others
    camera: Camera
    photo_path: Path
    depth_path: Path | None = None
    depth_unit: float = 1.0  # world units for one unit in the depth file
    held_out: bool = False  # gives a pose to render from; no stage sees its pixels

    def limited_to(self, longest_side: int) -> View:
        return replace(self, camera=self.camera.limited_to(longest_side))

    def photo(self) -> np.ndarray:
        """[H, W, 3] uint8 RGB on the camera's pixel grid."""
        return read_photo(self.photo_path, (self.camera.width, self.camera.height))

    def depth(self) -> np.ndarray:
        """[H, W] world units along z on the camera's pixel grid, 0 = unknown."""
        if self.depth_path is None:
            return np.zeros((self.camera.height, self.camera.width), np.float32)
        return read_depth(self.depth_path, (self.camera.width, self.camera.height)) * self.depth_unit


def short_names(paths: Sequence[PurePosixPath]) -> list[str]:
    """Names for distinct paths, with the fewest trailing parts that keep them distinct."""
    for parts in range(1, max(len(path.parts) for path in paths)):
        names = ["/".join(path.parts[-parts:]) for path in paths]
        if len(set(names)) == len(names):
            return names
    return [path.as_posix() for path in paths]


def find_view(views: Sequence[View], name: str) -> View:
    """The view of this name, given with or without its suffix."""
    stems = [view.name.removesuffix(PurePosixPath(view.name).suffix) for view in views]
    found = [view for view in views if view.name == name]
    found = found or [view for view, stem in zip(views, stems, strict=True) if stem == name]
    if len(found) == 1:
        return found[0]
    if found:
        raise QueryError(f"the view {name!r} could be {' or '.join(v.name for v in found)}. Add the suffix.")
    nearest = get_close_matches(name, stems, n=3, cutoff=0)
    raise QueryError(f"the scene has no view {name!r}. Use a photo's name, such as {', '.join(nearest)}.")
