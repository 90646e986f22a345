"""The scene map, as ``scene_map.json`` holds it, and the embeddings that are kept beside it."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

import numpy as np
from pydantic import BaseModel

from openvoxel.geometry.box import Box, Point, UprightBox
from openvoxel.relations.graph import Edge


class SceneObject(BaseModel):
    id: int
    center: Point  # in the capture's world, as the box is
    caption: str  # category, appearance, function, placement
    category: str
    description: str
    box: Box
    upright_box: UprightBox | None = None
    parent: int | None = None
    children: list[int] = []
    relations: list[Edge] = []
    voxels: int
    views: list[str]  # those that show it best, best first
    thumbnail: str  # relative to the scene folder
    renamed: bool = False  # the user gave it its category


class SceneMap(BaseModel):
    version: Literal[1] = 1
    captioned_by: str | None = None  # the models that wrote the captions
    up: Point | None = None
    objects: list[SceneObject]

    @property
    def by_id(self) -> dict[int, SceneObject]:
        return {entry.id: entry for entry in self.objects}

    @property
    def whole_count(self) -> int:
        return sum(entry.parent is None for entry in self.objects)


@dataclass(frozen=True, eq=False)
class Evidence:
    """Unit vectors, with a row for each object of the map, in its order."""

    pictures: np.ndarray  # [O, D] in the image embedder's space
    texts: np.ndarray  # [O, 3, E] of the description, the category and the caption
