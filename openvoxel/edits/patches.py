"""Patches of new voxels: makes one from a depth map, and sets them into a model."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from openvoxel.geometry.camera import Camera
from openvoxel.reconstruct.fusion import HARDNESS
from openvoxel.scenemap.remainder import Remainder, welded
from openvoxel.voxels.harmonics import sh0_from_color
from openvoxel.voxels.model import VoxelModel
from openvoxel.voxels.octree import MAX_LEVEL, grid_points, lattice_keys, overlapping, paths_from_cells

# Samples that lie this many voxels apart in each direction miss no cell of the lattice.
SAMPLE_STEP = 0.57


@dataclass(frozen=True, eq=False)
class Patch:
    """New voxels that close a hole in a surface."""

    model: VoxelModel
    donors: np.ndarray  # [P] for each new voxel, the row of the nearest one of the surface
    replaced: np.ndarray  # the rows of the rim, which give way to it


def patched(model: VoxelModel, kept: np.ndarray, patches: Sequence[Patch]) -> Remainder:
    """The voxels that are ``kept`` [N], with the patches in the place of their rims."""
    stays = kept.copy()
    for patch in patches:
        stays[patch.replaced] = False
    parts, rows = [(model, torch.from_numpy(stays))], [np.flatnonzero(stays)]
    taken = [(model.paths[parts[0][1]].cpu(), model.levels[parts[0][1]].cpu())]
    for patch in patches:
        paths, levels = patch.model.paths, patch.model.levels
        # A patch goes with the surface that it closes, and leaves the cells that are taken alone.
        is_taken = torch.stack([overlapping(paths, levels, *other) for other in taken]).any(dim=0)
        free = torch.from_numpy(kept[patch.donors]) & ~is_taken
        parts.append((patch.model.to(model.paths.device), free))
        rows.append(patch.donors[free.numpy()])
        taken.append((paths[free], levels[free]))
    return Remainder(_joined(parts), np.concatenate(rows), sum(map(len, rows[1:])))


def shell_voxels(
    camera: Camera,
    depth: np.ndarray,
    colours: np.ndarray,
    covered: np.ndarray,
    voxel: float,
    beside: VoxelModel,
) -> VoxelModel:
    """An opaque shell for the ``covered`` pixels of a depth map, which continues the voxels ``beside``."""
    space = beside.space
    size = voxel / space.world_from_scene.scale
    level, lowest = round(np.log2(space.extent / size)), np.subtract(space.center, space.extent / 2)
    rays, along = camera.rays()[covered], depth[covered]
    steps = np.arange(-1.5, 2, SAMPLE_STEP) * voxel
    points = np.concatenate([camera.position + rays * (along + step)[:, None] for step in steps])
    cells = torch.from_numpy((space.world_from_scene.inverse().points(points) - lowest) / size).floor().long()
    cells = cells[((cells >= 0) & (cells < 2**level)).all(dim=1)]
    paths = paths_from_cells(cells, torch.full((len(cells),), level)).unique()
    levels = torch.full((len(paths),), level, dtype=torch.int8)

    corners, rows = grid_points(paths, levels)
    places = space.world_from_scene.points(lowest + corners.numpy() * space.extent / 2**MAX_LEVEL)
    behind = (camera.project(places)[1] - camera.values_at(depth, places)) / voxel
    density = torch.from_numpy(behind * HARDNESS / (space.density_scale * size)).float()
    # Corners that it shares with the surface keep their density, so that a mesh runs on through both.
    if len(beside):
        keys, their_keys = lattice_keys(corners), lattice_keys(grid_points(beside.paths, beside.levels)[0])
        found = torch.searchsorted(their_keys, keys).clamp(max=len(their_keys) - 1)
        density = welded(beside).density[found].where(their_keys[found] == keys, density)
    shs = torch.zeros(len(paths), *beside.shs.shape[1:])
    shell = VoxelModel(paths, levels, rows, density, torch.zeros(len(paths), 3), shs, space=space)
    shell = replace(
        shell, sh0=sh0_from_color(torch.from_numpy(camera.values_at(colours, shell.world_centers())))
    )
    return shell.select((density[rows] > 0).any(dim=1))


def _joined(parts: Sequence[tuple[VoxelModel, Tensor]]) -> VoxelModel:
    """One model, of each model's voxels where its mask is true. Those after the first count as guessed."""
    first = parts[0][0]
    starts = np.cumsum([0, *(len(model.density) for model, _ in parts)]).tolist()
    columns = {
        name: torch.cat([getattr(model, name)[keep] for model, keep in parts])
        for name in ("paths", "levels", "sh0", "shs")
    }
    guessed = torch.ones_like(columns["paths"], dtype=torch.bool)
    guessed[: int(parts[0][1].sum())] = False if first.guessed is None else first.guessed[parts[0][1]]
    return VoxelModel(
        **columns,
        corner_rows=torch.cat(
            [m.corner_rows[keep] + start for (m, keep), start in zip(parts, starts, strict=False)]
        ),
        density=torch.cat([model.density for model, _ in parts]),
        guessed=guessed,
        space=first.space,
    )
