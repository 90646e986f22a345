"""A scene's results with the user's corrections applied. Each is loaded when first needed, and kept."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

import numpy as np
import torch

from openvoxel.capture.frames import Frame
from openvoxel.edits.corrected_groups import CorrectedGroups
from openvoxel.edits.corrected_map import MeasuredMap, change_keys, with_captions
from openvoxel.edits.corrections import Correction, Corrections, Subject, check_ids
from openvoxel.edits.measuring import corrected_embeddings, map_change
from openvoxel.edits.pieces import rows_of
from openvoxel.edits.remapping import Remapper
from openvoxel.edits.removal import Remover
from openvoxel.geometry.camera import Camera
from openvoxel.models.registry import ModelRegistry
from openvoxel.raster.rasterizer import Rasterizer
from openvoxel.relations.shapes import Shapes
from openvoxel.relations.up import up_direction
from openvoxel.scenemap.embeddings import Embeddings
from openvoxel.scenemap.entries import SceneMap, SceneObject
from openvoxel.scenemap.remainder import Remainder
from openvoxel.settings import ModelSettings
from openvoxel.store.source import Source
from openvoxel.store.stages import Stage
from openvoxel.store.stored import Stored
from openvoxel.voxels.model import VoxelModel


@dataclass
class _Latest:
    """What the states of one scene last worked out, so that a further correction does not start anew."""

    groups: tuple[list[tuple[object, ...]], CorrectedGroups] | None = None  # with the steps that led to them
    remover: Remover | None = None


@dataclass(frozen=True, eq=False)
class SceneState:
    """A scene under one set of corrections. It never changes: a correction makes another state."""

    stored: Stored
    saved: Corrections
    _latest: _Latest = field(default_factory=_Latest, repr=False)

    def under(self, saved: Corrections) -> SceneState:
        """The same scene under other corrections."""
        return SceneState(self.stored, saved, self._latest)

    @property
    def path(self) -> Path:
        return self.stored.folder.path

    @property
    def device(self) -> torch.device:
        return self.stored.device

    @property
    def frames(self) -> list[Frame]:
        """Every frame, those held out included, with its photo but without its depth."""
        return self.stored.frames

    @property
    def cameras(self) -> list[Camera]:
        """The cameras of the frames that the stages saw."""
        return self.stored.cameras

    @property
    def model(self) -> VoxelModel:
        """All voxels, those that the user removed included. See :attr:`kept`."""
        return self.stored.model

    @property
    def source_path(self) -> Path | None:
        """The splat, mesh or cloud that the scene was made from or with, without reading it."""
        record = self.stored.folder.manifest.source
        return record.path if record else None

    @property
    def source(self) -> Source | None:
        """That model, in the scene's world. Raises CaptureError if its file is gone or has changed."""
        return self.stored.source

    def has(self, stage: Stage) -> bool:
        return self.stored.folder.has(stage)

    def require(self, stage: Stage) -> None:
        """Raises SceneError unless the scene has been through this stage."""
        self.stored.folder.record(stage)

    @cached_property
    def current(self) -> Corrections:
        """The saved corrections, in the ids of the stored groups."""
        folder = self.stored.folder
        if self.saved.fits(folder):
            return self.saved
        if not self.has("group"):
            return Corrections(groups="", corrections=[])
        if not self.saved.corrections:
            return Corrections.of(folder, [])
        # A run was cut off between storing new groups and carrying these over.
        remapped = self.remapper.remap(self.saved.corrections, self.stored.groups)
        return Corrections.of(folder, remapped.kept, remapped.last_id)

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
    def kept(self) -> np.ndarray:
        """[N] whether a voxel is still in the scene: neither of a removed thing nor of its fringe."""
        return self._remover.kept(self._removed) if self._removed else np.ones(len(self.model), bool)

    @cached_property
    def remainder(self) -> Remainder:
        """The kept voxels, with patches in the flat surfaces that removed things stood on."""
        return self.without([])

    def without(self, ids: Sequence[int]) -> Remainder:
        """The remainder as it would be if these objects or parts were removed too."""
        things = self.groups.after("remove", ids).removed_things if ids else self._removed
        return (
            self._remover.remainder(things) if things else Remainder(self.model, np.arange(len(self.model)))
        )

    @property
    def _removed(self) -> list[frozenset[int]]:
        return self.groups.removed_things if self.corrections else []

    @property
    def _remover(self) -> Remover:
        remover, found = self._latest.remover, self.groups.found
        if remover is None or remover.groups is not found:
            entries = self.stored.scene_map.objects if self.has("caption") else []
            structure = {entry.id: entry.category for entry in entries if entry.kind == "structure"}
            remover = Remover(
                self.stored.rasterizer, self.stored.world_voxels, found, structure, self.cameras
            )
            self._latest.remover = remover
        return remover

    @cached_property
    def rasterizer(self) -> Rasterizer:
        """Renders the remainder. Voxels keep their rows, and a patch counts as the surface it closes."""
        if self.kept.all():
            return self.stored.rasterizer
        return self.remainder.rasterizer(
            self.stored.model.cleared(torch.from_numpy(~self.kept).to(self.stored.device))
        )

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

    def embeddings(self, models: ModelRegistry) -> tuple[Embeddings, ModelSettings]:
        """The entries' embeddings in the map's order, with the names of the models that made it."""
        return corrected_embeddings(self.stored, self.groups, self.current, models), self.stored.embeddings[1]

    @cached_property
    def up(self) -> np.ndarray:
        """The up direction of a scene with captions."""
        return np.array(self.stored.scene_map.up or up_direction(self.stored.rasterizer, self.stored.cameras))

    @cached_property
    def shapes(self) -> Shapes:
        return Shapes(*self.stored.world_voxels, self.groups.voxel_rows(), self.up)

    @cached_property
    def voxel_ids(self) -> torch.Tensor:
        return torch.from_numpy(self.groups.voxel_ids).to(self.stored.device)

    @cached_property
    def finest_ids(self) -> torch.Tensor:
        return torch.from_numpy(self.groups.finest_ids).to(self.stored.device)
