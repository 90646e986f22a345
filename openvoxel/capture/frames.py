"""A capture as the stages see it: posed frames whose pixels are read when asked for."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from difflib import get_close_matches
from pathlib import Path, PurePosixPath
from unicodedata import normalize

import numpy as np

from openvoxel.capture.sources import DepthSource, MaskSource, PhotoSource, Source
from openvoxel.errors import CaptureError, QueryError
from openvoxel.geometry.box import Point
from openvoxel.geometry.camera import Camera
from openvoxel.geometry.depth_map import DepthMap


@dataclass(frozen=True, eq=False)
class Frame:
    """A camera with what it recorded: colour, depth and a mask, of which any may be missing.

    The stages know a capture only as frames, whether these lie in files, a video, an archive or a bag.
    """

    name: str  # the photo's file name, with as many folders as tell it from the others
    camera: Camera
    photo_source: PhotoSource | None = None
    depth_source: DepthSource | None = None
    depth_unit: float = 1.0  # world units for one unit of the depth source
    held_out: bool = False  # gives a pose to render from; no stage sees its pixels
    depth_camera: Camera | None = None  # where it is not the colour camera
    landmarks: np.ndarray | None = None  # [P, 3] world points that structure from motion found in the photo
    mask_source: MaskSource | None = None  # the user's picture of what to leave out
    up: Point | None = None  # in the world, where the recorder knew it, as from gravity
    is_metric: bool = False  # the layout says that the world is in metres
    own_world: bool = False  # its recorder starts a new world with each scan, as a phone does
    world_frame: str | None = None  # the world's name in ROS, where the capture is a bag

    @property
    def has_colour(self) -> bool:
        return self.photo_source is not None

    @property
    def has_depth(self) -> bool:
        return self.depth_source is not None

    @property
    def photo_is_at_hand(self) -> bool:
        """A held-out frame may be a pose alone, and a scene outlives its capture."""
        return self.photo_source is not None and self.photo_source.exists()

    def moved_to(self, world_from_cam: np.ndarray) -> Frame:
        """With another pose. A depth camera of its own keeps its place beside the colour camera."""
        depth_camera = self.depth_camera
        if depth_camera:
            beside = np.linalg.solve(self.camera.world_from_cam, depth_camera.world_from_cam)
            depth_camera = replace(depth_camera, world_from_cam=world_from_cam @ beside)
        camera = replace(self.camera, world_from_cam=world_from_cam)
        return replace(self, camera=camera, depth_camera=depth_camera)

    def limited_to(self, longest_side: int) -> Frame:
        return replace(
            self,
            camera=self.camera.limited_to(longest_side),
            depth_camera=self.depth_camera and self.depth_camera.limited_to(longest_side),
        )

    def photo(self, *, alpha: bool = False) -> np.ndarray:
        """[H, W, 3] uint8 RGB on the camera's pixel grid, or RGBA. The frame must have colour."""
        assert self.photo_source is not None
        return self.photo_source.read((self.camera.width, self.camera.height), alpha=alpha)

    def mask(self) -> np.ndarray | None:
        """[H, W] bool on the camera's pixel grid, True for the pixels to use. None without a mask."""
        return self.mask_source.read((self.camera.width, self.camera.height)) if self.mask_source else None

    def depth(self) -> DepthMap:
        """In world units, from a pinhole camera; unknown where the mask hides. The frame must have depth."""
        assert self.depth_source is not None
        camera = self.depth_camera or self.camera
        along_z = self.depth_source.read((camera.width, camera.height)) * self.depth_unit
        if (mask := self.mask()) is not None:
            along_z *= self.camera.values_at(mask, camera.unproject(along_z)) if self.depth_camera else mask
        return DepthMap.through_lens(camera, along_z)


def with_cameras(frames: Sequence[Frame], cameras: Mapping[str, Camera]) -> list[Frame]:
    """Each at the pose of the camera that has its name, if one has."""
    return [
        frame.moved_to(cameras[frame.name].world_from_cam) if frame.name in cameras else frame
        for frame in frames
    ]


def known_up(frames: Sequence[Frame]) -> Point | None:
    return next((frame.up for frame in frames if frame.up), None)


def photo_place(frames: Sequence[Frame]) -> Path:
    """The folder or file that holds the photos, or else the depth maps, for a message."""
    return _place(frames[0].photo_source or frames[0].depth_source)


def depth_place(frames: Sequence[Frame]) -> Path:
    """The folder or file that holds the depth maps, for a message."""
    return _place(next(frame.depth_source for frame in frames if frame.has_depth))


def _place(source: Source | None) -> Path:
    assert source is not None
    return source.path if source.key else source.path.parent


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


def holding_out(frames: list[Frame], every: int, names: Sequence[str] = ()) -> list[Frame]:
    """Besides those that the capture holds out itself. Landmarks that needed such a photo go with it."""
    if not every and not names:
        return frames
    training = [frame for frame in frames if not frame.held_out]
    kept = {frame for index, frame in enumerate(training) if not is_held_out(index, every)}
    kept -= {find_frame(frames, name) for name in names}
    if not kept:
        raise CaptureError(f"{photo_place(frames)} has too few photos to hold these out.", "Hold out fewer.")
    seen = [frame.landmarks[:, 0] for frame in kept if frame.landmarks is not None]
    places, counts = np.unique(np.concatenate([[], *seen]), return_counts=True)

    def confirmed(landmarks: np.ndarray | None) -> np.ndarray | None:
        return None if landmarks is None else landmarks[np.isin(landmarks[:, 0], places[counts > 1])]

    return [
        replace(frame, landmarks=confirmed(frame.landmarks))
        if frame in kept
        else replace(frame, held_out=True)
        for frame in frames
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


def with_short_names(frames: dict[PurePosixPath, Frame]) -> list[Frame]:
    return [
        replace(frame, name=name) for frame, name in zip(frames.values(), short_names([*frames]), strict=True)
    ]


def find_frame(frames: Sequence[Frame], name: str) -> Frame:
    """The view of this name, given with or without its suffix."""
    name, *names = (normalize("NFC", text) for text in (name.replace("\\", "/"), *(v.name for v in frames)))
    stems = [own.removesuffix(PurePosixPath(own).suffix) for own in names]
    found = [frame for frame, own in zip(frames, names, strict=True) if own == name]
    found = found or [frame for frame, stem in zip(frames, stems, strict=True) if stem == name]
    if len(found) == 1:
        return found[0]
    if found:
        raise QueryError(
            f"the view {name!r} could be {' or '.join(v.name for v in found)}.", "Add the suffix."
        )
    nearest = get_close_matches(name, stems, n=3, cutoff=0)
    raise QueryError(f"the scene has no view {name!r}.", f"Use a photo's name, such as {', '.join(nearest)}.")
