"""The region adjacency graph, with the view consensus on its edges and the mask support of its nodes."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.sparse import csr_array, vstack

from openvoxel.geometry.masks import iou
from openvoxel.geometry.points import distinct_pairs
from openvoxel.grouping.projection import Keyframe, with_photos
from openvoxel.grouping.surface import Surface


@dataclass(frozen=True, eq=False)
class RegionGraph:
    """Regions of the surface, which of them touch, and how many pixels each has in each frame and mask.

    Every table is sparse, so memory follows what is seen and what touches.
    """

    sizes: np.ndarray  # [R] points
    in_frames: csr_array  # [R, F] pixels
    in_masks: csr_array  # [R, M] pixels, for the masks of all frames
    edges: np.ndarray  # [E, 2] the regions that touch
    mask_frames: np.ndarray  # [M]
    mask_areas: np.ndarray  # [M] pixels on the surface
    mask_scores: np.ndarray  # [M]
    photos: int | None = None  # how many of the frames, from the first, can be cropped; None is all

    @classmethod
    def of(cls, labels: np.ndarray, surface: Surface, keyframes: Sequence[Keyframe]) -> RegionGraph:
        """The graph of the regions that ``labels`` [P] give the points, numbered from 0."""
        count, by_voxel = int(labels.max()) + 1, surface.on_voxels(labels, -1)
        frames, masks = [], []
        for keyframe in keyframes:
            shown = keyframe.project(by_voxel, -1)
            frames.append(csr_array(np.bincount(shown[shown >= 0], minlength=count)[None].astype(np.float32)))
            masks.append(keyframe.masks.overlaps(shown, count))
        in_masks = vstack(masks).T.tocsr()
        return cls(
            np.bincount(labels),
            vstack(frames).T.tocsr(),
            in_masks,
            distinct_pairs(labels[surface.edges]),
            np.repeat(np.arange(len(masks)), [own.shape[0] for own in masks]),
            in_masks.sum(axis=0),
            np.concatenate([keyframe.masks.scores for keyframe in keyframes]),
            len(with_photos(keyframes)),
        )

    def __len__(self) -> int:
        return len(self.sizes)

    def merged(self, labels: np.ndarray) -> RegionGraph:
        """The graph after merging. ``labels`` [R] give each region its new number, from 0."""
        return replace(self.unions(one_hot(labels)), edges=distinct_pairs(labels[self.edges]))

    def unions(self, members: csr_array) -> RegionGraph:
        """The unions of the regions in each column of ``members``. They may overlap, so they get no edges."""
        sums = members.T.tocsr()
        return replace(
            self,
            sizes=sums @ self.sizes,
            in_frames=sums @ self.in_frames,
            in_masks=sums @ self.in_masks,
            edges=self.edges[:0],
        )

    def consensus(self, size_power: float, leak: float = 0) -> np.ndarray:
        """[E] the view consensus of each edge, as in SAI3D.

        In one frame, it is the cosine between the two regions' histograms over the masks. It is averaged over
        the frames that show both. Masks are nested, so two parts of one object agree in part. A mask counts
        by its score and by its area to ``size_power``, but not for the share ``leak`` of a region, which its
        rim may brush.
        """
        (unit, seen), (first, second) = self._unit_vectors(size_power, leak), self.edges.T
        return (unit[first] * unit[second]).sum(axis=1) / ((seen[first] * seen[second]).sum(axis=1) + 1e-9)

    def bridged(
        self, hosts: np.ndarray, guests: np.ndarray, min_consensus: float, size_power: float, leak: float
    ) -> RegionGraph:
        """The graph with edges only across gaps, from each of ``guests`` [R] to the largest agreeing host."""
        unit, seen = self._unit_vectors(size_power, leak)
        agreed = (unit[hosts] @ unit.T).tocoo()
        first, second = np.flatnonzero(hosts)[agreed.row], agreed.col
        pairs = np.stack([first, second], axis=1)
        pairs = pairs[agreed.data >= min_consensus * (seen[first] * seen[second]).sum(axis=1)]
        pairs = pairs[guests[pairs[:, 1]] & (self.sizes[pairs[:, 0]] > self.sizes[pairs[:, 1]])]
        # With two hosts, a guest would tie those together.
        pairs = pairs[np.argsort(-self.sizes[pairs[:, 0]], kind="stable")]
        pairs = distinct_pairs(pairs[np.unique(pairs[:, 1], return_index=True)[1]])
        return replace(self, edges=pairs[~np.isin(pairs @ [len(self), 1], self.edges @ [len(self), 1])])

    def _unit_vectors(self, size_power: float, leak: float) -> tuple[csr_array, csr_array]:
        """[R, M] for each frame a unit vector over its masks, times [R, F] the frame's weight."""
        frames, places = self._frames, self._places
        shares = self.in_masks.data / frames.data[places]
        values = (shares - leak).clip(min=1e-9) * (self.mask_scores * self.mask_areas**size_power)[
            self.in_masks.indices
        ]
        norms = np.sqrt(np.bincount(places, values**2, frames.nnz))
        weights = np.sqrt(frames.data) * (norms > 0)
        return _like(self.in_masks, values * weights[places] / norms[places]), _like(frames, weights)

    def support_within(self, wholes: RegionGraph, most_share: float) -> np.ndarray:
        """[R] the mask support, counting only masks that cover under ``most_share`` of the region's whole."""
        shares = wholes.in_masks.data / wholes._frames.data[wholes._places]
        too_large = _like(wholes.in_masks, shares >= most_share)
        return replace(self, in_masks=self.in_masks - self.in_masks * too_large).support

    @cached_property
    def support(self) -> np.ndarray:
        """[R] the mask support: the root mean square, over frames, of a region's best IoU with a mask."""
        frames, places, shared = self._frames, self._places, self.in_masks.data
        best = np.zeros(frames.nnz)
        np.maximum.at(best, places, iou(shared, frames.data[places], self.mask_areas[self.in_masks.indices]))
        return np.sqrt(_like(frames, frames.data * best**2).sum(axis=1) / frames.sum(axis=1).clip(min=1))

    @cached_property
    def most_pixels(self) -> np.ndarray:
        """[R] the most pixels that each region has in any one photo."""
        return self.in_frames[:, : self.photos].max(axis=1).toarray()

    @cached_property
    def _frames(self) -> csr_array:
        return self.in_frames.sorted_indices()

    @cached_property
    def _places(self) -> np.ndarray:
        """For each value of ``in_masks``, the place of its region and frame among those of ``_frames``."""

        def keys(table: csr_array, frames: np.ndarray) -> np.ndarray:
            return np.repeat(np.arange(len(self)), np.diff(table.indptr)) * self.in_frames.shape[1] + frames

        wanted = keys(self.in_masks, self.mask_frames[self.in_masks.indices])
        return np.searchsorted(keys(self._frames, self._frames.indices), wanted)


def one_hot(labels: np.ndarray) -> csr_array:
    """A sparse [n, labels] table, with a 1 in each row at that row's label."""
    return csr_array((np.ones(len(labels), np.float32), labels, np.arange(len(labels) + 1)))


def _like(table: csr_array, values: np.ndarray) -> csr_array:
    return csr_array((values, table.indices.copy(), table.indptr), table.shape)
