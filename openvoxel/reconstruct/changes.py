"""Finds where a scene has changed, from depth maps that see through a place where others saw a surface.

Lengths are in lattice steps, which are voxels.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np
from scipy.spatial import KDTree

from openvoxel.geometry.camera import Camera
from openvoxel.geometry.depth_map import DepthMap
from openvoxel.geometry.points import clusters, nearest_within
from openvoxel.reconstruct.cubes import Cubes, FrustumIndex


@dataclass(frozen=True)
class ChangeOptions:
    slack: float = 2.0  # voxels by which a point may lie off a measured surface, besides the errors of depth
    # The error of a depth at the usual distance, as a share of it. It grows with the square of the depth.
    depth_error: float = 0.0075
    # A view sees through a point only if all rays within this angle, in radians, end behind it. This keeps
    # edges and thin things from errors of pose.
    margin: float = 0.016
    min_views: int = 3  # in a row that see a point, or see through it, for that to be its state
    view_size: int = 160  # pixels along the longer side of the maps that are compared within a capture
    spacing: int = 3  # voxels between the points at which they are compared
    # An error of pose shifts a surface, which is then still found nearby. A point is clear of all that was
    # measured at the other time if it lies this share of its depth away, besides the slack and its error.
    clearance: float = 0.025
    min_points: int = 3  # of a connected change that are clear
    min_share: float = 1 / 3  # the same, as a share of its points
    rim: float = 7.0  # voxels by which a change reaches beyond the points that plainly show it


OPTIONS = ChangeOptions()
NEIGHBOURING = 1.9  # times the side of a cube: the means of cubes that touch are seldom further apart


def depth_error(depth: np.ndarray, usual: float) -> np.ndarray:
    return OPTIONS.depth_error / usual * depth**2


def nearest_around(depth: DepthMap) -> np.ndarray:
    """[H, W] the least depth within the margin of each pixel. It is 0 if any is unknown."""
    return cv2.erode(depth.values, margin_window(depth.camera))


def margin_window(camera: Camera, further: int = 0) -> np.ndarray:
    """The pixels within the margin of one, and so many ``further``, for erosion and dilation."""
    side = 2 * (max(1, round(OPTIONS.margin * camera.fx)) + further) + 1
    return np.ones((side, side), np.uint8)


def reduced(depth: DepthMap) -> DepthMap:
    camera = depth.camera.limited_to(OPTIONS.view_size)
    size = camera.width, camera.height
    return DepthMap(camera, cv2.resize(depth.values, size, interpolation=cv2.INTER_NEAREST_EXACT))


@dataclass(frozen=True)
class Projected:
    """The V points that lie in a picture. A depth map that they are compared with has that camera."""

    rows: np.ndarray
    pixels: np.ndarray  # counted along the picture's rows
    depths: np.ndarray
    tolerance: np.ndarray

    def ahead_of(self, depth: DepthMap) -> np.ndarray:
        """[V] how far each point is in front of the surface, or NaN where that is unknown."""
        measured = depth.values.take(self.pixels)
        return np.where(measured > 0, measured - self.depths, np.nan)

    def seen_through_by(self, depth: DepthMap) -> np.ndarray:
        """[V] bool: the points that lie plainly in free space."""
        return nearest_around(depth).take(self.pixels) - self.depths > self.tolerance


class SurfacePoints:
    """[P, 3] points to compare with depth maps, each with its own ``error``."""

    def __init__(self, points: np.ndarray, error: np.ndarray, usual_depth: float) -> None:
        self._index, self._usual = FrustumIndex(points), usual_depth
        self._columns = np.ascontiguousarray(points.T, np.float32)
        self._slack = (OPTIONS.slack + error).astype(np.float32)
        self._most_slack = float(self._slack.max(initial=0))

    def __len__(self) -> int:
        return len(self._slack)

    def projected(self, depth: DepthMap) -> Projected:
        """Leaves out most points that lie behind all of the map's surfaces."""
        camera, far = depth.camera, depth.values.max()
        rows = self._index.rows(camera, far + depth_error(far, self._usual) + self._most_slack)
        pose = camera.world_from_cam.astype(np.float32)
        x, y, z = pose[:3, :3].T @ (self._columns.take(rows, axis=1) - pose[:3, 3:])
        with np.errstate(divide="ignore", invalid="ignore"):
            u, v = x / z * float(camera.fx) + float(camera.cx), y / z * float(camera.fy) + float(camera.cy)
        inside = np.flatnonzero((z > 0) & (u >= 0) & (u < camera.width) & (v >= 0) & (v < camera.height))
        rows, z = rows[inside], z[inside]
        pixels = v[inside].astype(np.intp) * camera.width + u[inside].astype(np.intp)
        return Projected(rows, pixels, z, self._slack[rows] + depth_error(z, self._usual))


class History:
    """Follows whether each of some points is on a surface, as depth maps are added in the order of time.

    Attributes:
        state: [P] 1 on a surface, -1 in free space, 0 not known.
        since: [P] the first of the maps that showed its last change of state, or -1.
        sightings: [P] how many maps saw it.
        passes: [P] how many saw through it.
    """

    def __init__(self, points: SurfacePoints, views: int, state: int = 0) -> None:
        """``views`` maps will be added, and ``state`` is that of all points before the first."""
        self._points, self._time, self.min_views = points, 0, min(OPTIONS.min_views, views)
        self.state, self.since = np.full(len(points), state, np.int8), np.full(len(points), -1, np.int32)
        self.sightings, self.passes, self._run, self._run_start = np.zeros((4, len(points)), np.int32)

    def add(self, depth: DepthMap) -> tuple[Projected, np.ndarray]:
        """Returns the points in view, and how far each is in front of the map's surface."""
        view = self._points.projected(depth)
        ahead = view.ahead_of(depth)
        seen, through = view.rows[np.abs(ahead) <= view.tolerance], view.rows[view.seen_through_by(depth)]
        for state, rows, counts in ((1, seen, self.sightings), (-1, through, self.passes)):
            counts[rows] += 1
            run = np.maximum(state * self._run[rows], 0) + 1
            self._run[rows], self._run_start[rows[run == 1]] = state * run, self._time
            settled = rows[run == self.min_views]
            changed = settled[self.state[settled] == -state]
            self.state[settled], self.since[changed] = state, self._run_start[changed]
        self._time += 1
        return view, ahead


@dataclass(frozen=True)
class ChangedPlaces:
    """Where things came or left during a capture."""

    points: np.ndarray  # [P, 3] on their surfaces
    since: np.ndarray  # [P] the first of the depth maps that shows each place as it is in the end

    @classmethod
    def among(cls, depths: Sequence[DepthMap], usual_depth: float) -> ChangedPlaces:
        """``depths`` are :func:`reduced`, and in the order of time."""
        samples = _Samples.of(depths)
        errors = depth_error(samples.ranges, usual_depth)
        history = History(SurfacePoints(samples.points, errors, usual_depth), len(depths))
        for depth in depths:
            history.add(depth)
        rows = np.flatnonzero(history.since >= 0)
        points, since = samples.points[rows], history.since[rows]
        clearance = OPTIONS.slack + errors[rows] + OPTIONS.clearance * samples.ranges[rows]
        is_clear = samples.are_clear(rows, clearance, since, history.state[rows] > 0)
        cluster = clusters(points, NEIGHBOURING * OPTIONS.spacing)
        least = np.maximum(OPTIONS.min_points, OPTIONS.min_share * np.bincount(cluster))
        changed = (np.bincount(cluster, is_clear) >= least)[cluster]
        return cls(points[changed], since[changed])

    def changed_at(self, points: np.ndarray) -> np.ndarray:
        """[N] the time of the change at each of [N, 3] points, or 0."""
        return np.append(self.since, 0)[nearest_within(points, self.points, OPTIONS.rim)]

    def outdated_pixels(self, camera: Camera, time: int) -> np.ndarray:
        """[H, W] bool: where a picture as old as that depth map looks at a place that changed later."""
        outdated = np.zeros((camera.height, camera.width), np.uint8)
        pixels, depths = camera.project(self.points[self.since > time])
        radii = np.minimum(OPTIONS.rim * camera.fx / np.maximum(depths, 1), camera.width)
        inside = camera.contains(pixels)
        for (x, y), radius in zip(pixels[inside].astype(int).tolist(), radii[inside].tolist(), strict=True):
            cv2.circle(outdated, (x, y), round(radius), (1,), cv2.FILLED)
        return outdated.view(bool)


@dataclass(frozen=True)
class _Samples:
    """Of each cube in which any depth map has a surface, the point that was measured from nearest."""

    points: np.ndarray  # [P, 3]
    ranges: np.ndarray  # [P] the depth of that measurement
    first: np.ndarray  # [P] the first map with a surface in the cube
    last: np.ndarray  # [P] the last

    @classmethod
    def of(cls, depths: Sequence[DepthMap]) -> _Samples:
        found = [np.zeros((0, 6), np.float32)]
        for time, depth in enumerate(depths):
            # A quarter of the pixels, in turn: a surface counts only if several views show it.
            part = np.s_[time % 2 :: 2, time // 2 % 2 :: 2]
            along = depth.values[part][known := depth.values[part] > 0][:, None]
            points = depth.camera.position + depth.camera.rays()[part][known] * along
            found.append(np.hstack([points, along, np.full((len(along), 2), time)], dtype=np.float32))
            if sum(map(len, found)) > 2 * len(found[0]) or time == len(depths) - 1:
                rows = np.concatenate(found)
                cubes = Cubes(rows[:, :3], OPTIONS.spacing)
                nearest, first, last = map(cubes.least, (rows[:, 3], rows[:, 4], -rows[:, 5]))
                found = [np.column_stack([rows[nearest, :4], rows[first, 4], rows[last, 5]])]
        return cls(found[0][:, :3], *found[0][:, 3:].T)

    def are_clear(
        self, rows: np.ndarray, reach: np.ndarray, since: np.ndarray, came: np.ndarray
    ) -> np.ndarray:
        """[R] bool: nothing within ``reach`` was measured before a point ``came``, or after it left."""
        tree, result = KDTree(self.points, balanced_tree=False, compact_nodes=False), np.zeros_like(came)
        for index, row in enumerate(rows):
            around, time = tree.query_ball_point(self.points[row], reach[index]), since[index]
            result[index] = (
                self.first[around].min() >= time if came[index] else self.last[around].max() < time
            )
        return result


def large_clusters(points: np.ndarray, chosen: np.ndarray, reach: float, least: int) -> np.ndarray:
    """[P] bool: the ``chosen`` points that lie in :func:`clusters` of ``least`` or more of them."""
    cluster, result = clusters(points[chosen], reach), np.zeros_like(chosen)
    result[chosen] = np.bincount(cluster)[cluster] >= least
    return result


def grown(points: np.ndarray, seeds: np.ndarray, candidates: np.ndarray, reach: float) -> np.ndarray:
    """[P] bool: the ``seeds`` among the points, and the ``candidates`` within ``reach`` of one."""
    result, rows = seeds.copy(), np.flatnonzero(candidates & ~seeds)
    result[rows] = nearest_within(points[rows], points[seeds], reach) >= 0
    return result
