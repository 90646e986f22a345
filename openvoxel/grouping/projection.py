"""A segmented frame, laid over the voxels."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.sparse import csr_array

from openvoxel.capture.frames import Frame
from openvoxel.capture.sharpness import edge_strength
from openvoxel.geometry.camera import Camera
from openvoxel.geometry.masks import iou
from openvoxel.segmentation.masks import Masks

DETAIL_STEP = 4  # pixels between the samples of a photo's edge strength


@dataclass(frozen=True, eq=False)
class Keyframe:
    """A segmented frame, with the voxel that each of its pixels shows."""

    frame: Frame
    voxels: np.ndarray  # [H, W] the voxel that each pixel of a rendering shows, -1 = none
    masks: Masks
    votes_only: bool = False  # it is from before an update, and its photo need not be at hand

    @property
    def camera(self) -> Camera:
        """The frame's camera at the size of the masks."""
        return self.frame.camera.resized(*self.voxels.shape[::-1])

    @cached_property
    def detail(self) -> np.ndarray:
        """The photo's edge strength at every ``DETAIL_STEP``-th pixel."""
        height, width = self.voxels[::DETAIL_STEP, ::DETAIL_STEP].shape
        return edge_strength(self.frame.limited_to(max(self.voxels.shape)).photo(), (width, height))

    def ious(self, shown: np.ndarray, members: csr_array) -> np.ndarray:
        """[1 + M, G] the IoU of each mask, after a row for no mask, with each group.

        ``shown`` [H, W] holds labels, and ``members`` says which labels make up each group.
        """
        masks, pixels = self.masks, np.bincount(shown.ravel(), minlength=members.shape[0]) @ members
        shared = (masks.overlaps(shown, members.shape[0]) @ members).toarray()
        return np.pad(iou(shared, masks.areas[:, None], pixels), ((1, 0), (0, 0)))

    def project(self, by_voxel: np.ndarray, nothing: int) -> np.ndarray:
        """Renders [N] values of the voxels to [H, W], with ``nothing`` where a pixel shows no voxel."""
        return np.where(self.voxels >= 0, by_voxel[self.voxels], nothing)

    def project_groups(
        self, labels: np.ndarray, members: csr_array
    ) -> tuple[np.ndarray, np.ndarray, csr_array]:
        """Renders [N] labels, numbered anew so that later work follows the picture and not the scene.

        ``members`` [labels, groups] says which labels make up each group. No voxel counts as the label 0.

        Returns:
            The [H, W] new labels, the groups that show, and ``members`` for those alone.
        """
        shown = self.project(labels, 0)
        present, numbers = distinct(shown), np.empty(members.shape[0], np.int32)
        numbers[present] = np.arange(len(present))
        rows = members[present]
        groups, columns = np.unique(rows.indices, return_inverse=True)
        return (
            numbers[shown],
            groups,
            csr_array((rows.data, columns, rows.indptr), (len(present), len(groups))),
        )


@dataclass(frozen=True, eq=False)
class Prior:
    """What a scene knows already of the voxels that an update groups."""

    keyframes: Sequence[Keyframe]  # which only vote
    kinds: np.ndarray  # [N] as grouping.structure numbers them; a thing's where nothing is known


def with_photos(keyframes: Sequence[Keyframe]) -> list[Keyframe]:
    """In an update, these come first. The earlier keyframes that follow have only their masks."""
    return [keyframe for keyframe in keyframes if not keyframe.votes_only]


def distinct(labels: np.ndarray) -> np.ndarray:
    """A picture's labels in order, each once. Runs of equal pixels leave far fewer to sort."""
    flat = labels.ravel()
    runs = np.sort(flat[np.diff(flat, prepend=-1) != 0])
    return runs[np.diff(runs, prepend=-1) != 0]
