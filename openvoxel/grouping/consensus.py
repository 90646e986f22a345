"""Counts, over all views, how often two groups lie in one mask."""

from __future__ import annotations

import numpy as np
from torch import Tensor

from openvoxel.grouping.masks import Masks

# Each is for groups of like colours and for groups of unlike ones. Two groups become one if, in this share
# of their views, the winning mask held both.
MERGE_SHARES = (0.5, 0.7)
# Touching groups are pieces of one whole if, in this share of their views, some mask held both.
WHOLE_SHARES = (0.6, 0.85)


class Togetherness:
    def __init__(self, ids: np.ndarray) -> None:
        """``ids`` are the groups to follow."""
        self._ids = ids
        self._together = np.zeros((len(ids), len(ids)), np.float32)
        self._judged = np.zeros_like(self._together)

    def add(self, known: Tensor, masks: Masks) -> None:
        """One view: its groups [H, W] and its masks, which may nest."""
        shared, areas = masks.overlaps(known, int(self._ids.max(initial=0)) + 1)
        areas = areas[self._ids]
        held = (shared[:, self._ids] > areas / 2).astype(np.float32)
        rows = np.flatnonzero(held.any(axis=0))
        # A view counts for more, the more it shows of the smaller of the two.
        weight = np.sqrt(np.minimum.outer(areas[rows], areas[rows]))
        self._judged[np.ix_(rows, rows)] += weight
        self._together[np.ix_(rows, rows)] += weight * (held[:, rows].T @ held[:, rows] > 0)

    def shares(self) -> np.ndarray:
        """[I, I] the share of the views of both in which some mask held both."""
        return self._together / self._judged.clip(min=1e-9)

    def merges(self, unlikeness: np.ndarray) -> np.ndarray:
        """[M, 2] pairs to join, surest first. Joined groups pool their evidence, so that a scrap
        between two things cannot tie them together."""
        together, merges = self._together.copy(), []
        needed = np.interp(unlikeness, (0, 1), MERGE_SHARES) * self._judged
        np.fill_diagonal(together, 0)
        while together.size:
            margin = together - needed
            kept, gone = np.unravel_index(margin.argmax(), margin.shape)
            if margin[kept, gone] <= 0:
                break
            merges.append((self._ids[gone], self._ids[kept]))
            for table in (together, needed):
                table[kept] += table[gone]
                table[:, kept] += table[:, gone]
                table[gone] = table[:, gone] = table[kept, kept] = 0
        return np.array(merges, np.int64).reshape(-1, 2)


def wholes(links: np.ndarray, shares: np.ndarray, unlikeness: np.ndarray, count: int) -> np.ndarray:
    """For each id, the largest piece of its whole. Ids run from the largest group, and links from the lower.

    A piece follows only its surest link to a larger one, so that a scrap cannot tie two things together.
    """
    heads = np.arange(count + 1)
    needed = np.interp(unlikeness, (0, 1), WHOLE_SHARES)
    for row in np.argsort(shares, kind="stable"):
        if shares[row] >= needed[row]:
            heads[links[row, 1]] = links[row, 0]
    for id_ in range(len(heads)):
        heads[id_] = heads[heads[id_]]
    return heads
