"""The points that are labelled: an even sample of the voxels, with which way is up."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.spatial import KDTree
from scipy.spatial.transform import Rotation

from openvoxel.geometry.camera import Camera
from openvoxel.geometry.points import nearest, surface_normals
from openvoxel.geometry.transform import upright_from_world
from openvoxel.raster.rasterizer import Hits, Rasterizer

NORMAL_NEIGHBOURS = 24
_ARRAYS = ("up", "voxels", "point_of_voxel", "points")


@dataclass(frozen=True, eq=False)
class Cloud:
    rasterizer: Rasterizer
    cameras: Sequence[Camera]  # those of the capture; a point cloud or a mesh has none
    up: np.ndarray
    voxels: np.ndarray  # [V] the voxel that stands for each point
    point_of_voxel: np.ndarray  # [N]
    points: np.ndarray  # [V, 3] in the world
    spacing: float

    @classmethod
    def of(cls, rasterizer: Rasterizer, cameras: Sequence[Camera], up: np.ndarray, limit: int) -> Cloud:
        centers = rasterizer.model.world_centers()
        spacing = float(np.median(rasterizer.model.world_sizes()))
        cell = np.arange(len(centers))
        while (count := cell.max() + 1) > limit:
            spacing *= max(1.05, np.sqrt(count / limit))
            cell = cells_of(np.floor((centers - centers.min(axis=0)) / spacing))
        means = cell_means(centers, cell)
        order = np.argsort(np.square(centers - means[cell]).sum(axis=1), kind="stable")
        voxels = order[np.unique(cell[order], return_index=True)[1]]
        return cls(rasterizer, cameras, up, voxels, cell, means, spacing)

    @classmethod
    def from_arrays(
        cls, arrays: dict[str, np.ndarray], rasterizer: Rasterizer, cameras: Sequence[Camera]
    ) -> Cloud:
        """The cloud that gave these :meth:`arrays`."""
        up, voxels, point_of_voxel, points = (arrays[name] for name in _ARRAYS)
        return cls(rasterizer, cameras, up, voxels, point_of_voxel, points, arrays["spacing"].item())

    def arrays(self) -> dict[str, np.ndarray]:
        return {name: np.atleast_1d(getattr(self, name)) for name in (*_ARRAYS, "spacing")}

    def __len__(self) -> int:
        return len(self.points)

    def shown(self, hits: Hits) -> np.ndarray:
        """[H, W] the point that each pixel shows, -1 = none."""
        return np.where(hits.solid.cpu().numpy(), self.point_of_voxel[hits.voxel.cpu().numpy()], -1)

    def turned(self, points: np.ndarray, radians: float) -> np.ndarray:
        """World points in a frame with z up, turned about it."""
        return points @ (Rotation.from_euler("z", radians).as_matrix() @ self.upright_from_world).T

    @cached_property
    def upright_from_world(self) -> np.ndarray:
        return upright_from_world(self.up)

    @cached_property
    def tree(self) -> KDTree:
        return KDTree(self.points, balanced_tree=False)

    @cached_property
    def neighbours(self) -> np.ndarray:
        """[V, k] each point's nearest neighbours, starting with the point itself."""
        return nearest(self.tree, self.points, NORMAL_NEIGHBOURS)[1]

    @cached_property
    def normals(self) -> np.ndarray:
        """[V, 3] unit normals of either sign."""
        return surface_normals(self.points, self.neighbours)


def cells_of(steps: np.ndarray) -> np.ndarray:
    """[n] a number from 0 for each distinct row of [n, k] whole numbers that are not negative."""
    whole = steps.astype(np.int64)
    return np.unique(np.ravel_multi_index(tuple(whole.T), whole.max(axis=0) + 1), return_inverse=True)[1]


def cell_means(points: np.ndarray, cell: np.ndarray) -> np.ndarray:
    """[C, 3] the mean of the [n, 3] points in each cell. Cells are numbered from 0 without a gap."""
    return np.stack([np.bincount(cell, axis) for axis in points.T], axis=1) / np.bincount(cell)[:, None]
