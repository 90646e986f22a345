"""Prints answers and objects."""

from __future__ import annotations

import json
import sys
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict
from typing import TYPE_CHECKING

from openvoxel.cli.terminal import point, print_table, printable

if TYPE_CHECKING:
    from openvoxel.captioning.scene_map import SceneObject
    from openvoxel.retrieval.finding import Check
    from openvoxel.scene.answers import Answer


def print_json(answer: Answer, view: str | None, *, explain: bool) -> None:
    document = {
        "query": answer.query,
        "refined": answer.refined,
        "view": view,
        "ids": answer.ids,
        "instances": [asdict(instance) for instance in answer.instances],
        "candidates": [asdict(instance) for instance in answer.candidates],
        "mask_pixels": None if answer.mask is None else int(answer.mask.sum()),
        "notes": answer.notes,
    }
    why = {"plan": answer.plan and asdict(answer.plan), "reasons": [*map(asdict, answer.reasons)]}
    print(json.dumps(document | why if explain else document, indent=2))


def print_answer(answer: Answer) -> None:
    others = "; ".join(f"{c.ids[0]} ({c.caption.partition(',')[0]})" for c in answer.candidates)
    if not answer.ids:
        nearest = f" Nearest: {others}." if others else ""
        print(printable(f"Nothing matches {answer.query!r}.{nearest}"), file=sys.stderr)
        return
    rows = [(_ids(i.ids), f"{i.score:.2f}", point(i.center), i.caption) for i in answer.instances]
    print_table(["ids", "score", "center", "caption"], rows)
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
            *(f"{value:.3f}" for value in (reason.looks, reason.score - reason.looks, reason.belief)),
            "; ".join(f"{told(check)}: {check.truth:.2f}" for check in reason.checks),
        )
        for reason in answer.reasons
    ]
    print_table(["candidate", "looks", "caption", "belief", "relations"], rows)


def print_objects(objects: Mapping[int, SceneObject], *, parts: bool) -> None:
    def rows(entry: SceneObject, depth: int) -> Iterator[tuple[str, ...]]:
        yield f"{'  ' * depth}{entry.id}", point(entry.center), point(entry.box.size, " x "), entry.caption
        for child in entry.children if parts else ():
            yield from rows(objects[child], depth + 1)

    wholes = [entry for entry in objects.values() if entry.parent is None]
    print_table(["id", "center", "size", "caption"], [row for entry in wholes for row in rows(entry, 0)])


def _ids(ids: Sequence[int]) -> str:
    return " ".join(map(str, ids))
