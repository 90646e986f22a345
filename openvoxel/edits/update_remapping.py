"""Remaps corrections after an update, through which things have kept their ids but not their voxels."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from openvoxel.edits.corrected_groups import CorrectedGroups
from openvoxel.edits.corrections import Correction, Piece
from openvoxel.edits.pieces import piece_of, rows_of
from openvoxel.edits.remapping import Remapped, Remapper
from openvoxel.edits.state import SceneState
from openvoxel.scenemap.groups import Groups
from openvoxel.voxels.model import VoxelModel

REMAINS_FROM = 0.4  # the share of its area that a piece must keep


def remap_after_update(
    state: SceneState,
    groups: Groups,
    model: VoxelModel,
    earlier_rows: np.ndarray,
    motions: Mapping[int, np.ndarray],
) -> Remapped:
    """The corrections of a scene for the groups that an update has made of its own.

    A correction stays for those of its subjects that remain, and describes them as they are now, so that a
    later regrouping finds them.

    Args:
        state: the scene before the update.
        groups: the new groups, without any correction. New ids lie above ``state.last_id``.
        model: the new voxels.
        earlier_rows: [N] each new voxel's row before the update, or -1.
        motions: by id, the 4x4 by which a thing went from its earlier place to its new one.

    Returns:
        The corrections that stay, and as ``lost`` those whose subjects are all gone.
    """
    if not state.corrections:
        return Remapped([], [], state.last_id)
    update = _Update(state, groups, model.world_centers(), model.world_sizes(), earlier_rows, motions)
    before, now = CorrectedGroups.of(state.stored.groups), CorrectedGroups.of(groups)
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
    return Remapped(kept, lost, state.last_id)


@dataclass(frozen=True, eq=False)
class _Update:
    state: SceneState
    groups: Groups
    centers: np.ndarray
    sizes: np.ndarray
    earlier_rows: np.ndarray
    motions: Mapping[int, np.ndarray]

    def remapped(
        self, old: Correction, rows: np.ndarray | None, before: CorrectedGroups, now: CorrectedGroups
    ) -> tuple[Correction, CorrectedGroups]:
        """One correction, and the new groups after it. Raises ValueError if nothing of it is left.

        ``before`` and ``now`` are the earlier and the new groups under the corrections that precede it, and
        ``rows`` are its piece's earlier voxels.
        """
        remapper, piece = Remapper(self.centers, self.sizes), old.piece
        if piece and rows is not None:
            rows = self._rows_now(piece, rows)
            piece = piece_of(rows, self.centers, self.sizes, piece.view)
        if old.kind == "cut" and rows is not None:
            subjects = [remapper.subject_at(rows, old.ids[0], old.subjects[0].category)]
        else:
            present, heirs = {*now.subjects_for(old.kind)}, {}
            for subject in old.subjects:
                # What was merged into a thing that is gone stands for it. So it also takes its earlier name.
                sources = (self.state.groups if old.name else before).sources(subject.id)
                if heir := next((id_ for id_ in sources if id_ in present), 0):
                    heirs[heir] = subject.category
            subjects = [remapper.subject(now, id_, category) for id_, category in heirs.items()]
        if not subjects:
            if old.scale:  # the world is the same, whatever became of the thing that was measured
                return old, now
            raise ValueError("its subjects are gone")
        own = old.model_copy(update={"subjects": subjects, "piece": piece})
        return own, now.after(own.kind, own.ids, rows)

    def _rows_now(self, piece: Piece, earlier: np.ndarray) -> np.ndarray:
        """The piece's voxels that stay, and the new ones in its place among the objects it was taken from."""
        stored = self.state.stored
        owners = stored.groups.voxel_ids[earlier]
        there = rows_of(piece, self.centers, self.motions.get(int(np.bincount(owners).argmax())))
        is_new = (self.earlier_rows[there] < 0) & np.isin(
            self.groups.voxel_ids[there], [0, *np.unique(owners)]
        )
        rows = np.union1d(np.flatnonzero(np.isin(self.earlier_rows, earlier)), there[is_new])
        if (
            np.square(self.sizes[rows]).sum()
            < REMAINS_FROM * np.square(stored.world_voxels[1][earlier]).sum()
        ):
            raise ValueError("its piece is gone")
        return rows
