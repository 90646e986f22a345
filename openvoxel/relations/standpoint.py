"""Where one would stand to use a thing, from which its left and right are told."""

from __future__ import annotations

import numpy as np

from openvoxel.relations.layout import Viewpoint
from openvoxel.relations.shapes import Shape

STANDS_BACK = 20.0  # in the thing's sizes: from so far, left of it is one half of the room


def front(shape: Shape, eyes: np.ndarray) -> np.ndarray:
    """[3] the level direction out of the side that is seen from ``eyes`` [n, 3], in the upright frame."""
    middle, axes, halves = shape.footprint
    offsets = eyes[:, :2] - middle
    seen_from = (offsets / np.linalg.norm(offsets, axis=1, keepdims=True).clip(min=1e-30)).mean(axis=0)
    sides = np.concatenate([axes, -axes])
    # A long side is the likelier front.
    return np.append(sides[(sides @ seen_from * np.tile(halves[::-1], 2)).argmax()], 0)


def facing(shape: Shape, eyes: np.ndarray) -> Viewpoint:
    outwards = front(shape, eyes)
    return Viewpoint(
        shape.center + STANDS_BACK * shape.size * outwards, np.cross([0, 0, 1], outwards), -outwards
    )
