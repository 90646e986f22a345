"""A scene's groups and map with the user's corrections applied. Unlike the rest, they need no torch."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

import numpy as np

from openvoxel.edits.corrected_groups import CorrectedGroups
from openvoxel.edits.corrected_map import MeasuredMap, change_keys, with_captions
from openvoxel.edits.corrections import Correction, Corrections, Subject, check_ids
from openvoxel.edits.measuring import map_change
from openvoxel.edits.pieces import rows_of
from openvoxel.edits.remapping import Remapper
from openvoxel.relations.shapes import Shapes
from openvoxel.scenemap.entries import SceneMap, SceneObject
from openvoxel.store.stages import Stage
from openvoxel.store.stored_map import StoredMap


@dataclass
class _Latest:
    """What the states of one scene last worked out, so that a further correction does not start anew."""

    groups: tuple[list[tuple[object, ...]], CorrectedGroups] | None = None  # with the steps that led to them


@dataclass(frozen=True, eq=False)
class MapState:
    """A scene's map under one set of corrections. It never changes: a correction makes another state."""

    stored: StoredMap
    saved: Corrections
    _latest: _Latest = field(default_factory=_Latest, repr=False)

    def under(self, saved: Corrections) -> Self:
        """The same scene under other corrections."""
        return replace(self, saved=saved)

    def has(self, stage: Stage) -> bool:
        return self.stored.folder.has(stage)

    def require(self, stage: Stage) -> None:
        """Raises SceneError unless the scene has been through this stage."""
        self.stored.folder.record(stage)

    @cached_property
    def current(self) -> Corrections:
        """The saved corrections, in the ids of the stored groups."""
        if current := self.saved.without_remapping(self.stored.folder):
            return current
        # A run was cut off between storing new groups and carrying these over.
        remapped = self.remapper.remap(self.saved.corrections, self.stored.groups)
        return Corrections.of(self.stored.folder, remapped.kept, remapped.last_id)

    @property
    def corrections(self) -> list[Correction]:
        """The corrections, oldest first."""
        return self.current.corrections

    @property
    def last_id(self) -> int:
        """The highest id that groups or corrections, undone ones included, have ever given."""
        return max(self.stored.groups.last_id, self.current.last_id, *self.current.looks)

    @property
    def metres_per_unit(self) -> float | None:
        """The scale as the user last gave it, or else as the capture says."""
        return self.saved.metres_per_unit(self.stored.folder)

    @property
    def undone(self) -> list[Correction]:
        """The undone corrections, of which the last is the next to redo. They go with their groups."""
        return self.current.undone

    @cached_property
    def groups(self) -> CorrectedGroups:
        return self._groups_after(self.corrections)

    def _groups_after(self, corrections: Sequence[Correction]) -> CorrectedGroups:
        steps = [correction.step for correction in corrections]
        done, groups = self._latest.groups or ([], None)
        if groups is None or done != steps[: len(done)]:
            done, groups = [], CorrectedGroups.of(self.stored.groups)
        with self.stored.folder.parsing():
            for correction in corrections[len(done) :]:
                rows = rows_of(correction.piece, self.stored.world_voxels[0]) if correction.piece else None
                groups = groups.after(correction.kind, correction.ids, rows)
        self._latest.groups = steps, groups
        return groups

    @property
    def remapper(self) -> Remapper:
        return Remapper(*self.stored.world_voxels)

    def found_subjects(self) -> list[Subject]:
        """The subjects of all the groups as they were found, without their categories."""
        return [
            self.remapper.subject_at(rows, id_, "") for id_, rows in self.stored.groups.voxel_rows().items()
        ]

    @cached_property
    def saved_map(self) -> SceneMap | None:
        """The stored map, if it is up to date. Reading it takes no voxels."""
        return self.saved.current_map(self.stored.folder)

    @cached_property
    def scene_map(self) -> SceneMap:
        """The corrected map, checked against the groups."""
        if current := self.saved_map:
            self.stored.check_map(current, self.groups)
            return current
        found, (saved, measured) = self.stored.scene_map, self.measured
        return self.saved.to_scale(with_captions(measured.scene_map, found, saved.names), self.stored.folder)

    @cached_property
    def measured(self) -> tuple[Corrections, MeasuredMap]:
        """The corrections with all the changes that they make to the map, and the map that those give."""
        stored, saved = self.stored, self.current
        stored.check_map(stored.scene_map, stored.groups)
        measured = MeasuredMap.stored(stored.folder, saved, stored.scene_map)
        starts = [row for row, correction in enumerate(saved.corrections) if correction.reshapes]
        if measured.steps < len(starts):
            before = self._groups_after(saved.corrections[: starts[measured.steps]])
            change = map_change(stored, measured, before, self.groups, saved.looks, self.shapes)
            changes = saved.changes | {change_keys(stored.folder, saved.corrections)[-1]: change}
            saved, measured = (
                saved.model_copy(update={"changes": changes}),
                measured.after(change, len(starts)),
            )
        stored.check_map(measured.scene_map, self.groups)
        return saved, measured

    def entry(self, id_: int) -> SceneObject:
        self.check_ids([id_])
        return self.scene_map.by_id[id_]

    def check_ids(self, ids: list[int]) -> None:
        check_ids(ids, self.groups.families)

    def thumbnail(self, id_: int) -> bytes:
        """An entry's picture, as a JPEG."""
        self.check_ids([id_])
        return look.thumbnail if (look := self.current.looks.get(id_)) else self.stored.thumbnail(id_)

    @cached_property
    def up(self) -> np.ndarray:
        return np.array(self.stored.scene_map.up)

    @cached_property
    def shapes(self) -> Shapes:
        return Shapes(*self.stored.world_voxels, self.groups.voxel_rows(), self.up)
