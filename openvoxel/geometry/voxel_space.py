"""Where a voxel model's octree lies. It is apart from the model, so that a correction needs no torch."""

from __future__ import annotations

from typing import Literal

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, field_validator

from openvoxel.geometry.transform import ScaleAndShift

MAX_LEVEL = 16


class VoxelSpace(BaseModel):
    """Where the octree is and how it is rendered. Lengths are in the scene frame; defaults are SVRaster's.

    Attributes:
        center: The middle of the root cube.
        extent: The side of the root cube.
        inside_extent: The side of SVRaster's foreground cube, which is only passed on to its files.
        world_from_scene: Takes the scene frame to the capture's world, which may have any scale and origin.
        sh_degree: The highest degree of the harmonics that is rendered.
        samples: How often a ray samples the density within one voxel.
        supersampling: Colours are rendered at this multiple of a camera's size, and then resized.
        background: What lies behind the voxels. "mean" is the picture's mean colour.
        density_scale: Multiplies every activated density.
        near: Voxels nearer to the camera than this are left out.
    """

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    center: tuple[float, float, float] = (0.0, 0.0, 0.0)
    extent: float = Field(gt=0)
    inside_extent: float | None = Field(None, gt=0)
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

    @property
    def world_extent(self) -> float:
        """The side of the root cube in the capture's world."""
        return self.extent * self.world_from_scene.scale

    @property
    def world_corner(self) -> np.ndarray:
        """[3] the root cube's lowest corner in the capture's world."""
        return self.world_from_scene.points(np.subtract(self.center, self.extent / 2))

    def world_sizes(self, levels: np.ndarray) -> np.ndarray:
        """[N] float64 sides, in the capture's world, of the voxels of these levels."""
        return self._sizes(levels) * self.world_from_scene.scale

    def world_centers(self, paths: np.ndarray, levels: np.ndarray) -> np.ndarray:
        """[N, 3] float64 centres in the capture's world."""
        # Four levels of a path at a time, to four bits of each axis's place on the finest lattice.
        bits = np.arange(1 << 12)[:, None] >> np.arange(12) & 1
        places = (bits.reshape(-1, 4, 3)[..., ::-1] << np.arange(4)[:, None]).sum(axis=1).astype(np.uint16)
        lattice = np.zeros((len(paths), 3), np.uint16)
        for part in range(MAX_LEVEL // 4):
            lattice |= (places << 4 * part).take(paths >> 12 * part & 4095, axis=0)
        steps = (np.arange(1 << MAX_LEVEL) / (1 << MAX_LEVEL) - 0.5) * self.extent
        centers, halves, world = np.empty(lattice.shape), self._sizes(levels) / 2, self.world_from_scene
        for axis, (middle, shift) in enumerate(zip(self.center, world.shift, strict=True)):
            centers[:, axis] = ((steps + middle).take(lattice[:, axis]) + halves) * world.scale + shift
        return centers

    def _sizes(self, levels: np.ndarray) -> np.ndarray:
        return (self.extent * 0.5 ** np.arange(MAX_LEVEL + 1))[levels]
