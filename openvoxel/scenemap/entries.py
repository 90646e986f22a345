"""The scene map, as ``scene_map.json`` holds it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, model_validator

from openvoxel.geometry.box import Box, Point, UprightBox
from openvoxel.messages import Message
from openvoxel.scenemap.groups import MAX_IDS
from openvoxel.settings import MAX_VOXELS

Kind = Literal["thing", "structure", "part"]
EdgeKind = Literal["on", "in", "above", "next to", "part of"]
UNKNOWN_ROOM = "room"
MIN_ANCHOR_CONFIDENCE = 0.2  # the confidence from which a name is used to say where another thing is
PROVISIONAL = Message(
    "The captions are not finished: objects have only their names and colours, and parts have no names. "
    "If no run is at work on them, {command:run} goes on."
)
_Row = tuple[float, float, float, float]


@dataclass(frozen=True)
class Edge:
    kind: EdgeKind
    to: int


@dataclass(frozen=True)
class Caption:
    """The paper's canonical form, and the free text beside it. A field without content is empty."""

    category: str
    appearance: str = ""
    function: str = ""
    placement: str = ""
    description: str = ""
    confidence: float = 0.0  # that the category is right
    canonical: bool = True  # otherwise the description stands for it

    def __str__(self) -> str:
        fields = (self.category, self.appearance, self.function, self.placement)
        return ", ".join(filter(None, fields)) if self.canonical else self.description


class Storey(BaseModel):
    model_config = ConfigDict(allow_inf_nan=False)

    number: int = Field(ge=0)  # from the lowest upwards
    floor_height: float  # in the floor's frame


class Room(BaseModel):
    """A room. Its lengths are those of the floor's frame: metres, where the scale is known."""

    model_config = ConfigDict(allow_inf_nan=False)

    id: int = Field(ge=1)
    name: str  # no other room has it: "kitchen", "bedroom 2", "kitchen/living room"
    category: str  # "kitchen", "bedroom"; "room" where its things do not tell
    confidence: float = Field(ge=0, le=1)  # that the category is right
    also: list[str] = []  # the further categories of an open-plan room
    storey: int = Field(ge=0)
    floor_height: float
    area: float = Field(gt=0)
    center: Point  # in the capture's world: the point of its floor that is farthest from its outline
    outline: list[tuple[float, float]] = Field(min_length=3)  # anticlockwise x and y in the floor's frame


class SceneObject(BaseModel):
    model_config = ConfigDict(allow_inf_nan=False)

    id: int = Field(ge=1, le=MAX_IDS)
    kind: Kind
    center: Point  # in the capture's world, as the box is
    caption: str  # the next four, with commas
    category: str
    appearance: str = ""
    function: str = ""
    placement: str = ""
    confidence: float = Field(ge=0, le=1)  # that the category is right
    description: str
    box: Box
    upright_box: UprightBox | None = None
    above_floor: float | None = None  # of its lowest point over its own storey's floor, in the world's units
    room: int | None = None  # the id of its room, where the scene has several
    partial: bool = False  # it runs on beyond what was seen
    parent: int | None = None
    children: list[int] = []
    relations: list[Edge] = []
    voxels: int = Field(ge=1, le=MAX_VOXELS)
    views: list[str]  # those that show it best, best first
    thumbnail: str  # relative to the scene folder
    renamed: bool = False  # the user gave it its category


class SceneMap(BaseModel):
    model_config = ConfigDict(allow_inf_nan=False)

    version: Literal[2] = 2
    captioned_by: str | None = None  # the models that wrote the captions
    provisional: bool = False  # objects have only their names and colours so far, and parts no names
    up: Point | None = None
    # z is up from the floor, in metres where the scale is known.
    floor_from_world: tuple[_Row, _Row, _Row, _Row] | None = None
    # Both are empty unless the scene has several rooms.
    storeys: list[Storey] = []
    rooms: list[Room] = []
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

    @model_validator(mode="after")
    def _names_only_its_own_rooms(self) -> SceneMap:
        rooms = self.rooms_by_id
        if len(rooms) < len(self.rooms) or {entry.room for entry in self.objects} - {None, *rooms}:
            raise ValueError("a room's id is used twice, or an entry names a room that the map lacks")
        if {room.storey for room in self.rooms} - {storey.number for storey in self.storeys}:
            raise ValueError("a room names a storey that the map lacks")
        if self.rooms and self.floor_from_world is None:
            raise ValueError("there are rooms, but there is no floor")
        return self

    @property
    def notes(self) -> list[str]:
        """What the user of this map should know."""
        return [PROVISIONAL] * self.provisional

    @property
    def rooms_by_id(self) -> dict[int, Room]:
        return {room.id: room for room in self.rooms}

    @property
    def by_id(self) -> dict[int, SceneObject]:
        return {entry.id: entry for entry in self.objects}

    @property
    def whole_count(self) -> int:
        return sum(entry.parent is None for entry in self.objects)

    def room_of(self, entry: SceneObject) -> Room | None:
        return next((room for room in self.rooms if room.id == entry.room), None)

    def outline_in_world(self, room: Room) -> np.ndarray:
        """[C, 3] the corners of a room's floor."""
        corners = np.array([(*corner, room.floor_height, 1) for corner in room.outline])
        return np.linalg.solve(np.array(self.floor_from_world), corners.T).T[:, :3]

    def scaled(self, factor: float) -> SceneMap:
        """The map with the lengths of its floor's frame multiplied, as when the scene is given a scale."""
        if self.floor_from_world is None:
            return self
        floor = np.array(self.floor_from_world) * [[factor], [factor], [factor], [1]]
        rooms = [
            room.model_copy(
                update={
                    "floor_height": factor * room.floor_height,
                    "area": factor**2 * room.area,
                    "outline": [(factor * x, factor * y) for x, y in room.outline],
                }
            )
            for room in self.rooms
        ]
        frame = tuple(map(tuple, floor.tolist()))
        return self.model_copy(
            update={"floor_from_world": frame, "rooms": rooms, "storeys": storeys_of(rooms)}
        )


def storeys_of(rooms: Sequence[Room]) -> list[Storey]:
    """The rooms' storeys, lowest first. Each has the height of its largest room."""
    largest = {room.storey: room for room in sorted(rooms, key=lambda own: (own.storey, own.area))}
    return [Storey(number=number, floor_height=room.floor_height) for number, room in largest.items()]


def placement(edges: Sequence[Edge], names: Mapping[int, str]) -> str:
    """A caption's last field. ``names`` holds, for each id that has one, its whole object's category."""
    for edge in edges:
        if edge.to in names:
            return f"{'of' if edge.kind == 'part of' else edge.kind} the {names[edge.to]}"
    return ""


def whole_rows(objects: Sequence[SceneObject]) -> np.ndarray:
    """[O] for each entry, the row of the whole object that it is, or that it is a part of."""
    rows = {entry.id: row for row, entry in enumerate(objects)}

    def whole(entry: SceneObject) -> int:
        return rows[entry.id] if entry.parent is None else whole(objects[rows[entry.parent]])

    return np.array([*map(whole, objects)], int)
