"""Finds which way is up, from how the cameras were held and how the surfaces lie."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from openvoxel.capture.views import evenly_spaced
from openvoxel.geometry.camera import Camera
from openvoxel.raster.rasterizer import Rasterizer

VIEWS = 24
SIZE = 64  # so coarse that a normal spans many voxels
CANDIDATES = 300
WIDTH = np.radians(8)  # within which a surface counts as level or as upright
UPRIGHT_WORTH = 0.5  # of a level surface's
# The share of all surfaces that is needed to outweigh cameras whose horizons would tilt by a right angle.
TILT_COST = 1.0
LEAN_COST = 0.1
# Without cameras. Files mostly have z up, or else y.
BOTTOM = 0.06  # of the height
LOWNESS_WORTH = 3.0
CUSTOM = np.array([0, 0.05, 0.1])


def up_direction(rasterizer: Rasterizer, cameras: Sequence[Camera]) -> np.ndarray:
    """A unit vector in the world. Level surfaces face it, upright ones and the cameras' horizons cross it."""
    rights = np.array([camera.world_from_cam[:3, 0] for camera in cameras])
    tops = _unit(-np.array([camera.world_from_cam[:3, 1] for camera in cameras]).sum(axis=0) + 1e-9)
    chosen = [cameras[index].limited_to(SIZE) for index in evenly_spaced(len(cameras), VIEWS)]
    normals = np.concatenate([_normals(rasterizer, camera) for camera in chosen])
    if not len(normals):
        return tops
    across_horizons = np.linalg.eigh(rights.T @ rights)[1][:, 0]
    starts = [tops, across_horizons, -across_horizons, *normals[evenly_spaced(len(normals), CANDIDATES)]]
    normals = normals[evenly_spaced(len(normals), 10_000)]
    candidates = np.array(starts)
    level, upright = _agreement(candidates @ normals.T)
    worth = (level + UPRIGHT_WORTH * upright).mean(axis=1)
    worth -= TILT_COST * np.abs(candidates @ rights.T).mean(axis=1) + LEAN_COST * (1 - candidates @ tops)
    return _settled(candidates[np.where(candidates @ tops > 0, worth, -np.inf).argmax()], normals)


def up_without_cameras(points: np.ndarray, normals: np.ndarray) -> np.ndarray:
    """From an even sample of the surfaces, with normals of either sign.

    Of the ways that surfaces face, up is the one with a large one at the bottom and the things down by it.
    """
    chosen = evenly_spaced(len(points), 10_000)
    points, normals = points[chosen], normals[chosen]
    both_ways = np.concatenate([normals, -normals])
    starts = np.concatenate([np.eye(3), normals[evenly_spaced(len(normals), CANDIDATES)]])

    def worth(up: np.ndarray) -> float:
        heights = points @ up
        low, high = np.quantile(heights, [0.01, 0.99])
        heights, is_level = (heights - low) / (high - low + 1e-300), np.abs(normals @ up) > np.cos(2 * WIDTH)
        # Level surfaces between floor and ceiling are seats and tops, and most of those are low.
        tops = heights[is_level & (np.abs(heights - 0.5) < 0.5 - BOTTOM)]
        lowness = (0.5 - tops).sum() / len(points)
        return float((is_level & (heights < BOTTOM)).mean() + LOWNESS_WORTH * lowness + CUSTOM @ (up > 0.9))

    candidates = np.concatenate([starts, -starts])
    return _settled(candidates[np.argmax([*map(worth, candidates)])], both_ways)


def _settled(up: np.ndarray, normals: np.ndarray) -> np.ndarray:
    for _ in range(10):
        level, upright = _agreement(normals @ up)
        pull = level @ normals - UPRIGHT_WORTH * (upright * (normals @ up)) @ normals
        up = _unit(pull + (1 + UPRIGHT_WORTH * upright.sum()) * up)
    return up


def _agreement(cosines: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    return np.exp((cosines - 1) / WIDTH**2), np.exp(-0.5 * (cosines / WIDTH) ** 2)


def _normals(rasterizer: Rasterizer, camera: Camera) -> np.ndarray:
    """[P, 3] towards the camera. Those across an edge point anywhere and are outvoted."""
    hits = rasterizer.trace(camera)
    points = np.where(hits.solid.cpu().numpy()[..., None], hits.points(), np.nan)
    normals = np.cross(points[2:, 1:-1] - points[:-2, 1:-1], points[1:-1, 2:] - points[1:-1, :-2])
    normals = normals.reshape(-1, 3)
    return _unit(normals[np.linalg.norm(normals, axis=1) > 0])


def _unit(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True)
