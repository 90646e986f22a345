"""The voxel model: SVRaster's, plus the constants and settings that it leaves implicit."""

from __future__ import annotations

from dataclasses import dataclass, field, fields, replace
from typing import Literal

import numpy as np
import torch
from pydantic import BaseModel, ConfigDict, Field, field_validator
from torch import Tensor

from openvoxel.geometry.transform import ScaleAndShift
from openvoxel.voxels.harmonics import SH_CONSTANT
from openvoxel.voxels.octree import MAX_LEVEL, check_leaves, lowest_corners

# The activation is exponential below this raw density, and the identity above.
KNEE = 1.1
CLEAR = -80.0  # a raw density that activates to nothing


class VoxelSpace(BaseModel):
    """Where the octree is and how it is rendered. Lengths are in the scene frame; defaults are SVRaster's."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    center: tuple[float, float, float] = (0.0, 0.0, 0.0)
    extent: float = Field(gt=0)
    inside_extent: float | None = Field(None, gt=0)  # of SVRaster's foreground cube; only passed on
    world_from_scene: ScaleAndShift = ScaleAndShift()
    sh_degree: int = Field(0, ge=0, le=3)
    samples: int = Field(1, ge=1, le=3)
    supersampling: float = Field(1.0, ge=0.25, le=4)
    background: Literal["black", "white", "mean"] = "black"
    density_scale: float = Field(100.0, gt=0)
    near: float = Field(0.02, gt=0)

    @field_validator("world_from_scene")
    @classmethod
    def _can_be_inverted(cls, value: ScaleAndShift) -> ScaleAndShift:
        if not 1e-30 < value.scale < 1e30:
            raise ValueError("its scale is out of range")
        return value


@dataclass(frozen=True, eq=False)
class VoxelModel:
    paths: Tensor  # [N] int64
    levels: Tensor  # [N] int8
    corner_rows: Tensor  # [N, 8] int32 rows of `density`
    density: Tensor  # [M] raw, at the grid points
    sh0: Tensor  # [N, 3]
    shs: Tensor  # [N, (degree + 1)^2 - 1, 3]
    guessed: Tensor | None = None  # [N] bool: spans a hole in the depth, and was not measured
    space: VoxelSpace = field(kw_only=True)

    def __post_init__(self) -> None:
        count = len(self.paths)
        harmonics = self.shs.shape[1] if self.shs.ndim == 3 else 0
        expected = {
            "paths": ((count,), torch.int64),
            "levels": ((count,), torch.int8),
            "corner_rows": ((count, 8), torch.int32),
            "density": ((self.density.numel(),), torch.float32),
            "sh0": ((count, 3), torch.float32),
            "shs": ((count, max(harmonics, (self.space.sh_degree + 1) ** 2 - 1), 3), torch.float32),
            "guessed": ((count,), torch.bool),
        }
        for name, tensor in self.tensors().items():
            if (tensor.shape, tensor.dtype) != expected[name]:
                raise ValueError(f"{name} must be {expected[name]}, not {tuple(tensor.shape), tensor.dtype}")
        if ((self.corner_rows < 0) | (self.corner_rows >= len(self.density))).any():
            raise ValueError("a voxel's corner is not among the grid points")
        check_leaves(self.paths, self.levels)

    def __len__(self) -> int:
        return len(self.paths)

    def tensors(self) -> dict[str, Tensor]:
        values = {item.name: getattr(self, item.name) for item in fields(self)}
        return {name: value for name, value in values.items() if isinstance(value, Tensor)}

    def to(self, device: torch.device | str) -> VoxelModel:
        return VoxelModel(**{name: t.to(device) for name, t in self.tensors().items()}, space=self.space)

    def select(self, keep: Tensor) -> VoxelModel:
        """The voxels where ``keep`` [N] is true, with the grid points that they use."""
        used, rows = torch.unique(self.corner_rows[keep], return_inverse=True)
        return replace(
            self,
            paths=self.paths[keep],
            levels=self.levels[keep],
            corner_rows=rows.int(),
            density=self.density[used],
            sh0=self.sh0[keep],
            shs=self.shs[keep],
            guessed=None if self.guessed is None else self.guessed[keep],
        )

    def cleared(self, gone: Tensor) -> VoxelModel:
        """The same rows, of which those where ``gone`` [N] is true stop no light."""
        return replace(
            self,
            corner_rows=self.corner_rows.masked_fill(gone[:, None], len(self.density)),
            density=torch.cat([self.density, self.density.new_tensor([CLEAR])]),
        )

    def opacities(self) -> Tensor:
        """[N] the share of the light that a voxel stops when it is crossed through its middle."""
        density = activate(self.density[self.corner_rows].mean(dim=1))
        return -torch.expm1(-density * self.space.density_scale * self.sizes().float())

    def colours(self) -> np.ndarray:
        """[N, 3] uint8, the mean over all directions."""
        return ((self.sh0 * SH_CONSTANT + 0.5).clamp(0, 1) * 255).round().byte().cpu().numpy()

    def sizes(self) -> Tensor:
        """[N] float64 sides in the scene frame."""
        return self.space.extent * 0.5 ** self.levels.double()

    def centers(self) -> Tensor:
        """[N, 3] float64 in the scene frame."""
        lowest = (lowest_corners(self.paths).double() / (1 << MAX_LEVEL) - 0.5) * self.space.extent
        return lowest + lowest.new_tensor(self.space.center) + self.sizes()[:, None] / 2

    def world_centers(self) -> np.ndarray:
        return self.space.world_from_scene.points(self.centers().cpu().numpy())

    def world_sizes(self) -> np.ndarray:
        return self.sizes().cpu().numpy() * self.space.world_from_scene.scale


def activate(raw: Tensor) -> Tensor:
    return torch.where(raw > KNEE, raw, KNEE * torch.exp(raw.clamp(max=KNEE) / KNEE - 1))


def deactivate(density: Tensor) -> Tensor:
    return torch.where(density > KNEE, density, KNEE * (1 + torch.log(density / KNEE)))
