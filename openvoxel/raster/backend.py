"""What every back end does. Cameras and lengths here are in the scene frame."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Protocol

from torch import Tensor

from openvoxel.geometry.camera import Camera


@dataclass(frozen=True)
class Blended:
    """One pass of front-to-back blending, before background and supersampling."""

    transmittance: Tensor  # [H, W]
    mean_depth: Tensor  # [H, W] along z, not divided by the opacity
    voxel: Tensor  # [H, W] int32: the voxel of the largest weight, -1 = none
    color: Tensor | None = None  # [H, W, 3] on black
    median_depth: Tensor | None = None  # [H, W] along z
    normal: Tensor | None = None  # [H, W, 3] towards rising density, not of unit length


@dataclass(frozen=True)
class Lifted:
    """One row for each pair of a voxel and a label that met, sorted by voxel and then label."""

    voxel: Tensor  # [P] int64
    label: Tensor  # [P] int64
    weight: Tensor  # [P] the sum of the voxel's blending weights over that label's pixels
    sums: Tensor  # [P, C] the same sum with each weight times the pixel's values


class Backend(Protocol):
    def blend(self, camera: Camera, *, color: bool, surface: bool) -> Blended: ...

    def lift(self, camera: Camera, labels: Tensor, values: Tensor) -> Lifted:
        """``labels`` is [H, W] int32, negative where pixels are left out; ``values`` is [H, W, C]."""
        ...
