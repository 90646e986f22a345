"""Tells which things have left their place, and finds them again among those that have appeared."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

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


def emptied_shares(
    ids: np.ndarray, areas: np.ndarray, emptied: np.ndarray, confirmed: np.ndarray, options: UpdateOptions
) -> np.ndarray:
    """By id, the share that was seen through, of what was looked at. It is 0 if too little was."""
    whole, gone, there = (np.bincount(ids, areas * own) for own in (True, emptied, confirmed))
    return np.where(gone > options.least_emptied * whole, gone / (gone + there).clip(min=1e-30), 0)


def reidentify(
    displaced: Sequence[Instance], appeared: Sequence[Instance], options: UpdateOptions
) -> list[tuple[Instance, Instance]]:
    """Pairs of one thing before and after it was moved: alike in size and in looks, and else the nearest."""
    costs = np.full((len(displaced), len(appeared)), np.inf)
    for row, before in enumerate(displaced):
        joint_size = _size_with_pieces(before, displaced)
        for column, after in enumerate(appeared):
            misfit = min(abs(np.log(own / after.shape.size)) for own in (before.shape.size, joint_size))
            likeness = float(before.embedding @ after.embedding)
            if misfit < np.log(options.size_ratio) and (
                likeness > options.alike or before.category == after.category
            ):
                way = np.linalg.norm(before.shape.center - after.shape.center) / before.shape.size
                costs[row, column] = (1 - likeness) + misfit / 4 + np.log1p(way) / 20
    rows, columns = linear_sum_assignment(costs.clip(max=1e3))
    return [(displaced[i], appeared[j]) for i, j in zip(rows, columns, strict=True) if costs[i, j] < np.inf]


def _size_with_pieces(thing: Instance, displaced: Sequence[Instance]) -> float:
    """A thing's size together with the others that touched it and left too, which may be pieces of it."""
    tree, reach = thing.shape.tree, thing.shape.resolution
    return Shape.union([own.shape for own in displaced if tree.query(own.shape.points)[0].min() < reach]).size
