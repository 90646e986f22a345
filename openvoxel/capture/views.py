"""A capture as the stages see it: posed views whose pixels are read when asked for."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from difflib import get_close_matches
from pathlib import Path, PurePosixPath
from unicodedata import normalize

import numpy as np

from openvoxel.capture.images import read_depth, read_photo, read_photo_mask
from openvoxel.errors import CaptureError, QueryError
from openvoxel.geometry.camera import Camera
from openvoxel.geometry.depth_map import DepthMap


@dataclass(frozen=True, eq=False)
class View:
    name: str  # the photo's file name, with as many folders as tell it from the others
    camera: Camera
    photo_path: Path
    depth_path: Path | None = None
    depth_unit: float = 1.0  # world units for one unit in the depth file
    held_out: bool = False  # gives a pose to render from; no stage sees its pixels
    depth_camera: Camera | None = None  # where it is not the colour camera
    landmarks: np.ndarray | None = None  # [P, 3] world points that structure from motion found in the photo
    upright: bool = False  # the camera is that of the photo turned as its EXIF tag asks
    mask_path: Path | None = None  # the user's picture of what to leave out of the photo

    def limited_to(self, longest_side: int) -> View:
        return replace(
            self,
            camera=self.camera.limited_to(longest_side),
            depth_camera=self.depth_camera and self.depth_camera.limited_to(longest_side),
        )

    def photo(self, *, alpha: bool = False) -> np.ndarray:
        """[H, W, 3] uint8 RGB on the camera's pixel grid, or RGBA. What is transparent is white."""
        size = (self.camera.width, self.camera.height)
        return read_photo(self.photo_path, size, upright=self.upright, alpha=alpha)

    def mask(self) -> np.ndarray | None:
        """[H, W] bool on the camera's pixel grid, True for the pixels to use. None without a mask."""
        if self.mask_path is None:
            return None
        size = (self.camera.width, self.camera.height)
        return read_photo_mask(self.mask_path, self.photo_path, size, upright=self.upright)

    def depth(self) -> DepthMap:
        """In world units, from a pinhole camera; unknown where the mask hides. The view must have depth."""
        assert self.depth_path is not None
        camera = self.depth_camera or self.camera
        along_z = read_depth(self.depth_path, (camera.width, camera.height)) * self.depth_unit
        if (mask := self.mask()) is not None:
            along_z *= mask_at(mask, self.camera, camera.unproject(along_z)) if self.depth_camera else mask
        return DepthMap.through_lens(camera, along_z)


def mask_at(mask: np.ndarray, camera: Camera, points: np.ndarray) -> np.ndarray:
    """[...] bool for [..., 3] world points. Beyond the picture, the mask continues as it is at its edge."""
    pixels = np.nan_to_num(camera.project(points)[0]).clip(0, (camera.width - 1, camera.height - 1))
    return mask[pixels[..., 1].astype(int), pixels[..., 0].astype(int)]


def on_photo(camera: Camera, size: tuple[int, int]) -> Camera:
    """The camera on the pixels of a photo that may be a reduced copy of the one that it describes."""
    if not camera.has_shape_of(*size):
        raise ValueError(
            f"its photo is {size[0]}x{size[1]} but its camera is {camera.width}x{camera.height}. "
            "Use the photo that the pose was made from, neither cropped nor turned"
        )
    return camera.resized(*size)


def is_held_out(index: int, every: int) -> bool:
    return every > 0 and index % every == 0


def holding_out(views: list[View], every: int, names: Sequence[str] = ()) -> list[View]:
    """Besides those that the capture holds out itself. Landmarks that needed such a photo go with it."""
    if not every and not names:
        return views
    training = [view for view in views if not view.held_out]
    kept = {view for index, view in enumerate(training) if not is_held_out(index, every)}
    kept -= {find_view(views, name) for name in names}
    if not kept:
        raise CaptureError(
            f"{views[0].photo_path.parent} has too few photos to hold these out. Hold out fewer."
        )
    sightings = [view.landmarks[:, 0] for view in kept if view.landmarks is not None]
    places, counts = np.unique(np.concatenate([[], *sightings]), return_counts=True)

    def confirmed(landmarks: np.ndarray | None) -> np.ndarray | None:
        return None if landmarks is None else landmarks[np.isin(landmarks[:, 0], places[counts > 1])]

    return [
        replace(view, landmarks=confirmed(view.landmarks)) if view in kept else replace(view, held_out=True)
        for view in views
    ]


def evenly_spaced(count: int, limit: int) -> list[int]:
    return np.linspace(0, count - 1, min(count, limit)).round().astype(int).tolist()


def short_names(paths: Sequence[PurePosixPath]) -> list[str]:
    """Names for distinct paths, with the fewest trailing parts that keep them distinct."""
    for parts in range(1, max(len(path.parts) for path in paths) if paths else 0):
        names = ["/".join(path.parts[-parts:]) for path in paths]
        if len(set(names)) == len(names):
            return names
    return [path.as_posix() for path in paths]


def with_short_names(views: dict[PurePosixPath, View]) -> list[View]:
    return [
        replace(view, name=name) for view, name in zip(views.values(), short_names([*views]), strict=True)
    ]


def find_view(views: Sequence[View], name: str) -> View:
    """The view of this name, given with or without its suffix."""
    name, *names = (normalize("NFC", text) for text in (name.replace("\\", "/"), *(v.name for v in views)))
    stems = [own.removesuffix(PurePosixPath(own).suffix) for own in names]
    found = [view for view, own in zip(views, names, strict=True) if own == name]
    found = found or [view for view, stem in zip(views, stems, strict=True) if stem == name]
    if len(found) == 1:
        return found[0]
    if found:
        raise QueryError(f"the view {name!r} could be {' or '.join(v.name for v in found)}. Add the suffix.")
    nearest = get_close_matches(name, stems, n=3, cutoff=0)
    raise QueryError(f"the scene has no view {name!r}. Use a photo's name, such as {', '.join(nearest)}.")
