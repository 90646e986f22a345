"""Which room holds a point, and what each room is called. Neither needs the voxels or a model."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cache, cached_property

import numpy as np
from numpy.typing import ArrayLike

from openvoxel.geometry.transform import moved
from openvoxel.scenemap.entries import UNKNOWN_ROOM, Room, SceneMap, SceneObject, whole_rows
from openvoxel.scenemap.vocabulary import Vocabulary
from openvoxel.settings import built_in_prompt

HALLWAY = "hallway"


@dataclass(frozen=True)
class RoomMapOptions:
    """The thresholds for placing things in rooms, and for naming those. A map may have no scale."""

    reach: float = (
        0.5  # of the root of a room's area: how far outside its outline a thing still belongs to it
    )
    in_wall: float = 0.1  # of the smallest such root: how far outside an outline its wall reaches
    least_share: float = 0.02  # of a surface, by which it runs along a room
    under_floor: float = 0.05  # of the storeys' spacing: how far under a floor a point still belongs to it
    # Evidence for a kind of room. A thing's is multiplied by the confidence in its name.
    tells: float = 3.0
    hints: float = 1.0  # shared among the kinds that list the thing
    narrow: float = 1.5  # for a hallway
    narrow_from: float = 3.0  # a room's area, over the square of its widest place
    named_from: float = 1.0  # the evidence that a name needs
    also_from: float = 2.0  # for a further use of an open-plan room, of which named_from must tell


OPTIONS = RoomMapOptions()


@dataclass(frozen=True, eq=False)
class RoomLocator:
    """Finds the rooms of points in the capture's world."""

    rooms: Sequence[Room]
    floor_from_world: np.ndarray  # [4, 4]

    @classmethod
    def of(cls, scene_map: SceneMap) -> RoomLocator | None:
        """The locator for a map's rooms. None if the map has no floor."""
        floor = scene_map.floor_from_world
        return None if floor is None else cls(scene_map.rooms, np.array(floor))

    def room_at(self, point: np.ndarray) -> Room | None:
        """The nearest room on the highest storey under a point. None if no room is within reach."""
        if not self.rooms:
            return None
        outside = self.distances(point[None])[0]
        near = np.flatnonzero(outside <= OPTIONS.reach * self._sides).tolist()
        row = min(near, key=lambda own: (-self.rooms[own].storey, outside[own]), default=None)
        return None if row is None else self.rooms[row]

    def rooms_along(self, points: np.ndarray) -> list[Room]:
        """The rooms in which, or in whose walls, several of a surface's [P, 3] points lie."""
        outside, storeys = self.distances(points), np.array([room.storey for room in self.rooms])
        is_own_storey = storeys == self.storeys_at(points)[:, None]
        shares = (is_own_storey & (outside <= OPTIONS.in_wall * self._sides.min())).mean(axis=0)
        return [room for room, share in zip(self.rooms, shares, strict=True) if share >= OPTIONS.least_share]

    def storeys_at(self, points: np.ndarray) -> np.ndarray:
        """[...] for [..., 3] points, the highest storey with a room whose floor is under them."""
        heights = points @ self.floor_from_world[2, :3] + self.floor_from_world[2, 3]
        storeys, found = np.array([room.storey for room in self.rooms]), np.zeros(heights.shape, int)
        for storey in np.unique(storeys):
            found[heights >= self._bottoms[storeys == storey].min()] = storey
        return found

    def distances(self, points: np.ndarray) -> np.ndarray:
        """[P, R] how far each point is outside each outline: negative inside, infinite under the floor."""
        placed = self.in_floor_frame(points)
        starts, edges, firsts = self._edges
        offsets = placed[:, None, :2] - starts
        along = ((offsets * edges).sum(axis=2) / np.square(edges).sum(axis=1).clip(min=1e-300)).clip(0, 1)
        gaps = np.minimum.reduceat(np.linalg.norm(offsets - along[..., None] * edges, axis=2), firsts, axis=1)
        # The even-odd rule, for a ray along x.
        spans = (offsets[..., 1] < 0) != (offsets[..., 1] < edges[:, 1])
        is_ahead = (edges[:, 0] * offsets[..., 1] > edges[:, 1] * offsets[..., 0]) == (edges[:, 1] > 0)
        is_inside = np.logical_xor.reduceat(spans & is_ahead, firsts, axis=1)
        return np.where(placed[:, 2:] < self._bottoms, np.inf, np.where(is_inside, -gaps, gaps))

    def in_floor_frame(self, points: np.ndarray) -> np.ndarray:
        return moved(points, self.floor_from_world)

    @cached_property
    def _edges(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """[E, 2] the starts and the vectors of all outlines' edges, and [R] each room's first edge."""
        outlines = [np.array(room.outline) for room in self.rooms]
        edges = [np.roll(own, -1, axis=0) - own for own in outlines]
        return np.concatenate(outlines), np.concatenate(edges), np.cumsum([0, *map(len, outlines[:-1])])

    @cached_property
    def _sides(self) -> np.ndarray:
        return np.sqrt([room.area for room in self.rooms])

    @cached_property
    def _bottoms(self) -> np.ndarray:
        """[R] the height from which a point is on each room's storey."""
        storeys, heights = np.transpose([(room.storey, room.floor_height) for room in self.rooms])
        spacing = np.ptp(heights) / max(1, np.ptp(storeys))
        return np.where(storeys > storeys.min(), heights - OPTIONS.under_floor * spacing, -np.inf)


def storey_at(points: ArrayLike, scene_map: SceneMap | None) -> np.ndarray:
    """[...] the storeys of [..., 3] world points: 0 without a map, a floor or rooms."""
    locator = scene_map and RoomLocator.of(scene_map)
    return locator.storeys_at(np.asarray(points)) if locator else np.zeros(np.shape(points)[:-1], int)


@dataclass(frozen=True)
class RoomKind:
    name: str
    synonyms: tuple[str, ...]
    telling: tuple[str, ...]  # terms of the vocabulary
    hinting: tuple[str, ...]


@cache
def room_kinds() -> list[RoomKind]:
    """The kinds of room, from the built-in list."""
    lines = [line for line in built_in_prompt("room_kinds").splitlines() if not line.startswith("#")]
    rows = [
        [tuple(filter(None, map(str.strip, own.split(",")))) for own in line.split("|")] for line in lines
    ]
    return [RoomKind(name, *lists) for [name], *lists in rows]


def with_named_rooms(scene_map: SceneMap) -> SceneMap:
    """The map with each room named by the things that it holds.

    Parts are put in the room of their whole. Structure is put in none, since a floor or a wall runs through
    several. A map without rooms is returned as it is.
    """
    if not (scene_map.rooms and (locator := RoomLocator.of(scene_map))):
        return scene_map
    wholes = [scene_map.objects[row] for row in whole_rows(scene_map.objects)]
    objects = [
        entry.model_copy(update={"room": None if whole.kind == "structure" else whole.room})
        for entry, whole in zip(scene_map.objects, wholes, strict=True)
    ]
    held: dict[int | None, list[SceneObject]] = defaultdict(list)
    for entry in objects:
        held[entry.room] += [entry] * (entry.parent is None)
    rooms = [
        _classified(room, held[room.id], -2 * locator.distances(np.array([room.center]))[0, row])
        for row, room in enumerate(scene_map.rooms)
    ]
    return scene_map.model_copy(update={"objects": objects, "rooms": _with_distinct_names(rooms)})


def _classified(room: Room, things: Iterable[SceneObject], width: float) -> Room:
    """The room with its category. Each term counts once, so that a row of chairs does not outvote a bed."""
    known = sorted((thing.confidence, _terms(thing.category)) for thing in things)

    def seen(listed: Sequence[str]) -> dict[str, float]:
        """The greatest confidence in each of these terms. A thing gives only its nearest one."""
        return {term: sure for sure, terms in known for term in [own for own in terms if own in listed][:1]}

    shared = Counter(term for kind in room_kinds() for term in kind.hinting)
    told = {kind.name: OPTIONS.tells * sum(seen(kind.telling).values()) for kind in room_kinds()}
    evidence = {
        kind.name: told[kind.name]
        + OPTIONS.hints * sum(sure / shared[term] for term, sure in seen(kind.hinting).items())
        for kind in room_kinds()
    }
    evidence[HALLWAY] += OPTIONS.narrow * (room.area >= OPTIONS.narrow_from * width**2)
    best, *others = sorted(evidence, key=lambda name: -evidence[name])
    if evidence[best] < OPTIONS.named_from:
        return room.model_copy(update={"category": UNKNOWN_ROOM, "confidence": 0.0, "also": []})
    also = [
        name for name in others if told[name] >= OPTIONS.named_from and evidence[name] >= OPTIONS.also_from
    ]
    rival = max((evidence[name] for name in others if name not in also), default=0)
    confidence = evidence[best] / (evidence[best] + rival + OPTIONS.named_from)
    return room.model_copy(update={"category": best, "confidence": round(confidence, 3), "also": also})


def _with_distinct_names(rooms: Sequence[Room]) -> list[Room]:
    """Rooms of one category are numbered in the order of their ids. One of no known kind goes by its id."""
    totals, counts, named = Counter(room.category for room in rooms), Counter[str](), []
    for room in sorted(rooms, key=lambda own: own.id):
        counts[room.category] += 1
        number = room.id if room.category == UNKNOWN_ROOM else counts[room.category]
        is_alone = totals[room.category] == 1 and room.category != UNKNOWN_ROOM
        name = "/".join([room.category, *room.also[:1]]) + f" {number}" * (not is_alone)
        named.append(room.model_copy(update={"name": name}))
    return named


def _terms(category: str) -> tuple[str, ...]:
    """The vocabulary's terms for a category, or for its last words where a user or a chat model chose it."""
    words = category.lower().split()
    nouns = (_vocabulary().find(" ".join(words[start:])) for start in range(len(words)))
    return next(((noun.name, *noun.broader) for noun in nouns if noun), ())


@cache
def _vocabulary() -> Vocabulary:
    """The built-in vocabulary, in whose terms the kinds of room are written."""
    return Vocabulary.parse({"vocabulary.txt": built_in_prompt("vocabulary")})
