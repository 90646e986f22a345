"""A generated room that is recorded twice, with things added, moved and taken away in between."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from openvoxel.synthetic import furniture
from openvoxel.synthetic.room import ATTEMPTS, Room, fits, footprint
from openvoxel.synthetic.things import Thing

MIN_MOVE = 0.8  # metres


@dataclass(frozen=True)
class ChangingRoom:
    """Two recordings in one world. Their cameras differ, and so do the names of their frames."""

    before: Room
    after: Room
    added: list[Thing]
    moved: list[tuple[Thing, Thing]]  # as it stood before, and as it stands after
    gone: list[Thing]

    @classmethod
    def generate(
        cls,
        seed: int = 0,
        *,
        views: int = 36,
        width: int = 480,
        added: int = 1,
        moved: int = 1,
        gone: int = 1,
    ) -> ChangingRoom:
        """The counts are upper limits, since a room may have no free floor. All at 0 change nothing."""
        walks = Room.generate(seed, views=2 * views, width=width)
        cameras, random = [*walks.cameras.items()], np.random.default_rng([seed, 1])
        before = replace(walks, cameras=dict(cameras[::2]))
        movable = [thing for thing in walks.things if thing.name not in ("floor", "wall", "table")]
        chosen = [movable[row] for row in random.permutation(len(movable))]
        taken = [*movable, *(thing for thing in walks.things if thing.name == "table")]

        def elsewhere(thing: Thing) -> Thing | None:
            """The thing on free floor, where nothing stands or has stood."""
            middle = np.mean(footprint(thing), axis=0)
            for place in random.uniform(-walks.half_sides, walks.half_sides, (ATTEMPTS, 2)):
                placed = thing.placed(np.append(place - middle, 0), 0)
                if np.linalg.norm(place - middle) > MIN_MOVE and fits(placed, taken, walks.half_sides):
                    taken.append(placed)
                    return placed
            return None

        leaving, moves = chosen[:gone], list[tuple[Thing, Thing]]()
        for thing in chosen[gone:]:
            if len(moves) < moved and (placed := elsewhere(thing)):
                moves.append((thing, placed))
        makers = (furniture.lamp, furniture.chair)
        new = [*filter(None, (elsewhere(makers[index % 2](random)) for index in range(added)))]
        away = [*leaving, *(old for old, _ in moves)]
        staying = [thing for thing in walks.things if not any(thing is other for other in away)]
        things = [*staying, *(placed for _, placed in moves), *new]
        return cls(before, replace(walks, things=things, cameras=dict(cameras[1::2])), new, moves, leaving)
