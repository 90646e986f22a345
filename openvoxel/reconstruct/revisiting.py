"""Compares later depth maps with a finished model: what is gone, what is still there, and what is new.

Lengths are in lattice steps, which are the voxels of the later depth.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch

from openvoxel.geometry.camera import Camera
from openvoxel.geometry.depth_map import DepthMap
from openvoxel.geometry.points import clusters, nearest_within
from openvoxel.geometry.transform import ScaleAndShift
from openvoxel.progress import Progress
from openvoxel.raster.rasterizer import SOLID_OPACITY, Rasterizer
from openvoxel.reconstruct import changes
from openvoxel.reconstruct.changes import (
    NEIGHBOURING,
    History,
    SurfacePoints,
    depth_error,
    grown,
    large_clusters,
)
from openvoxel.reconstruct.cubes import Cubes
from openvoxel.voxels.model import VoxelModel


@dataclass(frozen=True)
class RevisitOptions:
    cube: int = 2  # voxels along the side of the cubes that are judged as one
    min_cubes: int = 6  # of a connected change
    rim: float = 4.0  # voxels by which a loss reaches into the cubes that no view is sure about
    # A surface is measured anew by a view from less than this share of the distance of any earlier one.
    nearer: float = 0.7
    # A surface has not left but was misplaced, as by a sensor's distortion, if it is found again within this
    # many tolerances, and its radius is this many times that shift.
    max_shift: float = 3.0
    min_breadth: float = 2.0
    gap_views: float = 0.2  # the share of the views in which the model has a gap, for it to be closed
    seam: float = 3.0  # voxels by which a new surface runs on into an earlier one, so that no crack is left


OPTIONS = RevisitOptions()
RANGE_CUBE = 8  # voxels along the side of the cubes that share their distance from the earlier cameras
REACH = NEIGHBOURING * OPTIONS.cube


@dataclass(frozen=True)
class Revisit:
    """What later depth says of a model's N voxels. The truths are [N] bool."""

    emptied: np.ndarray  # of a thing that has left
    confirmed: np.ndarray  # of a surface that is seen again
    superseded: np.ndarray  # those of them that are measured anew: from much nearer, or a little further on
    refuted: np.ndarray  # to be dropped with no thing gone: wrong guesses, and worse measurements
    reach: np.ndarray  # [N] float: the later surface lies within this distance


@dataclass(frozen=True)
class LaterDepth:
    """Reduced depth maps on a lattice, in the order of time."""

    maps: Sequence[DepthMap]
    lattice_from_world: ScaleAndShift
    usual_depth: float
    progress: Progress

    def centers(self, model: VoxelModel) -> np.ndarray:
        """[N, 3] float32: where a model's voxels lie on the lattice."""
        return self.lattice_from_world.points(model.world_centers()).astype(np.float32)

    def revisit(self, model: VoxelModel, centers: np.ndarray, earlier: Sequence[Camera]) -> Revisit:
        """``earlier`` are the cameras that the model was made from. They tell how exact each part is."""
        cubes = Cubes(centers, OPTIONS.cube)
        points, sizes = cubes.means(centers), cubes.means(model.world_sizes() * self.lattice_from_world.scale)
        ranges = self._least_ranges(points, earlier)
        usual = max(self.usual_depth, float(np.median(ranges))) if len(ranges) else self.usual_depth
        error = depth_error(ranges, usual) + changes.OPTIONS.slack * np.maximum(sizes - 1, 0)
        history = History(SurfacePoints(points, error, usual), len(self.maps), state=1)
        offsets, tolerance, measurements, nearer_views = np.zeros((4, len(points)), np.float32)
        towards = np.zeros_like(points)  # the later cameras
        for depth in self.progress.track("Looking for changes", self.maps):
            view, ahead = history.add(depth)
            told = ahead >= -view.tolerance
            rows, allowed = view.rows[told], view.tolerance[told]
            offsets[rows] += np.minimum(ahead[told], 2 * OPTIONS.max_shift * allowed)
            tolerance[rows] += allowed
            measurements[rows] += 1
            nearer_views[rows] += view.depths[told] < OPTIONS.nearer * ranges[rows]
            towards[rows] += depth.camera.position - points[rows]
        offsets /= np.maximum(measurements, 1)
        tolerance /= np.maximum(measurements, 1)

        # Only measured, solid voxels can show a change. Its rim goes with it: what stood too near to another
        # surface to be plainly seen through, and the backing that no later view reaches.
        trusted = (~model.was_guessed() & holds_surface(model)).cpu().numpy()
        absent = (cubes.means(trusted) > 0) & (history.state < 0)
        core = large_clusters(points, absent, REACH, OPTIONS.min_cubes)
        in_front = offsets >= 1
        left = grown(points, core, in_front | (measurements == 0), OPTIONS.rim)
        shifted = _shifted_sheets(points, left, core, offsets, tolerance)
        emptied = left & ~shifted
        shifted = grown(points, shifted, in_front & ~emptied, 3 * OPTIONS.rim)
        confirmed = (history.sightings > history.passes) & ~emptied | shifted
        superseded = confirmed & (nearer_views >= history.min_views) | shifted

        # What lies just behind the later surface and faces away is the other side of something thin.
        rows = np.flatnonzero(superseded[cubes.of_point])
        facing = (model.normals(rows) * towards[cubes.of_point[rows]]).sum(axis=1)
        faces_us = np.bincount(cubes.of_point[rows], facing, len(points)) > 0
        replaced = superseded & ((offsets >= 0) | faces_us)
        wrong = ((history.passes > history.sightings) & ~emptied)[cubes.of_point] & ~trusted
        emptied, confirmed, superseded, replaced, reach = (
            own[cubes.of_point]
            for own in (emptied, confirmed, superseded, replaced, abs(offsets) + OPTIONS.seam)
        )
        return Revisit(emptied, confirmed, superseded, wrong | replaced, reach)

    def unexplained(self, centers: np.ndarray, model: Rasterizer) -> np.ndarray:
        """[A] bool: those of the later surface's voxel ``centers`` where a model shows free space."""
        cubes = Cubes(centers, OPTIONS.cube)
        points = cubes.means(centers)
        error = np.full(len(points), depth_error(np.array(self.usual_depth), self.usual_depth))
        surface = SurfacePoints(points, error, self.usual_depth)
        views, votes, gaps, voids = np.zeros((4, len(points)), np.int32)
        for depth in self.progress.track("Finding what is new", self.maps):
            hits = model.trace(self.lattice_from_world.inverse().camera(depth.camera))
            rendered = hits.depth.where(hits.solid, torch.inf).cpu().numpy() * self.lattice_from_world.scale
            before, view = DepthMap(depth.camera, rendered), surface.projected(depth)
            shown = ~(view.ahead_of(depth) < -view.tolerance) & ~view.seen_through_by(depth)
            rows, ahead = view.rows[shown], view.ahead_of(before)[shown]
            is_open = ahead > view.tolerance[shown]
            views[rows] += 1
            votes[rows] += view.seen_through_by(before)[shown].astype(np.int32) - ~is_open
            gaps[rows] += is_open
            voids[rows] += np.isinf(ahead)
        # A narrow gap may be an error of pose at an edge, unless it leads to a new surface or to nothing.
        enough = np.maximum(1, OPTIONS.gap_views * views)
        new = large_clusters(points, votes > 0, REACH, OPTIONS.min_cubes)
        new = grown(points, new, gaps >= enough, 2 * changes.OPTIONS.margin * self.usual_depth)
        new |= voids >= enough
        return grown(points, new, np.ones_like(new), OPTIONS.seam)[cubes.of_point]

    def _least_ranges(self, points: np.ndarray, cameras: Sequence[Camera]) -> np.ndarray:
        """[P] the depth of each point in the nearest of the cameras that look its way, or the usual depth."""
        cubes = Cubes(points, RANGE_CUBE)
        least = np.full(len(cubes.counts), np.inf, np.float32)
        surface = SurfacePoints(cubes.means(points), np.zeros_like(least), self.usual_depth)
        endless = np.full((1, 1), np.inf, np.float32)
        for camera in cameras:
            pinhole = replace(self.lattice_from_world.camera(camera), lens=None).resized(1, 1)
            view = surface.projected(DepthMap(pinhole, endless))
            least[view.rows] = np.minimum(least[view.rows], view.depths)
        return np.nan_to_num(least, posinf=self.usual_depth)[cubes.of_point]


def _shifted_sheets(
    points: np.ndarray, left: np.ndarray, core: np.ndarray, offsets: np.ndarray, tolerance: np.ndarray
) -> np.ndarray:
    """[P] bool: those that ``left`` their place in broad sheets, which the later depth finds just behind."""
    rows, result = np.flatnonzero(left), np.zeros_like(left)
    cluster = clusters(points[rows], REACH)

    def mean(values: np.ndarray) -> np.ndarray:
        return np.bincount(cluster, values * core[rows]) / np.bincount(cluster, core[rows]).clip(min=1)

    radius = np.sqrt(sum(mean((own - mean(own)[cluster]) ** 2) for own in points[rows].T))
    shift = mean(offsets[rows])
    is_sheet = (shift <= OPTIONS.max_shift * mean(tolerance[rows])) & (radius >= OPTIONS.min_breadth * shift)
    result[rows] = is_sheet[cluster]
    return result


def holds_surface(model: VoxelModel) -> torch.Tensor:
    """[N] bool: the voxels that stop most of the light somewhere. A fitted model has many that do not."""
    return model.opacities(densest=True) >= SOLID_OPACITY


def forerunners(centers: np.ndarray, earlier: np.ndarray, revisit: Revisit) -> np.ndarray:
    """[A] for each new voxel, the row of the superseded one that it stands for, or -1."""
    rows, cubes = np.flatnonzero(revisit.superseded), Cubes(centers, OPTIONS.cube)
    points, reach = cubes.means(centers), float(revisit.reach[rows].max(initial=0))
    found = np.append(rows, -1)[nearest_within(points, earlier[rows], reach)]
    known = np.flatnonzero(found >= 0)
    gaps = np.linalg.norm(points[known] - earlier[found[known]], axis=1)
    found[known[gaps > revisit.reach[found[known]]]] = -1
    return found[cubes.of_point]
