"""The definition of the kernels, in plain float64 torch: every ray against every voxel. For small tests."""

from __future__ import annotations

from dataclasses import dataclass

import torch
from torch import Tensor

from openvoxel.geometry.camera import Camera
from openvoxel.raster.backend import Blended, Lifted
from openvoxel.voxels.model import SH_CONSTANT, VoxelModel
from openvoxel.voxels.octree import CORNER_OFFSETS

MAX_ALPHA = 0.99999
MIN_ALPHA = 1e-5
MIN_TRANSMITTANCE = 1e-4
MEDIAN_SAMPLES = 16
EVERY_DIGIT = 0x249249249249


def activate(raw: Tensor) -> Tensor:
    return torch.where(raw > 1.1, raw, 1.1 * torch.exp(raw.clamp(max=1.1) / 1.1 - 1))


def harmonics(direction: Tensor) -> Tensor:
    """[N, 3] unit vectors to [N, 15] basis values of degrees 1 to 3."""
    x, y, z = direction.unbind(dim=-1)
    xx, yy, zz = x * x, y * y, z * z
    basis = [-0.4886025119 * y, 0.4886025119 * z, -0.4886025119 * x]
    basis += [1.0925484306 * x * y, -1.0925484306 * y * z, 0.3153915653 * (2 * zz - xx - yy)]
    basis += [-1.0925484306 * x * z, 0.5462742153 * (xx - yy)]
    basis += [-0.5900435899 * y * (3 * xx - yy), 2.8906114426 * x * y * z]
    basis += [-0.4570457995 * y * (4 * zz - xx - yy), 0.3731763326 * z * (2 * zz - 3 * xx - 3 * yy)]
    basis += [-0.4570457995 * x * (4 * zz - xx - yy), 1.4453057213 * z * (xx - yy)]
    basis += [-0.5900435899 * x * (xx - 3 * yy)]
    return torch.stack(basis, dim=-1)


def _octant(vectors: Tensor) -> Tensor:
    return ((vectors < 0) * torch.tensor([4, 2, 1])).sum(dim=-1)


def _light_before(alpha: Tensor) -> Tensor:
    return torch.cat([torch.ones_like(alpha[..., :1]), (1 - alpha).cumprod(dim=-1)[..., :-1]], dim=-1)


@dataclass(frozen=True)
class _Rays:
    direction: Tensor  # [R, 3]
    z_per_distance: Tensor  # [R]
    center: Tensor  # [N, 3] relative to the camera
    entry: Tensor  # [R, N]
    length: Tensor  # [R, N], 0 where the ray does not see the voxel


class ReferenceBackend:
    def __init__(self, model: VoxelModel) -> None:
        self._model = model
        self._size = model.sizes()  # [N]
        self._corners = model.density.double()[model.corner_rows]  # [N, 8]

    def blend(self, camera: Camera, *, color: bool, surface: bool) -> Blended:
        rays = self._cast(camera)
        weight, light, depth = self._weights(rays)  # each [R, N]
        images = {
            "transmittance": 1 - weight.sum(dim=1),
            "mean_depth": depth.sum(dim=1) * rays.z_per_distance,
        }
        if color:
            images["color"] = weight @ self._colors(rays.center)
        if surface:
            rising = self._corners @ (2.0 * CORNER_OFFSETS - 1).double()  # [N, 3]
            images["normal"] = weight @ (rising / (rising.square().sum(dim=1, keepdim=True) + 1e-15).sqrt())
            images["median_depth"] = self._median(rays, weight, light) * rays.z_per_distance
        shape = (camera.height, camera.width)
        voxel = torch.where(weight.any(dim=1), weight.argmax(dim=1), -1).int().view(shape)
        return Blended(voxel=voxel, **{name: x.float().unflatten(0, shape) for name, x in images.items()})

    def lift(self, camera: Camera, labels: Tensor, values: Tensor) -> Lifted:
        weight = self._weights(self._cast(camera))[0]  # [R, N]
        present = labels[labels >= 0].unique().long()  # [L]
        member = (labels.flatten()[:, None] == present).double()  # [R, L]
        totals = weight.T @ member  # [N, L]
        sums = torch.einsum("rn,rl,rc->nlc", weight, member, values.flatten(0, 1).double())
        voxel, column = totals.nonzero(as_tuple=True)
        return Lifted(voxel, present[column], totals[voxel, column].float(), sums[voxel, column].float())

    def _cast(self, camera: Camera) -> _Rays:
        through = torch.from_numpy(camera.rays()).flatten(0, 1)
        z_per_distance = 1 / through.norm(dim=1)
        direction = through * z_per_distance[:, None]
        center = self._model.centers() - torch.from_numpy(camera.position)
        faces = center + torch.tensor([-0.5, 0.5])[:, None, None] * self._size[:, None]  # [2, N, 3]
        crossings = faces / torch.where(direction == 0, 1e-20, direction)[:, None, None]  # [R, 2, N, 3]
        entry, leave = crossings.amin(dim=1).amax(dim=-1), crossings.amax(dim=1).amin(dim=-1)
        seen = (entry <= leave) & self._survives_culling(camera, center, _octant(direction))
        return _Rays(direction, z_per_distance, center, entry.where(seen, 0), (leave - entry).where(seen, 0))

    def _survives_culling(self, camera: Camera, center: Tensor, octant: Tensor) -> Tensor:
        """[R, N]: the pixel is in the box around the corners past the near plane, and in one's octant."""
        near = self._model.space.near
        corners = center[:, None] + (CORNER_OFFSETS - 0.5) * self._size[:, None, None]  # [N, 8, 3]
        in_camera = corners @ torch.from_numpy(camera.rotation)
        ahead = in_camera[..., 2:] >= near  # [N, 8, 1]
        focal, middle = (corners.new_tensor(x) for x in ([camera.fx, camera.fy], [camera.cx, camera.cy]))
        projected = in_camera[..., :2] / in_camera[..., 2:] * focal + middle - 0.5
        low = projected.where(ahead, torch.inf).amin(dim=1)  # [N, 2]
        high = projected.where(ahead, -torch.inf).amax(dim=1)
        pixels = torch.cartesian_prod(torch.arange(camera.height), torch.arange(camera.width)).flip(1)[
            :, None
        ]
        in_box = ((pixels >= low.round()) & (pixels <= high.round()) & (high >= 0)).all(dim=-1)
        in_octant = ((octant[:, None, None] == _octant(corners)) & ahead[..., 0]).any(dim=-1)
        return in_box & in_octant & (center.norm(dim=1) >= near)

    def _samples(self, rays: _Rays, count: int) -> tuple[Tensor, Tensor]:
        """Distances and optical depths [R, N, count]."""
        distance = (
            rays.entry[..., None] + rays.length[..., None] * (torch.arange(count).double() + 0.5) / count
        )
        offset = distance[..., None] * rays.direction[:, None, None] - rays.center[:, None]
        local = offset / self._size[:, None, None] + 0.5  # [R, N, count, 3]
        raw = torch.zeros_like(distance)
        for corner, upper in enumerate(CORNER_OFFSETS.bool()):
            raw = raw + self._corners[:, corner, None] * local.where(upper, 1 - local).prod(dim=-1)
        return distance, self._model.space.density_scale * rays.length[..., None] / count * activate(raw)

    def _weights(self, rays: _Rays) -> tuple[Tensor, Tensor, Tensor]:
        """Blending weights, transmittance on entry, and terms of the mean distance, each [R, N]."""
        distance, optical = self._samples(rays, self._model.space.samples)
        alpha = (1 - torch.exp(-optical.sum(dim=-1))).clamp(max=MAX_ALPHA)
        alpha = alpha.where(alpha >= MIN_ALPHA, 0)
        order = (self._model.paths ^ _octant(rays.direction)[:, None] * EVERY_DIGIT).argsort(dim=1)
        light = torch.zeros_like(alpha).scatter(1, order, _light_before(alpha.gather(1, order)))
        light = light.where((light >= MIN_TRANSMITTANCE) & (alpha > 0), 0)
        sample_alpha = (1 - torch.exp(-optical)).clamp(max=MAX_ALPHA)
        depth = light * (distance * sample_alpha * _light_before(sample_alpha)).sum(dim=-1)
        return light * alpha, light, depth

    def _median(self, rays: _Rays, weight: Tensor, light: Tensor) -> Tensor:
        entry_light, last = light.where(light > 0.5, torch.inf).min(dim=1)
        distance, optical = (x[torch.arange(len(last)), last] for x in self._samples(rays, MEDIAN_SAMPLES))
        still_bright = (entry_light[:, None] * torch.exp(-optical.cumsum(dim=1)) > 0.5).sum(
            dim=1, keepdim=True
        )
        return distance.gather(1, still_bright.clamp(max=MEDIAN_SAMPLES - 1))[:, 0].where(
            weight.any(dim=1), 0
        )

    def _colors(self, center: Tensor) -> Tensor:
        count = (self._model.space.sh_degree + 1) ** 2 - 1
        basis = harmonics(torch.nn.functional.normalize(center, dim=1))[:, :count, None]
        varying = (basis * self._model.shs[:, :count]).sum(dim=1)
        return (0.5 + SH_CONSTANT * self._model.sh0.double() + varying).clamp(min=0)
