"""A scene map in the page's terms: the list by room and name, each entry's card, and queries to try."""

from __future__ import annotations

from collections import Counter, defaultdict
from dataclasses import dataclass

import numpy as np

from openvoxel.export.palette import as_hex, id_colours
from openvoxel.scenemap.entries import EdgeKind, SceneMap, SceneObject

STRUCTURE = "Floors, walls and ceilings"
ELSEWHERE = "Elsewhere"
THINGS = "Things"
SURE = 0.5  # the confidence of a name that a suggested query prefers


@dataclass(frozen=True)
class Section:
    """A room of the list, with the ids of each name in alphabetical order."""

    title: str
    names: list[tuple[str, list[int]]]


@dataclass(frozen=True)
class Card:
    id: int
    name: str
    caption: str
    colour: str  # as in CSS
    facts: list[tuple[str, str]]  # each with its heading
    links: list[tuple[str, list[int]]]  # the entries that it is on, in, next to and so on
    parts: list[int]
    views: list[str]  # the photos that show it best
    voxels: int


def sections(scene_map: SceneMap) -> list[Section]:
    """The whole objects: the things of each room, and then the structure."""
    rooms = {room.id: room.name for room in scene_map.rooms}
    other = ELSEWHERE if rooms else THINGS
    listed: dict[str, dict[str, list[int]]] = {
        title: defaultdict(list) for title in (*rooms.values(), other, STRUCTURE)
    }
    for entry in sorted(scene_map.objects, key=lambda entry: entry.category.casefold()):
        if entry.parent is None:
            title = STRUCTURE if entry.kind == "structure" else rooms.get(entry.room or 0, other)
            listed[title][entry.category].append(entry.id)
    return [Section(title, [*names.items()]) for title, names in listed.items() if names]


def cards(scene_map: SceneMap, metres_per_unit: float | None) -> list[Card]:
    colours, rooms = id_colours(np.array([entry.id for entry in scene_map.objects])), scene_map.rooms_by_id
    made = []
    for entry, colour in zip(scene_map.objects, colours, strict=True):
        facts = _measures(entry, metres_per_unit)
        facts += [("Room", rooms[entry.room].name)] if entry.room else []
        confidence = "named by you" if entry.renamed else f"{entry.confidence:.0%} in the name"
        facts.append(("Confidence", confidence))
        facts.append(("Centre", ", ".join(f"{value:.2f}" for value in entry.center)))
        links: dict[EdgeKind, list[int]] = defaultdict(list)
        for edge in entry.relations:
            links[edge.kind].append(edge.to)
        named_links = [(kind.capitalize(), ids) for kind, ids in links.items()]
        made.append(
            Card(
                entry.id,
                entry.category,
                entry.caption,
                as_hex(colour),
                facts,
                named_links,
                entry.children,
                entry.views,
                entry.voxels,
            )
        )
    return made


def suggestions(scene_map: SceneMap, *, has_scale: bool) -> list[str]:
    """A few queries of different kinds, about the things whose names are surest."""
    things = sorted(
        (own for own in scene_map.objects if own.kind == "thing"), key=lambda own: -own.confidence
    )
    counts = Counter(entry.category for entry in things)
    sure = {entry.id: entry for entry in [own for own in things if own.confidence >= SURE] or things}
    single = [entry for entry in sure.values() if counts[entry.category] == 1]
    queries = [f"the {entry.category}" for entry in single[:1]]
    commonest = Counter(entry.category for entry in sure.values()).most_common(1)
    queries += [f"every {name}" for name, count in commonest if count > 1]
    carried = defaultdict[str, list[str]](list)
    for entry in sure.values():
        for below in (sure[edge.to] for edge in entry.relations if edge.kind == "on" and edge.to in sure):
            carried[below.category] += [entry.category] * (entry.category != below.category)
    if support := max(carried, key=lambda name: len(carried[name]), default=None):
        queries += [f"the {name} on the {support}" for name in carried[support][:2][-1:]]
        queries.append(f"what is on the {support}?")
    if named := [room for room in scene_map.rooms if room.name == room.category]:
        queries.append(f"what is in the {min(named, key=lambda room: room.area).name}?")
    if has_scale and single:
        queries.append(f"how tall is the {max(single, key=lambda entry: entry.voxels).category}?")
    return queries


def _measures(entry: SceneObject, metres_per_unit: float | None) -> list[tuple[str, str]]:
    def worded(length: float) -> str:
        if not metres_per_unit:
            return f"{length:.3g} units"
        metres = length * metres_per_unit
        return f"{metres:.2f} m" if metres >= 0.995 else f"{100 * metres:.2g} cm"

    sides = ("Length", "Width", "Height") if entry.upright_box else ("Along x", "Along y", "Along z")
    least = "at least " * entry.partial
    sizes = (entry.upright_box or entry.box).size
    facts = [(side, least + worded(size)) for side, size in zip(sides, sizes, strict=True)]
    return (
        facts
        if entry.above_floor is None
        else [*facts, ("Above the floor", worded(max(0.0, entry.above_floor)))]
    )
