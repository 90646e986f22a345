"""SVRaster's octree encoding: paths, cells, and the grid points that neighbouring voxels share."""

from __future__ import annotations

import torch
from torch import Tensor

from openvoxel.geometry.voxel_space import MAX_LEVEL

# [8, 3]: corner or child n lies at (bit 2, bit 1, bit 0) of n.
CORNER_OFFSETS = torch.tensor([[n >> 2, n >> 1 & 1, n & 1] for n in range(8)])

_LATTICE_BITS = MAX_LEVEL + 1  # the far faces of the root cube need one more


def paths_from_cells(cells: Tensor, levels: Tensor) -> Tensor:
    """[N, 3] cells, each counted at its own level [N], to [N] paths."""
    byte, shift = torch.arange(256, device=cells.device), MAX_LEVEL - levels.long().to(cells.device)
    spread = torch.stack([(byte >> bit & 1) << 3 * bit for bit in range(8)]).sum(dim=0)
    spread = (spread[:, None] << 24 | spread).flatten()
    x, y, z = (spread.index_select(0, own << shift) for own in cells.long().unbind(dim=1))
    return x << 2 | y << 1 | z


def corner_keys(paths: Tensor) -> Tensor:
    """[N] paths to the :func:`lattice_keys` of their lowest corners on the finest lattice."""
    digits = torch.arange(1 << 12, device=paths.device)[:, None] >> torch.tensor([2, 1, 0]).to(paths)
    gathered = lattice_keys(torch.stack([(digits >> 3 * bit & 1) << bit for bit in range(4)]).sum(dim=0))
    keys = torch.zeros_like(paths)
    for part in range(4):
        keys |= (gathered << 4 * part).index_select(0, (paths >> 12 * part).bitwise_and_(4095))
    return keys


def lowest_corners(paths: Tensor) -> Tensor:
    """[N] paths to [N, 3] positions on the finest lattice."""
    return lattice_positions(corner_keys(paths))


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


def sorting_order(keys: Tensor, *, runs: bool = False) -> Tensor:
    """The rows of [N] keys in rising order. A few sorted ``runs`` are merged stably, in linear time."""
    if keys.device.type != "cpu":
        return keys.argsort(stable=runs)
    return torch.from_numpy(keys.numpy().argsort(kind="stable" if runs else None))  # torch's is far slower


def distinct(keys: Tensor, *, runs: bool = False) -> tuple[Tensor, Tensor]:
    """The distinct keys in order, and the [N] int32 row of each key among them."""
    order = sorting_order(keys, runs=runs)
    keys, first = keys.index_select(0, order), torch.ones_like(keys, dtype=torch.bool)
    first[1:] = keys[1:] != keys[:-1]
    rows = first.cumsum(dim=0, dtype=torch.int32).sub_(1)
    return keys.index_select(0, first.nonzero()[:, 0]), torch.empty_like(rows).scatter_(0, order, rows)


def grid_keys(paths: Tensor, levels: Tensor) -> tuple[Tensor, Tensor]:
    """The keys [M] of the distinct corners in SVRaster's order, and each voxel's rows [N, 8] among them."""
    # The corners of each level spread along one axis at a time, so every sort merges two sorted runs.
    size_bits = 3 * _LATTICE_BITS
    keys, own = distinct(corner_keys(paths) | MAX_LEVEL - levels.long() << size_bits)
    columns = [torch.arange(len(keys), dtype=torch.int32, device=keys.device)]
    for axis_bits in range(0, size_bits, _LATTICE_BITS):
        keys, rows = distinct(torch.cat([keys, keys + (1 << (keys >> size_bits) + axis_bits)]), runs=True)
        columns = [side.index_select(0, column) for side in rows.view(2, -1) for column in columns]
    several_levels = len(keys) and keys[0] >> size_bits != keys[-1] >> size_bits
    keys &= (1 << size_bits) - 1
    if several_levels:
        keys, rows = distinct(keys, runs=True)
        columns = [rows.index_select(0, column) for column in columns]
    return keys, torch.stack(columns, dim=1).index_select(0, own)


def grid_points(paths: Tensor, levels: Tensor) -> tuple[Tensor, Tensor]:
    """As :func:`grid_keys`, with the corners as [M, 3] positions on the finest lattice."""
    keys, rows = grid_keys(paths, levels)
    return lattice_positions(keys), rows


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
    levels = levels.index_select(0, voxels)
    # From the leaves up, since each level has far fewer nodes than the one below.
    nodes, tables = paths[:0], []
    for level in range(MAX_LEVEL, 0, -1):
        leaves = voxels.index_select(0, (levels == level).nonzero()[:, 0])
        children = torch.cat([nodes, paths.index_select(0, leaves) >> 3 * (MAX_LEVEL - level)])
        entries = torch.cat([torch.arange(1, len(nodes) + 1, device=paths.device), ~leaves]).int()
        nodes, parents = distinct(children >> 3, runs=True)
        table = entries.new_zeros(8 * max(len(nodes), level == 1))
        tables.append(table.scatter_(0, 8 * parents + (children & 7), entries))
    total = 0
    for table in reversed(tables):
        total += len(table) // 8
        table += (table > 0).int() * (total - 1)
    return torch.cat(tables[::-1]).view(-1, 8)
