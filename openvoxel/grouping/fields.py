"""What the voxels remember about the masks that were lifted into them."""

from __future__ import annotations

from typing import Protocol

import numpy as np
import torch
from scipy.sparse import csr_array
from scipy.spatial import KDTree

from openvoxel.grouping.neighbours import VOXELS_AT_ONCE, without_strays
from openvoxel.raster.rasterizer import Hits, Rasterizer

VOTES_A_VOXEL = 4


class GroupField(Protocol):
    def add(self, hits: Hits, labels: np.ndarray, group_of_label: np.ndarray) -> None:
        """Lift a view's masks: ``labels`` [H, W] numbers them from 1, and 0 is no mask."""
        ...

    def ids(self, voxels: np.ndarray) -> np.ndarray:
        """The group of each of these voxels, 0 = none yet."""
        ...

    def settled(self) -> np.ndarray:
        """[N] the group of every voxel, as it would be stored now."""
        ...

    def rename(self, new_ids: np.ndarray) -> None:
        """Group g becomes ``new_ids[g]``: groups that get the same id are merged, and 0 drops one."""
        ...


def project(field: GroupField, hits: Hits) -> np.ndarray:
    """[H, W] ids of the groups so far, as a view sees them."""
    solid = hits.solid.cpu().numpy()
    voxels, pixel_rows = np.unique(hits.voxel.cpu().numpy()[solid], return_inverse=True)
    ids = np.zeros(solid.shape, np.int32)
    ids[solid] = field.ids(voxels)[pixel_rows]
    return ids


class CentroidField:
    """The paper's field: a voxel belongs to the group whose centroid is nearest to the mean of its masks'."""

    def __init__(self, rasterizer: Rasterizer) -> None:
        self._rasterizer = rasterizer
        self._sums = np.zeros((len(rasterizer.model), 3))
        self._weights = np.zeros(len(rasterizer.model))
        # The dictionary. A merged group keeps every centroid, or its voxels would fall to a neighbour.
        self._centroids = np.zeros((0, 3))
        self._groups = np.zeros(0, np.int32)

    def add(self, hits: Hits, labels: np.ndarray, group_of_label: np.ndarray) -> None:
        solid = hits.solid.cpu().numpy()
        points = self._rasterizer.model.space.world_from_scene.inverse().points(hits.points()[solid])
        areas = np.bincount(labels[solid], minlength=len(group_of_label))
        totals = np.stack([np.bincount(labels[solid], axis, len(areas)) for axis in points.T], axis=1)
        centroids = totals / areas.clip(min=1)[:, None]  # Eq. 2
        usable = (areas > 0) & (group_of_label > 0)
        lifted = self._rasterizer.lift(  # Eq. 3
            hits.camera,
            values=torch.from_numpy(centroids[labels]),
            labels=torch.from_numpy(np.where(usable[labels], 0, -1)),
        )
        voxels = lifted.voxel.cpu().numpy()
        self._sums[voxels] += lifted.sums.cpu().numpy()
        self._weights[voxels] += lifted.weight.cpu().numpy()
        new = usable & ~np.isin(group_of_label, self._groups)
        self._centroids = np.concatenate([self._centroids, centroids[new]])
        self._groups = np.concatenate([self._groups, group_of_label[new].astype(np.int32)])

    def ids(self, voxels: np.ndarray) -> np.ndarray:
        ids = np.zeros(len(voxels), np.int32)
        if (voted := self._weights[voxels] > 0).any():
            means = self._sums[voxels[voted]] / self._weights[voxels[voted], None]
            ids[voted] = self._groups[KDTree(self._centroids).query(means)[1]]  # Eq. 4
        return ids

    def settled(self) -> np.ndarray:
        return self.ids(np.arange(len(self._weights)))

    def rename(self, new_ids: np.ndarray) -> None:
        self._groups = new_ids[self._groups].astype(np.int32)


class VoteField:
    """A voxel keeps the few ids with the most blending weight so far, and belongs to the first."""

    def __init__(self, rasterizer: Rasterizer, neighbours: np.ndarray) -> None:
        self._rasterizer, self._neighbours = rasterizer, neighbours
        self._ids = np.zeros((len(rasterizer.model), VOTES_A_VOXEL), np.int32)  # heaviest first, 0 = free
        self._weights = np.zeros(self._ids.shape, np.float32)

    def add(self, hits: Hits, labels: np.ndarray, group_of_label: np.ndarray) -> None:
        groups = group_of_label[labels]
        lifted = self._rasterizer.lift(hits.camera, labels=torch.from_numpy(np.where(groups > 0, groups, -1)))
        self.vote(*(column.cpu().numpy() for column in (lifted.voxel, lifted.label, lifted.weight)))

    def ids(self, voxels: np.ndarray) -> np.ndarray:
        return self._ids[voxels, 0]

    def settled(self) -> np.ndarray:
        """Pools the votes of neighbours, which removes speckle and reaches voxels just under the surface."""
        count, around = self._neighbours.shape
        votes = csr_array((self._weights.ravel(), self._ids.ravel(), np.arange(count + 1) * VOTES_A_VOXEL))
        ids = np.zeros(count, np.int32)
        for start in range(0, count, VOXELS_AT_ONCE):
            part = self._neighbours[start : start + VOXELS_AT_ONCE]
            pooling = (np.ones(part.size, np.float32), part.ravel(), np.arange(len(part) + 1) * around)
            totals = csr_array(pooling, (len(part), count)) @ votes
            # The rows' argmax, which scipy would find in a Python loop.
            sizes = np.diff(totals.indptr)
            top = np.maximum.reduceat(totals.data, totals.indptr[:-1][sizes > 0])
            winners = totals.data == top.repeat(sizes[sizes > 0])
            ids[start + np.arange(len(part)).repeat(sizes)[winners]] = totals.indices[winners]
        return without_strays(ids, self._neighbours)

    def rename(self, new_ids: np.ndarray) -> None:
        changed = np.flatnonzero((new_ids[self._ids] != self._ids).any(axis=1))
        self._ids[changed] = new_ids[self._ids[changed]]
        self.vote(changed, np.zeros_like(changed), np.zeros(len(changed)))

    def vote(self, voxels: np.ndarray, ids: np.ndarray, weights: np.ndarray) -> None:
        touched = np.unique(voxels)
        voxels = np.concatenate([voxels, touched.repeat(VOTES_A_VOXEL)])
        ids = np.concatenate([ids, self._ids[touched].ravel()])
        weights = np.concatenate([weights, self._weights[touched].ravel()])
        pairs, pair_of_vote = np.unique((voxels << 32 | ids)[ids > 0], return_inverse=True)
        totals = np.bincount(pair_of_vote, weights[ids > 0], len(pairs))
        order = np.lexsort((-totals, pairs >> 32))
        voxels, ids, totals = pairs[order] >> 32, pairs[order] & 0xFFFFFFFF, totals[order]
        rank = np.arange(len(voxels)) - np.searchsorted(voxels, voxels)
        kept = rank < VOTES_A_VOXEL
        self._ids[touched], self._weights[touched] = 0, 0
        self._ids[voxels[kept], rank[kept]] = ids[kept]
        self._weights[voxels[kept], rank[kept]] = totals[kept]
