"""A scene's results with the user's corrections applied. Each is loaded when first needed, and kept."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

import numpy as np
import torch

from openvoxel.capture.frames import Frame
from openvoxel.edits.corrected_embeddings import corrected_embeddings
from openvoxel.edits.map_state import MapState
from openvoxel.edits.removal import Remover
from openvoxel.geometry.camera import Camera
from openvoxel.models.registry import ModelRegistry
from openvoxel.raster.rasterizer import Rasterizer
from openvoxel.relations.up import up_direction
from openvoxel.scenemap.embeddings import Embeddings
from openvoxel.scenemap.remainder import Remainder
from openvoxel.settings import ModelSettings
from openvoxel.store.source import Source
from openvoxel.store.stored import Stored
from openvoxel.voxels.model import VoxelModel


@dataclass
class _LatestRemover:
    """The states of one scene share it, so that a further removal does not start anew."""

    remover: Remover | None = None


@dataclass(frozen=True, eq=False)
class SceneState(MapState):
    """The whole scene under one set of corrections: the map, and the voxels and embeddings."""

    stored: Stored
    _removing: _LatestRemover = field(default_factory=_LatestRemover, repr=False)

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

    @cached_property
    def kept(self) -> np.ndarray:
        """[N] whether a voxel is still in the scene: neither of a removed thing nor of its fringe."""
        return self._remover.kept(self._removed) if self._removed else np.ones(self.stored.voxel_count, bool)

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
        remover, found = self._removing.remover, self.groups.found
        if remover is None or remover.groups is not found:
            entries = self.stored.scene_map.objects if self.has("caption") else []
            structure = {entry.id: entry.category for entry in entries if entry.kind == "structure"}
            remover = Remover(
                self.stored.rasterizer, self.stored.world_voxels, found, structure, self.cameras
            )
            self._removing.remover = remover
        return remover

    @cached_property
    def rasterizer(self) -> Rasterizer:
        """Renders the remainder. Voxels keep their rows, and a patch counts as the surface it closes."""
        if self.kept.all():
            return self.stored.rasterizer
        return self.remainder.rasterizer(
            self.stored.model.cleared(torch.from_numpy(~self.kept).to(self.stored.device))
        )

    def embeddings(self, models: ModelRegistry) -> tuple[Embeddings, ModelSettings]:
        """The entries' embeddings in the map's order, with the names of the models that made it."""
        return corrected_embeddings(self.stored, self.groups, self.current, models), self.stored.embeddings[1]

    @cached_property
    def up(self) -> np.ndarray:
        """The up direction of a scene with captions. The earliest maps lack it."""
        return np.array(self.stored.scene_map.up or up_direction(self.stored.rasterizer, self.stored.cameras))

    @cached_property
    def voxel_ids(self) -> torch.Tensor:
        return torch.from_numpy(self.groups.voxel_ids).to(self.stored.device)

    @cached_property
    def finest_ids(self) -> torch.Tensor:
        return torch.from_numpy(self.groups.finest_ids).to(self.stored.device)
