"""The floor as a height field: all that can be reached from one level part without a step."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy import ndimage
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from scipy.spatial import KDTree

from openvoxel.geometry.points import nearest
from openvoxel.semantics.cloud import cell_means, cells_of

# All in metres.
PATCH = 0.1  # the side of the squares in which the floor has one height
MAX_STEP = 0.04  # between neighbouring squares


@dataclass(frozen=True, eq=False)
class Ground:
    squares: KDTree  # x and y of their middles
    heights: np.ndarray  # [G]

    @classmethod
    def of(cls, level: np.ndarray, spacing: float) -> Ground:
        """Grows the floor from z = 0 over the [P, 3] points of level surfaces, ``spacing`` apart."""
        side = max(PATCH, spacing)
        steps = np.floor((level - level.min(axis=0)) / (side, side, MAX_STEP))
        patch = cells_of(steps)
        middles = cell_means(level, patch)
        tree = KDTree(middles / (1.5 * side, 1.5 * side, MAX_STEP))
        pairs = tree.query_pairs(1, p=np.inf, output_type="ndarray")
        links = coo_array((np.ones(len(pairs), bool), pairs.T), shape=(len(middles),) * 2)
        surface, off = connected_components(links, directed=False)[1], np.abs(middles[:, 2])
        on_floor = np.isin(surface, surface[off <= max(MAX_STEP, off.min())])[patch]
        floor, square = level[on_floor], cells_of(steps[on_floor, :2])
        # Where a ramp leads over or under the floor, the level nearest to z = 0 counts.
        off = np.abs(floor[:, 2])
        own = off < ndimage.minimum(off, square, np.arange(square.max() + 1))[square] + side
        middles = cell_means(floor[own], square[own])
        return cls(KDTree(middles[:, :2]), middles[:, 2])

    def height_at(self, places: np.ndarray) -> np.ndarray:
        """[P] the floor's height at [P, 2] places. Unseen floor is as high as the nearest that was seen."""
        return self.heights[nearest(self.squares, places, 1)[1][:, 0]]

    def flattened(self, points: np.ndarray) -> np.ndarray:
        """The [P, 3] points with z counted from the floor under each."""
        return np.column_stack([points[:, :2], points[:, 2] - self.height_at(points[:, :2])])
