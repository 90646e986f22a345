"""Times rendering and lifting against Open3D's two ray casters, for speed.py."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import numpy as np
import open3d as o3d
import torch
from captures import posed_views
from timing import Figure, median_milliseconds

from openvoxel.capture.frames import Frame
from openvoxel.geometry.camera import Camera
from openvoxel.progress import Progress
from openvoxel.raster.rasterizer import Rasterizer
from openvoxel.reconstruct.fusion import fuse
from openvoxel.settings import BuildSettings
from openvoxel.voxels.subdivision import subdivided

Caster = Callable[[Camera], np.ndarray]
VOXEL_SIZE = 0.01  # metres
SAME_DEPTH = 0.01


def matrices(camera: Camera) -> tuple[object, object]:
    intrinsics = np.array([[camera.fx, 0, camera.cx], [0, camera.fy, camera.cy], [0, 0, 1]])
    return o3d.core.Tensor(intrinsics), o3d.core.Tensor(np.linalg.inv(camera.world_from_cam))


def open3d_grid(views: Sequence[Frame], voxel_size: float) -> tuple[o3d.t.geometry.VoxelBlockGrid, float]:
    """Fuses the views with colour in Open3D, reading each file once. Also returns the greatest depth."""
    grid = o3d.t.geometry.VoxelBlockGrid(
        ("tsdf", "weight", "color"), (o3d.core.float32,) * 3, (1, 1, 3), voxel_size, 16, 20_000
    )
    far = 0.0
    for view in views:
        pictures = view.depth().values, view.photo().astype(np.float32) / 255
        depth, color = (o3d.t.geometry.Image(o3d.core.Tensor(own)) for own in pictures)
        far = max(far, float(pictures[0].max()))
        blocks = grid.compute_unique_block_coordinates(depth, *matrices(view.camera), 1.0, far)
        grid.integrate(blocks, depth, color, *matrices(view.camera), 1.0, far)
    return grid, far


def open3d_casters(views: Sequence[Frame], voxel_size: float) -> tuple[Caster, Caster]:
    """Fuses the views in Open3D. Returns its renderer of depth and colour, and Embree on its mesh."""
    grid, far = open3d_grid(views, voxel_size)
    table = grid.hashmap()
    every_block = table.key_tensor()[table.active_buf_indices().to(o3d.core.int64)]

    def cast(camera: Camera) -> np.ndarray:
        size = (camera.width, camera.height)
        result = grid.ray_cast(every_block, *matrices(camera), *size, ["depth", "color"], 1.0, 0.1, far, 1.0)
        return result["depth"].numpy()[..., 0]

    embree = o3d.t.geometry.RaycastingScene()
    embree.add_triangles(grid.extract_triangle_mesh(1.0))

    def first_hit(camera: Camera) -> np.ndarray:
        rays = embree.create_rays_pinhole(*matrices(camera), camera.width, camera.height)
        return embree.cast_rays(rays)["t_hit"].numpy()

    return cast, first_hit


def figures(capture: Path) -> Iterator[Figure]:
    settings = BuildSettings(voxel_size=VOXEL_SIZE)
    views = [view.limited_to(settings.working_size) for view in posed_views(capture)]
    training = [view for view in views if not view.held_out]
    cameras = [view.camera for view in views if view.held_out] or [view.camera for view in views[:8]]
    ours = Rasterizer(fuse(training, settings, torch.device("cpu"), Progress()))
    ray_cast, embree = open3d_casters(training, VOXEL_SIZE)
    count = len(ours.model)
    finer = subdivided(ours.model, torch.ones(count, dtype=torch.bool))
    ranks = torch.randperm(len(finer), generator=torch.Generator().manual_seed(0))
    tenfold = Rasterizer(subdivided(finer, ranks < 2 * count / 7))

    # All must draw the same picture, or the times say nothing.
    depth = ours.trace(cameras[0]).depth.numpy()
    for other in (ray_cast(cameras[0]), embree(cameras[0]), tenfold.trace(cameras[0]).depth.numpy()):
        if not np.median(np.abs(other - depth)) < SAME_DEPTH:
            raise SystemExit("the renderers do not draw the same depth")

    height, width = depth.shape
    values, ids, threads = torch.rand(height, width, 3), torch.arange(count).int(), torch.get_num_threads()
    labels = (torch.arange(height)[:, None] * 8 // height * 8 + torch.arange(width) * 8 // width).int()

    def on_one_thread(camera: Camera) -> None:
        torch.set_num_threads(1)
        ours.render(camera)
        torch.set_num_threads(threads)

    times = median_milliseconds(
        {
            "Open3D's ray_cast": ray_cast,
            "Embree's first hit": embree,
            "our render": lambda camera: ours.render(camera).hits.depth,
            "one thread": on_one_thread,
            "ids": lambda camera: ours.trace(camera).ids(ids),
            "values": lambda camera: ours.lift(camera, values=values),
            "labels": lambda camera: ours.lift(camera, labels=labels),
            "tenfold": lambda camera: tenfold.render(camera).hits.depth,
        },
        cameras,
    )
    for work, own, baseline, target in (
        (f"depth and colour, {count:,} voxels", "our render", "Open3D's ray_cast", 1 / 2),
        ("ids only", "ids", "Embree's first hit", 1.25),
        ("lifting 3 values a pixel", "values", "our render", 1.3),
        ("lifting 64 labels", "labels", "our render", 1.3),
        (f"render on {threads} threads", "our render", "one thread", 1 / 1.8),
        (f"render of {len(tenfold.model):,} voxels", "tenfold", "our render", 2),
    ):
        yield Figure(work, times[own], "ms", baseline, times[baseline], target)
