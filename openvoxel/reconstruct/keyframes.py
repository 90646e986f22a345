"""The scale of an RGB-D scan, and which of its frames are fused."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from openvoxel.capture.frames import Frame, evenly_spaced
from openvoxel.errors import CaptureError


@dataclass(frozen=True)
class KeyframeOptions:
    views: int = 300  # for each room, evenly spaced, unless the settings give a number
    # A room's area is that of so many places looked at, this share of the distance to the surfaces apart.
    places: int = 16
    place_gap: float = 0.5
    # A frame is added if its pose is this far from all that are chosen: the turn in radians, plus the step as
    # a share of the distance to the surfaces.
    max_gap: float = 0.15
    surveyed_views: int = 32  # for each room
    # Where photos are far finer than depth, as on a phone, detail counts down to this many of their pixels,
    photo_pixels: float = 1.5
    min_depth_pixels: float = 0.5  # but to no less than this many pixels of depth


OPTIONS = KeyframeOptions()
NO_SURFACE = (
    "the depth maps show no surface.",
    "Check that they hold dense depth that no mask hides, and set build.depth_unit to its unit.",
)


@dataclass(frozen=True)
class Survey:
    """Where a scan lies and how fine it is, in world units, from a sample of its frames."""

    middle: np.ndarray  # [3]
    distance: float  # from a camera to a typical surface
    depth_pixel: float  # the width of a depth map's pixel on that surface
    pixel: float  # the width of the finest detail that is worth keeping there
    rooms: float  # its area, by :func:`area_in_rooms`

    @classmethod
    def of(cls, frames: Sequence[Frame], limit: int | None) -> Survey:
        """``limit`` is the most frames that are fused."""
        first = cls._sampled(frames, limit, 1)
        is_large = limit is None and first.rooms > 1 and len(frames) > OPTIONS.views
        return cls._sampled(frames, limit, first.rooms) if is_large else first

    @classmethod
    def _sampled(cls, frames: Sequence[Frame], limit: int | None, rooms: float) -> Survey:
        with_depth = [frame for frame in frames if frame.has_depth]
        spread = evenly_spaced(len(with_depth), limit or round(OPTIONS.views * rooms))
        points, distances, pixels = [], [], []
        for index in spread[:: -(-len(spread) // round(OPTIONS.surveyed_views * rooms))]:
            depth = with_depth[index].depth()
            if (known := depth.values > 0).any():
                points.append(np.median(depth.points(), axis=0))
                distances.append(float(np.median(depth.values[known])))
                pixels.append(distances[-1] / depth.camera.fx)
        if not points:
            raise CaptureError(*NO_SURFACE)
        distance, depth_pixel = float(np.median(distances)), float(np.median(pixels))
        photo_pixels = [distance / frame.camera.fx for frame in frames if frame.has_colour]
        detail = OPTIONS.photo_pixels * np.median(photo_pixels or depth_pixel)
        pixel = float(np.clip(detail, OPTIONS.min_depth_pixels * depth_pixel, depth_pixel))
        return cls(np.median(points, axis=0), distance, depth_pixel, pixel, area_in_rooms(frames, distance))


def area_in_rooms(frames: Sequence[Frame], distance: float) -> float:
    """The area that the cameras look at, from 1 up. Frames and voxels may number in proportion to it."""
    targets, places = pose_places(frames, distance).sum(axis=1), 0
    while len(targets):
        targets = targets[np.linalg.norm(targets - targets[0], axis=1) > OPTIONS.place_gap]
        places += 1
    return max(1.0, places / OPTIONS.places)


def depth_and_colour_keyframes(
    frames: Sequence[Frame], limit: int | None, distance: float
) -> tuple[list[Frame], list[Frame]]:
    """The frames whose depth is fused, and those whose photos colour it. A phone has fewer of the second."""
    return (
        keyframes([frame for frame in frames if frame.has_depth], limit, distance),
        keyframes([frame for frame in frames if frame.has_colour], limit, distance),
    )


def keyframes(frames: Sequence[Frame], limit: int | None, distance: float) -> list[Frame]:
    """Evenly spaced frames. Without a ``limit``, also those whose pose is far from that of all the rest."""
    chosen = np.zeros(len(frames), bool)
    chosen[evenly_spaced(len(frames), limit or round(OPTIONS.views * area_in_rooms(frames, distance)))] = True
    if limit is None:
        places = pose_places(frames, distance)
        for index in np.flatnonzero(~chosen):
            chosen[index] = pose_gaps(places[chosen], places[index]).min() > OPTIONS.max_gap
    return [frame for frame, kept in zip(frames, chosen, strict=True) if kept]


def pose_places(frames: Sequence[Frame], distance: float) -> np.ndarray:
    """[V, 2, 3] each camera's position in units of ``distance``, and the way it looks."""
    places = [(frame.camera.position / distance, frame.camera.rotation[:, 2]) for frame in frames]
    return np.reshape(places, (-1, 2, 3))


def pose_gaps(places: np.ndarray, place: np.ndarray) -> np.ndarray:
    """[V] how far each of some :func:`pose_places` is from one: the step plus the turn."""
    return np.linalg.norm(places - place, axis=2).sum(axis=1)
