"""For gpu_check.py: runs every kernel on generated models, compares it with the CPU's, and times both."""

from __future__ import annotations

import tempfile
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np
import splat_speed
import torch
from generated_voxels import large_model
from timing import Figure, median_milliseconds, relative_error
from torch import Tensor

from openvoxel.geometry.camera import Camera
from openvoxel.geometry.depth_map import DepthMap
from openvoxel.raster import cuda, jobs
from openvoxel.raster.compiled import CompiledBackend
from openvoxel.raster.cpu import CpuLaunch
from openvoxel.raster.descent import Descent
from openvoxel.raster.gaussian_compiled import CompiledGaussians
from openvoxel.raster.gaussians import GaussianRasterizer
from openvoxel.raster.integration import BLOCK, Blocks, Weighting, integrate
from openvoxel.raster.rasterizer import Rasterizer, launch_for
from openvoxel.raster.reference import ReferenceBackend
from openvoxel.reconstruct.fitting.stage import RATES
from openvoxel.splats import Gaussians
from openvoxel.synthetic.tabletop import Tabletop
from openvoxel.voxels.model import VoxelModel
from openvoxel.voxels.octree import lattice_keys

MAX_RELATIVE_ERROR = 0.01
WINDOW = 8  # pixels; the reference tries every voxel on every ray
WITH_ATOMICS = ("lift 3 values", "lift 64 labels", "forward and backward", "Gaussians: lift")

Pass = Callable[[int], Tensor]  # from a view's number to what can be compared between devices


@dataclass(frozen=True)
class Workload:
    picture: tuple[int, int]
    capture_width: int  # of the photos that the voxels are fused from, before they are split
    voxels: int
    gaussians: int
    blocks: int  # of a distance field, along its side
    views: int
    rounds: int  # of timing
    frames_a_second: float | None = None  # the target


FULL = Workload((1920, 1080), 640, 10_000_000, 1_000_000, 64, views=4, rounds=10, frames_a_second=400)
SMALL = Workload((101, 57), 64, 30_000, 2_000, 8, views=1, rounds=1)


class Recorder:
    """Launches kernels, and notes their names."""

    def __init__(self, launch: jobs.Launch) -> None:
        self._launch, self.launched = launch, set[str]()

    def __call__(self, kernel: str, job: jobs.Job) -> None:
        self.launched.add(kernel)
        self._launch(kernel, job)


def _tiles(width: int, height: int, device: torch.device) -> Tensor:
    return (
        (torch.arange(height)[:, None] * 8 // height * 8 + torch.arange(width) * 8 // width).int().to(device)
    )


def _totals(count: int, rows: Tensor, values: Tensor) -> Tensor:
    return values.new_zeros(count).index_add_(0, rows, values)


def voxel_passes(model: VoxelModel, cameras: Sequence[Camera], launch: jobs.Launch) -> dict[str, Pass]:
    rasterizer = Rasterizer(model, CompiledBackend(model, launch, finished=True))
    backend, device, random = (
        CompiledBackend(model, launch),
        rasterizer.device,
        torch.Generator().manual_seed(0),
    )
    width, height = cameras[0].width, cameras[0].height
    values = torch.rand(height, width, 3, generator=random).to(device)
    upstream = torch.rand(jobs.PLANES, height, width, generator=random).to(device)
    in_scene = [*map(model.space.world_from_scene.inverse().camera, cameras)]
    fitted = replace(model, density=model.density.clone(), sh0=model.sh0.clone(), shs=model.shs.clone())
    descent = Descent(fitted, RATES, launch)

    def surface(view: int) -> Tensor:
        picture = rasterizer.render(cameras[view], surface=True)
        assert picture.normal is not None and picture.median_depth is not None
        return torch.dstack([picture.normal, picture.median_depth])

    def lift(view: int, values: Tensor | None = None, labels: Tensor | None = None) -> Tensor:
        lifted = rasterizer.lift(cameras[view], values=values, labels=labels)
        sums = lifted.weight * lifted.label if values is None else lifted.sums.sum(dim=1)
        return _totals(len(model), lifted.voxel, sums)

    def backward(view: int) -> Tensor:
        return backend.gradients(in_scene[view], backend.shade(in_scene[view]), upstream).sh0

    def step(view: int) -> Tensor:
        descent.step(in_scene[view], descent.shade(in_scene[view]), upstream)
        return fitted.sh0

    return {
        "render": lambda view: rasterizer.render(cameras[view]).color,
        "depth and ids": lambda view: rasterizer.trace(cameras[view]).mean_depth,
        "normals and median": surface,
        "lift 3 values": partial(lift, values=values),
        "lift 64 labels": partial(lift, labels=_tiles(width, height, device)),
        "forward and backward": backward,
        "a step of a fit": step,
    }


def gaussian_passes(
    splat: Gaussians, size: tuple[int, int], device: torch.device, launch: jobs.Launch
) -> dict[str, Pass]:
    rasterizer = GaussianRasterizer(splat, device, backend=CompiledGaussians(splat, 0.1, device, launch))
    cameras, labels = (
        [camera.resized(*size) for camera in splat_speed.circling(2.8, 0.6)],
        _tiles(*size, device),
    )

    def lift(view: int) -> Tensor:
        lifted = rasterizer.lift(cameras[view], labels)
        return _totals(len(splat), lifted.gaussian, lifted.weight * lifted.label)

    return {"Gaussians: render": lambda view: rasterizer.render(cameras[view]).color, "Gaussians: lift": lift}


def fusion_pass(blocks: int, size: tuple[int, int], device: torch.device, launch: jobs.Launch) -> Pass:
    """Adds a wall to a cube of blocks."""
    keys = lattice_keys(BLOCK * torch.cartesian_prod(*[torch.arange(blocks)] * 3)).to(device)
    middle, rows = np.full(3, BLOCK * blocks / 2), torch.arange(len(keys), device=device)
    camera = Camera.looking_at(middle * (0.9, 1.2, -2.1), middle, np.array([0, -1, 0]), size, 0.8 * size[0])
    depth = DepthMap(camera, np.full(size[::-1], 3 * middle[0], np.float32))

    def fuse(view: int) -> Tensor:
        sums, weights = torch.zeros(2, len(keys), BLOCK**3, device=device)
        field = Blocks(keys, torch.zeros_like(keys, dtype=torch.int32), sums, weights)
        integrate(field, rows, depth, Weighting(0.02, 3, 1, 0.2, 0.01, time=0), launch)
        return sums

    return fuse


def error_against_the_reference(model: VoxelModel, camera: Camera) -> float:
    """The relative error of the colours in the middle of the picture, against the torch reference."""
    window = replace(camera, width=WINDOW, height=WINDOW, cx=WINDOW / 2, cy=WINDOW / 2)
    pixels, depths = window.project(model.world_centers())
    reach = WINDOW / 2 + 2 * camera.fx * model.world_sizes() / depths
    near = model.to("cpu").select(torch.from_numpy(np.abs(pixels - WINDOW / 2).max(axis=1) < reach))
    wanted = Rasterizer(near, ReferenceBackend(near)).render(window).color
    return relative_error(Rasterizer(model).render(window).color, wanted)


def figures(device: torch.device, work: Workload) -> Iterator[Figure]:
    tabletop, splat = Tabletop.generate(width=work.capture_width), splat_speed.room(work.gaussians)
    with tempfile.TemporaryDirectory() as folder:
        tabletop.write(Path(folder))
        model = large_model(Path(folder), work.voxels, device, supersampling=1)
    cameras, views = (
        [camera.resized(*work.picture) for camera in tabletop.cameras.values()],
        range(work.views),
    )
    print(f"{len(model):,} voxels and {len(splat):,} Gaussians at {work.picture[0]}x{work.picture[1]}")

    def passes(device: torch.device, launch: jobs.Launch) -> dict[str, Pass]:
        fusion = {"fusing a depth map": fusion_pass(work.blocks, work.picture, device, launch)}
        voxels = voxel_passes(model.to(device), cameras, launch)
        return voxels | gaussian_passes(splat, work.picture, device, launch) | fusion

    recorder, before = Recorder(launch_for(device)), {"a step of a fit": model.sh0.cpu()}
    ours, on_cpu = passes(device, recorder), passes(torch.device("cpu"), CpuLaunch())
    for name in ours:
        got, wanted = (own[name](0).cpu() - before.get(name, 0) for own in (ours, on_cpu))
        yield Figure(f"{name}: error", relative_error(got, wanted), "", at_most=MAX_RELATIVE_ERROR)
    error = error_against_the_reference(model, cameras[0])
    yield Figure("render: error against the reference", error, "", at_most=MAX_RELATIVE_ERROR)
    yield Figure("kernels that were not run", len(cuda.kernel_names() - recorder.launched), "", at_most=0)

    times, cpu_times = (
        median_milliseconds(ours, views, work.rounds),
        median_milliseconds(on_cpu, views[:1], 1),
    )
    for name, taken in times.items():
        yield Figure(name, taken, "ms", "the CPU", cpu_times[name])
    rate = work.frames_a_second
    yield Figure(
        f"a frame, at {1000 / times['render']:.0f} a second",
        times["render"],
        "ms",
        at_most=rate and 1000 / rate,
    )

    if device.type == "cuda":
        plain = passes(device, cuda.CudaLaunch(device, (cuda.PLAIN_ATOMICS,)))
        for name in WITH_ATOMICS:
            both = median_milliseconds({"combined": ours[name], "plain": plain[name]}, views, work.rounds)
            yield Figure(f"{name}, warps combined", both["combined"], "ms", "plain atomics", both["plain"])
