"""Reads the parts of objects from the tree of superpoints."""

from __future__ import annotations

from collections.abc import Collection
from itertools import compress

import numpy as np

from openvoxel.grouping.objects import SAME_NODE
from openvoxel.grouping.observing import membership
from openvoxel.grouping.region_graph import RegionGraph, one_hot
from openvoxel.grouping.tree import Tree

WHOLE_MASK = 0.85  # the share of an object from which a mask is the object's own


def find_parts(
    tree: Tree,
    superpoints: RegionGraph,
    ids: np.ndarray,
    things: Collection[int],
    first_id: int,
    min_support: float,
    min_pixels: float,
    limit: int,
) -> tuple[np.ndarray, np.ndarray]:
    """[S] each superpoint's finest id, and [parts] their parents. A part comes before the one around it.

    ``ids`` [S] are the objects, and the parts are numbered from ``first_id``.
    """
    sizes, parts = superpoints.sizes, list[np.ndarray]()
    totals = np.bincount(ids, sizes)
    for node in tree.outlined(min_support, min_pixels, SAME_NODE):
        leaves = tree.leaves(node)
        shares = np.bincount(ids[leaves], sizes[leaves])
        whole = int(shares.argmax())
        if whole in things and SAME_NODE * shares.sum() <= shares[whole] < SAME_NODE * totals[whole]:
            parts.append(leaves[ids[leaves] == whole])
    # An object's own mask fits any large share of it fairly well.
    wholes = superpoints.unions(one_hot(ids)[:, [ids[leaves[0]] for leaves in parts]])
    support = superpoints.unions(membership(parts, len(ids))).support_within(wholes, WHOLE_MASK)
    parts = [*compress(parts, support >= min_support)]
    parts = sorted(parts[:limit], key=lambda leaves: sizes[leaves].sum())
    finest, parents = ids.copy(), np.zeros(len(parts), np.int32)
    for row, leaves in reversed([*enumerate(parts)]):
        parents[row], finest[leaves] = finest[leaves[0]], first_id + row
    return finest, parents
