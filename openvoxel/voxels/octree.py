"""SVRaster's octree encoding: paths, cells, and the grid points that neighbouring voxels share."""

from __future__ import annotations

import torch
from torch import Tensor

MAX_LEVEL = 16
# [8, 3]: corner or child n lies at (bit 2, bit 1, bit 0) of n.
CORNER_OFFSETS = torch.tensor([[n >> 2, n >> 1 & 1, n & 1] for n in range(8)])

_LATTICE_BITS = MAX_LEVEL + 1  # the far faces of the root cube need one more


def paths_from_cells(cells: Tensor, levels: Tensor) -> Tensor:
    """[N, 3] cells, each counted at its own level [N], to [N] paths."""
    lattice = cells.long() << (MAX_LEVEL - levels.long())[:, None]
    byte = torch.arange(256, device=cells.device)
    spread = torch.stack([(byte >> bit & 1) << 3 * bit for bit in range(8)]).sum(dim=0)
    x, y, z = (spread[lattice & 255] | spread[lattice >> 8] << 24).unbind(dim=1)
    return x << 2 | y << 1 | z


def lowest_corners(paths: Tensor) -> Tensor:
    """[N] paths to [N, 3] positions on the finest lattice."""
    digits = torch.arange(1 << 12, device=paths.device)[:, None] >> torch.tensor([2, 1, 0]).to(paths)
    gathered = torch.stack([(digits >> 3 * bit & 1) << bit for bit in range(4)]).sum(dim=0)  # [4096, 3]
    corners = gathered[paths & 4095]
    for part in range(1, 4):
        corners |= gathered[paths >> 12 * part & 4095] << 4 * part
    return corners


def ancestors(paths: Tensor, levels: Tensor, steps: int) -> Tensor:
    """[N] the path of each voxel's ancestor, ``steps`` levels up."""
    shift = 3 * (MAX_LEVEL - (levels.long() - steps).clamp(min=0))
    return paths >> shift << shift


def lattice_keys(positions: Tensor) -> Tensor:
    """[..., 3] lattice positions to keys that sort by x, then y, then z. Offsets add as keys do."""
    x, y, z = positions.long().unbind(dim=-1)
    return (x << 2 * _LATTICE_BITS) + (y << _LATTICE_BITS) + z


def lattice_positions(keys: Tensor) -> Tensor:
    low = (1 << _LATTICE_BITS) - 1
    return torch.stack([keys >> 2 * _LATTICE_BITS, keys >> _LATTICE_BITS & low, keys & low], dim=-1)


def grid_points(paths: Tensor, levels: Tensor) -> tuple[Tensor, Tensor]:
    """The distinct corners [M, 3] in SVRaster's order, and each voxel's rows [N, 8] among them."""
    steps = lattice_keys(CORNER_OFFSETS).to(paths.device) << (MAX_LEVEL - levels.long())[:, None]
    keys, rows = torch.unique(lattice_keys(lowest_corners(paths))[:, None] + steps, return_inverse=True)
    return lattice_positions(keys), rows.int()


def check_leaves(paths: Tensor, levels: Tensor) -> None:
    """Raise ValueError unless these are the leaves of one octree. The kernels rely on it."""
    if ((levels < 1) | (levels > MAX_LEVEL)).any():
        raise ValueError(f"a voxel's level is outside 1 to {MAX_LEVEL}")
    spans = 1 << 3 * (MAX_LEVEL - levels.long())
    if ((paths < 0) | (paths >> 3 * MAX_LEVEL != 0) | (paths & (spans - 1) != 0)).any():
        raise ValueError("a voxel's path does not fit its level")
    if (paths[1:] < paths[:-1]).any():
        paths, order = paths.sort()
        spans = spans[order]
    if (paths[1:] < (paths + spans)[:-1]).any():
        raise ValueError("two voxels overlap")


def overlapping(paths: Tensor, levels: Tensor, others: Tensor, their_levels: Tensor) -> Tensor:
    """[N] whether each voxel overlaps one of the ``others``, which are leaves of one octree."""
    ends, their_ends = (
        own + (1 << 3 * (MAX_LEVEL - level.long()))
        for own, level in ((paths, levels), (others, their_levels))
    )
    if (others[1:] < others[:-1]).any():
        others, their_ends = others.sort().values, their_ends.sort().values
    return torch.searchsorted(others, ends) > torch.searchsorted(their_ends, paths, right=True)


def child_table(paths: Tensor, levels: Tensor, wanted: Tensor | None = None) -> Tensor:
    """[nodes, 8] int32 for walking down from node 0: 0 = empty, > 0 = a node, < 0 = ~voxel.

    It leads only to the voxels where ``wanted`` [N] is true.
    """
    voxels = torch.arange(len(paths), device=paths.device) if wanted is None else wanted.nonzero()[:, 0]
    paths, order = paths.index_select(0, voxels).sort()
    voxels = voxels.index_select(0, order)
    levels = levels.index_select(0, voxels)
    parents = torch.zeros_like(paths)  # of each voxel still below, as a row of this level's table
    tables: list[Tensor] = []
    nodes = total = 1
    for level in range(1, MAX_LEVEL + 1):
        table = torch.zeros(nodes * 8, dtype=torch.int32, device=paths.device)
        slots = parents * 8 + (paths >> 3 * (MAX_LEVEL - level) & 7)
        leaf = levels == level
        if leaf.any():
            table.scatter_(0, slots, ~voxels.int())  # the slots of the others are written below
            rest = (~leaf).nonzero()[:, 0]
            paths, voxels, levels, slots = (
                row.index_select(0, rest) for row in (paths, voxels, levels, slots)
            )
        inner, parents = torch.unique_consecutive(slots, return_inverse=True)
        nodes = len(inner)
        table[inner] = torch.arange(total, total + nodes, dtype=torch.int32, device=paths.device)
        total += nodes
        tables.append(table)
    return torch.cat(tables).view(-1, 8)
