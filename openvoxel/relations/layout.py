"""Relations among many shapes at once. Each gives a table from 0 to 1, with a row for each thing."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.spatial.distance import cdist

from openvoxel.geometry.ramp import ramp
from openvoxel.relations.shapes import Shape

SURFACE_POINTS = 400


@dataclass(frozen=True)
class Layout:
    shapes: Sequence[Shape]

    @cached_property
    def centers(self) -> np.ndarray:
        return np.array([shape.center for shape in self.shapes])

    @cached_property
    def sizes(self) -> np.ndarray:
        return np.array([shape.size for shape in self.shapes])

    @cached_property
    def lows(self) -> np.ndarray:
        return np.array([shape.bounds[0] for shape in self.shapes])

    @cached_property
    def highs(self) -> np.ndarray:
        return np.array([shape.bounds[1] for shape in self.shapes])


@dataclass(frozen=True)
class Viewpoint:
    """A camera in the upright frame."""

    position: np.ndarray
    right: np.ndarray
    forward: np.ndarray

    def bearings(self, layout: Layout) -> np.ndarray:
        """Radians to the right of the picture's middle."""
        offsets = layout.centers - self.position
        return np.arctan2(offsets @ self.right, offsets @ self.forward)

    def distances(self, layout: Layout) -> np.ndarray:
        return np.linalg.norm(layout.centers - self.position, axis=1)


def box_gaps(things: Layout, others: Layout, axes: Sequence[int] = (0, 1, 2)) -> np.ndarray:
    squares = np.zeros((len(things.shapes), len(others.shapes)))
    for axis in axes:
        ahead = np.subtract.outer(things.lows[:, axis], others.highs[:, axis])
        behind = -np.subtract.outer(things.highs[:, axis], others.lows[:, axis])
        squares += np.maximum(ahead, behind).clip(min=0) ** 2
    return np.sqrt(squares)


def pairwise(
    test: Callable[[Shape, Shape], float], things: Layout, others: Layout, pairs: np.ndarray
) -> np.ndarray:
    """``test`` where the table ``pairs`` is true, and 0 elsewhere."""
    table = np.zeros(pairs.shape)
    for row, column in np.argwhere(pairs).tolist():
        table[row, column] = test(things.shapes[row], others.shapes[column])
    return table


def distances(things: Layout, others: Layout) -> np.ndarray:
    """From a thing's middle to the other's surface, which for a wall or a table is far from its middle."""
    return np.stack(
        [cdist(things.centers, o.points[:SURFACE_POINTS]).min(axis=1) for o in others.shapes], axis=1
    )


def above(upper: Layout, lower: Layout) -> np.ndarray:
    small = np.minimum.outer(upper.sizes, lower.sizes)
    rise = np.subtract.outer(upper.centers[:, 2], lower.centers[:, 2])
    aside = box_gaps(upper, lower, (0, 1))
    clear = ramp(np.subtract.outer(upper.lows[:, 2], lower.centers[:, 2]) / small, -0.1, 0.05)
    # A table is over what stands between its legs.
    over = (upper.lows[:, None, :2] < lower.centers[:, :2]) & (
        lower.centers[:, :2] < upper.highs[:, None, :2]
    )
    roofs = over.all(axis=2) & np.greater.outer(upper.centers[:, 2], lower.highs[:, 2])
    higher = ramp(np.subtract.outer(upper.highs[:, 2], lower.highs[:, 2]) / small, 0, 0.1) * (rise > 0)
    offset = cdist(upper.centers[:, :2], lower.centers[:, :2]) / np.maximum.outer(upper.sizes, lower.sizes)
    in_line = np.exp(-((aside / (0.3 * small + 0.3 * np.abs(rise))) ** 2)) / (1 + offset**2)
    # The ground is under everything, and is the least that can be meant.
    of_a_size = np.minimum(1, np.divide.outer(upper.sizes, lower.sizes)) ** 0.15
    return np.maximum(clear, roofs) * higher * in_line * of_a_size


def between(things: Layout, first: Shape, second: Shape) -> np.ndarray:
    """[T] for one pair."""
    line = second.center - first.center
    length = np.linalg.norm(line) + first.grain
    along = (things.centers - first.center) @ line / length**2
    aside = np.linalg.norm(things.centers - first.center - along[:, None] * line, axis=1)
    fits = ramp(things.sizes / length, 3, 1.5)  # a surface that runs past both is not between them
    off_line = aside / (0.3 * length + 0.4 * np.minimum(things.sizes, length))
    return ramp(np.minimum(along, 1 - along), 0, 0.2) * np.exp(-(off_line**2)) * fits


def to_the_right(things: Layout, others: Layout, viewpoint: Viewpoint) -> np.ndarray:
    turn = np.subtract.outer(viewpoint.bearings(things), viewpoint.bearings(others))
    return _in_direction(turn * np.minimum.outer(*map(viewpoint.distances, (things, others))), things, others)


def behind(things: Layout, others: Layout, viewpoint: Viewpoint) -> np.ndarray:
    # Along the ground: from above, the floor under a table is farther away and yet not behind it.
    ahead = np.cross([0, 0, 1], viewpoint.right)
    return _in_direction(np.subtract.outer(things.centers @ ahead, others.centers @ ahead), things, others)


def _in_direction(lead: np.ndarray, things: Layout, others: Layout) -> np.ndarray:
    """``lead`` is how far each thing lies that way. The straighter and the nearer, the truer."""
    apart = cdist(things.centers, others.centers)
    scale = np.sqrt(np.outer(things.sizes, others.sizes))
    return ramp(lead / (apart + 1e-3 * scale), 0.05, 0.7) / (1 + 0.25 * box_gaps(things, others) / scale)
