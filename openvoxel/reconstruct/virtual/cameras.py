"""Chooses virtual cameras that cover a model: inside it if it is a room, and else around it."""

from __future__ import annotations

import logging
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import islice, product

import numpy as np
import torch
from scipy.sparse import csr_array
from scipy.spatial import KDTree

from openvoxel.geometry.camera import Camera
from openvoxel.geometry.points import nearest, surface_normals, unit
from openvoxel.geometry.transform import upright_from_world
from openvoxel.geometry.view_cover import greedy_cover
from openvoxel.progress import Progress
from openvoxel.reconstruct.virtual.renderers import Samples, SplatRenderer, centred_blobs

logger = logging.getLogger(__name__)

NORMAL_NEIGHBOURS = 16


@dataclass(frozen=True)
class CameraOptions:
    widths: tuple[int, int] = (640, 1024)  # pixels: the least and the most. The model's detail decides
    # The voxels follow the depth maps, and need be no finer than the model.
    least_depth_width: int = 320  # pixels
    photo_detail: float = 2.0  # pixels across the model's finest detail
    depth_detail: float = 4.0
    survey_width: int = 64  # pixels, at which the candidates are tried
    floater_spacing: float = 4.0  # a point whose neighbours are this many times farther than usual floats
    rim: float = 0.005  # the share of the points that may lie beyond each side of the model's box
    # Inside a room. Lengths are in the room's height.
    places: int = 80  # on a grid over the floor
    eye: float = 0.55  # above the floor
    clearance: float = 0.12  # from any surface
    enclosure: float = 0.6  # the share of the headings in which a surface rises above a place inside
    min_walls: float = 0.2  # the share of the points that must lie on upright surfaces, for a room
    min_inside: float = 0.12  # the share of the places that must be inside and over a floor, for a room
    level: float = 0.96  # the least cosine between a floor's normal and up
    upright: float = 0.3  # the most for a wall
    headings: int = 8
    pitches: tuple[float, ...] = (-30, -10)  # degrees
    # A coarse model is a blur from close by, and has no small things. It gets wider and farther views.
    details: tuple[float, float] = (0.004, 0.012)  # the finest detail of a fine model, and of a coarse one
    focals: tuple[float, float] = (0.9, 0.7)  # for those two, in picture widths
    reaches: tuple[float, float] = (0.8, 1.1)  # for those two: a surface that is farther is seen less well
    # Around an object.
    focal: float = 0.9  # in picture widths, as a phone's or a depth camera's
    orbit: int = 20  # cameras on one ring
    elevations: tuple[float, ...] = (5, 25, 45)  # degrees
    min_ground: float = 0.1  # the share of the points that must lie on level surfaces, for a ground
    ground_value: float = 0.25  # of a look at the ground, against one at what stands on it
    min_subject: float = 0.02  # the share of the points that must stand on the ground, to be framed alone
    framed: tuple[float, ...] = (0.99, 0.75, 0.4)  # the shares of the points in the picture, a ring each
    side_power: float = 6.0  # a camera votes on which side is the front by its value to this power
    overviews: int = 16  # cameras that show all of the subject, so that it is outlined whole
    # The cover.
    back_value: float = 0.1  # of a look at a face from behind
    max_back: float = 0.25  # a camera that sees a larger share from behind stands in or behind something
    repeat_value: float = 0.6  # of a further look at a point, against the look before it
    min_gain: float = 0.08  # of an average candidate's value, which the next camera must add
    counts: tuple[int, int] = (40, 300)  # the fewest and the most cameras


@dataclass(frozen=True)
class Coverage:
    cameras: list[Camera]  # the most useful first
    depth_size: int  # pixels along the longer side of their depth maps
    is_inside: bool  # they stand in a room, and not around the model


class Survey:
    """A coarse stand-in for a model, which draws quickly and tells which samples a camera sees."""

    def __init__(self, samples: Samples, device: torch.device, options: CameraOptions) -> None:
        spacing = nearest(KDTree(samples.points), samples.points, NORMAL_NEIGHBOURS)[0][:, -1]
        solid = spacing <= options.floater_spacing * np.median(spacing)
        self.points, self._spacing = samples.points[solid], spacing[solid]
        self._sides = None if samples.normals is None else samples.normals[solid]
        self._tree, self._detail, self._options = KDTree(self.points), samples.detail, options
        surfaces, self._middle = centred_blobs(self.points)
        self._surfaces = SplatRenderer(surfaces, device, self._middle)
        self._renderer = SplatRenderer(samples.with_largest(surfaces, self._middle), device, self._middle)

    @cached_property
    def normals(self) -> np.ndarray:
        """[P, 3] of either sign."""
        return surface_normals(self.points, nearest(self._tree, self.points, NORMAL_NEIGHBOURS)[1])

    def places_inside(self, up: np.ndarray) -> np.ndarray:
        """[E, 3] where a person could hold a camera. None at all, unless the model is a room."""
        options, (low, high) = self._options, self._box(up)
        sides = high - low
        if (np.abs(self.normals @ up) < options.upright).mean() < options.min_walls:
            return np.zeros((0, 3))
        counts = np.maximum(1, np.rint(sides[:2] * np.sqrt(options.places / max(sides[:2].prod(), 1e-300))))
        ticks = [(np.arange(count) + 0.5) / count for count in counts.clip(max=options.places)]
        places = (low + sides * np.array([*product(*ticks, [options.eye])])) @ upright_from_world(up)
        clear = places[self._tree.query(places)[0] > options.clearance * sides[2]]
        inside = clear[[self._enclosure(place, up) >= options.enclosure for place in clear]]
        # A thing is hollow too, but has no floor that faces its inside.
        gaps, below = self._tree.query(inside - (inside @ up - low[2])[:, None] * up)
        facing = np.abs(self.normals[below] @ up) if self._sides is None else self._sides[below] @ up
        on_a_floor = (gaps < options.clearance * sides[2]) & (facing > options.level)
        return inside if on_a_floor.sum() >= options.min_inside * len(places) else inside[:0]

    def cover(self, up: np.ndarray, progress: Progress) -> Coverage:
        """A greedy cover of the samples. It has no camera if none sees any."""
        options, is_inside = self._options, bool(len(places := self.places_inside(up)))
        chosen = self._in_room(places, up, progress) if is_inside else self._around(up, progress)
        if not chosen:
            return Coverage([], 0, False)
        depths = [camera.project(self.points[self._seen(camera, 1)[0]])[1] for camera in chosen]
        # So many details lie across a picture.
        details = np.median(np.concatenate(depths)) * chosen[0].width / (chosen[0].fx * self._detail)
        width = 32 * round(np.clip(options.photo_detail * details, *options.widths) / 32)
        depth_width = np.clip(options.depth_detail * details, options.least_depth_width, width)
        where = "inside the room" if is_inside else "around the model"
        logger.info("chose %d cameras %s, %d pixels wide", len(chosen), where, width)
        cameras = [camera.resized(width, width * 3 // 4) for camera in chosen]
        return Coverage(cameras, 32 * round(depth_width / 32), is_inside)

    def _in_room(self, places: np.ndarray, up: np.ndarray, progress: Progress) -> list[Camera]:
        options, height = self._options, np.ptp(self._box(up), axis=0)[2]
        focal, reach = (
            float(np.interp(self._detail / height, options.details, own))
            for own in (options.focals, options.reaches)
        )
        # Turned by the golden ratio from place to place, so that no two look the same ways.
        candidates = [
            self._camera(
                place, _direction(up, (step + 0.618 * row) * 360 / options.headings, pitch), up, focal
            )
            for (row, place), step, pitch in product(
                enumerate(places), range(options.headings), options.pitches
            )
        ]
        return [candidates[row] for row in self._chosen(self._quality(candidates, reach * height, progress))]

    def _around(self, up: np.ndarray, progress: Progress) -> list[Camera]:
        options, subject = self._options, self._subject(up)
        framings = [(self.points[subject], share) for share in options.framed]
        framings += [] if subject.all() else [(self.points, options.framed[0])]
        candidates = [*self._rings(up, framings)]
        places = np.array([camera.position for camera in candidates])
        reach = float(np.median(np.linalg.norm(places - self._middle, axis=1)))
        if self._sides is None:
            # A scan from one side is a blur from behind, where less of it shows. So the fullest views vote.
            votes = self._quality(candidates, reach, progress)
            votes = votes.multiply(votes.sum(axis=1)[:, None] ** options.side_power).T
            self._sides = unit(votes @ places - votes.sum(axis=1)[:, None] * self.points)
        worth = np.where(subject, 1, options.ground_value)
        quality = csr_array(self._quality(candidates, reach, progress).multiply(worth))
        chosen = self._chosen(quality)
        widest = quality[: len(options.elevations) * options.orbit]
        overviews = islice(greedy_cover(widest, options.repeat_value), options.overviews)
        chosen = list(dict.fromkeys([*(row for row, gain in overviews if gain), *chosen]))[: len(chosen)]
        return [candidates[row] for row in chosen]

    def _subject(self, up: np.ndarray) -> np.ndarray:
        """[P] bool: what stands on the ground, or else all. A ground would draw the cameras down to it."""
        options, heights = self._options, self.points @ up
        if (is_level := np.abs(self.normals @ up) > options.level).mean() >= options.min_ground:
            ground = np.median(heights[is_level])
            stands = heights > ground + options.clearance * (self._box(up)[1, 2] - ground)
            if stands.mean() >= options.min_subject:
                return stands
        return np.ones(len(heights), bool)

    def _quality(self, candidates: list[Camera], reach: float, progress: Progress) -> csr_array:
        """[candidates, samples] how well each is seen."""
        seen = [self._seen(camera, reach) for camera in progress.track("Choosing cameras", candidates)]
        rows, values = zip(*seen, strict=True)
        starts = np.cumsum([0, *map(len, rows)])
        return csr_array(
            (np.concatenate(values), np.concatenate(rows), starts), (len(seen), len(self.points))
        )

    def _chosen(self, quality: csr_array) -> list[int]:
        options, chosen = self._options, list[int]()
        enough = options.min_gain * quality.sum(axis=1).mean()
        for row, gain in islice(greedy_cover(quality, options.repeat_value), options.counts[1]):
            if gain <= enough * (len(chosen) >= options.counts[0]):
                break
            chosen.append(row)
        return chosen

    def _box(self, up: np.ndarray, points: np.ndarray | None = None) -> np.ndarray:
        """[2, 3] the corners around these points or all, in the frame whose z is up."""
        rim, points = self._options.rim, self.points if points is None else points
        return np.quantile(points @ upright_from_world(up).T, [rim, 1 - rim], axis=0)

    def _enclosure(self, place: np.ndarray, up: np.ndarray) -> float:
        """The share of the headings in which a surface shows just above the horizon."""
        size = self._options.survey_width // 4
        directions = (_direction(up, heading, 0) for heading in range(0, 360, 90))
        cameras = (
            Camera.looking_at(place, place + along, up, (size, size // 4), size / 2) for along in directions
        )
        return float(
            np.mean([self._surfaces.render(camera)[1][: size // 8].any(axis=0) for camera in cameras])
        )

    def _rings(self, up: np.ndarray, framings: list[tuple[np.ndarray, float]]) -> Iterator[Camera]:
        """For each framing, which is some points and their share in the picture, a ring at each elevation."""
        options, rings = self._options, product(framings, self._options.elevations)
        for ring, ((points, share), elevation) in enumerate(rings):
            surveyed = points[:: 1 + len(points) // 2000]
            # The closer rings look at where the points are densest, which is what was photographed.
            centre = self._box(up, points).mean(axis=0) @ upright_from_world(up)
            target = centre if share == options.framed[0] else np.median(points, axis=0)
            for step in range(options.orbit):
                along = _direction(up, (step + 0.618 * ring) * 360 / options.orbit, -elevation)
                x, y, z = ((surveyed - target) @ self._camera(target, along, up, options.focal).rotation).T
                # How far back the camera must stand for each point to be in its picture, with a margin.
                needed = 2.3 * options.focal * np.maximum(np.abs(x), np.abs(y) * 4 / 3) - z
                yield self._camera(target - np.quantile(needed, share) * along, along, up, options.focal)

    def _camera(self, eye: np.ndarray, along: np.ndarray, up: np.ndarray, focal: float) -> Camera:
        width, step = self._options.survey_width, float(np.median(self._spacing[:100]))
        return Camera.looking_at(eye, eye + step * along, up, (width, width * 3 // 4), focal * width)

    def _seen(self, camera: Camera, reach: float) -> tuple[np.ndarray, np.ndarray]:
        """The rows of the samples that a camera sees, and how well it sees each."""
        pixels, depths = camera.project(self.points)
        rows = np.flatnonzero(camera.contains(pixels))
        drawn = self._renderer.render(camera)[1][tuple(pixels[rows].astype(int).T[::-1])]
        rows = rows[(drawn == 0) | (depths[rows] < drawn + self._spacing[rows] + depths[rows] / camera.fx)]
        rays = self.points[rows] - camera.position
        facing = -np.einsum("pi,pi->p", rays, (self.normals if self._sides is None else self._sides)[rows])
        values = (
            np.sqrt(np.abs(facing) / np.linalg.norm(rays, axis=1)) * (reach / depths[rows]).clip(max=1) ** 2
        )
        if self._sides is not None:
            is_behind = (facing < 0).sum() > self._options.max_back * len(rows)
            values[(facing < 0) | is_behind] *= self._options.back_value
        return rows, values


def _direction(up: np.ndarray, heading: float, pitch: float) -> np.ndarray:
    """A unit vector in the world, from angles in degrees."""
    heading, pitch = np.radians([heading, pitch])
    level = np.cos(pitch)
    return np.array([level * np.cos(heading), level * np.sin(heading), np.sin(pitch)]) @ upright_from_world(
        up
    )
