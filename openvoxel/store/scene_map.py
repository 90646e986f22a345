"""Reads the scene map that captioning stored. Unlike the other results, that needs no torch."""

from __future__ import annotations

from pydantic import TypeAdapter

from openvoxel.scenemap.entries import SceneMap
from openvoxel.store.folder import SCENE_MAP, SceneFolder
from openvoxel.store.migrations import StoredSceneMap


def read_scene_map(folder: SceneFolder) -> SceneMap:
    """The scene map without the user's corrections."""
    with folder.parsing():
        return TypeAdapter(StoredSceneMap).validate_json(folder.read("caption", SCENE_MAP))
