"""Puts together the scene map: each id's words, with its place in the world and among the others."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np

from openvoxel.captioning.scene_map import SceneMap, SceneObject
from openvoxel.captioning.wording import UNRECOGNISED, Wording
from openvoxel.geometry.box import Box, as_point
from openvoxel.grouping.hierarchy import Hierarchy
from openvoxel.relations.graph import Edge, scene_graph
from openvoxel.relations.shapes import Shapes
from openvoxel.voxels.model import VoxelModel

# A box leaves out this share of a group's voxels on each side, which are mostly strays.
STRAY_SHARE = 0.005


class Entries:
    def __init__(self, model: VoxelModel, groups: Hierarchy, up: np.ndarray) -> None:
        self._groups, self._up, self._rows = groups, up, groups.voxel_rows()
        centers, sizes = model.world_centers(), model.world_sizes()
        self._shapes = Shapes(centers, sizes, self._rows, up)
        self._extents = {id_: _extent(centers[rows], sizes[rows]) for id_, rows in self._rows.items()}

    @property
    def centers(self) -> np.ndarray:
        return np.array([center for center, _ in self._extents.values()])

    def scene_map(
        self, wordings: Mapping[int, Wording], views: Mapping[int, Sequence[str]], *, add_placement: bool
    ) -> SceneMap:
        parent_of = self._groups.parent_of
        graph = scene_graph(self._shapes, self._groups.wholes)
        graph |= {part: [Edge("part of", parent)] for part, parent in parent_of.items()}
        names = {id_: wordings[self._groups.whole_of(id_)].category for id_ in graph}
        objects = [
            SceneObject(
                id=id_,
                center=as_point(center),
                caption=wordings[id_].caption + (placement(graph[id_], names) if add_placement else ""),
                category=wordings[id_].category,
                description=wordings[id_].description,
                box=box,
                upright_box=self._shapes.upright_box(id_),
                parent=parent_of.get(id_),
                children=self._groups.children[id_],
                relations=graph[id_],
                voxels=len(self._rows[id_]),
                views=list(views[id_]),
                thumbnail=thumbnail_name(id_),
            )
            for id_, (center, box) in self._extents.items()
        ]
        return SceneMap(up=as_point(self._up), objects=objects)


def placement(edges: Sequence[Edge], names: Mapping[int, str]) -> str:
    """A caption's last part. ``names`` holds, for each id, the category of its whole object."""
    for edge in edges:
        if names[edge.to] != UNRECOGNISED:
            return f", {'of' if edge.kind == 'part of' else edge.kind} the {names[edge.to]}"
    return ""


def thumbnail_name(id_: int) -> str:
    return f"thumbnails/{id_}.jpg"


def _extent(centers: np.ndarray, sizes: np.ndarray) -> tuple[np.ndarray, Box]:
    low = np.quantile(centers - sizes[:, None] / 2, STRAY_SHARE, axis=0)
    high = np.quantile(centers + sizes[:, None] / 2, 1 - STRAY_SHARE, axis=0)
    return np.average(centers.clip(low, high), axis=0, weights=sizes**2), Box(as_point(low), as_point(high))
