"""Remaps corrections after an update, through which things have kept their ids but not their voxels."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from openvoxel.edits.corrected_groups import CorrectedGroups
from openvoxel.edits.corrections import Correction, Look, Piece, Subject
from openvoxel.edits.pieces import piece_of, rows_of
from openvoxel.edits.remapping import Remapped, Remapper
from openvoxel.edits.state import SceneState
from openvoxel.relations.shapes import Shape
from openvoxel.store.stored import Stored
from openvoxel.updating.change_detection import Instance, reidentify
from openvoxel.updating.options import UpdateOptions

REMAINS_FROM = 0.4  # the share of its area that a piece must keep


def remap_after_update(
    state: SceneState, after: Stored, earlier_rows: np.ndarray, motions: Mapping[int, np.ndarray]
) -> Remapped:
    """The corrections of a scene for the groups that an update has made of its own.

    A correction stays for those of its subjects that remain, and describes them as they are now, so that a
    later regrouping finds them.

    Args:
        state: the scene before the update.
        after: its results since, without any correction. New ids lie above ``state.last_id``.
        earlier_rows: [N] each new voxel's row before the update, or -1.
        motions: by id, the 4x4 by which a thing went from its earlier place to its new one.

    Returns:
        The corrections that stay, those whose subjects are all gone, and the cut things that have moved.
    """
    if not state.corrections:
        return Remapped([], [], state.last_id)
    update = _Update(state, after, earlier_rows, motions)
    before, now = CorrectedGroups.of(state.stored.groups), CorrectedGroups.of(after.groups)
    kept, lost = [], []
    for correction in state.corrections:
        rows = rows_of(correction.piece, state.stored.world_voxels[0]) if correction.piece else None
        try:
            own, now = update.remapped(correction, rows, before, now)
        except ValueError:
            lost.append(correction)
        else:
            kept.append(own)
        before = before.after(correction.kind, correction.ids, rows)
    return Remapped(kept, lost, state.last_id, update.moved)


@dataclass(frozen=True, eq=False)
class _Update:
    state: SceneState
    after: Stored
    earlier_rows: np.ndarray
    motions: Mapping[int, np.ndarray]
    moved: list[int] = field(default_factory=list)

    def remapped(
        self, old: Correction, rows: np.ndarray | None, before: CorrectedGroups, now: CorrectedGroups
    ) -> tuple[Correction, CorrectedGroups]:
        """One correction, and the new groups after it. Raises ValueError if nothing of it is left.

        ``before`` and ``now`` are the earlier and the new groups under the corrections that precede it, and
        ``rows`` are its piece's earlier voxels.
        """
        remapper, piece = Remapper(*self.after.world_voxels), old.piece
        if piece and rows is not None:
            rows = self._rows_now(old, piece, rows, now)
            piece = piece_of(rows, *self.after.world_voxels, piece.view)
        if old.kind == "cut" and rows is not None:
            subjects = [remapper.subject_at(rows, old.ids[0], old.subjects[0].category)]
        else:
            subjects = self._heirs(old, before, now, remapper)
        if not subjects:
            if old.scale:  # the world is the same, whatever became of the thing that was measured
                return old, now
            raise ValueError("its subjects are gone")
        own = old.model_copy(update={"subjects": subjects, "piece": piece})
        return own, now.after(own.kind, own.ids, rows)

    def _heirs(
        self, old: Correction, before: CorrectedGroups, now: CorrectedGroups, remapper: Remapper
    ) -> list[Subject]:
        """The subjects that remain. What was merged into one that is gone stands for it."""
        present, heirs = {*now.subjects_for(old.kind)}, {}
        for subject in old.subjects:
            # A name also goes to what was merged in after it was given.
            sources = (self.state.groups if old.name else before).sources(subject.id)
            if heir := next((id_ for id_ in sources if id_ in present), 0):
                heirs[heir] = subject.category
        return [remapper.subject(now, id_, category) for id_, category in heirs.items()]

    def _rows_now(
        self, old: Correction, piece: Piece, earlier: np.ndarray, now: CorrectedGroups
    ) -> np.ndarray:
        """The piece's voxels that stay, and the new ones in its place among the objects it was taken from."""
        stored, (centers, sizes) = self.state.stored, self.after.world_voxels
        owners = stored.groups.voxel_ids[earlier]
        motion = self.motions.get(int(np.bincount(owners).argmax()))
        there = rows_of(piece, centers, motion)
        is_new = (self.earlier_rows[there] < 0) | (motion is not None)
        is_own = np.isin(self.after.groups.voxel_ids[there], [0, *np.unique(owners)])
        rows = np.union1d(np.flatnonzero(np.isin(self.earlier_rows, earlier)), there[is_new & is_own])
        has_moved = motion is not None
        if np.square(sizes[rows]).sum() < REMAINS_FROM * np.square(stored.world_voxels[1][earlier]).sum():
            if not old.look:
                raise ValueError("its piece is gone")
            rows, has_moved = self._found_elsewhere(old.look, earlier, now), True
        if old.look and has_moved:
            self.moved.append(old.ids[0])
        return rows

    def _found_elsewhere(self, look: Look, earlier: np.ndarray, now: CorrectedGroups) -> np.ndarray:
        """The voxels of the new object that is a cut thing in another place.

        The update knows the thing only as a piece of its neighbour, so it takes it for a new one.
        """
        embeddings, names = self.after.embeddings
        rows, entries = now.voxel_rows(), self.after.scene_map.by_id
        arrivals = [
            Instance(id_, _shape(self.after, rows[id_]), embeddings.image[row], entries[id_].category)
            for id_, row in self.after.groups.rows.items()
            if id_ > self.state.last_id and id_ in rows and entries[id_].kind == "thing"
        ]
        # Another embedder's vector cannot be compared, which leaves the name and the size.
        vector = look.embedding if look.embedder == names.image_embedder else 0 * embeddings.image[0]
        thing = Instance(0, _shape(self.state.stored, earlier), np.array(vector), look.category)
        for _, arrival, _ in reidentify([thing], arrivals, UpdateOptions()):
            return rows[arrival.id]
        raise ValueError("the thing is gone")


def _shape(stored: Stored, rows: np.ndarray) -> Shape:
    centers, sizes = stored.world_voxels
    return Shape.of_voxels(centers[rows], sizes[rows])
