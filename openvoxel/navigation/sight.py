"""Chooses the place on a floor map from which a robot sees a thing, and reaches it if any place does."""

from __future__ import annotations

import logging
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from openvoxel.geometry.camera import Camera
from openvoxel.navigation.floor_map import FloorMap, distances_from
from openvoxel.navigation.goals import Robot
from openvoxel.raster.rasterizer import Rasterizer
from openvoxel.relations.shapes import Shape
from openvoxel.semantics.cloud import cells_of

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class SightOptions:
    """The thresholds of a goal for a thing. Lengths are in metres."""

    clear_share: float = 0.8  # of the thing: a view of so much is as good as any
    least_share: float = 0.2  # a view of less does not count
    patch: float = 0.5  # of a large thing, only what lies so near to its nearest point is looked at
    levelling: float = 0.2  # what a metre over or under the camera adds to that point's distance
    max_distance: float = 5.0  # from which a thing counts as seen
    max_tilt: float = 55.0  # degrees: the robot keeps so far off that its camera need tilt no more, if it can
    margin: float = 0.1  # the room around the robot that is worth as long a step back
    centring: float = 0.1  # the cost of a metre from the thing's middle, against 1 for one from the standoff
    spacing: float = 0.1  # between the places that are tried, at least
    max_places: int = 100  # that are tried within reach, and again beyond it
    patience: int = 30  # further places that are tried for a clearer view than the best
    picture: int = 32  # pixels along the side of a view
    max_half_angle: float = 60.0  # degrees, of a view


@dataclass(frozen=True, eq=False)
class View:
    """What a robot at one place sees of a thing."""

    cell: np.ndarray  # [2] on the map
    ahead: np.ndarray  # [3] from its camera to the target, along the map's axes
    target: np.ndarray  # [3] in the world: the middle of what is seen
    share: float  # of the thing, or of its near patch, that nothing else hides
    gap: float  # from the robot's body to the nearest point that is seen


@dataclass(frozen=True, eq=False)
class Lookout:
    """Tries places around one thing, with a small picture of the voxels from each."""

    rasterizer: Rasterizer
    floor_map: FloorMap
    robot: Robot
    members: np.ndarray  # [N] whether a voxel is of the thing
    shape: Shape  # in the map's frame
    options: SightOptions = SightOptions()

    def best_view(self, places: np.ndarray) -> View | None:
        """The best view from the [H, W] ``places``: within reach, then clear, then at the standoff."""
        best, rank, count, last, clear = None, (False, 0.0), 0, 0, self.options.clear_share
        for may_reach, cell in self._candidates(places):
            # While a place may yet be within reach, no view from beyond it will do.
            is_settled = rank[1] == clear or count >= last + self.options.patience
            if best and is_settled and (rank[0] or not may_reach):
                break
            view, count = self._view(cell), count + 1
            if view and (own := (view.gap <= self.robot.reach, min(view.share, clear))) > rank:
                best, rank, last = view, own, count
        logger.info("Looked at the thing from %d places.", count)
        return best

    @cached_property
    def points(self) -> np.ndarray:
        """[n, 3] the thing's surface in the map's frame, without the strays that would seem to be near."""
        (low, high), slack = self.shape.bounds, self.shape.resolution
        return self.shape.points[
            ((self.shape.points >= low - slack) & (self.shape.points <= high + slack)).all(1)
        ]

    @cached_property
    def distances(self) -> np.ndarray:
        """[H, W] from each cell's middle to the thing, as seen from above."""
        floor_map = self.floor_map
        steps = floor_map.steps(self.points)
        # A thing beyond the map's edge counts as on it, and then as so much farther.
        cells = steps.clip(0, np.subtract(floor_map.seen.shape, 1))
        covered = np.zeros(floor_map.seen.shape, bool)
        covered[*cells.astype(int).T] = True
        beyond = np.linalg.norm(steps - cells, axis=1).min()
        return (distances_from(covered) + beyond - 0.5).clip(min=0) * floor_map.resolution

    @cached_property
    def rise(self) -> float:
        """How far the thing's lowest point lies over the robot's top, if it does."""
        lowest = self.points[self.points[:, 2].argmin(), None]
        return max(0.0, float(self.floor_map.ground.flattened(lowest)[0, 2]) - self.robot.height)

    @cached_property
    def within_reach(self) -> np.ndarray:
        """[H, W] bool: where the thing is within reach, unless something lies between."""
        if self.rise > self.robot.reach:
            return np.zeros(self.distances.shape, bool)
        return self.distances <= self.robot.radius + np.sqrt(self.robot.reach**2 - self.rise**2)

    def _candidates(self, places: np.ndarray) -> Iterator[tuple[bool, np.ndarray]]:
        """Cells in the order of preference, spread evenly, and whether each may be within reach."""
        floor_map, robot, options = self.floor_map, self.robot, self.options
        [(_, _, height)] = floor_map.ground.flattened(self.shape.center[None])
        off_level = max(0, abs(height - robot.eye_height) - np.ptp(self.shape.bounds[:, 2]) / 2)
        level_enough = min(off_level / np.tan(np.radians(options.max_tilt)), robot.radius + robot.reach / 2)
        wanted = max(robot.standoff(floor_map.resolution), level_enough)
        near = self.within_reach
        for may_reach, own in ((True, near), (False, ~near & (self.distances <= options.max_distance))):
            cells = np.argwhere(places & own)
            if not len(cells):
                continue
            cost = (
                np.abs(self.distances[*cells.T] - wanted)
                + (robot.radius + options.margin - floor_map.clearance[*cells.T]).clip(min=0)
                + options.centring * np.linalg.norm(floor_map.middles(cells) - self.shape.center[:2], axis=1)
            )
            cells = cells[np.argsort(cost, kind="stable")]
            side = max(options.spacing / floor_map.resolution, np.sqrt(len(cells) / options.max_places))
            firsts = np.sort(np.unique(cells_of(cells // side), return_index=True)[1])
            yield from ((may_reach, cell) for cell in cells[firsts])

    def _view(self, cell: np.ndarray) -> View | None:
        floor_map, robot, options = self.floor_map, self.robot, self.options
        place = floor_map.middles(cell)
        foot = np.append(place, floor_map.ground.height_at(place[None]))
        eye, offsets = np.add(foot, (0, 0, robot.eye_height)), self.points - foot
        aside = np.hypot(offsets[:, 0], offsets[:, 1]) - robot.radius
        gaps = np.hypot(aside, offsets[:, 2] - offsets[:, 2].clip(0, robot.height))
        # The robot cannot face what is right under or over it.
        points, gaps = self.points[aside > 0], gaps[aside > 0]
        if not len(points):
            return None
        # All of an upright side is equally near to the body, so of that the camera's height decides.
        near = points[(gaps + options.levelling * np.abs(points[:, 2] - eye[2])).argmin()]
        patch = np.linalg.norm(points - near, axis=1) <= options.patch
        points, gaps = points[patch], gaps[patch]
        seen = self._are_seen(floor_map.in_world(eye), floor_map.in_world(points))
        if seen.mean() < options.least_share:
            return None
        target = points[seen].mean(axis=0)
        return View(
            cell, target - eye, floor_map.in_world(target), float(seen.mean()), float(gaps[seen].min())
        )

    def _are_seen(self, eye: np.ndarray, points: np.ndarray) -> np.ndarray:
        """[n] for the thing's world points, whether nothing but the thing itself lies before them."""
        side, rays = self.options.picture, points - eye
        forward = rays.mean(axis=0) / np.linalg.norm(rays.mean(axis=0))
        widest = np.arccos((rays @ forward / np.linalg.norm(rays, axis=1)).min().clip(max=1))
        # The picture is zoomed to the thing, so that a small one gets as many rays as a large one.
        half_angle = np.clip(1.05 * widest, 1e-4, np.radians(self.options.max_half_angle))
        any_up = np.eye(3)[np.abs(forward).argmin()]
        camera = Camera.looking_at(eye, eye + forward, any_up, (side, side), side / 2 / np.tan(half_angle))
        hits, (pixels, depths) = self.rasterizer.trace(camera), camera.project(points)
        inside = camera.contains(pixels)
        x, y = np.where(inside[:, None], pixels, 0).astype(int).T
        met = hits.voxels()[y, x]
        return inside & ((met < 0) | self.members[met] | (hits.depth.cpu().numpy()[y, x] >= depths))
