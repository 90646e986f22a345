"""The rooms that a query's words mean."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cache

from openvoxel.retrieval import english
from openvoxel.retrieval.plan import Plan
from openvoxel.scenemap.entries import UNKNOWN_ROOM, Room, SceneMap
from openvoxel.scenemap.rooms import RoomLocator, room_kinds


@dataclass(frozen=True, eq=False)
class RoomIndex:
    """A scene's rooms by their kinds, numbers and storeys. It is false for a scene without rooms."""

    locator: RoomLocator | None = None
    labels: set[str] = field(default_factory=set)  # that the user gave to things, which go first

    @classmethod
    def of(cls, scene_map: SceneMap) -> RoomIndex:
        labels = {english.plain(entry.category) for entry in scene_map.objects if entry.renamed}
        return cls(RoomLocator.of(scene_map), labels)

    def __bool__(self) -> bool:
        return bool(self.rooms)

    @property
    def rooms(self) -> list[Room]:
        return [*self.locator.rooms] if self.locator else []

    def named(self, *phrases: str) -> list[Room] | None:
        """The rooms that any of the phrases means, which may be none. None if one is about something else."""
        ids = set[int]()
        for words in (own for phrase in phrases for own in english.ROOM_LIST.split(phrase)):
            if (rooms := self._named(english.plain(words))) is None:
                return None
            ids.update(room.id for room in rooms)
        return [room for room in self.rooms if room.id in ids]

    def of_plan(self, plan: Plan) -> list[Room] | None:
        """The same for a plan's target and its alternatives."""
        return self.named(*(own.target for own in (plan, *plan.alternatives)))

    def are_asked_for(self, plan: Plan) -> bool:
        """Whether the answer is about rooms or storeys, and not about things."""
        if plan.ask == "count" and english.STOREYS.fullmatch(plan.target):
            return bool(self) or plan.target.lower() != "floors"
        return self.of_plan(plan) is not None if self else english.plain(plan.target) == "rooms"

    def leading(self, phrase: str) -> list[Room]:
        """The rooms that a phrase's first words mean, as in "bathroom sink"."""
        words = phrase.split()
        starts = (self.named(" ".join(words[:count])) for count in range(min(3, len(words) - 1), 0, -1))
        return next(filter(None, starts), [])

    def storey(self, words: str) -> range | None:
        """The numbers of the storeys that plain words mean. None if they are about something else."""
        if not (found := english.STOREY.fullmatch(words)):
            return None
        top = max((room.storey for room in self.rooms), default=0)
        if found["upper"]:
            return range(1, top + 1)
        number = top if found["top"] else int(found["number"] or 0)
        if found["rank"]:
            # Whoever names one more than there is counts the ground floor as the first.
            number = top if english.rank(found) == top + 1 else english.rank(found)
        return range(number, number + 1)

    def _named(self, words: str) -> list[Room] | None:
        if words in self.labels:
            return None
        if called := [room for room in self.rooms if "/" in room.name and english.plain(room.name) == words]:
            return called
        if (storeys := self.storey(words)) is not None:
            return [room for room in self.rooms if room.storey in storeys]
        if not (found := english.NUMBERED.fullmatch(words)):
            return None
        forms = found["noun"], *english.singulars(found["noun"])
        if not (kind := next(filter(None, map(_kinds().get, forms)), None)):
            return None
        if not (found["rank"] or found["number"]):
            return [room for room in self.rooms if kind in (UNKNOWN_ROOM, room.category, *room.also)]
        number = int(found["number"] or english.rank(found))
        if kind == UNKNOWN_ROOM:
            return [room for room in self.rooms if room.id == number]
        alike = sorted((room for room in self.rooms if room.category == kind), key=lambda room: room.id)
        return [room for place, room in enumerate(alike, 1) if place == number]


def with_article(room: Room) -> str:
    """Such as "the kitchen", or "bedroom 2"."""
    return "the " * (not room.name[-1:].isdigit()) + room.name


def listed(rooms: Iterable[Room]) -> str:
    return ", ".join(room.name for room in rooms)


@cache
def _kinds() -> dict[str, str]:
    """Each kind of room, by its name and by its synonyms."""
    named = {word: kind.name for kind in room_kinds() for word in (kind.name, *kind.synonyms)}
    return named | {UNKNOWN_ROOM: UNKNOWN_ROOM}
