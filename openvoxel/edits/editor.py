"""Checks a correction that the user asks for, and stores it.

A rename, a scale, an undo and a redo need only the map. So whatever needs the voxels is imported
when it is used.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, get_args

import numpy as np

from openvoxel.edits.corrected_map import MeasuredMap, change_keys, with_captions
from openvoxel.edits.corrections import (
    Correction,
    Corrections,
    Kind,
    Look,
    Scale,
    Side,
    Subject,
    check_ids,
    correction_files,
    read_corrections,
)
from openvoxel.edits.subjects import stored_subject, subjects_file
from openvoxel.errors import QueryError
from openvoxel.messages import Message
from openvoxel.scenemap.entries import SceneMap, SceneObject
from openvoxel.scenemap.groups import MAX_IDS
from openvoxel.store.folder import SceneFolder, SceneWriter
from openvoxel.store.manifest import is_a_scale
from openvoxel.store.scene_map import read_scene_map
from openvoxel.text import checked_name

if TYPE_CHECKING:
    from openvoxel.edits.map_state import MapState


def current_corrections(folder: SceneFolder) -> Corrections:
    """The folder's corrections, in the ids of its groups."""
    saved = read_corrections(folder)
    return saved.without_remapping(folder) or _state_of(folder, saved).current


class Editor:
    """Makes one correction to a scene folder, whose lock the caller holds.

    Args:
        folder: a scene with captions.
        state: the scene as the caller has it open. Without it, the voxels are read if they are needed.
    """

    def __init__(self, folder: SceneWriter, state: MapState | None = None) -> None:
        folder.record("caption")
        self.folder, self._given_state = folder, state
        self._saved = state.current if state else current_corrections(folder)
        self._files: dict[str, bytes] = {}

    @cached_property
    def state(self) -> MapState:
        """The scene before the correction."""
        return self._given_state or _state_of(self.folder, self._saved)

    def entry(self, id_: int) -> SceneObject:
        """An entry as it was measured before the correction."""
        return self._before.scene_map.by_id[self._checked([id_])[0]]

    def rename(self, id_: int, name: str) -> Correction:
        name = checked_name(name)
        return self._add("rename", self._checked([id_]), name=name)

    def merge(self, ids: Sequence[int]) -> Correction:
        if len(ids := self._checked(ids)) < 2:
            raise QueryError("a merge needs two different ids or more.", "The first is the one that stays.")
        for other in ids[1:]:
            if ids[0] in self.state.groups.families[other]:
                raise QueryError(f"{ids[0]} is a part of {other}.", f"Name {other} first, so that it stays.")
        return self._add("merge", ids)

    def split(self, id_: int) -> Correction:
        groups, [id_] = self.state.groups, self._checked([id_])
        freed = groups.pieces(id_) or ([id_] if id_ in groups.parent_of else groups.children[id_])
        if not freed:
            raise QueryError(f"{id_} has no parts.", Message("{command:list} shows the objects that do."))
        return self._add("split", freed)

    def remove(self, ids: Sequence[int]) -> Correction:
        if not (ids := self._checked(ids)):
            raise QueryError("no id was given.", "Name what to remove.")
        if not self.state.groups.after("remove", ids).ids:
            raise QueryError("that would leave no object in the scene.", "Keep one, or delete the folder.")
        return self._add("remove", ids)

    def set_scale(self, id_: int, side: Side, metres: float) -> Correction:
        if side not in (sides := get_args(Side)):
            raise QueryError(
                f"a thing has no side {side!r}.", f"Name its {', '.join(sides[:2])} or {sides[2]}."
            )
        box = self.entry(id_).upright_box or self.state.shapes.upright_box(id_)
        if not (measured := box.size[sides.index(side)]) or not is_a_scale(metres / measured):
            raise QueryError(f"{metres:g} m cannot be the {side} of {id_}.", "Give a length above 0.")
        given = self.folder.manifest.given_scale
        scale = Scale(side=side, metres=metres, metres_per_unit=metres / measured, replaces=given)
        return self._add("scale", self._checked([id_]), scale=scale)

    def cut(self, rows: np.ndarray, view: str, look_at: Callable[[], Look], name: str | None) -> Correction:
        """Makes a new object of the voxels in ``rows``, which the user pointed at in this view."""
        if (id_ := self.state.last_id + 1) > MAX_IDS:
            raise QueryError(f"the scene has used all of its {MAX_IDS:,} ids.", "Add the piece to an object.")
        owners = self.state.groups.voxel_ids
        if (main := int(np.bincount(owners[rows]).argmax())) and (owners[rows] == main).sum() == (
            owners == main
        ).sum():
            raise QueryError(
                f"that would leave nothing of {main} ({self._category(main)}).",
                "Click off what is to stay with it; or rename it, merge it or add a piece to it.",
            )
        look = look_at()
        subject = self.state.remapper.subject_at(rows, id_, name or look.category)
        return self._store_piece(rows, view, kind="cut", subjects=[subject], name=name, look=look)

    def add_piece(self, id_: int, rows: np.ndarray, view: str) -> Correction:
        """Gives the voxels in ``rows``, which the user pointed at in this view, to an object or a part."""
        [id_] = self._checked([id_])
        if not len(rows := self.state.groups.can_take(id_, rows)):
            raise QueryError(f"all of that belongs to {id_} already.", "Point at the piece that it lacks.")
        return self._store_piece(rows, view, kind="add", subjects=[self._subject(id_)])

    def undo(self) -> Correction:
        if not (made := self._saved.corrections):
            raise QueryError(f"{self.folder.path} has no correction to undo.")
        self._store(made[:-1], [*self._saved.undone, made[-1]])
        return made[-1]

    def redo(self) -> Correction:
        if not (undone := self._saved.undone):
            raise QueryError(f"{self.folder.path} has no undone correction to redo.")
        self._store([*self._saved.corrections, undone[-1]], undone[:-1])
        return undone[-1]

    @cached_property
    def _found(self) -> SceneMap:
        return self._given_state.stored.scene_map if self._given_state else read_scene_map(self.folder)

    @cached_property
    def _before(self) -> MeasuredMap:
        self._saved, measured = self._measured(self._saved)
        return measured

    def _measured(self, saved: Corrections) -> tuple[Corrections, MeasuredMap]:
        """As :attr:`MapState.measured`, but without the voxels if the changes to the map are all saved."""
        measured = MeasuredMap.stored(self.folder, saved, self._found)
        return (
            (saved, measured) if measured.steps == len(saved.reshaping) else self.state.under(saved).measured
        )

    def _checked(self, ids: Sequence[int]) -> list[int]:
        check_ids(ids, self._before.scene_map.by_id)
        return list(dict.fromkeys(map(int, ids)))

    def _category(self, id_: int) -> str:
        return self._saved.names.get(id_) or (self._saved.looks.get(id_) or self._found.by_id[id_]).category

    def _subject(self, id_: int) -> Subject:
        category = self._category(id_)
        if id_ not in self._before.scene_map.by_id:  # it is merged into another, and is to be split off
            return self.state.remapper.subject(self.state.groups, id_, category)
        if not (subject := self._before.subjects.get(id_) or stored_subject(self.folder, id_)):
            self._files = self._files or subjects_file(self.folder, self.state.found_subjects())
            return self.state.remapper.subject(self.state.groups, id_, category)
        return subject.model_copy(update={"category": category})

    def _add(self, kind: Kind, ids: list[int], **fields: Any) -> Correction:
        return self._append(Correction(kind=kind, subjects=[*map(self._subject, ids)], **fields))

    def _store_piece(self, rows: np.ndarray, view: str, **fields: Any) -> Correction:
        from openvoxel.edits.pieces import piece_of

        return self._append(Correction(piece=piece_of(rows, *self.state.stored.world_voxels, view), **fields))

    def _append(self, correction: Correction) -> Correction:
        self._store([*self._saved.corrections, correction], [])
        return correction

    def _store(self, corrections: list[Correction], undone: list[Correction]) -> None:
        saved, keys = self._saved, change_keys(self.folder, [*corrections, *undone[::-1]])
        saved, measured = self._measured(
            Corrections(
                groups=saved.groups,
                corrections=corrections,
                undone=undone,
                last_id=max([saved.last_id, *saved.looks]),
                changes={key: saved.changes[key] for key in keys if key in saved.changes},
            )
        )
        scene_map = with_captions(measured.scene_map, self._found, saved.names)
        self.folder.write(self._files | correction_files(self.folder, saved, scene_map))


def _state_of(folder: SceneFolder, saved: Corrections) -> MapState:
    from openvoxel.edits.map_state import MapState
    from openvoxel.store.stored_map import StoredMap

    stored = StoredMap(folder)
    if not folder.has("caption") or stored.scene_map.up:
        return MapState(stored, saved)
    import torch

    from openvoxel.edits.state import SceneState
    from openvoxel.store.stored import Stored

    return SceneState(Stored(folder, torch.device("cpu")), saved)
