"""The results of a scene's stages, each loaded when it is first needed and then kept."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch

from openvoxel.capture.frames import Frame
from openvoxel.errors import SceneError
from openvoxel.geometry.camera import Camera
from openvoxel.raster.rasterizer import Rasterizer
from openvoxel.scenemap.embeddings import Embeddings
from openvoxel.scenemap.entries import SceneMap
from openvoxel.scenemap.groups import Groups
from openvoxel.scenemap.hierarchy import Hierarchy
from openvoxel.settings import ModelSettings
from openvoxel.store import results
from openvoxel.store.folder import SceneFolder
from openvoxel.store.scene_map import read_scene_map
from openvoxel.store.source import Source, recorded_source
from openvoxel.voxels.model import VoxelModel


@dataclass(frozen=True, eq=False)
class Stored:
    """What the stages left, which no correction changes."""

    folder: SceneFolder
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
        return results.load_model(self.folder, self.device)

    @cached_property
    def source(self) -> Source | None:
        record = self.folder.manifest.source
        return recorded_source(record) if record else None

    @cached_property
    def rasterizer(self) -> Rasterizer:
        return Rasterizer(self.model)

    @cached_property
    def world_voxels(self) -> tuple[np.ndarray, np.ndarray]:
        """The voxels' [N, 3] centres and [N] sizes in the world."""
        return self.model.world_centers(), self.model.world_sizes()

    @cached_property
    def groups(self) -> Groups:
        groups = results.load_groups(self.folder)
        self._check(groups.voxel_ids.shape == (len(self.model),), "groups", "voxels")
        return groups

    @cached_property
    def scene_map(self) -> SceneMap:
        return read_scene_map(self.folder)

    @cached_property
    def embeddings(self) -> tuple[Embeddings, ModelSettings]:
        embeddings, names = results.load_embeddings(self.folder)
        self.check_map(self.scene_map, self.groups)
        self._check(len(embeddings.image) == len(self.groups.ids), "embeddings", "groups")
        return embeddings, names

    def thumbnail(self, id_: int) -> bytes:
        """The picture of an entry of the stored map, as a JPEG."""
        return self.folder.read("caption", self._thumbnail_names[id_])

    @cached_property
    def _thumbnail_names(self) -> dict[int, str]:
        return {entry.id: entry.thumbnail.partition("/")[2] for entry in self.scene_map.objects}

    def check_map(self, scene_map: SceneMap, groups: Hierarchy) -> None:
        tree = [(id_, groups.parent_of.get(id_)) for id_ in groups.ids]
        self._check([(entry.id, entry.parent) for entry in scene_map.objects] == tree, "captions", "groups")

    def _check(self, fits: bool, later: str, earlier: str) -> None:
        if not fits:
            raise SceneError(
                f"the {later} in {self.folder.path} do not fit its {earlier}.",
                "Make the scene again in a new folder.",
            )
