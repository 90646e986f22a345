"""Cuts bare geometry into the superpoints that grouping also starts from."""

from __future__ import annotations

import numpy as np

from openvoxel.geometry.points import neighbour_pairs
from openvoxel.geometry.superpoints import SuperpointOptions, normal_distance, superpoints
from openvoxel.semantics.backbone import Augmentation
from openvoxel.semantics.cloud import Cloud

JOINING = 8  # neighbours
# A segment must cover some patches of a picture to be recognised.
SCALE, MIN_POINTS = 1.0, 50


def segments(cloud: Cloud, augmentation: Augmentation) -> np.ndarray:
    """[V] a number from 0 for each segment. With no grid to shift, a shift makes them finer."""
    edges, size = neighbour_pairs(cloud.neighbours[:, : JOINING + 1]), 1 - 0.7 * augmentation.shift[0]
    options = SuperpointOptions(SCALE * size, round(MIN_POINTS * size))
    return superpoints(len(cloud), edges, normal_distance(cloud.normals, edges), options)
