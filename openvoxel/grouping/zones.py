"""Cuts a building into zones that see little of each other, so that each finds its own floor and walls."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_array, diags_array
from scipy.sparse.csgraph import connected_components, laplacian
from scipy.sparse.linalg import eigsh

from openvoxel.geometry.transform import upright_from_world
from openvoxel.grouping.best_views import membership
from openvoxel.grouping.options import ZoneOptions
from openvoxel.grouping.projection import Keyframe, distinct
from openvoxel.grouping.region_graph import RegionGraph, one_hot
from openvoxel.grouping.surface import Surface


@dataclass(frozen=True, eq=False)
class Zones:
    """Sets of keyframes, such as those of a room or a storey. A capture of one room is one zone."""

    labels: np.ndarray  # [F] each keyframe's zone, from 0
    origin: np.ndarray  # [3] the cameras' median, in the world
    cameras: np.ndarray  # [F, 3] their positions from there, with z up
    eyes: np.ndarray  # [Z] the z of the median of each zone's cameras

    @classmethod
    def of(
        cls, surface: Surface, keyframes: Sequence[Keyframe], up: np.ndarray, options: ZoneOptions
    ) -> Zones:
        step = max(1, len(surface) // (options.samples * len(keyframes)))
        shown = (keyframe.project(surface.point_of_voxel, -1) for keyframe in keyframes)
        samples = [distinct(points[(points >= 0) & (points % step == 0)]) // step for points in shown]
        areas = surface.sizes[::step] ** 2
        labels = covisible_sets(membership(samples, len(areas)).T.tocsr(), areas, options)
        positions = np.array([keyframe.frame.camera.position for keyframe in keyframes])
        origin = np.median(positions, axis=0)
        middles = [np.median(positions[labels == zone], axis=0) for zone in range(labels.max() + 1)]
        return cls(labels, origin, (positions - origin) @ upright_from_world(up).T, (middles - origin) @ up)

    def of_regions(self, regions: RegionGraph) -> np.ndarray:
        """[R] the zone that shows most of each region."""
        return (regions.in_frames @ one_hot(self.labels)).argmax(axis=1)


def covisible_sets(seen: csr_array, areas: np.ndarray, options: ZoneOptions) -> np.ndarray:
    """[V] a set for each view, by recursive spectral bisection of the covisibility graph.

    Args:
        seen: [V, patches] 1 where a view shows a patch.
        areas: [patches].
    """
    graph = (seen @ diags_array(areas / areas.mean()) @ seen.T).tocsr()
    count, components = connected_components(graph, directed=False)
    waiting, done = [np.flatnonzero(components == own) for own in range(count)], []
    while waiting:
        views = waiting.pop()
        if len(views) >= 2 * options.min_views:
            order = views[_spectral_order(graph[views][:, views])]
            if cut := _narrowest_cut(seen[order], areas, options):
                waiting += [order[:cut], order[cut:]]
                continue
        done.append(views)
    labels = np.zeros(seen.shape[0], int)
    # A stray view or two make no building of a room.
    if sum(len(views) >= options.min_views for views in done) > 1:
        for label, views in enumerate(sorted(done, key=min)):
            labels[views] = label
    return labels


def _spectral_order(graph: csr_array) -> np.ndarray:
    """The nodes of a connected graph along its Fiedler vector, which keeps close ones together."""
    matrix, roots = laplacian(graph, normed=True, return_diag=True)
    start = np.random.default_rng(0).random(len(roots))
    values, vectors = eigsh(matrix.tocsc(), 2, sigma=-1e-3, v0=start)
    return np.argsort(vectors[:, values.argmax()] / roots, kind="stable")


def _narrowest_cut(seen: csr_array, areas: np.ndarray, options: ZoneOptions) -> int | None:
    """The number of views that come before the cut across which least is seen, if that is little enough."""
    count, by_patch = seen.shape[0], seen.tocsc().sorted_indices()
    shown = np.diff(by_patch.indptr) > 0
    first, last = (
        by_patch.indices[by_patch.indptr[:-1][shown]],
        by_patch.indices[by_patch.indptr[1:][shown] - 1],
    )
    cuts = np.arange(options.min_views, count - options.min_views + 1)
    before, only_before = (np.bincount(own, areas[shown], count).cumsum()[cuts - 1] for own in (first, last))
    shares = (before - only_before) / np.minimum(before, areas[shown].sum() - only_before)
    return int(cuts[shares.argmin()]) if shares.min() <= options.max_shared else None
