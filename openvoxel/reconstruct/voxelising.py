"""A point cloud or a mesh to opaque grey voxels."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import torch
from scipy.spatial import KDTree

from openvoxel.capture.surfaces import Surface
from openvoxel.errors import CaptureError
from openvoxel.geometry.box import as_point
from openvoxel.geometry.points import nearest, on_faces, surface_normals
from openvoxel.geometry.transform import ScaleAndShift
from openvoxel.reconstruct.voxel_limit import coarser, most_voxels
from openvoxel.settings import BuildSettings
from openvoxel.voxels.model import VoxelModel, VoxelSpace
from openvoxel.voxels.octree import MAX_LEVEL, grid_points, paths_from_cells

SCENE_UNIT = 200  # in voxels
OPTICAL_DEPTH = 40.0  # across a voxel


@dataclass(frozen=True)
class VoxelisingOptions:
    voxels: int = 600_000  # that the surface's area would fill, unless a size is given
    neighbours: int = 12  # of a point in a cloud, which give its normal and its circle
    disc: float = 0.55  # a point's radius, as a share of its circle's. Random points then leave few gaps
    max_circle: float = 2.0  # times the usual circle, so that a stray's disc stays small
    surveyed_points: int = 20_000  # that tell a cloud's area
    samples: int = 10  # strewn on the surface for each voxel


OPTIONS = VoxelisingOptions()


def voxelised(surface: Surface, settings: BuildSettings) -> VoxelModel:
    """Fills the voxels that a mesh's faces cross, or the discs that a cloud's points stand for.

    Returns:
        Opaque grey voxels of one size: ``settings.voxel_size``, or one that follows from the surface's area.

    Raises:
        CaptureError: If the points form no surface, or the voxels asked for are too many.
    """
    finite = np.isfinite(surface.points).all(axis=1)
    points, triangles = (
        surface.points[finite],
        surface.points[surface.faces[finite[surface.faces].all(axis=1)]],
    )
    areas = np.linalg.norm(np.cross(*(triangles[:, 1:] - triangles[:, :1]).swapaxes(0, 1)), axis=1) / 2
    if not areas.any():
        points = np.unique(points, axis=0)
    area = float(areas.sum()) or _area_of_cloud(points)
    limit = most_voxels(settings)
    size = settings.voxel_size or np.sqrt(area / min(OPTIONS.voxels, limit))
    if not area > 0:
        raise CaptureError("the points lie in too few places to form a surface.", "Give a denser cloud.")
    while True:
        # A slanted surface crosses more voxels than its area would fill, so only the result tells.
        count = area / size**2
        if count <= limit:
            model = _at_size(points, triangles, areas, area, size)
            if (count := len(model)) <= limit:
                return model
        size = coarser(size, count, settings)


def _at_size(
    points: np.ndarray, triangles: np.ndarray, areas: np.ndarray, area: float, size: float
) -> VoxelModel:
    count = round(OPTIONS.samples * area / size**2)
    points = np.concatenate(
        [points, on_faces(triangles, areas, count)[0] if areas.any() else _on_discs(points, count)]
    )

    # Around the median, since a few far strays must not decide where the lattice lies.
    middle = np.median(points, axis=0)
    steps = np.floor((points - middle) / size)
    inside = (np.abs(steps) < 2 ** (MAX_LEVEL - 1)).all(axis=1)
    if inside.mean() < 0.99:
        raise CaptureError(f"the points span more than {2**MAX_LEVEL:,} voxels.", "Raise build.voxel_size.")
    cells = torch.from_numpy(steps[inside]).long()
    lowest = cells.amin(dim=0)
    level = max(1, int((cells - lowest).max()).bit_length())
    paths = paths_from_cells(cells - lowest, torch.tensor([level])).unique()
    levels = torch.full((len(paths),), level, dtype=torch.int8)
    corners, rows = grid_points(paths, levels)
    center = middle + size * (lowest.numpy() + 2 ** (level - 1))
    space = VoxelSpace(
        extent=2**level / SCENE_UNIT, world_from_scene=ScaleAndShift(size * SCENE_UNIT, as_point(center))
    )
    density = torch.full((len(corners),), OPTICAL_DEPTH * SCENE_UNIT / space.density_scale)
    grey, no_harmonics = torch.zeros(len(paths), 3), torch.zeros(len(paths), 0, 3)
    return VoxelModel(paths, levels, rows, density, grey, no_harmonics, space=space)


def _area_of_cloud(points: np.ndarray) -> float:
    if len(points) <= OPTIONS.neighbours:
        return 0.0
    surveyed = points[:: -(-len(points) // OPTIONS.surveyed_points)]
    radius = np.median(KDTree(points, balanced_tree=False).query(surveyed, [OPTIONS.neighbours + 1])[0])
    return float(len(points) / OPTIONS.neighbours * np.pi * radius**2)


def _on_discs(points: np.ndarray, count: int) -> np.ndarray:
    """Each point stands for a disc of the surface that reaches to its neighbours."""
    if not (each := count // len(points)):
        return points[:0]
    distances, rows = nearest(KDTree(points, balanced_tree=False), points, OPTIONS.neighbours + 1)
    radii = OPTIONS.disc * distances[:, -1].clip(max=OPTIONS.max_circle * np.median(distances[:, -1]))
    random = np.random.default_rng(0)
    aside = np.cross(
        surface_normals(points, rows)[:, None], random.standard_normal((len(points), each, 3), np.float32)
    )
    aside *= np.sqrt(
        random.random((len(points), each, 1), np.float32) / np.square(aside).sum(axis=2, keepdims=True)
    )
    return (points[:, None] + radii[:, None, None] * aside).reshape(-1, 3)
