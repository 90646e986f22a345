"""The back end over the compiled Gaussian kernels: lays out their buffers, and sorts between them."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from openvoxel.geometry.camera import Camera
from openvoxel.raster import jobs
from openvoxel.raster.backend import GaussianPicture, LiftedGaussians
from openvoxel.raster.lift_table import LiftTable
from openvoxel.splats.model import Gaussians
from openvoxel.voxels.harmonics import MAX_DEGREE

# Pairs of a tile and a Gaussian that are sorted at a time. It bounds the memory, however large the
# footprints are, and keeps a batch's ranks within their bits of a pair.
BATCH_PAIRS = 1 << 22


class CompiledGaussians:
    """Draws through pinholes only. Gaussians whose centres are nearer than ``near`` along z are left out."""

    def __init__(self, gaussians: Gaussians, near: float, device: torch.device, launch: jobs.Launch) -> None:
        self._near, self._device, self._launch = near, device, launch
        self._count = len(gaussians)
        self._table = LiftTable(self._count)
        self._layout = {
            "sh_stored": gaussians.sh_rest.shape[1],
            "sh_degree": min(gaussians.sh_degree, MAX_DEGREE),
            "antialiased": gaussians.antialiased,
        }
        arrays = {
            "means": gaussians.means,
            "scales": gaussians.scales(),
            "rotations": gaussians.unit_rotations(),
            "opacities": np.where(gaussians.drawable(), gaussians.opacities(), 0),
            "sh0": gaussians.sh0,
            "sh_rest": gaussians.sh_rest,
        }
        self._tensors = {name: torch.from_numpy(array).to(device) for name, array in arrays.items()}

    def render(self, camera: Camera) -> GaussianPicture:
        shape = (camera.height, camera.width)
        light, depth = torch.ones(shape, device=self._device), torch.zeros(shape, device=self._device)
        color = torch.zeros(*shape, 3, device=self._device)
        median = torch.full(shape, -1, dtype=torch.int32, device=self._device)
        images = jobs.addresses(light=light, color=color, depth=depth, gaussian=median)
        for batch in self._batches(camera):
            self._launch("render_gaussians", jobs.BlendJob(*self._view(camera), **batch, **images))
        return GaussianPicture(color, 1 - light, depth, median)

    def lift(self, camera: Camera, labels: Tensor, values: Tensor) -> LiftedGaussians:
        def fill(table: jobs.LiftTable) -> None:
            light = torch.ones(camera.height, camera.width, device=self._device)
            for batch in self._batches(camera):
                job = jobs.BlendJob(*self._view(camera), **batch, light=light.data_ptr(), table=table)
                self._launch("lift_gaussians", job)

        return LiftedGaussians(*self._table.lift(fill, labels, values))

    def _view(self, camera: Camera) -> tuple[jobs.Gaussians, jobs.Viewpoint]:
        coarse = camera.position.astype(np.float32)
        gaussians = jobs.Gaussians(
            **jobs.addresses(**self._tensors),
            **self._layout,
            near_plane=self._near,
            eye=(*coarse, *(camera.position - coarse)),
        )
        return gaussians, jobs.viewpoint(camera)

    def _batches(self, camera: Camera) -> Iterator[dict[str, int]]:
        """The Gaussians in sight, nearest first, as fields of a BlendJob. These hold until the next one."""
        footprints = torch.empty(self._count, jobs.FOOTPRINT_WORDS, device=self._device)
        keys = torch.empty(self._count, dtype=torch.int64, device=self._device)
        tiles = torch.empty(self._count, dtype=torch.int32, device=self._device)
        projected = jobs.addresses(footprints=footprints, keys=keys, tiles=tiles)
        self._launch("project_gaussians", jobs.ProjectJob(*self._view(camera), **projected, count=len(keys)))
        keys = _sorted(keys)
        nearest_first = keys[int(torch.searchsorted(keys, 0)) :].int()  # a key's low half is its Gaussian
        first_pairs = torch.nn.functional.pad(tiles.index_select(0, nearest_first).cumsum(0), (1, 0))

        columns, rows = (-(-side // jobs.TILE) for side in (camera.width, camera.height))
        tile_keys = torch.arange(columns * rows + 1, device=self._device) << jobs.TILE_SHIFT
        start = 0
        while start < len(nearest_first):
            first = first_pairs[start:] - first_pairs[start]
            count = min(int(torch.searchsorted(first, BATCH_PAIRS)), len(first) - 1)
            pairs = torch.empty(int(first[count]), dtype=torch.int64, device=self._device)
            batch = jobs.addresses(footprints=footprints, order=nearest_first[start:])
            places = jobs.addresses(first=first, pairs=pairs)
            self._launch("pair_gaussians", jobs.PairJob(**batch, **places, tile_columns=columns, count=count))
            pairs = _sorted(pairs)
            starts = torch.searchsorted(pairs, tile_keys)
            yield batch | jobs.addresses(pairs=pairs, starts=starts)
            start += count


def _sorted(keys: Tensor) -> Tensor:
    """May sort in place. On the CPU, NumPy's sort uses vector instructions and carries no indices along."""
    if keys.device.type != "cpu":
        return keys.sort().values
    keys.numpy().sort()
    return keys
