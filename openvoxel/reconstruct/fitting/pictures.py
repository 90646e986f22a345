"""The targets as tensors on the device, where each step resizes them without the host's help."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import interpolate

from openvoxel.geometry.camera import Camera
from openvoxel.raster.backend import contracted
from openvoxel.reconstruct.fitting.targets import Targets


@dataclass(frozen=True)
class Wanted:
    """A target on the pixel grid of one step."""

    color: Tensor  # [3, H, W] on white
    alpha: Tensor  # [H, W]
    distance: Tensor  # [H, W] contracted
    measured: Tensor  # [H, W]
    stretch: Tensor  # [H, W] distance along the ray for each unit of depth
    has_ray: Tensor  # [H, W]
    usable: Tensor  # [H, W] no mask hides it
    rays: Tensor | None  # [H, W, 3] in the camera's frame; None for a pinhole


@dataclass(frozen=True)
class _Pictures:
    photo: Tensor  # [4, H, W] uint8
    depth: Tensor  # [2, h, w] the inverse depth, and 1 where it was measured
    hidden: Tensor | None  # [1, H, W] bool
    rays: Tensor | None  # [3, H, W]


class TargetPictures:
    """Keeps as many targets on the device as ``memory`` bytes hold. The others are read each time."""

    def __init__(self, targets: Targets, device: torch.device, memory: int) -> None:
        self._targets, self._device, self._memory = targets, device, memory
        self._kept: dict[int, _Pictures] = {}
        self._rays: dict[Hashable, Tensor | None] = {}  # by the intrinsics, which most views share

    def wanted(self, index: int, camera: Camera) -> Wanted:
        """``camera`` is the view's own, on another pixel grid."""
        own, size = self._kept.get(index) or self._read(index), (camera.height, camera.width)
        # Only the CPU resizes bytes, and it does so fastest.
        photo = own.photo if self._device.type == "cpu" else own.photo.float()
        photo = _resized(photo, size, "bilinear", antialias=True).contiguous() / 255
        inverse_depth, measured = _resized(own.depth, size, "nearest-exact")
        if own.rays is None:
            x = (torch.arange(camera.width, device=self._device) + (0.5 - camera.cx)) / camera.fx
            y = (torch.arange(camera.height, device=self._device) + (0.5 - camera.cy)) / camera.fy
            rays, lengths = None, (1 + x.square() + y[:, None].square()).sqrt()
        else:
            planes = _resized(own.rays, size, "bilinear")
            rays, lengths = planes.permute(1, 2, 0).contiguous(), planes.square().sum(dim=0).sqrt()
        stretch, has_ray = lengths.nan_to_num(1), ~lengths.isnan()
        if own.hidden is None:
            usable = torch.ones_like(has_ray)
        else:
            usable = _resized(own.hidden.float(), size, "bilinear", antialias=True)[0] == 0
        distance = contracted(stretch / inverse_depth)
        return Wanted(photo[:3], photo[3], distance, measured, stretch, has_ray, usable, rays)

    def _read(self, index: int) -> _Pictures:
        def planes(image: np.ndarray) -> Tensor:
            self._memory -= image.nbytes
            return torch.from_numpy(image).to(self._device).permute(2, 0, 1)

        target = self._targets[index]
        camera, rays = target.camera, self._rays.get(target.camera.intrinsics)
        own = _Pictures(
            planes(target.photo),
            planes(np.dstack([target.inverse_depth, target.measured]).astype(np.float32)),
            None if target.usable.all() else planes(target.usable[..., None] == 0),
            planes(camera.lens_rays()) if camera.lens and rays is None else rays,
        )
        if self._memory >= 0:
            self._kept[index], self._rays[camera.intrinsics] = own, own.rays
        return own


def _resized(planes: Tensor, size: tuple[int, int], mode: str, antialias: bool = False) -> Tensor:
    return interpolate(planes[None], size, mode=mode, antialias=antialias)[0]
