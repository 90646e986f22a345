"""The voxel model: SVRaster's, plus the constants and settings that it leaves implicit."""

from __future__ import annotations

from dataclasses import dataclass, field, fields, replace

import numpy as np
import torch
from torch import Tensor

from openvoxel.geometry.voxel_space import VoxelSpace
from openvoxel.voxels.harmonics import SH_CONSTANT, sh0_from_color
from openvoxel.voxels.octree import (
    CORNER_OFFSETS,
    MAX_LEVEL,
    check_leaves,
    grid_points,
    lowest_corners,
    paths_from_cells,
)

# The activation is exponential below this raw density, and the identity above.
KNEE = 1.1
CLEAR = -80.0  # a raw density that activates to nothing


@dataclass(frozen=True, eq=False)
class VoxelModel:
    """N leaves of an octree, each with a colour, and densities at the M corners that they share.

    It is the model of SVRaster (Sun et al., https://arxiv.org/abs/2412.04459). :meth:`from_cells` makes one.

    Attributes:
        paths: [N] int64, each voxel's way down from the root, in three bits a level.
        levels: [N] int8 from 1 to 16. A voxel's side is ``space.extent / 2**level``.
        corner_rows: [N, 8] int32 rows of ``density``. Corner n lies at (bit 2, bit 1, bit 0) of n.
        density: [M] raw values, which are interpolated within a voxel and then pass :func:`activate`.
        sh0: [N, 3] spherical harmonics of degree 0, for red, green and blue.
        shs: [N, (degree + 1)^2 - 1, 3] those of higher degrees.
        guessed: [N] bool, true where a voxel spans a hole in the depth and was not measured.
        space: Where the octree lies, and how it is rendered.

    Raises:
        ValueError: A shape or a type is wrong, or two voxels overlap.
    """

    paths: Tensor
    levels: Tensor
    corner_rows: Tensor
    density: Tensor
    sh0: Tensor
    shs: Tensor
    guessed: Tensor | None = None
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
        if count and not 0 <= int(self.corner_rows.min()) <= int(self.corner_rows.max()) < len(self.density):
            raise ValueError("a voxel's corner is not among the grid points")
        check_leaves(self.paths, self.levels)

    @classmethod
    def from_cells(
        cls, cells: Tensor, level: int, colors: Tensor, density: float, space: VoxelSpace
    ) -> VoxelModel:
        """A model of equal voxels with one density, whose colours are the same from all sides.

        Args:
            cells: [N, 3] distinct integers from 0 to ``2**level - 1``, counted from the root's lowest corner.
            level: The depth of the voxels in the octree.
            colors: [N, 3] in 0..1.
            density: Light falls by ``exp(-density * length)``, with the length in the scene frame.
            space: Where the octree lies.
        """
        if ((cells < 0) | (cells >= 2**level)).any() or not 1 <= level <= MAX_LEVEL:
            raise ValueError(f"the level must be 1 to {MAX_LEVEL}, and cells 0 to 2**level - 1")
        levels = torch.full((len(cells),), level, dtype=torch.int8, device=cells.device)
        paths, sh0 = paths_from_cells(cells, levels), sh0_from_color(colors.float())
        points, rows = grid_points(paths, levels)
        raw = deactivate(sh0.new_full((len(points),), density / space.density_scale)).clamp(min=CLEAR)
        shs = sh0.new_zeros(len(cells), (space.sh_degree + 1) ** 2 - 1, 3)
        return cls(paths, levels, rows, raw, sh0, shs, space=space)

    def __len__(self) -> int:
        return len(self.paths)

    def tensors(self) -> dict[str, Tensor]:
        """The model's tensors, by their names."""
        values = {item.name: getattr(self, item.name) for item in fields(self)}
        return {name: value for name, value in values.items() if isinstance(value, Tensor)}

    def to(self, device: torch.device | str) -> VoxelModel:
        """The model on that device."""
        return VoxelModel(**{name: t.to(device) for name, t in self.tensors().items()}, space=self.space)

    def select(self, keep: Tensor) -> VoxelModel:
        """The voxels that ``keep`` names, as [N] truths or as rows, with the grid points that they use."""
        kept = (keep.nonzero()[:, 0] if keep.dtype == torch.bool else keep).to(self.paths.device)
        used = torch.zeros_like(self.density, dtype=torch.bool)
        own = {
            name: values.index_select(0, kept) for name, values in self.tensors().items() if name != "density"
        }
        corners = own["corner_rows"].flatten()
        used[corners] = True
        own["corner_rows"] = (used.cumsum(dim=0, dtype=torch.int32) - 1).index_select(0, corners).view(-1, 8)
        return VoxelModel(**own, density=self.density[used], space=self.space)

    def cleared(self, gone: Tensor) -> VoxelModel:
        """The same rows, of which those where ``gone`` [N] is true stop no light."""
        return replace(
            self,
            corner_rows=self.corner_rows.masked_fill(gone[:, None], len(self.density)),
            density=torch.cat([self.density, self.density.new_tensor([CLEAR])]),
        )

    def was_guessed(self) -> Tensor:
        """[N] bool, also for a model that has no ``guessed``."""
        return torch.zeros_like(self.paths, dtype=torch.bool) if self.guessed is None else self.guessed

    def opacities(self, *, densest: bool = False) -> Tensor:
        """[N] the share of the light that a voxel stops, by the density at its middle or densest corner."""
        corners = self.density.index_select(0, self.corner_rows.flatten()).view(-1, 8)
        density = activate(corners.amax(dim=1) if densest else corners.mean(dim=1))
        return -torch.expm1(-density * self.space.density_scale * self.sizes().float())

    def normals(self, rows: np.ndarray | slice) -> np.ndarray:
        """[R, 3] unit vectors towards falling density, the side that was seen. Zero where it is even."""
        slopes = self.density[self.corner_rows[rows]].cpu() @ (1.0 - 2 * CORNER_OFFSETS)
        return torch.nn.functional.normalize(slopes, dim=1, eps=1e-3).numpy()

    def colours(self) -> np.ndarray:
        """[N, 3] uint8, the mean over all directions."""
        return ((self.sh0 * SH_CONSTANT + 0.5).clamp(0, 1) * 255).round().byte().cpu().numpy()

    def sizes(self) -> Tensor:
        """[N] float64 sides in the scene frame."""
        sides = self.space.extent * 0.5 ** torch.arange(MAX_LEVEL + 1, device=self.levels.device).double()
        return sides.index_select(0, self.levels.int())

    def centers(self) -> Tensor:
        """[N, 3] float64 centres in the scene frame."""
        lowest = lowest_corners(self.paths).double().div_(1 << MAX_LEVEL).sub_(0.5).mul_(self.space.extent)
        return lowest.add_(lowest.new_tensor(self.space.center)).add_(self.sizes()[:, None] / 2)

    def world_centers(self) -> np.ndarray:
        """[N, 3] float64 centres in the capture's world."""
        return self.space.world_centers(self.paths.cpu().numpy(), self.levels.cpu().numpy())

    def world_sizes(self) -> np.ndarray:
        """[N] float64 sides in the capture's world."""
        return self.space.world_sizes(self.levels.cpu().numpy())


def activate(raw: Tensor) -> Tensor:
    """Raw values to densities, which ``space.density_scale`` then multiplies."""
    return torch.where(raw > KNEE, raw, KNEE * torch.exp(raw.clamp(max=KNEE) / KNEE - 1))


def deactivate(density: Tensor) -> Tensor:
    """The inverse of :func:`activate`."""
    return torch.where(density > KNEE, density, KNEE * (1 + torch.log(density / KNEE)))
