"""The result of grouping."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from openvoxel.scenemap.hierarchy import Hierarchy

MAX_IDS = 65_535  # masks are 16-bit
MAX_DEPTH = 64


@dataclass(frozen=True, eq=False)
class Groups(Hierarchy):
    """The objects and parts that grouping found, as ids on the voxels.

    A grouper numbers the objects from 1, the largest first, and then the parts. Updates leave gaps, and give
    new objects ids above those of the earlier parts.
    """

    voxel_ids: np.ndarray  # [N] int32: the whole object; 0 = none
    # A part holds its own voxels and those of the parts inside it.
    voxel_parts: np.ndarray | None = None  # [N] int32: the smallest part; 0 = none
    parents: np.ndarray = field(default_factory=lambda: np.zeros(0, np.int32))  # [P] int32 ids
    # By id, "floor", "ground", "wall" or "ceiling", with the confidence in that.
    structure: dict[int, tuple[str, float]] = field(default_factory=dict)
    flatness: dict[int, float] = field(default_factory=dict)  # by id, how far it is a large flat surface
    partial: frozenset[int] = frozenset()  # the ids that run on beyond what was seen
    # After an update, [O] int32 the ids of the objects and then of the parts, and how many were ever given.
    numbers: np.ndarray | None = None
    given: int = 0

    @classmethod
    def of_finest(cls, finest_ids: np.ndarray, parent_of: Mapping[int, int], given: int) -> Groups:
        """The groups in which each voxel has this smallest part or object. Unused ids are left out."""
        whole_of, present = np.zeros(max(given, *parent_of, 0) + 1, np.int32), set()
        for id_ in np.flatnonzero(np.bincount(finest_ids)[1:]) + 1:
            present.add(whole := int(id_))
            while whole in parent_of:
                present.add(whole := parent_of[whole])
            whole_of[id_] = whole
        parts = [part for part in parent_of if part in present]
        voxel_ids = whole_of[finest_ids]
        return cls(
            voxel_ids,
            np.where(finest_ids == voxel_ids, 0, finest_ids).astype(np.int32) if parts else None,
            np.array([parent_of[part] for part in parts], np.int32),
            numbers=np.array([*sorted(present - {*parts}), *parts], np.int32),
            given=given,
        )

    def check(self) -> None:
        """Raises ValueError unless the ids form trees and each has voxels, as those from a file may not."""
        arrays = (self.voxel_ids, self.parents, self.finest_ids, self.numbers)
        if any(own.dtype.kind != "i" or own.min(initial=0) < 0 for own in arrays if own is not None):
            raise ValueError("an id is not a whole number")
        if (self.voxel_ids.shape, self.parents.ndim) != ((self.finest_ids.size,), 1):
            raise ValueError("the groups' arrays do not fit each other")
        if self.count < 1 or self.last_id > MAX_IDS or min(self.ids) < 1 or len(self.rows) < len(self.ids):
            raise ValueError("an id is out of range")
        counts = np.bincount(self.finest_ids.clip(max=MAX_IDS + 1), minlength=self.last_id + 1)
        if counts[self.ids].sum() < counts[1:].sum() or self.voxel_ids.max() > self.last_id:
            raise ValueError("an id is out of range")
        depths = dict.fromkeys(self.wholes, 0)
        for part, parent in reversed(self.parent_of.items()):
            depths[part] = depths.get(parent, MAX_DEPTH) + 1
        if max(depths.values()) > MAX_DEPTH or not all(
            counts[family].any() for family in self.families.values()
        ):
            raise ValueError("the parts do not nest")

    @cached_property
    def count(self) -> int:
        """The number of whole objects."""
        if self.numbers is None:
            return int(self.voxel_ids.max(initial=0))
        return len(self.numbers) - len(self.parents)

    @cached_property
    def last_id(self) -> int:
        """The highest id that was ever given."""
        if self.numbers is None:
            return self.count + len(self.parents)
        return max(self.given, int(self.numbers.max(initial=0)))

    @cached_property
    def ids(self) -> list[int]:
        return list(range(1, self.last_id + 1)) if self.numbers is None else self.numbers.tolist()

    @cached_property
    def rows(self) -> dict[int, int]:
        """Each id's row in the scene map and its embeddings."""
        return {id_: row for row, id_ in enumerate(self.ids)}

    @cached_property
    def parent_of(self) -> dict[int, int]:
        return dict(zip(self.ids[self.count :], self.parents.tolist(), strict=True))

    @cached_property
    def finest_ids(self) -> np.ndarray:
        if self.voxel_parts is None:
            return self.voxel_ids
        return np.where(self.voxel_parts > 0, self.voxel_parts, self.voxel_ids)
