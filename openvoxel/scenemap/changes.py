"""What an update changed, as it is reported to people and to programs."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from typing import Literal

from pydantic import BaseModel

from openvoxel.geometry.box import Point
from openvoxel.scenemap.entries import SceneMap, SceneObject

World = Literal["auto", "same", "own"]  # in which the poses of an update are given


class Change(BaseModel):
    id: int
    category: str
    center: Point  # where it is now or, if it is gone, where it was
    earlier_center: Point | None = None  # of a thing that has moved
    into: int | None = None  # the id of which a joined thing is now a part

    @classmethod
    def of(cls, entry: SceneObject, earlier_center: Point | None = None) -> Change:
        return cls(
            id=entry.id,
            category=entry.category,
            center=entry.center,
            earlier_center=earlier_center,
            into=entry.parent,
        )


class Changes(BaseModel):
    frames: int = 0  # that were new to the scene
    keyframes: int = 0  # that were segmented
    scene_from_capture: list[list[float]] | None = None  # 4x4, where the capture was registered
    added: list[Change] = []
    moved: list[Change] = []
    gone: list[Change] = []
    grown: list[Change] = []  # much more of these was seen, so they were captioned again
    separated: list[Change] = []  # these were there before, as a piece of another thing or of none
    joined: list[Change] = []  # these turned out to be pieces of another thing

    def between(
        self,
        before: SceneMap,
        after: SceneMap,
        moved: Collection[int],
        grown: Collection[int],
        separated: Collection[int],
        taken_along: Mapping[int, int],
    ) -> Changes:
        """With the things that differ between two maps. Floors, walls and parts are not listed."""
        was, now = ({own.id: own for own in map_.objects if own.kind == "thing"} for map_ in (before, after))
        earlier, entries = before.by_id, after.by_id
        new = [id_ for id_ in now if id_ not in earlier]
        ended = [Change.of(own) for id_, own in was.items() if id_ not in entries]
        joined = [Change.of(entries[id_]) for id_ in was if id_ in entries and entries[id_].parent]
        joined += [
            own.model_copy(update={"into": taken_along[own.id]}) for own in ended if own.id in taken_along
        ]
        lists = {
            "added": [Change.of(now[id_]) for id_ in new if id_ not in separated],
            "separated": [Change.of(now[id_]) for id_ in new if id_ in separated],
            "moved": [
                Change.of(now[id_], own.center) for id_, own in was.items() if id_ in moved and id_ in now
            ],
            "gone": [own for own in ended if own.id not in taken_along],
            "grown": [Change.of(now[id_]) for id_ in was if id_ in grown and id_ in now],
            "joined": joined,
        }
        return self.model_copy(update=lists)
