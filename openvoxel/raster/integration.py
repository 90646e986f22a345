"""Adds a depth map to a truncated signed distance field: by the compiled kernel, and in plain torch."""

from __future__ import annotations

from dataclasses import asdict, dataclass

import numpy as np
import torch
from torch import Tensor

from openvoxel.geometry.camera import Camera
from openvoxel.geometry.depth_map import DepthMap
from openvoxel.raster import jobs
from openvoxel.voxels.octree import lattice_positions

BLOCK = 4  # lattice points along a block's side
BLOCK_POINTS = torch.cartesian_prod(*[torch.arange(BLOCK)] * 3)  # [64, 3] from a block's lowest point


@dataclass(frozen=True)
class Blocks:
    """The running sums of a field, in B blocks of lattice points. Lengths are in lattice steps."""

    keys: Tensor  # [B] int64, the lattice key of each block's lowest point
    since: Tensor  # [B] int32, the time before which a measurement of the block is outdated
    sums: Tensor  # [B, 64] of weight times distance
    weights: Tensor  # [B, 64]


@dataclass(frozen=True)
class Weighting:
    """How a depth map counts. A weight also falls with the square of the distance from the camera."""

    truncation: float  # the band around a surface, as a share of the depth
    min_truncation: float
    trust: float  # the weight within the band
    free_space_weight: float  # the factor on it in front of the band
    outdated_weight: float  # the factor on it in a block that has changed since
    time: int


def integrate(
    blocks: Blocks, rows: Tensor, depth: DepthMap, weighting: Weighting, launch: jobs.Launch
) -> None:
    """Adds a depth map on the lattice to the blocks of these distinct ``rows``, in place."""
    camera, device = depth.camera, blocks.keys.device
    values = torch.from_numpy(np.ascontiguousarray(depth.values, np.float32)).to(device)
    rows, whole_steps = rows.to(device, torch.int32).contiguous(), np.rint(camera.position)
    job = jobs.IntegrateJob(
        **jobs.addresses(**vars(blocks), rows=rows, depth=values),
        **asdict(weighting),
        pixel_from_lattice=tuple(_pixel_from_lattice(camera).ravel()),
        eye=(*whole_steps, *(camera.position - whole_steps)),
        width=values.shape[1],
        height=values.shape[0],
        count=len(rows) * BLOCK**3,
    )
    launch("integrate", job)


def integrate_reference(blocks: Blocks, rows: Tensor, depth: DepthMap, weighting: Weighting) -> None:
    """What :func:`integrate` does, on the CPU."""
    camera = depth.camera
    points = lattice_positions(blocks.keys[rows])[:, None] + BLOCK_POINTS - torch.from_numpy(camera.position)
    x, y, z = (points @ torch.from_numpy(_pixel_from_lattice(camera)).T).unbind(dim=-1)
    column, row = (x / z).floor(), (y / z).floor()
    inside = (z > 1) & (column >= 0) & (column < camera.width) & (row >= 0) & (row < camera.height)
    measured = torch.from_numpy(depth.values)[row.where(inside, 0).long(), column.where(inside, 0).long()]
    truncation = (measured * weighting.truncation).clamp(min=weighting.min_truncation)
    distance = torch.minimum(measured - z, truncation)
    weight = torch.where(distance < truncation, 1, weighting.free_space_weight) * weighting.trust / z**2
    weight *= torch.where(weighting.time < blocks.since[rows, None], weighting.outdated_weight, 1)
    weight = weight.where(inside & (measured > 0) & (distance > -truncation), 0)
    blocks.sums[rows] += (weight * distance).float()
    blocks.weights[rows] += weight.float()


def _pixel_from_lattice(camera: Camera) -> np.ndarray:
    return np.array([[camera.fx, 0, camera.cx], [0, camera.fy, camera.cy], [0, 0, 1]]) @ camera.rotation.T
