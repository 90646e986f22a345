"""The groups once corrections are applied. An id keeps its meaning, and one that goes leaves a gap."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from openvoxel.edits.corrections import Kind
from openvoxel.scenemap.groups import MAX_IDS, Groups
from openvoxel.scenemap.hierarchy import Hierarchy


@dataclass(frozen=True, eq=False)
class CorrectedGroups(Hierarchy):
    """What is merged into another hangs under it unseen, so that a split can give it back."""

    found: Groups  # with the voxels that were cut out or added under their new ids
    holders: dict[int, int]  # of the parts and of what is merged
    merged: frozenset[int] = frozenset()
    removed: frozenset[int] = frozenset()

    @classmethod
    def of(cls, found: Groups) -> CorrectedGroups:
        return cls(found, found.parent_of)

    def after(self, kind: Kind, ids: Sequence[int], rows: np.ndarray | None = None) -> CorrectedGroups:
        """Raises ValueError unless the correction fits these groups. ``rows`` are the voxels of its piece."""
        if kind == "scale":
            return self
        if kind == "cut":
            if ids[0] in self.found.rows or not 0 < ids[0] <= MAX_IDS:
                raise ValueError("a cut gives an id that is taken")
        elif not set(ids) <= {*self.subjects_for(kind)}:
            raise ValueError("a correction names an id that is not there")
        if rows is not None:
            return self._with_voxels(ids[0], rows)
        if kind == "rename":
            return self
        if kind == "remove":
            return replace(self, removed=self.removed.union(*map(self.under, ids)))
        if kind == "split":
            holders = {id_: holder for id_, holder in self.holders.items() if id_ not in ids}
            return replace(self, holders=holders, merged=self.merged - set(ids))
        if any(ids[0] in self.families[other] for other in ids[1:]):
            raise ValueError("a correction merges an object into its own part")
        holders = self.holders | dict.fromkeys(ids[1:], ids[0])
        return replace(self, holders=holders, merged=self.merged | set(ids[1:]))

    def pieces_apart(self) -> CorrectedGroups:
        """The groups as they would be had nothing been removed, and no found object merged into another."""
        apart = self.merged - self.found.parent_of.keys()
        if not (apart or self.removed):
            return self
        holders = {id_: holder for id_, holder in self.holders.items() if id_ not in apart}
        return CorrectedGroups(self.found, holders, self.merged - apart)

    def subjects_for(self, kind: Kind) -> list[int]:
        """The ids that a correction of this kind may name."""
        return [*self.ids, *(filter(self._has_voxels, self.merged - self.removed) if kind == "split" else ())]

    def can_take(self, id_: int, rows: np.ndarray) -> np.ndarray:
        """Those of the rows that are neither removed nor a part of this id yet."""
        return rows[~np.isin(self.found.finest_ids[rows], [*self.removed, *self.under(id_)])]

    def _with_voxels(self, id_: int, rows: np.ndarray) -> CorrectedGroups:
        """An id that loses its last voxel stays among the found ones, since others may hang under it."""
        found, rows = self.found, self.can_take(id_, rows)
        if id_ not in found.rows and not len(rows):
            raise ValueError("a cut has no voxels")
        voxel_ids, parts = found.voxel_ids.copy(), found.voxel_parts
        voxel_ids[rows] = found.whole_of(id_)
        if parts is not None:
            parts = parts.copy()
            parts[rows] = id_ if id_ in found.parent_of else 0
        numbers = np.array([*dict.fromkeys([*found.wholes, found.whole_of(id_)]), *found.parent_of], np.int32)
        found = replace(found, voxel_ids=voxel_ids, voxel_parts=parts, numbers=numbers, given=found.last_id)
        return replace(self, found=found)

    def under(self, id_: int) -> list[int]:
        """The found ids that make up an entry: itself, its parts, and what was merged into any of them."""
        return [id_, *(member for held in self._held.get(id_, ()) for member in self.under(held))]

    def pieces(self, id_: int) -> list[int]:
        """The ids that were merged into this one, and were not cut out of it since."""
        return [held for held in self._held.get(id_, ()) if held in self.merged and self._has_voxels(held)]

    def sources(self, id_: int) -> list[int]:
        """The found ids that now go by this one."""
        return [id_, *(source for piece in self.pieces(id_) for source in self.sources(piece))]

    @cached_property
    def ids(self) -> list[int]:
        kept = [id_ for id_ in self.found.ids if self._shown[id_] == id_ and self._has_voxels(id_)]
        return sorted(kept, key=self.holders.__contains__)

    @cached_property
    def parent_of(self) -> dict[int, int]:
        return {id_: int(self._shown[self.holders[id_]]) for id_ in self.ids if id_ in self.holders}

    @cached_property
    def finest_ids(self) -> np.ndarray:
        return self._shown[self.found.finest_ids]

    @cached_property
    def voxel_ids(self) -> np.ndarray:  # type: ignore[override]
        return np.array([*map(self.whole_of, self._shown.tolist())], np.int32)[self.found.finest_ids]

    @cached_property
    def kept(self) -> np.ndarray:
        """[N] whether a voxel is still in the scene."""
        return ~np.isin(self.found.finest_ids, list(self.removed))

    @cached_property
    def removed_things(self) -> list[frozenset[int]]:
        """The removed found ids, each with those of its parts and of what was merged into it."""

        def outermost(id_: int) -> int:
            return outermost(self.holders[id_]) if self.holders.get(id_) in self.removed else id_

        tops = {id_: outermost(id_) for id_ in self.removed}
        return [frozenset(id_ for id_ in tops if tops[id_] == top) for top in sorted({*tops.values()})]

    def _has_voxels(self, id_: int) -> bool:
        """An object can lose its last voxel with its parts, or to a piece."""
        return bool(self._counts[self.under(id_)].any())

    @cached_property
    def _counts(self) -> np.ndarray:
        return np.bincount(self.found.finest_ids, minlength=self.found.last_id + 1)

    @cached_property
    def _held(self) -> dict[int, list[int]]:
        held: dict[int, list[int]] = {}
        for id_, holder in sorted(self.holders.items()):
            if id_ not in self.removed:
                held.setdefault(holder, []).append(id_)
        return held

    @cached_property
    def _shown(self) -> np.ndarray:
        """For each id from 0 to the last, the id that it goes by."""

        def shown(id_: int) -> int:
            return 0 if id_ in self.removed else shown(self.holders[id_]) if id_ in self.merged else id_

        return np.array([*map(shown, range(self.found.last_id + 1))], np.int32)
