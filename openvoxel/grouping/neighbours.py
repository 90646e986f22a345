"""What voxels' neighbours [N, k] say about their ids [N]. All of it stays on their device."""

from __future__ import annotations

import numpy as np
import torch
from torch import Tensor

# A piece of a group is a stray if it is small both in itself and beside the group's largest.
STRAY_VOXELS = 200
STRAY_SHARE = 0.1
JOINING_NEIGHBOURS = 12
REFILL_STEPS = 4
CPU_VOXELS_AT_ONCE, GPU_VOXELS_AT_ONCE = 1 << 13, 1 << 19


def touching(ids: Tensor, neighbours: Tensor) -> np.ndarray:
    """A symmetric table, by id, of the different groups with voxels that are neighbours."""
    table = ids.new_zeros((int(ids.max()) + 1,) * 2, dtype=torch.bool)
    around = _at(ids, neighbours)
    rows, columns = (around != ids[:, None]).nonzero().T
    table[ids[rows], around[rows, columns]] = True
    return (table | table.T).cpu().numpy()


def pooled(ids: Tensor, weights: Tensor, neighbours: Tensor) -> Tensor:
    """[N] the id with the most weight among the neighbours' votes, which are [N, V] each."""
    step = CPU_VOXELS_AT_ONCE if ids.device.type == "cpu" else GPU_VOXELS_AT_ONCE
    return torch.cat(
        [
            _heaviest(_at(ids, some).flatten(1), _at(weights, some).flatten(1))
            for some in neighbours.split(step)
        ]
    )


def _heaviest(ids: Tensor, weights: Tensor) -> Tensor:
    """Counts one id of each row at a time, while the rest could still win. Most rows end after the first."""
    winners, rows = ids.new_zeros(len(ids)), torch.arange(len(ids), device=ids.device)
    best, candidates = weights.new_zeros(len(ids)), ids[:, 0]
    while len(rows):
        own = weights * (ids == candidates[:, None])
        totals, weights = own.sum(dim=1), weights - own
        winners[rows], best = candidates.where(totals > best, winners[rows]), torch.maximum(best, totals)
        still_open = (weights.sum(dim=1) > best).nonzero()[:, 0]
        rows, ids, weights, best = (_at(values, still_open) for values in (rows, ids, weights, best))
        candidates = ids.gather(1, weights.argmax(dim=1, keepdim=True))[:, 0]
    return winners


def connected_pieces(ids: Tensor, neighbours: Tensor) -> Tensor:
    """[N] a number for each stretch of neighbours with one id, in the order of their first voxels."""
    rows = torch.arange(len(ids), device=ids.device)
    roots = rows.clone()
    for near in neighbours[:, :JOINING_NEIGHBOURS].T:
        own, other = roots, _at(roots, near).where(_at(ids, near) == ids, roots)
        while len(apart := (own != other).nonzero()[:, 0]):
            own, other = own[apart], other[apart]
            roots.scatter_reduce_(0, torch.maximum(own, other), torch.minimum(own, other), "amin")
            while not torch.equal(higher := _at(roots, roots), roots):
                roots = higher
            own, other = roots[own], roots[other]
    return _at((roots == rows).cumsum(dim=0) - 1, roots)


def without_strays(ids: Tensor, neighbours: Tensor) -> Tensor:
    """Gives small loose pieces to the groups around them.

    They are mostly the rims of things in front, which masks of the background brush in passing.
    """
    pieces = connected_pieces(ids, neighbours)
    sizes = pieces.bincount()
    owners = torch.zeros_like(sizes).scatter_(0, pieces, ids.long())
    largest = sizes.new_zeros(int(ids.max()) + 1).scatter_reduce_(0, owners, sizes, "amax")
    is_stray = sizes < (STRAY_SHARE * largest[owners].double()).clamp(max=STRAY_VOXELS)
    strays = is_stray[pieces].nonzero()[:, 0]
    ids = ids.index_fill(0, strays, 0)
    for _ in range(REFILL_STEPS):
        around = ids[neighbours[strays]]
        ids[strays] = around.gather(1, (around > 0).byte().argmax(dim=1, keepdim=True))[:, 0]
        strays = strays[ids[strays] == 0]
    return ids


def without_pinholes(parts: Tensor, ids: Tensor, neighbours: Tensor) -> Tensor:
    """A voxel of no part, which too few rays met, joins the one that most of its neighbours are in."""
    bordering = torch.zeros_like(parts, dtype=torch.bool)
    bordering[neighbours[parts > 0]] = True
    rows = (bordering & (parts == 0)).nonzero()[:, 0]
    near = neighbours[rows]
    around = parts[near].where(ids[near] == ids[rows, None], 0).sort(dim=1)[0]
    middle = around[:, around.shape[1] // 2]
    return parts.index_copy(
        0, rows, middle.where(2 * (around == middle[:, None]).sum(dim=1) >= near.shape[1], 0)
    )


def _at(values: Tensor, rows: Tensor) -> Tensor:
    """``values[rows]``, which on a CPU takes several times as long."""
    return values.index_select(0, rows.flatten()).view(*rows.shape, *values.shape[1:])
