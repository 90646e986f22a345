"""Finds what has left a scene, from the depth maps that see through the place where it was."""

from __future__ import annotations

from dataclasses import dataclass

import cv2
import numpy as np
import torch
from scipy.spatial import KDTree
from torch import Tensor

from openvoxel.geometry.depth_map import DepthMap
from openvoxel.geometry.points import components


@dataclass(frozen=True)
class ChangeOptions:
    # A point is on a measured surface within this many voxels, plus this share of its depth.
    slack_voxels: float = 2.0
    slack: float = 0.015
    # A view sees through a point only if all rays within this angle, in radians, end behind it. This keeps
    # edges and thin things from errors of pose.
    margin: float = 0.016
    min_views: int = 3  # that see through a point, after the last that saw it
    sighting_weight: float = 2.0  # views that see through a point, which one that sees it outweighs
    min_voxels: int = 12  # of a connected change
    rim_voxels: float = 4.0  # how far a change reaches into the voxels that no view is sure about


OPTIONS = ChangeOptions()
MARGIN_PIXELS = 2  # of the reduced map that holds the nearest depths


@dataclass(frozen=True)
class Verdicts:
    """What one depth map says of [P] points."""

    seen: Tensor  # bool: on its surface
    through: Tensor  # bool: plainly in front of it
    hidden: Tensor  # bool: plainly behind it, or out of the picture
    ahead: Tensor  # how far in front of the surface, where the depth is known; else NaN


def verdicts(depth: DepthMap, points: Tensor, slack: Tensor | float) -> Verdicts:
    """Compares [P, 3] float32 points with a depth map, whose values are infinite where it sees nothing.

    ``slack`` is the tolerance at no distance from the camera. Points and camera lie near the origin.
    """
    camera, device = depth.camera, points.device
    local = (points - points.new_tensor(camera.position)) @ points.new_tensor(camera.rotation)
    z = local[:, 2]
    column, row = local[:, 0] / z * camera.fx + camera.cx, local[:, 1] / z * camera.fy + camera.cy
    inside = (z > 0) & (column >= 0) & (column < camera.width) & (row >= 0) & (row < camera.height)
    pixels = (row.int() * camera.width + column.int()).where(inside, 0)
    measured, nearest = (
        torch.from_numpy(values).to(device).flatten().index_select(0, pixels)
        for values in (depth.values, nearest_around(depth))
    )
    tolerance = slack + OPTIONS.slack * z
    ahead = (measured - z).where(inside & (measured > 0), torch.nan)
    through = inside & (nearest - z > tolerance)
    return Verdicts(ahead.abs() <= tolerance, through, ~inside | (ahead < -tolerance), ahead)


def nearest_around(depth: DepthMap) -> np.ndarray:
    """[H, W] the least depth within the margin of each pixel. It is 0 if any is unknown."""
    side = 2 * max(1, round(OPTIONS.margin * depth.camera.fx)) + 1
    return cv2.erode(depth.values, np.ones((side, side), np.uint8))


class History:
    """What depth maps say of [P, 3] points, as they are added in the order of time."""

    def __init__(self, points: Tensor, sizes: Tensor) -> None:
        self._points, self._slack = points, OPTIONS.slack_voxels * sizes
        self.sightings = torch.zeros_like(sizes)  # how many views saw each point
        self.passes = torch.zeros_like(sizes)  # how many saw through it
        # Page's cumulative sum: it grows with each view through a point, and falls with each sighting.
        self.absence = torch.zeros_like(sizes)
        self.clearance = torch.zeros_like(sizes)  # the sum of the distances in front, each within the slack
        self.measurements = torch.zeros_like(sizes)  # the terms of that sum

    def add(self, depth: DepthMap) -> None:
        said = verdicts(depth, self._points, self._slack)
        self.sightings += said.seen
        self.passes += said.through
        self.absence += said.through.float() - OPTIONS.sighting_weight * said.seen
        self.absence.clamp_(min=0)
        counts = ~said.hidden & said.ahead.isfinite()
        self.clearance += said.ahead.clamp(-self._slack, self._slack).where(counts, 0)
        self.measurements += counts


def large_clusters(points: np.ndarray, chosen: np.ndarray, reach: float, least: int) -> np.ndarray:
    """[P] bool: the ``chosen`` points of which ``least`` or more hang together by steps within ``reach``."""
    rows, result = np.flatnonzero(chosen), np.zeros_like(chosen)
    if len(rows):
        cluster = components(len(rows), KDTree(points[rows]).query_pairs(reach, output_type="ndarray"))
        result[rows] = np.bincount(cluster)[cluster] >= least
    return result


def within(points: np.ndarray, candidates: np.ndarray, seeds: np.ndarray, reach: float) -> np.ndarray:
    """[P] bool: the ``candidates`` among the points that lie within ``reach`` of one of the ``seeds``."""
    result = np.zeros_like(candidates)
    if len(seeds):
        rows = np.flatnonzero(candidates)
        rows = rows[((points[rows] > seeds.min(0) - reach) & (points[rows] < seeds.max(0) + reach)).all(1)]
        tree = KDTree(seeds, balanced_tree=False)
        result[rows] = tree.query(points[rows], distance_upper_bound=reach)[0] < np.inf
    return result


def vanished(points: np.ndarray, history: History, trusted: np.ndarray) -> np.ndarray:
    """[P] bool: the voxels of things that are gone. ``points`` are their centres, in units of a voxel.

    Only ``trusted`` voxels can show a change. Its rim goes with it: what stood too near to another surface
    to be plainly seen through, and the backing that no later view reaches.
    """
    absence, clearance, measurements = (
        own.cpu().numpy() for own in (history.absence, history.clearance, history.measurements)
    )
    core = large_clusters(points, trusted & (absence >= OPTIONS.min_views), 1.8, OPTIONS.min_voxels)
    doubtful = (clearance >= measurements) & ~core
    return core | within(points, doubtful, points[core], OPTIONS.rim_voxels)
