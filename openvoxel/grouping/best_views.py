"""Finds the keyframes that show each group best, and the groups that the capture cuts off."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence

import numpy as np
from scipy.sparse import csr_array

from openvoxel.grouping.projection import DETAIL_STEP, Keyframe
from openvoxel.scenemap.hierarchy import Hierarchy
from openvoxel.scenemap.observations import Observation
from openvoxel.voxels.model import VoxelModel
from openvoxel.voxels.octree import ancestors

AMPLE_AREA = 0.1  # the share of a picture from which more size counts for less
CUT_OFF_VALUE = 0.4  # the factor on a view's quality where the picture's edge cuts the group
STAND_IN_IOU = 0.5  # from which the segmenter's mask stands in for a group's rendering
UNCONFIRMED_VALUE = 0.15  # the least factor on a view's quality, where no mask fits the group
MIN_VIEW_QUALITY = 0.25  # of the best view's quality; a poorer view shows mostly other things
ALIKE_RADIANS = 0.15  # within which two directions of view are alike
RIM = 0.08  # the width of a picture's rim, as a share of its side
PARTIAL_FROM = 0.05  # the share of a group, seen only in rims, from which it is truncated


def best_observations(
    keyframes: Sequence[Keyframe], labels: np.ndarray, families: Mapping[int, Sequence[int]], count: int
) -> dict[int, list[Observation]]:
    """Up to ``count`` observations of each visible group, best first: large, whole, sharp and diverse.

    ``labels`` [N] number the voxels from 1, and ``families`` hold each group's labels. An observation has the
    segmenter's own mask where one fits, since a rendered mask is off by the error of the pose.
    """
    ids, members = [*families], membership([*families.values()], int(labels.max()) + 1)
    values, rows = np.zeros((len(ids), len(keyframes))), np.full((len(ids), len(keyframes)), -1, np.int32)
    for frame, keyframe in enumerate(keyframes):
        shown, present, own_members = keyframe.project_groups(labels, members)
        values[present, frame], rows[present, frame] = _view_quality(keyframe, shown, own_members)
    directions = np.array([keyframe.frame.camera.rotation[:, 2] for keyframe in keyframes])
    chosen = [_diverse_views(own, directions, count) for own in values]
    wanted = defaultdict(list)
    for column, frames in enumerate(chosen):
        for frame in frames:
            wanted[frame].append(column)
    found = {}
    for frame, columns in wanted.items():
        keyframe = keyframes[frame]
        shown, present, own_members = keyframe.project_groups(labels, members)
        holds = own_members[:, np.searchsorted(present, columns)].toarray().T > 0
        for column, own in zip(columns, holds, strict=True):
            mask = keyframe.masks[row] if (row := int(rows[column, frame])) >= 0 else own[shown]
            found[column, frame] = Observation.of(keyframe.frame.name, mask)
    return {ids[n]: [found[n, frame] for frame in frames] for n, frames in enumerate(chosen) if frames}


def truncated_ids(model: VoxelModel, keyframes: Sequence[Keyframe], groups: Hierarchy) -> frozenset[int]:
    """The ids that run out of the capture: part of them lies in the rim of every picture that shows it."""
    cells, cell_of = ancestors(model.paths, model.levels, 2).unique(return_inverse=True)
    cell_of_voxel, central = cell_of.cpu().numpy(), np.zeros(len(cells), bool)
    seen = np.zeros(len(model), bool)
    for keyframe in keyframes:
        rows, columns = np.ceil(RIM * np.array(keyframe.voxels.shape)).astype(int)
        middle = keyframe.voxels[rows:-rows, columns:-columns]
        central[cell_of_voxel[middle[middle >= 0]]] = True
        seen[keyframe.voxels[keyframe.voxels >= 0]] = True
    members = membership([*groups.families.values()], max(groups.ids) + 1)
    outer, total = (
        np.bincount(groups.finest_ids[own], minlength=members.shape[0]) @ members
        for own in (seen & ~central[cell_of_voxel], seen)
    )
    return frozenset(np.array(groups.ids)[outer > PARTIAL_FROM * total].tolist())


def membership(families: Sequence[Sequence[int] | np.ndarray], labels: int) -> csr_array:
    """A sparse [labels, families] table, with 1 where a family holds a label."""
    columns = np.repeat(np.arange(len(families)), [*map(len, families)])
    rows = np.concatenate([np.zeros(0, int), *families])
    shape = (max(labels, rows.max(initial=0) + 1), len(families))
    return csr_array((np.ones(len(rows), np.float32), (rows, columns)), shape)


def _view_quality(keyframe: Keyframe, shown: np.ndarray, members: csr_array) -> tuple[np.ndarray, np.ndarray]:
    """For each group, how well the frame shows it, and the row of its mask there or -1."""

    def per_group(some: np.ndarray, weights: np.ndarray | None = None) -> np.ndarray:
        return np.bincount(some.ravel(), weights, minlength=members.shape[0]) @ members

    pixels, coarse, ious = (
        per_group(shown),
        shown[::DETAIL_STEP, ::DETAIL_STEP],
        keyframe.ious(shown, members),
    )
    sharpness = (per_group(coarse, keyframe.detail.ravel()) / per_group(coarse).clip(min=1) + 1e-4) ** 0.5
    rim = per_group(np.concatenate([shown[0], shown[-1], shown[:, 0], shown[:, -1]]))
    completeness = np.interp(rim / np.sqrt(pixels.clip(min=1)), [0, 0.5], [1, CUT_OFF_VALUE])
    area, best = pixels / shown.size, ious.max(axis=0)
    values = (area * np.minimum(area, AMPLE_AREA)) ** 0.375 * completeness * sharpness
    return values * best.clip(min=UNCONFIRMED_VALUE), np.where(
        best >= STAND_IN_IOU, ious.argmax(axis=0), 0
    ) - 1


def _diverse_views(values: np.ndarray, directions: np.ndarray, count: int) -> list[int]:
    """The best ``count`` frames, with a penalty for looking the same way as one that is already chosen."""
    values = np.where(values >= MIN_VIEW_QUALITY * values.max(), values, 0)
    chosen: list[int] = []
    while len(chosen) < count and values.max() > 0:
        chosen.append(int(values.argmax()))
        apart = np.linalg.norm(directions - directions[chosen[-1]], axis=1)
        values = values * (1 - 0.5 * np.exp(-((apart / ALIKE_RADIANS) ** 2)))
        values[chosen[-1]] = 0
    return chosen
