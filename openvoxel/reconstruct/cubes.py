"""Points on the lattice, grouped by the cube that they lie in: to thin them, and to find those in view."""

from __future__ import annotations

import numpy as np
import torch

from openvoxel.geometry.camera import Camera
from openvoxel.voxels.octree import MAX_LEVEL, distinct, lattice_keys

TILE = 32  # lattice steps along the side of the cubes that are tested against a view


class Cubes:
    """The cubes of this ``side`` that hold any of [P, 3] points.

    Attributes:
        of_point: [P] each point's cube.
        counts: [C] the points in each cube.
    """

    def __init__(self, points: np.ndarray, side: float) -> None:
        cells = torch.from_numpy(points / side).clamp_(0, 1 << MAX_LEVEL)
        self.of_point = distinct(lattice_keys(cells))[1].long().numpy()
        self.counts = np.bincount(self.of_point)

    def means(self, values: np.ndarray) -> np.ndarray:
        """[C] or [C, K] float32 for the points' [P] or [P, K] values."""
        if values.ndim > 1:
            return np.stack([self.means(column) for column in values.T], axis=1)
        return (np.bincount(self.of_point, values) / self.counts).astype(np.float32)

    def least(self, values: np.ndarray) -> np.ndarray:
        """[C] in each cube, a point whose value among the [P] is the least."""
        least, rows = np.full(len(self.counts), np.inf, values.dtype), np.zeros_like(self.counts)
        np.minimum.at(least, self.of_point, values)
        best = np.flatnonzero(values == least[self.of_point])
        rows[self.of_point[best]] = best
        return rows


class FrustumIndex:
    """Finds the points in a camera's view, at a cost that follows the view and not the scene."""

    def __init__(self, points: np.ndarray, margin: float = 0.0) -> None:
        """Each of the [P, 3] points stands for what lies within ``margin`` of it."""
        tiles = Cubes(points, TILE)
        self._order, self._counts = tiles.of_point.argsort(kind="stable"), tiles.counts
        self._ends = self._counts.cumsum()
        ordered, starts = points[self._order], self._ends - self._counts
        low, high = np.minimum.reduceat(ordered, starts), np.maximum.reduceat(ordered, starts)
        self._centers, self._radii = (low + high).T / 2, np.linalg.norm(high - low, axis=1) / 2 + margin

    def rows(self, camera: Camera, far: float) -> np.ndarray:
        """The rows of all points in a pinhole's picture up to the depth ``far``, and of some around them."""
        fx, fy, cx, cy = camera.fx, camera.fy, camera.cx, camera.cy
        sides = [(fx, 0, cx), (-fx, 0, camera.width - cx), (0, fy, cy), (0, -fy, camera.height - cy)]
        normals = np.array([*sides, (0, 0, -1)]) @ camera.rotation.T
        normals /= np.linalg.norm(normals, axis=1, keepdims=True)
        inside = normals @ self._centers - (normals @ camera.position - (0, 0, 0, 0, far))[:, None]
        tiles = np.flatnonzero(inside.min(axis=0) >= -self._radii)
        counts = self._counts[tiles]
        return self._order[np.repeat(self._ends[tiles] - counts.cumsum(), counts) + np.arange(counts.sum())]
