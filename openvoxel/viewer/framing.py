"""Where to look from: at the whole scene, or at some of its objects."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import product

import numpy as np
from pydantic import BaseModel, ConfigDict, Field

from openvoxel.capture.frames import evenly_spaced
from openvoxel.geometry.box import Point, as_point
from openvoxel.geometry.camera import Camera
from openvoxel.geometry.transform import upright_from_world
from openvoxel.raster.rasterizer import Rasterizer
from openvoxel.scenemap.entries import SceneObject

HALF_FIELD = float(np.tan(np.radians(25)))  # the tangent of half the angle from top to bottom
SURVEY_VIEWS = 100
SURVEY_SIZE = 24
_CORNERS = np.array([*product((-0.5, 0.5), repeat=3)])


@dataclass(frozen=True)
class FramingOptions:
    backdrop: float = 2.5  # in median distances from the middle: what lies farther is not framed
    scene_fill: float = 0.94  # the share of the picture's side that the whole scene takes
    object_fill: float = 0.6  # the share that chosen objects take
    least_distance: float = 0.35  # in the scene's radius, so that a small thing keeps its surroundings
    most_distance: float = 12.0  # in a thing's own size, which wins over the last
    overview_pitch: float = 48.0  # degrees below level, to look into a room
    least_pitch: float = 15.0  # degrees, for an overview along the photos' own direction
    most_pitch: float = 75.0  # degrees, to look over walls between several objects
    one_sided: float = 0.75  # the length of the photos' mean direction from which they all look one way
    subject_views: float = 0.6  # the share of the photos that have a point of their subject in the picture
    subject_share: float = 0.4  # the share of their pixels that such points take, if there is a subject
    good_enough: float = 0.5  # the share of its best sight that each object needs, to keep a direction


class Pose(BaseModel):
    """The viewer's camera, in the world. It is always level."""

    model_config = ConfigDict(allow_inf_nan=False)

    eye: Point
    target: Point  # what it looks at, and orbits about
    storey: int = Field(0, ge=0)  # the one that is opened


@dataclass(frozen=True, eq=False)
class Framing:
    """The part of a scene that is worth framing, and the direction from which it is first seen."""

    up: np.ndarray
    points: np.ndarray  # [P, 3] on the surfaces that the photos show
    middle: np.ndarray
    radius: float
    forward: np.ndarray
    options: FramingOptions

    @classmethod
    def of(
        cls,
        rasterizer: Rasterizer,
        centers: np.ndarray,
        cameras: Sequence[Camera],
        up: np.ndarray,
        options: FramingOptions,
    ) -> Framing:
        surveyed = [cameras[i].limited_to(SURVEY_SIZE) for i in evenly_spaced(len(cameras), SURVEY_VIEWS)]
        seen = [hits.points()[hits.solid.cpu().numpy()] for hits in map(rasterizer.trace, surveyed)]
        points = np.concatenate(seen) if any(map(len, seen)) else centers[evenly_spaced(len(centers), 50_000)]
        distances = np.linalg.norm(points - np.median(points, axis=0), axis=1)
        near, pitches = distances <= options.backdrop * np.median(distances), (options.overview_pitch,) * 2
        forwards = np.reshape([camera.rotation[:, 2] for camera in surveyed] or [np.zeros(3)], (-1, 3))
        if np.linalg.norm(forwards.mean(axis=0)) >= options.one_sided:
            pitches = options.least_pitch, options.most_pitch
        elif (subject := _subject(points, surveyed, options)).any():
            pitch = np.degrees(np.arcsin(np.median(-forwards @ up)))
            near, pitches = subject, (float(np.clip(pitch, options.least_pitch, options.most_pitch)),) * 2
        points = points[near]
        middle = points.mean(axis=0)
        radius = float(np.linalg.norm(points - middle, axis=1).max()) or 1.0
        return cls(up, points, middle, radius, _pitched(forwards.mean(axis=0), up, *pitches), options)

    def camera(self, pose: Pose, width: int, height: int) -> Camera:
        eye, target = np.array([pose.eye, pose.target])
        return Camera.looking_at(eye, target, self.up, (width, height), height / 2 / HALF_FIELD)

    def overview(self, points: np.ndarray, aspect: float, storey: int) -> Pose:
        """The pose that shows all these points of the scene."""
        return self._fitted(points, self.forward, aspect, self.options.scene_fill, 0, storey)

    def from_above(self, points: np.ndarray, direction: np.ndarray, aspect: float, storey: int) -> Pose:
        """A pose with the direction's bearing that looks down on these points, over any walls."""
        return self._fitted(points, self._steep(direction), aspect, self.options.object_fill, 0, storey)

    def close_up(
        self,
        entries: Sequence[SceneObject],
        directions: Sequence[np.ndarray],
        aspect: float,
        storey: int,
        pixels: Callable[[Pose], np.ndarray],
    ) -> Pose:
        """A pose that has all the entries in its picture.

        It looks along the first of ``directions`` from which they all show well, or else from above.
        ``pixels`` counts how much of each entry a pose shows.
        """
        options, corners = self.options, np.concatenate([self._corners(entry) for entry in entries])
        size = float(np.linalg.norm(np.ptp(corners, axis=0)))
        least = min(options.least_distance * self.radius, options.most_distance * size)
        forwards = [
            _pitched(direction, self.up, -options.most_pitch, options.most_pitch) for direction in directions
        ]
        forwards.append(self._steep(directions[0]))
        poses = [
            self._fitted(corners, forward, aspect, options.object_fill, least, storey) for forward in forwards
        ]
        counts = np.array([*map(pixels, poses)])
        shares = (counts + 1) / (counts.max(axis=0) + 1)
        return poses[int(shares.clip(max=options.good_enough).sum(axis=1).argmax())]

    def _steep(self, direction: np.ndarray) -> np.ndarray:
        return _pitched(direction, self.up, self.options.most_pitch, self.options.most_pitch)

    def _fitted(
        self, points: np.ndarray, forward: np.ndarray, aspect: float, fill: float, least: float, storey: int
    ) -> Pose:
        """The nearest pose, no nearer than ``least``, in whose picture the points take the share ``fill``."""
        axes = Camera.looking_at(np.zeros(3), forward, self.up, (1, 1), 1).rotation
        local, slopes = (points - self.middle) @ axes, fill * HALF_FIELD * np.array([aspect, 1])
        # Each side of the view's pyramid is pushed in until it touches a point.
        high, low = ((sign * local[:, :2] - slopes * local[:, 2:]).max(axis=0) for sign in (1, -1))
        depth = float(np.median(local[:, 2]))
        back = min((-(high + low) / (2 * slopes)).min(), depth - max(least, 1e-3 * self.radius))
        eye, target = (self.middle + axes @ [*(high - low) / 2, z] for z in (back, depth))
        return Pose(eye=as_point(eye), target=as_point(target), storey=storey)

    def _corners(self, entry: SceneObject) -> np.ndarray:
        if (box := entry.upright_box) is None:
            return np.mean([entry.box.min, entry.box.max], axis=0) + _CORNERS * entry.box.size
        return box.center + (_CORNERS * box.size) @ [box.along, np.cross(self.up, box.along), self.up]


def _subject(points: np.ndarray, cameras: Sequence[Camera], options: FramingOptions) -> np.ndarray:
    """[P] the points of what the cameras go around. None is true where they look about them in a room."""
    views = sum((camera.contains(camera.project(points)[0]) for camera in cameras), np.zeros(len(points)))
    shared = views > options.subject_views * len(cameras)
    return shared & (shared.mean() >= options.subject_share)


def _pitched(direction: np.ndarray, up: np.ndarray, least: float, most: float) -> np.ndarray:
    """A unit vector with the direction's bearing, which looks down by ``least`` to ``most`` degrees."""
    turn = upright_from_world(up)
    x, y, z = turn @ direction
    bearing, pitch = np.arctan2(y, x), np.clip(np.arctan2(-z, np.hypot(x, y)), *np.radians([least, most]))
    return np.array([np.cos(pitch) * np.cos(bearing), np.cos(pitch) * np.sin(bearing), -np.sin(pitch)]) @ turn
