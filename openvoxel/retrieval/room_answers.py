"""Answers questions about rooms and storeys."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

import cv2
import numpy as np

from openvoxel.errors import QueryError
from openvoxel.retrieval import english
from openvoxel.retrieval.executor import PlanExecutor
from openvoxel.retrieval.plan import Plan
from openvoxel.retrieval.rooms import RoomIndex, listed, with_article
from openvoxel.retrieval.search import Value
from openvoxel.scenemap.entries import Room, SceneObject

UNDIVIDED = "The scene is not divided into rooms or storeys"
NOT_OF_A_ROOM = "the map does not say that of a room.", "Ask for its size, or about a thing in it."


def about_rooms(plan: Plan, rooms: Sequence[Room], executor: PlanExecutor) -> tuple[Value, str]:
    """The value and the sentence for a plan whose target is rooms, of which these fit."""
    if not executor.rooms:
        return (1, f"{UNDIVIDED}, so it counts as one.") if plan.ask == "count" else (None, f"{UNDIVIDED}.")
    if english.STOREYS.fullmatch(plan.target):
        count = len({room.storey for room in rooms})
        return count, "There is one storey." if count == 1 else f"There are {count} storeys."
    names = ", ".join(map(_with_uses, rooms))
    there = f"is one: {names}" if len(rooms) == 1 else f"are {len(rooms)}: {names}" if rooms else "are none"
    if plan.ask == "count":
        return len(rooms), f"There {there}."
    if plan.ask == "exists":
        return bool(rooms), f"Yes, there {there}." if rooms else "No, there is none."
    if not rooms:
        return None, "Nothing matches."
    if plan.ask in ("find", "room"):
        return listed(rooms), f"There {there}."
    room, name = rooms[0], with_article(rooms[0]).capitalize()
    if plan.ask == "storey":
        return room.storey, f"{name} is {on_storey(room)}."
    if plan.ask == "where":
        return room.center, f"{name} is {on_storey(room)}, around {coordinates(room.center)}."
    if plan.ask not in ("size", "length", "width"):
        raise QueryError(*NOT_OF_A_ROOM)
    executor.space.scale()  # with one, the floor's frame is in metres
    outline = np.subtract(room.outline, room.outline[0]).astype(np.float32)
    width, length = sorted(cv2.minAreaRect(outline)[1])
    value = {"size": room.area, "length": length, "width": width}[plan.ask]
    return round(value, 2), f"{name} has {room.area:.1f} square metres, within {length:.1f} x {width:.1f} m."


def rooms_holding(entries: Sequence[SceneObject], index: RoomIndex) -> list[Room]:
    """The entries' rooms, that with the most of them first."""
    by_id = {room.id: room for room in index.rooms}
    return [by_id[id_] for id_, _ in Counter(entry.room for entry in entries).most_common() if id_]


def whereabouts(plan: Plan, entries: Sequence[SceneObject], index: RoomIndex) -> tuple[Value, str]:
    """The value and the sentence for the question of which room, or which storey, these things are in."""
    subject, rooms = f"The {entries[0].category} is", rooms_holding(entries, index)
    if not index:
        return None, f"{UNDIVIDED}. {subject} at {coordinates(entries[0].center)}."
    if not rooms:
        return None, f"{subject} in no one room."
    counts = Counter(entry.room for entry in entries)
    places = [
        f"{counts[room.id]} " * (len(entries) > 1)
        + f"in {with_article(room)}"
        + f" {on_storey(room)}" * (plan.ask == "storey")
        for room in rooms
    ]
    sentence = f"{subject if len(entries) == 1 else 'There are'} {', '.join(places)}."
    return rooms[0].storey if plan.ask == "storey" else listed(rooms), sentence


def on_storey(room: Room) -> str:
    return f"on storey {room.storey}" + " (the lowest)" * (room.storey == 0)


def coordinates(point: Sequence[float]) -> str:
    return f"({', '.join(f'{own:.4g}' for own in point)})"


def _with_uses(room: Room) -> str:
    unsaid = room.also[1:]  # the first is in its name
    return f"{room.name} (also {' and '.join(unsaid)})" if unsaid else room.name
