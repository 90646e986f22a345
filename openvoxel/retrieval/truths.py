"""What each kind of relation comes to, on the shapes of some candidates and their anchors."""

from __future__ import annotations

from collections.abc import Callable
from itertools import product

import numpy as np

from openvoxel.relations import contact, layout
from openvoxel.relations.layout import Layout, Viewpoint
from openvoxel.relations.shapes import Shape
from openvoxel.retrieval.plan import Kind

# A thing in a chair or in a flat dish is, to geometry, on it.
ON_FOR_IN = 0.6
MOST_PAIRS = 1000  # that are tested on their surfaces, the likeliest first
MOST_ANCHORS = 400
FEW_ANCHORS = 12  # where each has to be tried against all candidates

_CONTACTS: dict[Kind, Callable[[Shape, Shape], float]] = {
    "on": lambda thing, base: max(contact.on(thing, base), contact.inside(thing, base) * ON_FOR_IN),
    "in": lambda thing, holder: max(
        contact.inside(thing, holder), contact.rests_on(thing, holder) * ON_FOR_IN
    ),
    "carrying": lambda base, thing: _CONTACTS["on"](thing, base),
    "holding": lambda holder, thing: _CONTACTS["in"](thing, holder),
    "near": contact.near,
}


def of_pairs(
    kind: Kind, things: Layout, anchors: Layout, odds: np.ndarray, viewpoint: Viewpoint | None
) -> np.ndarray:
    """[T, A] from 0 to 1. ``odds`` [T, A] says which pairs are worth a closer look."""
    if kind in _CONTACTS:
        reach = layout.box_gaps(things, anchors) / np.minimum.outer(things.sizes, anchors.sizes)
        promise = np.where(reach < (4 if kind == "near" else 0.5), odds / (1 + reach**2), 0)
        pairs = np.zeros(promise.size, bool)
        likely = np.flatnonzero(promise > 1e-3)
        pairs[likely[np.argsort(-promise.ravel()[likely], kind="stable")[:MOST_PAIRS]]] = True
        return layout.pairwise(_CONTACTS[kind], things, anchors, pairs.reshape(promise.shape))
    if kind in ("above", "under"):
        return layout.above(things, anchors) if kind == "above" else layout.above(anchors, things).T
    assert viewpoint is not None
    test = layout.to_the_right if kind in ("left of", "right of") else layout.behind
    return (
        test(things, anchors, viewpoint)
        if kind in ("right of", "behind")
        else test(anchors, things, viewpoint).T
    )


def of_gaps(things: Layout, first: Layout, second: Layout) -> np.ndarray:
    """[T, A, B] for between."""
    table = [layout.between(things, *pair) for pair in product(first.shapes, second.shapes)]
    return np.stack(table, axis=1).reshape(-1, len(first.shapes), len(second.shapes))


def merit(kind: Kind, things: Layout, viewpoint: Viewpoint | None) -> np.ndarray:
    """[T] by which a pick orders the candidates, the greatest first."""
    sign = -1 if kind in ("smallest", "lowest", "leftmost", "frontmost") else 1
    if kind in ("largest", "smallest"):
        return sign * things.sizes
    if kind == "tallest":
        return things.highs[:, 2] - things.lows[:, 2]
    if kind in ("highest", "lowest"):
        return sign * things.centers[:, 2]
    assert viewpoint is not None
    return sign * (viewpoint.bearings if kind in ("leftmost", "rightmost") else viewpoint.distances)(things)


def chance_of_being_first(merits: np.ndarray, fits: np.ndarray) -> np.ndarray:
    """[T] that nothing ahead of each is of the kind too."""
    order = np.argsort(-merits, kind="stable")
    chances = np.empty(len(merits))
    chances[order] = np.cumprod(np.r_[1, 1 - fits[order][:-1].clip(max=0.98)])
    return chances
