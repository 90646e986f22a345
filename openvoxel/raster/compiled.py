"""The back end over the compiled kernels: lays out their buffers, whichever device runs them."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property

import torch
from torch import Tensor

from openvoxel.geometry.camera import Camera
from openvoxel.raster import jobs
from openvoxel.raster.backend import Blended, Gradients, Lifted, Shaded
from openvoxel.voxels.harmonics import SH_CONSTANT, harmonics
from openvoxel.voxels.model import VoxelModel, activate
from openvoxel.voxels.octree import child_table

Launch = Callable[[str, jobs.Job], None]

# Leaves room in 63 bits for a voxel that fills the largest image that a Camera allows.
FIXED_POINT_ONE = 2.0**35
# Less, since a gradient by the density grows with the voxel's size.
GRADIENT_ONE = 2.0**30
LEAST_BOUND = 1e-37  # whose inverse is still a float
FIRST_SLOTS = 1 << 12
# Across a voxel. On its diagonal that is still well under the least opacity that the kernels blend.
CLEAR_OPTICAL_DEPTH = 3e-6


class CompiledBackend:
    """Reads the model's own tensors, so it sees the steps of an optimiser."""

    def __init__(self, model: VoxelModel, launch: Launch, *, finished: bool = False) -> None:
        """A ``finished`` model will not change, so its densities are copied and clear voxels skipped."""
        self._model, self._launch = model, launch
        self._space = space = model.space
        self._device = model.paths.device
        self._slots = FIRST_SLOTS
        corners = model.density.index_select(0, model.corner_rows.flatten()).view(-1, 8) if finished else None
        # The struct holds bare addresses, so the tensors must live as long as it does.
        self._buffers = (
            child_table(
                model.paths, model.levels, None if corners is None else _can_stop_light(model, corners)
            ),
            model.corner_rows.contiguous(),
            model.density.contiguous(),
            corners,
            model.sh0.contiguous(),
            model.shs.contiguous(),
        )
        self._voxels = jobs.Voxels(
            *(None if buffer is None else buffer.data_ptr() for buffer in self._buffers),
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
        self._run("render_surface" if surface else "render", jobs.RenderJob(**addresses), camera)
        return Blended(**images)

    def lift(self, camera: Camera, labels: Tensor, values: Tensor) -> Lifted:
        parts = [self._lift(camera, labels, part) for part in values.split(jobs.MAX_CHANNELS, dim=2)]
        return replace(parts[0], sums=torch.cat([part.sums for part in parts], dim=1))

    def shade(self, camera: Camera, peaks: Tensor | None = None) -> Shaded:
        planes = torch.empty(jobs.PLANES, camera.height, camera.width, device=self._device)
        peaks_address = None if peaks is None else peaks.data_ptr()
        job = jobs.ShadeJob(planes=planes.data_ptr(), peaks=peaks_address, fixed_point_one=FIXED_POINT_ONE)
        self._run("shade", job, camera)
        return Shaded(planes)

    def peak_weights(self, camera: Camera) -> Tensor:
        peaks = torch.zeros_like(self._model.paths)
        self.shade(camera, peaks)
        return peaks.float() / FIXED_POINT_ONE

    def gradients(self, camera: Camera, shaded: Shaded, upstream: Tensor) -> Gradients:
        bound = float(upstream.abs().max()) or 1.0
        buffers = {
            "planes": shaded.planes.contiguous(),
            "upstream": (upstream / bound).contiguous(),
            "by_density": self._model.paths.new_zeros(len(self._model.density)),
            "by_voxel": self._model.paths.new_zeros(len(self._model), 4),
        }
        addresses = {name: buffer.data_ptr() for name, buffer in buffers.items()}
        self._run("gradient", jobs.GradientJob(**addresses, fixed_point_one=GRADIENT_ONE), camera)
        by_density, by_voxel = (
            buffers[name].float().mul_(bound / GRADIENT_ONE) for name in ("by_density", "by_voxel")
        )
        by_color, by_shs = by_voxel[:, :3], torch.zeros_like(self._model.shs)
        if self._space.sh_degree:
            seen = by_color.any(dim=1).nonzero()[:, 0]
            towards = self._centers[seen] - self._centers.new_tensor(camera.position)
            basis = harmonics(torch.nn.functional.normalize(towards, dim=1), self._space.sh_degree)
            by_shs[seen, : basis.shape[1]] = basis[:, :, None] * by_color[seen, None]
        return Gradients(by_density, by_color * SH_CONSTANT, by_shs, by_voxel[:, 3])

    @cached_property
    def _centers(self) -> Tensor:
        return self._model.centers().float()

    def _lift(self, camera: Camera, labels: Tensor, values: Tensor) -> Lifted:
        labels, values = labels.contiguous(), values.contiguous()
        bound = max(float(torch.stack(values.aminmax()).abs().max()), LEAST_BOUND) if values.numel() else 1.0
        while (table := self._fill_table(camera, labels, values, bound)) is None:
            self._slots *= 4
        keys, sums = table
        used = keys.nonzero()[:, 0]
        # Which row a key gets depends on the threads' timing; sorting removes the trace of that.
        pairs, order = (keys[used] - 1).sort()
        totals = sums.index_select(0, used[order]).float() / FIXED_POINT_ONE
        self._slots = max(FIRST_SLOTS, self._slots // 2, 1 << (2 * len(used)).bit_length())
        return Lifted(pairs >> 32, pairs & 0xFFFFFFFF, totals[:, 0], totals[:, 1:] * bound)

    def _fill_table(
        self, camera: Camera, labels: Tensor, values: Tensor, bound: float
    ) -> tuple[Tensor, Tensor] | None:
        slots, channels = self._slots, values.shape[2]
        keys, sums, overflow = (
            torch.zeros(shape, dtype=torch.int64, device=self._device)
            for shape in ((slots,), (slots, 1 + channels), (1,))
        )
        buffers = {"labels": labels, "values": values, "keys": keys, "sums": sums, "overflow": overflow}
        addresses = {name: buffer.data_ptr() for name, buffer in buffers.items()}
        job = jobs.LiftJob(
            **addresses,
            slots=slots,
            channels=channels,
            value_scale=1 / bound,
            fixed_point_one=FIXED_POINT_ONE,
        )
        self._run("lift", job, camera)
        return None if overflow.item() else (keys, sums)

    def _run(self, kernel: str, job: jobs.Job, camera: Camera) -> None:
        rays = torch.from_numpy(camera.lens_rays()).to(self._device) if camera.lens else None
        job.voxels = self._voxels
        job.camera = jobs.Viewpoint(
            None if rays is None else rays.data_ptr(),
            tuple(camera.rotation.ravel()),
            tuple(self._space.center - camera.position),
            *(camera.fx, camera.fy, camera.cx, camera.cy, camera.width, camera.height),
        )
        self._launch(kernel, job)


def _can_stop_light(model: VoxelModel, corners: Tensor) -> Tensor:
    return activate(corners.amax(dim=1)) * model.space.density_scale * model.sizes() > CLEAR_OPTICAL_DEPTH
