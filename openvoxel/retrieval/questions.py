"""Puts a search result into words and, for a question, into a value."""

from __future__ import annotations

from collections import Counter
from dataclasses import replace

import numpy as np

from openvoxel.errors import QueryError
from openvoxel.relations.contact import gap
from openvoxel.retrieval import room_answers
from openvoxel.retrieval.executor import PlanExecutor
from openvoxel.retrieval.plan import Plan
from openvoxel.retrieval.rooms import with_article
from openvoxel.retrieval.search import SearchResult, Value, find_by_plan
from openvoxel.scenemap.entries import SceneObject

EXTENTS = {"length": (0, "long"), "width": (1, "wide"), "height": (2, "tall")}
NAMED_KINDS = 8  # in one sentence


def with_answer(result: SearchResult, executor: PlanExecutor) -> SearchResult:
    """The result with its value and its sentence filled in."""
    plan = result.plan or Plan()
    if plan.to and any(map(executor.rooms.are_asked_for, (plan, plan.to))):
        raise QueryError(*room_answers.NOT_OF_A_ROOM)
    if plan.to and result.matches:
        return _with_distance(result, plan.to, executor)
    rows = [executor.space.row_of(own.ids[0]) for own in result.matches]
    if executor.rooms.are_asked_for(plan):
        value, sentence = room_answers.about_rooms(plan, result.rooms, executor)
    elif plan.ask in ("room", "storey") and rows:
        entries = [executor.space.objects[row] for row in rows]
        result = replace(result, rooms=room_answers.rooms_holding(entries, executor.rooms))
        value, sentence = room_answers.whereabouts(plan, entries, executor.rooms)
    else:
        value, sentence = _answer(plan, rows, executor)
    return replace(result, value=value, sentence=sentence)


def _answer(plan: Plan, rows: list[int], executor: PlanExecutor) -> tuple[Value, str]:
    entries = [executor.space.objects[row] for row in rows]
    if plan.ask == "count":
        return len(entries), f"There {_listed(entries)}."
    if plan.ask == "exists":
        return bool(entries), f"Yes, there {_listed(entries)}." if entries else "No, there is none."
    if not entries:
        return None, "Nothing matches."
    first = entries[0]
    if plan.ask == "find":
        return None, f"There {_listed(entries)}."
    if plan.ask == "colour":
        colour = executor.attributes.colour(rows[0])
        return colour, f"The {first.category} is {colour}."
    if plan.ask == "where":
        rooms = [f"in {with_article(room)}" for room in room_answers.rooms_holding([first], executor.rooms)]
        places = [_place(first), *rooms, f"at {room_answers.coordinates(first.center)}"]
        return first.center, f"The {first.category} is {', '.join(filter(None, places))}."
    if plan.ask != "elevation":
        return _size(plan, first, executor.space.scale())
    if first.above_floor is None:
        raise QueryError("the map has no floor to measure from.", "Ask for the distance to another thing.")
    metres = max(0.0, first.above_floor * executor.space.scale())
    return round(metres, 3), f"The {first.category} is {metres:.2f} m above the floor."


def _with_distance(result: SearchResult, to: Plan, executor: PlanExecutor) -> SearchResult:
    """Answers a question of distance. The result's matches become the two things that were measured."""
    space, start = executor.space, result.matches[0]
    scale, other = space.scale(), find_by_plan(replace(to, every=True), replace(executor, notes=[]))
    result = replace(result, notes=[*result.notes, *other.notes])
    if not (ends := [match for match in other.matches if match.ids != start.ids]):
        return replace(result, matches=[], sentence=f"Nothing matches {to}.")
    rows = np.array([space.row_of(match.ids[0]) for match in (start, ends[0])])
    metres, (first, second) = (
        scale * gap(*space.layout(rows).shapes),
        (space.objects[row].category for row in rows),
    )
    sentence = f"The gap between the {first} and the {second} is {metres:.2f} m."
    return replace(result, matches=[start, ends[0]], value=round(metres, 3), sentence=sentence)


def _place(entry: SceneObject) -> str:
    return f"part {entry.placement}" if entry.placement.startswith("of ") else entry.placement


def _size(plan: Plan, entry: SceneObject, scale: float) -> tuple[Value, str]:
    sizes = tuple(round(scale * float(own), 3) for own in (entry.upright_box or entry.box).size)
    least = "at least " * entry.partial
    if plan.ask == "size":
        return sizes, f"The {entry.category} is {least}{' x '.join(f'{own:.2f}' for own in sizes)} m."
    axis, word = EXTENTS[plan.ask]
    # The width of what stands higher than it is long, such as a door, is that of its face.
    axis = 0 if plan.ask == "width" and sizes[2] > sizes[0] else axis
    return sizes[axis], f"The {entry.category} is {least}{sizes[axis]:.2f} m {word}."


def _listed(entries: list[SceneObject]) -> str:
    """The words that follow "there" in an answer, such as "are 3: chair (2), stool"."""
    if len(entries) == 1:
        return f"is one: {', '.join(filter(None, [entries[0].category, _place(entries[0])]))}"
    counts = Counter(entry.category for entry in entries).most_common()
    if len(counts) == 1:
        return f'are {len(entries)}, each listed as "{counts[0][0]}"'
    kinds = [name + f" ({count})" * (count > 1) for name, count in counts[:NAMED_KINDS]]
    listed = ", ".join(kinds + ["and others"] * (len(counts) > NAMED_KINDS))
    return f"are {len(entries)}: {listed}" if entries else "are none"
