"""The back end over the compiled kernels: lays out their buffers, whichever device runs them."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

import torch
from torch import Tensor

from openvoxel.geometry.camera import Camera
from openvoxel.raster import jobs
from openvoxel.raster.backend import Blended, Lifted
from openvoxel.voxels.model import VoxelModel
from openvoxel.voxels.octree import child_table

Launch = Callable[[str, jobs.Job], None]

# Leaves room in 63 bits for a voxel that fills the largest image that a Camera allows.
FIXED_POINT_ONE = 2.0**35
FIRST_SLOTS = 1 << 12


class CompiledBackend:
    def __init__(self, model: VoxelModel, launch: Launch) -> None:
        self._launch = launch
        self._space = space = model.space
        self._device = model.paths.device
        self._slots = FIRST_SLOTS
        # The struct holds bare addresses, so the tensors must live as long as it does.
        self._buffers = (
            child_table(model.paths, model.levels),
            model.density[model.corner_rows].contiguous(),
            model.sh0.contiguous(),
            model.shs.contiguous(),
        )
        self._voxels = jobs.Voxels(
            *(buffer.data_ptr() for buffer in self._buffers),
            sh_stored=model.shs.shape[1],
            sh_degree=space.sh_degree,
            samples=space.samples,
            extent=space.extent,
            density_scale=space.density_scale,
            near_plane=space.near,
        )

    def blend(self, camera: Camera, *, color: bool, surface: bool) -> Blended:
        def image(*channels: int, dtype: torch.dtype = torch.float32) -> Tensor:
            return torch.empty(camera.height, camera.width, *channels, dtype=dtype, device=self._device)

        images = {"transmittance": image(), "mean_depth": image(), "voxel": image(dtype=torch.int32)}
        if color:
            images |= {"color": image(3)}
        if surface:
            images |= {"median_depth": image(), "normal": image(3)}
        addresses = {name: tensor.data_ptr() for name, tensor in images.items()}
        job = jobs.RenderJob(self._voxels, self._pinhole(camera), **addresses)
        self._launch("render_surface" if surface else "render", job)
        return Blended(**images)

    def lift(self, camera: Camera, labels: Tensor, values: Tensor) -> Lifted:
        parts = [self._lift(camera, labels, part) for part in values.split(jobs.MAX_CHANNELS, dim=2)]
        return replace(parts[0], sums=torch.cat([part.sums for part in parts], dim=1))

    def _lift(self, camera: Camera, labels: Tensor, values: Tensor) -> Lifted:
        bound = (float(values.abs().max()) if values.numel() else 0.0) or 1.0
        labels, values = labels.contiguous(), (values / bound).contiguous()
        while (table := self._fill_table(camera, labels, values)) is None:
            self._slots *= 4
        keys, sums = table
        used = keys.nonzero()[:, 0]
        # Which row a key gets depends on the threads' timing; sorting removes the trace of that.
        pairs, order = (keys[used] - 1).sort()
        totals = sums.index_select(0, used[order]).float() / FIXED_POINT_ONE
        self._slots = max(FIRST_SLOTS, self._slots // 2, 1 << (2 * len(used)).bit_length())
        return Lifted(pairs >> 32, pairs & 0xFFFFFFFF, totals[:, 0], totals[:, 1:] * bound)

    def _fill_table(self, camera: Camera, labels: Tensor, values: Tensor) -> tuple[Tensor, Tensor] | None:
        slots, channels = self._slots, values.shape[2]
        keys, sums, overflow = (
            torch.zeros(shape, dtype=torch.int64, device=self._device)
            for shape in ((slots,), (slots, 1 + channels), (1,))
        )
        job = jobs.LiftJob(
            self._voxels,
            self._pinhole(camera),
            *(buffer.data_ptr() for buffer in (labels, values, keys, sums, overflow)),
            slots=slots,
            channels=channels,
            fixed_point_one=FIXED_POINT_ONE,
        )
        self._launch("lift", job)
        return None if overflow.item() else (keys, sums)

    def _pinhole(self, camera: Camera) -> jobs.Pinhole:
        return jobs.Pinhole(
            tuple(camera.rotation.ravel()),
            tuple(self._space.center - camera.position),
            *(camera.fx, camera.fy, camera.cx, camera.cy, camera.width, camera.height),
        )
