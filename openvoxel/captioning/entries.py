"""Assembles the scene map: each id's caption, with its geometry and its relations."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from openvoxel.geometry.box import as_point
from openvoxel.relations.graph import scene_graph
from openvoxel.relations.measures import measures
from openvoxel.relations.rooms import find_rooms
from openvoxel.relations.shapes import Shapes
from openvoxel.scenemap.entries import (
    MIN_ANCHOR_CONFIDENCE,
    Caption,
    Edge,
    Kind,
    Room,
    SceneMap,
    SceneObject,
    placement,
    storeys_of,
    whole_rows,
)
from openvoxel.scenemap.hierarchy import Hierarchy
from openvoxel.scenemap.rooms import RoomLocator, with_named_rooms
from openvoxel.voxels.model import VoxelModel


class SceneMapBuilder:
    """Measures the groups' boxes, rooms and relations, and joins them with their captions into a scene map.

    The map has the ``earlier_rooms``, in the same floor's frame, unless :meth:`find_rooms` is called.
    """

    def __init__(
        self,
        model: VoxelModel,
        groups: Hierarchy,
        up: np.ndarray,
        floor_from_world: np.ndarray | None,
        earlier_rooms: Sequence[Room] = (),
    ) -> None:
        self._model, self._groups, self._up, self._rows = model, groups, up, groups.voxel_rows()
        self._floor, self._rooms = floor_from_world, list(earlier_rooms)
        self._centers, self._sizes = model.world_centers(), model.world_sizes()
        self._shapes = Shapes(self._centers, self._sizes, self._rows, up)

    def find_rooms(
        self, walls: Sequence[int], camera_positions: np.ndarray, metres_per_unit: float | None
    ) -> None:
        """Divides the scene into rooms. One that was among the earlier rooms keeps its id.

        Args:
            walls: the ids of the walls.
            camera_positions: [F, 3] in the world.
            metres_per_unit: the scale. A scene with neither that nor a floor has no rooms.
        """
        frame = self._floor
        if frame is None:
            if not metres_per_unit:
                return
            # Grouping may settle on no floor where there are several.
            frame = np.eye(4)
            frame[:3, :3] = metres_per_unit * self._shapes.upright_from_world
        on_wall = self._groups.voxels_of(walls)
        self._rooms = find_rooms(
            self._model, self._centers, on_wall, camera_positions, frame, metres_per_unit, self._rooms
        )
        if self._rooms and self._floor is None:
            lowest = storeys_of(self._rooms)[0].floor_height
            frame[2, 3], self._floor = -lowest, frame
            self._rooms = [
                room.model_copy(update={"floor_height": room.floor_height - lowest}) for room in self._rooms
            ]

    def scene_map(
        self,
        captions: Mapping[int, Caption],
        kinds: Mapping[int, Kind],
        views: Mapping[int, Sequence[str]],
        partial: Collection[int],
        *,
        add_placement: bool,
    ) -> SceneMap:
        parent_of = self._groups.parent_of
        locator = None if self._floor is None else RoomLocator(self._rooms, self._floor)
        measured = {
            id_: measures(id_, self._shapes, self._centers[rows], self._sizes[rows], locator)
            for id_, rows in self._rows.items()
        }
        rooms = {id_: own["room"] for id_, own in measured.items() if kinds[id_] != "structure"}
        graph = scene_graph(self._shapes, self._groups.wholes, rooms=rooms)
        graph |= {part: [Edge("part of", parent)] for part, parent in parent_of.items()}
        objects = [
            SceneObject(
                id=id_,
                kind=kinds[id_],
                partial=id_ in partial,
                parent=parent_of.get(id_),
                children=self._groups.children[id_],
                relations=graph[id_],
                views=list(views[id_]),
                thumbnail=thumbnail_name(id_),
                **measured[id_] | _words(captions[id_]),
            )
            for id_ in measured
        ]
        floor = None if self._floor is None else self._floor.tolist()
        unnamed = SceneMap(
            up=as_point(self._up),
            floor_from_world=floor,
            storeys=storeys_of(self._rooms),
            rooms=self._rooms,
            objects=objects,
        )
        return with_words(unnamed, captions, add_placement=add_placement)


def with_words(scene_map: SceneMap, captions: Mapping[int, Caption], *, add_placement: bool) -> SceneMap:
    """The map with these captions, and with the placements and the rooms' names that follow from them."""
    entries = scene_map.objects
    wholes = {
        own.id: captions[entries[row].id] for own, row in zip(entries, whole_rows(entries), strict=True)
    }
    names = {
        id_: own.category for id_, own in wholes.items() if round(own.confidence, 3) >= MIN_ANCHOR_CONFIDENCE
    }

    def worded(entry: SceneObject) -> SceneObject:
        own = captions[entry.id]
        if add_placement and entry.kind != "structure":
            own = replace(own, placement=placement(entry.relations, names))
        return entry.model_copy(update=_words(own))

    return with_named_rooms(scene_map.model_copy(update={"objects": [*map(worded, entries)]}))


def _words(caption: Caption) -> dict[str, Any]:
    fields = {name: value for name, value in vars(caption).items() if name != "canonical"}
    return fields | {"caption": str(caption), "confidence": float(round(caption.confidence, 3))}


def thumbnail_name(id_: int) -> str:
    return f"thumbnails/{id_}.jpg"
