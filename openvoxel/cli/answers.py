"""Prints answers and objects."""

from __future__ import annotations

import json
import math
import sys
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING

from openvoxel.cli.terminal import point, print_table, printable
from openvoxel.cli.wording import COMMAND_LINE
from openvoxel.messages import worded

if TYPE_CHECKING:
    from openvoxel.retrieval.answers import Answer
    from openvoxel.retrieval.search import Check
    from openvoxel.scenemap.entries import SceneMap, SceneObject


def print_json(answer: Answer, view: str | None, *, explain: bool) -> None:
    from openvoxel.export.answer_document import AnswerDocument

    document = AnswerDocument.of(answer, view, explain=explain).model_dump(exclude_unset=True)
    print(json.dumps(document, indent=2))


def print_answer(answer: Answer) -> None:
    others = "; ".join(f"{c.ids[0]} ({c.caption.partition(',')[0]})" for c in answer.candidates)
    if answer.value is not None:
        print(printable(answer.sentence))
        others = ""
        if not answer.ids:
            return
    if not answer.ids:
        nearest = f" Nearest: {others}." if others else ""
        print(printable(f"Nothing matches {answer.query!r}.{nearest}"), file=sys.stderr)
        return
    has_rooms = any(own.room for own in answer.instances)
    rows = [
        (_ids(i.ids), f"{i.confidence:.2f}", point(i.center), *[i.room or ""] * has_rooms, i.caption)
        for i in answer.instances
    ]
    print_table(["ids", "confidence", "center", *["room"] * has_rooms, "caption"], rows)
    if others:
        print(printable(f"Runners-up: {others}."), file=sys.stderr)


def print_explanation(answer: Answer, objects: Mapping[int, SceneObject]) -> None:
    if answer.plan is None:
        print(printable(f"\nThe chat model read the map for: {answer.refined or answer.query}"))
        return

    def named(ids: Sequence[int]) -> str:
        return f"{_ids(ids)} ({objects[ids[0]].category})"

    def told(check: Check) -> str:
        return " ".join(filter(None, [check.relation, " and ".join(map(named, check.anchors))]))

    print(printable(f"\nPlan: {answer.plan}"))
    rows = [
        (
            named(reason.ids),
            *(f"{value:.2f}" for value in (reason.looks, reason.score, reason.belief)),
            "; ".join(f"{told(check)}: {check.truth:.2f}" for check in reason.checks),
        )
        for reason in answer.reasons
    ]
    print_table(["candidate", "similarity", "log odds", "confidence", "conditions"], rows)


def print_objects(scene_map: SceneMap, metres_per_unit: float | None, *, parts: bool) -> None:
    """The things by room and name, then the structure, and then the rooms."""
    objects, scale, unit = scene_map.by_id, metres_per_unit or 1, " (m)" * bool(metres_per_unit)

    rooms = {room.id: room.name for room in scene_map.rooms}

    def length(value: float) -> str:
        return f"{scale * value:.2f}" if metres_per_unit else f"{value:.3g}"

    def rows(entry: SceneObject, depth: int) -> Iterator[tuple[str, ...]]:
        size = entry.upright_box.size if entry.upright_box else entry.box.size
        yield (
            f"{'  ' * depth}{entry.id}",
            f"{entry.confidence:.2f}",
            " x ".join(map(length, size)) + " *" * entry.partial,
            "" if entry.above_floor is None else length(max(0.0, entry.above_floor)),
            *[rooms.get(entry.room or 0, "")] * bool(rooms),
            entry.caption,
        )
        for child in entry.children if parts else ():
            yield from rows(objects[child], depth + 1)

    wholes = [entry for entry in objects.values() if entry.parent is None]
    wholes.sort(key=lambda entry: (entry.kind != "thing", entry.room or math.inf, entry.category.casefold()))
    heads = ["id", "confidence", f"length x width x height{unit}", f"above floor{unit}"]
    table = [row for entry in wholes for row in rows(entry, 0)]
    print_table([*heads, *["room"] * bool(rooms), "caption"], table)
    if rooms:
        print()
        _print_rooms(scene_map, is_metric=bool(metres_per_unit))
    notes = {
        "* Seen only in part, so it may be larger.": any(row[2].endswith("*") for row in table),
        "The capture has no scale, so lengths are in its own units.": not metres_per_unit,
        "The map has no floor to measure heights from.": not scene_map.floor_from_world,
    }
    for note in (*filter(notes.get, notes), *scene_map.notes):
        print(worded(note, COMMAND_LINE), file=sys.stderr)


def _print_rooms(scene_map: SceneMap, *, is_metric: bool) -> None:
    counts = Counter(entry.room for entry in scene_map.objects if entry.kind == "thing")
    rows = [
        (
            own.name,
            f"{own.confidence:.2f}",
            own.storey,
            f"{own.area:.3g}",
            counts[own.id],
            ", ".join(own.also[1:]),
        )
        for own in scene_map.rooms
    ]
    print_table(["room", "confidence", "storey", "area" + " (m2)" * is_metric, "things", "also"], rows)


def _ids(ids: Sequence[int]) -> str:
    return " ".join(map(str, ids))
