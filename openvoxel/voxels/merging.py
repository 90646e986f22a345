"""Joins two voxel models that lie on one lattice, in a root cube that holds both."""

from __future__ import annotations

import numpy as np
import torch
from torch import Tensor

from openvoxel.geometry.box import as_point
from openvoxel.voxels.model import VoxelModel, VoxelSpace
from openvoxel.voxels.octree import (
    CORNER_OFFSETS,
    MAX_LEVEL,
    lattice_keys,
    lowest_corners,
    overlapping,
    paths_from_cells,
    sorting_order,
)


def merged(model: VoxelModel, kept: Tensor, firm: Tensor, addition: VoxelModel) -> tuple[VoxelModel, Tensor]:
    """Adds the voxels of ``addition`` to some of a model's. The root moves and grows if they lie outside it.

    Args:
        model: Gives the result its scene frame, harmonics and way of rendering.
        kept: [N] bool, the model's voxels that are to stay.
        firm: [N] bool, those that keep their place and their densities against the addition. The others give
            way to a voxel that overlaps them.
        addition: Its voxels lie on the model's lattice, at one of its levels or a finer one.

    Returns:
        The model in path order, and each voxel's row in ``model``, which is -1 for one that was added.

    Raises:
        OverflowError: No octree is deep enough for both.
    """
    old_rows = kept.nonzero()[:, 0]
    space, (corners, levels), (new_corners, new_levels) = _in_common_root(model, old_rows, addition)
    paths = model.paths[old_rows] if space is model.space else _paths(corners)
    new_paths, is_firm = _paths(new_corners), firm[old_rows]
    fits = ~overlapping(new_paths, new_levels, paths[is_firm], levels[is_firm])
    stays = ~overlapping(paths, levels, new_paths[fits], new_levels[fits])

    def joined(old: Tensor, new: Tensor) -> Tensor:
        return torch.cat([old[stays], new[fits]])

    paths = joined(paths, new_paths)
    order = sorting_order(paths, runs=True)
    levels = joined(levels, new_levels)[order]
    # Rows of the two models' voxels and densities, laid end to end.
    sources = joined(old_rows, torch.arange(len(addition)).to(old_rows) + len(model))[order]
    rows = torch.cat([model.corner_rows, addition.corner_rows + len(model.density)])[sources]
    # Optical depth is kept, and a surface's raw densities are linear in it.
    factor = _density_per_world_unit(addition.space) / _density_per_world_unit(space)
    density = torch.cat([model.density, addition.density * factor])
    rank = torch.cat([torch.where(firm, 0, 2), torch.ones_like(addition.paths)])[sources]
    rows, density = _shared_corners(joined(corners, new_corners)[order], levels, rows, density, rank)

    shs = torch.cat([model.shs, model.shs.new_zeros(len(addition), *model.shs.shape[1:])])
    guessed = torch.cat([own.was_guessed() for own in (model, addition)])
    sh0 = torch.cat([model.sh0, addition.sh0])
    result = VoxelModel(
        paths[order], levels, rows, density, sh0[sources], shs[sources], guessed[sources], space=space
    )
    return result, sources.where(sources < len(model), -1)


def _in_common_root(
    model: VoxelModel, rows: Tensor, addition: VoxelModel
) -> tuple[VoxelSpace, tuple[Tensor, Tensor], tuple[Tensor, Tensor]]:
    """The new space, and the lowest corners and the levels in it of the model's ``rows`` and the addition."""
    space, side = model.space, 1 << MAX_LEVEL
    step = space.world_extent / side
    finer = round(np.log2(space.world_extent / addition.space.world_extent))
    offset = np.rint((addition.space.world_corner - space.world_corner) / step).astype(np.int64)
    new_corners = (lowest_corners(addition.paths) * 2.0**-finer).long() + rows.new_tensor(offset)
    corners, levels = lowest_corners(model.paths[rows]), model.levels[rows]
    new_levels = addition.levels + finer
    if not len(addition) or bool(((new_corners >= 0) & (new_corners < side)).all()):
        return space, (corners, levels), (new_corners, new_levels)

    all_corners, all_levels = torch.cat([corners, new_corners]), torch.cat([levels, new_levels]).long()
    # The root moves by whole voxels of the coarsest level, so that each voxel is still a node of the tree.
    coarsest = 1 << MAX_LEVEL - int(all_levels.min())
    lowest = all_corners.amin(dim=0) // coarsest * coarsest
    growth = max(0, int((all_corners - lowest).max()).bit_length() - MAX_LEVEL)
    if int(all_levels.max()) + growth > MAX_LEVEL:
        raise OverflowError(f"the voxels need more than {MAX_LEVEL} levels")
    extent = space.extent * 2**growth
    center = np.add(space.center, (lowest.cpu().numpy() / side - 0.5) * space.extent + extent / 2)
    return (
        space.model_copy(update={"center": as_point(center), "extent": extent}),
        (corners - lowest >> growth, levels + growth),
        (new_corners - lowest >> growth, new_levels + growth),
    )


def _shared_corners(
    corners: Tensor, levels: Tensor, rows: Tensor, density: Tensor, rank: Tensor
) -> tuple[Tensor, Tensor]:
    """One density for each grid point, in SVRaster's order: that of the voxel of the lowest ``rank`` there.

    Unlike ``grid_points`` it sorts the points and not eight corners a voxel, and most are in order already.
    """
    keys, ranks = rank.new_full((len(density),), -1), rank.new_full((len(density),), int(rank.max()))
    lowest, shift = lattice_keys(corners), MAX_LEVEL - levels.long()
    for own, step in zip(rows.T, lattice_keys(CORNER_OFFSETS).tolist(), strict=True):
        keys.scatter_(0, own.long(), lowest + (step << shift))
        ranks.scatter_reduce_(0, own.long(), rank, "amin")
    used = (keys >= 0).nonzero()[:, 0]
    used = used[sorting_order(keys[used] * 4 + ranks[used], runs=True)]
    _, points, counts = keys[used].unique_consecutive(return_inverse=True, return_counts=True)
    new_rows = torch.zeros_like(keys, dtype=torch.int32).index_copy_(0, used, points.int())
    return new_rows.index_select(0, rows.flatten()).view(-1, 8), density[used[counts.cumsum(0) - counts]]


def _paths(corners: Tensor) -> Tensor:
    return paths_from_cells(corners, corners.new_tensor([MAX_LEVEL]))


def _density_per_world_unit(space: VoxelSpace) -> float:
    return space.density_scale / space.world_from_scene.scale
