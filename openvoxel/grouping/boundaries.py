"""Where the masks end: on the edges between points, and voxel by voxel between groups."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from scipy.sparse import csr_array

from openvoxel.grouping.observing import STAND_IN_IOU
from openvoxel.grouping.projection import Keyframe
from openvoxel.grouping.surface import Surface


def mask_boundaries(surface: Surface, keyframes: Sequence[Keyframe]) -> np.ndarray:
    """[E] how unlike the masks at an edge's two ends are, from 0 to 1, over the frames that show both."""
    (first, second), (unlike, frames) = surface.edges.T, np.zeros((2, len(surface.edges)), np.float32)
    for keyframe in keyframes:
        masks, atoms = keyframe.on_voxels, np.full(len(surface) + 1, -1, np.int32)
        atoms[keyframe.shown(surface.point_of_voxel, -1)] = masks.atoms
        rows = np.flatnonzero((atoms >= 0)[first])
        rows = rows[atoms[second[rows]] >= 0]
        counts, (own, other) = masks.members.sum(axis=0), (atoms[ends[rows]] for ends in (first, second))
        frames[rows] += counts[own] + counts[other] > 0
        rows, own, other = (values[own != other] for values in (rows, own, other))
        shared = (masks.members[:, own] & masks.members[:, other]).sum(axis=0)
        unlike[rows] += 1 - shared / np.sqrt(counts[own] * counts[other]).clip(min=1)
    return unlike / (frames + 1)


def refined(
    labels: np.ndarray, members: csr_array, surface: Surface, keyframes: Sequence[Keyframe], reach: int
) -> np.ndarray:
    """[N] labels of the voxels from [P] of the points. ``members`` [L, L] says which labels each one holds.

    A voxel within ``reach`` points of a border goes to the smaller side if that side's masks mostly hold
    it, and else to the larger, whose masks may run over both.
    """
    rivals, edges = np.full(len(labels), -1), np.concatenate([surface.edges, surface.edges[:, ::-1]])
    first, second = edges.T
    for offered in (labels, *[rivals] * (reach - 1)) if reach else ():
        new = (rivals[first] < 0) & (offered[second] >= 0) & (offered[second] != labels[first])
        rivals[first[new]] = offered[second[new]]
    own, rival = surface.on_voxels(labels, 0), surface.on_voxels(rivals, -1)
    sizes = np.bincount(own, minlength=members.shape[0]) @ members
    sizes[0] = np.inf
    is_smaller = (rival >= 0) & ((sizes[own] < sizes[rival]) | ((sizes[own] == sizes[rival]) & (own < rival)))
    smaller, larger = np.where(is_smaller, own, rival), np.where(is_smaller, rival, own)
    votes = np.zeros(len(own), np.float32)
    for keyframe in keyframes:
        ious = keyframe.ious(keyframe.shown(own, 0), members)
        rows = np.where(ious.max(axis=0) >= STAND_IN_IOU, ious.argmax(axis=0), 0) - 1
        row = np.append(rows, -1)[keyframe.shown(smaller, -1)]
        judged = row >= 0
        inside = keyframe.on_voxels.members[row[judged], keyframe.on_voxels.atoms[judged]]
        np.add.at(votes, keyframe.voxels[judged], np.where(inside, 1, -1).astype(np.float32))
    return np.select([votes > 0, votes < 0], [smaller, larger], own).astype(np.int32)
