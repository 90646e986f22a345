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
# Without cameras:
SAME_WAY = np.cos(2 * WIDTH)
BOTTOM = 0.06  # of the height
LEAST_FLOOR = 0.05  # of all surfaces
ALIKE_SPANS = 1.25
LEAST_LOWNESS = 0.004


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


def ups_without_cameras(points: np.ndarray, normals: np.ndarray) -> list[np.ndarray]:
    """The directions that may be up, from an even sample of the surfaces with normals of either sign.

    A room has a large level surface at its bottom, and is wider than high. Walls pass the first test.
    """
    chosen = evenly_spaced(len(points), 10_000)
    points, normals = points[chosen], normals[chosen]
    starts = normals[evenly_spaced(len(normals), CANDIDATES)]
    starts = np.concatenate([starts, -starts])
    heights, is_level = starts @ points.T, np.abs(starts @ normals.T) > SAME_WAY
    low, high = np.quantile(heights, [0.01, 0.99], axis=1, keepdims=True)
    heights, spans = (heights - low) / (high - low + 1e-300), (high - low)[:, 0]
    floors = (is_level & (heights < BOTTOM)).mean(axis=1)
    # Level surfaces between floor and ceiling are seats and tops, and most of those are low.
    lowness = (is_level * (np.abs(heights - 0.5) < 0.5 - BOTTOM) * (0.5 - heights)).mean(axis=1)
    rows: list[int] = []
    for row in np.argsort(-floors, kind="stable")[: np.count_nonzero(floors >= LEAST_FLOOR)]:
        if (starts[rows] @ starts[row] < np.sqrt(0.5)).all():
            rows.append(row)
    ups = {row: _settled(starts[row], np.concatenate([normals, -normals])) for row in rows}
    shortest = [row for row in rows if spans[row] <= ALIKE_SPANS * spans[rows].min()]
    along_z = [row for row in rows if ups[row][2] > SAME_WAY]  # as most files have it
    if set(along_z) & set(shortest):
        return [ups[along_z[0]]]
    furnished = [row for row in shortest if lowness[row] >= LEAST_LOWNESS]
    # Two bare sides may be a corridor's walls.
    rows = shortest if len(shortest) == 1 else furnished if len(furnished) == 1 else rows
    return [ups[row] for row in rows]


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
