"""The result of grouping."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np


def rows_by_id(ids: np.ndarray, last: int) -> list[np.ndarray]:
    """For each id from 0 to ``last``, the rows that hold it, in order."""
    narrow = ids.astype(np.min_scalar_type(last))  # which numpy sorts by radix
    return np.split(np.argsort(narrow, kind="stable"), np.bincount(ids, minlength=last + 1).cumsum()[:-1])


@dataclass(frozen=True, eq=False)
class Groups:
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
    def parent_of(self) -> dict[int, int]:
        """For each part."""
        return dict(enumerate(self.parents.tolist(), self.count + 1))

    @cached_property
    def finest_ids(self) -> np.ndarray:
        """[N] each voxel's smallest part, or else its object."""
        if self.voxel_parts is None:
            return self.voxel_ids
        return np.where(self.voxel_parts > 0, self.voxel_parts, self.voxel_ids)

    @cached_property
    def families(self) -> dict[int, list[int]]:
        """For each id, itself and all the parts inside it."""
        families = {id_: [id_] for id_ in range(1, self.count + len(self.parents) + 1)}
        for part, parent in self.parent_of.items():
            # A part's parent is an object or a later part, so its family is complete by now.
            families[parent] += families[part]
        return families

    def whole_of(self, id_: int) -> int:
        while id_ in self.parent_of:
            id_ = self.parent_of[id_]
        return id_

    def with_parts(self, ids: Sequence[int]) -> list[int]:
        return [member for id_ in ids for member in self.families[id_]]

    def voxel_rows(self) -> dict[int, np.ndarray]:
        """For each id, the rows of its voxels, its parts' included."""
        own = rows_by_id(self.finest_ids, len(self.families))
        return {
            id_: np.concatenate([own[member] for member in family]) for id_, family in self.families.items()
        }
