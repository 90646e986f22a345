"""Remaps corrections to new groups, by finding their subjects and pieces again where they were."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.spatial import KDTree

from openvoxel.edits.corrected_groups import CorrectedGroups
from openvoxel.edits.corrections import Correction, Subject
from openvoxel.edits.pieces import along_groups, piece_of, rows_of, share_at
from openvoxel.geometry.box import as_point
from openvoxel.geometry.points import nearest
from openvoxel.relations.shapes import Shape
from openvoxel.scenemap.groups import Groups

POINTS = 200
SAME_FROM = 0.75  # the share of each that must lie on the other
REACH = 2.0  # in voxels, or in steps between a subject's points


@dataclass(frozen=True)
class Remapped:
    kept: list[Correction]  # in the new ids
    lost: list[Correction]
    last_id: int = 0  # the highest id that has been given
    moved: Sequence[int] = ()  # the cut things that an update found in another place


class Remapper:
    """Describes a corrected object by its surface, and finds that surface again among other groups."""

    def __init__(self, centers: np.ndarray, sizes: np.ndarray) -> None:
        self._centers, self._sizes = centers, sizes

    def subject(self, groups: CorrectedGroups, id_: int, category: str) -> Subject:
        return self.subject_at(_members(groups, id_), id_, category)

    def subject_at(self, rows: np.ndarray, id_: int, category: str) -> Subject:
        """The subject that has the voxels in ``rows``."""
        shape = self._shape(rows)
        points = [*map(as_point, shape.points[:POINTS])]
        return Subject(
            id=id_, category=category, points=points, area=shape.area, voxel_size=shape.resolution / 2
        )

    def remap(self, corrections: Sequence[Correction], found: Groups) -> Remapped:
        """The corrections in the ids of ``found``. Cut things take the ids after those."""
        groups, kept, lost = CorrectedGroups.of(found), [], []
        for correction in corrections:
            try:
                remapped, rows = self._remapped(groups, correction)
                groups = groups.after(remapped.kind, remapped.ids, rows)
            except ValueError:
                lost.append(correction)
            else:
                kept.append(remapped)
        return Remapped(kept, lost, groups.found.last_id)

    def _remapped(self, groups: CorrectedGroups, old: Correction) -> tuple[Correction, np.ndarray | None]:
        """The correction in the new ids, with its piece's voxels. Raises ValueError if those are gone."""
        first = old.subjects[0]
        if old.scale:
            # A scale needs no group, only the same world: one with a surface where its subject was.
            if self._rows_at(first)[1].mean() < SAME_FROM:
                raise ValueError("the world is another one")
            return old, None
        if not old.piece:
            return old.model_copy(update={"subjects": self._found_again(groups, old)}), None
        rows = rows_of(old.piece, self._centers)
        if share_at(old.piece, self._centers[rows]) < SAME_FROM:
            raise ValueError("the piece is gone")
        if old.kind == "cut":
            subject = first.model_copy(update={"id": groups.found.last_id + 1})
        elif not (subject := self._found_again(groups, old)[0]).id:
            subject = self._as_one(groups, [first, self.subject_at(rows, 0, first.category)])
        rows = along_groups(rows, groups, self._sizes)
        piece = piece_of(rows, self._centers, self._sizes, old.piece.view)
        return old.model_copy(update={"subjects": [subject], "piece": piece}), rows

    def _found_again(self, groups: CorrectedGroups, correction: Correction) -> list[Subject]:
        """The correction's subjects under their new ids. A subject that is not found has the id 0."""
        ids = groups.subjects_for(correction.kind)
        subjects = [s.model_copy(update={"id": self._same(groups, ids, s)}) for s in correction.subjects]
        if correction.kind == "merge" and len({s.id for s in subjects} - {0}) < len(subjects):
            return [self._as_one(groups, correction.subjects)]
        return subjects

    def _as_one(self, groups: CorrectedGroups, subjects: Sequence[Subject]) -> Subject:
        """The union of what a correction joined, which the new groups may have as one already."""
        area = sum(subject.area for subject in subjects)
        points = [point for s in subjects for point in s.points[: int(np.ceil(POINTS * s.area / area))]]
        whole = subjects[0].model_copy(update={"points": points, "area": area})
        return whole.model_copy(update={"id": self._same(groups, groups.ids, whole)})

    def _same(self, groups: CorrectedGroups, ids: Sequence[int], subject: Subject) -> int:
        points, (rows, near) = np.array(subject.points), self._rows_at(subject)
        counts = np.bincount(groups.found.finest_ids[rows[near]], minlength=groups.found.last_id + 1)
        own = KDTree(points)
        reach = REACH * (np.quantile(nearest(own, points, 2)[0][:, -1], 0.9) + subject.voxel_size)
        misfits = {}
        for id_ in ids:
            if counts[groups.under(id_)].sum() >= SAME_FROM * len(points):
                shape = self._shape(_members(groups, id_))
                if (own.query(shape.points)[0] <= reach).mean() >= SAME_FROM:
                    misfits[id_] = abs(np.log(shape.area / subject.area))
        return min(misfits, key=misfits.__getitem__, default=0)

    def _rows_at(self, subject: Subject) -> tuple[np.ndarray, np.ndarray]:
        """Each point's nearest voxel, and whether that is near."""
        distances, rows = self._tree.query(subject.points)
        return rows, distances <= REACH * np.maximum(self._sizes[rows], subject.voxel_size)

    def _shape(self, rows: np.ndarray) -> Shape:
        return Shape.of_voxels(self._centers[rows], self._sizes[rows])

    @cached_property
    def _tree(self) -> KDTree:
        return KDTree(self._centers, balanced_tree=False)


def _members(groups: CorrectedGroups, id_: int) -> np.ndarray:
    return np.flatnonzero(np.isin(groups.found.finest_ids, groups.under(id_)))
