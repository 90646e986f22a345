"""Times rendering and lifting against Open3D's ray caster, on the same capture in the same run.

python benchmarks/render_speed.py CAPTURE
"""

from __future__ import annotations

import argparse
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
import open3d as o3d
import torch
from captures import posed_views
from timing import machine, median_milliseconds

from openvoxel.capture.views import View
from openvoxel.geometry.camera import Camera
from openvoxel.raster.rasterizer import Rasterizer
from openvoxel.reconstruct.fusion import fuse
from openvoxel.settings import BuildSettings
from openvoxel.stages import Progress


def open3d_caster(views: Sequence[View], voxel_size: float) -> Callable[[Camera], np.ndarray]:
    """Fuses the views in Open3D and returns its renderer of depth and colour."""
    tensor, image = o3d.core.Tensor, o3d.t.geometry.Image
    grid = o3d.t.geometry.VoxelBlockGrid(
        ("tsdf", "weight", "color"), (o3d.core.float32,) * 3, (1, 1, 3), voxel_size, 16, 20_000
    )

    def matrices(camera: Camera) -> tuple[object, object]:
        intrinsics = np.array([[camera.fx, 0, camera.cx], [0, camera.fy, camera.cy], [0, 0, 1]])
        return tensor(intrinsics), tensor(np.linalg.inv(camera.world_from_cam))

    far = max(float(view.depth().values.max()) for view in views)
    for view in views:
        depth, color = (
            image(tensor(view.depth().values)),
            image(tensor(view.photo().astype(np.float32) / 255)),
        )
        blocks = grid.compute_unique_block_coordinates(depth, *matrices(view.camera), 1.0, far)
        grid.integrate(blocks, depth, color, *matrices(view.camera), 1.0, far)
    table = grid.hashmap()
    every_block = table.key_tensor()[table.active_buf_indices().to(o3d.core.int64)]

    def cast(camera: Camera) -> np.ndarray:
        size = (camera.width, camera.height)
        result = grid.ray_cast(every_block, *matrices(camera), *size, ["depth", "color"], 1.0, 0.1, far, 1.0)
        return result["depth"].numpy()[..., 0]

    return cast


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("capture", type=Path)
    parser.add_argument("--voxel-size", type=float, default=0.01)
    arguments = parser.parse_args()

    settings = BuildSettings(voxel_size=arguments.voxel_size)
    views = [view.limited_to(settings.working_size) for view in posed_views(arguments.capture)]
    training = [view for view in views if not view.held_out]
    cameras = [view.camera for view in views if view.held_out] or [view.camera for view in views[:8]]
    ours = Rasterizer(fuse(training, settings, torch.device("cpu"), Progress()))
    theirs = open3d_caster(training, arguments.voxel_size)

    # Both must draw the same picture, or the times say nothing.
    our_depth, their_depth = np.array([(ours.trace(c).depth.numpy(), theirs(c)) for c in cameras]).swapaxes(
        0, 1
    )
    both = (our_depth > 0) & (their_depth > 0)
    height, width = our_depth.shape[1:]
    print(f"{machine()}; Open3D {o3d.__version__}")
    print(f"{len(ours.model):,} voxels, {width}x{height}, {len(cameras)} views")
    print(f"pixels with a surface: ours {(our_depth > 0).mean():.0%}, Open3D {(their_depth > 0).mean():.0%}")
    print(f"median difference in depth: {np.median(np.abs(our_depth - their_depth)[both]):.4f}")

    values = torch.rand(height, width, 3)
    rows, columns = torch.meshgrid(torch.arange(height), torch.arange(width), indexing="ij")
    labels = (rows * 8 // height * 8 + columns * 8 // width).int()
    times = median_milliseconds(
        {
            "Open3D ray_cast": theirs,
            "our render": lambda camera: ours.render(camera).hits.depth,
            "lift 3 values": lambda camera: ours.lift(camera, values=values),
            "lift 64 labels": lambda camera: ours.lift(camera, labels=labels),
        },
        cameras,
    )
    for name, milliseconds in times.items():
        baseline = "our render" if name.startswith("lift") else "Open3D ray_cast"
        print(f"{name:16} {milliseconds:6.1f} ms  {milliseconds / times[baseline]:.2f} of {baseline}")


if __name__ == "__main__":
    main()
