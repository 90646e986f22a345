"""The floor that a robot can drive to from where it starts, or from where the camera went."""

from __future__ import annotations

import logging
from dataclasses import dataclass, replace

import cv2
import numpy as np
from scipy.spatial import KDTree

from openvoxel.navigation.floor_map import FloorMap, distances_from

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class ConnectivityOptions:
    """The thresholds that tie a camera or a robot to the floor. Lengths are in metres."""

    blind_range: float = 1.5  # a camera does not see the floor at its own feet, so its floor may lie so far
    heights: tuple[float, float] = (-0.3, 2.4)  # over the floor, of a camera or a robot on this storey
    path_margin: float = 0.1  # by which a trusted path is wider than the robot on each side


OPTIONS = ConnectivityOptions()


def connected_floor(floor_map: FloorMap, radius: float, starts: np.ndarray) -> np.ndarray:
    """[H, W] bool: where a robot can drive to from one of the [S, 3] world points ``starts``.

    Each start stands for the nearest place with room for the robot, unless an obstacle lies between them.
    """
    ways, starts = floor_map.ways_for(radius), _on_storey(floor_map, starts)
    is_way = ways > 0
    if not (is_way.any() and len(starts)):
        return np.zeros(ways.shape, bool)
    cells = floor_map.steps(starts).clip(0, np.subtract(ways.shape, 1)).astype(int)
    rim = np.argwhere(is_way & ~cv2.erode(is_way.view(np.uint8), np.ones((3, 3))).view(bool))
    ends = np.where(is_way[*cells.T][:, None], cells, rim[KDTree(rim).query(cells)[1]])
    near = np.linalg.norm(floor_map.middles(ends) - starts[:, :2], axis=1) <= OPTIONS.blind_range
    steps = 2 * round(OPTIONS.blind_range / floor_map.resolution)
    lines = np.rint(np.linspace(cells, ends, steps)).astype(int)
    clear = ~floor_map.occupied[lines[..., 0], lines[..., 1]].any(axis=0)
    logger.info("%d of %d starts on this storey are by free floor.", np.sum(near & clear), len(starts))
    return np.isin(ways, ways[*ends[near & clear].T])


def with_trusted_path(floor_map: FloorMap, radius: float, cameras: np.ndarray) -> FloorMap:
    """The map with floor under the [C, 3] world points ``cameras``, seen or not. Its obstacles stay."""
    under = floor_map.covered_by(_on_storey(floor_map, cameras)) & ~floor_map.occupied
    path = distances_from(under) * floor_map.resolution <= radius + OPTIONS.path_margin
    return replace(floor_map, seen=floor_map.seen | path)


def _on_storey(floor_map: FloorMap, points: np.ndarray) -> np.ndarray:
    (low, high), points = OPTIONS.heights, floor_map.on_map(points)
    return points[(points[:, 2] > low) & (points[:, 2] < high)]
