"""The results of a scene's stages, each loaded when it is first needed and then kept."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import torch

from openvoxel.capture.frames import Frame
from openvoxel.geometry.camera import Camera
from openvoxel.raster.rasterizer import Rasterizer
from openvoxel.scenemap.embeddings import Embeddings
from openvoxel.settings import ModelSettings
from openvoxel.store import results
from openvoxel.store.source import Source, recorded_source
from openvoxel.store.stored_map import StoredMap
from openvoxel.voxels.model import VoxelModel


@dataclass(frozen=True, eq=False)
class Stored(StoredMap):
    """All that the stages left, with the voxels on a device."""

    device: torch.device

    @cached_property
    def frames(self) -> list[Frame]:
        return results.load_frames(self.folder)

    @property
    def cameras(self) -> list[Camera]:
        """The cameras of the frames that the stages saw."""
        return [frame.camera for frame in self.frames if not frame.held_out]

    @cached_property
    def model(self) -> VoxelModel:
        return results.load_model(self.folder, self.device, self._voxels)

    @cached_property
    def source(self) -> Source | None:
        record = self.folder.manifest.source
        return recorded_source(record) if record else None

    @cached_property
    def rasterizer(self) -> Rasterizer:
        return Rasterizer(self.model)

    @cached_property
    def embeddings(self) -> tuple[Embeddings, ModelSettings]:
        embeddings, names = results.load_embeddings(self.folder)
        self.check_map(self.scene_map, self.groups)
        self._check(len(embeddings.image) == len(self.groups.ids), "embeddings", "groups")
        return embeddings, names
