"""The result of grouping."""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from openvoxel.grouping.hierarchy import Hierarchy


@dataclass(frozen=True, eq=False)
class Groups(Hierarchy):
    voxel_ids: np.ndarray  # [N] int32: 1..count, the largest group first; 0 = none
    # Groups that may be pieces of one thing: they touch, and some mask held both.
    links: np.ndarray  # [L, 2] int32
    link_shares: np.ndarray  # [L] float32: the share of their views in which a mask did
    # For each segmented view, by name: [H, W] uint16, the segmenter's own masks under the ids of the groups
    # that they match. Unlike a rendering, these sit on the photo whatever the error of its pose.
    view_masks: dict[str, np.ndarray]
    # Parts take the ids after the groups'. A part holds its own voxels and those of the parts inside it.
    voxel_parts: np.ndarray | None = None  # [N] int32: the smallest part; 0 = none
    parents: np.ndarray = field(default_factory=lambda: np.zeros(0, np.int32))  # [P] int32 ids

    @cached_property
    def count(self) -> int:
        """Of whole objects."""
        return int(self.voxel_ids.max(initial=0))

    @cached_property
    def ids(self) -> list[int]:
        return list(range(1, self.count + len(self.parents) + 1))

    @cached_property
    def parent_of(self) -> dict[int, int]:
        return dict(enumerate(self.parents.tolist(), self.count + 1))

    @cached_property
    def finest_ids(self) -> np.ndarray:
        if self.voxel_parts is None:
            return self.voxel_ids
        return np.where(self.voxel_parts > 0, self.voxel_parts, self.voxel_ids)
