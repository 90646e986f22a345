"""The scene map, as ``scene_map.json`` holds it, and the embeddings that are kept beside it."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, model_validator

from openvoxel.geometry.box import Box, Point, UprightBox
from openvoxel.grouping.groups import MAX_IDS
from openvoxel.relations.graph import Edge
from openvoxel.settings import MAX_VOXELS


class SceneObject(BaseModel):
    model_config = ConfigDict(allow_inf_nan=False)

    id: int = Field(ge=1, le=MAX_IDS)
    center: Point  # in the capture's world, as the box is
    caption: str  # category, appearance, function, placement
    category: str
    description: str
    box: Box
    upright_box: UprightBox | None = None
    parent: int | None = None
    children: list[int] = []
    relations: list[Edge] = []
    voxels: int = Field(ge=1, le=MAX_VOXELS)
    views: list[str]  # those that show it best, best first
    thumbnail: str  # relative to the scene folder
    renamed: bool = False  # the user gave it its category


class SceneMap(BaseModel):
    version: Literal[1] = 1
    captioned_by: str | None = None  # the models that wrote the captions
    up: Point | None = None
    objects: list[SceneObject]

    @model_validator(mode="after")
    def _names_only_its_own_entries(self) -> SceneMap:
        entries = self.by_id
        for entry in self.objects:
            if any(edge.to not in entries for edge in entry.relations) or any(
                child not in entries or entries[child].parent != entry.id for child in entry.children
            ):
                raise ValueError(f"the entry {entry.id} names another that does not fit")
        if len(entries) < len(self.objects) or not self.whole_count:
            raise ValueError("an id is used twice, or there is no object")
        if self.up and not abs(np.linalg.norm(self.up) - 1) < 0.01:
            raise ValueError("`up` is no unit vector")
        return self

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

    def __post_init__(self) -> None:
        shapes_fit = (self.pictures.ndim, self.texts.ndim) == (2, 3) and len(self.texts) == len(self.pictures)
        if not (shapes_fit and np.isfinite(self.pictures).all() and np.isfinite(self.texts).all()):
            raise ValueError("the embeddings are not finite, or do not fit each other")
