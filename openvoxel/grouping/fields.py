"""What the voxels remember about the masks that were lifted into them."""

from __future__ import annotations

from typing import Protocol

import numpy as np
import torch
from scipy.spatial import KDTree
from torch import Tensor

from openvoxel.grouping.neighbours import pooled, without_strays
from openvoxel.raster.rasterizer import Hits, Rasterizer

VOTES_A_VOXEL = 4


class GroupField(Protocol):
    def add(self, hits: Hits, labels: Tensor, group_of_label: np.ndarray) -> None:
        """Lift a view's masks: ``labels`` [H, W] numbers them from 1, and 0 is no mask."""
        ...

    def project(self, hits: Hits) -> Tensor:
        """[H, W] ids of the groups so far, as a view sees them."""
        ...

    def settled(self) -> Tensor:
        """[N] the group of every voxel, as it would be stored now."""
        ...

    def rename(self, new_ids: np.ndarray) -> None:
        """Group g becomes ``new_ids[g]``: groups that get the same id are merged, and 0 drops one."""
        ...


class CentroidField:
    """The paper's field: a voxel belongs to the group whose centroid is nearest to the mean of its masks'."""

    def __init__(self, rasterizer: Rasterizer) -> None:
        self._rasterizer = rasterizer
        self._sums = np.zeros((len(rasterizer.model), 3))
        self._weights = np.zeros(len(rasterizer.model))
        # The dictionary. A merged group keeps every centroid, or its voxels would fall to a neighbour.
        self._centroids = np.zeros((0, 3))
        self._groups = np.zeros(0, np.int32)

    def add(self, hits: Hits, labels: Tensor, group_of_label: np.ndarray) -> None:
        solid, on_host = hits.solid.cpu().numpy(), labels.cpu().numpy()
        points = self._rasterizer.model.space.world_from_scene.inverse().points(hits.points()[solid])
        areas = np.bincount(on_host[solid], minlength=len(group_of_label))
        totals = np.stack([np.bincount(on_host[solid], axis, len(areas)) for axis in points.T], axis=1)
        centroids = totals / areas.clip(min=1)[:, None]  # Eq. 2
        usable = (areas > 0) & (group_of_label > 0)
        lifted = self._rasterizer.lift(  # Eq. 3
            hits.camera,
            values=torch.from_numpy(centroids[on_host]),
            labels=torch.from_numpy(np.where(usable[on_host], 0, -1)),
        )
        voxels = lifted.voxel.cpu().numpy()
        self._sums[voxels] += lifted.sums.cpu().numpy()
        self._weights[voxels] += lifted.weight.cpu().numpy()
        new = usable & ~np.isin(group_of_label, self._groups)
        self._centroids = np.concatenate([self._centroids, centroids[new]])
        self._groups = np.concatenate([self._groups, group_of_label[new].astype(np.int32)])

    def project(self, hits: Hits) -> Tensor:
        voxels, rows = hits.voxel.unique(return_inverse=True)
        return torch.from_numpy(self._ids(voxels.cpu().numpy())).to(rows.device)[rows].where(hits.solid, 0)

    def _ids(self, voxels: np.ndarray) -> np.ndarray:
        ids = np.zeros(len(voxels), np.int32)
        if (voted := self._weights[voxels] > 0).any():
            means = self._sums[voxels[voted]] / self._weights[voxels[voted], None]
            ids[voted] = self._groups[KDTree(self._centroids).query(means)[1]]  # Eq. 4
        return ids

    def settled(self) -> Tensor:
        return torch.from_numpy(self._ids(np.arange(len(self._weights)))).to(self._rasterizer.device)

    def rename(self, new_ids: np.ndarray) -> None:
        self._groups = new_ids[self._groups].astype(np.int32)


class VoteField:
    """A voxel keeps the few ids with the most blending weight so far, and belongs to the first."""

    def __init__(self, rasterizer: Rasterizer, neighbours: Tensor) -> None:
        self._rasterizer, self._neighbours = rasterizer, neighbours
        # Heaviest first, 0 = free.
        self._ids = torch.zeros(
            len(rasterizer.model), VOTES_A_VOXEL, dtype=torch.int32, device=rasterizer.device
        )
        self._weights = torch.zeros_like(self._ids, dtype=torch.float32)

    def add(self, hits: Hits, labels: Tensor, group_of_label: np.ndarray) -> None:
        groups = torch.from_numpy(np.where(group_of_label > 0, group_of_label, -1)).to(labels.device)[labels]
        lifted = self._rasterizer.lift(hits.camera, labels=groups)
        self.vote(lifted.voxel, lifted.label, lifted.weight)

    def project(self, hits: Hits) -> Tensor:
        return hits.ids(self._ids[:, 0])

    def settled(self) -> Tensor:
        """Pools the votes of neighbours, which removes speckle and reaches voxels just under the surface."""
        return without_strays(pooled(self._ids, self._weights, self._neighbours), self._neighbours)

    def rename(self, new_ids: np.ndarray) -> None:
        renamed = torch.from_numpy(new_ids).to(self._ids)[self._ids]
        changed = (renamed != self._ids).any(dim=1).nonzero()[:, 0]
        self._ids = renamed
        self.vote(changed, torch.zeros_like(changed), self._weights.new_zeros(len(changed)))

    def vote(self, voxels: Tensor, ids: Tensor, weights: Tensor) -> None:
        """``voxels`` are sorted."""
        touched = voxels.unique_consecutive()
        voxels = torch.cat([voxels, touched.repeat_interleave(VOTES_A_VOXEL)])
        ids = torch.cat([ids, self._ids[touched].flatten()])
        weights = torch.cat([weights, self._weights[touched].flatten()]).double()
        pairs, pair_of_vote = (voxels << 32 | ids)[ids > 0].unique(return_inverse=True)
        totals = weights.new_zeros(len(pairs)).index_add_(0, pair_of_vote, weights[ids > 0]).float()
        # Floats above 0 sort as their bits do.
        order = ((pairs >> 32 << 32) - totals.view(torch.int32)).argsort(stable=True)
        voxels, ids, totals = pairs[order] >> 32, pairs[order].int(), totals[order]
        rank = torch.arange(len(voxels), device=voxels.device) - torch.searchsorted(voxels, voxels)
        kept = rank < VOTES_A_VOXEL
        self._ids[touched], self._weights[touched] = 0, 0
        self._ids[voxels[kept], rank[kept]] = ids[kept]
        self._weights[voxels[kept], rank[kept]] = totals[kept]
