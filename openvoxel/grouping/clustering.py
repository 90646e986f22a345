"""From keyframes to a tree of superpoints, by the consensus of the masks alone."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from openvoxel.geometry.superpoints import normal_distance, superpoints
from openvoxel.grouping.boundaries import mask_boundaries
from openvoxel.grouping.options import ConsensusOptions
from openvoxel.grouping.projection import Keyframe
from openvoxel.grouping.region_graph import RegionGraph
from openvoxel.grouping.surface import Surface, colour_distance
from openvoxel.grouping.tree import Tree, agglomerate
from openvoxel.voxels.model import VoxelModel

CONSENSUS_STEP = 0.05


class Clustering(NamedTuple):
    keyframes: Sequence[Keyframe]
    surface: Surface
    labels: np.ndarray  # [P] each point's superpoint
    superpoints: RegionGraph
    tree: Tree


def cluster(model: VoxelModel, keyframes: Sequence[Keyframe], options: ConsensusOptions) -> Clustering:
    surface = Surface.of(model, [keyframe.voxels for keyframe in keyframes])
    first, second = surface.edges.T
    # The masks' own edges count too, since the normals of a fitted model are poor.
    costs = (
        normal_distance(surface.normals, surface.edges)
        + options.colour_edges * colour_distance(surface.colours[first], surface.colours[second]) / 100
        + options.mask_edges * mask_boundaries(surface, keyframes)
    )
    labels = superpoints(len(surface), surface.edges, costs, options.superpoints)
    leaves = RegionGraph.of(labels, surface, keyframes)
    thresholds = np.arange(1 - CONSENSUS_STEP, options.piece_consensus - 1e-6, -CONSENSUS_STEP)
    levels = agglomerate(leaves, lambda graph, _: graph.consensus(options.piece_size_power), thresholds)
    return Clustering(keyframes, surface, labels, leaves, Tree.of(leaves, levels))
