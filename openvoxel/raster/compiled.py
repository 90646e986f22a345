"""The back end over the compiled voxel kernels: lays out their buffers, whichever device runs them."""

from __future__ import annotations

from collections.abc import Hashable
from functools import cached_property

import torch
from torch import Tensor

from openvoxel.geometry.camera import Camera
from openvoxel.raster import jobs
from openvoxel.raster.backend import Blended, Gradients, Lifted, Shaded
from openvoxel.raster.lift_table import FIXED_POINT_ONE, LiftTable, largest_magnitude
from openvoxel.voxels.harmonics import SH_CONSTANT, harmonics
from openvoxel.voxels.model import VoxelModel, activate
from openvoxel.voxels.octree import child_table

# Less than FIXED_POINT_ONE, since a gradient by the density grows with the voxel's size.
GRADIENT_ONE = 2.0**30
LEAST_UPSTREAM = 1e-28  # which is still a float once divided by that
# Across a voxel. On its diagonal that is still well under the least opacity that the kernels blend.
CLEAR_OPTICAL_DEPTH = 3e-6


class CompiledBackend:
    """Reads the model's own tensors, so it sees the steps of an optimiser."""

    def __init__(self, model: VoxelModel, launch: jobs.Launch, *, finished: bool = False) -> None:
        """A ``finished`` model will not change, so its densities are copied and clear voxels skipped."""
        self._model, self._launch = model, launch
        self._space = space = model.space
        self._device = model.paths.device
        self._table = LiftTable(len(model))
        self._last_rays: tuple[Hashable, Tensor | None] = None, None  # of a lens, by its intrinsics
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
        self._run(
            "render_surface" if surface else "render", jobs.RenderJob(**jobs.addresses(**images)), camera
        )
        return Blended(**images)

    def lift(self, camera: Camera, labels: Tensor, values: Tensor) -> Lifted:
        def fill(table: jobs.LiftTable) -> None:
            self._run("lift", jobs.LiftJob(table=table), camera)

        return Lifted(*self._table.lift(fill, labels, values))

    def shade(self, camera: Camera, rays: Tensor | None = None, peaks: Tensor | None = None) -> Shaded:
        """``rays`` [H, W, 3] take the place of the camera's ``lens_rays``, which the host would work out."""
        planes = torch.empty(jobs.PLANES, camera.height, camera.width, device=self._device)
        peaks_address = None if peaks is None else peaks.data_ptr()
        job = jobs.ShadeJob(planes=planes.data_ptr(), peaks=peaks_address, fixed_point_one=FIXED_POINT_ONE)
        self._run("shade", job, camera, rays)
        return Shaded(planes)

    def peak_weights(self, camera: Camera) -> Tensor:
        peaks = torch.zeros_like(self._model.paths)
        self.shade(camera, peaks=peaks)
        return peaks.float() / FIXED_POINT_ONE

    def gradient_sums(self) -> dict[str, Tensor]:
        """Zeros for :meth:`add_gradients`: the fields ``by_density`` and ``by_voxel`` of its job."""
        zeros = self._model.paths.new_zeros
        return {"by_density": zeros(len(self._model.density)), "by_voxel": zeros(len(self._model), 4)}

    def add_gradients(
        self, camera: Camera, shaded: Shaded, upstream: Tensor, sums: dict[str, Tensor], rays: Tensor | None
    ) -> Tensor:
        """Returns the gradient for which a sum of 1 stands, as a tensor, so that the host need not wait."""
        bound = largest_magnitude(upstream).clamp(min=LEAST_UPSTREAM)
        planes, upstream = shaded.planes.contiguous(), (upstream / bound).contiguous()
        buffers = jobs.addresses(planes=planes, upstream=upstream, **sums)
        self._run("gradient", jobs.GradientJob(**buffers, fixed_point_one=GRADIENT_ONE), camera, rays)
        return bound / GRADIENT_ONE

    def gradients(self, camera: Camera, shaded: Shaded, upstream: Tensor) -> Gradients:
        sums = self.gradient_sums()
        unit = self.add_gradients(camera, shaded, upstream, sums, None)
        by_density, by_voxel = (own.float().mul_(unit) for own in sums.values())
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

    def _run(self, kernel: str, job: jobs.VoxelJob, camera: Camera, rays: Tensor | None = None) -> None:
        if camera.lens and rays is None:
            if self._last_rays[0] != camera.intrinsics:
                self._last_rays = camera.intrinsics, torch.from_numpy(camera.lens_rays()).to(self._device)
            rays = self._last_rays[1]
        job.voxels, job.camera = self._voxels, jobs.viewpoint(camera)
        job.camera.rays = None if rays is None else rays.data_ptr()
        job.camera.root_centre = tuple(self._space.center - camera.position)
        self._launch(kernel, job)


def _can_stop_light(model: VoxelModel, corners: Tensor) -> Tensor:
    return activate(corners.amax(dim=1)) * model.space.density_scale * model.sizes() > CLEAR_OPTICAL_DEPTH
