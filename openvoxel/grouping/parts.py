"""Reads the parts of objects from the tree of superpoints."""

from __future__ import annotations

from collections.abc import Collection

import numpy as np

from openvoxel.grouping.objects import SAME_NODE
from openvoxel.grouping.tree import Tree


def find_parts(
    tree: Tree, ids: np.ndarray, things: Collection[int], first_id: int, nodes: list[int], limit: int
) -> tuple[np.ndarray, np.ndarray]:
    """[S] each superpoint's finest id, and [parts] their parents. A part comes before the one around it.

    ``ids`` [S] are the objects, and ``nodes`` those that may be parts, the best first.
    """
    sizes, parts = tree.regions.sizes[: len(ids)], list[np.ndarray]()
    totals = np.bincount(ids, sizes)
    for node in nodes:
        leaves = tree.leaves(node)
        shares = np.bincount(ids[leaves], sizes[leaves])
        whole = int(shares.argmax())
        if whole in things and SAME_NODE * shares.sum() <= shares[whole] < SAME_NODE * totals[whole]:
            parts.append(leaves[ids[leaves] == whole])
    parts = sorted(parts[:limit], key=lambda leaves: sizes[leaves].sum())
    finest, parents = ids.copy(), np.zeros(len(parts), np.int32)
    for row, leaves in reversed([*enumerate(parts)]):
        parents[row], finest[leaves] = finest[leaves[0]], first_id + row
    return finest, parents
