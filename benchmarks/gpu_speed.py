"""Times the CUDA kernels beside the CPU's on a generated scene, and compares their pictures. No download.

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
from captures import posed_views
from timing import machine, median_milliseconds

from openvoxel.geometry.camera import Camera
from openvoxel.models.loading import choose_device
from openvoxel.raster.rasterizer import Rasterizer
from openvoxel.reconstruct.fusion import fuse
from openvoxel.settings import BuildSettings
from openvoxel.stages import Progress
from openvoxel.synthetic.tabletop import Tabletop

SIZE = (1920, 1080)
MAX_SHARE_OF_PIXELS_APART = 0.001


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda")
    device = choose_device(parser.parse_args().device)

    settings, tabletop = BuildSettings(voxel_size=0.004), Tabletop.generate()
    with tempfile.TemporaryDirectory() as folder:
        tabletop.write(Path(folder))
        model = fuse(posed_views(Path(folder)), settings, device, Progress())
    cameras = [camera.resized(*SIZE) for camera in list(tabletop.cameras.values())[:4]]
    print(f"{machine()}\n{len(model):,} voxels, {SIZE[0]}x{SIZE[1]}")

    pictures = []
    for rasterizer in (Rasterizer(model), Rasterizer(model.to("cpu"))):
        values = torch.rand(*SIZE[::-1], 3, device=rasterizer.device)
        passes: dict[str, Callable[[Camera], object]] = {
            "render": rasterizer.render,
            "lift": partial(rasterizer.lift, values=values),
        }
        for name, milliseconds in median_milliseconds(passes, cameras, rounds=3).items():
            print(
                f"{rasterizer.device!s:7} {name:7} {milliseconds:8.2f} ms  {1000 / milliseconds:7.1f} a sec"
            )
        pictures.append(rasterizer.render(cameras[0]).color.cpu())
    apart = float(((pictures[0] - pictures[1]).abs().amax(dim=2) > 0.01).float().mean())
    print(f"pixels that differ between the two: {apart:.4%}")
    sys.exit(apart > MAX_SHARE_OF_PIXELS_APART)


if __name__ == "__main__":
    main()
