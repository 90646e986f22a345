"""A scene's map, its groups and the places of its voxels. Unlike the other results, they need no torch."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from openvoxel.errors import SceneError
from openvoxel.geometry.voxel_space import MAX_LEVEL, VoxelSpace
from openvoxel.scenemap.entries import SceneMap
from openvoxel.scenemap.groups import Groups
from openvoxel.scenemap.hierarchy import Hierarchy
from openvoxel.store.folder import SceneFolder
from openvoxel.store.migrations import migrated_groups
from openvoxel.store.scene_map import read_scene_map

Voxels = tuple[dict[str, np.ndarray], VoxelSpace]  # a model's arrays by name, and its space


def load_voxels(folder: SceneFolder) -> Voxels:
    with folder.parsing():
        arrays = folder.read_arrays("build", "voxels.safetensors")
        floats = [array for array in arrays.values() if array.dtype.kind == "f"]
        if not arrays["paths"].size or not all(np.isfinite(array).all() for array in floats):
            raise ValueError("it has no voxels, or numbers that are not finite")
        return arrays, folder.read_json("build", "space.json", VoxelSpace)


def load_groups(folder: SceneFolder) -> Groups:
    with folder.parsing():
        arrays = migrated_groups(folder.read_arrays("group", "groups.safetensors"))
        given = int(arrays.pop("given", np.zeros(1)).item())
        groups = Groups(**arrays, given=given)  # type: ignore[arg-type]
        groups.check()
        return groups


@dataclass(frozen=True, eq=False)
class StoredMap:
    """What the stages left, which no correction changes. Each is loaded when first needed, and kept."""

    folder: SceneFolder

    @cached_property
    def scene_map(self) -> SceneMap:
        return read_scene_map(self.folder)

    # Whichever of the next two is loaded last is checked against the other. A name is found without voxels.
    @cached_property
    def groups(self) -> Groups:
        groups = load_groups(self.folder)
        self._check_groups(groups, vars(self).get("_voxels"))
        return groups

    @cached_property
    def _voxels(self) -> Voxels:
        voxels = load_voxels(self.folder)
        self._check_groups(vars(self).get("groups"), voxels)
        return voxels

    @property
    def voxel_count(self) -> int:
        return self._voxels[0]["paths"].size

    @cached_property
    def world_voxels(self) -> tuple[np.ndarray, np.ndarray]:
        """The voxels' [N, 3] centres and [N] sizes in the world."""
        arrays, space = self._voxels
        with self.folder.parsing():
            paths, levels = arrays["paths"], arrays["levels"]
            is_level = (levels.dtype == np.int8) & (levels >= 1) & (levels <= MAX_LEVEL)
            if not (is_level.all() and paths.shape == levels.shape == (paths.size,)):
                raise ValueError(f"each voxel needs a path, and a level from 1 to {MAX_LEVEL}")
            return space.world_centers(paths, levels), space.world_sizes(levels)

    def thumbnail(self, id_: int) -> bytes:
        """The picture of an entry of the stored map, as a JPEG."""
        return self.folder.read("caption", self._thumbnail_names[id_])

    @cached_property
    def _thumbnail_names(self) -> dict[int, str]:
        return {entry.id: entry.thumbnail.partition("/")[2] for entry in self.scene_map.objects}

    def check_map(self, scene_map: SceneMap, groups: Hierarchy) -> None:
        tree = [(id_, groups.parent_of.get(id_)) for id_ in groups.ids]
        self._check([(entry.id, entry.parent) for entry in scene_map.objects] == tree, "captions", "groups")

    def _check_groups(self, groups: Groups | None, voxels: Voxels | None) -> None:
        if groups and voxels:
            self._check(groups.voxel_ids.shape == voxels[0]["paths"].shape, "groups", "voxels")

    def _check(self, fits: bool, later: str, earlier: str) -> None:
        if not fits:
            raise SceneError(
                f"the {later} in {self.folder.path} do not fit its {earlier}.",
                "Make the scene again in a new folder.",
            )
