"""The scene graph: for each object, what it is on, in, above and next to."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np

from openvoxel.relations import contact, layout
from openvoxel.relations.shapes import Shapes
from openvoxel.scenemap.entries import Edge, EdgeKind

TRUE_FROM = 0.5
NEAREST = 24  # objects that each is tested against
MOST_NEIGHBOURS = 4


def scene_graph(
    shapes: Shapes,
    ids: Sequence[int],
    rooms: Mapping[int, int | None] | None = None,
    settled: Mapping[int, list[Edge]] | None = None,
) -> dict[int, list[Edge]]:
    """The edges of each of the whole objects ``ids``. The first edge says best where the object is.

    ``rooms`` holds the room of each thing. A thing is not above or next to one in another room.
    ``settled`` holds the earlier edges of the objects that are as they were. Such an object is measured
    again only if it had, or would have, an edge to one that is not.
    """
    everything = layout.Layout([shapes.of([id_]) for id_ in ids])
    places = np.array([(rooms or {}).get(id_) or 0 for id_ in ids])
    known = settled or {}
    is_new = np.array([id_ not in known for id_ in ids])

    def edges(own: int, id_: int) -> list[Edge]:
        # Among those that touch, the large ones first: a support is large, however many fragments lie around.
        gaps = layout.box_gaps(layout.Layout([everything.shapes[own]]), everything)[0]
        order = np.lexsort((-everything.sizes, gaps))
        rows = order[order != own][:NEAREST]
        if (
            id_ in known
            and all(edge.to in known for edge in known[id_])
            and not _edges(own, rows[is_new[rows]].tolist(), everything, places)
        ):
            return known[id_]
        return [Edge(kind, ids[row]) for kind, row in _edges(own, rows.tolist(), everything, places)]

    return {id_: edges(own, id_) for own, id_ in enumerate(ids)}


def _edges(
    own: int, rows: list[int], everything: layout.Layout, rooms: np.ndarray
) -> list[tuple[EdgeKind, int]]:
    """The edges from one shape to those in ``rows``."""
    shapes = everything.shapes
    alone = layout.Layout([shapes[own]])
    together = (rooms == rooms[own]) | (rooms * rooms[own] == 0)

    def strongest(scores: Sequence[float], count: int = 1) -> list[int]:
        ranked = sorted(zip(scores, rows, strict=True), key=lambda pair: -pair[0])
        return [row for score, row in ranked if score >= TRUE_FROM][:count]

    holders = strongest([contact.inside(shapes[own], shapes[row]) for row in rows])
    bases = strongest([contact.on(shapes[own], shapes[row]) for row in rows])
    over = layout.above(alone, everything)[0] * together
    carried = holders or any(contact.rests_on(shapes[own], shapes[row]) >= TRUE_FROM for row in bases)
    lower = [] if carried else strongest(over[rows].tolist(), NEAREST)
    below = sorted(lower, key=lambda row: -everything.highs[row, 2])[:1]
    # A thing's support or load is not its neighbour.
    others = [
        0.0 if row in holders + bases + below or not together[row] else contact.near(shapes[own], shapes[row])
        for row in rows
    ]
    kinds: dict[EdgeKind, list[int]] = {
        "in": holders,
        "on": [row for row in bases if row not in holders],
        "above": below,
        "next to": strongest(others, MOST_NEIGHBOURS),
    }
    return [(kind, row) for kind, found in kinds.items() for row in found]
