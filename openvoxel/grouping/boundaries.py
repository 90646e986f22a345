"""Mask boundaries: as edge costs for the superpoints, and to refine the borders of groups voxel by voxel."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from scipy.sparse import csr_array

from openvoxel.grouping.best_views import STAND_IN_IOU
from openvoxel.grouping.projection import Keyframe, distinct
from openvoxel.grouping.surface import Surface


def mask_boundaries(surface: Surface, keyframes: Sequence[Keyframe]) -> np.ndarray:
    """[E] how much the masks at an edge's two ends disagree, from 0 to 1, over the frames that show both."""
    (first, second), (disagreement, frames) = surface.edges.T, np.zeros((2, len(surface.edges)), np.float32)
    by_first = csr_array(
        (np.ones(len(first), bool), (first, np.arange(len(first)))), (len(surface), len(first))
    )
    atoms = np.full(len(surface), -1, np.int32)
    for keyframe in keyframes:
        masks, points = keyframe.masks, keyframe.project(surface.point_of_voxel, -1)
        atoms[points[points >= 0]] = masks.atoms[points >= 0]
        shown = distinct(points[points >= 0])
        rows = by_first[shown].indices
        rows = rows[atoms[second[rows]] >= 0]
        counts, (own, other) = masks.members.sum(axis=0), (atoms[ends[rows]] for ends in (first, second))
        frames[rows] += counts[own] + counts[other] > 0
        rows, own, other = (values[own != other] for values in (rows, own, other))
        shared = (masks.members[:, own] & masks.members[:, other]).sum(axis=0)
        disagreement[rows] += 1 - shared / np.sqrt(counts[own] * counts[other]).clip(min=1)
        atoms[shown] = -1
    return disagreement / (frames + 1)


def refine_boundaries(
    labels: np.ndarray, members: csr_array, surface: Surface, keyframes: Sequence[Keyframe], reach: int
) -> np.ndarray:
    """Turns [P] labels of the points into [N] labels of the voxels, with borders that follow the masks.

    A voxel within ``reach`` points of a border goes to the smaller side if that side's masks mostly hold it,
    and else to the larger, whose masks may run over both. ``members`` [L, L] says which labels each label
    contains.
    """
    neighbours, edges = np.full(len(labels), -1), np.concatenate([surface.edges, surface.edges[:, ::-1]])
    first, second = edges.T
    for offered in (labels, *[neighbours] * (reach - 1)) if reach else ():
        new = (neighbours[first] < 0) & (offered[second] >= 0) & (offered[second] != labels[first])
        neighbours[first[new]] = offered[second[new]]
    own, neighbour = surface.on_voxels(labels, 0), surface.on_voxels(neighbours, -1)
    sizes = np.bincount(own, minlength=members.shape[0]) @ members
    sizes[0] = np.inf
    is_smaller = (neighbour >= 0) & (
        (sizes[own] < sizes[neighbour]) | ((sizes[own] == sizes[neighbour]) & (own < neighbour))
    )
    smaller, larger = np.where(is_smaller, own, neighbour), np.where(is_smaller, neighbour, own)
    votes = np.zeros(len(own), np.float32)
    for keyframe in keyframes:
        shown, present, own_members = keyframe.project_groups(own, members)
        ious, rows = keyframe.ious(shown, own_members), np.full(members.shape[1], -1)
        rows[present] = np.where(ious.max(axis=0) >= STAND_IN_IOU, ious.argmax(axis=0), 0) - 1
        row = np.append(rows, -1)[keyframe.project(smaller, -1)]
        judged = row >= 0
        inside = keyframe.masks.members[row[judged], keyframe.masks.atoms[judged]]
        np.add.at(votes, keyframe.voxels[judged], np.where(inside, 1, -1).astype(np.float32))
    return np.select([votes > 0, votes < 0], [smaller, larger], own).astype(np.int32)
