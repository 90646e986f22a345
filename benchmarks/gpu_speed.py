"""Times the CUDA kernels beside the CPU's on a generated scene, and compares their results. No download.

python benchmarks/gpu_speed.py
"""

from __future__ import annotations

import argparse
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

import torch
from generated_voxels import large_model
from timing import machine, median_milliseconds
from torch import Tensor

from openvoxel.geometry.camera import Camera
from openvoxel.models.loading import choose_device
from openvoxel.raster.jobs import PLANES
from openvoxel.raster.rasterizer import Rasterizer, backend_for
from openvoxel.synthetic.tabletop import Tabletop
from openvoxel.voxels.model import VoxelModel

SIZE = (1920, 1080)
MAX_RELATIVE_ERROR = 0.01


def passes(model: VoxelModel) -> dict[str, Callable[[Camera], Tensor]]:
    """Each gives something to compare between devices."""
    backend = backend_for(model)
    rasterizer, random = Rasterizer(model, backend), torch.Generator().manual_seed(0)
    values = torch.rand(*SIZE[::-1], 3, generator=random).to(rasterizer.device)
    upstream = torch.rand(PLANES, *SIZE[::-1], generator=random).to(rasterizer.device)
    tiles = (torch.arange(SIZE[1])[:, None] * 8 // SIZE[1] * 8 + torch.arange(SIZE[0]) * 8 // SIZE[0]).int()

    def lift(camera: Camera, values: Tensor | None = None, labels: Tensor | None = None) -> Tensor:
        lifted = rasterizer.lift(camera, values=values, labels=labels)
        sums = lifted.weight if values is None else lifted.sums[:, 0]
        return model.sh0.new_zeros(len(model)).index_add_(0, lifted.voxel, sums)

    def backward(camera: Camera) -> Tensor:
        camera = model.space.world_from_scene.inverse().camera(camera)
        return backend.gradients(camera, backend.shade(camera), upstream).sh0

    return {
        "render": lambda camera: rasterizer.render(camera).color,
        "depth and ids": lambda camera: rasterizer.trace(camera).mean_depth,
        "lift 3 values": partial(lift, values=values),
        "lift 64 labels": partial(lift, labels=tiles.to(rasterizer.device)),
        "forward and backward": backward,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--voxels", type=int, default=10_000_000)
    arguments = parser.parse_args()
    device, tabletop = choose_device(arguments.device), Tabletop.generate()
    with tempfile.TemporaryDirectory() as folder:
        tabletop.write(Path(folder))
        model = large_model(Path(folder), arguments.voxels, device, supersampling=1)
    cameras = [camera.resized(*SIZE) for camera in list(tabletop.cameras.values())[:4]]
    print(f"{machine()}\n{len(model):,} voxels, {SIZE[0]}x{SIZE[1]}")

    ours, on_cpu = passes(model), passes(model.to("cpu"))
    times, cpu_times = median_milliseconds(ours, cameras, 10), median_milliseconds(on_cpu, cameras, 1)
    print(f"{'':22}{device!s:>10}{'a second':>10}{'cpu':>12}{'ratio':>8}{'relative error':>16}")
    errors = []
    for name, taken in times.items():
        got, wanted = ours[name](cameras[0]).cpu(), on_cpu[name](cameras[0])
        errors.append(float((got - wanted).norm() / wanted.norm()))
        beside = f"{cpu_times[name]:9.0f} ms{cpu_times[name] / taken:8.0f}{errors[-1]:16.1e}"
        print(f"{name:22}{taken:7.2f} ms{1000 / taken:10.0f}{beside}")
    sys.exit(not all(error < MAX_RELATIVE_ERROR for error in errors))


if __name__ == "__main__":
    main()
