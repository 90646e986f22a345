"""Tells which things have left their place, and finds them again among those that have appeared."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.optimize import linear_sum_assignment

from openvoxel.relations.shapes import Shape
from openvoxel.updating.options import UpdateOptions


@dataclass(frozen=True, eq=False)
class Instance:
    """A thing as one set of frames shows it."""

    id: int
    shape: Shape
    embedding: np.ndarray  # [D] a unit vector
    category: str


class Move(NamedTuple):
    before: Instance
    after: Instance
    pieces: list[Instance]  # the others that were pieces of it

    @property
    def motion(self) -> np.ndarray:
        """The 4x4 translation from its earlier place."""
        motion, whole = np.eye(4), Shape.union([own.shape for own in (self.before, *self.pieces)])
        motion[:3, 3] = self.after.shape.center - whole.center
        return motion


def emptied_shares(
    ids: np.ndarray, areas: np.ndarray, emptied: np.ndarray, confirmed: np.ndarray, options: UpdateOptions
) -> np.ndarray:
    """By id, the share that was seen through, of what was looked at. It is 0 if too little was."""
    whole, gone, there = (np.bincount(ids, areas * own) for own in (True, emptied, confirmed))
    return np.where(gone > options.least_emptied * whole, gone / (gone + there).clip(min=1e-30), 0)


def reidentify(
    displaced: Sequence[Instance], appeared: Sequence[Instance], options: UpdateOptions
) -> list[Move]:
    """Finds each thing before and after it was moved: alike in size and in looks, and else the nearest."""
    costs, moves = np.full((len(displaced), len(appeared)), np.inf), {}
    for row, before in enumerate(displaced):
        # Neighbours that left too may be pieces of the same thing.
        pieces = [own for own in displaced if own is not before and _touch(own.shape, before.shape, options)]
        joint = Shape.union([own.shape for own in (before, *pieces)])
        for column, after in enumerate(appeared):
            alone, together = (abs(np.log(own.size / after.shape.size)) for own in (before.shape, joint))
            misfit, likeness = min(alone, together), float(before.embedding @ after.embedding)
            if misfit < np.log(options.size_ratio) and (
                likeness > options.alike or before.category == after.category
            ):
                way = np.linalg.norm(before.shape.center - after.shape.center) / before.shape.size
                costs[row, column] = (1 - likeness) + misfit / 4 + np.log1p(way) / 20
                moves[row, column] = Move(before, after, pieces if together < alone else [])
    found = [
        moves[pair] for pair in zip(*linear_sum_assignment(costs.clip(max=1e3)), strict=True) if pair in moves
    ]
    matched = [move.before for move in found]
    return [move._replace(pieces=[own for own in move.pieces if own not in matched]) for move in found]


def _touch(first: Shape, second: Shape, options: UpdateOptions) -> bool:
    reach = options.piece_gap * max(first.size, second.size) + first.resolution
    return bool(first.tree.query(second.points)[0].min() < reach)
